"""Strategies by name, and the book-keeping that they share."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from kerndyno.searching.groups import Point, TooSparse
from kerndyno.searching.learning import Learner
from kerndyno.searching.own import OwnStrategies
from kerndyno.searching.portfolio import Portfolio
from kerndyno.searching.priors import Run
from kerndyno.searching.protocol import Cost, Search, Strategy
from kerndyno.searching.space import Space
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.values import Config

StrategyMaker = Callable[[Search], Strategy]
_BATCH = 512


def _random(search: Search) -> Strategy:
    return FixedOrder(search, search.space.sample(search.rng()))


def _exhaustive(search: Search) -> Strategy:
    return FixedOrder(search, _in_order(search.space, search.rng()))


def _default(search: Search) -> Strategy:
    if not search.anytime and search.space.count(search.budget, quick=True) is not None:
        return _exhaustive(search)
    return Learner(search)


STRATEGIES: dict[str, StrategyMaker] = {"default": _default, "exhaustive": _exhaustive, "random": _random}


def strategy_maker(strategy: Any, objectives: int = 1) -> StrategyMaker:
    """From a name, or from the user's own ask-and-tell object or a function that makes one."""
    if not isinstance(strategy, str):
        own = OwnStrategies(strategy)
        return lambda search: own(search) if search.space.params else _exhaustive(search)
    if not (make := STRATEGIES.get(strategy)):
        raise Error(f"There is no strategy {strategy!r}. {suggest(strategy, STRATEGIES)}")

    def for_a_front(search: Search) -> Strategy:
        return plain if isinstance(plain := make(search), FixedOrder) else Portfolio(make, search, objectives)

    return make if objectives == 1 else for_a_front


def make_strategy(
    name: str,
    space: Space,
    budget: int,
    seed: int,
    start: Sequence[Mapping[str, Any]] = (),
    *,
    anytime: bool = False,
    priors: Sequence[Run] = (),
) -> Strategy:
    budget, seed = whole_number(budget, "budget", least=1), whole_number(seed, "seed")
    return strategy_maker(name)(Search(space, budget, seed, start, anytime, priors=priors))


def whole_number(value: Any, what: str, least: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or (least is not None and value < least):
        raise Error(f"The {what} must be a whole number{'' if least is None else f', {least} or more'}, not {value!r}.")
    return int(value)


class FixedOrder:
    """Hands out the start, and then distinct points in a given order, whatever they cost."""

    def __init__(self, search: Search, points: Iterator[Point]) -> None:
        start = search.first_points()
        rest = (point for point in points if point not in start)
        self._configs = map(search.space.config, islice(chain(start, rest), min(search.budget, 2**62)))

    def ask(self, width: int = 1) -> list[Config]:
        return list(islice(self._configs, _BATCH * width))

    def tell(self, config: Config, cost: Cost) -> None:
        pass


def _in_order(space: Space, rng: random.Random) -> Iterator[Point]:
    """Natural order, and where that stalls among invalid points, whatever can be found beyond the last."""
    last: Point = ()
    try:
        for last in space.points(quick=True):
            yield last
    except TooSparse:
        yield from (point for point in space.sample(rng) if point > last)
