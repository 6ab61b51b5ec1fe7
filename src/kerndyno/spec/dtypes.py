"""Element types, and how arrays of them lie in a device's memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kerndyno.spec.errors import Error, Unsupported

Array = NDArray[Any]
DType = np.dtype[Any]

FP8 = ("float8_e4m3fn", "float8_e5m2")
FLOATS = ("float64", "float32", "float16", "bfloat16", *FP8)
MANTISSA_BITS = dict(zip(FLOATS, (52, 23, 10, 7, 3, 2), strict=True))
PACKED = ("int4", "uint4")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NAMES = (*FLOATS, *INTEGERS, *PACKED, "bool")
_FROM_ML_DTYPES = ("bfloat16", *FP8, *PACKED)


def resolve(dtype: DTypeLike) -> DType:
    """The NumPy type for a name or type, if devices can hold it."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in _FROM_ML_DTYPES:
        # Importing teaches NumPy these names. It can take most of a second, so only their users pay.
        import ml_dtypes  # noqa: F401
    try:
        resolved = np.dtype(dtype)
    except (TypeError, ValueError):
        raise Error(f"{dtype!r} is not a type. Use one of: {', '.join(NAMES)}.") from None
    if resolved.names:
        for name in resolved.names:
            resolve(resolved[name].base)
    elif resolved.name not in (*NAMES, "complex64", "complex128"):
        raise Unsupported(f"No device can hold the type {resolved}. Use one of: {', '.join(NAMES)}.")
    return resolved if resolved.isnative else resolved.newbyteorder("=")


def is_packed(dtype: DType) -> bool:
    return dtype.name in PACKED


def stored_bytes(shape: tuple[int, ...], dtype: DType) -> int:
    count = math.prod(shape)
    return (count + 1) // 2 if is_packed(dtype) else count * dtype.itemsize


def to_bytes(array: Array) -> Array:
    """The bytes that a device holds for an array: row-major, 4-bit values two to a byte, low half first."""
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if not is_packed(array.dtype):
        return raw
    packed = raw[::2] & 0x0F
    packed[: raw.size // 2] |= raw[1::2] << 4
    return packed


def from_bytes(raw: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """The inverse of `to_bytes`. A view of `raw`, unless the type is packed."""
    if is_packed(dtype):
        raw = np.stack([raw & 0x0F, raw >> 4], axis=-1).reshape(-1)[: math.prod(shape)]
    return raw.view(dtype).reshape(shape)


def as_constant(value: Any) -> Any:
    """A compile-time constant: a NumPy type in any of its forms becomes a dtype, and the rest stays as it is."""
    is_type = isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))
    return resolve(value) if is_type else value


def leaves(array: Array) -> list[Array]:
    """An array of records, field by field; any other array, alone."""
    return [leaf for name in array.dtype.names for leaf in leaves(array[name])] if array.dtype.names else [array]
