"""The metric `error`: how far the outputs are from the reference."""

import math

import numpy as np

from kerndyno.measuring.observers.subject import Subject
from kerndyno.spec import dtypes
from kerndyno.spec.dtypes import Array

_CHUNK = 2**15
# Above this, a sum of squares has lost nothing that matters to underflow.
_SMALLEST_SQUARES = 1e-280


def observe(subject: Subject) -> float | None:
    """The largest `relative_error` among the outputs that have a reference."""
    outputs = subject.guarded.outputs()
    errors = [
        relative_error(outputs[name], dtypes.from_bytes(plan.expected, plan.shape, plan.dtype))
        for name in outputs
        if (plan := subject.guarded.buffers[name].plan).expected is not None
    ]
    return max(errors, default=None)


def relative_error(actual: Array, expected: Array) -> float:
    """The norm of the difference over the reference's norm, or alone if that is 0.

    Infinities and NaN are left out where both have the same. Anywhere else, they make the error infinite.
    """
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected, difference, size = actual.ravel(), expected.ravel(), 0.0, 0.0
    for start in range(0, expected.size, _CHUNK):
        got, wanted = (array[start : start + _CHUNK].astype(wide) for array in (actual, expected))
        with np.errstate(all="ignore"):
            norms = _norm(got - wanted), _norm(wanted)
            if not math.isfinite(sum(norms)):
                finite = np.isfinite(wanted) & np.isfinite(got)
                if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
                    return math.inf
                norms = _norm(got[finite] - wanted[finite]), _norm(wanted[finite])
        difference, size = math.hypot(difference, norms[0]), math.hypot(size, norms[1])
    return difference / (size or 1.0)


def _norm(values: Array) -> float:
    """Scaled if the squares leave the range. It avoids BLAS, whose threads would spin beside the next timing."""
    parts = values.view(np.float64)
    if _SMALLEST_SQUARES < (squares := np.einsum("i,i", parts, parts)) < math.inf:
        return math.sqrt(squares)
    largest = float(np.abs(parts).max(initial=0.0))
    return largest and largest * math.sqrt(np.square(parts / largest).sum())
