import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from kit import ROOT

import kerndyno as kd
from kerndyno.tables.model import closest
from kerndyno.tables.table import Table


@pytest.fixture
def table(build, scan_section):
    return build.table(scan_section, command="kerndyno table scan")


def test_a_bound_belongs_to_the_range_above_it(table):
    assert table.lookup(n=48 * 1024 - 1, dtype="float32").kernel == "small.cu"
    choice = table.lookup(n=48 * 1024, dtype="float32")
    assert (choice.kernel, choice.config) == ("wide.cu", {"BLOCK": 256, "ITEMS": 4})
    assert choice.derived == {"TILES": 48, "GRID": 32}


def test_sizes_beyond_the_sweep_take_the_nearest_range(table):
    assert table.lookup(n=0, dtype="float32").config == {"BLOCK": 128}
    assert table.lookup(n=2**70, dtype="float32").config == {"BLOCK": 512, "ITEMS": 4}


def test_a_forbidden_choice_gives_way_to_its_fallback_or_to_an_error(table):
    assert table.lookup(n=2**20 + 1, dtype="float32").config == {"BLOCK": 256}
    with pytest.raises(kd.Error, match="forbids every choice"):
        table.lookup(n=2**40 + 1, dtype="float32")


def test_numpy_values_and_whole_floats_are_accepted(table):
    expected = table.lookup(n=10**6, dtype="float16")
    assert table.lookup(n=np.int32(10**6), dtype=np.float16) == expected
    assert table.lookup(dtype=np.dtype("float16"), n=1e6) == expected


def test_changing_a_choice_does_not_change_the_table(table):
    table.lookup(n=1, dtype="float32").config["BLOCK"] = 7
    assert table.lookup(n=1, dtype="float32").config == {"BLOCK": 128}


def test_threads_get_the_answers_for_their_own_sizes(table):
    sizes = range(2**20, 2**20 + 1024 * 5000, 1024)
    with ThreadPoolExecutor(4) as threads:
        tiles = list(threads.map(lambda n: table.lookup(n=n, dtype="float32").derived["TILES"], sizes))
    assert tiles == [n // 1024 for n in sizes]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"n": 1, "dtype": "int8"}, "no dtype 'int8'. Use one of: float32, float16"),
        ({"n": 1}, "Pass dtype="),
        ({"N": 1, "dtype": "float32"}, "Did you mean 'n'"),
        ({"n": -1, "dtype": "float32"}, "not a size"),
        ({"n": 1.5, "dtype": "float32"}, "not a size"),
        ({"n": [1], "dtype": "float32"}, "not a size"),
        ({"n": 1, "dtype": "float32", "device": "cpu"}, "no device 'cpu'.*cuda:0"),
        ({"n": 1, "dtype": "float32", "problem": "scam"}, "Did you mean 'scan'"),
    ],
)
def test_a_bad_lookup_says_what_is_known(table, case, message):
    with pytest.raises(kd.Error, match=message):
        table.lookup(**case)


def test_several_problems_and_devices_must_be_told_apart(build, scan_section):
    only = [({"dtype": "float32"}, build.leaf(("scan.c", {})))]
    on_cpu = build.section({"scan.c": build.rules()}, only, device="cpu", model="Some CPU")
    table = build.table(scan_section, on_cpu, replace(on_cpu, problem="sort"))
    with pytest.raises(kd.Error, match="Pass problem= with one of: scan, sort"):
        table.lookup(n=1, dtype="float32")
    with pytest.raises(kd.Error, match="Pass device= with one of: cpu, cuda:0"):
        table.lookup(n=1, dtype="float32", problem="scan")
    kernels = [table.lookup(n=1, dtype="float32", problem="scan", device=d).kernel for d in ("cpu", "cuda", "Model X")]
    assert kernels == ["scan.c", "small.cu", "small.cu"]
    assert table.lookup(n=1, dtype="float32", problem="sort").kernel == "scan.c"


def test_the_closest_section_has_the_model_then_the_back_end_then_the_id(scan_section):
    held = [("opencl:0@a", "X"), ("cuda:0", "Y"), ("cuda:1@a", "X"), ("cuda:2@b", "X"), ("cuda:3@b", "Z")]
    sections = [replace(scan_section, device=device, device_model=model) for device, model in held]
    asked = [("cuda:0", "X"), ("cuda:2", "X"), ("opencl:0@c", "X"), ("cuda:3", "new")]
    assert [closest(sections, *one).device for one in asked] == ["cuda:1@a", "cuda:2@b", "opencl:0@a", "cuda:3@b"]


def test_json_survives_a_round_trip(table, tmp_path):
    table.save(tmp_path / "table.json")
    assert Table.load(tmp_path / "table.json").to_dict() == table.to_dict()
    assert json.loads((tmp_path / "table.json").read_text())["format"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 3', "Upgrade kerndyno"),
        ('"tables"', '"trials"', "not a kerndyno table"),
        ('"below": 49152', '"below": 99999999999', "must rise"),
        (
            '"kernel": "small.cu"',
            '"kernel": "tiny.cu"',
            r"'tiny.cu' is not among.* at `\$.tables\[0\].groups\[0\].tree.ranges\[0\]`",
        ),
        (
            '"below": 49152',
            '"below": "48K"',
            r"table.json is not.*got `str`.*ranges\[0\].below`. Correct that, or make it",
        ),
        ('"tolerance"', '"objective": "most:x", "tolerance"', r"max:NAME - at `\$.objective`"),
        ("n % ITEMS == 0", "n.real", "not a valid table"),
        ("n % ITEMS == 0", "m % ITEMS == 0", "names 'm'"),
        ('"tree"', '"bush"', r"missing required field `tree` - at `\$.tables\[0\].groups\[0\]`"),
    ],
)
def test_a_bad_file_is_reported(table, tmp_path, old, new, message):
    path = tmp_path / "table.json"
    table.save(path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(kd.Error, match=message):
        Table.load(path)


def test_any_damage_to_a_file_gives_a_working_table_or_an_error(table, tmp_path):
    def places(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    rng, path, refused = random.Random(0), tmp_path / "table.json", 0
    for _ in range(300):
        record = json.loads(json.dumps(table.to_dict()))
        holder, key = rng.choice(list(places(record)))
        holder[key] = rng.choice([None, -1, 0.5, "x", [], {}, [[]], True])
        path.write_text(json.dumps(record))
        try:
            loaded = Table.load(path)
            assert loaded.summary() or not loaded.problems
            assert loaded.lookup(n=2**20, dtype="float32").kernel in ("small.cu", "wide.cu")
        except kd.Error:
            refused += 1
    assert 100 < refused < 300


def test_paths_are_checked(table, tmp_path):
    with pytest.raises(kd.Error, match=r"Use one of: \.json"):
        table.save(tmp_path / "table.txt")
    with pytest.raises(kd.Error, match="no folder"):
        Table.check_path(tmp_path / "missing" / "table.h")
    with pytest.raises(kd.Error, match="generated code"):
        Table.load(tmp_path / "table.h")


def test_the_summary_writes_sizes_as_people_do(table):
    assert "48K <= n < 5G  wide.cu BLOCK=256 ITEMS=4" in table.summary()
    assert "else small.cu BLOCK=256" in table.summary()


def test_a_table_of_format_2_opens():
    table = kd.Table.load(ROOT / "tests/formats/table-2.json")
    assert [table.lookup(M=M, N=16, K=24).config["PAR"] for M in (32, 40)] == [0, 1]
