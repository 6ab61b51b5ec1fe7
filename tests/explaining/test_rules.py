"""The rules, on given figures."""

from dataclasses import replace

import pytest

import kerndyno as kd
from kerndyno import backends
from kerndyno.execute.ceilings import Held
from kerndyno.explaining.explanation import explanation_of
from kerndyno.explaining.facts import Counters, Experiments, Facts, HotLoop, LoopCode, Sweep
from kerndyno.explaining.occupancy import Launched, occupancy_of
from kerndyno.results.effects import Edge

H100 = {"count": 132, "threads": 2048, "blocks": 32, "registers": 65536, "shared_bytes": 233472}
H100["reserved_shared_bytes"] = 1024


def explained(backend, time_s=1e-3, trial=(), **facts):
    device = replace(backends.find("cpu"), backend=backend, limits={"threads": 1})
    timed = kd.Trial("p", "k", backend, "Model", {}, {}, "ok", median_s=time_s, **{"cache": "warm", **dict(trial)})
    return explanation_of(Facts(timed, device, **facts))


def held(share, name):
    return Held(share * 1e11, name, 1e11)


def loop(vectorised=False, reason="", chain=1.0, **code):
    return [HotLoop("k.c:3", 0.95, vectorised, reason, LoopCode(8, float(vectorised), chain, 2.0, **code))]


def smaller(ratio, work=1 / 64):
    return Experiments(smaller=ratio, smaller_case="n=128", smaller_level="L2", smaller_work=work)


def launch(blocks=13200, threads=256, registers=32, shared_bytes=0, spill_bytes=0):
    return occupancy_of(Launched("k", blocks, threads, registers, shared_bytes, spill_bytes, spill_bytes), H100)


def counters(memory=0.1, L2=0.1, L1=0.1, pipes=None, **others):
    return Counters("k", 1.0, {"memory": memory, "L2": L2, "L1": L1}, pipes or {"issue": 0.1}, **others)


@pytest.mark.parametrize(
    ("facts", "limit", "step"),
    [
        ({"moved": held(0.9, "memory"), "loops": loop(True)}, "memory", "fewer_bytes"),
        ({"moved": held(0.7, "L2"), "computed": held(0.2, "float32"), "level": "L2"}, "cache", "fewer_bytes"),
        ({"moved": held(0.1, "L1"), "computed": held(0.8, "float32"), "level": "L1"}, "compute", "less_arithmetic"),
        ({"moved": held(0.05, "memory"), "loops": loop(line_use=1 / 16)}, "memory", "contiguous"),
        ({"level": "L3", "loops": loop(line_use=1 / 16), "experiments": smaller(0.9)}, "cache", "contiguous"),
        ({"loops": loop(is_indirect=True), "experiments": smaller(0.2)}, "memory", "locality"),
        ({"level": "L3", "loops": loop(True), "experiments": smaller(0.7)}, "cache", "tile"),
        ({"loops": loop(chases_pointers=True, chain=5), "experiments": smaller(0.02)}, "latency", "overlap_loads"),
        ({"loops": loop(chain=24), "experiments": smaller(1.0)}, "latency", "independent_chains"),
        ({"loops": loop(has_atomics=True), "threads": 2, "starved": 0.5}, "latency", "fewer_atomics"),
        ({"level": "L1", "loops": loop(reason="control flow in loop")}, "compute", "vectorise"),
        ({"level": "L2", "loops": loop(), "experiments": Experiments(cold=1.1)}, "compute", "vectorise"),
        (
            {"loops": loop(branches_on_data=True), "moved": held(0.02, "L3"), "experiments": smaller(0.3)},
            "latency",
            "no_branches",
        ),
        ({"experiments": smaller(1.0), "is_tunable": True}, "compute", "tune"),
        ({"loops": loop(True), "experiments": smaller(3.0)}, "unknown", "count_work"),
        ({"calls": {"libm.so.6": 0.8}}, "compute", "vector_math"),
        ({"time_s": 2e-6, "threads": 2, "starved": 0.5, "calls": {"libgomp.so.1": 0.9}}, "launch", "one_thread"),
        (
            {"threads": 2, "calls": {"libgomp.so.1": 0.9}, "experiments": Experiments(one_thread=1)},
            "latency",
            "scaling",
        ),
        ({"threads": 2, "calls": {"libgomp.so.1": 0.9}}, "latency", "scaling"),
        ({"level": "L1", "loops": loop(True)}, "compute", "less_arithmetic"),
        (
            {"trial": {"cache": "cold"}, "moved": held(0.4, "memory"), "experiments": Experiments(cold=8)},
            "memory",
            "fewer_bytes",
        ),
        ({"time_s": 5e-9, "trial": {"timer": "native"}}, "launch", "batch"),
        # Nothing shows whether a scalar loop waits for its data.
        ({"loops": loop()}, "unknown", "count_work"),
    ],
)
def test_on_the_cpu(facts, limit, step):
    one = explained("cpu", **facts)
    assert (one.limit, step in [own.kind for own in one.steps]) == (limit, True)


