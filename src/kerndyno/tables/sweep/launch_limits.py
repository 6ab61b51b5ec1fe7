"""How far above the checked sizes a table's choices can launch, worked out without making any data."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement

import numpy as np

from kerndyno.backends.limits import require_within_limits
from kerndyno.execute.planner import Slots
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec.arguments import Scratch
from kerndyno.spec.errors import Error, InvalidLaunch
from kerndyno.spec.kernel import Kernel
from kerndyno.spec.launch import Launch, Step
from kerndyno.spec.rules import with_derived
from kerndyno.tables.domain import Domain, is_within
from kerndyno.tables.model import Box, KernelConfig, Node, Point, leaves, shipped
from kerndyno.tables.quantities import quantity
from kerndyno.tables.sweep.measurements import GroupSweep
from kerndyno.tables.sweep.points import by_volume
from kerndyno.tables.sweep.validation import ValidationSizes

_MOST_SCATTER = 0.1  # of a trend's whole rise
_PAST_ANY_MEMORY = 2**31  # a limit that only so many elements reach is not worth a note
_ROUND = 64
_MOST_HALVINGS = 128  # of one range; a failure that is still in doubt after them counts


@dataclass(frozen=True)
class Trend:
    """A line in the product of some axes. It is exact where the samples lie on one, and otherwise too high."""

    axes: tuple[int, ...]
    start: int
    rise: int
    run: int

    def __call__(self, point: Point) -> int:
        return max(0, -(-(self.start + self.rise * math.prod(point[axis] for axis in self.axes)) // self.run))


def fit_trend(samples: Mapping[Point, int]) -> Trend | None:
    """None if the values follow no product of the sizes."""
    if len(values := set(samples.values())) <= 1:
        return Trend((), values.pop(), 0, 1) if values else None
    every = range(len(next(iter(samples))))
    products = [axes for degree in (1, 2, 3) for axes in combinations_with_replacement(every, degree)]
    best, least = None, _MOST_SCATTER
    for axes in (*products, tuple(every)):
        own = {(tuple(point[axis] for axis in axes), value) for point, value in samples.items()}
        if len(dict(own)) < len(own):  # it depends on another axis too
            continue
        pairs = sorted((math.prod(sizes), value) for sizes, value in own)
        run, rise = pairs[-1][0] - pairs[0][0], pairs[-1][1] - pairs[0][1]
        offsets = [value * run - rise * size for size, value in pairs]
        scatter = max(offsets) - min(offsets)
        if run > 0 and rise > 0 and (share := scatter / (run * rise)) < least:
            best, least = Trend(axes, max(offsets), rise + 2 * -(-scatter // run), run), share
            if not scatter:
                break
    return best


class Extrapolation:
    """What a case's arguments will be at sizes that are too large to make, from those at the measured sizes."""

    def __init__(self, known: Mapping[Point, Slots]) -> None:
        self._model = known[by_volume(known)[-1]] if known else {}
        self._trends: dict[str, list[Trend]] = {}
        for name, model in self._model.items():
            own = {point: slots[name] for point, slots in known.items() if name in slots}
            if isinstance(model, np.generic) and all(value == model for value in own.values()):
                self._trends[name] = []
            elif len({len(numbers) for numbers in map(_numbers, own.values())}) == 1:
                rows = zip(*map(_numbers, own.values()), strict=True)
                trends = [fit_trend(dict(zip(own, row, strict=True))) for row in rows]
                if all(trends) and (trends or isinstance(model, BufferPlan)):
                    self._trends[name] = [trend for trend in trends if trend]
        self.unknown = [
            name for name, s in self._model.items() if isinstance(s, BufferPlan) and name not in self._trends
        ]

    def buffers(self, point: Point) -> list[BufferPlan]:
        """Without the `unknown` ones, whose shapes follow no trend."""
        return [
            replace(model, shape=tuple(trend(point) for trend in self._trends[name]))
            for name, model in self._model.items()
            if isinstance(model, BufferPlan) and name in self._trends
        ]

    def scalars(self, point: Point) -> dict[str, np.generic]:
        """Without those that follow no trend. Raises OverflowError if one outgrows its type."""
        found: dict[str, np.generic] = {}
        for name, trends in self._trends.items():
            if isinstance(model := self._model[name], np.integer) and trends:
                if (value := trends[0](point)) <= np.iinfo(model.dtype).max:
                    found[name] = model.dtype.type(value)
                elif model.itemsize < 8:  # no array that exists has sizes that overflow a wider one
                    raise OverflowError(f"{name} would not fit {model.dtype}")
            elif isinstance(model, np.generic):
                found[name] = model
        return found


def _numbers(slot: BufferPlan | np.generic) -> tuple[int, ...]:
    return slot.shape if isinstance(slot, BufferPlan) else (int(slot),) if isinstance(slot, np.integer) else ()


