"""A Gaussian process over the ranks of costs, and the batch that it expects most from."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerndyno.searching.groups import Point

_NOISE = 0.01  # as a share of the variance
_FLATTENED = 0.25  # the share of worst results whose order is ignored
_TREND_SHARE, _TREND_SCALE = 0.8, 8**0.5  # of the variance; in length scales

# How much of the priors' mean merit is expected to carry over, and the variance of that, around this merit.
_PRIOR_WEIGHT, _PRIOR_VARIANCE, _PRIOR_PIVOT = 1.0, 1.0, 0.8
_DARING = 2.0  # times the variance that the trials show, since those lie close together
_FIRST_VARIANCE = 0.09  # before any trial

# log E[max(z + N(0, 1), 0)] as a table, since NumPy has no erfc.
_Z = np.linspace(-30, 30, 1201)
_LOG_GAIN = np.log([z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _Z])
Matrix = NDArray[np.float64]

# Squared distances, in length scales of the model. From a parameter's least value to its greatest is 1.
_OTHER_CHOICE = 0.8
_POWER_OF_TWO = 0.15
_FULL_SCALE_UP_TO = 10  # parameters; with more, distances shrink, or every config would be far from every other
_WIDEST = 64
_PAIRS, _MOST_PAIRED = 0.5, 10


class Features:
    """Points as coordinates, such that configs which are close tend to cost alike."""

    def __init__(self, params: Sequence[Sequence[Any]]) -> None:
        varying = sum(len(values) > 1 for values in params)
        scale = (_FULL_SCALE_UP_TO / max(varying, _FULL_SCALE_UP_TO)) ** 0.5
        self._tables = [scale * _coordinates(values) for values in params]
        sizes = [at for at, values in enumerate(params) if len(values) > 2 and _are_sizes(values)][:_MOST_PAIRED]
        powers = {at: [value.bit_count() == 1 for value in params[at]] for at in sizes}
        self._powers = {at: np.array(own) for at, own in powers.items() if any(own) and not all(own)}
        self._logs = {at: np.log(np.array(params[at], float)) for at in sizes}

    def powers_of_two(self, points: Sequence[Point]) -> Matrix:
        """How many each point has, among the sizes that can be something else. Hardware favours them."""
        counts = (own[[point[at] for point in points]] for at, own in self._powers.items())
        return sum(counts, np.zeros(len(points)))

    def __call__(self, points: Sequence[Point]) -> Matrix:
        """A row for each point."""
        columns = np.array(points).T
        own = [table[column] for table, column in zip(self._tables, columns, strict=True)]
        # Hardware responds to products and ratios, such as the threads of a block or the tile of a thread.
        weight = (_PAIRS / max(len(self._logs) - 1, 1)) ** 0.5
        paired = [
            ((one[columns[a]] + sign * other[columns[b]]) * weight / (np.ptp(one) + np.ptp(other)))[:, None]
            for (a, one), (b, other) in combinations(self._logs.items(), 2)
            for sign in (1, -1)
        ]
        return np.hstack([*own, *paired])


def _are_sizes(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int) and value > 0 for value in values)


def _coordinates(values: Sequence[Any]) -> Matrix:
    """A row for each of one parameter's values, which are distinct."""
    count = len(values)
    if count <= 2:
        return np.eye(count)[:, 1:] * float(_OTHER_CHOICE**0.5)
    if all(isinstance(value, int | float) for value in values):
        # Ranks, because people space their lists as the effect grows: evenly, or by doubling.
        columns = [np.argsort(np.argsort(values)) / (count - 1)]
        if _are_sizes(values):
            columns.append(np.array([value & (value - 1) == 0 for value in values]) * _POWER_OF_TWO**0.5)
        return np.stack(columns, axis=1)
    if all(isinstance(value, tuple) and len(value) == len(values[0]) for value in values):
        return np.hstack([_of_repeated(items) for items in zip(*values, strict=True)])
    # Choices with no order are equally far apart. Random codes come close to that in fewer columns.
    codes = np.eye(count) if count <= _WIDEST else np.random.default_rng(0).normal(0, _WIDEST**-0.5, (count, _WIDEST))
    return codes * float((_OTHER_CHOICE / 2) ** 0.5)


