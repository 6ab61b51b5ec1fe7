"""The program's handle on its worker, which waits a little for the next kernel to be tuned."""

import os
import threading
from typing import Any

from kerndyno.backends import locks
from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.child import Child, Died
from kerndyno.execute.messages import Rest
from kerndyno.spec.errors import Error

SETUP_LIMIT_S = 600.0
# A model's kernels come one after another. After the last, the worker's context must not keep the GPU's memory.
_IDLE_S = 5.0
_idle: dict[tuple[int, str], tuple["Worker", threading.Timer]] = {}  # by process and device


class Worker(Child):
    def __init__(self, device: DeviceInfo) -> None:
        super().__init__("kerndyno.autotuning.worker", {**os.environ, locks.IN_TURN: "1"})
        self.send(device)
        self._owner, self._is_ready = (os.getpid(), device.id), False

    @staticmethod
    def take(device: DeviceInfo) -> "Worker":
        if not (waiting := _idle.pop((os.getpid(), device.id), None)):
            return Worker(device)
        worker, timer = waiting
        timer.cancel()
        try:
            worker.set_up(Rest())
        except Error:  # it was killed while it waited
            worker.end()
            return Worker(device)
        return worker

    def leave(self) -> None:
        def end() -> None:
            if waiting := _idle.pop(self._owner, None):
                waiting[0].end()

        self.set_up(Rest())
        timer = threading.Timer(_IDLE_S, end)
        timer.daemon, _idle[self._owner] = True, (self, timer)
        timer.start()

    def receive(self, timeout_s: float) -> Any:
        if isinstance(reply := super().receive(timeout_s), Error):
            raise reply
        return reply

    def set_up(self, message: object, descriptor: int | None = None) -> None:
        try:
            if not self._is_ready:
                self.receive(SETUP_LIMIT_S)
                self._is_ready = True
            self.send(message, descriptor)
            self.receive(SETUP_LIMIT_S)
        except (Died, TimeoutError):
            raise Error(f"The worker could not take copies of the arguments. {self.cause_of_death()}") from None
