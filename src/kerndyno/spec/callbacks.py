"""Users' callbacks, which get what they name."""

import inspect
import math
import numbers
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any

from kerndyno.spec.errors import Error, OutOfMemory, suggest


class Callback:
    """A function, called with the values that its parameters name. `role` says which one it is, for messages."""

    def __init__(self, function: Callable[..., Any], role: str) -> None:
        self.function, self.role = function, role
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            raise Error(f"{role} must be a function with named parameters, not {function!r}.") from None
        if any(p.kind is p.POSITIONAL_ONLY for p in parameters):
            raise Error(f"{role} takes its values by position. Wrap it in a lambda that names them.")
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.names = tuple(p.name for p in named)
        self.required = tuple(p.name for p in named if p.default is p.empty)
        self.takes_rest = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def require(self, known: Collection[str]) -> None:
        """Fail now if the callback names something that it will not be given."""
        for name in self.required:
            if name not in known:
                raise Error(f"{self.role} names {name!r}, which it cannot be given. {suggest(name, known)}")

    def arguments(self, scope: Mapping[str, Any], rest: Collection[str]) -> dict[str, Any]:
        """The values from `scope` that it names. `**kwargs` gets the names in `rest`."""
        self.require(scope)
        wanted = (*self.names, *rest) if self.takes_rest else self.names
        return {name: scope[name] for name in wanted if name in scope}

    def __call__(self, scope: Mapping[str, Any], rest: Collection[str] = ()) -> Any:
        arguments = self.arguments(scope, rest)
        try:
            return self.function(**arguments)
        except Exception as error:
            given = ", ".join(f"{name}={scope[name]!r}" for name in rest if name in scope)
            who = f"{self.role}{f' (with {given})' if given else ''}"
            if isinstance(error, MemoryError):
                raise OutOfMemory(f"{who} ran out of memory: {error}. Use a smaller case.") from error
            if isinstance(error, Error):
                raise Error(f"In {who}: {error}") from error
            raise Error(f"{who} raised {describe_exception(error)}") from error

    def amount(self, scope: Mapping[str, Any], rest: Collection[str]) -> float | None:
        """Call one that counts work, such as `bytes`."""
        amount = self(scope, rest)
        if amount is not None and not (isinstance(amount, numbers.Real) and 0 <= float(amount) < math.inf):
            raise Error(f"{self.role} gave {amount!r}. It must give a number, 0 or more.")
        return None if amount is None else float(amount)


def describe_exception(error: BaseException) -> str:
    """An exception from the user's code, with the line of that code to look at."""
    frames = traceback.walk_tb(error.__traceback__)
    libraries = ("kerndyno", "numpy", "torch", "triton", "cupy", "runpy", "importlib")
    theirs = [(f, n) for f, n in frames if str(f.f_globals.get("__name__")).partition(".")[0] not in libraries]
    text = f"{type(error).__name__}: {error}"
    return f"{text}\nFix line {theirs[-1][1]} of {theirs[-1][0].f_code.co_filename}." if theirs else text
