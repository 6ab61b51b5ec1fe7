"""A dispatcher's call as a PyTorch operator, so that `torch.compile` keeps it in one graph."""

import ast
import functools
from collections.abc import Collection, Mapping
from typing import Any

import torch

from kerndyno.tables.dispatch.arguments import DISPATCHERS

_library = torch.library.Library("kerndyno", "FRAGMENT")
_library.define("dispatch(Tensor(a!)[] written, Tensor[] read, SymInt[] sizes, str call) -> ()")
_library.impl("dispatch", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("kerndyno::dispatch", lambda *_: None, lib=_library)


def call(dispatcher: str, outputs: Collection[str], given: Mapping[str, Any]) -> None:
    """PyTorch traces this function. Any value but a tensor or an integer is a constant of the graph."""
    tensors = [name for name, value in given.items() if isinstance(value, torch.Tensor)]
    written, read = [name for name in tensors if name in outputs], [name for name in tensors if name not in outputs]
    sizes = [name for name, value in given.items() if isinstance(value, int) and not isinstance(value, bool)]
    others = [name for name in given if name not in tensors and name not in sizes]
    floats = [name for name in others if isinstance(given[name], float)]
    # A float that changes from call to call must not make a new graph each time.
    boxed = [torch.ones((), dtype=torch.float64, device="cpu") * given[name] for name in floats]
    constants = tuple((name, given[name]) for name in others if name not in floats)
    text = _describe(dispatcher, (*written, *read, *floats, *sizes), tuple(floats), constants)
    operands = [given[name] for name in written], [given[name] for name in read] + boxed, [given[n] for n in sizes]
    with torch.no_grad():
        torch.ops.kerndyno.dispatch(*operands, text)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _describe(dispatcher: str, names: Any, floats: Any, constants: Any) -> str:
    plain = {name: str(one).removeprefix("torch.") if isinstance(one, torch.dtype) else one for name, one in constants}
    return repr((dispatcher, names, floats, plain))


def _run(written: list[Any], read: list[Any], sizes: list[int], text: str) -> None:
    dispatcher, names, floats, constants = _parse(text)
    given = dict(zip(names, (*written, *read, *sizes), strict=True))
    DISPATCHERS[dispatcher](**given | {name: given[name].item() for name in floats}, **constants)


_parse = functools.cache(ast.literal_eval)
_library.impl("dispatch", _run, "CompositeExplicitAutograd")
