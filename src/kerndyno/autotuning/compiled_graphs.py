"""Keeps kerndyno's choices under `torch.compile`.

Left alone, Inductor would compile and time the configs by itself, unchecked and whatever the table says. So where
PyTorch traces the launch of such a kernel, it gets an operator that makes the usual call when the graph runs.
"""

import base64
import copy
import dataclasses
import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._higher_order_ops import triton_kernel_wrap as tracing
from torch.utils._python_dispatch import _disable_current_modes

from kerndyno.autotuning.autotuner import KNOWN, Autotuner
from kerndyno.autotuning.source import layers_of, name_of, source_digest
from kerndyno.spec.errors import Error


class _Launch(NamedTuple):
    """All of a launch that is no operand. It travels in the graph as text, since graphs are cached across processes.

    `names` are those of the operands, and `blocks` the block shapes of those that are descriptors.
    """

    kernel: tuple[str, str]
    configs: list[Any]
    constants: dict[str, Any]
    names: list[str]
    blocks: dict[str, list[int]]


@functools.cache
def install() -> Any:
    library = torch.library.Library("kerndyno", "FRAGMENT")
    library.define("autotuned(Tensor(a!)[] written, Tensor[] read, SymInt[] sizes, SymInt[] grids, str launch) -> ()")
    library.impl("autotuned", _run, "CompositeExplicitAutograd")
    library.impl("autotuned", torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake("kerndyno::autotuned", lambda *_: None, lib=library)
    kind = tracing.TritonKernelWrapperMutation
    kind.__call__ = functools.partialmethod(_traced, kind.__call__)
    # A graph that was cached with Triton's autotuner must not serve here, nor the reverse.
    torch.compiler.config.cache_key_tag += "kerndyno"
    return library


def _traced(
    self: Any,
    usual: Callable[..., Any],
    kernel_idx: int,
    constant_args_idx: int,
    grid: Sequence[Sequence[Any]],
    tma_descriptor_metadata: dict[str, Any],
    kwargs: dict[str, Any],
) -> Any:
    """PyTorch has pruned the configs by now, in an autotuner of its own, and has a grid for each."""
    kernel = tracing.kernel_side_table.get_kernel(kernel_idx)
    jitted, configs = layers_of(kernel)[-1], getattr(kernel, "configs", ())
    is_ours = len(configs) > 1 and any(layers_of(one)[-1] is jitted for one in [*KNOWN.values()])
    if not is_ours or torch.compiler.is_exporting():  # an exported graph cannot call Python
        return usual(self, kernel_idx, constant_args_idx, grid, tma_descriptor_metadata, kwargs)
    tensors = [name for name, value in kwargs.items() if isinstance(value, torch.Tensor)]
    is_traced = torch._guards.detect_fake_mode([kwargs[name] for name in tensors]) is not None
    written = _written(kernel_idx, constant_args_idx, kwargs, tma_descriptor_metadata) if is_traced else []
    read = [name for name in tensors if name not in written]
    sizes = [name for name, value in kwargs.items() if isinstance(value, torch.SymInt) or type(value) is int]
    constants = tracing.kernel_side_table.get_constant_args(constant_args_idx) | {
        name: float(value)
        if isinstance(value, torch.SymFloat)
        else bool(value)
        if isinstance(value, torch.SymBool)
        else value
        for name, value in kwargs.items()
        if name not in (*tensors, *sizes)
    }
    blocks = {name: list(metadata[1][0]) for name, metadata in tma_descriptor_metadata.items()}
    launch = _Launch(_identity(jitted), [*configs], constants, [*written, *read, *sizes], blocks)
    operands = ([kwargs[name] for name in names] for names in (written, read, sizes))
    with torch.no_grad():
        torch.ops.kerndyno.autotuned(*operands, [size for one in grid for size in one], _encode(launch))
    return None


def _written(kernel_idx: int, constant_args_idx: int, kwargs: dict[str, Any], descriptors: dict[str, Any]) -> list[str]:
    """By PyTorch's reading of the kernel, which needs plain tensors of the right types."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        tensors = {name: torch.empty(2, dtype=one.dtype) for name, one in kwargs.items() if torch.is_tensor(one)}
        return list(tracing.get_mutated_tensors(kernel_idx, constant_args_idx, kwargs | tensors, descriptors))


def _run(written: list[Any], read: list[Any], sizes: list[int], grids: list[int], text: str) -> None:
    launch, autotuner, names, places = _decode(text)
    values = dict(zip(launch.names, (*written, *read, *sizes), strict=True)) | launch.constants
    for name, block in launch.blocks.items():
        from triton.tools.tensor_descriptor import TensorDescriptor  # from 3.4 on

        values[name] = TensorDescriptor.from_tensor(values[name], block)

    def grid(meta: dict[str, Any]) -> tuple[int, ...]:
        place = 3 * places[repr([meta.get(name) for name in names])]
        return tuple(grids[place : place + 3])

    autotuner.run(**values, grid=grid, warmup=False)


def _identity(jitted: Any) -> tuple[str, str]:
    return name_of(jitted.fn), source_digest(jitted)


def _encode(launch: _Launch) -> str:
    from kerndyno.execute.functions.packing import pack  # a constant may be another kernel

    return base64.b64encode(pack(launch, launch.kernel[0], "Pass only plain constants under torch.compile.")).decode()


@functools.cache
def _decode(text: str) -> tuple[_Launch, Any, list[str], dict[str, int]]:
    """With an autotuner for these configs, the constants that they set, and the place of each by those constants."""
    launch: _Launch = pickle.loads(base64.b64decode(text))
    # The latest, since one that a notebook has defined anew may live on.
    named = (one for one in reversed([*KNOWN.values()]) if name_of(one.base_fn) == launch.kernel[0])
    if not (original := next((one for one in named if _identity(layers_of(one)[-1]) == launch.kernel), None)):
        raise Error(f"A compiled graph launches {launch.kernel[0]}, which this process lacks. Import its module first.")
    *layers, jitted = layers_of(original.fn)
    autotuner = copy.copy(original)
    autotuner.__class__, autotuner.fn, autotuner.configs, autotuner.cache = Autotuner, jitted, launch.configs, {}
    autotuner.early_config_prune = autotuner.perf_model = None
    ignored = tuple(name for layer in layers for name in getattr(layer, "values", ()))
    autotuner.extras = dataclasses.replace(original.extras, ignored=ignored)
    names = [name for name in jitted.arg_names if any(name in config.kwargs for config in launch.configs)]
    defaults = {name: one.default for name, one in jitted.signature.parameters.items()}
    places = {repr([(defaults | one.kwargs)[name] for name in names]): at for at, one in enumerate(launch.configs)}
    return launch, autotuner, names, places
