"""The values of axes and parameters, and how people write them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from kerndyno.spec.errors import Error

Case = dict[str, Any]
Config = dict[str, Any]

_UNITS = {"G": 2**30, "M": 2**20, "K": 2**10}


def plain(value: Any, what: str) -> Any:
    """A value as results files keep it: a number, a string, None, or a tuple of them. A type becomes its name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, tuple | list):
        return tuple(plain(item, what) for item in value)
    if not isinstance(value, int | float | str | None) or (isinstance(value, float) and not math.isfinite(value)):
        raise Error(f"{what} has the value {value!r}. Use finite numbers, strings, booleans or tuples of them.")
    return value


def distinct(values: Any, what: str) -> tuple[Any, ...]:
    """The values to try, in order and without repeats."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise Error(f"{what} needs a list of values. Write [{values!r}] for a single one.")
    listed = [plain(value, what) for value in values]
    if not listed:
        raise Error(f"{what} has no values, so there is nothing to run. Give it at least one.")
    return tuple(dict.fromkeys(sorted(listed, key=str) if isinstance(values, set | frozenset) else listed))


def named(given: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise Error(f"{what} must be a dict that maps each name to its value or values, not {given!r}.")
    return given or {}


def require_identifier(name: Any, what: str) -> None:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise Error(f"{what} {name!r} must be a name: ASCII letters, digits and underscores.")


def format_value(value: Any) -> str:
    """A value as people write it: 4096 is 4K."""
    if type(value) is int and value:
        for unit, size in _UNITS.items():
            if value % size == 0:
                return f"{value // size}{unit}"
    return str(value)


def format_case(case: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={format_value(value)}" for name, value in case.items())


def format_config(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())


def parse_value(text: str) -> Any:
    """The inverse of `format_value`, for the command line. Text that is no number or boolean stays text."""
    text = text.strip()
    if sized := re.fullmatch(r"(-?\d+(?:\.\d+)?)([KMG])", text, re.IGNORECASE):
        size = Decimal(sized[1]) * _UNITS[sized[2].upper()]
        return int(size) if size == int(size) else float(size)
    if re.fullmatch(r"-?\d+(_\d+)*", text):
        return int(text)
    if re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text, re.IGNORECASE):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def as_one_of(given: Any, known: Sequence[Any]) -> Any:
    """A value meant for an axis or parameter that has the `known` values. Text is read unless they are all text."""
    if not isinstance(given, str) or all(isinstance(value, str) for value in known):
        return given
    return next((value for value in known if str(value) == given), parse_value(given))
