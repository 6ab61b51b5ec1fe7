"""A Triton kernel's name, and a digest of its source that no comment, layout or line number changes."""

import ast
import inspect
import textwrap
import types
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from kerndyno.storage.keys import digest

_PLAIN = (int, float, str, tuple)


def layers_of(kernel: Any) -> list[Any]:
    """From the outermost decorator to the `triton.jit` one."""
    return [] if inspect.isfunction(kernel) else [kernel, *layers_of(kernel.fn)]


def name_of(function: types.FunctionType) -> str:
    """A script's kernels go by its file, as they would if it were imported. A factory's go by their constants too."""
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        spec, file = function.__globals__.get("__spec__"), function.__globals__.get("__file__")
        module = spec.name if spec else Path(file).stem if file else module
    held = {name: _constant(value) for name, value in sorted(_nonlocals(function).items())}
    constants = ", ".join(f"{name}={text}" for name, text in held.items() if text)
    return f"{module}.{function.__qualname__.replace('<locals>.', '')}" + f"[{constants}]" * bool(constants)


def source_digest(jitted: Any) -> str:
    """With the kernels that it calls and the constants that it names. Triton's own digest holds line numbers."""
    return digest(*_texts(jitted, set()))[:16]


def code_digest(callback: Any) -> str:
    """Of a hook, a heuristic or a grid, without what it refers to."""
    if isinstance(callback, partial):
        return digest(code_digest(callback.func), _constant((callback.args, *callback.keywords.items())))
    if not isinstance(code := getattr(callback, "__code__", callback), types.CodeType):
        return type(callback).__name__
    constants = [
        code_digest(one) if isinstance(one, types.CodeType) else isinstance(one, _PLAIN) and one
        for one in code.co_consts
    ]
    return digest(code.co_code, code.co_names, constants)


def is_kernel(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == "triton" and hasattr(value, "fn")


def _texts(jitted: Any, seen: set[int]) -> Iterator[str]:
    seen.add(id(jitted))
    function = jitted.fn
    (tree,) = ast.parse(getattr(jitted, "src", None) or textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list = []
    yield ast.unparse(tree)
    scope = function.__globals__ | _nonlocals(function) | dict.fromkeys(function.__code__.co_varnames)
    for node in ast.walk(tree):
        if not is_kernel(value := _unwrapped(named := _named_by(node, scope))):
            yield from filter(None, [_constant(named)])
        elif id(inner := layers_of(value)[-1]) not in seen and not inner.fn.__module__.startswith("triton."):
            yield from _texts(inner, seen)


def _nonlocals(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def _unwrapped(value: Any) -> Any:
    return value.value if type(value).__name__ == "constexpr" else value


def _constant(value: Any) -> str:
    """As it reads in every process. Empty if it is nothing that a kernel is compiled for."""
    if (inner := _unwrapped(value)) is not value:
        return _constant(inner) or str(inner).partition(" at 0x")[0]
    if is_kernel(value):
        return str(layers_of(value)[-1].fn.__name__)
    if isinstance(value, tuple):
        return f"({', '.join(map(_constant, value))})"
    return str(value) if isinstance(value, int | float | str | Enum) or type(value).__name__ == "dtype" else ""


def _named_by(node: ast.AST, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute) and isinstance(owner := _named_by(node.value, scope), types.ModuleType | type):
        return vars(owner).get(node.attr)
    return scope.get(node.id) if isinstance(node, ast.Name) else None
