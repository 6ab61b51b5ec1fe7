"""One case of a task as a problem, with all that is worked out once for every answer."""

import copy
import inspect
import re
import secrets
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.messages import Judge
from kerndyno.execute.selection import backend_of
from kerndyno.judging import functions, nested
from kerndyno.judging.sources import Source
from kerndyno.judging.tasks import TorchTask
from kerndyno.measuring.observers.error import relative_error
from kerndyno.measuring.tolerance import default_rtol, is_float
from kerndyno.spec import frameworks
from kerndyno.spec.arguments import In, InOut, Out, Scratch
from kerndyno.spec.dtypes import Array
from kerndyno.spec.errors import Error
from kerndyno.spec.function import Function
from kerndyno.spec.kernel import Kernel, Tunable
from kerndyno.spec.problem import Problem
from kerndyno.spec.source import language_of
from kerndyno.spec.torch_callbacks import TorchCallback
from kerndyno.spec.values import Case

# Under the stricter check, an answer may be this many times as far off as the reference itself is.
_ERROR_FACTOR = 10
_CHUNK = 2**24


class TaskCase(ABC):
    """`weakness` says what the task's own check would pass, if that is too much. `exact` are outputs from float64.

    A reference `is_rough` if those would fail the task's tolerance, as they do against a convolution in TF32. An answer
    may then be within that tolerance of either, or one would be refused for being more exact.
    """

    is_rough = False
    weakness: str | None = None
    reference_error: float | None = None
    exact: Mapping[str, Array] | None = None

    def __init__(self, problem: Problem, case: Case, device: DeviceInfo) -> None:
        self.problem, self.device = problem, device
        self.data = CaseData(problem, case, device, problem.data_seed, always_withheld=True)
        self._unseen: CaseData | None = None

    @abstractmethod
    def kernel(self, answer: Source) -> Tunable: ...

    @abstractmethod
    def reference(self, compiled: bool) -> Tunable: ...

    def unseen(self) -> Iterator[CaseData]:
        """Inputs from random seeds. The first are kept, and still new to every answer: each has its own process."""
        self._unseen = self._unseen or self._drawn()
        yield self._unseen
        while True:
            yield self._drawn()

    def _drawn(self) -> CaseData:
        return CaseData(self.problem, self.data.case, self.device, 2**32 + secrets.randbits(47), always_withheld=True)

    def error_of(self, outputs: Judge) -> float | None:
        if not self.exact:
            return self.data.error_of(outputs)
        return _error(outputs.values(self.data.plans), self.exact)


class ProblemCase(TaskCase):
    """Its speed-ups are over the problem's baseline, or else over its first kernel."""

    def kernel(self, answer: Source) -> Tunable:
        if answer.path.suffix == ".py":
            known = (one.arrays for one in self._kernels if isinstance(one, Function))
            arrays = next(known, self.problem.arrays if self.device.is_host else "torch")
            names = list(dict.fromkeys([*self.data.slots, *self.data.case]))
            return functions.for_problem(answer, names, self.device.backend, arrays)
        language = language_of(answer.path, None)
        like = [one for one in self._kernels if isinstance(one, Kernel) and one.language == language]
        if not like:
            raise Error(f"{self.problem.name} has no {language} kernel on {self.device.id} whose place it could take.")
        kernel = copy.copy(min(like, key=lambda one: one.baseline))
        kernel.path, kernel.source, kernel.name, kernel.baseline = answer.path, None, answer.path.name, False
        return kernel

    def reference(self, compiled: bool) -> Tunable:
        return max(self._kernels, key=lambda one: one.baseline)

    @property
    def _kernels(self) -> list[Tunable]:
        return [one for one in self.problem.kernels if backend_of(one) == self.device.backend]


