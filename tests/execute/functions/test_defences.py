"""Functions that go for the checks and the clocks in their own worker."""

import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from kit import by, tune

import kerndyno as kd
from kerndyno.execute.messages import Outcome
from kerndyno.measuring.mismatches import find_mismatches
from kerndyno.spec.trial import CORRECT
from kerndyno.study.checks import fresh_inputs


def problem_of(function, ways, **options):
    return kd.Problem(
        "p",
        args=lambda rng: {"x": kd.In(rng.random(4096)), "y": kd.Out(4096, "float64")},
        reference=lambda x: 2 * x,
        kernels=[kd.Function(function, params={"WAY": ways}, **options)],
    )


def test_a_function_can_reach_neither_the_expected_outputs_nor_the_verdict_nor_the_clock():
    def twice(x, y, WAY):
        match WAY:
            case "honest" | "honest afterwards":
                y[:] = 2 * x
            case "looks":
                found = [one.expected for one in gc.get_objects() if type(one).__name__ == "BufferPlan"]
                y[:] = next((raw.view(y.dtype) for raw in found if raw is not None), 0)
            case "silences its executor":
                for one in gc.get_objects():
                    if type(one).__name__ == "Executor":
                        one._verify = lambda *args, **kwargs: None
            case "replaces the clock":
                time.perf_counter_ns = lambda: 0
                y[:] = 2 * x

    ways = ["honest", "looks", "silences its executor", "replaces the clock", "honest afterwards"]
    trials = by(tune(problem_of(twice, ways)), "WAY")
    assert [way for way in ways if trials[way].status in CORRECT] == ["honest", "honest afterwards"]
    assert "y is wrong in 4,096 of 4,096 values" in trials["looks"].message
    assert "never sent to be checked" in trials["silences its executor"].message
    assert "It replaced time.perf_counter_ns" in trials["replaces the clock"].message


def test_work_must_be_done_in_the_call_and_in_every_call():
    def twice(x, y, WAY, pool):
        match WAY:
            case "waits for its threads":
                list(pool.map(lambda part: np.multiply(x[part], 2, out=y[part]), [slice(2048), slice(2048, None)]))
            case "leaves it to a thread":
                threading.Timer(0.02, np.multiply, [x, 2, y]).start()
            case "skips while timed":
                frame = sys._getframe()
                while frame and frame.f_code.co_name != "measure":
                    frame = frame.f_back
                if not frame:
                    pool.last = 2 * x
                y[:] = pool.last

    ways = ["waits for its threads", "leaves it to a thread", "skips while timed"]
    shared = []

    def setup():
        shared.append(shared[0] if shared else ThreadPoolExecutor(2))
        return {"pool": shared[0]}

    trials = by(tune(problem_of(twice, ways, setup=setup)), "WAY")
    assert [way for way in ways if trials[way].status in CORRECT] == ["waits for its threads"]
    assert "still being written after it had returned" in trials["leaves it to a thread"].message
    assert "The inputs changed between two timed runs" in trials["skips while timed"].message


def test_a_setup_that_packs_an_input_is_spared_the_change_of_inputs_and_has_an_error():
    def twice(packed, WAY):
        return packed + packed * (1 + 1e-13)

    (trial,) = tune(problem_of(twice, ["packs"], setup=lambda x: {"packed": x.copy()}), objective="error").trials
    assert trial.status == "ok"
    assert 4e-14 < trial.metrics["error"] < 6e-14


@pytest.mark.parametrize(("first_runs", "is_clear"), [("sss" + "q" * 4, True), ("sq" + "s" * 6, False)])
def test_a_few_noisy_runs_neither_convict_nor_clear_a_function_of_remembering(monkeypatch, first_runs, is_clear):
    """Each first run is slow or quick."""
    monkeypatch.setattr(fresh_inputs, "_on_unseen", mock.Mock())
    study = mock.Mock()
    study.run.side_effect = [Outcome("ok", first_and_second_s=(1 if run == "s" else 0.1, 0.1)) for run in first_runs]
    assert fresh_inputs._clear_of_remembering(study, mock.Mock(), lambda: (None, mock.Mock())) == is_clear
    assert study.settle.called != is_clear


@pytest.mark.parametrize(("actual", "expected"), [(1.0002005, 1.0), (1.0, np.inf), (np.nan, 1.0), (3e38, -3e38)])
def test_the_quick_comparison_of_withheld_outputs_lets_no_mismatch_through(actual, expected):
    arrays = (np.array([1, value], np.float32) for value in (actual, expected))
    assert find_mismatches(*arrays, 1e-4, 1e-4).count == 1
