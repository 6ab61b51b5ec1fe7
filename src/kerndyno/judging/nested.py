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
        return value._make(members) if hasattr(value, "_make") else type(value)(members)
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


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