class _Shaped:
    """An array with no values, so that a callback which reads them fails."""

    def __init__(self, plan: BufferPlan) -> None:
        self.shape, self.dtype, self.ndim, self.size = plan.shape, plan.dtype, len(plan.shape), math.prod(plan.shape)
        self.itemsize, self.nbytes = plan.dtype.itemsize, self.size * plan.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]


class _ResourceUse:
    """What one config asks of the device. What only its compiled code tells is taken from its measured runs."""

    def __init__(self, sweep: GroupSweep, kernel: Kernel, candidate: KernelConfig) -> None:
        self._sweep, self._kernel, self._config = sweep, kernel, candidate.config
        used = sweep.passed.get(candidate, {})
        self._runs = {point: self._plan(point, sweep.slots[point])[0] for point in used}
        self._shares = {point: own["resident_share"] for point, own in used.items() if "resident_share" in own}
        self._most_threads = max(map(_threads, self._runs.values()), default=0)
        self._static_bytes = fit_trend(
            {p: max(0, int(used[p].get("shared_bytes", 0)) - _dynamic_bytes(run)) for p, run in self._runs.items()}
        )

    def require_met(self, point: Point, slots: Slots) -> None:
        launches, scratch = self._plan(point, slots)
        device = self._sweep.tuner.device
        if not self._static_bytes:
            raise Error("Its shared memory follows no product of the sizes.")
        for launch in launches:
            require_within_limits(launch, self._static_bytes(point) + launch.shared_bytes, device)
        for name, buffer in (*slots.items(), *scratch.items()):
            if buffer.nbytes > (most := device.limits.get("max_buffer_bytes", math.inf)):
                raise InvalidLaunch(f"The size of {name} is past the limit max_buffer_bytes = {most}.")
        if _threads(launches) > self._most_threads:
            raise Error("Its block is larger than any that was run, and its registers may not allow that.")
        if any(launch.cooperative for launch in launches) and not any(
            _stays_resident(launches, self._runs[known], share) for known, share in self._shares.items()
        ):
            raise InvalidLaunch("Its cooperative blocks may not all be resident.")

    def _plan(self, point: Point, slots: Slots) -> tuple[list[Launch], Mapping[str, Scratch]]:
        kernel, case = self._kernel, self._sweep.case(point)
        arguments = {name: _Shaped(slot) if isinstance(slot, BufferPlan) else slot for name, slot in slots.items()}
        given = {**arguments, **case, "device": self._sweep.tuner.device, **self._config}
        with np.errstate(over="raise"):
            scope, rest = with_derived(given, kernel.derived), (*case, *self._config)
            steps, scratch = kernel.launch(scope, rest), kernel.scratch(scope, rest)
        steps = [steps] if isinstance(steps, Launch | Step) else steps
        return [step.launch if isinstance(step, Step) else step for step in steps], scratch


