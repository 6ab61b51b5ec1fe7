"""One case of a task as a problem, with all that is worked out once for every answer."""

import copy
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.messages import Judge
from kerndyno.execute.selection import backend_of
from kerndyno.judging import functions
from kerndyno.judging.sources import Source
from kerndyno.measuring.observers.error import relative_error
from kerndyno.spec.dtypes import Array
from kerndyno.spec.errors import Error
from kerndyno.spec.function import Function
from kerndyno.spec.kernel import Kernel, Tunable
from kerndyno.spec.problem import Problem
from kerndyno.spec.source import language_of
from kerndyno.spec.values import Case


class TaskCase(ABC):
    """`weakness` says what the task's own check would pass, if that is too much. `exact` are outputs from float64."""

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

    def retyped_for(self, refusal: str) -> "TaskCase | None":
        """The same case with an answer's own types, if it was refused for those and the task's check is to decide."""
        return None

    def notes(self) -> list[str]:
        """What a reader of a verdict should know about the task."""
        return []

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
        return largest_error(outputs.values(self.data.plans), self.exact)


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


def largest_error(outputs: Mapping[str, Array], exact: Mapping[str, Array]) -> float:
    return max(relative_error(outputs[name], array) for name, array in exact.items())
