"""`Signature`: how a task's inputs and outputs, in their tuples and dicts, stand to a problem's named arguments."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from kerndyno.execute.functions.calling import WrongResult
from kerndyno.execute.functions.returned import take
from kerndyno.judging import nested, tensors
from kerndyno.spec.errors import Error

_NUMBERS: dict[Any, type[np.generic]] = {
    (bool, np.bool_): np.bool_,
    numbers.Integral: np.int64,
    numbers.Real: np.float64,
    numbers.Complex: np.complex128,
}


@dataclass(frozen=True)
class Signature:
    """The patterns of a case's inputs and outputs, and the shape of each output by its name.

    `numbers` has the type of each output that is no tensor. `views` are those that have to be copied to be outputs.
    """

    inputs: Any
    outputs: Any
    shapes: dict[str, tuple[int, ...]]
    numbers: dict[str, type[np.generic]]
    views: tuple[str, ...]

    def by_name(self, result: Any) -> dict[str, Any]:
        """Raises WrongResult if it is not built like the reference's."""
        outputs: dict[str, Any] = {}
        if misfit := nested.match(self.outputs, result, outputs):
            raise self._wrong(*misfit)
        for name, kind in self.numbers.items():
            if not (own := _number_type(outputs[name])) or not np.can_cast(own, kind):
                raise self._wrong(nested.Named(name), outputs[name])
            outputs[name] = kind(outputs[name])
        return outputs

    def as_tensors(self, result: Any) -> dict[str, Any]:
        as_tensor = import_module("torch").as_tensor
        return {name: as_tensor(one) if name in self.numbers else one for name, one in self.by_name(result).items()}

    def as_result(self, outputs: Mapping[str, Any]) -> Any:
        """The inverse of `as_tensors`."""
        return nested.filled(self.outputs, {n: one.item() if n in self.numbers else one for n, one in outputs.items()})

    def _wrong(self, wanted: Any, value: Any) -> WrongResult:
        if isinstance(wanted, nested.Named):
            kind = self.numbers.get(wanted.name)
            described = _described(kind().item()) if kind else "a tensor"
        else:
            described = _described(wanted)
        return WrongResult(f"It returned {_described(value)}, where the reference returns {described}.")


def signature_of(
    pattern: Any,
    arguments: Mapping[str, Any],
    changed: Collection[str],
    unwritten: Collection[str],
    result: Any,
    types: Sequence[Any],
) -> Signature:
    """An output takes the name of the argument that holds it, or of an unwritten one that could.

    `result` is the reference's on these `arguments`. `types` are those of the outputs in order, if not its own.
    """
    torch = import_module("torch")
    shapes, kinds, views = dict[str, tuple[int, ...]](), dict[str, type[np.generic]](), list[str]()

    def name(value: Any) -> Any:
        chosen = f"output{len(shapes) or ''}"
        if kind := _number_type(value):
            shapes[chosen], kinds[chosen] = (), kind
            return nested.Named(chosen)
        if isinstance(value, None | str | bytes | torch.dtype | torch.device):
            return value
        if not tensors.is_tensor(value):
            raise Error(f"Its reference returns {_described(value)}, which cannot be compared. Return its tensors.")
        dtype = types[len(shapes)] if types else value.dtype
        free = {n: arguments[n] for n in (*sorted(changed), *unwritten) if n not in shapes}
        fitting = [n for n, one in free.items() if (one.numel(), one.dtype) == (value.numel(), dtype)]
        holding = [n for n in fitting if _holds(free[n], value)]
        chosen = next(iter(holding or [n for n in fitting if n in unwritten]), chosen)
        shapes[chosen] = tuple(value.shape)
        if not holding and dtype == value.dtype and _is_refused_as_it_is(value, arguments):
            views.append(chosen)
        return nested.Named(chosen)

    outputs = nested.mapped(name, result)
    if not shapes:
        raise Error("Its reference returns no tensor and no number, so there is nothing to check.")
    return Signature(pattern, outputs, shapes, kinds, tuple(views))


def _holds(argument: Any, value: Any) -> bool:
    is_alike = (argument.shape, argument.stride()) == (value.shape, value.stride())
    return argument.data_ptr() == value.data_ptr() and (
        is_alike or (argument.is_contiguous() and value.is_contiguous())
    )


def _is_refused_as_it_is(value: Any, arguments: Mapping[str, Any]) -> bool:
    """By the worker's own rule, which takes no view in place of an output."""
    arrays = {name: one for name, one in arguments.items() if tensors.is_tensor(one)}
    return bool(take("", value, {**arrays, "": value.new_empty(value.shape)}, list(arrays)))


def _number_type(value: Any) -> type[np.generic] | None:
    return next((kind for family, kind in _NUMBERS.items() if isinstance(value, family)), None)


def _described(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, tuple | list):
        return f"a {'list' if isinstance(value, list) else 'tuple'} of length {len(value)}"
    if isinstance(value, None | str | import_module("torch").dtype):
        return repr(value)
    return "a tensor" if tensors.is_tensor(value) else f"a value of type {type(value).__name__}"
