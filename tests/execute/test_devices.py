"""Several devices in one run."""

import dataclasses
import json

import numpy as np
import pytest
from cli_kit import cli_here
from kit import QUICK, on, twice_args, twice_kernel, twice_problem
from rich.console import Console

import kerndyno as kd
from kerndyno import backends
from kerndyno.backends.protocol import Unavailable
from kerndyno.execute import process, selection
from kerndyno.execute.messages import Rest, RunJob

SOURCE = (
    "kernel void k(global float* x, global float* y, int n) { int i = get_global_id(0); if (i < n) y[i] = 2 * x[i]; }"
)


def on_both(**options):
    other = kd.Kernel(source=SOURCE, language="opencl", entry="k", name="k.cl", launch=kd.Launch(16, 64))
    return twice_problem([twice_kernel("cpu"), other], **options)


@pytest.fixture
def no_metal(monkeypatch):
    def discover():
        raise Unavailable("There is no Mac here.")

    monkeypatch.setattr(backends.api("metal"), "discover", discover)
    monkeypatch.setattr(backends, "MISSING", {})


@on("opencl")
def test_speedups_are_over_the_cpu_on_data_that_is_made_once(device):
    made = []
    problem = on_both(axes={"n": [500, 1000]}, args=lambda n, rng: made.append(n) or twice_args(n, rng))
    trials = kd.bench(problem, ["cpu", device], timing=QUICK).trials
    assert made == [500, 500, 1000, 1000]  # the usual inputs and the fresh ones
    for cpu, other in zip(trials[::2], trials[1::2], strict=True):
        assert (cpu.device, cpu.speedup, cpu.case) == ("cpu", None, other.case)
        assert other.speedup == pytest.approx(cpu.median_s / other.median_s)


@on("opencl")
def test_other_inputs_give_no_speedup(device):
    problem = on_both(args=lambda n, rng, device: twice_args(n if device.id == "cpu" else n // 2, rng))
    trials = kd.bench(problem, ["cpu", device], timing=QUICK).trials
    assert [(trial.status, trial.speedup) for trial in trials] == [("ok", None)] * 2


@on("opencl")
@pytest.mark.worker
def test_a_worker_runs_only_while_the_others_rest(device, monkeypatch):
    last, send = {}, process.WorkerChild.send

    def watched(child, message, *rest):
        last[child] = message
        if isinstance(message, RunJob):
            assert [type(other) for other in last.values() if other is not message] == [Rest]
        send(child, message, *rest)

    monkeypatch.setattr(process.WorkerChild, "send", watched)
    assert len(kd.tune(on_both(axes={"n": [500, 1000]}), ["cpu", device], timing=QUICK).best) == 4


@on("opencl")
def test_the_command_prints_one_table_and_says_why_a_device_has_no_row(device, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("COLUMNS", "160")
    missing = next(iter(kd.devices().missing))
    devices = (word for name in ("cpu", device, missing) for word in ("--device", name))
    done = cli_here(capfd, "bench", "copy", "--axis", "n=64K", *devices, "--json", "r.json", cwd=tmp_path)
    heading, _, first, second, *notes = done.stdout.splitlines()[4:]
    assert (done.returncode, heading.split()[-3:], "config" in heading) == (0, ["ceiling", "over", "cpu"], True)
    speedup = json.loads((tmp_path / "r.json").read_text())["trials"][1]["speedup"]
    assert ("copy.c " in first, float(second.split()[-1].rstrip("x"))) == (True, pytest.approx(speedup, rel=0.01))
    assert any(f"{missing}: " in note for note in notes)
    narrow = Console(width=80, record=True)
    narrow.print(kd.Results.load(tmp_path / "r.json"))
    (row,) = (line.split() for line in narrow.export_text().splitlines() if line.startswith(f"{device}:0  "))
    assert row[-3:] == second.split()[-3:]


def test_bench_fails_when_every_device_is_missing_or_one_is_misspelt(no_metal):
    with pytest.raises(kd.Error, match="no Mac"):
        kd.bench("copy", "metal")
    with pytest.raises(kd.Error, match="Did you mean 'cuda'"):
        kd.bench("copy", ["cpu", "cdua"])
    with pytest.raises(kd.Error, match="no Mac"):
        kd.tune("copy", ["cpu", "metal"])


@on("opencl")
def test_tuning_takes_a_software_device_only_where_nothing_else_will_do(device, monkeypatch):
    software = dataclasses.replace(backends.find(device), is_software=True)
    real = backends._discover
    monkeypatch.setattr(backends, "_discover", lambda name: [software] if name == "opencl" else real(name))
    problem = on_both()
    assert [info.id for _, info in selection.for_tuning([problem], None)] == ["cpu"]
    problem.kernels = problem.kernels[1:]
    assert selection.for_tuning([problem], None) == [(problem, software)]


def test_the_suite_has_every_workload_and_large_cases_only_beside_a_gpu(monkeypatch):
    cpu, names = backends.find("cpu"), [problem.name for problem in kd.load_problems()]
    pairs, _ = selection.for_benching(None, "cpu")
    assert [problem.name for problem, _ in pairs] == names
    gpu = dataclasses.replace(cpu, id="cuda:0", backend="cuda", is_host=False, languages=("cuda",))
    monkeypatch.setattr(backends, "_discover", {"cpu": [cpu], "cuda": [gpu]}.get)
    pairs, _ = selection.for_benching(None, ["cuda", "cpu"])
    assert [info.id for problem, info in pairs if problem.name == "copy"] == ["cuda:0", "cpu"] * 2
    scans = [problem for problem, info in pairs if (problem.name, info.id) == ("scan", "cpu")]
    assert ["numpy" in [kernel.name for kernel in problem.kernels] for problem in scans] == [True, False]


def test_a_rate_in_the_problems_own_unit_and_a_share_of_the_arithmetic():
    problem = twice_problem([twice_kernel("cpu")], flops=lambda n: n, items=lambda n: n, unit="things")
    (trial,) = kd.bench(problem, "cpu", timing=QUICK).trials
    assert (trial.unit, trial.items_per_s) == ("things", pytest.approx(1000 / trial.median_s))
    assert 0 < trial.flops_share < 1


def test_a_folded_grid_keeps_every_block_and_gains_few():
    for blocks in (1, 65_535, 65_536, 131_072, *np.random.default_rng(0).integers(1, 2**31, 200).tolist()):
        x, y, z = kd.Launch(blocks, 64).folded().grid
        assert (x <= 65_535, z, blocks <= x * y < blocks + y) == (True, 1, True)
    with pytest.raises(kd.Error, match="one-dimensional"):
        kd.Launch((2, 2)).folded()
