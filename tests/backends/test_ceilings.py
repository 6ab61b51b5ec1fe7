"""A device's best rate, from scripted readings, and which of them a run keeps."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from kit import tune, twice_kernel, twice_problem

from kerndyno import backends
from kerndyno.backends import ceilings, host
from kerndyno.backends.ceilings import Disturbed, best_rate
from kerndyno.backends.cpu.sampler import Script
from kerndyno.backends.protocol import CacheLevel, Ceiling
from kerndyno.execute.ceilings import held_against, levels_for, units_for
from kerndyno.execute.process import WorkerEvaluator


@pytest.fixture
def best_of(monkeypatch):
    """Each reading takes 50 ms, and waits for a core for the share of that given with it."""

    def best(rates, waiting=0.0, needs_cores=True):
        now, rates = SimpleNamespace(s=0.0), iter(rates)
        monkeypatch.setattr(ceilings, "time", SimpleNamespace(perf_counter=lambda: now.s))
        monkeypatch.setattr(host, "waits_for_cores_s", lambda: {"main": 0.0, "helper": now.s * waiting})

        def read():
            now.s += 0.05
            return next(rates)

        rate = best_rate(read, needs_cores)
        return rate, isinstance(rate, Disturbed)

    return best


def test_readings_go_on_until_the_best_is_confirmed(best_of):
    assert best_of([20.0, 19.0, 20.5]) == (20.5, False)
    assert best_of([6.0, 20.0, 6.0, 7.0, 6.0, 19.0]) == (20.0, False)
    assert best_of(itertools.chain([20.0], itertools.repeat(6.0))) == (20.0, True)


def test_readings_that_agree_are_disturbed_if_a_thread_waited_for_a_core(best_of):
    assert best_of(itertools.repeat(6.0), waiting=0.5) == (6.0, True)
    assert best_of(itertools.repeat(6.0), waiting=0.5, needs_cores=False) == (6.0, False)


@pytest.mark.skipif(not host.waits_for_cores_s(), reason="The system does not report waits for a core.")
def test_a_copy_that_shares_its_core_is_disturbed(monkeypatch):
    # One copy may fit into a slice of the scheduler, and is then rightly taken for undisturbed.
    once = Script.time
    monkeypatch.setattr(Script, "time", lambda script: once(script, 10).mean(keepdims=True))
    cpu, cores = backends.api("cpu").open_device(backends.find("cpu")), os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                assert isinstance(cpu.ceiling(Ceiling("memory")), Disturbed)
            finally:
                neighbour.kill()
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.worker
def test_a_run_keeps_the_best_ceiling_and_none_that_was_disturbed(monkeypatch):
    def ceiling_used(n, measured):
        monkeypatch.setattr(WorkerEvaluator, "ceiling", lambda *_: measured)
        (trial,) = tune(twice_problem([twice_kernel("cpu")], axes={"n": [n]}, bytes=8)).trials
        return round(trial.gb_per_s / trial.bandwidth_share), any("busy" in text for text in trial.warnings)

    assert ceiling_used(10, Disturbed(6e9)) == (6, True)
    assert ceiling_used(10, 14e9) == (14, False)
    assert ceiling_used(11, Disturbed(6e9)) == ceiling_used(12, 9e9) == (14, False)
    assert ceiling_used(13, 15e9) == (15, False)


def test_a_rate_is_held_against_the_first_ceiling_that_it_does_not_pass():
    known = {"memory": 10.0, "L3": None, "L2": 40.0, "L1": 100.0}
    held = [held_against(rate, [*known], known.get) for rate in (10.5, 20.0, 500.0)]
    assert [(one.name, one.is_plausible) for one in held] == [("memory", True), ("L2", True), ("L1", False)]


def test_data_comes_from_the_first_level_that_holds_it():
    caches = CacheLevel("L1", 10, 40), CacheLevel("L2", 1000, 1000)
    cpu = replace(backends.find("cpu"), caches=caches, cache_bytes=1040)
    assert [levels_for(cpu, nbytes, True)[0] for nbytes in (40, 41, 1001)] == ["L1", "L2", "memory"]
    assert (
        levels_for(cpu, 40, True, one_thread=True) == levels_for(replace(cpu, is_host=False), 40, True) == ["L2", "L1"]
    )
    assert (levels_for(cpu, 40, False), levels_for(cpu, 10**6, False)) == (["memory", "L2", "L1"], ["memory"])


@pytest.mark.parametrize(
    ("dtype", "flops_per_byte", "first"),
    [
        ("float16", 500, "matrix float16"),
        ("float16", 1, "float32"),
        ("float8_e4m3fn", 500, "matrix fp8"),
        ("float32", 500, "float32"),
        ("float64", 1, "float64"),
        ("int32", 1, "float32"),
    ],
)
def test_the_type_of_the_large_inputs_decides_the_arithmetic(dtype, flops_per_byte, first):
    buffers = [("in", dtype, 1000), ("in", "float64", 8), ("out", "float32", 2000)]
    plans = [SimpleNamespace(role=role, dtype=SimpleNamespace(name=name), nbytes=n) for role, name, n in buffers]
    data = SimpleNamespace(layout=SimpleNamespace(buffers=plans), footprint_bytes=3008)
    assert units_for(data, flops_per_byte * 3008)[0] == first


@pytest.mark.parametrize(("arch", "name"), [("sm_90a", "matrix float16"), ("sm_89", "matrix fp8"), ("sm_80", "L2")])
def test_the_loops_for_a_gpu_compile(arch, name):
    pytest.importorskip("cuda.bindings")
    from kerndyno.backends.cuda.ceilings import loop_for

    binary = loop_for(name, replace(backends.find("cpu"), arch=arch)).compile(arch)
    assert b"kerndyno_ceiling" in binary.code and not binary.warnings


def test_an_instruction_that_the_compiler_lacks_gives_no_ceiling():
    pytest.importorskip("cuda.bindings")
    from kerndyno.backends.cuda.ceilings import Loop

    assert Loop({"LOAD": '"ld.future"'}, 1, 1).compile("sm_90a") is None


def test_a_gpu_has_its_ceilings_in_order(gpu):
    backend = backends.api("cuda").open_device(backends.find("cuda"))
    memory, l2, l1, single, matrix = (
        backend.ceiling(Ceiling(n)) for n in ("memory", "L2", "L1", "float32", "matrix float16")
    )
    assert memory < l2 < l1 and (not matrix or 1.5 * single < matrix < 40 * single)