class LaunchLimits:
    """A launch is taken to grow with the sizes, so the top corner of a range stands for all of it."""

    def __init__(self, sweep: GroupSweep, tree: Node, checked: Domain) -> None:
        self._sweep, self._tree, self._checked, self._arguments = sweep, tree, checked, Extrapolation(sweep.slots)
        # A CPU has no such limits, and a function makes launches of its own, which cannot be seen from here.
        limited = any(name.startswith("max_") for name in sweep.tuner.device.limits)
        self._kernels = {k.name: k for k in sweep.tuner.kernels if limited and isinstance(k, Kernel)}
        self._use = functools.cache(lambda c: _ResourceUse(sweep, self._kernels[c.kernel], c))
        self.obstacle, self._failure = functools.cache(self._obstacle), functools.cache(self._failure_at)
        self._ranges = list(leaves(tree))
        self.note: str | None = None

    def tops(self, most: Point) -> Iterator[Point]:
        """The largest shapes up to `most` that launch, from growing each set of axes first."""
        axes = sorted(set(self._checked.leaders))
        for count in range(len(axes), 0, -1):
            for first in combinations(axes, count) if count in (1, 2, len(axes)) else ():
                top = max(self._checked.tops, key=lambda top: math.prod(top[axis] for axis in first))
                top = self._doubled(tuple(map(min, top, most)), first, most)
                for axis in dict.fromkeys((*first, *axes)):
                    top = self._bisected(self._doubled(top, [axis], most), axis, most)
                yield top

    def _doubled(self, top: Point, axes: Sequence[int], most: Point) -> Point:
        while True:
            larger = top
            for axis in axes:
                size = min(max(2 * top[axis], self._sweep.steps[axis]), most[axis])
                larger = self._checked.moved(larger, axis, max(size, top[axis]))
            if larger == top or self.obstacle(larger):
                return top
            top = larger

    def _bisected(self, top: Point, axis: int, most: Point) -> Point:
        step = self._sweep.steps[axis]
        for shift in reversed(range((top[axis] // step).bit_length())):
            size = (top[axis] // step >> shift) + 1 << shift
            if size * step <= most[axis] and not self.obstacle(larger := self._checked.moved(top, axis, size * step)):
                top = larger
        past = self._checked.moved(top, axis, top[axis] + step)
        if self._kernels and past[axis] <= most[axis] and math.prod(past) < _PAST_ANY_MEMORY:
            self.note = self.note or self.obstacle(past)
        return top

    def _obstacle(self, top: Point) -> str | None:
        """Why some size up to `top` may not launch."""
        if not self._kernels:  # only the scalars can stand in the way, and they are the same for every choice
            return self._failure(shipped(self._tree)[0], top)
        in_doubt = False
        for index, (box, leaf) in enumerate(self._ranges):
            parts, halvings = [box], 0
            while parts:
                for point in self._corner(part := parts.pop(), top):
                    failures = {candidate: self._failure(candidate, point) for candidate in leaf.candidates}
                    if (choice := self._sweep.first_allowed(leaf, point)) and failures[choice]:
                        # A range of a product does not reach its corner, but smaller parts of it come closer to theirs.
                        may_halve = halvings < _MOST_HALVINGS and self._sweep.leaf(self._tree, point) is not leaf
                        if not (may_halve and (halves := self._halves(part, top))):
                            self._ranges.insert(0, self._ranges.pop(index))  # the likeliest to fail at the next top
                            return failures[choice]
                        parts, halvings = parts + halves, halvings + 1
                        break
                    in_doubt = in_doubt or any(failures.values())
        if not in_doubt:
            return None
        # One that would fail is not chosen at that corner, so the corners of its own sizes decide.
        chosen = ValidationSizes(self._sweep, self._tree, replace(self._checked, tops=(top,))).chosen
        return next(filter(None, (self._failure(c, point) for c in chosen for point in chosen[c])), None)

    def _halves(self, box: Box, top: Point) -> list[Box]:
        """Across the widest axis that a product or a ratio depends on. A size of 0 is parted from the rest first."""
        sizes = self._checked.steps
        names = {name for text in box if text not in sizes for name in quantity(text).axes}
        sides = zip(sizes, *self._checked.bounds(box, top), strict=True)
        if not (wide := [(name, low, high) for name, low, high in sides if name in names and low < high]):
            return []
        name, low, high = max(wide, key=lambda side: side[2] / side[1] if side[1] else math.inf)
        middle = math.isqrt(low * high) + 1
        return [{**box, name: (low, middle)}, {**box, name: (middle, high + 1)}]

    def _corner(self, box: Box, top: Point) -> Iterable[Point]:
        """With its odd and round neighbours, which may be launched in another way."""
        low, high = self._checked.bounds(box, top)
        if high in self._checked or not is_within(low, low, high):
            return []
        sides = list(zip(low, high, self._sweep.steps, strict=True))
        less, rounded = (max(a, b - s) for a, b, s in sides), (max(a, b - b % (s * _ROUND)) for a, b, s in sides)
        return dict.fromkeys([high, tuple(less), tuple(rounded)])

    def _failure_at(self, candidate: KernelConfig, point: Point) -> str | None:
        if point in self._checked:
            return None
        try:
            scalars = self._arguments.scalars(point)
            if candidate.kernel in self._kernels:
                if self._arguments.unknown and "max_buffer_bytes" in self._sweep.tuner.device.limits:
                    raise Error(f"The shape of {self._arguments.unknown[0]} follows no product of the sizes.")
                slots: Slots = {**scalars, **{plan.name: plan for plan in self._arguments.buffers(point)}}
                self._use(candidate).require_met(point, slots)
        except (Error, OverflowError) as error:
            verdict = "cannot launch" if isinstance(error, InvalidLaunch) else "is not known to launch"
            return f"{candidate} {verdict} for {self._sweep.label(point)}: {str(error).splitlines()[0].rstrip('.')}"
        return None


def _threads(launches: Sequence[Launch]) -> int:
    return max(math.prod(launch.block) for launch in launches)


def _dynamic_bytes(launches: Sequence[Launch]) -> int:
    return max(launch.shared_bytes for launch in launches)


def _stays_resident(launches: Sequence[Launch], known: Sequence[Launch], share: float) -> bool:
    """Judged by a run in which the largest step took `share` of the blocks that can be resident."""
    if len(launches) != len(known):
        return False
    pairs = [(new, old) for new, old in zip(launches, known, strict=True) if new.cooperative]
    if not all(
        old.cooperative and new.block == old.block and new.shared_bytes <= old.shared_bytes for new, old in pairs
    ):
        return False
    growth = max(math.prod(new.grid) / math.prod(old.grid) for new, old in pairs)
    return growth <= 1 or growth * share * len({new.stream for new, _ in pairs}) <= 1
