"""Questions about a task's tensors. Large ones are taken in pieces, as whole ones would take many times the memory."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np

from kerndyno.spec import frameworks

_CHUNK = 2**24


def is_tensor(value: Any) -> bool:
    return frameworks.framework_of(value) == "torch"


def is_float(value: Any) -> bool:
    return is_tensor(value) and bool(value.is_floating_point())


def cloned(value: Any) -> Any:
    return value.clone() if is_tensor(value) else value


def in_float64(value: Any) -> Any:
    return value.to(import_module("torch").float64, copy=True) if is_float(value) else cloned(value)


def same_bytes(one: Any, other: Any) -> bool:
    torch = import_module("torch")
    return bool(torch.equal(*(each.contiguous().reshape(-1).view(torch.uint8) for each in (one, other))))


def mismatch(outputs: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float) -> str | None:
    """By the rule of `torch.allclose`."""
    for name, output in outputs.items():
        is_inexact = output.is_floating_point() or output.is_complex()
        for number, (got, right) in enumerate(zip(_pieces(output), _pieces(expected[name]), strict=True)):
            close = got.isclose(right.to(got.dtype), tolerance, tolerance, True) if is_inexact else got == right
            if not close.all():
                first = int(close.byte().argmin())
                index = ", ".join(map(str, np.unravel_index(number * _CHUNK + first, output.shape or (1,))))
                return f"{name}[{index}] is {got[first].item():.8g}, expected {right[first].item():.8g}."
    return None


def midpoint(tensor: Any) -> float:
    """Halfway between its ends."""
    ends = [end.item() for piece in _pieces(tensor) for end in piece.double().aminmax()]
    return float(min(ends) + max(ends)) / 2


def norm(tensor: Any) -> float:
    """Of its finite values."""
    return math.hypot(*(_sizes(_wide(piece)).norm().item() for piece in _pieces(tensor)))


def distance(one: Any, other: Any) -> float:
    """The norm of their difference, where that is finite."""
    return math.hypot(*(gaps.norm().item() for gaps in _gaps(one, other)))


def with_one_value_of(other: Any, tensor: Any) -> Any:
    """A copy of `tensor` with the value of `other` that is furthest from its own."""
    flat = tensor.reshape(-1).clone()
    if flat.numel():
        found = [(gaps.max().item(), n * _CHUNK + int(gaps.argmax())) for n, gaps in enumerate(_gaps(tensor, other))]
        index = max(found)[1]
        flat[index] = other.reshape(-1)[index]
    return flat.reshape(tensor.shape)


@contextmanager
def marking_unwritten() -> Iterator[None]:
    """Meanwhile, `torch.empty` gives NaN, or the largest integer."""
    torch = import_module("torch")
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def is_unwritten(tensor: Any) -> bool:
    with suppress(TypeError, RuntimeError):  # bool, and types without arithmetic
        marked = tensor.isnan() if is_float(tensor) else tensor == import_module("torch").iinfo(tensor.dtype).max
        return bool(tensor.numel() and marked.all())
    return False


def _pieces(tensor: Any) -> Any:
    return tensor.reshape(-1).split(_CHUNK)


def _wide(tensor: Any) -> Any:
    return tensor.cdouble() if tensor.is_complex() else tensor.double()


def _sizes(tensor: Any) -> Any:
    return tensor.abs().nan_to_num_(0, 0)


def _gaps(one: Any, other: Any) -> Iterator[Any]:
    return (_sizes(_wide(a) - _wide(b)) for a, b in zip(_pieces(one), _pieces(other), strict=True))
