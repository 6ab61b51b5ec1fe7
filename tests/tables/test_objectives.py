"""Tables that choose by a metric."""

import json
import math
from dataclasses import replace

import pytest
from cli_kit import cli_here
from table_kit import kernel_at, make, section_of

import kerndyno as kd
from kerndyno.study.tuner import Tuner
from kerndyno.tables.sweep.check import check_section

SIZES = {"n": [2**10, 2**20]}
TWO = {"a": {}, "b": {}}


@pytest.fixture
def tuner(model_tuner):
    def tuner(objective, metric, time=lambda kernel, **_: 1, kernels=TWO, **more):
        return model_tuner(kernels, SIZES, time, objective=objective, metric=metric, **more)

    return tuner


@pytest.mark.parametrize(
    ("objective", "good", "bad"),
    [
        *[("m", 1, 2), ("m", 0, 1e-7), ("m", -2, -1), ("m", -1, 0), ("m", -1, 1), ("m", 1e-300, 1e300), ("m", 5, None)],
        *[("max:m", 2, 1), ("max:m", 1, 0), ("max:m", 0, -1), ("max:m", -1, -2), ("max:m", -5, None)],
    ],
)
def test_the_metric_decides_whatever_its_sign_and_the_times(tuner, objective, good, bad):
    def wins(kernel, n):
        return (kernel == "a") == (n < 50_000)

    table = make(tuner(objective, lambda k, n: good if wins(k, n) else bad, lambda k, n: 9 if wins(k, n) else 1))
    (group,) = section_of(table).groups
    assert [kernel_at(table, n=n) for n in (1, 45_000, 55_000, 2**30)] == ["a", "a", "b", "b"]
    assert {score.loss for score in (*group.swept, *group.unseen)} == {0} and 1 < group.gain < math.inf


@pytest.mark.parametrize(("objective", "best", "near"), [("m", 100, 101), ("max:m", 101, 100), ("m", -101, -100)])
def test_the_tolerance_and_the_loss_are_shares_of_the_metric(tuner, objective, best, near):
    def metric(kernel, n):
        return best if (kernel == "a") == (n < 2**18) else near

    (group,) = section_of(make(tuner(objective, metric))).groups
    assert max(score.loss for score in group.swept) == 0.01 and group.gain == 1
    assert kernel_at(make(tuner(objective, metric), tolerance=0), n=2**20) == "b"


@pytest.mark.parametrize("value", [0, 3])
def test_ties_go_to_the_faster_at_each_size_and_no_speed_makes_up_for_the_metric(tuner, value):
    def time(kernel, n):
        return {"a": 30_000 + 4 * n, "b": 120_000 + n, "rough": 1}[kernel]

    kernels = {"rough": {}, **TWO}
    table = make(tuner("m", lambda k, n: value + 0.1 * (k == "rough"), time, kernels, noise=0.002))
    assert [kernel_at(table, n=n) for n in (1024, 25_000, 36_000, 2**20)] == ["a", "a", "b", "b"]


def test_a_fallback_is_the_best_by_the_metric_before_it_is_the_fastest(tuner):
    kernels = {"exact": {"where": "n % 2 == 0"}, "rough": {}, "slow": {}, "quick": {}}
    errors, times = {"exact": 0, "rough": 1e-3, "slow": 1e-7, "quick": 1e-7}, {"slow": 9, "quick": 3}
    table = make(tuner("m", lambda k, n: errors[k], lambda k, n: times.get(k, 1), kernels))
    assert [kernel_at(table, n=n) for n in (4000, 4001)] == ["exact", "quick"]


@pytest.mark.parametrize("timed", [False, True])
def test_only_a_metric_of_the_time_has_its_noise(tuner, timed):
    noisy = tuner("m", lambda k, n: 1 + 0.05 * ((k == "a") == (n < 50_000)), noise=0.2, timed=timed)
    race = noisy.race
    noisy.race = lambda *args, **named: [replace(t, stop_reason="inconclusive") for t in race(*args, **named)]
    table = make(noisy)
    assert (kernel_at(table, n=1024) != kernel_at(table, n=2**20), "noise" in table.summary()) == (not timed, timed)


