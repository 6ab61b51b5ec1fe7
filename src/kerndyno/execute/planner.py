"""From a kernel, a case and a config to what must be compiled and how to run it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from kerndyno.backends.names import names_of, used_constants, words_in
from kerndyno.backends.protocol import Binary, Call, Unit, Variant
from kerndyno.execute.calls import CallPlanner
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.messages import Job, JobStep, TrialSpec
from kerndyno.execute.units import Units
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec import dtypes
from kerndyno.spec.arguments import Scratch
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error
from kerndyno.spec.kernel import Kernel, Tunable
from kerndyno.spec.launch import Launch, Step
from kerndyno.spec.rules import with_derived
from kerndyno.spec.tooling import BUILD_DIR, as_variables
from kerndyno.spec.values import Case, Config

T = TypeVar("T")
Slots = Mapping[str, BufferPlan | np.generic]


class Arguments(Protocol):
    """As much of a `CaseFacts` as a kernel's plan needs."""

    case: Case
    scope: dict[str, Any]
    slots: dict[str, BufferPlan | np.generic]


class Planner(ABC):
    """Makes the trial specs of one kernel or function."""

    kernel: Tunable
    unit: Unit

    @abstractmethod
    def require_names(self, known: set[str]) -> None:
        """Fail now if a callback names something else."""

    @abstractmethod
    def plan(self, data: CaseFacts, config: Config) -> TrialSpec: ...

    def _plan(self, config: Config, variant: Variant, job: Job, binary: Binary | None = None) -> TrialSpec:
        kernel = self.kernel
        return TrialSpec(kernel.name, kernel.name if kernel.baseline else None, variant, job, binary, config)


class KernelPlanner(Planner):
    kernel: Kernel

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self._units = kernel, Units(kernel)
        self.unit = self._units.common
        self._for_tools = {name for callback in kernel.tool_callbacks for name in callback.names} & kernel.params.keys()

    def require_names(self, known: set[str]) -> None:
        kernel = self.kernel
        for callback in kernel.callbacks:
            callback.require(
                known | {BUILD_DIR} if kernel.build and callback in (kernel.build, kernel.options) else known
            )

    def plan(self, data: Arguments, config: Config) -> TrialSpec:
        kernel = self.kernel
        scope, rest = with_derived({**data.scope, **config}, kernel.derived), (*data.case, *config)

        def given(callback: Callback, checked: Callable[[Any, str], T]) -> T:
            return checked(callback(scope, rest), callback.role)

        constants: dict[str, Any] = {"elem_t": dtypes.resolve(data.case["dtype"])} if "dtype" in data.case else {}
        for name, value in given(kernel.constants, _as_dict).items():
            if name in config:
                raise Error(f"{kernel.constants.role} gives {name!r}, which is a parameter. Rename one.")
            constants[name] = dtypes.as_constant(value)
        scratch = self._scratch(given(kernel.scratch, _as_dict), data.slots)
        arguments = CallPlanner(kernel, {**data.slots, **{plan.name: plan for plan in scratch}}, scope, rest)
        listed = self._steps(kernel.launch(scope, rest))
        steps: list[JobStep] = []
        calls: dict[Call, int] = {}
        for step, (call, args) in zip(listed, arguments.calls(listed, self.unit.name), strict=True):
            steps.append(JobStep(calls.setdefault(call, len(calls)), call, step.launch, args))
        values = [*constants.values(), *(value for step in listed for _, value in step.constants)]
        unit = self._units.of(scope, rest, [value for value in values if isinstance(value, str)])
        symbols = {name: self._symbol(name, arguments, data.slots) for name in kernel.symbols}
        job = Job(tuple(steps), scratch, symbols, env=given(kernel.env, as_variables), compiler=unit.compiler)
        return self._plan(config, self._without_unused(Variant(unit, {**constants, **config}, tuple(calls))), job)

    def _without_unused(self, variant: Variant) -> Variant:
        """Configs that differ only in a parameter for the tools, such as a thread count, can then share a binary."""
        if not self._for_tools:
            return variant
        unit, others = variant.unit, [value for name, value in variant.constants.items() if name not in self._for_tools]
        texts = [*unit.options, *map(str, others), *(f"{call.entry} {call.constants}" for call in variant.calls)]
        words = words_in(*texts).union(*(names_of(one).words for one in (unit, *unit.sources)))
        unused = self._for_tools - used_constants(variant.constants, words).keys()
        return replace(variant, constants={k: v for k, v in variant.constants.items() if k not in unused})

    def _scratch(self, given: Mapping[str, Any], slots: Slots) -> tuple[BufferPlan, ...]:
        for name, value in given.items():
            if not isinstance(value, Scratch) or name in slots:
                raise Error(f"{self.kernel.scratch.role} must give a kd.Scratch under a new name; {name!r} is not.")
        return tuple(BufferPlan(name, "scratch", s.shape, s.dtype, s.zero) for name, s in given.items())

    def _steps(self, given: object) -> Sequence[Step]:
        steps = [Step(self.kernel.entry, given)] if isinstance(given, Launch) else given
        steps = [steps] if isinstance(steps, Step) else steps
        if not isinstance(steps, list | tuple) or not steps or not all(isinstance(step, Step) for step in steps):
            raise Error(f"{self.kernel.launch.role} gave {given!r}. It must give a kd.Launch or a list of kd.Step.")
        return steps

    def _symbol(self, name: str, arguments: CallPlanner, slots: Slots) -> str | np.generic:
        value = arguments.value_of(name)
        if not isinstance(slot := slots.get(name), np.generic) and not (slot and slot.role == "in"):
            raise Error(f"The symbol {name!r} of {self.kernel.name} is constant. Make it kd.In or a scalar.")
        return value


def _as_dict(given: object, role: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise Error(f"{role} gave {given!r}. It must give a dict.")
    return given
