"""The worker process: it answers requests until the tuner ends it, or ends itself."""

import contextlib
import ctypes
import os
import resource
import signal
import threading
import time
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from kerndyno import backends
from kerndyno.backends import locks
from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.child import wake_with_parent
from kerndyno.execute.executor import Executor
from kerndyno.execute.functions import triton
from kerndyno.execute.functions.tracing import hooks
from kerndyno.execute.messages import CompileAhead, Import, LoadCase, MeasureCeiling, Outcome, Question, Rest
from kerndyno.spec.errors import Error

_LONGEST_IDLING_S = 5.0


def main(channel: int, lifeline: int) -> None:
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
    wake_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    hooks.install()
    connection, executor, request = Connection(channel), None, Rest()
    device, libraries = connection.recv()
    flush_c_output = ctypes.CDLL(None).fflush
    while True:
        try:
            if executor is None:
                executor, reply = _start(device, libraries), None
            else:
                if not isinstance(request, Rest):
                    _idle(connection, executor)
                reply = _answer(request := connection.recv(), connection, executor)
        except (EOFError, ConnectionError):
            return
        except Error as error:
            reply = error.with_traceback(None)
        except Exception:
            reply = Error(f"kerndyno's worker failed. This is a fault in kerndyno:\n{traceback.format_exc()}")
        flush_c_output(None)
        hooks.note_libraries()
        connection.send(reply)


def _start(device: DeviceInfo, libraries: Sequence[str]) -> Executor:
    api = backends.api(device.backend)
    with ThreadPoolExecutor() as meanwhile:
        opened = meanwhile.submit(api.open_device, device) if libraries else None
        _import(libraries)
    return Executor(opened.result() if opened else api.open_device(device))


def _import(libraries: Iterable[str]) -> None:
    """A library that fails to import is reported by the function that needs it."""
    with ThreadPoolExecutor() as meanwhile:
        for name in libraries:
            with contextlib.suppress(Exception):
                import_module(name)
                if name == "triton":
                    triton.start_up(meanwhile)


def _end_with_parent(lifeline: int) -> None:
    """The pipe closes however the parent dies, and this thread runs even while a kernel hangs."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _idle(connection: Connection, executor: Executor) -> None:
    """Hold a GPU's clocks up while the next binary is being compiled, unless another has its turn there."""
    start = time.perf_counter()
    while not executor.backend.info.is_host and not connection.poll(0.002):
        if time.perf_counter() - start > _LONGEST_IDLING_S:
            return
        with locks.turn_if_free(executor.backend.info) as free:
            if free:
                executor.backend.keep_busy()
                executor.timer.note_activity()


def _answer(request: Any, connection: Connection, executor: Executor) -> Any:
    if isinstance(request, Rest):
        return executor.load([], None)
    if isinstance(request, Import):
        _import(request.libraries)
        return Outcome("ok")
    if isinstance(request, MeasureCeiling):
        executor.timer.wake()
        return getattr(executor.backend, request.name)()
    if isinstance(request, CompileAhead):
        try:
            return executor.run(request)
        except Exception:  # it only saves time, and leans on Triton's insides: each config can compile in its own trial
            return Outcome("unsupported", needs_restart=True)
    if not isinstance(request, LoadCase):
        return executor.run(request)

    def ask(question: Question) -> Any:
        connection.send(question)
        return connection.recv()

    descriptor = recv_handle(connection)
    try:
        return executor.load(request.mapped(descriptor, populate=True), ask, request.has_check)
    finally:
        os.close(descriptor)
