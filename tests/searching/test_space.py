import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerndyno.searching import groups
from kerndyno.searching import space as space_module
from kerndyno.searching.groups import TooSparse
from kerndyno.searching.space import Space
from kerndyno.searching.strategies import STRATEGIES, make_strategy
from kerndyno.spec.errors import Error
from kerndyno.spec.rules import bind_rules, conditions


def space_of(params, where=None, case=None):
    return Space(params, bind_rules(conditions(where, "where"), params, case or {}, {}, {}))


def plain_filter(space):
    configs = (dict(zip(space.params, values, strict=True)) for values in itertools.product(*space.params.values()))
    return [config for config in configs if all(rule.allows(config) for rule in space.rules)]


def grid(names, values, lowest=0):
    """`names` parameters of `values` values each, declared in a shuffled order."""
    order = random.Random(names).sample(range(names), names)
    return {f"p{i}": range(lowest, lowest + values) for i in order}


def joined(names, operator):
    return operator.join(f"p{i}" for i in range(names))


@st.composite
def small_spaces(draw):
    names = draw(st.permutations("abcde"))[: draw(st.integers(1, 5))]
    params = {name: draw(st.lists(st.integers(0, 6), min_size=1, max_size=4, unique=True)) for name in names}
    forms = [["{0} <= {1}"], ["{0} != 2"], ["({0} + {1} + {2}) % 3"], ["{0} * {1} < 9"], ["{0} != 0", "{1} % {0} == 0"]]
    where = []
    for form in draw(st.lists(st.sampled_from(forms), max_size=4)):
        chosen = [draw(st.sampled_from(names)) for _ in range(3)]
        where += [text.format(*chosen) for text in form]
    return params, where


@pytest.mark.parametrize("listed_up_to", [0, 5000])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(small_spaces())
def test_a_space_agrees_with_a_plain_filter(listed_up_to, drawn):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "_SMALL", listed_up_to)
        patch.setattr(groups, "_SORTED_AT_ONCE", 2)
        space = space_of(*drawn)
        expected = plain_filter(space)
        assert [list(config.items()) for config in space] == [list(config.items()) for config in expected]
        assert space.first() == next(iter(expected), None)
        assert space.count(len(expected)) == space.count(10**9, quick=True) == len(expected)
        assert not expected or space.count(len(expected) - 1) is None
        assert [space.config(point) for point in sorted(space.sample(random.Random(0)))] == expected


def test_a_closure_and_a_string_give_the_same_set():
    params, limit = {"BLOCK": [64, 128, 256], "ITEMS": [1, 2, 4, 8]}, 512
    expected = [{"BLOCK": b, "ITEMS": i} for b in params["BLOCK"] for i in params["ITEMS"] if b * i <= limit]
    assert list(space_of(params, lambda BLOCK, ITEMS: limit >= BLOCK * ITEMS)) == expected
    assert list(space_of(params, "BLOCK * ITEMS <= 512")) == expected


@pytest.mark.parametrize("where", ["BLOK > 1", lambda BLOK: BLOK > 1])
def test_a_misspelt_name_is_reported_at_the_start(where):
    with pytest.raises(Error, match="Did you mean 'BLOCK'"):
        space_of({"BLOCK": [1, 2]}, where)


def test_membership():
    space = space_of({"a": [1, 2], "b": ["x", (1, 2)]}, "a == 1 or b == 'x'")
    assert {"b": (1, 2), "a": 1} in space
    outside = [{"a": 2, "b": (1, 2)}, {"a": 3, "b": "x"}, {"a": 1}, {"a": 1, "b": "x", "c": 0}, {"a": {}, "b": "x"}, 1]
    assert not any(config in space for config in outside)


def test_no_parameters_make_one_empty_config():
    space = space_of({})
    assert (list(space), space.first(), space.count(1), {} in space) == ([{}], {}, 1, True)
    assert list(space.sample(random.Random(0))) == [()]


@pytest.mark.parametrize("params", [{}, grid(12, 10)])
def test_a_rule_on_the_case_alone_can_empty_the_space(params):
    space = space_of(params, "n > 4", {"n": 4})
    assert (list(space), space.first(), space.count(5)) == ([], None, 0)
    assert space_of(params, "n > 4", {"n": 5}).first() == dict.fromkeys(params, 0)


