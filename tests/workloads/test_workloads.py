"""The workloads that stream through memory: copy, scan and rmsnorm."""

import os

import numpy as np
import pytest
from kit import on
from workload_kit import bare

import kerndyno as kd
from kerndyno.workloads.copy import copy
from kerndyno.workloads.rmsnorm import rmsnorm
from kerndyno.workloads.scan import scan

ONCE = kd.Timing(warmup=0, runs=1)
EVERYWHERE = ("cpu", "cuda", "wgpu", "opencl")


def able(device, *problems):
    """One run takes them all, as a worker is slow to start."""
    languages = kd.device(device).languages
    return [problem for problem in problems if any(kernel.language in languages for kernel in problem.kernels)]


@on(*EVERYWHERE)
def test_the_default_configs_are_right_at_any_size(device):
    """The longest spans several blocks and ends within one, which a software device does with fewer values."""
    lengths = [0, 1, 7, 1025, 65536, 70_001 if kd.device(device).is_software else 1_000_003]
    rated = rmsnorm.with_axes(rows=[0, 3], cols=[1, 77, 4096, 10_008])
    rated.kernels = bare(rmsnorm).kernels
    problems = able(device, bare(scan, n=lengths), bare(copy, n=lengths, dtype=["float32", "uint8"]), rated)
    results = kd.bench(problems, device, timing=ONCE)
    assert [(t.problem, t.case, t.message) for t in results.trials if t.status != "ok" or not t.checked] == []
    assert len(results.best) == sum(len(problem.cases) for problem in problems)
    assert len(problems) == (2 if device == "opencl" else 3)
    assert min(results.best[-1].bandwidth_share, results.best[-1].flops_share) > 0


@on(*EVERYWHERE)
def test_every_config_is_right(device):
    """A software device compiles slowly, so it gets a sample of them."""
    budget, lengths = (2, [140_017] * 2) if kd.device(device).is_software else (None, [1_500_017, 700_017])
    problems = able(
        device,
        bare(scan, n=lengths[:1], dtype=["float32"]),
        bare(scan, "wide scan", n=lengths[1:], dtype=["float64"]),
        bare(copy, n=[300_017], dtype=["uint8"]),
        bare(rmsnorm, rows=[5], cols=[5000], dtype=["bfloat16"]),
    )
    trials = kd.tune(problems, device, timing=ONCE, budget=budget, strategy="random").trials
    assert [(t.problem, t.config, t.message) for t in trials if t.status not in ("ok", "pruned", "invalid")] == []
    assert len(problems) == (2 if device == "opencl" else 4)
    for problem in problems:
        assert sum(t.problem == problem.name and t.status != "invalid" for t in trials) >= (budget or 4)


@on("wgpu")
@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_the_wgsl_scan_needs_no_other_workgroup_to_go_on(device, dtype):
    """The first tiles count as taken, by workgroups that stall for good. One of them has written half of a state."""
    device, stalled, block, n = kd.device(device), 41, 16, 50 * 256 - 3
    if dtype == "float64" and not {"float64", "int64"} <= set(device.features):
        pytest.skip("The adapter has no 64-bit types.")
    (kernel,) = (kernel for kernel in scan.kernels if kernel.language == "wgsl")
    constants = {"elem_t": np.dtype(dtype), "BLOCK": block, "ROUNDS": 1, **kernel.constants.function(dtype, block)}
    x = np.random.default_rng(0).integers(-1000, 1000, n).astype(dtype)
    states = np.zeros((51, constants["STATE_WORDS"]), np.uint32)
    states[0, 0], states[30, 0] = stalled, 0x2_1234
    y = device.zeros(n, dtype)
    program = device.compile(kernel.read(), "scan", constants=constants, language="wgsl")
    device.launch(program, [device.buffer(x), y, device.buffer(states), np.uint32(n)], kd.Launch(50, block))
    np.testing.assert_array_equal(y.read()[256 * stalled :], np.cumsum(x)[256 * stalled :])


def test_a_slip_in_rmsnorm_is_caught():
    slips = {"+ epsilon": "", "x + row * cols": "x", "sum / cols": "sum / (cols + 4)"}
    problem, sound = bare(rmsnorm, rows=[64], cols=[128], dtype=["bfloat16"]), rmsnorm.kernels[0]
    problem.kernels = [
        kd.Kernel(
            source=sound.read().replace(right, broken),
            language="c",
            entry="rmsnorm",
            name=right,
            constants={"PARALLEL": 0, "STREAM": 0, "BFLOAT16": 1},
            include_dirs=[sound.folder],
        )
        for right, broken in slips.items()
    ]
    assert {t.kernel: t.status for t in kd.bench(problem, "cpu", timing=ONCE).trials} == dict.fromkeys(slips, "wrong")


@pytest.mark.parametrize("problem", kd.load_problems(), ids=lambda problem: problem.name)
def test_a_size_past_the_hosts_memory_is_refused_before_anything_is_allocated(problem, monkeypatch):
    real = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: 1 if name == "SC_PHYS_PAGES" else real(name))
    with pytest.raises(kd.Error, match=f"{problem.name} needs at least .* Use a smaller case"):
        kd.bench(problem, "cpu")
