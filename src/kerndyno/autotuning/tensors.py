"""The tensors among a kernel's arguments, and what stands for them in another process."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class View:
    """A tensor, as a place in a buffer. The offset is in bytes, and the strides are in elements."""

    buffer: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str


def replaced(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy in which each of that `kind` is changed: in tuples, and as the `base` of a descriptor or a wrapper."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {name: replaced(one, kind, change) for name, one in value.items()}
    if isinstance(value, tuple | list):
        return getattr(type(value), "_make", type(value))([replaced(one, kind, change) for one in value])
    if isinstance(getattr(value, "base", None), kind):
        vars(value := copy.copy(value)).update(replaced(vars(value), kind, change))
    return value
