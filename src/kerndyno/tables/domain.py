"""`Domain`: the sizes at which a table was checked, or at which it gives a choice."""

import operator
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from kerndyno.spec.values import format_value
from kerndyno.tables.quantities import quantity

Point = tuple[int, ...]
"""One value of each size axis."""

Box = dict[str, tuple[int | None, int | None]]
"""For some size axes and other quantities, the first value inside a range and the first beyond it. None is no limit."""

UNLIMITED = 2**63 - 1


@dataclass(frozen=True)
class Domain:
    """The multiples of `steps` from `low` up to any one of `tops`, on which each pair of axes in `ties` is equal.

    A list of shapes has several tops: that 1 x 1M and 1M x 1 both launch says nothing of 1M x 1M.
    """

    steps: Mapping[str, int]
    low: Point
    tops: tuple[Point, ...]
    ties: tuple[tuple[int, int], ...] = ()

    @classmethod
    def around(cls, points: Collection[Point], steps: Mapping[str, int]) -> "Domain":
        ties = [(a, b) for a, b in combinations(range(len(steps)), 2) if all(p[a] == p[b] for p in points)]
        return cls(steps, tuple(map(min, zip(*points, strict=True))), outermost(points), tuple(ties))

    @classmethod
    def unlimited(cls, steps: Mapping[str, int]) -> "Domain":
        return cls(steps, (0,) * len(steps), ((UNLIMITED,) * len(steps),))

    @cached_property
    def high(self) -> Point:
        return tuple(map(max, zip(*self.tops, strict=True)))

    @cached_property
    def leaders(self) -> list[int]:
        """For each axis, the first that it is tied to."""
        return [min((a for a, b in self.ties if b == axis), default=axis) for axis in range(len(self.steps))]

    def moved(self, point: Point, axis: int, size: int) -> Point:
        """With another size on one axis, and on those that are tied to it."""
        leaders = self.leaders
        return tuple(size if own == leaders[axis] else old for old, own in zip(point, leaders, strict=True))

    def bounds(self, box: Box, top: Point) -> tuple[Point, Point]:
        """The least and the greatest size of a range on each axis, up to `top`. They may cross.

        With cuts on other quantities, all of the range lies between the two, but it need not fill the space.
        """
        ends = [box.get(name, (None, None)) for name in self.steps]
        lows = [max(low or 0, least) for (low, _), least in zip(ends, self.low, strict=True)]
        highs = [min((high or most + 1) - 1, most) for (_, high), most in zip(ends, top, strict=True)]
        bounds = self._on_steps(lows, highs)
        cuts = [(quantity(text), limits) for text, limits in box.items() if text not in self.steps]
        for _ in range(len(cuts) + 1 if cuts else 0):  # what one cut takes off may let another take more
            if not is_within(bounds[0], *bounds):
                break
            floors, ceilings = (dict(zip(self.steps, end, strict=True)) for end in bounds)
            for measured, limits in cuts:
                measured.narrow(*limits, floors, ceilings)
            before, bounds = bounds, self._on_steps([*floors.values()], [*ceilings.values()])
            if bounds == before:
                break
        return bounds

    def _on_steps(self, lows: list[int], highs: list[int]) -> tuple[Point, Point]:
        if self.ties:
            tied = [[other for other, own in enumerate(self.leaders) if own == leader] for leader in self.leaders]
            lows, highs = [max(lows[i] for i in axes) for axes in tied], [min(highs[i] for i in axes) for axes in tied]
        return (
            tuple([-(-low // step) * step for low, step in zip(lows, self.steps.values(), strict=True)]),
            tuple([high // step * step for high, step in zip(highs, self.steps.values(), strict=True)]),
        )

    def __contains__(self, point: Point) -> bool:
        capped = tuple(min(size, UNLIMITED) for size in point)
        return (
            any(is_within(capped, self.low, top) for top in self.tops)
            and not any(map(operator.mod, point, self.steps.values()))
            and all(point[a] == point[b] for a, b in self.ties)
        )

    def rule(self) -> str:
        """The same test as an expression. Empty if it holds for every size."""
        names = list(self.steps)
        parts = [f"{name} >= {low}" for name, low in zip(names, self.low, strict=True) if low]
        parts += [f"{name} % {step} == 0" for name, step in self.steps.items() if step > 1]
        parts += [f"{names[a]} == {names[b]}" for a, b in self.ties]
        tops = [[f"{n} <= {most}" for n, most in zip(names, top, strict=True) if most < UNLIMITED] for top in self.tops]
        if all(tops):
            parts.append(f"({' or '.join(map(' and '.join, tops))})")
        return " and ".join(parts)

    def __str__(self) -> str:
        def span(name: str, low: int, high: int, step: int) -> str:
            if low == high:
                return f"{name} = {format_value(low)}"
            least, multiples = format_value(low), f" in multiples of {step}" * (step > 1)
            return (
                f"{name} >= {least}" if high == UNLIMITED else f"{least} <= {name} <= {format_value(high)}"
            ) + multiples

        names = list(self.steps)
        parts = list(map(span, names, self.low, self.high, self.steps.values()))
        parts += [f"{names[a]} = {names[b]}" for a, b in self.ties if self.low[a] != self.high[a]]
        if len(self.tops) > 1:
            corners = (f"({', '.join('any' if n == UNLIMITED else format_value(n) for n in top)})" for top in self.tops)
            parts.append(f"({', '.join(names)}) at most {' or '.join(corners)}")
        return ", ".join(parts)


def is_within(point: Point, low: Point, high: Point) -> bool:
    return all(map(operator.le, low, point)) and all(map(operator.le, point, high))


def outermost(points: Iterable[Point]) -> tuple[Point, ...]:
    """Those that no other point reaches on every axis."""
    kept: list[Point] = []
    for point in sorted(set(points), reverse=True):
        if not any(is_within(point, point, other) for other in kept):
            kept.append(point)
    return tuple(kept[::-1])
