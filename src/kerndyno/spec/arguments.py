"""The buffers and scalars that a kernel takes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kerndyno.spec import dtypes, frameworks, layouts
from kerndyno.spec.errors import Error

Shape = int | Sequence[int]


def as_shape(shape: Shape) -> tuple[int, ...]:
    sizes: Sequence[Any] = shape if isinstance(shape, Sequence) else (shape,)
    try:
        whole = tuple(operator.index(size) for size in sizes)
    except TypeError:
        raise Error(f"A shape is an integer or a tuple of integers, not {repr(shape)[:60]}. Divide with //.") from None
    if any(size < 0 for size in whole):
        raise Error(f"The shape {whole} has a negative size. Check how it is computed.")
    return whole


def as_scalar(value: object, what: str) -> np.generic:
    """A value that a kernel takes by value. It must carry its own type."""
    if isinstance(value, bool):
        return np.bool_(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.generic):
        dtypes.resolve(value.dtype)
        return value
    if isinstance(value, int | float):
        example = "np.int32" if isinstance(value, int) else "np.float32"
        raise Error(
            f"{what} is a Python {type(value).__name__}, which has no fixed width. "
            f"Give it the kernel's type, as in {example}({value!r})."
        )
    raise Error(f"{what} is of type {type(value).__name__}. Pass a buffer or a NumPy scalar.")


def _tolerance(value: float | None, name: str) -> float | None:
    if value is not None and not (isinstance(value, int | float | np.number) and 0 <= value < math.inf):
        raise Error(f"{name}={value!r} is not a tolerance. Give a finite number that is 0 or more.")
    return None if value is None else float(value)


def _strides(array: Any, dtype: dtypes.DType) -> tuple[int, ...] | None:
    """Four-bit values, and fields of records that lie between whole elements, can only be given row-major."""
    shape, strides = tuple(array.shape), layouts.strides_of(array)
    uneven = frameworks.framework_of(array) != "torch" and any(step % dtype.itemsize for step in array.strides)
    is_row_major = layouts.are_alike(shape, strides, layouts.dense(shape))
    return None if is_row_major or uneven or dtypes.is_packed(dtype) else strides


class BufferArgument:
    """An array in the memory of the device."""

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        self.shape = as_shape(shape)
        self.dtype = dtypes.resolve(dtype)

    @property
    def nbytes(self) -> int:
        return dtypes.stored_bytes(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape}, {str(self.dtype)!r})"


class In(BufferArgument):
    """An array that the kernel reads, and must leave as it is.

    Args:
        array: A NumPy, PyTorch or CuPy array. A source kernel gets it row-major, and a `Function` with its strides.
    """

    def __init__(self, array: ArrayLike) -> None:
        values = frameworks.to_numpy(array)
        super().__init__(values.shape, values.dtype)
        self.array = values.astype(self.dtype, copy=False)
        self.strides = _strides(array if frameworks.framework_of(array) else values, self.dtype)


class InOut(BufferArgument):
    """An array that the kernel changes in place. Every run starts from these values.

    Args:
        array: A NumPy, PyTorch or CuPy array. Your own is never changed.
        rtol, atol: The tolerance, as for `Out`.
    """

    def __init__(self, array: ArrayLike, *, rtol: float | None = None, atol: float | None = None) -> None:
        given = In(array)
        super().__init__(given.shape, given.dtype)
        self.array = given.array
        # Elements that share an address cannot each hold their own result.
        self.strides = None if given.strides and layouts.may_repeat(self.shape, given.strides) else given.strides
        self.rtol, self.atol = _tolerance(rtol, "rtol"), _tolerance(atol, "atol")


class Out(BufferArgument):
    """An array that the kernel must write in full. It starts poisoned.

    Args:
        shape, dtype: As in NumPy. The type may also be PyTorch's.
        rtol: The error allowed, as a share of each value. By default it follows the type's rounding; 0 is equality.
        atol: With this, the whole rule is `abs(actual - expected) <= atol + rtol * abs(expected)`.
    """

    def __init__(self, shape: Shape, dtype: DTypeLike, *, rtol: float | None = None, atol: float | None = None) -> None:
        super().__init__(shape, dtype)
        self.rtol, self.atol = _tolerance(rtol, "rtol"), _tolerance(atol, "atol")


class Return(Out):
    """The value that a C or C++ function returns. It is checked like any output, and takes no parameter's place.

    Args:
        dtype: Its type. A NumPy record stands for a struct.
        rtol, atol: The tolerance, as for `Out`.
    """

    def __init__(self, dtype: DTypeLike, *, rtol: float | None = None, atol: float | None = None) -> None:
        super().__init__((), dtype, rtol=rtol, atol=atol)

    def __repr__(self) -> str:
        return f"Return({str(self.dtype)!r})"


class Scratch(BufferArgument):
    """Working memory, which is never compared. It starts poisoned.

    Args:
        shape, dtype: As in NumPy.
        zero: Whether to clear it before each run. The clearing is part of the time.
    """

    def __init__(self, shape: Shape, dtype: DTypeLike, zero: bool = False) -> None:
        super().__init__(shape, dtype)
        self.zero = zero


Argument = In | InOut | Out | Scratch | np.generic


def as_argument(value: object, what: str) -> Argument:
    if isinstance(value, In | InOut | Out | Scratch):
        return value
    if frameworks.framework_of(value) and getattr(value, "ndim", 0) > 0:
        raise Error(f"{what} is a bare array. Say how the kernel uses it: kd.In(array) or kd.InOut(array).")
    return as_scalar(value, what)
