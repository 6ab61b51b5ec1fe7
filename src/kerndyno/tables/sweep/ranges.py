"""From races to ranges: fit, confirm what is in doubt, bisect the crossovers, and give each range its fallbacks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np

from kerndyno.tables.domain import UNLIMITED
from kerndyno.tables.model import KernelConfig, Leaf, Node, Point, Split, leaves
from kerndyno.tables.sweep.crossovers import all_crossovers, crossovers
from kerndyno.tables.sweep.features import features_for
from kerndyno.tables.sweep.fitting import FAILED, Fit, Losses, Segment, doubtful_rows, fit, segments
from kerndyno.tables.sweep.measurements import GroupSweep, Measuring
from kerndyno.tables.sweep.modelling import models_beat
from kerndyno.tables.sweep.points import by_volume, distance, nearby
from kerndyno.tables.sweep.races import Race
from kerndyno.tables.sweep.spikes import SpikeTests

_ROUNDS = 14
_POINTS_PER_RANGE = 16
_CONTENDING = 0.05  # beyond the noise
_SPIKE = math.log(1.05)
_LEAF_COST = 0.1  # a tree can fence off any one point, which helps no other size


class Ranges:
    """The ranges of one shortlist of candidates."""

    def __init__(self, sweep: GroupSweep, shortlist: list[KernelConfig], races: dict[Point, Race]) -> None:
        self.sweep, self.shortlist = sweep, shortlist
        self._planned = set(races)
        self.races = dict(races)
        self._confirmed: set[Point] = set()
        self._spike_tests = SpikeTests(sweep, shortlist)
        self._features = features_for(sweep.section.sizes, races, sweep.tuner.device.limits.get("multiprocessors"))
        self._coordinates = cache(self._coordinates_of)

    @property
    def points(self) -> list[Point]:
        """The measured points at which some candidate works."""
        return [p for p in by_volume(self.races) if min(self.races[p].losses.values(), default=FAILED) < FAILED]

    @property
    def has_banned(self) -> bool:
        return any(candidate in self.sweep.banned for candidate in self.shortlist)

    def add_points(self, more: Iterable[list[Point]]) -> Measuring[bool]:
        """Race these batches in turn, for as long as the ranges have too few points each to hold between them.

        It stops early and gives True if models of the times choose better in a batch than the ranges do.
        """
        for batch in more:
            if len(self.points) >= _POINTS_PER_RANGE * len(list(leaves(tree := self.tree()))):
                break
            earlier = dict(self.races)
            yield from self._add((point, self.shortlist) for point in batch if point not in earlier)
            if self.has_banned:
                break
            unseen = {point: self.races[point] for point in self.points if point not in earlier}
            if models_beat(self.sweep, self.shortlist, earlier, tree, unseen):
                return True
        return False

    def refine(self) -> Measuring[None]:
        """Measure until the fit asks for nothing more, or a candidate is banned."""
        for _ in range(_ROUNDS):
            losses, fitted = self._fitted()
            chosen = {self.shortlist[column] for segment in segments(fitted) for column in segment.chain}
            doubtful = {losses.points[row] for row in doubtful_rows(losses, fitted)} - self._confirmed
            # The second race has the opposite order, which also makes it another race to the store.
            entries = {point: self._rivals(point, chosen)[::-1] for point in by_volume(doubtful)}
            estimates: dict[Point, Sequence[Point]] = {}
            for crossover in all_crossovers(losses, fitted):
                step = self._features[crossover.axis].step
                point = crossover.next_point(step, self.sweep.tolerance, self.sweep.listed)
                if point is not None and point not in self.races:
                    entries[point] = self._contenders(crossover.points, chosen)
                    estimates[point] = crossover.points
            for test in self._spike_tests.wanted(losses, fitted):
                if test.point not in self.races:
                    entries[test.point] = self.shortlist
                    self._spike_tests.tests[test.point] = test
            races = yield from self.sweep.race(entries.items(), in_doubt=doubtful)
            self._ban_failed_spike_tests(races)
            if not races or self.has_banned:
                return
            self._confirmed |= doubtful
            for point, race in races.items():
                self._record(point, race, estimates.get(point, ()))

    def beside_spikes(self) -> list[Point]:
        """A point just inside each end whose choice lost clearly just past it."""
        return [
            test.mirror
            for point, test in self._spike_tests.tests.items()
            if test.mirror
            and _SPIKE + self.races[point].noise < self.races[point].losses.get(test.choice, 0.0) < FAILED
        ]

    def tree(self) -> Node:
        measured = self.points
        smallest, largest = measured[0], measured[-1]
        outside = [self.sweep.steps, tuple(size * 1024 for size in largest), tuple(s // 2 for s in smallest)]
        known = [*measured, *self.sweep.searches, *outside]
        samples = [near for point in known for near in (point, *nearby(point, self.sweep.steps))]
        return self._node(*self._fitted(), samples)

    def _fitted(self) -> tuple[Losses, Fit]:
        return (losses := self._losses()), fit(losses)

    def _add(self, entries: Iterable[tuple[Point, Sequence[KernelConfig]]]) -> Measuring[None]:
        self.races |= (races := (yield from self.sweep.race(entries)))
        self._planned |= races.keys()

    def _ban_failed_spike_tests(self, races: dict[Point, Race]) -> None:
        """A choice that fails between two sizes at which it works has no limit that a range could keep to."""
        for point, race in races.items():
            test = self._spike_tests.tests.get(point)
            if test and test.enclosed and race.losses.get(test.choice) == FAILED:
                self.sweep.banned.setdefault(test.choice, race.trials[test.choice])

    def _contenders(self, neighbours: Sequence[Point], chosen: set[KernelConfig]) -> list[KernelConfig]:
        """The shortlist without the candidates that are far behind at every one of these points."""
        near = [(race.losses, _CONTENDING + 2 * race.noise) for race in map(self.races.__getitem__, neighbours)]
        return [c for c in self.shortlist if c in chosen or any(losses.get(c, 0.0) < most for losses, most in near)]

    def _rivals(self, point: Point, chosen: set[KernelConfig]) -> list[KernelConfig]:
        """The choices, and the best at this point, which the losses there are measured from."""
        return [c for c in self.shortlist if c in chosen or self.races[point].losses.get(c) == 0]

    def _record(self, point: Point, race: Race, neighbours: Sequence[Point]) -> None:
        if old := self.races.get(point):
            self.races[point] = old.confirmed_by(race)
            return
        losses = dict(race.losses)
        for candidate in () if race.refused else self.shortlist:
            if candidate not in losses and self.sweep.allows(candidate, point):
                losses[candidate] = max(self.races[neighbour].losses[candidate] for neighbour in neighbours)
        self.races[point] = replace(race, losses=losses)

    def _losses(self) -> Losses:
        points = self.points
        noises = np.array([self.races[point].noise for point in points])
        typical = float(np.median(noises))  # one race's estimate of its noise is itself noisy
        values = [[row.get(c, np.nan) for c in self.shortlist] for row in (self.races[p].fit_losses for p in points)]
        return Losses(
            tuple(points),
            np.array([self._coordinates(point) for point in points], np.int64),
            np.array(values),
            np.log1p(np.maximum(noises, max(self.sweep.tolerance, typical))),
            np.array([self._weight(point) for point in points]),
            (_LEAF_COST if len(points[0]) > 1 else 1e-6) + math.log1p(typical),
        )

    def _coordinates_of(self, point: Point) -> list[int]:
        sizes = dict(zip(self.sweep.section.sizes, point, strict=True))
        return [*point, *(min(one.coordinate(sizes), UNLIMITED) for one in self._features[len(point) :])]

    def _weight(self, point: Point) -> float:
        """Bisection crowds round a crossover. Each size counts for its own stretch, so that they make no ranges."""
        if point in self._planned or point in self._spike_tests.tests:
            return 1.0
        return min(1.0, *(distance(point, other) / math.log(2) for other in self.races if other != point))

    def _node(self, losses: Losses, fitted: Fit, samples: list[Point]) -> Node:
        if isinstance(fitted, Segment):
            return self._leaf(losses, fitted, samples)
        feature, names = self._features[fitted.axis], self.sweep.section.sizes
        bounds = tuple(-(-bound // feature.step) * feature.step for bound in fitted.bounds) or tuple(
            gap.bound(feature.step) + feature.offset for gap in crossovers(losses, fitted)
        )
        values = {point: feature.quantity(dict(zip(names, point, strict=True))) for point in samples}
        branches = tuple(
            self._node(losses, part, [point for point, value in values.items() if low <= value < high])
            for part, low, high in zip(fitted.parts, (0, *bounds), (*bounds, math.inf), strict=True)
        )
        return Split(str(feature.quantity), bounds, branches)

    def _leaf(self, losses: Losses, segment: Segment, samples: list[Point]) -> Leaf:
        """The segment's chain, then the best fallbacks for the sizes that it leaves without a choice."""
        chain = [self.shortlist[column] for column in segment.chain]
        if self.sweep.allows_everywhere(chain[0]):
            return Leaf((chain[0],))
        values = losses.values[list(segment.rows)].tolist()
        rows = [
            {c: loss for c, loss in zip(self.shortlist, row, strict=True) if not math.isnan(loss)} for row in values
        ]

        def mean_loss(candidate: KernelConfig) -> float:
            seen = [row[candidate] for row in rows if candidate in row]
            return fmean(seen) if seen else 1e3  # behind all that were timed here, but it has not failed

        spare = [c for c in self.shortlist if c not in chain and all(r.get(c, 0.0) < FAILED for r in rows)]
        spare.sort(key=mean_loss)

        def undercuts(candidate: KernelConfig, fallback: KernelConfig) -> bool:
            """Whether it is allowed at fewer sizes, and is better at those."""
            gains = [r[fallback] - r[candidate] for r in rows if fallback in r and candidate in r]
            return 0 < len(gains) < sum(fallback in r for r in rows) and min(gains) > self.sweep.tolerance

        fallbacks = [c for link in chain[1:] for c in (*(s for s in spare if undercuts(s, link)), link)]
        kept: list[KernelConfig] = []
        for candidate in dict.fromkeys([chain[0], *fallbacks, *spare]):
            if self.sweep.allows_everywhere(candidate):
                return Leaf((*kept, candidate))
            left = [point for point in samples if not self.sweep.allows(candidate, point)]
            if len(left) < len(samples) or candidate in chain:
                kept.append(candidate)
            samples = left
        return Leaf(tuple(kept))
