"""Points that differ from a given one in one or two parameters."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from kerndyno.searching.groups import Point

_MOVES = 32  # values tried for one parameter; a longer list is sampled


class Neighbours:
    """Proposes points with no regard to the rules."""

    def __init__(self, params: Sequence[Sequence[Any]], rng: random.Random) -> None:
        self._rng = rng
        self._varying = [at for at, values in enumerate(params) if len(values) > 1]
        self._ordered = [in_order_of_size(values, range(len(values))) for values in params]
        self._ranks = [sorted(range(len(indices)), key=indices.__getitem__) for indices in self._ordered]
        # They are too rare in a long list to be met by chance, and hardware favours them.
        self._powers_of_two = [
            [index for index, value in enumerate(values) if type(value) is int and value.bit_count() == 1]
            for values in params
        ]

    def one_away(self, point: Point) -> Iterator[Point]:
        for at in self._varying:
            indices = self._ordered[at]
            if len(indices) > _MOVES:
                indices = [*self._powers_of_two[at][:_MOVES], *(self._move(point, at) for _ in range(_MOVES))]
            yield from ((*point[:at], index, *point[at + 1 :]) for index in indices)

    def two_away(self, point: Point, count: int) -> Iterator[Point]:
        for _ in range(count if len(self._varying) > 1 else 0):
            moved = list(point)
            for at in self._rng.sample(self._varying, 2):
                moved[at] = self._move(point, at)
            yield tuple(moved)

    def _move(self, point: Point, at: int) -> int:
        """Another value of one parameter: any in a short list, and in a long one near as often as far."""
        indices, rank = self._ordered[at], self._ranks[at][point[at]]
        if len(indices) <= _MOVES:
            return indices[rank - self._rng.randrange(1, len(indices))]
        step = self._rng.choice((-1, 1)) * int(len(indices) ** self._rng.random())
        return indices[min(max(rank + step, 0), len(indices) - 1)]


def in_order_of_size(values: Sequence[Any], indices: Sequence[int]) -> list[int]:
    """`indices`, sorted by their values where those are numbers."""
    numeric = all(isinstance(value, int | float) for value in values)
    return sorted(indices, key=values.__getitem__) if numeric else list(indices)
