"""Fitting a tree to so many points that none needs to be doubted, and that they fix every bound."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kerndyno.tables.sweep.cost_model import Matrix
from kerndyno.tables.sweep.fitting import FAILED, Cut, Fit, Losses, segment_of

_DEEPEST = 16
# What a leaf, and what a config, must take off the mean loss, as shares of the tolerance. Each choice must be checked.
_LEAF_SAVING, _CHOICE_SAVING, _LEAST_TOLERANCE = 1 / 500, 1 / 50, 0.005
_PENALTY = 3.0
_SOFTNESS = 0.1  # a candidate with this loss still counts for about a third of a winner
Indices = NDArray[np.intp]


def fit_densely(losses: Losses, tolerance: float) -> Fit:
    whole = max(tolerance, _LEAST_TOLERANCE) * losses.weights.sum()
    losses = replace(_with_few_choices(losses, _CHOICE_SAVING * whole), range_cost=_LEAF_SAVING * whole)
    return _grown(losses, np.arange(len(losses.points)), _DEEPEST)[0]


def _grown(losses: Losses, rows: Indices, depth: int) -> tuple[Fit, float]:
    """With its price. A cut may pay only through those below it, so the tree is grown before it is judged."""
    whole, values = segment_of(losses, tuple(rows.tolist())), losses.values[rows]
    # Where a candidate is forbidden, the whole's chain is taken to follow it.
    chain = values[:, whole.chain]
    values = np.where(np.isnan(values), chain[np.arange(len(rows)), np.isnan(chain).argmin(axis=1), None], values)
    weights, price = losses.weights[rows], whole.excess + losses.range_cost
    if not depth or whole.excess - weights @ values.min(axis=1) <= losses.range_cost:
        return whole, price
    if not (cut := _best_cut(losses.coordinates[rows], values, weights)):
        return whole, price
    axis, bound = cut
    is_below = losses.coordinates[rows, axis] < bound
    halves, prices = zip(*(_grown(losses, rows[side], depth - 1) for side in (is_below, ~is_below)), strict=True)
    if sum(prices) >= price:
        return whole, price
    low, high = (half if isinstance(half, Cut) and half.axis == axis else Cut(axis, (half,)) for half in halves)
    return Cut(axis, (*low.parts, *high.parts), (*low.bounds, bound, *high.bounds)), sum(prices)


def _best_cut(coordinates: NDArray[np.int64], values: Matrix, weights: Matrix) -> tuple[int, int] | None:
    """A column of the coordinates, and the first value above the cut.

    Where two configs win by turns, wave after wave, no single cut saves much. So beside what a cut saves, it counts
    how well it gathers the rows that have like winners.
    """
    values = values[:, np.unique([*values.argmin(axis=1), (weights @ values).argmin()])]
    wins = np.exp((values.min(axis=1, keepdims=True) - values) / _SOFTNESS)
    wins /= wins.sum(axis=1, keepdims=True)
    wins -= np.average(wins, axis=0, weights=weights)
    worth = (weights @ values).min() / max(weights @ (wins**2).sum(axis=1), 1e-12)
    terms = np.column_stack([values, wins, np.ones(len(values))]) * weights[:, None]
    best, least = None, np.inf
    for axis, along in enumerate(coordinates.T):
        order = np.argsort(along, kind="stable")
        if (lasts := np.flatnonzero(np.diff(along[order]))).size:
            sums = np.cumsum(terms[order], axis=0)
            prices = np.zeros(lasts.size)
            for side in (sums[lasts], sums[-1] - sums[lasts]):
                own_losses, own_wins = np.hsplit(side[:, :-1], 2)
                prices += own_losses.min(axis=1) - worth * (own_wins**2).sum(axis=1) / side[:, -1]
            if prices[at := prices.argmin()] < least:
                best, least = (axis, int(along[order[lasts[at]]]) + 1), prices[at]
    return best


def _with_few_choices(losses: Losses, least_saving: float) -> Losses:
    """The candidates that others can all but stand in for are made to look bad."""
    values = np.where(np.isnan(losses.values), FAILED, losses.values)
    kept = np.arange(values.shape[1])
    while len(kept) > 1:
        first, second = np.partition(own := values[:, kept], 1, axis=1)[:, :2].T
        savings = np.bincount(own.argmin(axis=1), losses.weights * (second - first), len(kept))
        if savings.min() >= least_saving:
            break
        kept = np.delete(kept, savings.argmin())
    is_kept = np.isin(np.arange(values.shape[1]), kept)
    return replace(losses, values=np.where(is_kept, losses.values, losses.values + _PENALTY))
