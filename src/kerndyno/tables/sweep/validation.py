"""Checking a table's choices over the listed sizes, and finding how far below those they hold.

A kernel goes wrong at a remainder that its author forgot, which small sizes show as well as large ones. A launch
passes a limit at a corner of the sizes that a choice serves.
"""

import ast
import math
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from kerndyno.results.ranking import is_correct
from kerndyno.spec.errors import Error, Uncheckable
from kerndyno.spec.trial import Trial
from kerndyno.study.prefetch import WithFreshInputs
from kerndyno.tables.domain import Domain, is_within, outermost
from kerndyno.tables.model import KernelConfig, Leaf, Node, Point, leaves, shipped
from kerndyno.tables.sweep.measurements import GroupSweep, Measuring
from kerndyno.tables.sweep.points import ALIGNMENTS, aligned, by_volume, log_size, odd_multiple, partway

_FLOORS = 3  # to try on one axis
# By the number of axes that vary: a cheap size that still spans a few blocks, and that all usual blocks divide.
_CENTRES = (3072, 3072, 384, 192, 48)
_WINDOW = 32  # sizes in a row, which hold every remainder of every divisor up to this
_SMALL = (0, 1, 2, 3, 4, 5, 7, 8, 12, 16, 23, 31, 32, 63, 64, 100, 128, 255, 256, 513, 1024)
_CLASSES = 7  # a prime, so that this many squared rows hold every pair of classes on up to 8 axes
_SAMPLES = 78
_MADE_AHEAD = 2**16
Test = Callable[[Point], bool]
_Trials = dict[KernelConfig, Trial]


