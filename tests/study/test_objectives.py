"""Metrics, objectives other than time, and the Pareto front."""

import json
import math
import random
import re

import numpy as np
import pytest
from kit import TWICE, by, tune, twice_kernel, twice_problem

import kerndyno as kd
from kerndyno.execute.messages import Outcome
from kerndyno.measuring.observers import OBSERVERS
from kerndyno.measuring.observers.error import relative_error
from kerndyno.results.formats import WRITERS, read_results
from kerndyno.spec.objectives import dominates, pareto_front
from kerndyno.study import finals

# Each config's microseconds and relative error. The third is beaten on both by the second.
TRADES = {"rough": (20, 1e-2), "fair": (200, 1e-4), "poor": (900, 1e-3), "exact": (3000, 0.0)}


def loose_args(n, rng):
    return {"x": kd.In(rng.random(n, np.float32) + 1), "y": kd.Out(n, "float32", rtol=0.05), "n": np.int32(n)}


def trading(trades=TRADES, more=(), **options):
    body = "FOR(i, n) y[i] = 2 * x[i] * (1 + OFF); spin(US);"
    made = twice_kernel(
        "cpu",
        body,
        params={"WAY": list(trades)},
        constants=lambda WAY: dict(zip(("US", "OFF"), trades[WAY], strict=True)),
    )
    return twice_problem([made, *more], **{"args": loose_args, **options})


def ways(trials):
    return [trial.config["WAY"] for trial in trials]


def test_metrics_name_the_time_each_other_and_all_that_launch_can():
    metrics = {
        "per_s": lambda n, time_s: n / time_s,
        "GB/s": lambda per_s, x: per_s * x.itemsize / 1e9,
        "tile": lambda AREA, device: AREA * (device.id == "cpu"),
        "rest": lambda **rest: len(rest),
    }
    made = twice_kernel("cpu", params={"B": [2, 3]}, derived={"AREA": "B * B"})
    plain = twice_kernel("cpu", name="plain", baseline=True)
    results = tune(twice_problem([made, plain], metrics=metrics))
    for trial in results.trials:
        own = {"tile": trial.config["B"] ** 2, "rest": 2} if trial.config else {"rest": 1}
        assert trial.metrics == pytest.approx({"per_s": 1000 / trial.time_s, "GB/s": 4e-6 / trial.time_s, **own})
    assert [record["metrics"] for record in results.to_dict()["trials"]] == [t.metrics for t in results.trials]
    assert results.front == []


@pytest.mark.parametrize(
    "metric", [lambda x, y: np.abs(2 * x - y).max(), lambda y: y[0], lambda y: y.sum(), lambda y: np.sum(y - 1)]
)
def test_a_metric_is_refused_the_values_of_an_output(metric):
    sizes = {"bytes": lambda y: y.nbytes / len(y)}
    assert tune(twice_problem([twice_kernel("cpu")], metrics=sizes)).trials[0].metrics == {"bytes": 4}
    with pytest.raises(kd.Error, match="the output y, but not its values"):
        tune(twice_problem([twice_kernel("cpu")], metrics={"off": metric}))


def test_a_rate_needs_its_direction():
    with pytest.raises(kd.Error, match="Write max:gflop_per_s"):
        tune(trading(), objective="gflop_per_s")


def test_a_failed_trial_and_a_value_that_is_no_number_have_no_metric():
    made = twice_kernel("cpu", TWICE.replace("2", "F"), params={"F": [2, 3]})
    metrics = {"one": lambda: np.int8(1), "none": lambda: None, "nan": lambda: math.nan}
    trials = by(tune(twice_problem([made], metrics=metrics)), "F")
    assert (trials[2].metrics, trials[3].status, trials[3].metrics) == ({"one": 1}, "wrong", {})


def test_the_least_error_wins_however_slow_it_is():
    results = tune(trading(), objective="error")
    assert ways(results.best) == ["exact"]
    assert {way: t.metrics["error"] for way, t in by(results, "WAY").items()} == pytest.approx(
        {way: error for way, (_, error) in TRADES.items()}, rel=0.01
    )
    assert {trial.status for trial in results.trials} == {"ok"}
    assert ways(results.trials) == ["exact", "fair", "poor", "rough"]


def test_a_maximised_metric_of_the_time():
    problem = trading(metrics={"worth": lambda time_s, WAY: (1000 if WAY == "poor" else 1) / time_s})
    assert ways(tune(problem, objective="max:worth").best) == ["poor"]
    assert ways(tune(problem, objective="worth").best) == ["exact"]
    assert ways(tune(problem, objective="max:gb_per_s").best) == ["rough"]


def test_equal_metrics_tie_and_the_faster_leads():
    (best,) = tune(trading(metrics={"size": lambda WAY: WAY == "rough"}), objective="size").best
    assert best.config["WAY"] == "fair"
    assert [tie["config"]["WAY"] for tie in best.tied_with] == ["poor", "exact"]


