"""Fitting the fewest ranges to measured losses: exactly for one size axis, as a pruned tree for several."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kerndyno.tables.model import Point
from kerndyno.tables.sweep.points import NEAR

FAILED = 1e6
"""The loss of a candidate that does not work at a size. No saving elsewhere can outweigh it."""

_DEEPEST = 6
_LARGE = 3.0
_COMPARED = 12  # of the cuts that look best
Rows = tuple[int, ...]


@dataclass(frozen=True)
class Losses:
    """`values[row, column]` is the log of a candidate's ratio to the best one at `points[row]`, or NaN where
    `where` forbids it. A row's loss is free up to its margin, and what exceeds that counts by its weight.
    One more range must save more than `range_cost`. A row of `coordinates` is its point, and then its other features.
    """

    points: tuple[Point, ...]
    coordinates: NDArray[np.int64]
    values: NDArray[np.float64]
    margins: NDArray[np.float64]
    weights: NDArray[np.float64]
    range_cost: float

    def of_chain(self, chain: tuple[int, ...], row: int) -> float:
        """The loss of the first candidate of a chain that is allowed at a point, or NaN."""
        return next((loss for column in chain if not math.isnan(loss := self.values.item(row, column))), math.nan)


@dataclass(frozen=True)
class Segment:
    """Rows that share a chain: columns, of which each row takes the first that it allows."""

    rows: Rows
    chain: tuple[int, ...]
    excess: float
    loss: float


@dataclass(frozen=True)
class Cut:
    """`axis` is a column of the coordinates. It has `bounds` if its rows lie so close together as to fix them."""

    axis: int
    parts: tuple["Segment | Cut", ...]
    bounds: tuple[int, ...] = ()


Fit = Segment | Cut


@dataclass(frozen=True)
class _Halving:
    """A cut before the coordinate `first`, and about what it would cost.

    `contrast` is how well it gathers the rows that the whole serves badly, as the variance that it explains.
    """

    axis: int
    first: int
    estimate: tuple[float, float]
    contrast: float


def segments(fitted: Fit) -> list[Segment]:
    return [fitted] if isinstance(fitted, Segment) else [segment for part in fitted.parts for segment in segments(part)]


def fit(losses: Losses) -> Fit:
    """Every row must allow some candidate."""
    rows = tuple(sorted(range(len(losses.points)), key=losses.points.__getitem__))
    if len(losses.points[0]) == 1:
        return _fit_line(losses, rows)
    return _fit_tree(losses, segment_of(losses, rows), _DEEPEST)


def doubtful_rows(losses: Losses, fitted: Fit) -> list[int]:
    """The rows that, alone or in a pair, keep their segment from merging with another. Each may be a fluke."""
    found: set[int] = set()
    for segment in segments(fitted):
        for chain in {other.chain for other in segments(fitted)} - {segment.chain}:
            against = [row for row in segment.rows if not losses.of_chain(chain, row) <= losses.margins[row]]
            if len(against) <= 2:
                found.update(row for row in against if losses.of_chain(chain, row) < FAILED)
    return sorted(found)


def segment_of(losses: Losses, rows: Rows) -> Segment:
    chain, excess, loss = [], 0.0, 0.0
    left = np.array(rows)
    while left.size:
        allowed = ~np.isnan(values := losses.values[left])
        values[~allowed] = 0.0
        excesses = losses.weights[left] @ np.maximum(values - losses.margins[left, None], 0.0)
        totals, counts = values.sum(axis=0), allowed.sum(axis=0)
        shares = np.maximum(counts, 1)
        best = int(np.lexsort((totals / shares, -counts, excesses / shares, counts == 0))[0])
        chain.append(best)
        excess, loss, left = excess + excesses[best], loss + totals[best], left[~allowed[:, best]]
    return Segment(rows, tuple(chain), float(excess), float(loss))


def _price(losses: Losses, parts: list[Segment]) -> tuple[float, float]:
    """Among fits that are as good within the margins, the plain loss puts each boundary at its crossover."""
    excess = sum(part.excess for part in parts)
    return round(excess + len(parts) * losses.range_cost, 9), sum(part.loss for part in parts)


def _fit_line(losses: Losses, rows: Rows) -> Fit:
    best: list[list[Segment]] = [[]]  # best[i] covers the first i rows
    for end in range(1, len(rows) + 1):
        options = ([*best[start], segment_of(losses, rows[start:end])] for start in range(end))
        best.append(min(options, key=lambda parts: _price(losses, parts)))
    return best[-1][0] if len(best[-1]) == 1 else Cut(0, tuple(best[-1]))


def _fit_tree(losses: Losses, whole: Segment, depth: int, may_join: bool = True) -> Fit:
    if whole.excess <= losses.range_cost:
        return whole
    rows, axes = np.array(whole.rows), len(losses.points[0])
    own = losses.coordinates[rows]
    # A thin slab holds a spike and its neighbours. Parting those takes no depth, or the spike would decide for them.
    is_thin = (own.max(axis=0) <= own.min(axis=0) * NEAR) & (np.arange(own.shape[1]) < axes)
    if not (options := list(_halvings(losses, whole, np.flatnonzero(is_thin | (depth > 0))))):
        return whole

    def halves_of(option: _Halving) -> list[Segment]:
        is_below = own[:, option.axis] < option.first
        return [segment_of(losses, tuple(rows[side].tolist())) for side in (is_below, ~is_below)]

    def price(option: _Halving) -> tuple[float, float]:
        excess, loss = _price(losses, halves_of(option))
        return excess + _surcharge(losses, option.axis), loss

    # A cut that saves nothing by itself may open the way to ones that do, so the tree is grown before it is judged.
    best = min(sorted(options, key=lambda option: option.estimate)[:_COMPARED], key=price)
    if price(best)[0] >= _price(losses, [whole])[0]:
        best = max(options, key=lambda option: (option.axis < axes, option.contrast))
    axis = best.axis
    grown = [_fit_tree(losses, half, depth - (not is_thin[axis]), may_join) for half in halves_of(best)]
    parts = _parts_along(axis, grown)
    # A greedy cut may have missed its place by a few rows, which then became a part of their own.
    for at in reversed(range(len(parts) - 1) if len(parts) > 2 and may_join else ()):
        pair = [segment for part in parts[at : at + 2] for segment in segments(part)]
        union = segment_of(losses, tuple(row for segment in pair for row in segment.rows))
        if _price(losses, segments(joined := _fit_tree(losses, union, depth - 1, False)))[0] < _price(losses, pair)[0]:
            parts[at : at + 2] = _parts_along(axis, [joined])
    cut = Cut(axis, tuple(parts)) if len(parts) > 1 else parts[0]
    return cut if _price(losses, segments(cut))[0] + _surcharge(losses, axis) < _price(losses, [whole])[0] else whole


def _parts_along(axis: int, fits: list[Fit]) -> list[Fit]:
    return [part for one in fits for part in (one.parts if isinstance(one, Cut) and one.axis == axis else [one])]


def _surcharge(losses: Losses, axis: int) -> float:
    """Of so many other features, one always fits a little better than an axis by chance."""
    return losses.range_cost / 2 * (axis >= len(losses.points[0]))


def _halvings(losses: Losses, whole: Segment, axes: NDArray[np.intp]) -> Iterator[_Halving]:
    """The likeliest on each axis. Where a candidate is forbidden, the whole's chain is taken to follow it."""
    rows = list(whole.rows)
    usual = np.array([losses.of_chain(whole.chain, row) for row in rows])
    values = np.where(np.isnan(losses.values[rows]), usual[:, None], losses.values[rows])
    weights, sizes = losses.weights[rows], losses.coordinates[rows, : len(losses.points[0])]
    excesses = weights[:, None] * np.maximum(values - losses.margins[rows, None], 0.0)
    badness = weights * (np.minimum(usual, _LARGE) - np.average(np.minimum(usual, _LARGE), weights=weights))
    for axis in axes.tolist():
        order = np.argsort(losses.coordinates[rows, axis], kind="stable")
        along = losses.coordinates[rows, axis][order]
        may_end = along[:-1] < along[1:]
        if axis >= sizes.shape[1]:  # a thin part may be a spike, which only cuts on the axes can fence off
            may_end &= _is_wide(sizes[order])[:-1] & _is_wide(sizes[order][::-1])[-2::-1]
        if not (lasts := np.flatnonzero(may_end)).size:
            continue
        excess, loss = np.zeros((2, lasts.size))
        for own_excess, own_loss in zip(_sums(excesses[order], lasts), _sums(values[order], lasts), strict=True):
            least = (own_excess := own_excess.round(6)).min(axis=1)
            excess += least
            loss += np.where(own_excess == least[:, None], own_loss, np.inf).min(axis=1)
        below, above = _sums(weights[order], lasts)
        contrast = _sums(badness[order], lasts)[0] ** 2 * (1 / below + 1 / above)
        for at in {*np.lexsort((loss, excess.round(6)))[:3].tolist(), int(contrast.argmax())}:
            estimate = round(excess[at] + _surcharge(losses, axis), 6), loss[at]
            yield _Halving(axis, along[lasts[at] + 1], estimate, contrast[at])


def _is_wide(sizes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether the points up to each row spread along two axes."""
    spread = np.maximum.accumulate(sizes) > np.minimum.accumulate(sizes) * NEAR
    return np.asarray(spread.sum(axis=1) >= 2)


def _sums(terms: NDArray[np.float64], lasts: NDArray[np.intp]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Up to each of these rows, and after it."""
    return np.cumsum(terms, axis=0)[lasts], np.cumsum(terms[::-1], axis=0)[::-1][lasts + 1]
