"""One config's time at any shape, learnt from its times at a few.

A tiled kernel's time is a staircase: it rises with each wave of blocks, and each step is as high as a block is long.
A tree needs thousands of points to find those steps, and this formula needs about a hundred. A kernel's tiles are its
own secret, so the times choose among the usual ones. What the formula misses is left to a Gaussian process.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from kerndyno.tables.quantities import Quantity

_TILES, _SPLITS = (16, 32, 64, 128, 256), (1, 2, 4, 8, 16)
_SLICES = (1, 16, 32)
_RESIDENT = (1, 2, 3, 4, 6, 8)  # blocks on a multiprocessor at once
_DOUBT_OF_A_GUESS = 1.3  # how much better a number must fit that is not among the config's own
_RIDGE = 1e-6
_LENGTH, _NOISE = 3.0, 0.2  # in the log of a size; as a share of the variance
Matrix = NDArray[np.float64]
Sizes = Mapping[str, Matrix]
"""Each axis's size at a number of points."""


class CostModel:
    """`values` are the config's own integers, which may be the lengths of its tiles, or the blocks that share one."""

    def __init__(self, sizes: Sizes, times: Matrix, values: Collection[int], multiprocessors: int) -> None:
        self._multiprocessors = multiprocessors
        tilings, splits = _tilings(list(sizes), values), sorted({*_SPLITS, *(one for one in values if one <= 64)})
        extents = np.array([_extents(tiles, sizes) for tiles in tilings]).transpose(1, 0, 2)
        sharings = list(product(splits, _SLICES))
        misfits = np.array([_misfits(self._waves(extents, *one, [1]) / times[:, None]) for one in sharings])
        guesses = np.add.outer(
            [int(split not in (1, *values)) for split, _ in sharings],
            [sum(tile not in values for _, tile in tiles.factors) for tiles in tilings],
        )
        sharing, tiling = np.unravel_index(np.argmin(misfits * _DOUBT_OF_A_GUESS**guesses), misfits.shape)
        self.tiles, self._sharing = tilings[tiling], sharings[sharing]
        terms, self._known = self._terms(sizes), self._places(sizes)
        self._weights = _non_negative(terms / times[:, None])
        correlation = _correlation(self._known, self._known) + _NOISE * np.eye(len(times))
        self._corrections = np.linalg.solve(correlation, np.log(times / (terms @ self._weights)))

    def log_times(self, sizes: Sizes) -> Matrix:
        corrections = _correlation(self._places(sizes), self._known) @ self._corrections
        return np.asarray(np.log(self._terms(sizes) @ self._weights) + corrections)

    def _waves(self, extents: Matrix, split: int, grain: int, resident: Sequence[int]) -> Matrix:
        """The terms, along a new last axis, if up to `split` blocks share a tile in whole slices of the length `grain`.

        A block has a fixed cost and one for each slice, and each writes its tile.
        """
        tiles, area, length = extents
        slices = np.ceil(length / (split * grain))
        parts = np.ceil(length / (slices * grain))
        waves = (np.ceil(tiles * parts / (self._multiprocessors * at_once)) for at_once in resident)
        counts = [np.ones_like(tiles), tiles * parts, *waves]
        return np.stack([*counts, *(count * slices for count in counts), area * parts], axis=-1)

    def _terms(self, sizes: Sizes) -> Matrix:
        """With the products of the axes, which stand for the data that it moves."""
        waves = self._waves(_extents(self.tiles, sizes), *self._sharing, _RESIDENT)
        groups = (group for axes in (1, 2, 3) for group in combinations(sizes.values(), axes))
        return np.column_stack([waves, *map(_product, groups)])

    def _places(self, sizes: Sizes) -> Matrix:
        return np.asarray(np.log(np.column_stack([*sizes.values(), _extents(self.tiles, sizes)[0]])) / _LENGTH)


def _tilings(names: Sequence[str], values: Collection[int]) -> list[Quantity]:
    lengths = sorted({*_TILES, *(value for value in values if value >= 8)})
    pairs = product(combinations(names, 2), product(lengths, repeat=2))
    return [
        *(Quantity(((name, tile),)) for name in names for tile in (1, *lengths)),
        *(Quantity(tuple(zip(pair, tile, strict=True))) for pair, tile in pairs),
    ]


def _extents(tiles: Quantity, sizes: Sizes) -> Matrix:
    """Three rows: how many tiles there are, the area that they cover, and how far each reaches along the other axes."""
    count, tiled = _product([np.ceil(sizes[name] / tile) for name, tile in tiles.factors]), tiles.axes
    length = _product([np.ones_like(count), *(own for name, own in sizes.items() if name not in tiled)])
    return np.array([count, _product([sizes[name] for name in tiled]), length])


def _product(factors: Sequence[Matrix]) -> Matrix:
    return reduce(np.multiply, factors)


def _misfits(terms: Matrix) -> Matrix:
    """For each set of terms, how far from 1 their best sum is."""
    terms = terms / np.linalg.norm(terms, axis=1, keepdims=True)
    gram = terms.transpose(0, 2, 1) @ terms + _RIDGE * np.eye(terms.shape[2])
    return np.asarray(np.abs(terms @ np.linalg.solve(gram, terms.sum(axis=1)[..., None]) - 1).sum(axis=(1, 2)))


def _non_negative(terms: Matrix) -> Matrix:
    """The weights with which the terms sum most nearly to 1. None is negative, so no time is, at any size."""
    scales = np.linalg.norm(terms, axis=0)
    gram, target = (terms / scales).T @ (terms / scales) + _RIDGE * np.eye(len(scales)), (terms / scales).sum(axis=0)
    used = np.ones(len(scales), bool)
    while True:
        weights = np.zeros(len(scales))
        weights[used] = np.linalg.solve(gram[used][:, used], target[used])
        if weights.min() >= 0:
            return np.asarray(weights / scales)
        used[weights.argmin()] = False


def _correlation(a: Matrix, b: Matrix) -> Matrix:
    """Matern 3/2."""
    distance = np.sqrt(3 * np.maximum((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T, 0))
    return np.asarray((1 + distance) * np.exp(-distance))
