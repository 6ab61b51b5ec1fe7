"""The worker process: it answers requests until the tuner ends it, or ends itself."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from kerndyno import backends
from kerndyno.backends import locks
from kerndyno.backends.protocol import Backend, DeviceInfo
from kerndyno.execute.executor import Executor
from kerndyno.execute.functions import patches, triton
from kerndyno.execute.functions.tracing import hooks
from kerndyno.execute.messages import (
    CompileAhead,
    Import,
    Judge,
    JudgeShared,
    LoadCase,
    MeasureCeiling,
    Outcome,
    Question,
    Rest,
    RunJob,
)
from kerndyno.execute.serving import answered, serve
from kerndyno.execute.shared_outputs import SharedOutputs

_LONGEST_IDLING_S = 5.0


def main(channel: int, lifeline: int, warm_up: Callable[[Backend], None] = lambda _: None) -> None:
    hooks.install()
    serve(channel, lifeline, partial(_answering, warm_up=warm_up))


def _answering(connection: Connection, warm_up: Callable[[Backend], None]) -> Iterator[object]:
    (device, libraries), outputs = connection.recv(), SharedOutputs(recv_handle(connection))
    executor, request, reply = Executor(_open(device, libraries), outputs.places), Rest(), None
    replaced: Callable[[], str | None] | None = None
    warm_up(executor.backend)

    def ask(question: Question) -> Any:
        if replaced and request_runs_function:
            replaced()  # some checked runs come at moments that the function cannot foresee
        if isinstance(question, Judge):
            question = JudgeShared({name: raw.nbytes for name, raw in question.raw.items()}, question.strided)
        connection.send(question)
        return connection.recv()

    while True:
        hooks.note_libraries()
        yield reply
        if not isinstance(request, Rest):
            _idle(connection, executor)
        request = connection.recv()
        request_runs_function = isinstance(request, RunJob | CompileAhead) and bool(request.libraries)
        if isinstance(request, Import):
            replaced = None  # there is more to watch
        elif request_runs_function:
            replaced = replaced or patches.watch()
        reply = answered(_answer, request, connection, executor, ask)
        if replaced and request_runs_function and (complaint := replaced()):
            reply = Outcome("wrong", complaint, needs_restart=True)


def _open(device: DeviceInfo, libraries: Sequence[str]) -> Backend:
    api = backends.api(device.backend)
    with ThreadPoolExecutor() as meanwhile:
        opened = meanwhile.submit(api.open_device, device) if libraries else None
        _import(libraries)
    return opened.result() if opened else api.open_device(device)


def _import(libraries: Iterable[str]) -> None:
    """A library that fails to import is reported by the function that needs it."""
    with ThreadPoolExecutor() as meanwhile:
        for name in libraries:
            with contextlib.suppress(Exception):
                import_module(name)
                if name == "triton":
                    triton.start_up(meanwhile)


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


def _answer(request: Any, connection: Connection, executor: Executor, ask: Callable[[Question], Any]) -> Any:
    if isinstance(request, Rest):
        return executor.load([], None)
    if isinstance(request, Import):
        _import(request.libraries)
        return Outcome("ok")
    if isinstance(request, MeasureCeiling):
        executor.timer.wake()
        return executor.backend.ceiling(request.wanted)
    if isinstance(request, CompileAhead):
        try:
            return executor.run(request)
        except Exception:  # it only saves time, and leans on Triton's insides: each config can compile in its own trial
            return Outcome("unsupported", needs_restart=True)
    if not isinstance(request, LoadCase):
        return executor.run(request)
    descriptor = recv_handle(connection)
    try:
        return executor.load(request.mapped(descriptor, populate=True), ask, request.has_check)
    finally:
        os.close(descriptor)
