"""The quantities on which a sweep may cut its tree."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations, permutations, product

from kerndyno.tables.domain import Domain, Point
from kerndyno.tables.quantities import Quantity

_TILES = (16, 32, 64, 128, 256)
_PARTS_OF_A_WAVE = 4  # a kernel may split each tile's work among several blocks


@dataclass(frozen=True)
class Feature:
    """Its coordinates are multiples of `step`. A cut at one has the bound `offset` higher, as a wave ends when full."""

    quantity: Quantity
    step: int = 1
    offset: int = 0

    def coordinate(self, sizes: Mapping[str, int]) -> int:
        return (self.quantity(sizes) - self.offset) // self.step * self.step


def features_for(steps: Mapping[str, int], points: Collection[Point], multiprocessors: int | None) -> list[Feature]:
    """The axes, in order, and then what they give together if several vary apart from each other.

    A kernel's tiles are its own secret, so there is a count for each usual shape, and the times choose among them.
    """
    features = [Feature(Quantity(((name, 1),)), step) for name, step in steps.items()]
    domain = Domain.around(points, steps)
    varying = [axis for axis in range(len(steps)) if domain.low[axis] < domain.high[axis]]
    if len({domain.leaders[axis] for axis in varying}) < 2:
        return features
    names = [list(steps)[axis] for axis in varying]
    groups = dict.fromkeys([*combinations(names, 2), *combinations(names, 3), tuple(names)])
    features += [Feature(Quantity(tuple((name, 1) for name in group))) for group in groups]
    features += [Feature(Quantity(((name, 1),), over)) for name, over in permutations(names, 2)]
    if multiprocessors:
        step = multiprocessors // math.gcd(multiprocessors, _PARTS_OF_A_WAVE)
        shapes = product(combinations(names, 2), product(_TILES, repeat=2))
        features += [Feature(Quantity(tuple(zip(pair, tile, strict=True))), step, 1) for pair, tile in shapes]
    return features
