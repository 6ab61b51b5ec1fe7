"""Where two neighbouring parts of a fit meet: which size to measure next, and where to put the bound."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kerndyno.tables.domain import Domain
from kerndyno.tables.model import Point
from kerndyno.tables.sweep.fitting import Cut, Fit, Losses, segments
from kerndyno.tables.sweep.points import NEAR, log_size, partway, round_between, roundest

_NARROW, _NARROW_AT_A_STEP = 1.1, 1.01
_LARGE_LEAD = 0.1
_BOUND_SLACK = 1.02


@dataclass(frozen=True)
class CrossoverGap:
    """On `axis`, the lower part was measured up to `last` and the upper part from `first`. `points` are the closest
    two across that gap, and `leads` say by how much the choice at each beats the other's choice there. `lone` says
    which of the two parts was measured at only one size of the axis, and `places` are the points' coordinates."""

    axis: int
    last: int
    first: int
    points: tuple[Point, Point]
    leads: tuple[float, float]
    lone: tuple[bool, bool]
    places: tuple[int, int]

    @property
    def _is_step(self) -> bool:
        """Whether the times change across the gap faster than a smooth curve does, as when a tile or a cache fills."""
        return sum(self.leads) > max(_LARGE_LEAD, 3 * (log_size(self.first) - log_size(self.last)))

    def next_point(self, step: int, tolerance: float, listed: Domain) -> Point | None:
        """The next point of the bisection, until the gap is narrow or the choice in it no longer matters."""
        if self.first - self.last <= step:
            return None
        if self._is_step and any(self.lone) and self.first <= self.last * NEAR:
            # It may be a spike at that one size, which the very next size shows at once.
            point, size = (self.points[1], self.first - step) if self.lone[1] else (self.points[0], self.last + step)
            return listed.moved(point, self.axis, size)
        width: float = 2 if max(self.leads) <= tolerance else _NARROW
        if self._is_step and min(self.leads) > _LARGE_LEAD:
            width = _NARROW_AT_A_STEP
        if self.first <= self.last * width:
            return None
        # Any coordinate but a size was rounded down.
        half = step / 2 * (self.axis >= len(listed.steps))
        low, high = (log_size(place + half) for place in self.places)
        share = (log_size(partway(self.last + half, self.first + half, 0.5)) - low) / (high - low)
        return round_between(*self.points, share, tuple(listed.steps.values()))

    def bound(self, step: int) -> int:
        """The first size of the upper part. A step may be anywhere in the gap, so that goes to the safer choice."""
        below, above = (max(lead, 1e-9) for lead in self.leads)
        if self._is_step:
            return self.last + step if above > below else self.first
        # The leads give the crossing of two smooth curves. They are noisy, so stay off the ends.
        near = partway(self.last, self.first, min(max(below / (below + above), 0.15), 0.85))
        return roundest(near, _BOUND_SLACK, self.last + step, self.first, step)


def crossovers(losses: Losses, cut: Cut) -> list[CrossoverGap]:
    """One for each pair of neighbouring parts of this cut."""
    return [_between(losses, cut.axis, lower, upper) for lower, upper in pairwise(cut.parts)]


def all_crossovers(losses: Losses, fitted: Fit) -> list[CrossoverGap]:
    if not isinstance(fitted, Cut):
        return []
    return [*crossovers(losses, fitted), *(found for part in fitted.parts for found in all_crossovers(losses, part))]


def _between(losses: Losses, axis: int, lower: Fit, upper: Fit) -> CrossoverGap:
    below, above = (
        {row: segment.chain for segment in segments(part) for row in segment.rows} for part in (lower, upper)
    )
    points, places = losses.points, losses.coordinates[:, axis].tolist()

    def leads(low: int, high: int) -> tuple[float, float]:
        at_low = losses.of_chain(above[high], low) - losses.of_chain(below[low], low)
        at_high = losses.of_chain(below[low], high) - losses.of_chain(above[high], high)
        return 1.0 if math.isnan(at_low) else at_low, 1.0 if math.isnan(at_high) else at_high

    lows, highs, logs = list(below), list(above), np.log(np.maximum(losses.coordinates, 0.5))
    sizes, is_size = logs[:, : len(points[0])], axis < len(points[0])
    along = logs[highs, axis] - logs[lows, axis, None]
    across = np.abs(sizes[highs] - sizes[lows, None]).sum(axis=2) - along * is_size
    alike = np.array([[below[low] == above[high] for high in highs] for low in lows])
    closest = np.ones_like(alike)
    for gap in (alike, across.round(6), along.round(6)):
        closest &= gap == gap[closest].min()
    low, high = max(((lows[i], highs[j]) for i, j in np.argwhere(closest)), key=lambda pair: sum(leads(*pair)))
    before, after = ({places[row] for row in rows} for rows in (below, above))
    lone = is_size and len(before) == 1, is_size and len(after) == 1
    pair = points[low], points[high]
    return CrossoverGap(axis, max(before), min(after), pair, leads(low, high), lone, (places[low], places[high]))
