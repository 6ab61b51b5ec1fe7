"""How far above the listed sizes a table goes on: until a choice fails a check there, or cannot launch."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from kerndyno.backends import host
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.results.ranking import is_correct
from kerndyno.spec.errors import Error, OutOfMemory
from kerndyno.spec.trial import Trial
from kerndyno.spec.values import Case
from kerndyno.study.prefetch import stopwatch
from kerndyno.tables.domain import UNLIMITED, Domain, is_within, outermost
from kerndyno.tables.model import KernelConfig, Node, Point, leaves
from kerndyno.tables.sweep.launch_limits import Extrapolation, LaunchLimits
from kerndyno.tables.sweep.measurements import GroupSweep, Measuring, describe_failure
from kerndyno.tables.sweep.points import by_volume

_FACTORS = (2, 4, 16, 64, 256, 1024)
_WINDOW = 32  # sizes in a row, for an axis that was too short to show every remainder
_LARGEST_TILE = 1024
_SMALL = 64  # for the axes that do not grow
_CHEAP_BYTES, _CHEAP_S = 2**25, 4.0  # for one case


def extend_upwards(sweep: GroupSweep, tree: Node, checked: Domain) -> Measuring[tuple[Domain, list[str]]]:
    """The sizes to serve, and notes on what ends them. Nobody said that they are legal, so nothing is banned."""
    yield from (growth := _LargerRuns(sweep, tree, checked)).run()
    limits = LaunchLimits(sweep, tree, checked)
    served = replace(checked, tops=outermost([*checked.tops, *limits.tops(growth.most)]))
    causes = [f"{sweep.label()}: a check failed for {describe_failure(t)}" for t in [*growth.failures.values()][:1]]
    causes += [limits.note] if limits.note else []
    return served, [f"{cause}. So the table ends below that size." for cause in causes]


def first_large_case(sweep: GroupSweep, tree: Node, checked: Domain) -> list[Case]:
    """The one with which `extend_upwards` begins along a single size, if that takes long to make."""
    return _LargerRuns(sweep, tree, checked).first_large_case()


def failures_above(sweep: GroupSweep, tree: Node, checked: Domain, served: Domain) -> Measuring[list[str]]:
    """What now speaks against the sizes that a table serves above the checked ones."""
    yield from (growth := _LargerRuns(sweep, tree, checked)).run()
    reasons = [describe_failure(trial) for point, trial in growth.failures.items() if point in served]
    limits = LaunchLimits(sweep, tree, checked)
    # Short of the tops, since an extrapolation from other samples may come out a little different.
    reasons += filter(None, (limits.obstacle(tuple(size - size // 4 for size in top)) for top in served.tops))
    return [f"{reason}." for reason in reasons[:1]]


class _LargerRuns:
    """Runs the outer ranges' choices at growing sizes, while that is cheap. `most` ends each axis before a failure."""

    def __init__(self, sweep: GroupSweep, tree: Node, checked: Domain) -> None:
        self._sweep, self._tree, self._checked = sweep, tree, checked
        self.most: Point = (UNLIMITED,) * len(sweep.steps)
        self.failures: dict[Point, Trial] = {}
        self._largest_bytes = max(map(self._bytes, sweep.slots), default=0)
        room = min(host.memory_bytes(), sweep.tuner.device.memory_bytes) // 16
        self._most_bytes = max(_CHEAP_BYTES, min(self._largest_bytes * 5 // 4, room))

    def first_large_case(self) -> list[Case]:
        if len(self._sweep.steps) != 1 or not _CHEAP_BYTES < self._largest_bytes < self._most_bytes:
            return []
        return [self._sweep.case(shapes[0]) for shapes in islice(self._stages(self._checked.high, [0], True), 1)]

    def run(self) -> Measuring[None]:
        checked = self._checked
        axes = sorted(set(checked.leaders))
        for axis in axes:
            yield from self._grow(checked.high, [axis], alone=True)
        if len(axes) > 1:
            yield from self._grow(by_volume(checked.tops)[-1], axes, alone=False)
        if self.failures and len(checked.tops) > 1:  # the ends of the axes make a shape far larger than any in the list
            self.most = checked.low

    def _grow(self, start: Point, axes: Sequence[int], alone: bool) -> Measuring[None]:
        reached, took_s, held_bytes = start, 0.0, self._largest_bytes
        for shapes in self._stages(start, axes, alone):
            ratio = max(shapes[-1][axis] / max(reached[axis], 1) for axis in axes)
            # Where nothing better is known, a cost is taken to grow as a product of matrices does.
            if took_s * ratio**3 > _CHEAP_S:
                return
            extrapolation, took_s, guess_bytes = Extrapolation(self._sweep.slots), 0.0, held_bytes * ratio**3
            tried: set[KernelConfig] = set()
            for shape in shapes:
                for point, candidates in self._wanted(shape, axes[0] if alone else None).items():
                    needed = (
                        guess_bytes if extrapolation.unknown else sum(b.nbytes for b in extrapolation.buffers(point))
                    )
                    if _CHEAP_BYTES < needed <= self._most_bytes and tried.issuperset(candidates):
                        continue  # a large case is not made twice for the same choices
                    if needed > self._most_bytes:
                        return
                    if needed > _CHEAP_BYTES:
                        yield [self._sweep.case(point)]
                    with warnings.catch_warnings(action="ignore"):  # as of a reference that overflows
                        if (outcome := self._run(point, candidates)) is None:
                            return
                    took_s, held_bytes = max(took_s, outcome), self._bytes(point) or held_bytes
                    tried.update(candidates if point in self._sweep.slots else ())
                    if point in self.failures:
                        for axis in axes:
                            self.most = self._checked.moved(self.most, axis, min(self.most[axis], reached[axis]))
                        return
            reached = shapes[-1]

    def _stages(self, start: Point, axes: Sequence[int], alone: bool) -> Iterator[list[Point]]:
        """An odd shape and a round one at each stage. An axis can end at the last shape of any stage."""
        steps, low = self._sweep.steps, self._checked.low
        if alone and start[axis := axes[0]] - low[axis] < 2 * _WINDOW * steps[axis]:
            for _ in range(min(_WINDOW, _LARGEST_TILE // steps[axis])):
                yield [start := self._checked.moved(start, axis, start[axis] + steps[axis])]
        last = start
        for factor in (1, *_FACTORS):
            odd = even = start
            for axis in axes:
                count = max(start[axis] // steps[axis], 1) * factor
                unit = 1 << max(count.bit_length() - 4, 1)
                size = (count // unit + (factor == 1 or count % unit > 0)) * unit * steps[axis]
                size = min(size, self.most[axis])
                odd = self._checked.moved(odd, axis, max(size - steps[axis], low[axis]))
                even = self._checked.moved(even, axis, size)
            if math.prod(even) > math.prod(last) and max(even) < UNLIMITED:
                yield [odd, last := even]

    def _wanted(self, shape: Point, alone: int | None) -> dict[Point, list[KernelConfig]]:
        """An axis that grows alone is tried in each range along its end, with the other axes small."""
        if alone is None:
            return {shape: [choice]} if (choice := self._sweep.choice(self._tree, shape)) else {}
        wanted: dict[Point, list[KernelConfig]] = {}
        # The other axes may grow too, and a range of a ratio is reached only if they do.
        along = replace(self._checked, low=self._checked.moved(self._checked.low, alone, shape[alone]))
        top = self._checked.moved((UNLIMITED,) * len(shape), alone, shape[alone])
        for box, leaf in leaves(self._tree):
            low, high = along.bounds(box, top)
            if is_within(low, low, high):
                sides = zip(self._checked.low, map(min, high, shape), self._sweep.steps, strict=True)
                small = tuple(min(max(least, -(-_SMALL // step) * step), most) for least, most, step in sides)
                point = self._checked.moved(small, alone, shape[alone])
                if (choice := self._sweep.first_allowed(leaf, point)) and choice not in wanted.setdefault(point, []):
                    wanted[point].append(choice)
        return wanted

    def _run(self, point: Point, candidates: Sequence[KernelConfig]) -> float | None:
        """The seconds that the data and one run of each took. None if no larger size can run."""
        spent_s = stopwatch()
        try:
            is_legal = self._sweep.is_legal(point)
            took_s = self._sweep.tuner.made_in_s(self._sweep.case(point)) if is_legal else spent_s()
            trials = self._sweep.vet(point, candidates).values() if is_legal else ()
        except OutOfMemory:
            return None
        except Error:
            return spent_s()
        if failed := [trial for trial in trials if not is_correct(trial)]:
            limits = LaunchLimits(self._sweep, self._tree, self._checked)
            if all(trial.status == "invalid" for trial in failed) and limits.obstacle(point):
                return None  # that finds the exact limit
            self.failures[point] = failed[0]
        return took_s + sum(trial.min_s or 0 for trial in trials)

    def _bytes(self, point: Point) -> int:
        return sum(slot.nbytes for slot in self._sweep.slots.get(point, {}).values() if isinstance(slot, BufferPlan))
