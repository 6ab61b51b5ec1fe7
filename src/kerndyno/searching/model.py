"""A Gaussian process over the ranks of costs, and the batch that it expects most from."""

import math

import numpy as np

from kerndyno.searching.features import Matrix

_NOISE = 0.01  # as a share of the variance
_FLATTENED = 0.25  # the share of worst results whose order is ignored
_TREND_SHARE, _TREND_SCALE = 0.8, 8**0.5  # of the variance; in length scales

# log E[max(z + N(0, 1), 0)] as a table, since NumPy has no erfc.
_Z = np.linspace(-30, 30, 1201)
_LOG_GAIN = np.log([z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _Z])


def _merits(costs: Matrix) -> Matrix:
    """The squared share of results that each one beats.

    Ranks make the scale, the sign and the outliers of costs irrelevant. The square spreads out the best, which are
    the ones to tell apart.
    """
    ordered = np.sort(costs)
    quantiles = (np.searchsorted(ordered, costs, "left") + np.searchsorted(ordered, costs, "right")) / (2 * len(costs))
    merits: Matrix = np.maximum(1 - quantiles, _FLATTENED) ** 2
    return merits


def choose(tried: Matrix, costs: Matrix, candidates: Matrix, count: int, rng: np.random.Generator) -> list[int]:
    """The rows of `count` candidates: the best by prediction, then by expected improvement. A failure costs infinity.

    Each pick is taken as measured at its predicted merit. That lowers the doubt around it, and so spreads the batch.
    """
    merit, worked = _merits(costs), costs < np.inf
    inverse = np.linalg.inv(_correlation(tried, tried) + _NOISE * np.eye(len(tried)))
    level = inverse.sum(axis=0) @ merit / inverse.sum()
    weights = inverse @ (merit - level)
    variance = (merit - level) @ weights / len(tried) + 1e-12
    cross = _correlation(candidates, tried)
    solved = cross @ inverse
    lead = level + cross @ weights - merit.max()
    doubt = 1 - np.einsum("ij,ij->i", solved, cross)
    chance = np.clip(worked.mean() + solved @ (worked - worked.mean()), 0.01, 1)
    # Symmetric candidates tie. Left to rounding, the pick would differ from one machine to the next.
    bonus = rng.random(len(candidates)) * 1e-5
    updates = np.zeros((count, len(candidates)))
    picks: list[int] = []
    for update in updates:
        spread = np.sqrt(np.maximum(doubt, 1e-9) * variance)
        # The chance counts twice, because a regression on 0 and 1 is too hopeful far from the trials.
        gain = np.log(spread * chance**2) + np.interp(lead / spread, _Z, _LOG_GAIN)
        pick = int(np.argmax((gain if picks else lead) + bonus))
        picks.append(pick)
        bonus[pick] = -np.inf
        shared = _correlation(candidates, candidates[[pick]])[:, 0] - cross @ solved[pick] - updates[:, pick] @ updates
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
