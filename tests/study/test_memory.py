"""A long search keeps its trials on disk."""

import enum
import gc
import itertools
import math
import os
import pickle
import random
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from kit import TWICE, statuses, tune, twice, twice_problem

import kerndyno as kd
from kerndyno.backends.protocol import Variant
from kerndyno.execute.messages import Job, Outcome, RunJob, TrialSpec
from kerndyno.execute.planner import KernelPlanner
from kerndyno.execute.process import WorkerEvaluator
from kerndyno.measuring.timing import Measurement
from kerndyno.searching import strategies
from kerndyno.storage.temporary import DiskDict, TemporaryTables
from kerndyno.study.candidates import Candidate, Candidates, Entry


@pytest.fixture
def repeated_outcomes(monkeypatch):
    """The worker answers each kind of request once. Others get new copies of that outcome, with its dependencies."""
    execute, known = WorkerEvaluator.execute, {}

    def repeat(evaluator, data, request, timeout_s):
        kind = isinstance(request, RunJob) and (bool(request.job.function.values["B"]), request.checks, request.timing)
        if kind not in known:
            known[kind] = pickle.dumps(execute(evaluator, data, request, timeout_s))
        return pickle.loads(known[kind])

    monkeypatch.setattr(WorkerEvaluator, "execute", repeat)


@pytest.mark.parametrize("cases", [1, 8])
def test_a_run_does_not_grow_with_its_trials(monkeypatch, repeated_outcomes, cases):
    monkeypatch.setattr(strategies, "_BATCH", 50)
    monkeypatch.setattr("kerndyno.study.priors._MOST_TRIALS", 25)
    held, count = {}, itertools.count(1)

    def watch(label, done, _):
        if label.startswith("Tuning") and done and (number := next(count)) in (100, 400):
            gc.collect()
            held[number] = tracemalloc.get_traced_memory()[0]
            if number == 400:
                tracemalloc.stop()  # it slows all that follows

    double = kd.Function(lambda x, B: {"y": 2 * x if B else x}, params={"A": range(40 // cases), "B": range(10)})
    problem = twice_problem([double], axes={"n": range(1, cases + 1)})
    tracemalloc.start()
    try:
        results = tune(problem, timing=kd.Timing(warmup=0, runs=2), fresh=True, progress=watch)
    finally:
        tracemalloc.stop()
    assert len({(trial.case["n"], trial.order) for trial in results.trials}) == len(results.trials) == 400
    assert (held[400] - held[100]) / 300 < 400  # bytes: Python's own caches are still filling


def test_plans_share_their_source_whatever_text_their_constants_have():
    (made,) = twice("cpu", params={"K": range(200)}, constants=lambda K: {"TEXT": f"({K} + 1)"}).kernels
    planner, data = KernelPlanner(made), SimpleNamespace(case={}, scope={}, slots={})
    assert all(planner.plan(data, {"K": k}).variant.unit is planner.unit for k in range(200))


def test_a_constant_need_not_pickle():
    class Factor(enum.IntEnum):
        TWO = 2

    problem = twice("cpu", TWICE.replace("2", "F"), params={"K": [1, Factor.TWO]}, constants=lambda: {"F": Factor.TWO})
    results = tune(twice_problem(problem.kernels, axes={"n": [1, 2]}))
    assert [statuses(kd.Results(group), "K") for group in results.groups()] == [{1: "ok", 2: "ok"}] * 2


@pytest.mark.parametrize("seed", range(3))
def test_the_candidates_agree_with_plain_lists(seed):
    rng, stored, source = random.Random(seed), Candidates(TemporaryTables()), object()
    candidates, entries = {}, []

    def outcome():
        if (status := rng.choice(["ok", "ok", "pruned", "wrong"])) == "wrong":
            return Outcome(status, "it's \0 wrong" * 100)
        return Outcome(status, measurement=Measurement(rng.choices([1.0, 2.0, 3.0], k=99), "t", "warm", "mean", status))

    for number in range(500):
        config, identity, name = (
            {"I": number},
            str(rng.randrange(400)),
            rng.choice(["k'; -- gr\udcf6\udcdfe.c", "baseline"]),
        )
        variant, baseline_group = (
            Variant(source, {"elem_t": np.dtype("float16")}, ()),
            name if name == "baseline" else None,
        )
        plan = TrialSpec(name, baseline_group, variant, Job((), (), {"s": np.int8(3)}), None, config)
        candidate = candidates.setdefault(identity, Candidate(identity, plan, outcome(), None, rng.choice("ab")))
        entries.append(Entry(f"key {number}", config, candidate, reused=True))
        stored.add(entries[-1])
    changed = rng.sample(list(candidates.values()), 30)
    for candidate in changed:
        candidate.outcome, candidate.evaluator = outcome(), "a"
        assert [one.key for one in stored.update(candidate)] == [e.key for e in entries if e.candidate is candidate]
    stored.set_scales({"b": 0.9})

    def scaled(candidate):
        return candidate.time_s * (0.9 if candidate.evaluator == "b" else 1)

    ranked = sorted(candidates.values(), key=scaled)
    assert [(one.identity, one.time_s) for one in stored.standings()] == [(c.identity, scaled(c)) for c in ranked]
    assert scaled(ranked[-1]) == math.inf
    assert stored.leaders() == {c.spec.baseline_group: scaled(c) for c in reversed(ranked) if c.outcome.status == "ok"}
    for read, entry in zip(stored.entries(), entries, strict=True):
        assert (read.key, read.config, read.reused) == (entry.key, entry.config, entry.candidate not in changed)
        assert read.candidate.outcome == entry.candidate.outcome
        assert read.candidate.spec.variant == entry.candidate.spec.variant


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_a_temporary_file_has_no_name_and_ends_with_its_owner():
    def nameless():
        paths = map(os.path.realpath, Path("/proc/self/fd").iterdir())
        return {path for path in paths if path.endswith("(deleted)")}

    before, values = nameless(), DiskDict(tables := TemporaryTables())
    for number in range(20):
        values.put(str(number), bytes([number]) * 2**16)
    assert (values.get("3"), values.get("20"), len(nameless() - before)) == (b"\3" * 2**16, None, 1)
    tables.close()
    assert nameless() <= before


def test_a_full_disk_is_named():
    values = DiskDict(tables := TemporaryTables())
    tables.run("PRAGMA max_page_count = 10")
    with pytest.raises(kd.Error, match=r"disk is full\. Set TMPDIR to a folder with room"):
        values.put("large", bytes(2**20))
