"""The evaluator that runs trials in this process, where a profiler or debugger sees them. Nothing contains a crash."""

from dataclasses import replace

from kerndyno import backends
from kerndyno.backends import locks
from kerndyno.backends.protocol import Backend, Ceiling, DeviceInfo
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.compiling import CompilePool
from kerndyno.execute.executor import Executor
from kerndyno.execute.local import LocalEvaluator
from kerndyno.execute.messages import CompileAhead, Outcome, RunJob
from kerndyno.spec.errors import InvalidLaunch


class InProcessEvaluator(LocalEvaluator):
    """It opens the device, unless it is given the open `backend`."""

    def __init__(
        self, device: DeviceInfo, compile_pool: CompilePool, timeout_s: float, backend: Backend | None = None
    ) -> None:
        super().__init__(device, compile_pool, timeout_s)
        self._executor = Executor(backend or backends.api(device.backend).open_device(device))
        self._loaded: CaseData | None = None

    def execute(self, data: CaseData, request: RunJob | CompileAhead, timeout_s: float) -> Outcome:
        with locks.turn_for_users_code(self._device):
            if self._loaded is not data:
                self._loaded = None
                try:
                    self._executor.load(data.plans, data.answer, bool(data.problem.check))
                except InvalidLaunch as error:  # a buffer past the device's limit
                    return Outcome("invalid", str(error))
                self._loaded = data
            outcome = self._executor.run(request)
        if outcome.needs_restart:
            self.rest()
        return replace(outcome, cacheable=False) if request.libraries else outcome  # a function is not traced here

    def ceiling(self, wanted: Ceiling) -> float:
        with locks.turn_on(self._device):
            return self._executor.backend.ceiling(wanted)

    def rest(self) -> None:
        self._loaded = None
        self._executor.load([], None)

    close = rest
