"""`TorchCase`: a case of a task that is written in PyTorch, as a problem."""

import inspect
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.display.text import listing
from kerndyno.execute.functions.calling import WrongResult
from kerndyno.judging import functions, nested, tensors, weaknesses
from kerndyno.judging.cases import TaskCase, largest_error
from kerndyno.judging.seeding import FURTHER_SEEDS, UNSTEADY, Inputs
from kerndyno.judging.signatures import signature_of
from kerndyno.judging.sources import Source
from kerndyno.judging.tasks import TorchTask
from kerndyno.judging.weaknesses import Outputs, RightOutputs
from kerndyno.measuring.tolerance import default_rtol, is_float
from kerndyno.spec import dtypes, frameworks
from kerndyno.spec.arguments import In, InOut, Out, Scratch
from kerndyno.spec.errors import Error
from kerndyno.spec.function import Function
from kerndyno.spec.kernel import Tunable
from kerndyno.spec.problem import Problem
from kerndyno.spec.torch_callbacks import TorchCallback
from kerndyno.spec.values import Case


class TorchCase(TaskCase):
    """The reference is run first, to learn what each argument is for and how strict the task's check is.

    A reference is rough if the outputs from float64 would fail the task's tolerance, as they do against a convolution
    in TF32. An answer may then be within that tolerance of either, or one would be refused for being more exact.

    `types` are those in which an answer returns its outputs, if they are not the reference's.
    """

    def __init__(self, task: TorchTask, case: Case, device: DeviceInfo, types: Sequence[Any] = ()) -> None:
        self._task, self._case, self._place, self._types = task, case, functions.torch_device(device), types
        self._torch = import_module("torch")
        self._inputs, self._is_rough = Inputs(task, case), False
        # For each output: its distance from float64, and that over its norm.
        self._noise, self._errors = dict[str, float](), dict[str, float]()
        self._retyped: TorchCase | None = None
        examine = TorchCallback(self._examine, f"The task {task.name} on {device.id}")
        try:
            examine({"rng": np.random.default_rng(0), "device": device})
        except Error as error:
            if device.is_host and re.search("CUDA|NVIDIA", str(error.__cause__)):
                raise Error(
                    f"The task {task.name} uses CUDA, so it cannot run on the CPU. Judge it on a GPU."
                ) from None
            raise
        is_plain = task.tolerance and not self._is_rough  # then kerndyno's comparison is the task's own
        self._compared = list(self._signature.shapes if is_plain else self._weak.loose)
        needs_check = not is_plain or self.weakness or self._changed - self._signature.shapes.keys()
        problem = Problem(
            task.name,
            args=_naming(self._arguments, ["rng"]),
            kernels=[self._function(None, False, device)],
            reference=_naming(self._expected, self._read) if self._compared else None,
            check=_naming(self._check, ["initial", *self._signature.shapes]) if needs_check else None,
            arrays="torch",
        )
        super().__init__(problem, {}, device)

    def kernel(self, answer: Source) -> Tunable:
        return self._function(answer, False, self.device)

    def reference(self, compiled: bool) -> Tunable:
        return self._function(None, compiled, self.device)

    def retyped_for(self, refusal: str) -> TaskCase | None:
        """The latest is kept, since the answers of a loop are alike."""
        if len(types := functions.types_in(refusal)) != len(self._signature.shapes):
            return None
        if not self._retyped or self._retyped._types != types:
            self._retyped = None
            with suppress(Error):  # those types cannot hold the outputs
                self._retyped = TorchCase(self._task, self._case, self.device, types)
        return self._retyped

    def notes(self) -> list[str]:
        has_several, views = len(self._signature.shapes) > 1, self._signature.views
        notes = list(self._weak.notes(has_several))
        notes += [
            f"The task's {name if has_several else 'output'} is constant: up to rounding, it was the same for all "
            "inputs that were tried. An answer can get it right without any work."
            for name in self._constant
        ]
        if self._inputs.are_fixed:
            notes.append("The task's input tensors cannot be varied, so an answer that caches its outputs is accepted.")
        if self._is_rough:
            notes.append(
                "The reference is further from float64 than the task's tolerance, so an answer may match either."
            )
        if views:
            notes.append(
                f"The reference returns a view for {listing(views) if has_several else 'its output'}. Its time "
                "includes a copy, and so does that of an answer that returns a view there."
            )
        return notes

    def _function(self, answer: Source | None, compiled: bool, device: DeviceInfo) -> Function:
        names = list(dict.fromkeys([*self._input_names, *self._signature.shapes]))
        return functions.for_task(self._task, answer, compiled, self._signature, names, device.backend)

    def _examine(self) -> None:
        """In steps, each of which frees its tensors: a task's inputs may take a tenth of the GPU's memory."""
        with tensors.marking_unwritten():
            given = self._inputs.draw(0)
        outputs = self._find_roles(given)
        if self._complaint(given, outputs):
            raise Error("Its reference fails the task's own check, as one with dropout does. No answer could pass.")
        with suppress(Exception):  # not every operator has float64
            self._find_exact(given, outputs)
        right, passes = RightOutputs(outputs, self._noise), partial(self._passes, given, outputs)
        other = self._run(self._inputs.other_than(given, self._read, self._run))
        self._weak = weaknesses.find(right, other, passes, bool(self._task.tolerance))
        self.weakness, self._constant = self._weak.first, [] if self._inputs.are_fixed else self._weak.unmoved
        for seed in FURTHER_SEEDS:
            other = self._run(self._inputs.draw(seed)) if self._constant else {}
            self._constant = [name for name in self._constant if right.are_like(name, other[name])]

    def _find_roles(self, given: Any) -> dict[str, Any]:
        """Gives the reference's outputs."""
        pattern, values = nested.taken_apart(given, "input")
        arrays = {name: value for name, value in values.items() if tensors.is_tensor(value)}
        if elsewhere := {str(one.device) for one in arrays.values()} - {self._place}:
            raise Error(f"It makes its inputs on {elsewhere.pop()}, not on {self._place}. Choose that device.")
        self._input_names = list(values)
        self._unwritten = {name: (one.shape, one.dtype) for name, one in arrays.items() if tensors.is_unwritten(one)}
        self._read = [name for name in values if name not in self._unwritten]
        worked_on = nested.mapped(tensors.cloned, values)
        with self._torch.no_grad():
            result = self._task.reference(self._place)(nested.filled(pattern, worked_on))
            self._changed = {n for n in arrays if n in self._read and not tensors.same_bytes(arrays[n], worked_on[n])}
            self._signature = signature_of(pattern, worked_on, self._changed, self._unwritten, result, self._types)
        return self._signature.as_tensors(result)

    def _find_exact(self, given: Any, outputs: Outputs) -> None:
        wide = self._run(given, in_float64=True)
        exact = {name: one for name, one in wide.items() if tensors.is_float(one)}
        if exact and all(one.dtype == self._torch.float64 for one in exact.values()):
            self._is_rough = bool(self._task.tolerance and tensors.mismatch(wide, outputs, self._task.tolerance))
            self._noise = {name: tensors.distance(outputs[name], one) for name, one in exact.items()}
            self._errors = {name: self._noise[name] / (tensors.norm(one) or 1) for name, one in exact.items()}
            self.exact = nested.mapped(frameworks.to_numpy, exact)
            self.reference_error = largest_error({n: frameworks.to_numpy(outputs[n]) for n in exact}, self.exact)

    def _run(self, given: Any, in_float64: bool = False) -> dict[str, Any]:
        """On copies, as the reference may change its inputs."""
        inputs = nested.mapped(tensors.in_float64 if in_float64 else tensors.cloned, given)
        with self._torch.no_grad():
            result = self._task.reference(self._place, in_float64)(inputs)
        with suppress(WrongResult):
            outputs = self._signature.as_tensors(result)
            if {name: getattr(one, "shape", None) for name, one in outputs.items()} == self._signature.shapes:
                return outputs
        raise Error(UNSTEADY)

    def _complaint(self, given: Any, outputs: Outputs, right: Outputs | None = None) -> str | None:
        """What the task's own check has against these outputs. If the `right` ones are given, they fill in the rest."""
        if not (tolerance := self._task.tolerance):
            whole = nested.mapped(tensors.cloned, {**right, **outputs}) if right else outputs
            with self._torch.no_grad():
                return self._task.complaint(nested.mapped(tensors.cloned, given), self._signature.as_result(whole))
        complaint = tensors.mismatch(outputs, right or self._run(given), tolerance)
        if complaint and self._is_rough and not tensors.mismatch(outputs, self._run(given, in_float64=True), tolerance):
            return None
        return complaint

    def _passes(self, given: Any, right: Outputs, outputs: Outputs) -> bool:
        try:
            return not self._complaint(given, outputs, right)
        except (MemoryError, self._torch.cuda.OutOfMemoryError):
            raise
        except Exception:  # as a check may on values that it does not expect
            return False

    def _arguments(self, rng: np.random.Generator) -> dict[str, Any]:
        given = self._inputs.draw(rng.bit_generator.seed_seq.entropy)  # type: ignore[attr-defined]
        values, outputs = nested.taken_apart(given, "input")[1], self._run(given)
        if list(values) != self._input_names:
            raise Error(UNSTEADY)
        types = dict(zip(outputs, self._types or [one.dtype for one in outputs.values()], strict=True))

        def argument(name: str, value: Any) -> Any:
            if not tensors.is_tensor(value):
                return np.int64(value) if isinstance(value, int) else np.float64(value)
            tolerance = self._tolerance(name, outputs.get(name, value), types.get(name, value.dtype))
            if name in self._changed:
                return InOut(value, **tolerance)
            if name in outputs:
                return Out(tuple(value.shape), types[name], **tolerance)
            return Scratch(tuple(value.shape), value.dtype) if name in self._unwritten else In(value)

        return {name: argument(name, value) for name, value in (outputs | values).items()}

    def _tolerance(self, name: str, right: Any, dtype: Any) -> dict[str, float | None]:
        """The stricter one goes by the reference's type. A number has none, and has most likely been a float32."""
        own = self._task.tolerance
        if name not in self._weak.loose:
            return {"rtol": own, "atol": own} if tensors.is_float(right) else {}
        held, usual = dtypes.resolve(dtype), default_rtol(dtypes.resolve(right.dtype))
        if name in self._signature.numbers:
            usual = own or default_rtol(dtypes.resolve("float32"))
        allowed = max(usual, weaknesses.ERROR_FACTOR * self._errors.get(name, 0))
        return {"rtol": allowed} if is_float(held) and allowed != default_rtol(held) else {}

    def _given(self, values: Mapping[str, Any]) -> Any:
        empty = {name: self._torch.empty(shape, dtype=dtype) for name, (shape, dtype) in self._unwritten.items()}
        return nested.filled(self._signature.inputs, {**values, **empty})

    def _expected(self, **values: Any) -> dict[str, Any]:
        outputs = self._run(self._given(values))
        return {name: outputs[name] for name in self._compared}

    def _check(self, initial: Mapping[str, Any], **outputs: Any) -> bool:
        shaped = {name: one.reshape(self._signature.shapes[name]) for name, one in outputs.items()}
        given = self._given(initial)
        if complaint := self._complaint(given, shaped):
            raise Error(complaint)
        if self._weak.blind and self._are_blind(given, shaped):
            raise Error(weaknesses.BLIND)
        return True

    def _are_blind(self, given: Any, outputs: Outputs) -> bool:
        """Whether they pass for other inputs too, where the reference's do not."""
        other = self._inputs.draw(1)
        passes = partial(self._passes, other, self._run(other))
        return any(
            passes({name: outputs[name] for name in group})
            and not passes({name: one for name, one in self._run(given).items() if name in group})
            for group in self._weak.blind
        )


def _naming(method: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """A callback that does not hold its case: a cycle would keep the case's arrays until a collection."""
    held: Any = weakref.WeakMethod(method)

    def named(**values: Any) -> Any:
        return held()(**values)

    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    named.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return named