@pytest.mark.parametrize(
    ("facts", "limit", "steps"),
    [
        # The waits are another program's doing, or the experiment belies them.
        ({"starved": 0.5}, "unknown", []),
        ({"experiments": Experiments(one_thread=1.8)}, "unknown", []),
        # A loop is not worth changing while its threads wait.
        ({"loops": loop(True, divides=True)}, "latency", ["scaling"]),
        # A gain too small to prove that it waits for its data does not prove the opposite.
        ({"calls": {}, "level": "L3", "loops": loop(True), "experiments": smaller(0.77)}, "unknown", []),
        ({"calls": {}, "level": "L2", "experiments": smaller(0.2)}, "unknown", []),
        ({"calls": {}, "level": "L1", "loops": loop(is_indirect=True)}, "compute", ["less_arithmetic"]),
    ],
)
def test_on_the_cpu_it_does_not_guess(facts, limit, steps):
    one = explained("cpu", **{"threads": 2, "calls": {"libgomp.so.1": 0.6}, "trial": {"gb_per_s": 1}, **facts})
    assert (one.limit, [step.kind for step in one.steps]) == (limit, steps)


@pytest.mark.parametrize(
    ("facts", "limit", "step"),
    [
        ({"moved": held(0.9, "memory")}, "memory", "fewer_bytes"),
        ({"counters": counters(0.85, sector_use={"loads": 0.125}), "moved": held(0.1, "memory")}, "memory", "coalesce"),
        ({"counters": counters(0.85, memory_bytes=9e7), "moved": held(0.3, "memory")}, "memory", "reuse"),
        ({"counters": counters(0.8, L2=0.88), "moved": held(0.9, "memory")}, "memory", "fewer_bytes"),
        ({"counters": counters(0.62, L2=0.88)}, "cache", "reuse"),
        ({"counters": counters(0.62, L1=0.9, bank_conflicts=0.92)}, "cache", "bank_conflicts"),
        ({"counters": counters(L2=0.7, local_share=0.9), "occupancy": launch(spill_bytes=700)}, "cache", "spills"),
        ({"counters": counters(L2=0.65, pipes={"matrix": 0.3})}, "cache", "reuse"),
        ({"counters": counters(pipes={"float64": 0.85})}, "compute", "less_arithmetic"),
        (
            {"counters": counters(pipes={"issue": 0.8}), "computed": held(0.04, "matrix float16")},
            "compute",
            "matrix_units",
        ),
        ({"counters": counters(stalls={"long_scoreboard": 0.95})}, "latency", "overlap_loads"),
        ({"counters": counters(atomic_share=0.5)}, "latency", "fewer_atomics"),
        ({"counters": counters(), "occupancy": launch(registers=200)}, "latency", "occupancy"),
        ({"counters": counters(), "occupancy": launch(blocks=1100)}, "latency", "last_wave"),
        ({"occupancy": launch(blocks=4), "moved": held(0.01, "memory")}, "latency", "more_blocks"),
        ({"time_s": 2e-6, "trial": {"floor_s": 8e-7}, "occupancy": launch(blocks=1)}, "launch", "batch"),
        ({"trial": {"busy_s": 2e-4}}, "launch", "batch"),
        ({"occupancy": launch(spill_bytes=64), "moved": held(0.2, "memory")}, "unknown", "spills"),
    ],
)
def test_on_a_gpu(facts, limit, step):
    one = explained("cuda", **{"occupancy": launch(), **facts})
    assert (one.limit, one.steps[0].kind) == (limit, step)


@pytest.mark.parametrize(
    ("given", "resident", "capped_by"),
    [
        ({}, 8, "threads"),
        ({"threads": 32}, 32, "the number of blocks"),
        ({"registers": 72}, 3, "registers"),
        ({"shared_bytes": 114 * 1024}, 1, "shared memory"),
        ({"shared_bytes": 113 * 1024}, 2, "shared memory"),
    ],
)
def test_what_caps_the_occupancy(given, resident, capped_by):
    assert (launch(**given).resident, launch(**given).capped_by) == (resident, capped_by)


def test_the_ceiling_that_is_nearest_sets_the_least_time():
    one = explained("cuda", moved=held(0.1, "memory"), computed=held(0.25, "matrix float16"))
    assert (one.ceiling_time_s, one.ceiling) == (pytest.approx(2.5e-4), "the matrix float16 peak")


def test_there_are_three_steps_at_most_and_a_range_that_ends_too_soon_keeps_a_place():
    wasteful = counters(0.8, sector_use={"loads": 0.1}, bank_conflicts=0.9, local_share=0.5, atomic_share=0.4)
    sweep = Sweep(9, [], [Edge("TILE", 64, True, 32, 0.3)])
    one = explained("cuda", counters=wasteful, occupancy=launch(blocks=1100, spill_bytes=8), sweep=sweep)
    assert [step.kind for step in one.steps] == ["spills", "fewer_atomics", "widen_range"]
    screen = repr(kd.Explanations([one]))
    assert "8 bytes of spills" in screen and "last of its 2 waves is 4.2% full" in screen and "10% coalesced" in screen


@pytest.mark.parametrize(("share", "first"), [(0.74, "fewer_barriers"), (0.9, "fewer_bytes")])
def test_waits_at_barriers_come_first_while_the_memory_has_room(share, first):
    seen = counters(memory=share - 0.1, stalls={"barrier": 0.43})
    found = explained("cuda", moved=held(share, "memory"), counters=seen, occupancy=launch())
    assert (found.limit, found.steps[0].kind) == ("memory", first)


@pytest.mark.parametrize(("share", "has_doubt"), [(0.7, True), (0.9, False)])
def test_without_counters_it_says_what_it_cannot_tell(share, has_doubt):
    assert ("no telling" in explained("cuda", moved=held(share, "memory")).evidence) == has_doubt
