"""Restrictions, strategies and objectives, simulated on a cache."""

import itertools
import json

import pytest

from kerndyno.kernel_tuner import strategies, tune_kernel

PARAMS = {"a": [4, 1, 2, 3], "kind": ["x", "y"], "b": list(range(1, 21))}
CONFIGS = [dict(zip(PARAMS, values, strict=True)) for values in itertools.product(*PARAMS.values())]


@pytest.fixture
def simulate(tmp_path):
    spent = {"compile_time": 900, "benchmark_time": 100}
    entries = {",".join(map(str, c.values())): {**c, "time": c["a"] + abs(c["b"] - 7.0), **spent} for c in CONFIGS}
    header = {"device_name": "Chip", "kernel_name": "k", "problem_size": 1, "tune_params_keys": list(PARAMS)}
    (path := tmp_path / "cache.json").write_text(json.dumps({**header, "cache": entries}))
    return lambda params=PARAMS, **options: tune_kernel(
        "k", "", 1, [], params, cache=path, simulation_mode=True, **options
    )


def configs(results):
    return [{name: result[name] for name in PARAMS} for result in results]


@pytest.mark.parametrize(
    "restrictions",
    [
        ["b % a == 0", "floor(b / 2) < 5"],
        "b % a == 0 and b < 10",
        lambda p: p["b"] % p["a"] == 0 and p["b"] < 10,
        [lambda b, a: b % a == 0, lambda b: b < 10],
        lambda *values: values[2] % values[0] == 0 and values[2] < 10,
    ],
)
def test_restrictions_in_each_form_keep_the_order(simulate, restrictions):
    assert configs(simulate(restrictions=restrictions)[0]) == [
        c for c in CONFIGS if not c["b"] % c["a"] and c["b"] < 10
    ]


def test_an_empty_space_has_no_results(simulate, capsys):
    results, env = simulate(restrictions=["kind == 'z'"])
    assert results == [] and "best_config" not in env
    assert capsys.readouterr().out == "Simulating: Chip\nno results to report\n"


def test_a_random_sample_is_distinct_valid_and_follows_the_seed(simulate):
    def sample(seed, **options):
        return configs(simulate(strategy="random_sample", strategy_options=options, restrictions="b > a", seed=seed)[0])

    assert sorted(map(str, sample(0, fraction=1))) == sorted(str(c) for c in CONFIGS if c["b"] > c["a"])
    assert len(sample(0)) == 14 and len(sample(0, max_fevals=5)) == 5 and sample(1) == sample(1) != sample(2)


def test_a_learning_strategy_says_what_stands_in_and_finds_the_best(simulate):
    with pytest.warns(UserWarning, match="own search takes the place of strategy='pso'"):
        results, env = simulate(
            strategy=strategies.pso, strategy_options={"max_fevals": 50}, restrictions="a > 1", seed=0
        )
    assert len(results) == 50 and all(result["a"] > 1 for result in results) and env["best_config"]["time"] == 2


def test_limits_on_evaluations_and_on_simulated_time(simulate):
    assert configs(simulate(strategy_options={"max_fevals": 3})[0]) == CONFIGS[:3]
    results, env = simulate(strategy_options={"time_limit": 60})
    assert 50 < len(results) <= 60 and env["simulated_time"] == 1000 * len(results)


def test_objectives(simulate):
    assert simulate(metrics={"GB/s": "b / a"}, objective="GB/s")[1]["best_config"]["GB/s"] == 20
    assert simulate(objective="time", objective_higher_is_better=True)[1]["best_config"]["time"] == 17
    front = simulate(metrics={"size": "b"}, objectives={"time": False, "size": False})[1]["best_config"]
    assert {(one["a"], one["b"], one["optimal"]) for one in front} == {(1, b, True) for b in range(1, 8)}


def test_a_simulation_measures_nothing(simulate):
    with pytest.raises(ValueError, match="The cache lacks a=5"):
        simulate({**PARAMS, "a": [5]})
