"""Tables of pinned configs, and `kerndyno run`."""

import json
import subprocess
import sys

import pytest

import kerndyno as kd
from kerndyno.autotuning import pinned
from kerndyno.autotuning.pinned import Pin, Section

KERNEL = """
def prune(configs, args, **_):
    return [config for config in configs if config.kwargs["WAY"] != 1 or args["n"] % 2 == 0]

@triton.autotune(configs(9, 0, 1, 5), key=["n"], prune_configs_by={"early_config_prune": prune})
@triton.jit
def twice(x, y, n, WAY: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(y + at, slowed((3 if WAY == 0 else 2) * tl.load(x + at, at < n), n, WAY), at < n)

def way_at(n):
    x, y = torch.ones(n, device=DEVICE), torch.zeros(n, device=DEVICE)
    twice[(1,)](x, y, n)
    assert y.eq(2).all()
    return twice.best_config.kwargs["WAY"]
"""
OURS = KERNEL.replace("@triton.autotune", "@autotune")
RANKS = """
import library

if __name__ == "__main__":
    assert sys.argv[1:] == ["--frozen", "-x"]
    if child := os.fork():
        ways = [library.way_at(n) for n in (16, 33)]
        print(ways, os.waitpid(child, 0)[1])
        sys.exit(3)
    os.execv(sys.executable, [sys.executable, "-c", "import library as l; assert l.way_at(16) == l.way_at(64) == 1"])
"""


def ways_in(table):
    return {pin.key["n"]: pin.config["WAY"] for section in pinned.read(table) for pin in section.configs}


def test_two_processes_of_an_unchanged_program_end_with_one_table(script, tmp_path):
    (library := script(KERNEL, "library.py")).write_text(library.read_text().replace("kerndyno", "triton"))
    script(RANKS, "ranks.py")
    command = [sys.executable, "-m", "kerndyno", "run", "--table", "table.json", "-m", "ranks", "--frozen", "-x"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "[1, 5] 0\n"), done.stderr
    assert ways_in(tmp_path / "table.json") == {16: 1, 33: 5, 64: 1}
    assert len((tmp_path / "table.json").read_text().splitlines()) == 4 + 3
    assert done.stderr.count("RuntimeWarning: library.twice n=16:") == 1  # it was tuned once
    assert " ".join(done.stderr.split()).partition("library.twice 3 tuned 1 wrong ")[2][0].isdigit()
    assert "library.twice: WAY=0 num_warps=4 num_stages=3: wrong" in done.stderr


@pytest.mark.filterwarnings("ignore:.*was refused")
def test_a_frozen_table_gives_the_nearest_allowed_entry_and_reports_what_changed(
    load, tmp_path, monkeypatch, no_tuning
):
    def program(text=OURS):
        made = load(text)
        made.twice.base_fn.__module__ = "model"
        return made

    monkeypatch.setenv("KERNDYNO_TABLE", str(table := tmp_path / "table.json"))
    assert [program().way_at(n) for n in (16, 99)] == [1, 5]
    saved = table.read_text()
    no_tuning()
    monkeypatch.setenv("KERNDYNO_CACHE_DIR", str(tmp_path / "another machine"))
    assert program().way_at(16) == 1
    monkeypatch.setenv("KERNDYNO_FROZEN", "1")
    assert [program().way_at(n) for n in (16, 20, 17, 90)] == [1, 1, 5, 5]
    with pytest.warns(RuntimeWarning, match="model.twice has been edited since it was tuned"):
        assert program(OURS.replace("128", "256")).way_at(16) == 1
    with pytest.warns(RuntimeWarning, match=r"program.twice is not in .*table.json"):
        assert load(OURS).way_at(16) == 9
    assert table.read_text() == saved
    table.write_text(saved.replace('"WAY": 1', '"WAY": 2'))
    monkeypatch.setattr("kerndyno.autotuning.choosing._tuned", {})
    with pytest.warns(RuntimeWarning, match="n=16 is pinned to WAY=2 .*not among this call's configs"):
        assert program().way_at(16) == 5
    table.write_text(saved.replace('"device": "', '"device": "Older '), encoding="utf-8-sig", newline="\r\n")
    with pytest.warns(RuntimeWarning, match=r"was tuned on another card \(Older "):
        assert program().way_at(16) == 1


