"""Ranges that follow models of the times, where they are too many to be fitted on measured points alone."""

import math
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from kerndyno.tables.model import Leaf, Point
from kerndyno.tables.quantities import Quantity
from kerndyno.tables.sweep.dense_fitting import fit_densely
from kerndyno.tables.sweep.fitting import FAILED, Fit, Losses, Segment
from kerndyno.tables.sweep.measurements import Measuring
from kerndyno.tables.sweep.modelling import Models
from kerndyno.tables.sweep.points import modelled_points
from kerndyno.tables.sweep.ranges import Ranges
from kerndyno.tables.sweep.shortlist import runners_up

_NEAR_THE_BEST = math.log(1.2)
# Searched points keep their measured losses. The user has named the swept ones, so each has up to this share of the
# weight.
_SWEPT_SHARE, _ALL_SWEPT_SHARE = 0.003, 0.05


class ModelledRanges(Ranges):
    """It goes on from `measured`, with a longer shortlist: a candidate is raced only where it may win."""

    def __init__(self, measured: Ranges, swept: Sequence[Point], seed: int) -> None:
        shortlist = [*measured.shortlist, *runners_up(measured.sweep, measured.shortlist)]
        super().__init__(measured.sweep, shortlist, measured.races)
        self._swept, self._seed = swept, seed

    def add_points(self, more: Iterable[list[Point]]) -> Measuring[bool]:
        yield from self._add((point, self.shortlist) for point in self.sweep.searches)
        for batch in more:
            if not self.has_banned and (points := [point for point in batch if point not in self.races]):
                near = Models(self.sweep, self.shortlist, self.races).losses(points) < _NEAR_THE_BEST
                yield from self._add(zip(points, (list(compress(self.shortlist, row)) for row in near), strict=True))
        return True

    def _leaf(self, losses: Losses, segment: Segment, samples: list[Point]) -> Leaf:
        """A small range may hold no sample that calls for a fallback, so the searched points of all ranges count."""
        return super()._leaf(losses, segment, [*samples, *self.sweep.searches])

    def _fitted(self) -> tuple[Losses, Fit]:
        models, measured = Models(self.sweep, self.shortlist, self.races), self.points
        self._features = models.features(measured)
        values = models.losses(points := modelled_points(self._swept, self.sweep.steps, self._seed))
        has_choice, swept = np.any(values < FAILED, axis=1), [point for point in self._swept if point in measured]
        others = [point for point in self.sweep.searches if point in measured and point not in swept]
        own = [[self.races[point].losses.get(c, np.nan) for c in self.shortlist] for point in (*others, *swept)]
        weight = 1 + len(points) * min(_SWEPT_SHARE, _ALL_SWEPT_SHARE / max(len(swept), 1))
        points = [*compress(points, has_choice.tolist()), *others, *swept]
        losses = Losses(
            tuple(points),
            _coordinates([one.quantity for one in self._features], list(self.sweep.section.sizes), points),
            np.vstack([values[has_choice], *own]),
            np.zeros(len(points)),
            np.repeat([1.0, weight], [len(points) - len(swept), len(swept)]),
            0.0,
        )
        return losses, fit_densely(losses, self.sweep.tolerance)


def _coordinates(quantities: Sequence[Quantity], names: Sequence[str], points: Sequence[Point]) -> NDArray[np.int64]:
    """A row for each point. They are worked out as floats, so that no product overflows."""
    sizes, columns = dict(zip(names, np.array(points, float).T, strict=True)), []
    for quantity in quantities:
        product = np.prod([np.ceil(sizes[name] / tile) for name, tile in quantity.factors], axis=0)
        columns.append(product // np.maximum(sizes[quantity.over], 1) if quantity.over else product)
    return np.asarray(np.minimum(np.array(columns).T, 2.0**62), np.int64)
