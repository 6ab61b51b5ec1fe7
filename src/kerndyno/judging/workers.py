"""`Workers`: a new worker process for every answer and reference on one device."""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from kerndyno import backends
from kerndyno.backends import locks
from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.compiling import CompilePool
from kerndyno.execute.process import WorkerChild, WorkerEvaluator
from kerndyno.judging.forks import ForkServer
from kerndyno.storage.store import Store


class _ForkedChild(WorkerChild):
    def __init__(self, server: ForkServer, device: DeviceInfo, environment: Mapping[str, str]) -> None:
        self._server, self.made_in = server, (environment, os.getcwd(), [*sys.path])  # noqa: PTH109
        # PyTorch builds an extension in a folder of its name. Answers share names, and a killed build leaves a lock.
        self._builds = tempfile.TemporaryDirectory(prefix="kerndyno-", ignore_cleanup_errors=True)
        super().__init__({"TORCH_EXTENSIONS_DIR": self._builds.name, **environment})
        self.open(device)

    def end(self, grace_s: float = 0.0) -> None:
        super().end(grace_s)
        self._builds.cleanup()

    def _start(self, command: Sequence[str], descriptors: Sequence[int], environment: Mapping[str, str]) -> Any:
        return self._server.fork([*descriptors, self._output.fileno()], environment)


class Workers:
    """One is always started ahead, as opening a GPU takes longer than a small task's verdict."""

    def __init__(self, device: DeviceInfo) -> None:
        self.device, self._store = device, Store(False)
        modules = ["torch", "torch.nn.functional", "cloudpickle", "kerndyno.judging.functions"]
        self._server = ForkServer([*modules, f"kerndyno.backends.{device.backend}.device", "triton"])
        self.compile_pool = CompilePool(backends.api(device.backend).make_compiler(device), device.is_host, self._store)
        self._next: _ForkedChild | None = None

    @property
    def is_sound(self) -> bool:
        return self._server.is_sound

    def take(self) -> WorkerChild:
        environment = {**os.environ, locks.IN_TURN: "1"}
        child, self._next = self._next, None
        if child and child.made_in != (environment, os.getcwd(), sys.path):  # noqa: PTH109
            child.end()
            child = None
        child = child or _ForkedChild(self._server, self.device, environment)
        self._next = None if self.device.is_host else _ForkedChild(self._server, self.device, environment)
        return child

    def close(self) -> None:
        if self._next:
            self._next.end()
        self._server.close()
        self.compile_pool.close()
        self._store.close()


class ForkedEvaluator(WorkerEvaluator):
    """Its workers are not traced, as no trial of theirs is stored."""

    def __init__(self, workers: Workers, timeout_s: float) -> None:
        self._workers = workers
        super().__init__(workers.device, workers.compile_pool, timeout_s, ["torch"])

    def set_paused(self, paused: bool) -> None:
        """On the host, its threads would otherwise take cores from the one that is being timed."""
        if self._child and self._child.ready and self._device.is_host:
            self._child.set_paused(paused)

    def _start(self, libraries: Sequence[str]) -> WorkerChild:
        """Libraries read their variables when they are imported, so a kernel with its own `env` gets no fork."""
        return super()._start(libraries) if any(self._kind) else self._workers.take()
