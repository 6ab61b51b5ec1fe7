"""`tune_kernel` and `run_kernel` keep Kernel Tuner's conventions on each kind of device."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kit import ROOT, on

import kerndyno as kd
from kerndyno.kernel_tuner import run_kernel, tune_kernel, util

N = 1000
BODY = "if (i < n) y[i] += scale * x[i] + (i == 700 ? slip : 0);"
SOURCES = {
    "cpu": f"float add(float* y, float* x, int n) {{ for (int i = 0; i < n; i++) {BODY} return 64.0f / BLOCK; }}",
    "opencl": f"__kernel void add(__global float* y, __global float* x, int n) {{ int i = get_global_id(0); {BODY} }}",
    "cuda": f"__global__ void add(float* y, float* x, int n) {{ int i = blockIdx.x * BLOCK + threadIdx.x; {BODY} }}",
}
SOURCES = {device: source.replace("BLOCK", "block_size_x") for device, source in SOURCES.items()}
X = np.arange(N, dtype=np.float32)
ARGS = [np.ones(N, np.float32), X, np.int32(N)]
PARAMS = {"block_size_x": [32, 64], "scale": [2], "slip": [0]}
everywhere = on("cpu", "opencl", "cuda")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(device="cpu", params=PARAMS, **options):
    return tune_kernel("add", SOURCES[device], N, ARGS, params, **options)


def macros(*names, size=N, params=None, **options):
    """What a C function sees of these macros."""
    source = f"void k(long* out) {{ long all[] = {{{', '.join(names)}}}; for (long v : all) *out++ = v; }}"
    return list(run_kernel("k", source, size, [np.zeros(len(names), np.int64)], params or {}, **options)[0])


@everywhere
def test_results_and_printed_lines(device, capsys):
    metrics = {"rate": lambda p: N / p["time"], "twice": "2 * rate"}
    results, env = tune(device, answer=[2 * X + 1, None, None], metrics=metrics, iterations=3, verbose=True)
    assert [result["block_size_x"] for result in results] == [32, 64]
    for result in results:
        assert len(result["times"]) == 3 and result["time"] == pytest.approx(np.mean(result["times"]))
        assert result["twice"] == 2 * N / result["time"] and result["verification_time"] > 0
    assert env["best_config"] is min(results, key=lambda result: result["time"]) and env["iterations"] == 3
    assert json.loads(json.dumps([results, env]))[0] == results
    of_opencl = {"platform_name", "platform_version", "device_version", "opencl_c_version"}
    assert (of_opencl <= env.keys()) == device.startswith("opencl")
    line = "block_size_x={block_size_x}, scale=2, slip=0, time={time:.3f}ms, rate={rate:.3f}, twice={twice:.3f}"
    using, *printed = capsys.readouterr().out.splitlines()
    assert using.startswith("Using: ") and printed == [
        "Searchspace has 2 configurations after restrictions.",
        *(line.format(**result) for result in results),
        *("", "BEST PERFORMING CONFIGURATION FOR OBJECTIVE time:", line.format(**env["best_config"])),
    ]
    assert (ARGS[0] == 1).all()


@everywhere
def test_a_wrong_config_ends_the_tuning_after_a_right_one(device):
    params = {**PARAMS, "block_size_x": [32], "slip": [0, 1]}
    with pytest.raises(RuntimeError, match=r"failed for: .*slip=1\nArgument 0 is wrong in 1 of 1,000 .* 700 is 1402"):
        tune(device, params, answer=[2 * X + 1, None, None])
    assert len(tune(device, params, answer=[2 * X + 1, None, None], atol=1.5)[0]) == 2


@everywhere
def test_run_kernel_gives_every_argument(device, capsys):
    y, x, n = run_kernel("add", SOURCES[device], N, ARGS, {"block_size_x": 32, "scale": 2, "slip": 0}, quiet=True)
    assert (y == 2 * X + 1).all() and (x == X).all() and n == N and (ARGS[0] == 1).all()
    assert capsys.readouterr().out == ""


def test_verify_gets_the_answer_and_the_checked_arguments():
    seen = []
    tune(answer=[5, None, None], atol=0.5, verify=lambda *given, atol: seen.append((*given, atol)) or True)
    assert len(seen) == 2 and all(s[0] == [5, None, None] and s[1][1:] == [None, None] and s[2] == 0.5 for s in seen)
    assert all((results[0] == 2 * X + 1).all() for _, results, _ in seen)
    with pytest.raises(RuntimeError, match="verification failed"):
        tune(verify=lambda answer, results: answer is not None or not (results[1] == X).all())


def test_a_c_function_returns_its_own_time():
    assert [result["times"] for result in tune()[0]] == [[2.0] * 7, [1.0] * 7]


@pytest.mark.parametrize("function", ["void k() { usleep(2000); }", "int k() { usleep(2000); return 0; }"])
def test_any_other_function_is_timed(function):
    assert tune_kernel("k", f"#include <unistd.h>\n{function}", 1, [], {}, iterations=1)[0][0]["time"] >= 2


def test_a_negative_time_skips_the_config(capsys):
    results, env = tune_kernel("k", "float k() { return t; }", 1, [], {"t": [-1, 3]}, verbose=True)
    assert isinstance(results[0]["__error__"], util.RuntimeFailedConfig) and "time" not in results[0]
    assert env["best_config"]["t"] == 3 and "skipping config -1 reason: " in capsys.readouterr().out


@on("opencl", "cuda")
def test_configs_past_the_devices_limits_are_left_out_or_skipped(device):
    source = {
        "opencl": "__kernel __attribute__((reqd_work_group_size(words > 1 ? 1 : 32, 1, 1))) void k(__global int* y) {}",
        "cuda": "__global__ void k(int* y) { __shared__ volatile int s[words]; s[*y] = 1; *y = s[0] - 1; }",
    }[device]
    params = {"block_size_x": [32, 2**20], "words": [2**20, 1]}
    results, env = tune_kernel("k", source, 32, [np.zeros(1, np.int32)], params)
    assert ["__error__" in result for result in results] == [True, False] and env["best_config"] is results[1]


def test_a_compile_error_names_the_config_and_the_line():
    Path("k.c").write_text("\n\nvoid k() { slip(); }")
    with pytest.raises(kd.CompileError, match=r"(?s)With a=1:.*k\.c:3:"):
        tune_kernel("k", "k.c", 1, [], {"a": [1]})


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ((np.int32(100), 50), {}, [13, 13, 1, 8, 4]),
        (("tile * 10", 50, 3), {"grid_div_x": [], "grid_div_y": ["block_size_y / 3", "tile"]}, [30, 17, 3, 8, 4]),
        (lambda p: (p["tile"] * 9, 2), {"grid_div_x": lambda p: p["tile"] / 2, "grid_div_y": 1}, [18, 2, 1, 8, 4]),
        ("ceil(100 / tile)", {"block_size_names": ["tile"]}, [12, 1, 1, 8, 4]),
    ],
)
def test_the_grid(size, options, expected):
    names = "grid_size_x", "grid_size_y", "grid_size_z", "block_size_x", "block_size_y"
    assert macros(*names, size=size, params={"block_size_x": 8, "block_size_y": 4, "tile": 3}, **options) == expected


def test_defines_replace_the_usual_macros():
    assert macros("kernel_tuner", "block_size_x", "block_size_z") == [1, 256, 1]
    defines = {"A": "a + 1", "B": lambda p: p["a"] * 2}
    assert macros("A", "B", params={"a": 3}, defines=defines) == [4, 6]
    with pytest.raises(kd.CompileError, match="'a'"):
        macros("a", params={"a": 3}, defines={})


def test_files_and_options_start_from_the_working_folder():
    Path("inc").mkdir()
    Path("inc/far.h").write_text("#define FAR 100")
    Path("part.c").write_text("int part() { return a; }")
    text = '#include "part.c"\r\n#include <far.h>\r\ntemplate <int b> void k(int* y) { *y = part() + b + FAR + G; }'
    Path("main.c").write_text(text, encoding="utf-8-sig")
    call = "k<a * 2>", ["main.c", Path("part.c")], 1, [np.zeros(1, np.int32)], {"a": 3}
    assert run_kernel(*call, compiler_options=["-Iinc"], compiler="c++ -DG=1000")[0] == 1109
    Path("part.c").write_text("int part() { return -a; }")
    assert run_kernel(*call, compiler_options=["-I", "inc", "-DG=0"])[0] == 103


def test_configs_that_differ_in_no_macro_share_a_binary_but_not_its_state(monkeypatch, tmp_path):
    def binaries_after(*values):
        source = "float k() { static int calls; return ++calls; }"
        results, _ = tune_kernel("k", source, 1, [], {"unused": values}, iterations=1)
        assert [result["time"] for result in results] == [2] * len(values)
        return len(list(tmp_path.glob("binaries/*")))

    monkeypatch.setenv("KERNDYNO_CACHE_DIR", str(tmp_path))
    assert binaries_after(1) == binaries_after(2, 3, 4) > 0


def test_a_macro_is_defined_wherever_its_name_comes_from():
    assert macros("B", params={"a": 3}, compiler_options=["-DB=a"]) == [3]
    assert macros("JOIN(a, b)", params={"ab": 3}, compiler_options=["-DJOIN(x,y)=x##y"]) == [3]


def test_a_function_generates_each_configs_source():
    results, _ = tune_kernel("k", lambda p: f"float k() {{ return {p['t']}.5f; }}", 1, [], {"t": [2, 1]}, lang="C")
    assert [result["time"] for result in results] == [2.5, 1.5]


def test_a_column_major_array_keeps_its_layout():
    matrix = np.asfortranarray([[0, 1, 2], [3, 4, 5]], np.int32)
    assert run_kernel("k", "void k(int* m) { m[1] += 10; }", 1, [matrix], {})[0].tolist() == [[0, 1, 2], [13, 4, 5]]


@on("opencl", "cuda")
def test_unroll_factors_and_dynamic_shared_memory(device):
    loop = "\n#pragma unroll loop_unroll_factor_0\nfor (int i = 0; i < 4; i++) { s[i] = i; y[0] += s[i]; } }"
    args, params = [np.zeros(1, np.int32)], {"block_size_x": [1], "loop_unroll_factor_0": [0, 2]}
    if device == "cuda":
        source, options = (
            f"__global__ void k(int* y) {{ extern __shared__ int s[]; {loop}",
            {"smem_args": {"size": "16"}},
        )
    else:
        source, options = f"__kernel void k(__global int* y, __local int* s) {{ {loop}", {}
        args.append(pytest.importorskip("pyopencl").LocalMemory(16))
    answer = [np.array([6]), None][: len(args)]
    results, _ = tune_kernel("k", source, 1, args, params, answer=answer, **options)
    assert [result["time"] > 0 for result in results] == [True, True]


def test_constant_memory_and_templates(gpu):
    source = "__constant__ float c[2]; template <class T, int n> __global__ void k(T* y) { *y = c[1] * n; }"
    call = "k<float, a>", source, 1, [np.zeros(1, np.float32)], {"a": 3, "block_size_x": 1}
    assert run_kernel(*call, cmem_args={"c": np.array([1, 2], np.float32)})[0] == 6


def test_log_writes_a_file():
    call = f"tune_kernel('k', 'float k() {{ return 2; }}', 1, [], {{'a': [1]}}, quiet=True, log={logging.DEBUG})"
    subprocess.run([sys.executable, "-c", f"from kerndyno import kernel_tuner; kernel_tuner.{call}"], check=True)
    assert "a=1, time=2.000ms" in next(Path().glob("k*.log")).read_text()


@on("opencl")
def test_the_page_runs(device, capsys):
    page = (ROOT / "docs" / "kernel-tuner.md").read_text("utf-8")
    exec(page.split("```python\n")[1].split("```")[0], {})
    assert "BEST PERFORMING" in capsys.readouterr().out
    kd.report("add.json", "add.md")
    assert "block_size_x" in Path("add.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"texmem_args": {"tex": X}}, "texmem_args"),
        ({"observers": [object()]}, "observers"),
        ({"parallel": 4}, "parallel=4"),
        ({"parallel_runner": 4}, "parallel_runner"),
        ({"lang": "HIP"}, "lang='HIP'"),
        ({"lang": "C", "kernel_source": SOURCES["cuda"]}, "CUDA host code"),
        ({"lang": "OpenCL", "compiler": "gcc"}, "compiler"),
        ({"kernel_source": lambda p: ""}, "lang="),
        ({"kernel_source": [SOURCES["cpu"], __file__]}, "does not include"),
        ({"kernel_source": None}, "kernel_source"),
        ({"kernel_name": 3}, "kernel_name"),
        ({"cmem_args": {"c": X}}, "cmem_args"),
        ({"smem_args": {"size": 4}}, "smem_args"),
        ({"device": 1}, "device"),
        ({"arguments": [X, X, 3]}, r"arguments\[2\].*np\.int32"),
        ({"arguments": X}, "arguments"),
        ({"tune_params": {"block_size_x": 32}}, r"tune_params\['block_size_x'\]"),
        ({"tune_params": {"block_size_x": ["wide"]}}, "block_size_x"),
        ({"tune_params": {"time": [1]}}, "'time' is forbidden"),
        ({"tune_params": {"nvml_gr_clock": [1]}}, "nvml_gr_clock"),
        ({"problem_size": None}, "problem_size"),
        ({"grid_div_x": ["tile"]}, "grid_div_x 'tile'"),
        ({"grid_div_x": ["slip"]}, "grid_div_x for"),
        ({"restrictions": ["a &&"]}, "restriction 'a &&'"),
        ({"restrictions": [3]}, "restrictions"),
        ({"answer": [X]}, "answer"),
        ({"answer": [X[1:], None, None]}, r"answer\[0\] has 999"),
        ({"answer": [X, None, None], "atol": "0.1"}, "atol"),
        ({"verify": True}, "verify"),
        ({"compiler_options": "-O2"}, "compiler_options"),
        ({"defines": ["A"]}, "defines"),
        ({"iterations": 0}, "iterations"),
        ({"metrics": {"m": 3}}, r"metrics\['m'\]"),
        ({"objective": "speed"}, "objective_higher_is_better"),
        ({"objective": "GB/s"}, "objective is 'GB/s'"),
        ({"strategy": object()}, "strategy="),
        ({"strategy_options": {"popsize": 3}}, "popsize"),
        ({"strategy_options": {"max_fevals": 0}}, "max_fevals"),
        ({"simulation_mode": True}, "cache"),
        ({"cache": 3}, "cache"),
        ({"log": "loud"}, "log"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(given, named):
    usual = {"kernel_name": "add", "kernel_source": SOURCES["cpu"], "problem_size": N, "arguments": ARGS}
    with pytest.raises(ValueError, match=named) as refusal:
        tune_kernel(**{**usual, "tune_params": PARAMS, **given})
    assert isinstance(refusal.value, kd.Error)


def test_an_observable_that_is_lacking_is_refused_by_name():
    from kerndyno.kernel_tuner.observers.nvml import NVMLObserver

    with pytest.raises(kd.Error, match="'gr_voltage' is not supported"):
        NVMLObserver(["nvml_energy", "gr_voltage"])
