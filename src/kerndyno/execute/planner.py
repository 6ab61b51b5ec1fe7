"""From a kernel, a case and a config to what must be compiled and how to run it."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from kerndyno.backends.includes import make_unit
from kerndyno.backends.protocol import Binary, Call, Unit, Variant
from kerndyno.execute.calls import CallPlanner
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.messages import Job, JobStep, TrialSpec
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec import dtypes
from kerndyno.spec.arguments import Scratch
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error
from kerndyno.spec.kernel import Kernel, Tunable
from kerndyno.spec.launch import Launch, Step
from kerndyno.spec.rules import with_derived
from kerndyno.spec.tooling import Words, as_command, as_options, as_variables
from kerndyno.spec.values import Case, Config

T = TypeVar("T")
Slots = Mapping[str, BufferPlan | np.generic]
_KEPT_UNITS = 64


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
    """Its source is read once, so that every config of a run comes from the same text."""

    kernel: Kernel

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._text = kernel.read()
        self._units: dict[object, Unit] = {}
        self._unit = functools.lru_cache(_KEPT_UNITS)(self._read_unit)
        self._strings = frozenset(v for values in kernel.params.values() for v in values if isinstance(v, str))
        # It stands for all configs, so it lacks what differs between them.
        self.unit = self._unit(self._strings, _fixed(kernel.options, as_options), _fixed(kernel.compiler, as_command))

    def require_names(self, known: set[str]) -> None:
        for callback in self.kernel.callbacks:
            callback.require(known)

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
        for step, bound in zip(listed, arguments.bind(listed), strict=True):
            call = Call(step.entry, tuple(slot for slot, _ in bound), self.unit.name)
            steps.append(JobStep(calls.setdefault(call, len(calls)), call, step.launch, tuple(v for _, v in bound)))
        strings = self._strings.union(value for value in constants.values() if isinstance(value, str))
        unit = self._unit(strings, given(kernel.options, as_options), given(kernel.compiler, as_command))
        symbols = {name: self._symbol(name, arguments, data.slots) for name in kernel.symbols}
        job = Job(tuple(steps), scratch, symbols, env=given(kernel.env, as_variables), compiler=unit.compiler)
        return self._plan(config, Variant(unit, {**constants, **config}, tuple(calls)), job)

    def _read_unit(self, strings: frozenset[str], options: Words, compiler: Words) -> Unit:
        """Strings matter only if they name headers, so most give a unit that is known."""
        kernel = self.kernel
        name, folder = (kernel.path.name, kernel.path.parent) if kernel.path else (kernel.name, kernel.folder)
        if compiler and os.sep in compiler[0]:
            compiler = (str(kernel.folder / compiler[0]), *compiler[1:])
        unit = make_unit(
            name, self._text, kernel.language, folder, kernel.include_dirs, options, sorted(strings), compiler
        )
        return self._units.setdefault((unit.digest, unit.routes, unit.include_dirs), unit)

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


def _fixed(callback: Callback, checked: Callable[[Any, str], Words]) -> Words:
    return () if callback.names or callback.takes_rest else checked(callback({}), callback.role)


def _as_dict(given: object, role: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise Error(f"{role} gave {given!r}. It must give a dict.")
    return given
