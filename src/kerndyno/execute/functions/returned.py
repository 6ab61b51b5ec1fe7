"""What a function may return in place of writing its outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerndyno.spec import frameworks, layouts


def by_output(returned: Any, outputs: Sequence[str]) -> dict[str, Any]:
    """A dict, a tuple of every output in order, or the only one. Anything else, such as a handle, is no output."""
    if type(returned) is dict:
        return returned
    values = returned if isinstance(returned, tuple) else (returned,)
    numeric = all(frameworks.framework_of(value) or isinstance(value, np.generic | float) for value in values)
    return dict(zip(outputs, values, strict=True)) if numeric and len(values) == len(outputs) else {}


def take(name: str, value: Any, arrays: Mapping[str, Any], inputs: Sequence[str]) -> str | None:
    """Copy it into the output `name`, or say why not. The copy is not timed, so it must do none of the work."""
    target = arrays[name]
    if value is target:
        return None
    framework = frameworks.framework_of(target)
    if type(value) in (int, float) or isinstance(value, np.generic):
        if math.prod(target.shape) != 1:
            return f"It returned one number for {name}, which has the shape {tuple(target.shape)}."
        target[...] = value.item() if isinstance(value, np.generic) and framework == "torch" else value
        return None
    # A subclass could put off its work until it is copied.
    if frameworks.framework_of(value, exactly=True) != framework:
        return f"For {name} it returned a {type(value).__name__}, not a plain {framework} array."
    if hidden := hidden_methods(value):
        return f"It returned {name} with a {hidden[0]} of its own, which could put its work off. Return a plain array."
    if str(getattr(value, "device", "")) != str(getattr(target, "device", "")):
        return f"It returned {name} on {value.device}, not on {target.device}."
    if value.dtype != target.dtype or math.prod(value.shape) != math.prod(target.shape):
        return f"It returned {name} as {tuple(value.shape)} {value.dtype}, not {tuple(target.shape)} {target.dtype}."
    if not _holds_its_values(value) or _only_rearranges(value, [arrays[one] for one in inputs]):
        return f"It returned {name} as a view, which leaves the work to whoever reads it. Return a new array."
    start = frameworks.address_of(value)
    for other, array in arrays.items():
        if start in layouts.addresses(array):
            if other == name and _is_the_same_memory(value, target):
                return None
            return f"For {name} it returned a view of {other}, so the work of filling {name} was not timed."
    target[...] = (value.detach() if framework == "torch" else value).reshape(target.shape)
    return None


def hidden_methods(array: Any) -> list[str]:
    """Even a plain tensor can be given attributes, which are then found before its class's."""
    return [name for name in getattr(array, "__dict__", ()) if hasattr(type(array), name)]


def _holds_its_values(array: Any) -> bool:
    """Each at an address of its own, in whatever order."""
    if frameworks.framework_of(array) == "torch" and (
        str(array.layout) != "torch.strided" or array.is_conj() or array.is_neg()
    ):
        return False
    return not layouts.may_repeat(array.shape, layouts.strides_of(array))


def _only_rearranges(array: Any, inputs: Sequence[Any]) -> bool:
    """Whether it is a view, such as a transpose, of a mere copy of an input."""
    base = array._base if frameworks.framework_of(array) == "torch" else array.base
    if frameworks.is_dense(array) or frameworks.framework_of(base) != frameworks.framework_of(array):
        return False
    return any(one.shape == base.shape and one.dtype == base.dtype and bool((one == base).all()) for one in inputs)


def _is_the_same_memory(array: Any, target: Any) -> bool:
    if frameworks.address_of(array) != frameworks.address_of(target):
        return False
    if array.shape != target.shape:
        return frameworks.is_dense(array) and frameworks.is_dense(target)
    return layouts.are_alike(array.shape, layouts.strides_of(array), layouts.strides_of(target))
