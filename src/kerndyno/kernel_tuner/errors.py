"""Errors that are both kerndyno's and of the class that a script for Kernel Tuner catches."""

import numbers
import reprlib
from typing import Any

import kerndyno as kd


class BadArgument(kd.Error, ValueError):
    """An argument is wrong, or cannot be honoured."""


class WrongAnswer(kd.Error, RuntimeError):
    """A config failed its verification."""


def unsupported(what: str, advice: str) -> BadArgument:
    return BadArgument(f"{what} is not supported. {advice}")


def require(holds: object, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise BadArgument(f"{name} is {reprlib.repr(value)}. It must be {wanted}.")


def whole(value: Any, name: str, least: int = 0) -> int:
    require(isinstance(value, numbers.Integral) and int(value) >= least, name, value, f"an integer, {least} or more")
    return int(value)


def strings(values: Any, name: str) -> list[str]:
    is_list = isinstance(values, list | tuple | None) and all(isinstance(value, str) for value in values or ())
    require(is_list, name, values, "a list of strings")
    return list(values or ())


def mapping(values: Any, name: str) -> dict[str, Any]:
    is_dict = isinstance(values, dict | None) and all(isinstance(key, str) for key in values or ())
    require(is_dict, name, values, "a dict whose keys are names")
    return dict(values or {})