def test_a_guard_holds_even_where_it_is_bound_after_the_rule_it_guards():
    space = space_of({"X": [4, 6], "Y": [0, 2, 3], "Z": [1, 2]}, ["Y * Z != 0", "X % Y == 0"])
    assert list(space) == plain_filter(space)
    assert list(space_of({"X": [1]}, ["n > 0", "X % n == 0"], {"n": 0})) == []


def test_an_unguarded_rule_that_fails_is_reported():
    with pytest.raises(Error, match="X=4, Y=0"):
        list(space_of({"X": [4, 6], "Y": [0, 2]}, ["X % Y == 0", "Y != 2"]))


HUGE = {
    "loose, many short lists": (grid(12, 10), ["p0 + p11 < 15", joined(12, "+") + " < 70"]),
    "loose, few long lists": (grid(4, 1000), ["p0 + p3 < 1500", "p1 != p2"]),
    "chain": (grid(12, 10), [f"p{i} == p{i + 1}" for i in range(10)]),
    "star": (grid(12, 10), [f"p{i} == p11" for i in range(10)]),
    "chain of long lists": (grid(4, 1000), ["p0 == p1", "p1 == p2", "p2 == p3", "p3 < 900"]),
    "one rule for each": (grid(4, 1000), [f"p{i} % 200 == 7" for i in range(4)]),
    "a chain in one rule": (grid(12, 10), lambda **p: all(p[f"p{i}"] == p["p0"] for i in range(11))),
    "one limit on all": (grid(12, 10), [joined(12, "+") + " <= 3"]),
}


@pytest.mark.parametrize("name", HUGE)
@pytest.mark.parametrize("strategy", [name for name in STRATEGIES if name != "exhaustive"])
def test_a_trillion_points_give_fifty_distinct_valid_configs(name, strategy):
    space = space_of(*HUGE[name])
    search, tried = make_strategy(strategy, space, 50, 0), []
    while batch := search.ask():
        tried += batch
        for config in batch:
            search.tell(config, 1 + sum(config.values()))
    assert len({tuple(config.values()) for config in tried}) == len(tried) == 50
    assert all(config in space for config in tried)


def test_exhaustive_goes_on_without_repeats_where_natural_order_stalls(monkeypatch):
    space = space_of(grid(2, 10), "p0 != p1")
    whole = list(space.points())

    def stalling(quick):
        yield from whole[:25]
        raise TooSparse(space.params)

    monkeypatch.setattr(space, "points", stalling)
    tried = [*map(space.point, make_strategy("exhaustive", space, 1000, 0, [space.config(whole[50])]).ask())]
    assert (tried[:26], sorted(tried)) == ([whole[50], *whole[:25]], whole)


def test_a_sparse_trillion_is_counted_and_listed_in_natural_order():
    space = space_of(*HUGE["star"])
    rows = [tuple(config.values()) for config in space]
    assert rows == sorted(set(rows))
    assert len(rows) == space.count(100) == 100


def test_a_contradiction_in_a_huge_space_is_found():
    space = space_of(grid(12, 10), [f"p{i} != p11" for i in range(9)] + ["p9 < p10", "p10 < p11", "p11 < p9"])
    assert (space.first(), space.count(10), list(space.sample(random.Random(0)))) == (None, 0, [])


def test_a_hopeless_space_is_an_error_and_no_hang(monkeypatch):
    monkeypatch.setattr(space_module, "PATIENCE", 20_000)
    monkeypatch.setattr(space_module, "BRIEF", 5_000)
    space = space_of(grid(12, 10), joined(12, "+") + " < 0")
    assert space.count(10) is None
    for attempt in (space.first, lambda: list(space), lambda: make_strategy("default", space, 10, 0).ask()):
        with pytest.raises(Error, match="Gave up looking"):
            attempt()


def test_samples_of_a_loose_space_are_uniform():
    space = space_of({"a": range(1000), "b": range(1000)}, "a < b")
    drawn = [a for a, _ in itertools.islice(space.sample(random.Random(0)), 2000)]
    assert sum(drawn) / len(drawn) == pytest.approx(333, abs=20)
