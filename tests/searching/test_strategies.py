import itertools
import math
import random

import pytest

from kerndyno.searching.objective import search
from kerndyno.searching.space import Space
from kerndyno.searching.strategies import STRATEGIES, make_strategy
from kerndyno.spec.errors import Error
from kerndyno.spec.rules import Rule

PARAMS = {"a": range(1, 21), "b": [1, 2, 4, 8, 16, 32], "c": ["x", "y", "z"], "d": [False, True], "e": range(10)}
SPACE = Space(PARAMS, [Rule(frozenset("ab"), lambda config: config["a"] * config["b"] <= 256)])
BEST = {"a": 13, "b": 8, "c": "y", "d": True, "e": 2}


def bowl(config):
    distance = ((config["a"] - 13) / 6) ** 2 + (math.log2(config["b"]) - 3) ** 2 / 4 + ((config["e"] - 2) / 4) ** 2
    return 1 + distance + (config["c"] != "y") + (not config["d"])


def batches(strategy, objective, order=list):
    while batch := strategy.ask():
        for config in order(batch):
            strategy.tell(config, objective(config))
        yield batch


def tried(strategy, objective, order=list):
    return [config for batch in batches(strategy, objective, order) for config in batch]


@pytest.mark.parametrize("name", STRATEGIES)
def test_the_budget_is_spent_on_distinct_valid_configs_after_the_start(name):
    start = [BEST, {**BEST, "b": 32}, {"a": 1}, BEST]
    configs = tried(make_strategy(name, SPACE, 43, 0, start), bowl)
    assert configs[0] == BEST
    assert len({SPACE.point(config) for config in configs} - {None}) == len(configs) == 43


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("anytime", [False, True])
@pytest.mark.parametrize(
    "params", [{}, {"a": [1]}, {"a": range(7), "b": [0.5, "x", None, (1, 2)], "c": [(1, 2), (2, 4)]}]
)
def test_a_small_space_is_tried_in_full(name, anytime, params):
    space = Space(params)
    configs = tried(make_strategy(name, space, 10**9, 0, anytime=anytime), lambda config: len(str(config)))
    assert sorted(configs, key=space.point) == list(space)


@pytest.mark.parametrize("name", ["default", "exhaustive"])
def test_a_space_that_fits_is_swept_in_natural_order(name):
    space = Space({"a": [3, 1, 2]})
    assert list(batches(make_strategy(name, space, 3, 5, [{"a": 1}]), len)) == [[{"a": 1}, {"a": 3}, {"a": 2}]]


@pytest.mark.parametrize("name", ["default", "random"])
def test_the_search_depends_on_the_seed_and_not_on_the_order_of_telling(name):
    first = tried(make_strategy(name, SPACE, 40, 1), bowl)
    assert first == tried(make_strategy(name, SPACE, 40, 1), bowl, reversed)
    assert first != tried(make_strategy(name, SPACE, 40, 2), bowl)


def test_a_shorter_search_is_the_start_of_a_longer_one():
    assert (
        tried(make_strategy("default", SPACE, 27, 0), bowl) == tried(make_strategy("default", SPACE, 40, 0), bowl)[:27]
    )


def test_batches_keep_a_compile_pool_busy():
    sizes = list(map(len, batches(make_strategy("default", SPACE, 120, 0), bowl)))
    assert min(sizes[:-1]) >= 4 and sizes[0] == sizes[-2] == 8


def test_more_starts_than_the_budget_are_cut():
    start = list(itertools.islice(SPACE, 30))
    assert tried(make_strategy("default", SPACE, 20, 0, start), bowl) == start[:20]


@pytest.mark.parametrize("seed", range(2))
def test_the_default_finds_the_bottom_of_a_bowl(seed):
    assert min(map(bowl, tried(make_strategy("default", SPACE, 80, seed), bowl))) < 1.07


def test_the_default_learns_to_avoid_failures():
    configs = tried(make_strategy("default", SPACE, 80, 0), lambda config: None if config["e"] > 3 else bowl(config))
    assert sum(config["e"] > 3 for config in configs[24:]) < 0.3 * len(configs[24:])


def test_an_anytime_search_puts_good_configs_first():
    found = itertools.islice(batches(make_strategy("default", SPACE, 10**9, 0, anytime=True), bowl), 10)
    assert min(bowl(config) for batch in found for config in batch) < 1.07


def test_a_long_search_of_noise_stays_distinct():
    rng = random.Random(0)
    configs = tried(make_strategy("default", SPACE, 450, 0), lambda config: rng.random())
    assert len({SPACE.point(config) for config in configs}) == 450


def test_search_closes_in_on_a_point_among_a_trillion():
    target = {"w": 700, "x": 123, "y": 455, "z": 901}
    best = search(lambda c: sum((c[k] - v) ** 2 for k, v in target.items()), dict.fromkeys(target, range(1000)))
    assert math.dist(best.values(), target.values()) < 50


@pytest.mark.parametrize("shift", [-1, -1e6])
def test_search_takes_costs_of_zero_and_below(shift):
    assert bowl(search(lambda config: bowl(config) + shift, PARAMS, "a * b <= 256", budget=80)) < 1.07


def test_search_treats_nan_as_a_failure_and_keeps_its_configs_from_the_objective():
    costs = {1: math.nan, 2: None, 3: 5.0, 4: math.inf, 5: 6}
    assert search(lambda config: costs[config.pop("a")], {"a": list(costs)}) == {"a": 3}


def test_search_survives_equal_costs():
    assert search(lambda config: 0, PARAMS, "a * b <= 256", budget=30) in SPACE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objective": lambda config: None}, "all 30 configs"),
        ({"objective": lambda config: "fast"}, "gave 'fast'"),
        ({"where": "a > 99"}, "allows no config"),
        ({"params": {"a": []}}, "no values"),
        ({"params": [1, 2]}, "must map each name"),
        ({"budget": 0}, "budget must be"),
        ({"seed": "x"}, "seed must be"),
    ],
)
def test_search_explains_what_is_wrong(arguments, message):
    with pytest.raises(Error, match=message):
        search(**{"objective": bowl, "params": PARAMS, "budget": 30, **arguments})


def test_an_unknown_strategy_is_named():
    with pytest.raises(Error, match="Did you mean 'random'"):
        make_strategy("randm", SPACE, 1, 0)