def test_configs_that_share_a_binary_keep_their_own_metrics():
    problem = twice_problem([twice_kernel("cpu", params={"IDLE": range(30)})], metrics={"m": lambda IDLE: IDLE})
    (best,) = tune(problem, objective="max:m").best
    assert (best.config, best.tied_with) == ({"IDLE": 29}, [])


def test_two_objectives_give_the_front_in_every_file(tmp_path):
    baseline = twice_kernel("cpu", name="plain", baseline=True)
    results = tune(trading(more=[baseline]), objective=["error", "time_s"])
    assert ways(results.front) == ["exact", "fair", "rough"]
    results.save(tmp_path / "own.json")
    (tmp_path / "t4.json").write_text(json.dumps(t4 := WRITERS["t4"](results)))
    assert kd.Results.load(tmp_path / "own.json").front == results.front
    assert ways(read_results(tmp_path / "t4.json").front) == ways(results.front)
    assert t4["results"][0]["objectives"] == ["error", "time"]
    assert [one["error"] for one in WRITERS["google-benchmark"](results)["benchmarks"]] == [
        trial.metrics["error"] for trial in results.trials
    ]


def test_every_member_of_a_front_gets_a_winners_checks(all_repeats):
    body = "STATE int calls; FOR(i, n) y[i] = 2 * x[i] * (1 + OFF); spin(US); if (US == 20 && ++calls == 300) y[0] = 0;"
    made = twice_kernel("cpu", body, params={"US": [20, 300]}, constants=lambda US: {"OFF": 1e-2 * (US == 20)})
    results = tune(twice_problem([made], args=loose_args), objective=["error", "time_s"])
    assert [trial.config["US"] for trial in results.front] == [300]
    assert by(results, "US")[20].status == "wrong"


def test_the_store_serves_another_objective_but_not_with_pruned_times(monkeypatch):
    monkeypatch.setattr("kerndyno.study.finals.recheck", lambda *_: None)
    problem = trading(metrics={"length": lambda WAY: len(WAY) - (WAY == "rough")})
    assert by(tune(problem), "WAY")["exact"].status == "pruned"
    results = tune(problem, objective="max:length")
    assert ways(results.best) == ["exact"]
    assert (by(results, "WAY")["rough"].reused, results.best[0].reused) == (True, False)
    assert ways(kd.bench(problem, timing=kd.Timing(runs=1)).trials) == ["exact"]
    assert [{t.reused for t in tune(problem, objective="error").trials} for _ in range(2)] == [{False}, {True}]
    assert ways(tune(problem).best) == ways(kd.bench(problem, timing=kd.Timing(runs=1)).trials) == ["rough"]


@pytest.mark.in_process
def test_a_search_within_a_budget_follows_the_objective():
    problem = twice_problem(
        [kd.Function(lambda x, A, B: {"y": 2 * x}, params={"A": range(40), "B": range(40)})],
        metrics={"height": lambda A, B: -((A - 27) ** 2) - (B - 9) ** 2},
    )
    results = tune(problem, objective="max:height", budget=40, timing=kd.Timing(runs=1))
    assert len(results.trials) == 40
    assert results.best[0].metrics["height"] >= -2


def test_an_observer_adds_a_metric_with_runs_of_its_own(monkeypatch):
    monkeypatch.setitem(OBSERVERS, "two_runs_s", lambda subject: subject.run() + subject.run())
    problem = trading({"only": (500, 0.0)}, metrics={"one_run_s": lambda two_runs_s: two_runs_s / 2})
    (trial,) = kd.bench(problem, once=True).trials
    assert trial.metrics["two_runs_s"] == 2 * trial.metrics["one_run_s"] > 1e-3


@pytest.mark.in_process
def test_error_is_measured_in_place_and_for_a_strided_function():
    def args(n, rng):
        return {"w": kd.InOut(rng.random((n, 3)).T + 1, rtol=0.1)}

    def halve(w, OFF):
        w *= 0.5 * (1 + OFF)

    problem = twice_problem([kd.Function(halve, params={"OFF": [0.0, 0.01]})], args=args, reference=lambda w: w / 2)
    errors = {off: trial.metrics["error"] for off, trial in by(tune(problem, objective="error"), "OFF").items()}
    assert errors == pytest.approx({0.0: 0, 0.01: 0.01})


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3, 4.5], [3, 4], 0.1),
        ([3e300, 4.5e300], [3e300, 4e300], 0.1),
        ([3, -math.inf, 4.5], [3, -math.inf, 4], 0.1),
        ([3, math.nan, 4.5], [3, math.nan, 4], 0.1),
        ([math.nan, math.nan], [3, 4], math.inf),
        ([3, 4], [3, math.inf], math.inf),
        ([3 + 4.5j], [3 + 4j], 0.1),
        ([0, 0.5], [0, 0], 0.5),
        (np.uint8([2, 4]), np.uint8([3, 4]), 0.2),
        ([], [], 0),
    ],
)
def test_the_error_is_relative_to_the_references_norm(actual, expected, error):
    assert relative_error(np.asarray(actual), np.asarray(expected)) == pytest.approx(error)


