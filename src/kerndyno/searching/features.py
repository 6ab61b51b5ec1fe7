"""Points as coordinates, such that configs which are close tend to cost alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerndyno.searching.groups import Point

Matrix = NDArray[np.float64]

# Squared distances, in length scales of the model. From a parameter's least value to its greatest is 1.
_OTHER_CHOICE = 0.5
_POWER_OF_TWO = 0.3
_FULL_SCALE_UP_TO = 10  # parameters; with more, distances shrink, or every config would be far from every other
_WIDEST = 64


class Features:
    def __init__(self, params: Sequence[Sequence[Any]]) -> None:
        varying = sum(len(values) > 1 for values in params)
        scale = (_FULL_SCALE_UP_TO / max(varying, _FULL_SCALE_UP_TO)) ** 0.5
        self._tables = [scale * _coordinates(values) for values in params]

    def __call__(self, points: Sequence[Point]) -> Matrix:
        """A row for each point."""
        return np.hstack([table[column] for table, column in zip(self._tables, np.array(points).T, strict=True)])


def _coordinates(values: Sequence[Any]) -> Matrix:
    """A row for each of one parameter's values, which are distinct."""
    count = len(values)
    if count <= 2:
        return np.eye(count)[:, 1:] * float(_OTHER_CHOICE**0.5)
    if all(isinstance(value, int | float) for value in values):
        # Ranks, because people space their lists as the effect grows: evenly, or by doubling.
        columns = [np.argsort(np.argsort(values)) / (count - 1)]
        if all(isinstance(value, int) and value > 0 for value in values):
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