def test_every_form_names_the_objective_and_none_speaks_of_speed(tuner, tmp_path):
    table = make(tuner("max:m", lambda k, n: 1 + (k == "b")))
    for name in ("t.json", "t.py", "t.h", "t.rs"):
        table.save(tmp_path / name)
        text = (tmp_path / name).read_text()
        assert "max:m" in text and "It was worse in m" in text and "slower" not in text
    assert kd.Table.load(tmp_path / "t.json").to_dict() == table.to_dict()
    assert "The choices have the highest m." in table.summary()
    assert "objective" not in make(tuner("time_s", None)).to_dict()


def test_a_check_judges_by_the_metric_alone(tuner):
    section = section_of(make(tuner("max:m", lambda k, n: 1 + (k == "b"))))
    assert not check_section(tuner("max:m", lambda k, n: 1 + (k == "b"), lambda k, n: 1 + (k == "b")), section, 0).stale
    check = check_section(tuner("max:m", lambda k, n: 3 if k == "a" else 2), section, 0.02)
    assert "b is 50% worse in m than a" in check.reasons[0]


PROBLEM = """
import numpy as np
import kerndyno as kd

SOURCE = "void k(float* y) { y[0] = 1 + (1 - EXACT) * 0x1p-22f; for (volatile int i = 0; i < EXACT * 9999; i++) {} }"
one = kd.Problem(
    "one",
    args={"y": kd.Out(1, "float32")},
    reference=lambda: np.ones(1),
    kernels=[kd.Kernel(source=SOURCE, language="c", entry="k", params={"EXACT": [0, 1]})],
)
"""


@pytest.fixture
def problem(tmp_path):
    (tmp_path / "one.py").write_text(PROBLEM)
    return tmp_path / "one.py"


def test_the_command_makes_and_checks_a_table_of_the_least_error(problem, tmp_path, capfd):
    def run(*arguments):
        return cli_here(capfd, "table", *arguments, cwd=tmp_path)

    assert run(problem, "--objective", "error", "--out", "t.json").returncode == 0
    assert kd.Table.load(tmp_path / "t.json").lookup().config == {"EXACT": 1}
    assert run("--check", "t.json").returncode == 0
    problem.write_text(PROBLEM.replace("(1 - EXACT)", "EXACT"))
    stale = run("--check", "t.json", "--json", "-")
    assert stale.returncode == 1 and "worse in error" in json.loads(stale.stdout)["reasons"][0]
    for arguments, message in [
        (["--check", "t.json", "--objective", "time_s"], "made for the objective error"),
        ([problem, "--objective", "error", "--objective", "time_s"], "Keep one, or combine them"),
    ]:
        refused = run(*arguments)
        assert refused.returncode == 2 and message in " ".join(refused.stderr.split())


def test_a_strategy_object_searches_but_is_not_recorded(problem, tmp_path, monkeypatch):
    class OnlyExact:
        def ask(self):
            return None if hasattr(self, "cost") else {"EXACT": 1}

        def tell(self, config, cost):
            self.cost = cost

    table = kd.make_table(problem, strategy=OnlyExact(), timing=kd.Timing(runs=3), budget=9)
    table.save(tmp_path / "t.json")
    assert table.lookup().config == {"EXACT": 1} and "strategy cannot be recorded" in table.summary()
    assert table.to_dict()["settings"] == {"budget": 9, "timing": {"runs": 3}}
    searched, tune = [], Tuner.tune
    monkeypatch.setattr(Tuner, "tune", lambda *args: searched.append(len(trials := tune(*args))) or trials)
    kd.check_table(tmp_path / "t.json", strategy=OnlyExact())
    kd.check_table(tmp_path / "t.json")
    assert searched == [1, 2]
