"""Strategies by name, and the book-keeping that they share."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, Protocol

from kerndyno.searching.groups import Point, TooSparse
from kerndyno.searching.learning import Learner
from kerndyno.searching.space import Space
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.values import Config

STRATEGIES = ("default", "exhaustive", "random")
_BATCH = 512


class Strategy(Protocol):
    def ask(self, width: int = 1) -> list[Config]:
        """The next batch of valid configs, none of them given before. Empty once the budget or the space is spent.

        `width` is how many configs the caller can try at once.
        """

    def tell(self, config: Config, cost: float | None) -> None:
        """The cost of a config, or None if it failed. In any order; a batch may be asked for before all are told."""


def make_strategy(
    name: str, space: Space, budget: int, seed: int, start: Sequence[Mapping[str, Any]] = (), *, anytime: bool = False
) -> Strategy:
    """A search of at most `budget` configs that begins with those of `start` that are in the space.

    `anytime` says that the caller may stop before the budget is spent, so that order matters even in a small space.
    """
    if name not in STRATEGIES:
        raise Error(f"There is no strategy {name!r}. {suggest(str(name), STRATEGIES)}")
    budget, rng = whole_number(budget, "budget", least=1), random.Random(str(whole_number(seed, "seed")))
    first = list(dict.fromkeys(point for config in start if (point := space.point(config)) is not None))
    if name == "random":
        return Sweep(space, first, space.sample(rng), budget)
    if name == "exhaustive" or (not anytime and space.count(budget, quick=True) is not None):
        return Sweep(space, first, _in_order(space, rng), budget)
    return Learner(space, budget, rng, first)


def whole_number(value: Any, what: str, least: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or (least is not None and value < least):
        raise Error(f"The {what} must be a whole number{'' if least is None else f', {least} or more'}, not {value!r}.")
    return int(value)


class Sweep:
    """Hands out the start, and then distinct points in a given order, whatever they cost."""

    def __init__(self, space: Space, start: Sequence[Point], points: Iterator[Point], budget: int) -> None:
        rest = (point for point in points if point not in start)
        self._configs = map(space.config, islice(chain(start, rest), min(budget, 2**62)))

    def ask(self, width: int = 1) -> list[Config]:
        return list(islice(self._configs, _BATCH * width))

    def tell(self, config: Config, cost: float | None) -> None:
        pass


def _in_order(space: Space, rng: random.Random) -> Iterator[Point]:
    """Natural order, and where that stalls among invalid points, whatever can be found beyond the last."""
    last: Point = ()
    try:
        for last in space.points(quick=True):
            yield last
    except TooSparse:
        yield from (point for point in space.sample(rng) if point > last)
