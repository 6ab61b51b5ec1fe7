"""What a callback gets for a buffer whose values are not at hand."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec.dtypes import Array


class LazyArray(NDArrayOperatorsMixin):
    """An array that knows its shape and type, and is made only when more is asked of it."""

    def __init__(self, plan: BufferPlan, values: Callable[[], Array]) -> None:
        self.shape, self.dtype, self.ndim, self.size = plan.shape, plan.dtype, len(plan.shape), math.prod(plan.shape)
        self.itemsize, self.nbytes, self._values = plan.dtype.itemsize, self.size * plan.dtype.itemsize, values

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(x._values() if isinstance(x, LazyArray) else x for x in inputs), **options)

    def __getitem__(self, index: Any) -> Any:
        return self._values()[index]

    def __bool__(self) -> bool:
        return bool(self._values())

    def __int__(self) -> int:
        return int(self._values())

    def __float__(self) -> float:
        return float(self._values())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._values(), name)
