"""How far an output may be from its reference, and comparing the two on the host."""

import numpy as np

from kerndyno.backends.protocol import Mismatches
from kerndyno.spec.dtypes import Array, DType

# For each type: the default relative tolerance, and its smallest step. Narrow types get one to four units in the
# last place. Wide ones get room for a long sum in another order.
_FLOATS = {
    "float64": (1e-11, 2.0**-1074),
    "complex128": (1e-11, 2.0**-1074),
    "float32": (1e-4, 2.0**-149),
    "complex64": (1e-4, 2.0**-149),
    "float16": (4e-3, 2.0**-24),
    "bfloat16": (2e-2, 2.0**-133),
    "float8_e4m3fn": (0.125, 2.0**-9),
    "float8_e5m2": (0.25, 2.0**-16),
}
_CHUNK = 2**16


def tolerance(expected: Array, rtol: float | None, atol: float | None) -> tuple[float, float]:
    """The (rtol, atol) for an output; either may be given.

    The default `atol` is `rtol` of the output's typical size: room for values that cancel to near zero, at any scale.
    Typical is the median, which a few huge values, such as a mask's, do not move.
    """
    default_rtol, step = _FLOATS.get(expected.dtype.name, (0.0, 0.0))
    # An 8-bit result is rounded coarsely, but it is computed in a wider type, and cancels no worse than that.
    share = min(default_rtol, _FLOATS["bfloat16"][0]) if rtol is None else rtol
    rtol = default_rtol if rtol is None else rtol
    if atol is None:
        atol = max(share * _typical_size(expected.reshape(-1)), step) if rtol and step else 0.0
    return rtol, atol


def _typical_size(flat: Array) -> float:
    sample = flat if flat.size <= _CHUNK else flat[np.random.default_rng(0).integers(flat.size, size=_CHUNK)]
    sizes = np.abs(_widened(sample))
    # Beyond the square root of the range, values are sentinels such as -1e30, unless there is nothing else.
    usual = sizes[(sizes > 0) & (sizes < (1e150 if flat.dtype.name in ("float64", "complex128") else 1e19))]
    return float(np.median(usual)) if usual.size else 0.0


def _widened(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def leaves(array: Array) -> list[Array]:
    """An array of records, field by field; any other array, alone."""
    return [leaf for name in array.dtype.names for leaf in leaves(array[name])] if array.dtype.names else [array]


def find_mismatches(actual: Array, expected: Array, rtol: float | None, atol: float | None) -> Mismatches:
    """Over flat arrays, by the rule of `Comparison`. Each field of a record has its own default tolerance."""
    limits = [tolerance(leaf, rtol, atol) for leaf in leaves(expected)]
    count, first = 0, -1
    for start in range(0, len(expected), _CHUNK):
        parts = leaves(actual[start : start + _CHUNK]), leaves(expected[start : start + _CHUNK])
        masks = [_differs(a, e, *limit) for a, e, limit in zip(*parts, limits, strict=True)]
        bad = np.flatnonzero(np.any([mask.reshape(len(mask), -1).any(axis=1) for mask in masks], axis=0))
        if bad.size and not count:
            first = start + int(bad[0])
        count += bad.size
    return Mismatches(count, first)


def _differs(actual: Array, expected: Array, rtol: float, atol: float) -> Array:
    if not is_float(expected.dtype) and not rtol and not atol:
        # As bytes for bool, where NumPy would take poison for True.
        bits = np.uint8 if expected.dtype.kind == "b" else expected.dtype
        return np.asarray(actual.view(bits) != expected.view(bits))
    a, e = _widened(actual), _widened(expected)
    with np.errstate(invalid="ignore", over="ignore"):
        close = np.isfinite(e) & np.isfinite(a) & (np.abs(a - e) <= atol + rtol * np.abs(e))
        return np.asarray(~(close | (a == e) | (np.isnan(a) & np.isnan(e))))


def is_float(dtype: DType) -> bool:
    return dtype.name in _FLOATS
