"""The process in which a call's configs run, so that a fault or a hang cannot reach the program."""

import contextlib
import os
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

import numpy as np

from kerndyno import backends
from kerndyno.autotuning.launching import Launcher, address_of
from kerndyno.autotuning.messages import Expect, Load, Prepare
from kerndyno.autotuning.outputs import Probe, checked_plans, with_answers
from kerndyno.backends.protocol import Backend, Binary
from kerndyno.execute.executor import Executor
from kerndyno.execute.functions.calling import Raised
from kerndyno.execute.messages import Outcome, Rest
from kerndyno.execute.serving import answered, serve
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec import dtypes
from kerndyno.spec.errors import CompileError, DeviceFault, Error, InvalidLaunch


def main(channel: int, lifeline: int) -> None:
    serve(channel, lifeline, _answering)


def _answering(connection: Connection) -> Iterator[object]:
    device = connection.recv()
    with ThreadPoolExecutor() as meanwhile:
        backend = meanwhile.submit(backends.api(device.backend).open_device, device)
        import_module("triton")
    executor = LaunchExecutor(backend.result(), connection)
    yield None
    while True:
        yield answered(executor.answer, connection.recv())


class LaunchExecutor(Executor):
    """It finds the expected outputs itself, so they never leave this process."""

    def __init__(self, backend: Backend, connection: Connection) -> None:
        super().__init__(backend)
        self._functions = self._launcher = Launcher(backend)
        self._connection = connection
        self._given: Sequence[BufferPlan] = ()

    def answer(self, request: Any) -> Outcome:
        if isinstance(request, Load):
            self._take_in(request)
        elif isinstance(request, Rest):
            self._given = ()
            self.load((), None)
            self._launcher.forget()
        elif isinstance(request, Prepare):
            with contextlib.suppress(Error):  # its run will tell
                self._launcher.bind(Binary(request.launch, []), None, self._guarded)
        elif isinstance(request, Expect):
            return self._expect(request)
        else:
            return self.run(request)
        return Outcome("ok")

    def _take_in(self, request: Load) -> None:
        """A buffer keeps its address when it is loaded again, so tables of addresses can be set right afterwards."""
        descriptor = recv_handle(self._connection)
        self._given = request.layout.mapped(descriptor, populate=True)
        os.close(descriptor)
        self.load(self._given, None)
        names = {one.buffer for one in request.relocations}
        tables = {plan.name: np.array(plan.initial) for plan in self._given if plan.name in names}
        for one in request.relocations:
            address = address_of(self.backend, self._guarded.buffers[one.target].data) + one.target_offset
            tables[one.buffer][one.offset : one.offset + 8].view(np.uint64)[0] = address
        if tables:
            self._given = [replace(plan, initial=tables.get(plan.name, plan.initial)) for plan in self._given]

    def _expect(self, request: Expect) -> Outcome:
        if self._plans is not self._given:
            self.load(self._given, None)
        try:
            launch = self._launcher.bind(Binary(request.launch, []), None, self._guarded)
            written = Probe(self.backend, self._guarded, launch.call).written(request.poisonable)
        except (InvalidLaunch, CompileError) as error:
            return Outcome("invalid", str(error))
        except (DeviceFault, Raised) as error:
            return Outcome("crashed", str(error), needs_restart=True)
        written = with_answers(written, {plan.name: plan for plan in self._given}, request.answers)
        floats = getattr(pickle.loads(request.launch).kernel, "floats", ())
        plans, outputs = checked_plans(self._given, written, floats)

        def widest(question: Any) -> Any:
            return dtypes.to_bytes(outputs[question.name].margins()), True

        self.load(plans, widest)
        return Outcome("ok", observed={"outputs": len(outputs)})