class TorchCase(TaskCase):
    """The reference is run first, to learn what each argument is for and how strict the task's check is."""

    def __init__(self, task: TorchTask, case: Case, device: DeviceInfo) -> None:
        self._task, self._case, self._place = task, case, functions.torch_device(device)
        self._torch = import_module("torch")
        examine = TorchCallback(self._examine, f"The task {task.name} on {device.id}")
        try:
            examine({"rng": np.random.default_rng(0), "device": device})
        except Error as error:
            if device.is_host and re.search("CUDA|NVIDIA", str(error.__cause__)):
                raise Error(
                    f"The task {task.name} uses CUDA, so it cannot run on the CPU. Judge it on a GPU."
                ) from None
            raise
        is_plain = task.tolerance and not self.is_rough  # then kerndyno's comparison is the task's own
        needs_reference = is_plain or self.weakness
        needs_check = not is_plain or self.weakness or self._changed - self._signature.shapes.keys()
        problem = Problem(
            task.name,
            args=_naming(self._arguments, ["rng"]),
            kernels=[self._function(None, False, device)],
            reference=_naming(self._expected, self._read) if needs_reference else None,
            check=_naming(self._check, ["initial", *self._signature.shapes]) if needs_check else None,
            arrays="torch",
        )
        super().__init__(problem, {}, device)

    def kernel(self, answer: Source) -> Tunable:
        return self._function(answer, False, self.device)

    def reference(self, compiled: bool) -> Tunable:
        return self._function(None, compiled, self.device)

    def _function(self, answer: Source | None, compiled: bool, device: DeviceInfo) -> Function:
        names = list(dict.fromkeys([*self._inputs, *self._signature.shapes]))
        return functions.for_task(self._task, answer, compiled, self._signature, names, device.backend)

    def _examine(self) -> None:
        """In steps, each of which frees its tensors: a task's inputs may take a tenth of the GPU's memory."""
        with _marking_unwritten(self._torch):
            given = self._task.inputs(self._case, 0)
        outputs = self._find_roles(given)
        if self._complaint(given, outputs):
            raise Error("Its reference fails the task's own check, as one with dropout does. No answer could pass.")
        with suppress(Exception):  # not every operator has float64
            self._find_exact(given, outputs)
        outputs = self._run(self._task.inputs(self._case, 1))
        self.weakness = next((what for what, guess in _guesses(outputs) if not self._complaint(given, guess)), None)

    def _find_roles(self, given: Any) -> dict[str, Any]:
        """Gives the reference's outputs."""
        torch = self._torch
        pattern, values = nested.taken_apart(given, "input")
        tensors = {name: value for name, value in values.items() if torch.is_tensor(value)}
        if elsewhere := {str(one.device) for one in tensors.values()} - {self._place}:
            raise Error(f"It makes its inputs on {elsewhere.pop()}, not on {self._place}. Choose that device.")
        self._inputs = list(values)
        self._unwritten = {name: (one.shape, one.dtype) for name, one in tensors.items() if _is_unwritten(torch, one)}
        self._read = [name for name in values if name not in self._unwritten]
        worked_on = nested.mapped(_cloned, values)
        with torch.no_grad():
            result = self._task.reference(self._place)(nested.filled(pattern, worked_on))
        self._changed = {n for n in tensors if n in self._read and not _same_bytes(torch, tensors[n], worked_on[n])}
        self._signature = self._signature_of(pattern, worked_on, result)
        return self._by_name(result)

    def _find_exact(self, given: Any, outputs: Mapping[str, Any]) -> None:
        wide = self._run(given, in_float64=True)
        exact = {name: one for name, one in wide.items() if _is_float(one)}
        if exact and all(one.dtype == self._torch.float64 for one in exact.values()):
            self.is_rough = bool(self._task.tolerance and _mismatch(wide, outputs, self._task.tolerance))
            self.exact = nested.mapped(frameworks.to_numpy, exact)
            self.reference_error = _error({name: frameworks.to_numpy(outputs[name]) for name in exact}, self.exact)

    def _complaint(self, given: Any, outputs: Mapping[str, Any]) -> str | None:
        """What the task's own check has against these outputs."""
        if not (tolerance := self._task.tolerance):
            with self._torch.no_grad():
                inputs = nested.mapped(_cloned, given)
                return self._task.complaint(inputs, nested.filled(self._signature.outputs, outputs))
        complaint = _mismatch(outputs, self._run(given), tolerance)
        if complaint and self.is_rough and not _mismatch(outputs, self._run(given, in_float64=True), tolerance):
            return None
        return complaint

    def _signature_of(self, pattern: Any, arguments: Mapping[str, Any], result: Any) -> functions.Signature:
        """An output takes the name of the argument that holds it, or of an unwritten one that could."""
        torch, shapes = self._torch, dict[str, tuple[int, ...]]()

        def name(value: Any) -> Any:
            if not torch.is_tensor(value):
                return value
            free = {n: arguments[n] for n in (*sorted(self._changed), *self._unwritten) if n not in shapes}
            fitting = [n for n, one in free.items() if one.numel() == value.numel()]
            holding = [n for n in fitting if free[n].data_ptr() == value.data_ptr()]
            able = [n for n in fitting if n in self._unwritten and _is_float(free[n]) == _is_float(value)]
            shapes[chosen := next(iter(holding or able), f"output{len(shapes) or ''}")] = tuple(value.shape)
            return nested.Named(chosen)

        outputs = nested.mapped(name, result)
        if not shapes:
            raise Error("Its reference returns no tensor, so there is nothing to check.")
        return functions.Signature(pattern, outputs, shapes)

    def _run(self, given: Any, in_float64: bool = False) -> dict[str, Any]:
        """On copies, as the reference may change its inputs."""
        inputs = nested.mapped(_in_float64 if in_float64 else _cloned, given)
        with self._torch.no_grad():
            return self._by_name(self._task.reference(self._place, in_float64)(inputs))

    def _by_name(self, result: Any) -> dict[str, Any]:
        pairs = zip(nested.leaves(self._signature.outputs), nested.leaves(result), strict=True)
        return {one.name: value for one, value in pairs if isinstance(one, nested.Named)}

    def _arguments(self, rng: np.random.Generator) -> dict[str, Any]:
        given = self._task.inputs(self._case, rng.bit_generator.seed_seq.entropy)  # type: ignore[attr-defined]
        values, outputs = nested.taken_apart(given, "input")[1], self._run(given)
        if list(values) != self._inputs or {n: tuple(o.shape) for n, o in outputs.items()} != self._signature.shapes:
            raise Error("The number of its inputs or the shape of its outputs changes with the seed. Fix those.")

        def argument(name: str, value: Any) -> Any:
            if not self._torch.is_tensor(value):
                return np.int64(value) if isinstance(value, int) else np.float64(value)
            if name in self._changed:
                return InOut(value, **self._tolerance(value))
            if name in outputs:
                return Out(tuple(value.shape), value.dtype, **self._tolerance(value))
            return Scratch(tuple(value.shape), value.dtype) if name in self._unwritten else In(value)

        return {name: argument(name, value) for name, value in (outputs | values).items()}

    def _tolerance(self, output: Any) -> dict[str, float | None]:
        if not self.weakness:
            return {"rtol": self._task.tolerance, "atol": self._task.tolerance} if _is_float(output) else {}
        dtype, allowed = Out((), output.dtype).dtype, _ERROR_FACTOR * (self.reference_error or 0)
        return {"rtol": allowed} if is_float(dtype) and allowed > default_rtol(dtype) else {}

    def _given(self, values: Mapping[str, Any]) -> Any:
        empty = {name: self._torch.empty(shape, dtype=dtype) for name, (shape, dtype) in self._unwritten.items()}
        return nested.filled(self._signature.inputs, {**values, **empty})

    def _expected(self, **values: Any) -> dict[str, Any]:
        return self._run(self._given(values))

    def _check(self, initial: Mapping[str, Any], **outputs: Any) -> bool:
        shaped = {name: one.reshape(self._signature.shapes[name]) for name, one in outputs.items()}
        if complaint := self._complaint(self._given(initial), shaped):
            raise Error(complaint)
        return True