@pytest.mark.filterwarnings("ignore:.*was refused")
def test_a_table_does_not_silence_a_failed_check_or_a_new_reference(load, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNDYNO_TABLE", str(table := tmp_path / "table.json"))

    def way_with(ways, reference=None):
        text = OURS.replace("configs(9, 0, 1, 5)", f"{ways}, reference={reference}")
        return load(text).way_at(16)

    with pytest.raises(AssertionError):  # the majority is wrong
        way_with("[*configs(0, 5), Config({'WAY': 0}, num_warps=1)]")
    assert ways_in(table) == {16: 0}
    with pytest.warns(RuntimeWarning, match="No config agrees"):
        assert way_with("configs(5, 0, 1)", "lambda x: 4 * x") == 5
    assert '"checked": false' in table.read_text()
    assert way_with("configs(5, 0, 1)", "lambda x: 2 * x") == 1
    assert "checked" not in table.read_text()


def test_a_kernels_name_and_digest_follow_what_it_is_compiled_for(load):
    from kerndyno.autotuning.source import name_of, source_digest

    text = """
    class Sizes:
        ROWS = 4

    x = tl.float16

    def make(SCALE):
        @triton.jit
        def kernel(x):
            tl.store(x, SCALE * Sizes.ROWS)
        return kernel
    """
    one, other = (load(text).make(scale) for scale in (2, 3))
    assert [name_of(one.fn), name_of(other.fn)] == ["program.make.kernel[SCALE=2]", "program.make.kernel[SCALE=3]"]
    edited, same = (load(text.replace(*edit)).make(2) for edit in (("= 4", "= 8"), ("float16", "float32")))
    assert source_digest(edited) != source_digest(one) == source_digest(same)


def test_the_sections_that_a_merge_repeats_lose_no_entry(tmp_path):
    sections = [
        {"kernel": name, "device": "card", "source": "s", "configs": [{"key": {"n": n}, "types": "", "config": {}}]}
        for name in "ab"
        for n in (1, 2)
    ]
    (table := tmp_path / "table.json").write_text(json.dumps({"format": 1, "pinned": sections}))
    pinned.add(table, Section("a", "card", "s", [pin(n=3)]))
    assert [[one.key["n"] for one in part.configs] for part in pinned.read(table)] == [[1, 2, 3], [1, 2]]


def pin(config=1, types="float16", **key):
    return Pin(key, types, {"BLOCK": config})


def test_a_table_is_the_same_in_whatever_order_it_is_filled(tmp_path):
    pins = [("b", pin(n=100)), ("a", pin(n=20)), ("b", pin(n=3)), ("b", pin(n=3, types="float32"))]
    for name, order in (("one", pins), ("other", pins[::-1])):
        pinned.add(tmp_path / name, Section("b", "card", "edited", [pin(n=7)]))
        for kernel, one in order:
            pinned.add(tmp_path / name, Section(kernel, "card", "source", [one]))
    assert (tmp_path / "one").read_text() == (tmp_path / "other").read_text()
    assert [[one.key["n"] for one in part.configs] for part in pinned.read(tmp_path / "one")] == [[20], [3, 100, 3]]


def test_types_and_flags_count_before_sizes():
    pins = [pin(1, n=64, causal=False), pin(2, "float32", n=64, causal=True), pin(3, n=512, causal=True)]
    assert pinned.nearest([*pins, pin(4, n=8, causal=True)], pin(n=64, causal=True))[:2] == [
        pin(4, n=8, causal=True),
        pins[2],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "package"}', "is not a kerndyno table of pinned configs"),
        ("print(1)", "is not JSON"),
        ('{"format": 2, "pinned": []}', "Upgrade kerndyno"),
        ('{"format": 1, "pinned": [{"kernel": 3}]}', r"malformed.*\[0\].kernel"),
    ],
)
def test_another_file_is_refused_before_the_program_starts(tmp_path, text, message):
    (path := tmp_path / "table.json").write_text(text)
    with pytest.raises(kd.Error, match=message):
        kd.run(["-c", "raise SystemExit(1)"], path)
    assert path.read_text() == text


def test_the_programs_own_start_is_left_as_it_was(tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    ended = kd.run(["-c", "import os, sys; print('numpy' in sys.modules, flush=True); os.abort()"], tmp_path / "t.json")
    assert (ended.status, capfd.readouterr().out) == (134, "theirs\nFalse\n")
    assert "launched no kernel" in ended.summary()
    with pytest.raises(kd.Error, match=r"Cannot read .*t\.json"):
        kd.run(["-c", "pass"], tmp_path / "t.json", frozen=True)


def test_a_table_exports_for_vllm_and_sglang(tmp_path):
    pins = [pin(M, M=M, E=8, N=64, K=32, block_shape="[128, 128]", types="float8_e4m3fn int32") for M in (128, 1, 16)]
    pinned.add(table := tmp_path / "table.json", Section("model.moe", "NVIDIA H200 NVL", "source", pins))
    written = [*kd.export(table, tmp_path), *kd.export(table, tmp_path, "sglang", kernel="moe")]
    assert [path.name for path in written] == [
        "E=8,N=64,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json",
        "E=8,N=64,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128, 128].json",
    ]
    assert [*json.loads(written[0].read_text()).items()] == [(str(M), {"BLOCK": M}) for M in (1, 16, 128)]
    written[0].write_text('{"name": "mine"}')
    with pytest.raises(kd.Error, match="was left alone"):
        kd.export(table, tmp_path)
    with pytest.raises(kd.Error, match="has no size 'tokens'"):
        kd.export(table, tmp_path, batch="tokens")
    pinned.add(
        table, Section("model.moe", "NVIDIA H200 NVL", "source", [Pin(pins[0].key | {"K": 1}, pins[0].types, {})])
    )
    with pytest.raises(kd.Error, match="would need two configs for M=128"):
        kd.export(table, tmp_path)


@pytest.mark.in_process
def test_a_problems_table_exports_too(tmp_path):
    function = kd.Function(lambda x, BLOCK: x + 1, params={"BLOCK": [1, 4]}, where="BLOCK == min(M, 4)")
    problem = kd.Problem(
        "moe",
        axes={"M": kd.Axis([1, 8], categorical=True), "E": kd.Axis([2], categorical=True), "N": ["3"]},
        args=lambda M: {"x": kd.In([1.0] * M), "y": kd.Out(M, "f8")},
        reference=lambda x: x + 1,
        kernels=[function],
    )
    (path,) = kd.export(kd.make_table(problem, "cpu", timing=kd.Timing(runs=1)), tmp_path)
    assert path.name.startswith("E=2,N=3,device_name=")
    assert json.loads(path.read_text()) == {"1": {"BLOCK": 1}, "8": {"BLOCK": 4}}
