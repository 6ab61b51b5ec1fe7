"""The callbacks of a problem with `arrays="torch"`, which work on PyTorch's tensors on the device."""

import copy
import threading
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from kerndyno.spec import dtypes, frameworks
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error

# PyTorch's generators are the whole process's, and cases are made in several threads.
_seeded = threading.RLock()


class TorchCallback(Callback):
    """New tensors are made on the device by default, and PyTorch's random numbers follow `rng`."""

    def __call__(self, scope: Mapping[str, Any], rest: Collection[str] = ()) -> Any:
        try:
            torch = import_module("torch")
        except ImportError as error:
            raise Error(f'arrays="torch" needs PyTorch, which cannot be imported ({error}). Install it.') from None
        info = scope["device"]
        gpus = [info.index] if info and info.backend == "cuda" and torch.cuda.is_available() else []
        place = _Device(f"cuda:{gpus[0]}" if gpus else "cpu")
        place.info = info
        given = {
            name: _as_tensor(torch, scope[name], place) for name in self.names if name in scope and name not in rest
        }
        seed = int(copy.deepcopy(scope["rng"]).integers(2**62))
        with _seeded, torch.random.fork_rng(gpus), torch.device(place), torch.cuda.device(gpus[0] if gpus else -1):
            for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                generator.manual_seed(seed)
            result = _on_the_host(super().__call__({**scope, **given, "device": place}, rest))
            del given
            if gpus:  # the worker needs that memory
                torch.cuda.empty_cache()
        return result


class _Device(str):
    """What PyTorch takes as a device, with the attributes that a callback's `device` always has."""

    info: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "info":
            raise AttributeError(name)
        return getattr(self.info, name)


def _as_tensor(torch: Any, value: Any, place: str) -> Any:
    if isinstance(value, dict):
        return {name: _as_tensor(torch, one, place) for name, one in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.names or dtypes.is_packed(value.dtype):
        raise Error(f'PyTorch has no type {value.dtype}. Leave out arrays="torch".')
    kind = getattr(torch, value.dtype.name)
    if not value.size:
        return torch.empty(value.shape, dtype=kind, device=place)
    if value.size > 1 and not any(value.strides):  # as an output is, before it has values
        return _as_tensor(torch, value.flat[:1], place).expand(value.shape).contiguous()
    return torch.tensor(dtypes.to_bytes(value), device=place).view(kind).reshape(value.shape)


def _on_the_host(result: Any) -> Any:
    if isinstance(result, Mapping):
        return {name: _on_the_host(value) for name, value in result.items()}
    return result.detach().cpu() if frameworks.framework_of(result) == "torch" else result
