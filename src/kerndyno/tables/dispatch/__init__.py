"""`kd.dispatcher`: a problem's tuned kernel, as a callable on the user's own arrays."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from kerndyno.spec.errors import Error
from kerndyno.spec.targets import Target, load_problems
from kerndyno.tables.dispatch.arguments import DISPATCHERS, LIBRARIES
from kerndyno.tables.dispatch.binding import Binder
from kerndyno.tables.table import Table

_REMEMBERED_CALLS = 4096
_numbers = itertools.count()


def dispatcher(problem: Target, table: Table | str | os.PathLike[str]) -> Callable[..., None]:
    """Make a function that runs the table's choice on your own NumPy, PyTorch or CuPy arrays.

    The function takes the problem's arguments, in order or by name, and writes the outputs in place. It reads each
    axis from the arrays' shapes and types or from a scalar, and takes any other axis by name. Each config is compiled
    once. On a GPU it launches on the current stream and does not wait. Sizes that the table does not serve raise
    `Error`. It works under `torch.compile`, in a CUDA graph's capture and from any thread.

    Args:
        problem: A `Problem`, a problem file or a built-in's name. It must give one problem that the table holds.
        table: A `Table`, or the path of its JSON form.
    """
    table = table if isinstance(table, Table) else Table.load(table)
    found = load_problems(problem)
    if len(chosen := [one for one in found if one.name in table.problems]) != 1:
        raise Error(
            f"Pass one problem that the table has choices for. It has {', '.join(table.problems) or 'none'}, "
            f"and was given with {', '.join(one.name for one in found)}."
        )
    return Dispatcher(Binder(chosen[0], table))


class _Known(threading.local):
    """Each thread has its own, because a launch's arguments are written in place."""

    def __init__(self) -> None:
        self.calls: dict[tuple[Any, ...], Callable[[Sequence[Any]], None]] = {}


class Dispatcher:
    """The first call with some shapes and types is planned in full, and the later ones are a look-up and a launch."""

    def __init__(self, binder: Binder) -> None:
        self._binder, self._known = binder, _Known()
        self._names, self._deciding = binder.signature.names, binder.deciding
        self._outputs, self._name = binder.signature.outputs, f"{binder.problem.name} {next(_numbers)}"
        DISPATCHERS[self._name] = self

    def __call__(self, /, *args: Any, **named: Any) -> None:
        names, values = (*self._names[: len(args)], *named), (*args, *named.values())
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            from kerndyno.tables.dispatch import traced

            return traced.call(self._name, self._outputs, dict(zip(names, values, strict=True)))
        deciding, calls = self._deciding, self._known.calls
        try:
            key = (
                names,
                *[
                    library.describe(value)
                    if (library := LIBRARIES.get(type(value)))
                    else value
                    if name in deciding
                    else None
                    for name, value in zip(names, values, strict=True)
                ],
            )
            call = calls.get(key)
        except (TypeError, ValueError):  # a value that cannot be hashed, or too many: `bind` says which
            key, call = (), None
        if call is None:
            call, cacheable = self._binder.bind(names, values)
            if len(calls) >= _REMEMBERED_CALLS:
                calls.clear()
            if key and cacheable:
                calls[key] = call
        call(values)

    def __repr__(self) -> str:
        return f"Dispatcher({self._binder.problem.name}({', '.join(self._names)}))"
