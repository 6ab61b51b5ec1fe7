"""`Probe`: a process of its own for the runs that are watched, so that no profiler is near the timed ones."""

from collections.abc import Sequence
from typing import Any

from kerndyno.backends import locks
from kerndyno.backends.protocol import Binary, DeviceInfo
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.child import Died
from kerndyno.execute.messages import Job, RunJob
from kerndyno.execute.watched import END_LIMIT_S, START_LIMIT_S, WatchedChild, environment_for
from kerndyno.spec.errors import Error
from kerndyno.spec.tooling import Variables


class Probe:
    """It starts at once, under the `launcher`. After a `failure` it runs nothing more."""

    def __init__(self, device: DeviceInfo, env: Variables, timeout_s: float, launcher: Sequence[str] = ()) -> None:
        self._device, self._timeout_s, self.failure = device, timeout_s, ""
        self._child: WatchedChild | None = None
        self._is_ready = False
        try:
            self._child = WatchedChild("kerndyno.explaining.probe_worker", environment_for(env), launcher)
            self._child.send(device)
        except OSError as error:
            self.failure = f"the process does not start: {error.strerror}"
        except Died:
            self.failure = "the process does not start"

    def watch(self, data: CaseData, binary: Binary, job: Job) -> Any:
        """What `probe_worker` found, or None."""
        if self.failure or not self._child:
            return None
        try:
            if not self._is_ready:
                self._child.receive(START_LIMIT_S)
                self._is_ready = True
            with locks.turn_on(self._device):
                self._child.send_job(data, request := RunJob(binary=binary, job=job))
                return self._child.result_of(request, self._timeout_s)
        except TimeoutError:
            self.failure = f"a run did not finish within {self._timeout_s:g} s. Use a smaller case, or raise --timeout"
            self.close()
        except Died:
            self.failure = self._child.cause_of_death().rstrip(".")
        except Error as error:
            self.failure = str(error).rstrip(".")
        return None

    def finish(self) -> None:
        """Let it end by itself. Only then does a profiler write its log."""
        if child := self._child:
            self._child = None
            child.finish(END_LIMIT_S)

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child.end()
