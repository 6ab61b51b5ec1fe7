"""Drawing distinct valid points from groups that are too large to list."""

import math
import random
from collections.abc import Iterator, Sequence

from kerndyno.searching.groups import Finds, Group, Meter, Point

_TRIES_PER_FIND = 300  # uniform draws are dropped once they hit less often than this
_SLICE = 2_000  # work spent on a new point before a known one is used again


class Pool:
    """The points of one group that have been found so far."""

    def __init__(self, group: Group, rng: random.Random, meter: Meter) -> None:
        self.group, self.rng, self.meter = group, rng, meter
        self.complete = group.small
        self.points: list[Point] = group.listed if group.small else []
        self._known: set[Point] = set()
        self._finds = self._discover()

    def draw(self) -> Point | None:
        """A new point if one turns up soon, else a known one, else None."""
        self.meter.spent += 1
        stop = self.meter.spent + _SLICE
        if not self.complete:
            for point in self._finds:
                if point is not None and point not in self._known:
                    self._known.add(point)
                    self.points.append(point)
                    return point
                if self.meter.spent > stop:
                    break
            else:
                self.complete = True
        return self.rng.choice(self.points) if self.points else None

    def _discover(self) -> Finds:
        """Uniform draws while they pay. Then three searches share the work, until the systematic one has seen all."""
        tries = 0
        while tries < _TRIES_PER_FIND * (len(self.points) + 3):
            tries += 1
            yield self._tested([self.rng.choice(domain) for domain in self.group.domains])
        searches = [self._descents(), self._guesses(), self.group.solve(self.meter)]
        # The last two find points that are all alike, so they pay for each find and mostly wait while descents work.
        fees = [0, 1_000, 4_000]
        shares = [1, 1, 2]
        charged = [0.0] * len(searches)
        while True:
            turn = charged.index(min(charged))
            before = self.meter.spent
            try:
                point = next(searches[turn])
            except StopIteration:
                return
            fee = fees[turn] if point is not None and point not in self._known else 0
            charged[turn] += (self.meter.spent - before + fee) / shares[turn]
            yield point

    def _tested(self, point: Sequence[int]) -> Point | None:
        self.meter.spent += self.group.work
        return tuple(point) if self.group.allows(point) else None

    def _descents(self) -> Finds:
        """Backtracking over shuffled values, begun again after each find. It suits many rules on few names each."""
        allowance = self.group.work * max(map(len, self.group.domains))
        while True:
            own = Meter()
            counted = 0
            for point in self.group.solve(own, order=self._shuffled):
                self.meter.spent += own.spent - counted
                counted = own.spent
                yield point
                if point is not None:
                    break
                if own.spent > allowance:
                    allowance += allowance // 8
                    break
            else:
                return

    def _shuffled(self, domain: Sequence[int]) -> Iterator[int]:
        """Each index once, by a random start and stride: a long list is seldom read to its end."""
        size = len(domain)
        start, stride = self.rng.randrange(size), self.rng.randint(1, size)
        while math.gcd(stride, size) != 1:
            stride += 1
        return (domain[(start + step * stride) % size] for step in range(size))

    def _guesses(self) -> Finds:
        """Points near the ends of the lists, or near known points. It suits one limit on many names, such as a sum."""
        rng = self.rng
        ranked = [
            sorted(domain, key=values.__getitem__) if all(isinstance(v, int | float) for v in values) else list(domain)
            for domain, values in zip(self.group.domains, self.group.params.values(), strict=True)
        ]
        ranks = [{index: rank for rank, index in enumerate(indices)} for indices in ranked]
        while True:
            reach = rng.random()
            self.meter.spent += 2 * len(ranked)
            if self.points and rng.random() < 0.7:
                point = list(rng.choice(self.points))
                for at in rng.choices(range(len(point)), k=rng.randint(1, 3)):
                    step = rng.choice((-1, 1)) * int(len(ranked[at]) ** (reach * rng.random()))
                    point[at] = ranked[at][min(max(ranks[at][point[at]] + step, 0), len(ranked[at]) - 1)]
            else:
                offsets = [int(len(indices) ** (reach * rng.random())) - 1 for indices in ranked]
                from_top = rng.random() < 0.25
                point = [indices[~k if from_top else k] for indices, k in zip(ranked, offsets, strict=True)]
            yield self._tested(point)
