"""The usual evaluator. It runs trials in a worker process, which it replaces after a crash or a hang."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

from kerndyno.backends import locks
from kerndyno.backends.protocol import Ceiling, DeviceInfo, NeedsNewProcess
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.child import Child, Died
from kerndyno.execute.compiling import CompilePool
from kerndyno.execute.functions.tracing.states import States
from kerndyno.execute.functions.tracing.trace import Trace
from kerndyno.execute.local import LocalEvaluator
from kerndyno.execute.messages import (
    CompileAhead,
    Import,
    Judge,
    JudgeShared,
    MeasureCeiling,
    Outcome,
    Question,
    Rest,
    RunJob,
)
from kerndyno.execute.shared_outputs import SharedOutputs
from kerndyno.execute.spinning import SpinningThreads
from kerndyno.spec.errors import Error, InvalidLaunch, OutOfMemory
from kerndyno.spec.tooling import Variables, Words
from kerndyno.spec.trial import CORRECT

_SETUP_LIMIT_S = 600.0
# Each worker that waits holds the case, beside what it needs itself.
_MOST_WAITING, _WAITING_SHARE_OF_MEMORY, _WORKER_BYTES = 12, 1 / 8, 2**26

# What a job asks of its worker: see `Job`.
Kind = tuple[Variables, Words]
_USUAL: Kind = (), ()
_this_thread = threading.local()


class WorkerChild(Child):
    """One worker process, from its start to its end."""

    def __init__(self, environment: Mapping[str, str], trace: Trace | None = None) -> None:
        super().__init__("kerndyno.execute.worker", trace.environment if trace else environment)
        self.trace, self.outputs = trace, SharedOutputs()
        self.ready, self.imported = False, {"numpy"}
        self.loaded: object = None

    def open(self, device: DeviceInfo, libraries: Sequence[str] = ()) -> Self:
        self.send((device, libraries), self.outputs.descriptor)
        self.imported.update(libraries)
        return self

    def send(self, message: object, descriptor: int | None = None) -> None:
        self.resting = isinstance(message, Rest)
        super().send(message, descriptor)

    def receive(self, timeout_s: float) -> Any:
        if isinstance(reply := super().receive(timeout_s), Error):
            raise reply
        return reply

    def end(self, grace_s: float = 0.0) -> None:
        super().end(grace_s)
        del self.outputs  # a traceback may keep this object for long, and must not keep that file open
        if self.trace:
            self.trace.close()


@contextmanager
def head_start() -> Iterator[None]:
    """A worker does its imports while the driver starts. The first evaluator without functions takes it over."""
    _this_thread.early = WorkerChild({**os.environ, locks.IN_TURN: "1"})
    try:
        yield
    finally:
        if unused := vars(_this_thread).pop("early", None):
            unused.end()


class WorkerEvaluator(LocalEvaluator):
    """`libraries` are those that its functions will need. Waiting for the device counts against no time limit.

    Only a worker that runs functions is traced. One worker is in use at a time, and those of other kinds wait.
    `outputs` are the last that a worker sent to be judged.
    """

    def __init__(
        self, device: DeviceInfo, compile_pool: CompilePool, timeout_s: float, libraries: Sequence[str] = ()
    ) -> None:
        super().__init__(device, compile_pool, timeout_s)
        self._environment = {**os.environ, locks.IN_TURN: "1"}
        self._states, self._runs_functions = States(self._environment), bool(libraries)
        self._kind, self._spinning = _USUAL, SpinningThreads()
        self.outputs: Judge | None = None
        self._waiting: dict[Kind, WorkerChild] = {}
        # Now, so that it starts and imports while the first case is prepared.
        self._child: WorkerChild | None = self._start(libraries)
        self._interrupted = False

    def execute(self, data: CaseData, request: RunJob | CompileAhead, timeout_s: float) -> Outcome:
        try:
            return self._execute(data, request, timeout_s)
        except NeedsNewProcess:
            self._end_child()
            return self._execute(data, request, timeout_s)

    def _execute(self, data: CaseData, request: RunJob | CompileAhead, timeout_s: float) -> Outcome:
        complaints: list[str | None] = []
        self.outputs = None

        def take_turn() -> None:
            turn.enter_context(locks.turn_on(self._device))
            if self._device.is_host and isinstance(request, RunJob) and request.timing:
                self._spinning.wait()

        def answer(question: Question) -> Any:
            turn.close()  # the problem's `check` may take long, or need the device itself
            if isinstance(question, JudgeShared):
                self.outputs = Judge(child.outputs.places(question.sizes), question.strided)
                complaints.append(reply := data.answer(self.outputs))
            else:
                reply = data.answer(question)
            take_turn()
            return reply

        with ExitStack() as turn:
            take_turn()
            if self._interrupted:
                raise Error("The run has been interrupted.")
            self._change_to((request.job.env, request.job.compiler) if isinstance(request, RunJob) else _USUAL, data)
            if request.libraries and not self._runs_functions:
                self._runs_functions = True
                self._end_child()
            try:
                child = self._with_case(data)
            except InvalidLaunch as error:  # a buffer past the device's limit
                return Outcome("invalid", str(error))
            outcome = Outcome("ok")
            if trace := child.trace if request.libraries else None:
                trace.begin()
            if lacking := frozenset(request.libraries - child.imported):
                child.imported |= lacking
                outcome = ask(child, Import(lacking), _SETUP_LIMIT_S, answer)
            if not outcome.needs_restart:
                outcome = ask(child, request, timeout_s, answer)
            if data.withheld and isinstance(request, RunJob) and outcome.status in CORRECT:
                outcome = self._confirmed(outcome, data, request, complaints)
            if trace:
                if outcome.status == "timeout":
                    trace.note_mapped(child.pid)
                # One that died has taken the list of its libraries with it.
                outcome = replace(outcome, cacheable=False) if outcome.status == "crashed" else trace.added_to(outcome)
            if outcome.needs_restart:
                self._end_child()
        return outcome

    def _confirmed(
        self, outcome: Outcome, data: CaseData, request: RunJob, complaints: Sequence[str | None]
    ) -> Outcome:
        """A function shares the worker's process, so the worker's word that it is right does not count."""
        if not self.outputs or any(complaints):
            cause = next(filter(None, complaints), "Its outputs were never sent to be checked.")
            return Outcome("wrong", f"It interfered with the checks in its process. {cause}", needs_restart=True)
        error = data.error_of(self.outputs) if "error" in request.observers else None
        return outcome if error is None else replace(outcome, observed=outcome.observed | {"error": error})

    def ceiling(self, wanted: Ceiling) -> float:
        with locks.turn_on(self._device):
            self._change_to(_USUAL)
            rate: float = self._set_up(f"measure the {wanted.name} ceiling", MeasureCeiling(wanted))
        return rate

    def rest(self) -> None:
        self._keep_waiting(0)
        if self._child and not self._child.resting:
            self._child.loaded = None
            with locks.turn_on(self._device):
                self._set_up("start" if not self._child.ready else "free its buffers", Rest())

    def interrupt(self) -> None:
        self._interrupted = True
        if child := self._child:
            child.kill()
        super().interrupt()

    def close(self) -> None:
        self._keep_waiting(0)
        self._end_child()

    def _change_to(self, kind: Kind, data: CaseData | None = None) -> None:
        """On the host, one that waits is paused: its threads may spin for long after their last work."""
        if kind == self._kind:
            return
        if self._child:
            self._child.set_paused(self._device.is_host and self._child.ready)
            self._waiting[self._kind] = self._child
        self._kind, self._child = kind, self._waiting.pop(kind, None)
        if self._child:
            self._child.set_paused(False)
        if data:
            room_bytes = _WAITING_SHARE_OF_MEMORY * self._device.memory_bytes
            self._keep_waiting(min(_MOST_WAITING, int(room_bytes / (data.footprint_bytes + _WORKER_BYTES))))

    def _keep_waiting(self, most: int) -> None:
        while len(self._waiting) > most:
            self.generation += 1
            self._waiting.pop(next(iter(self._waiting))).end()

    def _end_child(self) -> None:
        if child := self._child:
            self._child = None
            self.generation += 1
            child.end()

    def _start(self, libraries: Sequence[str]) -> WorkerChild:
        trace = Trace(self._environment, self._states) if self._runs_functions and self._kind == _USUAL else None
        variables = {**self._environment, **dict(self._kind[0])}
        early = None if trace or self._kind != _USUAL else vars(_this_thread).pop("early", None)
        child = early or WorkerChild({k: v for k, v in variables.items() if v is not None}, trace)
        return child.open(self._device, libraries)

    def _with_case(self, data: CaseData) -> WorkerChild:
        if not self._child or self._child.loaded != data.digest:
            if self._child:
                self._child.loaded = None
            self._set_up(f"load {data.label}", data.layout, data.descriptor)
        assert self._child
        self._child.loaded = data.digest
        return self._child

    def _set_up(self, task: str, message: object, descriptor: int | None = None) -> Any:
        """A request that runs no code of the user's, so its failure is no config's fault."""
        child = self._child = self._child or self._start(())
        try:
            if not child.ready:
                child.receive(_SETUP_LIMIT_S)
                child.ready = True
            child.send(message, descriptor)
            return child.receive(_SETUP_LIMIT_S)
        except TimeoutError:
            raise Error(f"The worker could not {task} on {self._device.id} in time. Check the device.") from None
        except Died:
            cause = child.cause_of_death()
            advice = "\nThe host probably ran out of memory: use a smaller case." if child.was_killed else ""
            raise Error(f"The worker could not {task} on {self._device.id}. {cause}{advice}") from None
        except OutOfMemory as error:
            raise OutOfMemory(f"The worker could not {task} on {self._device.id}. {error}") from None


def ask(child: Child, request: object, timeout_s: float, answer: Callable[[Question], Any] = lambda _: None) -> Outcome:
    """A worker that hangs or dies gives an outcome too. The time that its questions take does not count."""
    try:
        child.send(request)
        deadline = time.monotonic() + timeout_s
        while isinstance(reply := child.receive(deadline - time.monotonic()), Question):
            paused = time.monotonic()
            child.send(answer(reply))
            deadline += time.monotonic() - paused
    except TimeoutError:
        message = (
            f"It did not finish within {round(timeout_s, 2):g} s. If it is only slow, raise --timeout (timeout_s)."
        )
        return Outcome("timeout", message, timeout_s=timeout_s, needs_restart=True)
    except Died:
        # A kill comes from outside, such as the system running out of memory: the config may be sound.
        return Outcome("crashed", child.cause_of_death(), needs_restart=True, cacheable=not child.was_killed)
    outcome: Outcome = reply
    return replace(outcome, message=outcome.message + child.last_words()) if outcome.status == "crashed" else outcome
