"""Workers that are forked from a process in which PyTorch is imported. Each is new, and starts in milliseconds."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from kerndyno.backends.protocol import Backend
from kerndyno.execute import worker
from kerndyno.execute.child import Child, Died
from kerndyno.execute.functions.arrays import load_framework
from kerndyno.execute.serving import serve
from kerndyno.spec.errors import Error

_START_LIMIT_S, _POLL_S = 600.0, 1e-3


class ForkServer:
    """It runs no code of an answer's and opens no device: a CUDA context does not survive a fork."""

    def __init__(self, modules: Sequence[str]) -> None:
        self._child, self._lock = Child(__name__, os.environ), threading.Lock()
        self._child.send(modules)
        self._is_ready = False
        self.is_sound = True

    def fork(self, descriptors: Sequence[int], environment: Mapping[str, str]) -> "Fork":
        """`descriptors` are the worker's channel, its lifeline and its output."""
        return Fork(self, self.ask((dict(environment), os.getcwd(), [*map(os.path.abspath, sys.path)]), descriptors))  # noqa: PTH109

    def ask(self, request: object, descriptors: Sequence[int] = ()) -> Any:
        with self._lock:
            if not self.is_sound:
                raise Error("The process that starts the workers has ended. Judge again.")
            self.is_sound = False  # until the reply is in, as Ctrl-C would leave it for the next request
            try:
                if not self._is_ready:
                    self._child.receive(_START_LIMIT_S)
                    self._is_ready = True
                self._child.send(request)
                for descriptor in descriptors:
                    self._child.send(None, descriptor)
                reply = self._child.receive(_START_LIMIT_S)
            except (Died, TimeoutError):
                raise Error(f"The process that starts the workers failed. {self._child.cause_of_death()}") from None
            self.is_sound = True
        if isinstance(reply, Error):
            raise reply
        return reply

    def close(self) -> None:
        self.is_sound = False
        self._child.end()


class Fork:
    """As much of a `subprocess.Popen` as a `Child` needs. Its id stays its own until it has been waited for."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self._server, self.pid = server, pid
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        start = time.monotonic()
        while self.returncode is None:
            if not self._server.is_sound and not self._server._lock.locked():
                self.returncode = -signal.SIGKILL  # nobody is left to tell
            elif (code := self._server.ask(self.pid)) is not None:
                self.returncode = code
            elif timeout is not None and time.monotonic() - start > timeout:
                raise subprocess.TimeoutExpired("a worker", timeout)
            else:
                time.sleep(_POLL_S)
        return self.returncode

    def send_signal(self, sig: int) -> None:
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, sig)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def main(channel: int, lifeline: int) -> None:
    serve(channel, lifeline, lambda connection: _answering(connection, lifeline))


def _answering(connection: Connection, lifeline: int) -> Iterator[object]:
    for name in connection.recv():
        with contextlib.suppress(Exception):  # the answer that needs it reports that
            import_module(name)
    gc.freeze()
    yield None
    while True:
        request = connection.recv()
        if isinstance(request, int):
            pid, status = os.waitpid(request, os.WNOHANG)
            yield os.waitstatus_to_exitcode(status) if pid else None
            continue
        descriptors = [recv_handle(connection) for _ in range(3) if connection.recv() is None]
        with warnings.catch_warnings(action="ignore"):  # the other thread only waits on the lifeline
            pid = os.fork()
        if not pid:
            _be_a_worker((connection.fileno(), lifeline), *request, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        yield pid


def _be_a_worker(
    unused: Sequence[int],
    environment: Mapping[str, str],
    folder: str,
    path: list[str],
    channel: int,
    lifeline: int,
    output: int,
) -> None:
    try:
        os.setsid()
        for stream in (1, 2):
            os.dup2(output, stream)
        for descriptor in (output, *unused):
            os.close(descriptor)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        sys.path[:] = path
        worker.main(channel, lifeline, _warm_up)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _warm_up(backend: Backend) -> None:
    """While it waits for its answer. It launches nothing, as another worker may be timing."""
    if backend.info.backend == "cuda":
        with contextlib.suppress(Exception):  # the answer that needs it reports that
            load_framework("torch", backend).cuda.current_blas_handle()