def _of_repeated(values: Sequence[Any]) -> Matrix:
    rows = {value: row for row, value in enumerate(dict.fromkeys(values))}
    return _coordinates(list(rows))[[rows[value] for value in values]]


def _merits(costs: Matrix) -> Matrix:
    """The squared share of results that each one beats.

    Ranks make the scale, the sign and the outliers of costs irrelevant. The square spreads out the best, which are
    the ones to tell apart.
    """
    ordered = np.sort(costs)
    quantiles = (np.searchsorted(ordered, costs, "left") + np.searchsorted(ordered, costs, "right")) / (2 * len(costs))
    merits: Matrix = np.maximum(1 - quantiles, _FLATTENED) ** 2
    return merits


def predict(known: Matrix, values: Matrix, points: Matrix) -> Matrix:
    """Far from all that are known, it gives their least."""
    weights: Matrix = np.linalg.solve(_correlation(known, known) + _NOISE * np.eye(len(known)), values - values.min())
    predicted: Matrix = values.min() + _correlation(points, known) @ weights
    return predicted


def choose(features: Matrix, priors: Matrix, costs: Matrix, count: int, rng: np.random.Generator) -> list[int]:
    """The places of `count` candidates: the best by prediction, then by expected improvement.

    The rows are those that were tried, which have `costs`, and then the candidates. A failure costs infinity. `priors`
    has a column of merits for each. They add a linear term, so the weight of one that misleads soon falls to nothing.

    Each pick is taken as measured at its predicted merit. That lowers the doubt around it, and so spreads the batch.
    """
    tried, width = len(costs), max(priors.shape[1], 1)
    expected, linear = (
        _PRIOR_WEIGHT * priors.sum(axis=1) / width,
        (priors - _PRIOR_PIVOT) * (_PRIOR_VARIANCE / width) ** 0.5,
    )

    def covariance(others: slice) -> Matrix:
        return np.asarray(_correlation(features, features[others]) + linear @ linear[others].T)

    own, cross = np.vsplit(covariance(slice(tried)), [tried])
    inverse = np.linalg.inv(own + _NOISE * np.eye(tried))
    solved, lead = cross @ inverse, expected[tried:] - expected.max()
    doubt = 1 + (linear[tried:] ** 2).sum(axis=1) - np.einsum("ij,ij->i", solved, cross)
    variance, chance = _FIRST_VARIANCE, 1.0
    if tried:
        merit, worked = _merits(costs), costs < np.inf
        level = inverse.sum(axis=0) @ (merit - expected[:tried]) / inverse.sum()
        surprise = merit - expected[:tried] - level
        variance = _DARING * surprise @ inverse @ surprise / tried + 1e-12
        lead = expected[tried:] + level + solved @ surprise - merit.max()
        chance = np.clip(worked.mean() + solved @ (worked - worked.mean()), 0.01, 1)
    # Symmetric candidates tie. Left to rounding, the pick would differ from one machine to the next.
    bonus = rng.random(len(cross)) * 1e-5
    updates = np.zeros((count, len(cross)))
    picks: list[int] = []
    for update in updates:
        spread = np.sqrt(np.maximum(doubt, 1e-9) * variance)
        # The chance counts twice, because a regression on 0 and 1 is too hopeful far from the trials.
        gain = np.log(spread * chance**2) + np.interp(lead / spread, _Z, _LOG_GAIN)
        pick = int(np.argmax((gain if picks else lead) + bonus))
        picks.append(pick)
        bonus[pick] = -np.inf
        shared = (
            covariance(slice(tried + pick, tried + pick + 1))[tried:, 0]
            - cross @ solved[pick]
            - updates[:, pick] @ updates
        )
        update[:] = shared / math.sqrt(max(doubt[pick], 0) + _NOISE)
        doubt -= update**2
    return picks


def _correlation(a: Matrix, b: Matrix) -> Matrix:
    """A broad trend plus local detail, both Matern 3/2. Fitting the scales to so few trials gained nothing."""
    squared = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    distance = np.sqrt(3 * np.maximum(squared, 0))
    return _TREND_SHARE * _matern(distance / _TREND_SCALE) + (1 - _TREND_SHARE) * _matern(distance)


def _matern(distance: Matrix) -> Matrix:
    return (1 + distance) * np.exp(-distance)
