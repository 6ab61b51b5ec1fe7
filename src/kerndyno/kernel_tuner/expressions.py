"""The strings and functions through which a script's arguments depend on the config."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from kerndyno.kernel_tuner.errors import BadArgument

Config = dict[str, Any]

_GLOBALS = {"ceil": math.ceil, "floor": math.floor, "math": math, "np": np}


@lru_cache(256)
def _compiled(text: str, role: str) -> CodeType:
    try:
        return compile(text.strip(), role, "eval")
    except (SyntaxError, ValueError) as error:
        raise BadArgument(f"{role} {text!r} is not an expression ({error}). Use Python's syntax.") from None


def evaluate(given: Any, config: Mapping[str, Any], role: str) -> Any:
    """A string is the script's own Python, as in Kernel Tuner, so it may do more than a `kd.Kernel`'s expressions."""
    if not isinstance(given, str):
        return given(dict(config)) if callable(given) else given
    code = _compiled(given, role)
    try:
        return eval(code, {**_GLOBALS, **config})
    except Exception as error:
        values = ", ".join(f"{name}={config[name]!r}" for name in names_in(given) if name in config)
        raise BadArgument(f"{role} {given!r} fails{f' with {values}' * bool(values)}: {error}. Correct it.") from error


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w+", text)))


def with_values(text: str, config: Config) -> str:
    """With each parameter's value in place of its name."""
    return re.sub(r"\w+", lambda word: str(config.get(word[0], word[0])), text)
