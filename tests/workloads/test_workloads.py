import pytest
from kit import tune

import kerndyno as kd


@pytest.mark.parametrize("name", ["scan", "copy"])
def test_the_default_config_is_right_at_any_length(device, name):
    (problem,) = kd.load_problems(name)
    results = kd.bench(
        problem.with_axes(n=[0, 1, 7, 1025, 65536, 1_000_003]), device, timing=kd.Timing(warmup=0, runs=1)
    )
    assert [(trial.case, trial.message) for trial in results.trials if trial.status != "ok"] == []
    assert len(results.best) == len(problem.axes["dtype"].values) * 6
    assert all(trial.checked for trial in results.trials)


@pytest.mark.parametrize(("name", "dtype"), [("scan", "float32"), ("scan", "float64"), ("copy", "uint8")])
def test_every_config_is_right(device, name, dtype):
    (problem,) = kd.load_problems(name)
    results = tune(problem.with_axes(n=[3_000_017], dtype=[dtype]), device)
    assert [(t.config, t.message) for t in results.trials if t.status not in ("ok", "pruned", "invalid")] == []
    assert sum(trial.status != "invalid" for trial in results.trials) >= 4
