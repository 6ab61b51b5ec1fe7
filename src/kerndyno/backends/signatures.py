"""Whether arguments fit a kernel's parameters, as far as its compiler has told them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from kerndyno.backends.protocol import Backend, Call, Slot
from kerndyno.spec.dtypes import FLOATS, INTEGERS, Array, DType
from kerndyno.spec.errors import ArgumentMismatch

Kind = Literal["other", "int", "uint", "float", "bfloat"]


@dataclass(frozen=True)
class Parameter:
    """For a pointer, `kind` and `size` are those of what it points to."""

    is_pointer: bool
    kind: Kind
    size: int

    def __str__(self) -> str:
        if self.kind == "other":
            return "a pointer" if self.is_pointer else f"a value of {self.size} bytes"
        return f"{'a pointer to' if self.is_pointer else 'a value of type'} {self.kind}{8 * self.size}"


def parameter_of(is_pointer: bool, type_name: str | None, size: int = 0) -> Parameter:
    """From NumPy's name for a number type. For any other type that is None, and the size must be given."""
    named = re.fullmatch(r"(int|uint|float|bfloat)(\d+)", type_name or "")
    if not named:
        return Parameter(is_pointer, "other", size)
    return Parameter(is_pointer, cast(Kind, named[1]), int(named[2]) // 8)


def require_fit(call: Call, parameters: Sequence[Parameter]) -> None:
    slots = call.slots or ()
    if len(slots) != len(parameters):
        raise mismatch(call, f"it takes {len(parameters)} arguments and was given {len(slots)}")
    for position, parameter in enumerate(parameters):
        require_argument_fit(call, position, parameter)


def require_argument_fit(call: Call, position: int, parameter: Parameter) -> None:
    slot = (call.slots or ())[position]
    fits = _pointer_fits if parameter.is_pointer else _value_fits
    is_null = slot.role == "null"
    if (slot.is_buffer or is_null) != parameter.is_pointer or not (is_null or fits(slot.dtype, parameter)):
        raise mismatch(call, f"{place_of(call, position)} is {parameter}, and was given {describe(slot)}")


def place_of(call: Call, position: int) -> str:
    """Where a slot goes. All the members of a struct share one parameter."""
    *_, slot = slots = (call.slots or ())[: position + 1]
    if slot.role == "returned":
        return "its return value"
    number = len({one.structs[:1] or at for at, one in enumerate(slots) if one.role != "returned"})
    return f"{'a member of ' * bool(slot.structs)}its parameter {number}"


def mismatch(call: Call, cause: str) -> ArgumentMismatch:
    given = ", ".join(describe(slot) for slot in call.slots or ()) or "none"
    opening = "The" if call.file in ("", call.entry) else f"In {call.file}, the"
    return ArgumentMismatch(
        f"{opening} arguments do not fit {call.entry}: {cause}.\nThe arguments, in order: {given}.\n"
        "Change their order or types to match the kernel, or pick them by name with kd.Kernel(args=[...])."
    )


def describe(slot: Slot) -> str:
    """Quoted, since a name such as `a` reads as a word. A slot with no name has a phrase for one."""
    name = repr(slot.name) if slot.name.isidentifier() else slot.name
    if slot.role == "null":
        return "None (null pointer)"
    if slot.role == "local":
        return f"{name} (local memory)"
    kind = "return value" if slot.role == "returned" else "buffer" if slot.is_buffer else "scalar"
    return f"{name} ({'record' if slot.dtype.names else slot.dtype.name} {kind})"


def _value_fits(dtype: DType, parameter: Parameter) -> bool:
    if dtype.itemsize != parameter.size:
        return False
    if parameter.kind in ("int", "uint"):
        # Narrow floats often travel as their bits.
        return dtype.name not in ("float32", "float64")
    return parameter.kind == "other" or dtype.name == f"{parameter.kind}{8 * parameter.size}"


def _pointer_fits(dtype: DType, parameter: Parameter) -> bool:
    """Raw bytes, vectors, structs and floats read as unsigned words are deliberate; the rest are slips."""
    plain = dtype.name in (*FLOATS, *INTEGERS) and dtype.itemsize > 1
    if not plain or parameter.kind == "other" or parameter.size == 1:
        return True
    if parameter.kind in ("float", "bfloat"):
        return dtype.name == f"{parameter.kind}{8 * parameter.size}"
    if dtype.name in INTEGERS:
        return dtype.itemsize == parameter.size
    return parameter.kind == "uint" or dtype.itemsize == 2


def write_symbol(backend: Backend, module: Any, name: str, data: Array) -> None:
    symbol = backend.symbol(module, name)
    if data.nbytes > symbol.nbytes:
        raise ArgumentMismatch(
            f"The symbol {name} holds {symbol.nbytes} bytes, and was given {data.nbytes}. Check its type."
        )
    backend.write(symbol.part(0, data.nbytes), data)
