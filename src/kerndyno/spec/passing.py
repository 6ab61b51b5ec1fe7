"""How a kernel takes the problem's arguments: in which order, within which structs, and with what local memory."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kerndyno.spec.arguments import BufferArgument, as_scalar
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error
from kerndyno.spec.expressions import Expression
from kerndyno.spec.values import require_identifier

_ROLE = "The size of a kd.Local"


class Local:
    """An OpenCL kernel's pointer to `local` memory. It may stand anywhere in the `args` of a problem, kernel or step.

    Args:
        bytes: Its size for each work-group: a number, an expression such as "4 * BLOCK", or a callback as for `launch`.
    """

    def __init__(self, bytes: int | str | Callable[..., int]) -> None:
        self.bytes: int | Expression | Callback = (
            Callback(bytes, _ROLE)
            if callable(bytes)
            else Expression(bytes, _ROLE)
            if isinstance(bytes, str)
            else _whole_bytes(bytes)
        )

    def _bytes_for(self, scope: Mapping[str, Any], rest: Collection[str] = ()) -> int:
        if isinstance(self.bytes, Expression):
            self.bytes.require(scope)
            return _whole_bytes(self.bytes(scope))
        return _whole_bytes(self.bytes(scope, rest)) if isinstance(self.bytes, Callback) else self.bytes


class Struct:
    """A struct that a C or C++ function takes by value, reference or pointer. It stands in a kernel's or step's `args`.

    Args:
        *members: In the struct's order: names of arguments, NumPy scalars, and a `Struct` for an inner struct or
            array. A buffer's name gives a pointer to it, and None a null pointer.
    """

    def __init__(self, *members: "str | np.generic | Struct | None") -> None:
        if not members or any(isinstance(member, Local) for member in members):
            raise Error("A kd.Struct has one or more members: names, NumPy scalars or further kd.Structs.")
        self.members = as_passed(members, "a kd.Struct")


# None is a null pointer.
Passed = str | np.generic | Local | Struct | None
# In order, or by the names of a WGSL source's variables.
Passing = Sequence[Passed] | Mapping[str, Passed]


def as_passing(given: object, what: str) -> Passing:
    if not isinstance(given, Mapping):
        return as_passed(given, what)
    for name in given:
        require_identifier(name, f"In {what}, the key")
    return dict(zip(given, as_passed(given.values(), what), strict=True))


def as_passed(given: object, what: str) -> tuple[Passed, ...]:
    """A list of arguments, checked."""
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        raise Error(f"{what[0].upper()}{what[1:]} must be a list, such as ['x', 'y', np.int32(1)], not {given!r}.")
    for item in (given := tuple(given)):
        if isinstance(item, BufferArgument):
            raise Error(f"In {what}, {item!r} has no name. Put it in the problem's `args`, and give its name here.")
    return tuple(a if isinstance(a, str | Local | Struct | None) else as_scalar(a, f"An item of {what}") for a in given)


def _whole_bytes(value: Any) -> int:
    try:
        if (whole := operator.index(value)) >= 0:
            return whole
    except TypeError:
        pass
    raise Error(f"{_ROLE} is a whole number of bytes, 0 or more, not {value!r}.")
