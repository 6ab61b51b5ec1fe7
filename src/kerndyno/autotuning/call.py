"""`Call`: one launch of an autotuned kernel, and what its hooks, heuristics and grid make of each config."""

import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from triton.runtime.autotuner import Heuristics

from kerndyno.autotuning.source import layers_of
from kerndyno.autotuning.tensors import replaced
from kerndyno.spec.errors import Unsupported


class Resolved(NamedTuple):
    """`values` are all that the `triton.jit` function is given. `hook` is the config's, if it touches a tensor."""

    values: dict[str, Any]
    hook: Any


class _WithoutData(TorchFunctionMode):  # type: ignore[misc]
    """Closes the two ways to write to a tensor that its version does not count."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.data_ptr and args[0].is_meta:  # a kernel would be launched on a null pointer
            raise RuntimeError("It has no data.")
        is_data = getattr(function, "__self__", None) is torch.Tensor.data
        return args[0].detach() if is_data and function.__name__ == "__get__" else function(*args, **kwargs or {})


class Call:
    """`kernel` is what the autotuner decorates."""

    def __init__(self, kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        *self._layers, self.jitted = layers_of(kernel)
        self.positional, self.keywords = dict(zip(self.jitted.arg_names, args, strict=False)), kwargs
        self.given = self.positional | {name: one for name, one in kwargs.items() if name not in ("grid", "warmup")}
        self.is_interpreted = type(self.jitted).__name__ == "InterpretedFunction"

    @property
    def heuristics(self) -> dict[str, Any]:
        return {name: rule for layer in self._layers for name, rule in getattr(layer, "values", {}).items()}

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.jitted.fn).parameters)

    @property
    def constants(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if "constexpr" in str(parameter.annotation)]

    @cached_property
    def tensors(self) -> dict[int, tuple[str, Any]]:
        """By its id, each with the name of the first argument that holds it."""
        found: dict[int, tuple[str, Any]] = {}
        for name, value in self.given.items():
            replaced(value, torch.Tensor, lambda tensor: found.setdefault(id(tensor), (name, tensor)))  # noqa: B023
        return found

    def require_copyable(self) -> None:
        if odd := [layer for layer in self._layers if not isinstance(layer, Heuristics)]:
            raise Unsupported(f"It has a decorator of the type {type(odd[0]).__name__} below the autotuner.")
        for name, value in self.given.items():
            if hasattr(value, "data_ptr") and not isinstance(getattr(value, "base", value), torch.Tensor):
                raise Unsupported(f"Its argument {name} is a {type(value).__name__}, which cannot be copied.")

    def resolve(self, config: Any) -> Resolved:
        """No tensor of the caller's is changed, nor any descriptor."""
        if both := self.given.keys() & config.kwargs.keys():
            raise ValueError(f"{', '.join(sorted(both))} is given by the call and by a config. Give it only once.")
        values, hook = self.given | config.all_kwargs(), config.pre_hook
        if hook:
            values, hook = self._after_hook(values, hook)
        for name, rule in self.heuristics.items():
            values[name] = rule({**values, "grid": self.keywords["grid"], "warmup": False})
        return Resolved(values, hook)

    def arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        """In the kernel's order, with its defaults."""
        return {name: values.get(name, parameter.default) for name, parameter in self.parameters.items()}

    def grid(self, values: dict[str, Any]) -> tuple[int, ...]:
        grid = self.keywords["grid"]
        return (*map(int, grid(self.arguments(values)) if callable(grid) else grid), 1, 1)[:3]

    def _after_hook(self, values: dict[str, Any], hook: Any) -> tuple[dict[str, Any], Any]:
        """On tensors with no data, a hook shows what it does to descriptors, and whether it needs the data."""
        with torch.inference_mode(False):
            empty = {
                key: torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
                for key, (_, tensor) in self.tensors.items()
            }
            changed = replaced(values, torch.Tensor, lambda tensor: empty[id(tensor)])
            try:
                with _WithoutData():
                    hook(dict(changed))
                needs_data = any(tensor._version for tensor in empty.values())
            except Exception:
                needs_data = True
        real = {id(tensor): self.tensors[key][1] for key, tensor in empty.items()}
        return replaced(changed, torch.Tensor, lambda tensor: real[id(tensor)]), hook if needs_data else None
