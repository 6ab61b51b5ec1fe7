"""Which sizes a sweep visits. Distances between sizes are ratios, and `step` is an axis's `multiple_of`."""

import math
import random
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import islice, pairwise

from kerndyno.tables.model import Point

NEAR = 1.25
"""A choice that wins at one size, and not at another within this ratio of it, may have met a spike."""
_WIDEST_GAP = math.log(8.001)
_INNER_PER_AXIS, _FURTHER = 16, (1, 2, 4)
_MODELLED = 16_000
_SLACK = 1.02
_UNSEEN_PER_AXIS = 6
ALIGNMENTS = [2**shift for shift in range(17)]


def log_size(size: float) -> float:
    return math.log(max(size, 0.5))


def distance(first: Point, second: Point) -> float:
    return sum(abs(log_size(a) - log_size(b)) for a, b in zip(first, second, strict=True))


def partway(low: float, high: float, share: float) -> float:
    return math.exp(log_size(low) * (1 - share) + log_size(high) * share)


def roundest(near: float, slack: float, low: int, high: int, step: int) -> int:
    """The size from `low` to `high`, and within the ratio `slack` of `near`, that has the most factors of two."""
    for shift in range(int(high // step).bit_length() if slack > 1 else 0, 0, -1):
        size = round(near / (step << shift)) * (step << shift)
        if low <= size <= high and near / slack <= size <= near * slack:
            return size
    return max(low, min(round(near / step) * step, high))


def round_between(first: Point, second: Point, share: float, steps: Point) -> Point:
    """A point of round sizes, about `share` of the way from one point to another."""

    def on_axis(a: int, b: int, step: int) -> int:
        inset = step if abs(a - b) > step else 0
        slack = math.exp(abs(log_size(a) - log_size(b)) * min(share, 1 - share) / 6)
        return roundest(partway(a, b, share), slack, min(a, b) + inset, max(a, b) - inset, step)

    return tuple(map(on_axis, first, second, steps))


def odd_multiple(near: float, unit: int, low: int, high: int) -> int | None:
    """An odd multiple of `unit` beside `near`, from `low` to `high`."""
    size = (int(near / unit) | 1) * unit
    return next((option for option in (size, size - 2 * unit, size + 2 * unit) if low <= option <= high), None)


def by_volume(points: Collection[Point]) -> list[Point]:
    return sorted(points, key=lambda point: (math.prod(point), point))


def swept_points(listed: Collection[Point], steps: Point) -> list[Point]:
    """The points to search. Where one size varies, wide gaps get more: a third kernel may win between two others."""
    points = by_volume(listed)
    if _varying_axes(points) != 1:
        return points
    for low, high in pairwise(points):
        middle = round_between(low, high, 0.5, steps)
        if distance(low, high) > _WIDEST_GAP and middle not in (low, high):
            return swept_points([*points, middle], steps)
    return points


def inner_points(swept: Sequence[Point], steps: Point, seed: int) -> list[Point]:
    """Points to race between the searched ones, since a coarse grid says little about the inside of its cells.

    Along one size they are odd, because round sizes flatter the configs whose tiles divide them.
    """
    if _varying_axes(swept) < 2:
        middles = (odd_between(low, high, steps) for low, high in pairwise(by_volume(swept)))
        return by_volume(set(middles).difference(swept))
    return _scattered(swept, steps, _INNER_PER_AXIS, random.Random(seed))


def searched_inside(swept: Sequence[Point], steps: Point, seed: int) -> list[Point]:
    """Where several sizes vary, a config may win inside the cells and at none of their corners."""
    return inner_points(swept, steps, seed)[1::2] if _varying_axes(swept) > 1 else []


def further_points(swept: Sequence[Point], steps: Point, seed: int) -> Iterator[list[Point]]:
    """Where several sizes vary, batches that each double the number of inner points."""
    rng = random.Random(seed + 1)
    for factor in _FURTHER if _varying_axes(swept) > 1 else ():
        yield _scattered(swept, steps, factor * _INNER_PER_AXIS, rng, share_round=0.5)


def modelled_points(swept: Sequence[Point], steps: Point, seed: int) -> list[Point]:
    """Too many to measure."""
    return _scattered(swept, steps, _MODELLED // _varying_axes(swept), random.Random(seed + 2), share_round=0.25)


def _scattered(
    swept: Sequence[Point], steps: Point, per_axis: int, rng: random.Random, share_round: float = 1.0
) -> list[Point]:
    """All over a full grid. A list of shapes may keep to a relation or a limit, so there they lie between two."""
    count, axes = per_axis * _varying_axes(swept), [sorted(set(sizes)) for sizes in zip(*swept, strict=True)]
    if len(swept) < math.prod(map(len, axes)):
        pairs = [rng.sample(swept, 2) for _ in range(count)]
        points = {round_between(first, second, rng.uniform(0.15, 0.5), steps) for first, second in pairs}
        return by_volume(points.difference(swept))
    columns = []
    for (low, *_, high), step in zip((own * 2 for own in axes), steps, strict=True):
        places = (partway(low, high, (part + rng.random()) / count) for part in rng.sample(range(count), count))
        slacks = (_SLACK if row < share_round * count else 1 for row in range(count))
        columns.append([roundest(*pair, low, high, step) for pair in zip(places, slacks, strict=True)])
    return by_volume(set(zip(*columns, strict=True)).difference(swept))


def dense_points(swept: Sequence[Point], steps: Point, seed: int) -> list[Point]:
    """Round and odd points all over the sweep: too many to measure, but not to test rules on."""
    gaps = list(pairwise(by_volume(swept)))
    along = [round_between(low, high, share / 12, steps) for low, high in gaps for share in range(1, 12)]
    odd = [odd_between(low, high, steps) for low, high in pairwise(by_volume({*swept, *along}))]
    return by_volume({*along, *odd, *inner_points(swept, steps, seed)}.difference(swept))


def odd_between(first: Point, second: Point, steps: Point, alignment: int = 1) -> Point:
    """Not in the middle, which between powers of two is just past another."""
    sides = zip(first, second, steps, strict=True)
    return tuple(odd_multiple(partway(a, b, 0.42), s * alignment, min(a, b), max(a, b)) or a for a, b, s in sides)


def aligned(place: Sequence[float], alignments: Sequence[int], steps: Point, low: Point, high: Point) -> Point:
    """Odd multiples of the alignments beside a place, on the axes that have room for them."""
    return tuple(
        odd_multiple(near, step * alignment, a, b) or max(a, min(round(near / step) * step, b))
        for near, alignment, step, a, b in zip(place, alignments, steps, low, high, strict=True)
    )


def nearby(point: Point, steps: Point) -> list[Point]:
    """Points that differ from a round one mostly in what divides them."""
    return [tuple(size + step * shift for size, step in zip(point, steps, strict=True)) for shift in ALIGNMENTS[:7]]


def unseen_points(
    swept: Collection[Point], fitted: Collection[Point], steps: Point, outcome: Callable[[Point], Hashable], seed: int
) -> list[Point]:
    """Points to test on: some spread over the sweep, then one for each `outcome` that those miss.

    Each is as odd as it can be and still have an outcome, which is None where the table has no choice. They lie
    between measured points, so they are no larger and keep relations such as M == N.
    """
    low, high = (tuple(map(end, zip(*swept, strict=True))) for end in (min, max))
    rng = random.Random(seed)

    def unseen(places: list[list[float]], alignment: int) -> Iterator[Point]:
        points = dict.fromkeys(aligned(place, [alignment] * len(steps), steps, low, high) for place in places)
        return (point for point in points if point not in fitted and point not in swept)

    count = _UNSEEN_PER_AXIS * min(_varying_axes(swept), 2)
    points: set[Point] = set()
    for place in _spread(by_volume(swept), count, rng):
        rounder = (point for alignment in ALIGNMENTS for point in unseen([place], alignment))
        points.update(islice(filter(outcome, rounder), 1))
    covered = {outcome(point) for point in points}
    places = _spread(by_volume(fitted), 3 * len(fitted), rng) + [list(map(float, point)) for point in fitted]
    for alignment in ALIGNMENTS:
        for point in unseen(places, alignment):
            if (found := outcome(point)) not in covered:
                covered.add(found)
                points.add(point)
    return by_volume(points)


def _spread(path: Sequence[Point], count: int, rng: random.Random) -> list[list[float]]:
    """A random place in each of `count` equal stretches of a path."""
    places = []
    for index in range(count if len(path) > 1 else 0):
        leg, share = divmod((index + rng.random()) / count * (len(path) - 1), 1)
        places.append([partway(a, b, share) for a, b in zip(path[int(leg)], path[int(leg) + 1], strict=True)])
    return places


def _varying_axes(points: Collection[Point]) -> int:
    return sum(len(set(sizes)) > 1 for sizes in zip(*points, strict=True))
