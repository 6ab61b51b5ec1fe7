"""Cache files and T4 files: what is written, what is taken up, and what is left alone."""

import json
import platform
from pathlib import Path

import numpy as np
import pytest

import kerndyno as kd
from kerndyno.kernel_tuner import file_utils, tune_kernel, util
from kerndyno.results.formats import read_results

HEADER = {"device_name": platform.processor(), "kernel_name": "k", "problem_size": 8, "tune_params_keys": ["t"]}
# As Kernel Tuner leaves it while it runs. Its time for t=1 is not what the function would return.
OPEN = json.dumps({**HEADER, "tune_params": {"t": [1]}, "note": "mine", "cache": {}}, indent="")[:-3]
OPEN += '\n"1": {"t": 1, "time": 9.0},'
CLOSED = OPEN[:-1] + "}\n}"
CACHE = Path("cache.json")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(*values, name="k", size=8, **options):
    return tune_kernel(name, "float k() { return t; }", size, [], {"t": values}, **{"cache": "cache", **options})[0]


def times_in_cache():
    return {key: entry.get("time") for key, entry in json.loads(CACHE.read_text())["cache"].items()}


def test_a_cache_is_resumed_and_read_by_reports(capsys):
    first = tune(np.int64(-1), 2)
    assert CACHE.read_text().endswith("}}\n}")  # which Kernel Tuner needs to reopen it
    capsys.readouterr()
    again = tune(-1, 2, 1, metrics={"m": "time * 2"})
    assert again[1]["times"] == first[1]["times"] and again[1]["m"] == 4 and again[1]["compile_time"] == 0
    assert isinstance(again[0]["__error__"], util.RuntimeFailedConfig) and "t=2" not in capsys.readouterr().out
    assert [(t.status, t.time_s) for t in read_results(CACHE).trials] == [("crashed", None), ("ok", 2e-3), ("ok", 1e-3)]


@pytest.mark.parametrize(
    "data",
    [
        *(text.encode() for text in (OPEN, CLOSED, OPEN + '\n"2": {"t": 2, "ti', json.dumps(json.loads(CLOSED)))),
        *(text.replace("\n", "\r\n").encode("utf-8-sig") for text in (OPEN, CLOSED)),
        CLOSED.encode("utf-16"),
    ],
)
def test_kernel_tuners_cache_keeps_its_entries(data):
    CACHE.write_bytes(data)
    assert tune(1)[0]["time"] == 9 and CACHE.read_bytes() == data
    assert [result["time"] for result in tune(1, 2)] == [9, 2]
    assert times_in_cache() == {"1": 9, "2": 2} and json.loads(CACHE.read_text())["note"] == "mine"


def test_the_cache_is_whole_after_each_config_and_keeps_what_another_run_adds():
    def meanwhile(result):
        if result["t"] == 2:
            assert times_in_cache() == {"1": 1}
            tune(-1)
        if result["t"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(1, 2, 3, metrics={"m": meanwhile})
    assert times_in_cache() == {"1": 1, "-1": None, "2": 2}


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (CLOSED, {"name": "other"}, "different kernel"),
        (CLOSED, {"size": (8, 2)}, "different problem_size"),
        (CLOSED.replace('"t"\n]', '"u"\n]'), {}, "different tunable parameters"),
        (json.dumps({**json.loads(CLOSED), "device_name": "Chip"}), {}, "different device"),
        (OPEN.replace('"1": {', '"1": {{') + '\n"2": {"t": 2, "time": 1.0},', {}, "damaged"),
        ('{"cache": {"size": {}}}', {}, "no Kernel Tuner cache"),
        ("notes", {}, "no Kernel Tuner cache"),
    ],
)
def test_another_file_is_left_alone(text, options, cause):
    CACHE.write_text(text)
    with pytest.raises(ValueError, match=cause):
        tune(2, **options)
    assert CACHE.read_text() == text


def test_a_cache_that_cannot_be_written_is_refused_before_measuring(capsys):
    with pytest.raises(kd.Error, match="Cannot write"):
        tune(1, cache="missing/cache")
    assert capsys.readouterr().out == ""


def test_t4_files_replace_only_their_own_kind():
    results = tune(-1, 2)
    Path("dumped.json").write_text(json.dumps(results))
    for name in ("out/t4", "out/t4", "dumped"):
        file_utils.store_output_file(name, results, {"t": [-1, 2]})
        trials = read_results(f"{name}.json").trials
        assert [(t.config, t.status, t.time_s) for t in trials] == [
            ({"t": -1}, "crashed", None),
            ({"t": 2}, "ok", 2e-3),
        ]
        file_utils.store_metadata_file("machine")
    metadata = json.loads(Path("machine.json").read_text())["metadata"]
    assert metadata["environment"]["device_query"]["cpu"]["device_model"] == kd.device("cpu").model
    for name in ("cache", "machine"):
        with pytest.raises(kd.Error, match="left alone"):
            file_utils.store_output_file(name, results, {"t": [-1, 2]})
    for name in ("cache", "dumped"):
        with pytest.raises(kd.Error, match="left alone"):
            file_utils.store_metadata_file(name)
    assert times_in_cache() == {"-1": None, "2": 2}
