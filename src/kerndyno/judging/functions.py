"""Answers and references as `Function`s. An answer's own code is first run in its worker."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.functions.calling import WrongResult
from kerndyno.judging import nested, tensors
from kerndyno.judging.signatures import Signature
from kerndyno.judging.sources import Source
from kerndyno.judging.tasks import TorchTask, entry_of
from kerndyno.spec import layouts
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.function import Function

# By default, `torch.compile` falls back to the eager code from the ninth shape on.
_MOST_SHAPES = 256
_OTHER_TYPES = "It returned its outputs as {}; they must be {}."
# In a worker, which serves one answer or one reference to its end.
_loaded: list[Any] = []


def _once(load: Callable[[], Any]) -> Any:
    if not _loaded:
        _loaded.append(load())
    return _loaded[0]


def torch_device(device: DeviceInfo) -> str:
    return "cpu" if device.is_host else f"cuda:{device.index}"


def types_in(refusal: str) -> tuple[Any, ...]:
    """The types of an answer's outputs, if it was refused for those. A worker reports nothing but the message."""
    torch, found = import_module("torch"), re.match(_OTHER_TYPES.format("([^;]+)", ".+"), refusal)
    types = tuple(vars(torch).get(name) for name in found[1].split(", ")) if found else ()
    return types if all(isinstance(one, torch.dtype) for one in types) else ()


def _wrong_types(outputs: Mapping[str, Any], arguments: Mapping[str, Any]) -> WrongResult:
    own, usual = (
        ", ".join(str(values[name].dtype).removeprefix("torch.") for name in outputs) for values in (outputs, arguments)
    )
    return WrongResult(_OTHER_TYPES.format(own, usual))


def _is_a_view(value: Any, arguments: Mapping[str, Any]) -> bool:
    """Or a weight. An answer that has made a copy of its own does not pay for another."""
    torch = import_module("torch")
    if type(value) is not torch.Tensor:
        return type(value) is torch.nn.Parameter
    memory = {one.untyped_storage().data_ptr() for one in arguments.values() if tensors.is_tensor(one)}
    if value.untyped_storage().data_ptr() in memory:
        return True
    is_lazy = value.is_conj() or value.is_neg() or layouts.may_repeat(value.shape, value.stride())
    return bool(is_lazy or (value._base is not None and not value.is_contiguous()))


@dataclass(frozen=True)
class _LoadForTask:
    """A `setup` that sees no input. None for the `answer` is the task's reference."""

    task: TorchTask
    answer: Source | None
    compiled: bool
    signature: Signature

    def __call__(self, device: DeviceInfo) -> dict[str, Any]:
        torch = import_module("torch")
        torch.set_grad_enabled(False)

        def load() -> Any:
            entry = self.task.load(self.answer, torch_device(device))
            if not self.compiled:
                return entry
            import_module("torch._dynamo").config.cache_size_limit = _MOST_SHAPES
            return torch.compile(entry, dynamic=False)

        entry, signature, allows_other_types = _once(load), self.signature, self.task.allows_other_types
        shapes = [(name, shape) for name, shape in signature.shapes.items() if name not in signature.numbers]

        def call(arguments: Mapping[str, Any]) -> dict[str, Any]:
            outputs = signature.by_name(entry(nested.filled(signature.inputs, arguments)))
            for name in signature.views:
                if (value := outputs[name]) is not arguments[name] and _is_a_view(value, arguments):
                    outputs[name] = value.clone(memory_format=torch.contiguous_format)
            for name, shape in shapes:
                if type(value := outputs[name]) is not torch.Tensor:
                    raise WrongResult(f"It returned a value of type {type(value).__name__}, not a plain tensor.")
                if value.shape != shape:
                    raise WrongResult(f"It returned the shape {tuple(value.shape)}, not {shape}.")
            if allows_other_types:
                for name, _ in shapes:
                    if outputs[name].dtype != arguments[name].dtype:
                        raise _wrong_types(outputs, arguments)
            return outputs

        return {"call": call}


@dataclass(frozen=True)
class _LoadForProblem:
    answer: Source

    def __call__(self) -> dict[str, Any]:
        entry = _once(lambda: Callback(entry_of(self.answer, "custom_kernel"), "custom_kernel"))
        return {"call": lambda arguments: entry.function(**entry.arguments(arguments, ()))}


class _Call:
    """It names all the arguments, and hands them to what the `setup` has loaded."""

    def __init__(self, names: Sequence[str]) -> None:
        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in ("call", *names)]
        self.__signature__ = inspect.Signature(parameters)

    def __call__(self, call: Callable[[Mapping[str, Any]], Any], **arguments: Any) -> Any:
        return call(arguments)


def for_task(
    task: TorchTask, answer: Source | None, compiled: bool, signature: Signature, names: Sequence[str], backend: str
) -> Function:
    return Function(
        _Call(names), backend, "torch", name="answer", setup=_LoadForTask(task, answer, compiled, signature)
    )


def for_problem(answer: Source, names: Sequence[str], backend: str, arrays: str) -> Function:
    return Function(_Call(names), backend, arrays, name="answer", setup=_LoadForProblem(answer))