def validate(sweep: GroupSweep, tree: Node, domain: Domain) -> Measuring[Point | None]:
    """Bans what fails, and gives the size at which it did. Each choice also gets a winner's checks."""
    sizes = ValidationSizes(sweep, tree, domain)
    wanted = sweep.unchecked(sizes.by_point())
    yield [sweep.case(point) for point in wanted]
    for point, candidates in wanted.items():
        if sweep.is_legal(point) and _ban(sweep, tree, point, sweep.vet(point, candidates)):
            return point
    checks: list[tuple[KernelConfig, Point]] = []
    for candidate in shipped(tree):
        if candidate not in sweep.verified and (passed := by_volume(sweep.passed.get(candidate, ()))):
            # Most of these sizes are small, so many runs fit the time there. Its own range may take another path.
            own = [point for point in sizes.chosen.get(candidate, ()) if point in passed] or passed
            checks += [(candidate, some[len(some) // 2]) for some in (passed, own)]
    served = {p: c for p in by_volume(sweep.searches) if (c := sweep.choice(tree, p)) and p in sweep.passed.get(c, ())}
    # A race between blocks may need more of them than a choice's middle size has.
    largest = {choice: point for point, choice in served.items()}
    for point, choice in served.items():
        if (point in sweep.listed_points or point == largest[choice]) and point not in sweep.verified.get(choice, ()):
            checks.append((choice, point))
    checks = list(dict.fromkeys(checks))
    yield [WithFreshInputs(sweep.case(point)) for _, point in checks]
    for candidate, point in checks:
        sweep.verified.setdefault(candidate, set()).add(point)
        if _ban(sweep, tree, point, trials := _vet_thoroughly(sweep, point, candidate)):
            return point
        if trials and point in sweep.listed_points and candidate == served.get(point):
            banned = [other.config for other in sweep.banned if other.kernel == candidate.kernel]
            sweep.tuner.keep_checked(sweep.case(point), candidate.kernel, candidate.config, banned)
    return None


def extend_downwards(sweep: GroupSweep, tree: Node, domain: Domain) -> Measuring[Domain]:
    """With the smaller sizes, and the shapes that are not square, at which every choice passes.

    These cost no more than the listed sizes. The user never said that they are legal, so a failure bans nothing.
    """

    def failure(wider: Domain) -> Measuring[Point | None]:
        wanted = sweep.unchecked(
            {p: own for p, own in ValidationSizes(sweep, tree, wider).by_point().items() if p not in domain}
        )
        # The warnings of a case that is made ahead cannot be silenced, and it is the tiny ones that give some.
        yield [sweep.case(point) for point in reversed(wanted) if math.prod(point) >= _MADE_AHEAD]
        for point in reversed(wanted):
            try:
                with warnings.catch_warnings(action="ignore"):  # as of a reference's mean of no values
                    failed = _failures(sweep, tree, point, sweep.vet(point, wanted[point]))
            except Error:
                return point
            if any(trial.status == "timeout" for trial in failed.values()):
                raise TimeoutError
            if failed:
                return point
        return None

    with suppress(TimeoutError):  # each further try could take as long
        if domain.ties and (yield from failure(wider := replace(domain, ties=()))) is None:
            domain = wider
        for axis in sorted(set(domain.leaders)):
            floor = step = sweep.steps[axis]
            for _ in range(_FLOORS):
                if floor >= domain.low[axis]:
                    break
                wider = replace(domain, low=domain.moved(domain.low, axis, floor))
                if (point := (yield from failure(wider))) is None:
                    domain = wider
                else:
                    floor = step << (point[axis] // step).bit_length()
            wider = replace(domain, low=domain.moved(domain.low, axis, 0))
            if domain.low[axis] == step and (yield from failure(wider)) is None:
                domain = wider
    return domain


def _vet_thoroughly(sweep: GroupSweep, point: Point, candidate: KernelConfig) -> _Trials:
    try:
        return sweep.vet(point, [candidate], thoroughly=True)
    except Uncheckable:  # on the fresh inputs
        return {}


def _ban(sweep: GroupSweep, tree: Node, point: Point, trials: _Trials) -> bool:
    failed = _failures(sweep, tree, point, trials)
    sweep.banned = failed | sweep.banned
    return bool(failed)


def _failures(sweep: GroupSweep, tree: Node, point: Point, trials: _Trials) -> _Trials:
    """A timeout or a device's limit counts only where the table leads to it."""
    choice = sweep.choice(tree, point)
    return {c: t for c, t in trials.items() if t.status in ("wrong", "crashed") or (c == choice and not is_correct(t))}


class ValidationSizes:
    """For one tree within one domain. `chosen` holds, for each candidate, the sizes at which the tree leads to it."""

    def __init__(self, sweep: GroupSweep, tree: Node, domain: Domain) -> None:
        self._sweep, self._tree, self._domain, self._steps = sweep, tree, domain, sweep.steps
        self._known = [point for point in sweep.measured if point in domain]
        self._leaders, self._moved = domain.leaders, domain.moved
        self.chosen = self._chosen_sizes()

    def by_point(self) -> dict[Point, list[KernelConfig]]:
        """What to run at each size. The smallest come first."""
        wanted: dict[Point, list[KernelConfig]] = {point: [] for point in self._known}
        for candidate in shipped(self._tree):
            own = self.chosen.get(candidate) or [p for p in self._known if self._sweep.allows(candidate, p)][-1:]
            for point in (*own, *(self._remainders(candidate, own) if own else ())):
                wanted.setdefault(point, []).append(candidate)
        choices = {point: [*wanted[point], self._sweep.choice(self._tree, point)] for point in by_volume(wanted)}
        return {point: found for point in choices if (found := [c for c in dict.fromkeys(choices[point]) if c])}

    def _chosen_sizes(self) -> dict[KernelConfig, list[Point]]:
        """Each choice's corners, and sizes of each alignment across its ranges and just below its largest."""
        samples: dict[KernelConfig, list[Point]] = {}
        corners: dict[KernelConfig, dict[Point, list[Point]]] = {}
        for leaf, low, high in self._ranges():
            for candidate, points in self._sample(leaf, low, high).items():
                samples.setdefault(candidate, []).extend(points)
                for sides, corner in self._corners(candidate, points, low, high):
                    corners.setdefault(candidate, {}).setdefault(sides, []).append(corner)
        found = {}
        for candidate, points in samples.items():
            # The long, thin ends of a range of a product lie beyond its top corners.
            ends = outermost(corner for own in corners[candidate].values() for corner in own)
            tops = outermost(corners[candidate].pop((1,) * len(self._steps)))
            others = [_farthest(own, sides) for sides, own in corners[candidate].items()]
            largest = by_volume(tops)[-1]
            # Tails of each short length, for a kernel that has a path of its own for large sizes.
            below = [
                self._aligned(largest, [alignment] * len(largest), self._domain.low, largest) for alignment in (1, 2, 4)
            ]
            classes = {min(map(_class_of, point, self._steps), default=0): point for point in points}
            every = {*tops, *ends, *others, *below, *classes.values()}
            found[candidate] = by_volume([p for p in every if p in self._domain and self._leads_to(candidate)(p)])
        return found

    def _ranges(self) -> Iterator[tuple[Leaf, Point, Point]]:
        """A size of 0 makes any product small, so such a range is also taken without it."""
        positive = replace(self._domain, low=tuple(map(max, self._domain.low, self._steps)))
        for (box, leaf), top in product(leaves(self._tree), self._domain.tops):
            low, high = self._domain.bounds(box, top)
            yield leaf, low, high
            if (inner := positive.bounds(box, top))[1] != high:
                yield leaf, *inner

    def _sample(self, leaf: Leaf, low: Point, high: Point) -> dict[KernelConfig, list[Point]]:
        """Points of a range that are not run, by the choice that they get."""
        rng, points = random.Random(0), [low, high, *self._known]
        for turn in range(_SAMPLES if is_within(low, low, high) else 0):
            place = [partway(a, b, rng.random()) for a, b in zip(low, high, strict=True)]
            alignments = [rng.choice(ALIGNMENTS[:8]) if turn % 2 else ALIGNMENTS[turn // 2 % 13] for _ in place]
            points.append(self._aligned(place, alignments, low, high))
        found: dict[KernelConfig, list[Point]] = {}
        for point in dict.fromkeys(points):
            is_own = is_within(point, low, high) and self._sweep.leaf(self._tree, point) == leaf
            if is_own and point in self._domain and (choice := self._sweep.first_allowed(leaf, point)):
                found.setdefault(choice, []).append(point)
        return found

    def _corners(
        self, candidate: KernelConfig, points: list[Point], low: Point, high: Point
    ) -> Iterator[tuple[Point, Point]]:
        """For each direction, as -1 or 1 on each axis. A rule such as M * N <= 4096 has a top for each axis."""
        count = len(low)
        for sides in product((1, -1), repeat=count):
            if sides == self._tied(sides) and (count <= 3 or sides.count(-1) <= 1 or 1 not in sides):
                whole = tuple(b if side > 0 else a for side, a, b in zip(sides, low, high, strict=True))
                if self._leads_to(candidate)(whole):
                    yield sides, whole
                    continue
                for first in range(1 if -1 in sides else max(count, 1)):
                    point = _farthest(points, sides)
                    for axis in [*range(first, count), *range(first)]:
                        end = (high if sides[axis] > 0 else low)[axis]
                        point = self._push(candidate, self._leads_to(candidate), point, axis, end)
                    yield sides, point

    def _push(self, candidate: KernelConfig, holds: Test, point: Point, axis: int, end: int) -> Point:
        """Along one axis, as far towards `end` as the test holds. The moves keep what divides a size."""
        if holds(whole := self._moved(point, axis, end)):
            return whole
        odd_parts = {value // (value & -value) for value in self._divisors(candidate)}
        units = [unit * self._steps[axis] for unit in {1, *odd_parts, math.lcm(*odd_parts)}]
        moves = sorted(
            (unit << shift for unit in units for shift in range(max(point[axis], end).bit_length())), reverse=True
        )
        side = 1 if end > point[axis] else -1

        def further() -> Iterator[Point]:
            return (self._moved(point, axis, point[axis] + side * m) for m in moves if m <= abs(end - point[axis]))

        for _ in range(2 * len(moves)):
            if (other := next(filter(holds, further()), None)) is None:
                break
            point = other
        return point

    def _remainders(self, candidate: KernelConfig, own: list[Point]) -> Iterator[Point]:
        """As small as `where` allows them to be, whether or not the tree leads to the candidate there."""

        def allows(point: Point) -> bool:
            return point in self._domain and self._sweep.allows(candidate, point)

        low = high = own[-1]
        for axis, least in enumerate(self._domain.low):
            low = self._push(candidate, allows, low, axis, least)
        for row in self._rows(low, high, self._divisors(candidate)):
            point = row if allows(row) else low
            # Each axis comes as close to the row as `where` lets it, as to the next multiple of a vector's width.
            for axis, step in enumerate(self._steps if point != row else ()):
                sizes = (
                    -(-row[axis] // (step * unit)) * step * unit
                    for unit in sorted({*ALIGNMENTS, *self._divisors(candidate)})
                )
                options = (self._moved(point, axis, size) for size in sizes if size <= high[axis])
                point = next(filter(allows, options), point)
            yield point

    def _rows(self, low: Point, high: Point, divisors: Sequence[int]) -> list[Point]:
        varying = [axis for axis in sorted(set(self._leaders)) if low[axis] < high[axis]]
        target = _CENTRES[min(len(varying), len(_CENTRES) - 1)]
        centre = tuple(_centre(a, b, step, target) for a, b, step in zip(low, high, self._steps, strict=True))
        rows = [centre, *((size,) * len(low) for size in _SMALL[:8] if len(varying) > 1)]
        windows, rng = [], random.Random(0)
        for middle, least, most, step in zip(centre, low, high, self._steps, strict=True):
            start = max(least, min(middle - _WINDOW // 2 * step, most - (_WINDOW - 1) * step))
            windows.append(rng.sample([min(start + turn * step, most) for turn in range(_WINDOW)], _WINDOW))
        rows += zip(*windows, strict=True)
        # One axis at a time, since a fast path is often taken only where the others are round.
        for axis in varying:
            step, middle = self._steps[axis], centre[axis]
            odd = (odd_multiple(max(middle, step * a), step * a, low[axis], high[axis]) for a in ALIGNMENTS[:13])
            multiples = [-(-middle // unit) * unit for value in divisors if middle % (unit := math.lcm(value, step))]
            sizes = [
                *(size for size in odd if size is not None and (len(varying) == 1 or size <= 4 * middle)),
                *(size + shift * step for size in multiples for shift in (-1, 0, 1) if size <= 4 * middle),
                *(size * step for size in _SMALL if size * step < middle),
            ]
            rows += [self._moved(centre, axis, size) for size in sizes]
        for first, second in product(range(_CLASSES), repeat=2) if len(varying) > 1 else ():
            classes = {
                axis: (first * turn + second) % _CLASSES if turn < _CLASSES else first
                for turn, axis in enumerate(varying)
            }
            rows.append(self._aligned(centre, [1 << classes.get(axis, 0) for axis in range(len(low))], low, high))
        return [point for point in dict.fromkeys(map(self._tied, rows)) if is_within(point, low, high)]

    def _divisors(self, candidate: KernelConfig) -> list[int]:
        """What a block or a tile of this config may measure."""
        rules = self._sweep.section.kernels[candidate.kernel]
        nodes = [node for rule in (*rules.where, *rules.derived.values()) for node in ast.walk(rule.tree)]
        given = [*candidate.config.values(), *(node.value for node in nodes if isinstance(node, ast.Constant))]
        values = [one for value in given for one in (value if isinstance(value, tuple) else [value])]
        return sorted({value for value in values if type(value) is int and 1 < value <= 4096})

    def _aligned(self, place: Sequence[float], alignments: Sequence[int], low: Point, high: Point) -> Point:
        return self._tied(aligned(place, alignments, self._steps, low, high))

    def _leads_to(self, candidate: KernelConfig) -> Test:
        return lambda point: self._sweep.choice(self._tree, point) == candidate

    def _tied(self, point: Point) -> Point:
        return tuple(point[leader] for leader in self._leaders)


def _centre(low: int, high: int, step: int, target: int) -> int:
    """A round size near the target, with room around it if the axis has any."""
    room = _WINDOW // 2 * step
    for unit in (
        math.lcm(step, divisor) for divisor in (target, *(target >> shift for shift in range(1, 5)), 32, 16, 1)
    ):
        first, last = -(-(low + room) // unit), (high - room) // unit
        if first <= last:
            return max(first, min(target // unit, last)) * unit
    return high


def _class_of(size: int, step: int) -> int:
    """How many factors of two a size has, up to those that make it round."""
    return min((size // step & -(size // step)).bit_length() or _CLASSES, _CLASSES) - 1


def _farthest(points: Sequence[Point], sides: Point) -> Point:
    return max(points, key=lambda point: sum(side * log_size(size) for side, size in zip(sides, point, strict=True)))
