"""A task's inputs and outputs are tensors and numbers inside tuples, lists and dicts. A problem's have names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kerndyno.spec.frameworks import framework_of


@dataclass(frozen=True)
class Named:
    """Stands in a pattern for the value of this name."""

    name: str


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mapped(change, one) for key, one in value.items()}
    if isinstance(value, tuple | list):
        members = [mapped(change, one) for one in value]
        if type(value).__name__ == "Size":  # PyTorch's holds only integers
            return tuple(members)
        return value._make(members) if hasattr(value, "_make") else type(value)(members)
    return change(value)


def match(pattern: Any, value: Any, found: dict[str, Any]) -> tuple[Any, Any] | None:
    """Puts the parts of `value` into `found` by their names. Gives the first part of each that differs, if any."""
    if type(pattern) is Named:
        found[pattern.name] = value
        return None
    if isinstance(pattern, tuple | list):
        fits, keys = isinstance(value, tuple | list) and len(value) == len(pattern), range(len(pattern))
    elif isinstance(pattern, dict):
        fits, keys = isinstance(value, Mapping) and value.keys() == pattern.keys(), pattern  # type: ignore[assignment]
    else:
        fits, keys = type(value) is type(pattern) and value == pattern, range(0)
    if not fits:
        return pattern, value
    for key in keys:
        if misfit := match(pattern[key], value[key], found):
            return misfit
    return None


def taken_apart(value: Any, prefix: str) -> tuple[Any, dict[str, Any]]:
    """Its pattern, and its tensors and numbers by name."""
    values: dict[str, Any] = {}

    def name(one: Any) -> Any:
        if framework_of(one) != "torch" and type(one) not in (int, float):
            return one
        values[key := f"{prefix}{len(values)}"] = one
        return Named(key)

    return mapped(name, value), values


def filled(pattern: Any, values: Mapping[str, Any]) -> Any:
    return mapped(lambda one: values[one.name] if isinstance(one, Named) else one, pattern)
