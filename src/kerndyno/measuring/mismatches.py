"""Comparing an output with its reference on the host, and saying how they differ."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kerndyno.backends.protocol import Mismatches
from kerndyno.measuring.tolerance import default_rtol, distances, is_float, sizes_of, widened
from kerndyno.spec.dtypes import Array, leaves

_CHUNK = 2**16


def find_mismatches(
    actual: Array, expected: Array, rtol: float, atol: float, margins: Array | None = None
) -> Mismatches:
    """Over flat arrays, by the rule of `BufferCheck`."""
    count, first = 0, -1
    for start, parts in _chunks(actual, expected, margins):
        if all(_is_well_within(a, e, rtol, atol) for a, e, _ in parts):
            continue
        masks = [_differs(a, e, rtol, atol, margin) for a, e, margin in parts]
        bad = np.flatnonzero(np.any([mask.reshape(len(mask), -1).any(axis=1) for mask in masks], axis=0))
        if bad.size and not count:
            first = start + int(bad[0])
        count += bad.size
    return Mismatches(count, first)


@dataclass
class _Worst:
    index: int = -1
    error: float = 0.0
    rtol: float = 0.0
    atol: float = 0.0


def describe_worst(
    actual: Array, expected: Array, rtol: float, atol: float, margins: Array | None, name: Callable[[int], str]
) -> str:
    """The largest error among the mismatches, and the tolerances that would pass them. `name` names a flat index."""
    worst = _Worst(rtol=max(rtol, *(default_rtol(leaf.dtype) for leaf in leaves(expected))))
    for start, parts in _chunks(actual, expected, margins):
        for a, e, margin in parts:
            bad = _differs(a, e, rtol, atol, margin)
            if not (np.isfinite(widened(a[bad])).all() and np.isfinite(widened(e[bad])).all()):
                return "No tolerance would pass a value that differs in being NaN or infinite."
            errors, sizes = distances(*(x.astype("c16" if x.dtype.kind == "c" else "f8") for x in (a, e))), sizes_of(e)
            # An `atol` of the user's replaces the margins, so it has to cover the values that those let pass, too.
            worst.atol = max(worst.atol, float(errors[errors > rtol * sizes].max(initial=0)))
            errors = np.where(bad, errors, 0)
            if errors.max(initial=0) > worst.error:
                worst.error = float(errors.max())
                worst.index = start + int(np.unravel_index(errors.argmax(), a.shape)[0])
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                worst.rtol = max(worst.rtol, float((errors[errors > 0] / sizes[errors > 0]).max(initial=0)))
    if worst.index < 0:
        return ""
    relative = f"rtol={_rounded_up(worst.rtol)} or " if worst.rtol < 1 else ""
    return (
        f"The worst, {name(worst.index)}, is off by {worst.error:.2g}. "
        f"It would pass with {relative}atol={_rounded_up(worst.atol)}."
    )


def _rounded_up(value: float) -> str:
    """To two digits, and past the rounding of the comparison itself."""
    text = f"{value:.2g}"
    if float(text) > value * (1 + 1e-6):
        return text
    return f"{float(text) + 10.0 ** (math.floor(math.log10(value)) - 1):.2g}"


def _chunks(
    actual: Array, expected: Array, margins: Array | None
) -> Iterator[tuple[int, list[tuple[Array, Array, Array | None]]]]:
    for start in range(0, len(expected), _CHUNK):
        part = slice(start, start + _CHUNK)
        fields = leaves(expected[part])
        own = [None] * len(fields) if margins is None else leaves(margins[part])
        yield start, list(zip(leaves(actual[part]), fields, own, strict=True))


def _is_well_within(actual: Array, expected: Array, rtol: float, atol: float) -> bool:
    """Ten times as quick as `_differs`, as it stays in the values' own type. It leaves room for that rounding."""
    if not is_float(expected.dtype):
        return False
    a, e = widened(actual), widened(expected)
    with np.errstate(all="ignore"):
        return bool(((np.abs(a - e) < 0.99 * atol + 0.99 * rtol * np.abs(e)) | (a == e)).all())


def _differs(actual: Array, expected: Array, rtol: float, atol: float, margins: Array | None) -> Array:
    if not is_float(expected.dtype) and not rtol and not atol and (margins is None or not margins.any()):
        # As bytes for bool, where NumPy would take poison for True.
        bits = np.uint8 if expected.dtype.kind == "b" else expected.dtype
        return np.asarray(actual.view(bits) != expected.view(bits))
    with np.errstate(invalid="ignore", over="ignore"):
        a, e = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (actual, expected))
        limits = atol + rtol * np.abs(e)
        if margins is not None:
            limits += widened(margins).real
        close = np.isfinite(e) & np.isfinite(a) & (np.abs(a - e) <= limits)
        return np.asarray(~(close | (a == e) | (np.isnan(a) & np.isnan(e))))
