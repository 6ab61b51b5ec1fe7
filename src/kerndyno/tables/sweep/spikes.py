"""Sizes that tell a true range from a spike.

Listed sizes and the probes of a bisection are round, and at a round size a stride can alias in a cache. A range that
was seen to win only at such sizes says nothing of those between them, or of those past the end of the sweep.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

from kerndyno.tables.model import KernelConfig, Point
from kerndyno.tables.sweep.fitting import Fit, Losses, Segment, segments
from kerndyno.tables.sweep.measurements import GroupSweep
from kerndyno.tables.sweep.points import (
    ALIGNMENTS,
    NEAR,
    by_volume,
    distance,
    log_size,
    odd_between,
    odd_multiple,
)

_CLEAR = 1.06  # aliasing fades over a few sizes, so the very next one may still be in the spike
Cuts = dict[tuple[int, int], int]
"""For an axis and a side, -1 or 1, the nearest measured size across the cut that ends a segment there."""


@dataclass(frozen=True)
class SpikeTest:
    """Where to try `choice` again. For a `point` past an end, `mirror` is a size as far inside it."""

    point: Point
    choice: KernelConfig
    mirror: Point | None = None
    enclosed: bool = False  # by sizes at which the choice won


class SpikeTests:
    """Finds where to race the ranges of one shortlist again. `tests` are those that were run."""

    def __init__(self, sweep: GroupSweep, shortlist: list[KernelConfig]) -> None:
        self._sweep, self._shortlist = sweep, shortlist
        self.tests: dict[Point, SpikeTest] = {}

    def wanted(self, losses: Losses, fitted: Fit) -> Iterator[SpikeTest]:
        chains = {segment.chain for segment in segments(fitted)}
        for segment, cuts in _with_cuts(losses, fitted, {}):
            rivals = chains - {segment.chain}
            leads = {losses.points[row]: _lead(losses, row, segment, rivals) for row in segment.rows}
            points = self._most_telling_first(leads)
            for (axis, side), cut in cuts.items() if rivals else ():
                if (axis, -side) not in cuts:
                    yield from self._past_the_end(segment, points, axis, -side, cut)
            if rivals:
                yield from self._among_round_sizes(segment, points, {axis for axis, _ in cuts})

    def _most_telling_first(self, leads: dict[Point, float]) -> list[Point]:
        """Those with a clear lead, and among them those at the fewest ends, where another spike could mislead."""
        listed, clear = self._sweep.listed, max(leads.values()) / 2

        def ends(point: Point) -> int:
            return sum(not low < size < high for size, low, high in zip(point, listed.low, listed.high, strict=True))

        return sorted(by_volume(leads), key=lambda point: (leads[point] < clear, ends(point)))

    def _past_the_end(
        self, segment: Segment, points: list[Point], axis: int, side: int, cut: int
    ) -> Iterator[SpikeTest]:
        """One for an open range that is known to be thin: nothing inside the sweep tells a spike from a cliff there."""
        listed = self._sweep.listed
        end, step = (listed.high if side > 0 else listed.low)[axis], self._sweep.steps[axis]
        thin = abs(end - cut) <= step or max(end, cut) <= min(end, cut) * NEAR
        if thin and max(side * point[axis] for point in points) == side * end:
            point = next(point for point in points if point[axis] == end)
            choice = self._choice(segment, point)
            if past := self._beside(point, axis, side, choice):
                yield SpikeTest(past, choice, self._beside(point, axis, -side, choice))

    def _among_round_sizes(self, segment: Segment, points: list[Point], axes: set[int]) -> Iterator[SpikeTest]:
        """One in the widest gap of a range whose choice has not been timed at an odd size of the axes that cut it."""
        steps, choice = self._sweep.steps, self._choice(segment, points[0])
        own = by_volume([point for point in points if self._choice(segment, point) == choice])
        if any(point in self.tests or all(point[axis] // steps[axis] % 2 for axis in axes) for point in own):
            return
        gaps = [(a, b) for a, b in pairwise(own) if any(distance((a[i],), (b[i],)) > math.log(_CLEAR) for i in axes)]
        if not gaps:
            # `where` may keep the choice from the range's other points, which then say nothing for it.
            for axis, side in product(sorted(axes), (-1, 1)):
                wide = any(side * (log_size(p[axis]) - log_size(own[0][axis])) > math.log(NEAR) for p in points)
                if wide and (point := self._beside(own[0], axis, side, choice)):
                    yield SpikeTest(point, choice)
            return
        for alignment in ALIGNMENTS:
            point = odd_between(*max(gaps, key=lambda gap: distance(*gap)), steps, alignment)
            if self._sweep.allows(choice, point):
                yield SpikeTest(point, choice, enclosed=True)
                return

    def _choice(self, segment: Segment, point: Point) -> KernelConfig:
        return next(
            self._shortlist[column] for column in segment.chain if self._sweep.allows(self._shortlist[column], point)
        )

    def _beside(self, point: Point, axis: int, side: int, choice: KernelConfig) -> Point | None:
        """A little to one side, and as odd as `where` lets the choice be. At most a quarter or one step away."""
        size, step = point[axis], self._sweep.steps[axis]
        low, high = (size + step, int(size * NEAR)) if side > 0 else (math.ceil(size / NEAR), size - step)
        sizes = [odd_multiple(size * _CLEAR**side, step * alignment, low, high) for alignment in ALIGNMENTS]
        others = (self._sweep.listed.moved(point, axis, to) for to in (*sizes, size + side * step) if to and to > 0)
        return next((other for other in others if self._sweep.allows(choice, other)), None)


def _lead(losses: Losses, row: int, segment: Segment, rivals: set[tuple[int, ...]]) -> float:
    others = [loss for chain in rivals if not math.isnan(loss := losses.of_chain(chain, row))]
    return min(others, default=0.0) - losses.of_chain(segment.chain, row)


def _with_cuts(losses: Losses, fitted: Fit, cuts: Cuts) -> Iterator[tuple[Segment, Cuts]]:
    if isinstance(fitted, Segment):
        yield fitted, cuts
        return
    if (axis := fitted.axis) >= len(losses.points[0]):  # aliasing goes by single sizes
        yield from (found for part in fitted.parts for found in _with_cuts(losses, part, cuts))
        return
    sizes = [[losses.points[row][axis] for segment in segments(part) for row in segment.rows] for part in fitted.parts]
    for index, part in enumerate(fitted.parts):
        below = {(axis, -1): max(sizes[index - 1])} if index else {}
        above = {(axis, 1): min(sizes[index + 1])} if index + 1 < len(sizes) else {}
        yield from _with_cuts(losses, part, cuts | below | above)
