"""A table's brief searches and races, on the CPU in the guise of a card."""

from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from kit import QUICK, twice

from kerndyno import backends
from kerndyno.execute.pool import local_pool
from kerndyno.execute.process import WorkerEvaluator
from kerndyno.storage.store import Store
from kerndyno.study import finals, steady
from kerndyno.study.settings import Settings
from kerndyno.study.tuner import Tuner

pytestmark = pytest.mark.worker
CASE = {"n": 1000}
STEADY, DISTURBED = [1e-3] * 3, [1e-3, 1.3e-3, 1.3e-3]


@pytest.fixture
def tuner_with(monkeypatch):
    """Every timed run gives these samples. The config with K == 3 is wrong. `requests` is all that the worker got."""
    execute = WorkerEvaluator.execute

    def make(samples_s, is_host=False):
        def with_samples(evaluator, data, request, timeout_s):
            tuner.requests.append(request)
            outcome = execute(evaluator, data, request, timeout_s)
            return replace(
                outcome, measurement=outcome.measurement and replace(outcome.measurement, samples_s=samples_s)
            )

        monkeypatch.setattr(WorkerEvaluator, "execute", with_samples)
        problem = twice("cpu", "FOR(i, n) y[i] = 2 * x[i] + (K == 3) + (n == K);", params={"K": [1, 2, 3]})
        store = stack.enter_context(closing(Store(False)))
        pool = stack.enter_context(local_pool([replace(backends.find("cpu"), is_host=is_host)], store, 60))
        tuner = stack.enter_context(closing(Tuner(problem, pool, store, Settings(timing=replace(QUICK, cache="warm")))))
        tuner.requests, tuner.choices = [], [(problem.kernels[0].name, {"K": k}) for k in (1, 2, 3)]
        return tuner

    with ExitStack() as stack:
        yield make


def test_steady_times_need_no_finals_and_a_race_takes_them_from_the_search(tuner_with):
    tuner = tuner_with(STEADY)
    for trials in (tuner.survey(CASE), tuner.race(CASE, tuner.choices, look=1)):
        assert [(trial.status, trial.finalist) for trial in trials] == [("ok", False), ("ok", False), ("wrong", False)]
    assert len(tuner.requests) == 3
    assert not tuner.race(CASE, tuner.choices, look=2)[0].finalist and len(tuner.requests) == 6
    assert tuner.race(CASE, tuner.choices)[0].finalist


@pytest.mark.parametrize(("samples_s", "is_host"), [(DISTURBED, False), (STEADY, True)])
def test_other_times_get_their_finals(tuner_with, samples_s, is_host):
    tuner = tuner_with(samples_s, is_host)
    assert tuner.survey(CASE)[0].finalist and tuner.race(CASE, tuner.choices, look=1)[0].finalist


@pytest.mark.parametrize("samples_s", [STEADY, DISTURBED])
def test_a_brief_search_does_not_stand_in_for_a_winners_checks(tuner_with, samples_s):
    tuner = tuner_with(samples_s)
    tuner.survey(CASE)
    assert not any(request.repeats for request in tuner.requests)
    tuner.tune(CASE)
    assert any(request.repeats for request in tuner.requests)


@pytest.mark.parametrize("sustained_s", [None, 2e-3])
def test_a_power_limit_at_a_listed_case_calls_for_finals_from_then_on(tuner_with, monkeypatch, sustained_s):
    def with_sustained(study, held, checked):
        probed.append(study.data.case)
        loaded = {one: replace(burst, sustained_s=sustained_s) for one, burst in held.measurements.items()}
        return held._replace(measurements=loaded)

    tuner, probed = tuner_with(STEADY), []
    for module in (steady, finals):
        monkeypatch.setattr(module, "can_be_held_back", lambda study: True)
        monkeypatch.setattr(module, "with_sustained", with_sustained)
    found = [tuner.survey(CASE), tuner.survey(CASE), tuner.race({"n": 2000}, tuner.choices, look=1)]
    assert [trials[0].finalist for trials in found] == [bool(sustained_s)] * 3
    assert sustained_s or probed == [CASE]


def test_a_case_beside_a_searched_one_needs_only_part_of_its_space(tuner_with, monkeypatch):
    monkeypatch.setattr("kerndyno.study.tuner._LEAST_PART", 2)
    tuner = tuner_with(STEADY)
    assert len(tuner.survey(CASE)) == 3
    assert [trial.status for trial in tuner.survey({"n": 2000}, in_part=True)] == ["ok", "ok"]


def test_a_small_space_is_compiled_ahead_for_a_card_only(tuner_with, monkeypatch):
    started = []
    monkeypatch.setattr(WorkerEvaluator, "start_compiling", lambda _, specs: started.extend(specs))
    tuner_with(STEADY, is_host=True).compile_ahead(CASE)
    tuner_with(STEADY).compile_ahead(CASE)
    assert [spec.config["K"] for spec in started] == [1, 2, 3]