@pytest.mark.parametrize(
    ("options", "objective", "message"),
    [
        ({}, "eror", "no metric 'eror'.*error"),
        ({}, "most:error", "max:NAME"),
        ({}, ["error", "max:error"], "both minimise and maximise"),
        ({}, len, "must be a metric's name"),
        ({"reference": None}, "error", "reference="),
        ({"metrics": {"time_s": lambda: 1}}, None, "names a metric and something else"),
        ({"metrics": {"a:b": lambda: 1}}, None, "cannot name a metric"),
        ({"metrics": {"m": 3}}, None, "'m' of twice must be a function"),
        ({"metrics": {"n": lambda: 1}}, None, "'n' names a metric and something else"),
        ({"metrics": {"a": lambda b: b, "b": lambda: 1}}, None, "'a' of twice names 'b'"),
        ({"metrics": {"m": lambda: "fast"}}, None, "gave 'fast'. It must give a number"),
        ({"metrics": {"m": lambda: 1 / 0}}, None, "raised ZeroDivisionError"),
        ({"metrics": {"m": lambda: None}}, "m", "'m' has no value for any config"),
    ],
)
def test_a_bad_metric_or_objective_is_named(options, objective, message):
    with pytest.raises(kd.Error, match=message):
        tune(twice_problem([twice_kernel("cpu")], **options), objective=objective)


@pytest.mark.parametrize("seed", range(20))
def test_the_front_is_exactly_what_nothing_dominates(seed):
    rng = random.Random(seed)
    points = [tuple(rng.randrange(6) for _ in range(2 + seed % 2)) for _ in range(40)]
    undominated = [index for index, point in enumerate(points) if not any(dominates(p, point) for p in points)]
    assert sorted(pareto_front(points)) == undominated


def test_a_size_at_which_the_metric_has_no_value_stays_in_a_table():
    problem = twice_problem([twice_kernel("cpu")], axes={"n": [8]}, metrics={"m": lambda n: 1 if n > 1 else None})
    assert kd.make_table(problem, objective="m", timing=kd.Timing(runs=1)).lookup(n=1).kernel == problem.kernels[0].name


def test_costs_by_an_edited_metric_are_not_held_against_the_new_ones():
    def tuned(metric, **options):
        problem = twice_problem([twice_kernel("cpu", params={"K": range(4)})], metrics={"m": metric})
        tune(problem, objective="m", strategy="exhaustive", **options)
        return kd.bench(problem, timing=kd.Timing(runs=1)).trials[0].config["K"]

    def falling(K):
        return -K

    assert [tuned(falling), tuned(falling, budget=2), tuned(lambda K: K + 10, budget=2)] == [3, 3, 0]


def test_an_infinite_metric_wins_and_the_other_rows_follow_in_order(tmp_path):
    rough = twice_kernel("cpu", "FOR(i, n) y[i] = 2.06f * x[i];", name="other")
    problem = trading(more=[rough], metrics={"digits": lambda error: -math.log10(error) if error else math.inf})
    results = tune(problem, objective="max:digits")
    kd.report(results, tmp_path / "r.md")
    text = (tmp_path / "r.md").read_text()
    assert re.findall(r"\| (?:k|other) +\|(?: WAY=(\w+))?", text)[:5] == ["exact", "fair", "poor", "rough", ""]
    assert "the greatest digits, inf" in text
    assert json.loads(json.dumps(results.to_dict(), allow_nan=False))["best"][0]["config"] == {"WAY": "exact"}
    assert kd.make_table(problem, objective="max:digits", timing=kd.Timing(runs=1)).lookup(n=1000).config == {
        "WAY": "exact"
    }


def test_a_metric_may_be_a_pytorch_scalar():
    torch = pytest.importorskip("torch")
    problem = twice_problem([twice_kernel("cpu")], metrics={"m": lambda: torch.tensor(1.5)})
    assert tune(problem).best[0].metrics == {"m": 1.5}


def test_a_new_check_is_made_of_stored_finalists_too(monkeypatch):
    def check(study, finalists, fresh):
        for candidate in (refused := [one for one in finalists if one.spec.config["WAY"] == "exact"]):
            study.settle(candidate, Outcome("wrong", "Refused."))
        return not refused

    monkeypatch.setattr(finals, "recheck", lambda *_: None)
    assert ways(tune(trading(), objective="error").best) == ["exact"]
    monkeypatch.setattr(finals, "CHECKS", (*finals.CHECKS, check))
    assert ways(tune(trading(), objective="error").best) == ["fair"]