def _naming(method: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """A callback that does not hold its case: a cycle would keep the case's arrays until a collection."""
    held: Any = weakref.WeakMethod(method)

    def named(**values: Any) -> Any:
        return held()(**values)

    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    named.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return named


def _guesses(other: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Outputs that take no look at the inputs. `other` are the right ones for other inputs."""

    def middle(one: Any) -> Any:
        ends = [end.item() for part in one.reshape(-1).split(_CHUNK) for end in part.double().aminmax()]
        return one.new_full(one.shape, (min(ends) + max(ends)) / 2)

    yield "zeros", {name: one.new_zeros(one.shape) for name, one in other.items()}
    if all(one.numel() and not one.is_complex() for one in other.values()):
        yield "a constant", nested.mapped(middle, other)
    yield "the outputs for other inputs", dict(other)


def _mismatch(outputs: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float) -> str | None:
    """By the rule of `torch.allclose`, in pieces: on whole tensors it takes five times their memory."""
    for name, wanted in expected.items():
        is_inexact = wanted.is_floating_point() or wanted.is_complex()
        parts = (one.reshape(-1).split(_CHUNK) for one in (outputs[name], wanted))
        for number, (got, right) in enumerate(zip(*parts, strict=True)):
            close = got.isclose(right.to(got.dtype), tolerance, tolerance, True) if is_inexact else got == right
            if not close.all():
                first = int(close.byte().argmin())
                index = ", ".join(map(str, np.unravel_index(number * _CHUNK + first, wanted.shape or (1,))))
                return f"{name}[{index}] is {got[first].item():.8g}, expected {right[first].item():.8g}."
    return None


@contextmanager
def _marking_unwritten(torch: Any) -> Iterator[None]:
    """Meanwhile, `torch.empty` gives NaN, or the largest integer."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def _is_unwritten(torch: Any, tensor: Any) -> bool:
    with suppress(TypeError, RuntimeError):  # bool, and types without arithmetic
        marked = tensor.isnan() if _is_float(tensor) else tensor == torch.iinfo(tensor.dtype).max
        return bool(tensor.numel() and marked.all())
    return False


def _same_bytes(torch: Any, one: Any, other: Any) -> bool:
    return bool(torch.equal(*(each.contiguous().reshape(-1).view(torch.uint8) for each in (one, other))))


def _is_float(value: Any) -> bool:
    return frameworks.framework_of(value) == "torch" and bool(value.is_floating_point())


def _cloned(value: Any) -> Any:
    return value.clone() if frameworks.framework_of(value) == "torch" else value


def _in_float64(value: Any) -> Any:
    return value.to(import_module("torch").float64, copy=True) if _is_float(value) else _cloned(value)


def _error(outputs: Mapping[str, Array], exact: Mapping[str, Array]) -> float:
    return max(relative_error(outputs[name], array) for name, array in exact.items())
