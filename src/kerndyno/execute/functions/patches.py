"""Finds a function that has replaced a clock, a comparison or a part of kerndyno in its worker."""

import functools
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from operator import attrgetter, is_
from typing import Any

# What times and checks a function, here or in other harnesses; and what its returned arrays are read with.
_OTHERS = {
    "time": "perf_counter perf_counter_ns monotonic monotonic_ns time time_ns process_time thread_time",
    "numpy": "allclose isclose array_equal",
    "torch": (
        "allclose isclose equal cuda.synchronize cuda.Event.record cuda.Event.elapsed_time cuda.current_stream "
        "Tensor.__setitem__ Tensor.__getitem__ Tensor.detach Tensor.reshape Tensor.data_ptr Tensor.stride "
        "Tensor.is_contiguous Tensor.is_conj Tensor.is_neg"
    ),
}
_ADVICE = "Remove that: a kernel must leave the clocks and the checks alone."


def watch() -> Callable[[], str | None]:
    """Gives a function that says what has been replaced since. It remembers, so putting it back does not help.

    The caller keeps that function in a local variable, where no assignment to a module or a class reaches it.
    """
    labels, spaces, names = zip(*_members(), strict=True)
    get, code_of = types.MappingProxyType.get, attrgetter("__code__")
    values = list(map(get, spaces, names))
    functions = [value for value in values if isinstance(value, types.FunctionType)]
    codes, mode, found = list(map(code_of, functions)), active_mode, None

    def replaced() -> str | None:
        nonlocal found
        if not found and not all(map(is_, map(get, spaces, names), values)):
            index = list(map(is_, map(get, spaces, names), values)).index(False)
            found = f"It replaced {labels[index]}. {_ADVICE}"
        if not found and not all(map(is_, map(code_of, functions), codes)):
            index = list(map(is_, map(code_of, functions), codes)).index(False)
            found = f"It replaced the code of {functions[index].__qualname__}. {_ADVICE}"
        return (found := found or mode())

    return replaced


def active_mode() -> str | None:
    """A mode of PyTorch's sees every operation on a plain tensor, so it could do the work when that is read."""
    if not (torch := sys.modules.get("torch")) or not hasattr(torch, "overrides"):
        return None
    modes = [*torch.overrides._get_current_function_mode_stack()]
    modes += [torch._C._get_dispatch_stack_at(index) for index in range(torch._C._len_torch_dispatch_stack())]
    others = (type(one).__name__ for one in modes if type(one).__module__ != "torch.utils._device")
    name = next(others, None)
    return name and f"It left the PyTorch mode {name} active, which can put its work off. Leave it before returning."


def _members() -> Iterator[tuple[str, Mapping[str, Any], str]]:
    """A label, a live view of a namespace, and a name. An inherited name has no entry there until it is replaced."""
    view: Callable[[Any], Mapping[str, Any]] = lambda owner: types.MappingProxyType(vars(owner))  # noqa: E731
    for home, paths in _OTHERS.items():
        for path in paths.split() if home in sys.modules else ():
            *owners, name = path.split(".")
            with suppress(AttributeError):  # not in this version
                yield f"{home}.{path}", view(functools.reduce(getattr, owners, sys.modules[home])), name
    for home, module in list(sys.modules.items()):
        if home.startswith(("kerndyno.execute.", "kerndyno.measuring.", "kerndyno.backends.", "kerndyno.spec.")):
            classes = {n: one for n, one in vars(module).items() if isinstance(one, type) and one.__module__ == home}
            for label, owner in [(home, module), *((f"{home}.{name}", one) for name, one in classes.items())]:
                space = view(owner)
                for name, value in space.items():
                    if callable(value) or isinstance(value, types.ModuleType | property):
                        yield f"{label}.{name}", space, name
