"""A search learns from earlier ones, and knows when to stop."""

import itertools
import random

import pytest

import kerndyno as kd
from kerndyno.searching.objective import evaluate
from kerndyno.searching.protocol import Search
from kerndyno.searching.space import Space
from kerndyno.searching.strategies import strategy_maker

PARAMS = {name: range(1, 13) for name in "xyz"}
CONFIGS = [dict(zip("xyz", values, strict=True)) for values in itertools.product(*PARAMS.values())]


def bowl(config, at=(9, 3, 7)):
    return 1 + sum((value - best) ** 2 for value, best in zip(config.values(), at, strict=True)) / 10


def rugged(config):
    return 1 + random.Random(str(config)).random()


def tried(cost, budget=500, **options):
    return list(evaluate(strategy_maker("default")(Search(Space(PARAMS), budget, 0, **options)), cost))


@pytest.mark.parametrize("seed", range(3))
def test_a_prior_finds_what_no_model_could_and_never_stands_in_for_a_trial(seed):
    best = min(CONFIGS, key=rugged)
    prior = [(config, None if config["x"] == 13 - best["x"] else 9 * rugged(config)) for config in CONFIGS]
    assert kd.search(rugged, PARAMS, budget=8, seed=seed, priors=[prior]) == best
    assert kd.search(lambda config: -rugged(config), PARAMS, budget=8, seed=seed, priors=[prior]) != best


@pytest.mark.parametrize("seed", range(3))
def test_one_that_misleads_is_soon_dropped(seed):
    prior = [(config, -bowl(config)) for config in CONFIGS]
    assert bowl(kd.search(bowl, PARAMS, budget=50, seed=seed, priors=[prior])) < 1.15


def test_a_prior_may_be_sparse_and_have_other_parameters_and_values():
    sample = random.Random(0).sample(CONFIGS, 150)
    prior = [*(({**config, "gone": 1}, bowl(config)) for config in sample), ({"x": 99, "y": 1, "z": 1}, 0)]
    assert bowl(kd.search(bowl, PARAMS, budget=8, priors=[[({"other": 1}, 1)], prior])) < 1.25
    with pytest.raises(kd.Error, match=r"Write \[run\] for one"):
        kd.search(bowl, PARAMS, priors=prior)


def test_it_stops_when_it_gains_no_more_and_sooner_if_a_prior_foretells_its_costs():
    first = tried(bowl, may_stop=True)
    assert 160 < len(first) < 250 and len(tried(bowl, 260)) == 260
    again = tried(lambda config: 2 * bowl(config), may_stop=True, priors=[first])
    assert len(again) < len(first) / 5 and min(cost for _, cost in again) == 2
    moved = tried(lambda config: bowl(config, (2, 11, 1)), may_stop=True, priors=[first])
    assert len(moved) > 160 and min(cost for _, cost in moved) == 1
