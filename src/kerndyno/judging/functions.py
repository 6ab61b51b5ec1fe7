"""Answers and references as `Function`s. An answer's own code is first run in its worker."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.functions.calling import WrongResult
from kerndyno.judging import nested
from kerndyno.judging.sources import Source
from kerndyno.judging.tasks import TorchTask, entry_of
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.function import Function

# By default, `torch.compile` falls back to the eager code from the ninth shape on.
_MOST_SHAPES = 256
# In a worker, which serves one answer or one reference to its end.
_loaded: list[Any] = []


def _once(load: Callable[[], Any]) -> Any:
    if not _loaded:
        _loaded.append(load())
    return _loaded[0]


def torch_device(device: DeviceInfo) -> str:
    return "cpu" if device.is_host else f"cuda:{device.index}"


@dataclass(frozen=True)
class Signature:
    """The patterns of a case's inputs and outputs, and the shape of each output by its name."""

    inputs: Any
    outputs: Any
    shapes: dict[str, tuple[int, ...]]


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

        entry, signature, converts = _once(load), self.signature, self.task.converts_types

        def call(arguments: Mapping[str, Any]) -> dict[str, Any]:
            returned = nested.leaves(entry(nested.filled(signature.inputs, arguments)))
            if len(returned) != len(wanted := nested.leaves(signature.outputs)):
                raise WrongResult(f"It returned {len(returned)} values, where the reference returns {len(wanted)}.")
            outputs = {
                one.name: value for one, value in zip(wanted, returned, strict=True) if type(one) is nested.Named
            }
            for name, value in outputs.items():
                if type(value) is not torch.Tensor:
                    raise WrongResult(f"It returned a value of type {type(value).__name__}, not a plain tensor.")
                if value.shape != signature.shapes[name]:
                    raise WrongResult(f"It returned the shape {tuple(value.shape)}, not {signature.shapes[name]}.")
                if converts and value.dtype != arguments[name].dtype:
                    outputs[name] = value.to(arguments[name].dtype)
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
