"""Runs, checks and times jobs on an open device. It lives in the worker."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kerndyno.backends.limits import require_resident_together
from kerndyno.backends.protocol import Backend, Dispatch, Fill, Invoke, Run
from kerndyno.backends.signatures import write_symbol
from kerndyno.backends.steps import places
from kerndyno.execute.functions.calling import FunctionHost, Raised, WrongResult
from kerndyno.execute.functions.switching import other_inputs, time_series
from kerndyno.execute.messages import CompileAhead, Job, Judge, Outcome, Question, RunJob, Widen
from kerndyno.measuring.buffers import POISONS, BufferPlan, GuardedBuffer
from kerndyno.measuring.guarded import Fault, GuardedBuffers, Room
from kerndyno.measuring.observers import OBSERVERS
from kerndyno.measuring.observers.subject import Subject
from kerndyno.measuring.timer import Timer
from kerndyno.measuring.timing import Measurement
from kerndyno.spec import dtypes
from kerndyno.spec.errors import CompileError, DeviceFault, Error, InvalidLaunch, OutOfMemory, Unsupported
from kerndyno.spec.trial import Status

Timed = tuple[Fill | Dispatch, ...] | tuple[Invoke]
# Fewer checked runs than this tell so little that they may take several times as long.
_FEW_REPEATS, _PATIENCE = 100, 4
# To move its median, a function must skip half of its timed runs. It then gets through these once in 250 times.
_MOST_SERIES = 9


class Executor:
    def __init__(self, backend: Backend, room: Room | None = None) -> None:
        """`room` is where outputs are put to be judged."""
        self.backend, self.timer, self._room = backend, Timer(backend), room
        self._guarded = GuardedBuffers(backend, {})
        self._ask: Callable[[Question], Any] | None = None
        self._plans: Sequence[BufferPlan] = ()
        self._earlier_plans: Sequence[BufferPlan] = ()
        self._has_check = False
        self._kept: dict[object, list[Any]] = {}
        self._functions = FunctionHost(backend)
        self._moved = False

    def load(self, plans: Sequence[BufferPlan], ask: Callable[[Question], Any] | None, has_check: bool = False) -> None:
        """A buffer of unchanged size keeps its address, so a kernel that goes by addresses is found out."""
        self._earlier_plans = self._plans if plans and has_check else ()
        self._plans, self._ask, self._has_check, self._moved = plans, ask, has_check, False
        self._lay_out([replace(plan, strides=None) for plan in plans], {})

    def _lay_out(self, plans: Sequence[BufferPlan], kept: Mapping[str, GuardedBuffer]) -> None:
        sizes = {plan.name: plan.memory_bytes for plan in plans if plan.name not in kept}
        old = {name: b for name, b in self._guarded.buffers.items() if sizes.get(name) == b.plan.memory_bytes}
        self._guarded = self._guarded.with_buffers({})
        for name in old:
            old[name].initial = old[name].expected = old[name].margins = None
        buffers = {p.name: kept.get(p.name) or GuardedBuffer(self.backend, p, old.get(p.name)) for p in plans}
        self._guarded = self._guarded.with_buffers(buffers)

    def _use_strides(self, wanted: bool) -> None:
        """A function sees the strides that its arguments were given with. A source kernel sees row-major arrays."""
        plans = [plan if wanted else replace(plan, strides=None) for plan in self._plans]
        strides = {plan.name: plan.strides for plan in plans}
        kept = {name: buffer for name, buffer in self._guarded.buffers.items() if buffer.plan.strides == strides[name]}
        if len(kept) < len(plans):
            self._lay_out(plans, kept)

    def run(self, request: RunJob | CompileAhead) -> Outcome:
        try:
            return self._attempt(request)
        except OutOfMemory as error:
            return Outcome("invalid", f"Its scratch does not fit. {error}", cacheable=False)
        except DeviceFault as error:
            return Outcome("crashed", str(error), needs_restart=True)
        except InvalidLaunch as error:
            failure = Outcome("invalid", str(error))
        except Unsupported as error:
            failure = Outcome("unsupported", str(error))
        except CompileError as error:
            failure = Outcome("compile_error", str(error))
        except WrongResult as error:
            failure = Outcome("wrong", str(error))
        except Raised as error:
            failure = Outcome("crashed", str(error))
        is_function = isinstance(request, RunJob) and request.job.function
        return self._functions.after_failure(failure, self._guarded) if is_function else failure

    def _attempt(self, request: RunJob | CompileAhead) -> Outcome:
        try:
            self._use_strides(not isinstance(request, RunJob) or request.job.function is not None)
            if isinstance(request, RunJob):
                return self._run(request)
            self._functions.compile_ahead(request, self._guarded)
            return Outcome("ok")
        finally:
            self._functions.release()
            self.timer.note_activity()

    def _run(self, request: RunJob) -> Outcome:
        require_variables(request.job)
        if "moved" in request.checks and not self._moved:
            self._moved = True
            with suppress(OutOfMemory):
                self._guarded.move()
        guarded = self._guarded.with_scratch(request.job.scratch)
        timed, resources = self._ready(request, guarded)

        def wrong(fault: Fault, preface: str = "") -> Outcome:
            message = preface + fault.message + ("" if request.job.function else self._note_on_strides())
            return Outcome("wrong", message, resources=resources, needs_restart=fault.strayed)

        self.timer.wake()
        first_s = measurement = pair_s = None
        guarded.guard_with_nan(guarded.buffers if "first_run" not in request.checks else ())
        if request.switched and (outcome := self._switch_inputs(request, guarded, timed)):
            return outcome
        if "first_run" in request.checks:
            first_s = self._run_once(guarded, timed, guarded.poison(POISONS[0]), "first_timed" in request.checks)
            if fault := self._verify(guarded):
                return wrong(fault)
            if "first_timed" in request.checks:
                pair_s = first_s, self._run_once(guarded, timed, guarded.poison(POISONS[0]), True)
        if "second_run" in request.checks:
            self._run_once(guarded, timed, guarded.poison_inside())
            if fault := self._verify(guarded):
                return wrong(fault, "It relies on what its last run left in its scratch or outputs. ")
        start, repeats_s = time.perf_counter(), list[float]()
        if request.repeats and (failure := self._repeat(request, guarded, timed, repeats_s)):
            return wrong(*failure)
        load_s = time.perf_counter() - start, sum(repeats_s)
        if request.timing:
            guarded.guard_with_nan(guarded.buffers)
            poison = guarded.poison(POISONS[1])
            measurement = self._measure(
                request, guarded, timed, first_s, () if "poison_after" in request.checks else poison
            )
            if not (fault := self._verify(guarded)) and "poison_after" in request.checks:
                self._run_once(guarded, timed, poison)
                fault = self._verify(guarded)
            if fault:
                stray = None if fault.strayed else self._stray_read(guarded, timed)
                return wrong(fault, stray or "Its first run was right, but not its timed runs. ")
        stopped = measurement is not None and measurement.stop_reason in ("pruned", "early_stop")
        subject = Subject(
            self.backend, guarded, lambda: self._run_once(guarded, timed, ()), Run(guarded.restore(), timed), *load_s
        )
        observed = {name: value for name in request.observers if (value := OBSERVERS[name](subject)) is not None}
        status: Status = "pruned" if stopped else "ok"
        called_s = self._functions.operators_in(subject.run) if "operators" in request.checks else {}
        return Outcome(
            status, "", measurement, resources, observed=observed, first_and_second_s=pair_s, operators_s=called_s
        )

    def _repeat(
        self, request: RunJob, guarded: GuardedBuffers, timed: Timed, walls_s: list[float]
    ) -> tuple[Fault, str] | None:
        """Adds to `walls_s`. Stray writes leave their marks, so one look at the end finds those of every run."""
        start = time.perf_counter()
        for done in range(1, request.repeats + 1):
            walls_s.append(self._run_once(guarded, timed, guarded.poison(POISONS[done % 2])))
            limit_s = request.repeat_s * (_PATIENCE if done < _FEW_REPEATS else 1)
            is_last = done == request.repeats or time.perf_counter() - start > limit_s
            if fault := self._verify(guarded, only_outputs=not is_last):
                # What it may have spoilt must not count against the next kernel.
                strayed = fault.strayed or bool((whole := guarded.verify()) and whole.strayed)
                return replace(fault, strayed=strayed), f"It is right only in some runs: run {done + 1} was not. "
            if is_last:
                break
        return None

    def _switch_inputs(self, request: RunJob, guarded: GuardedBuffers, timed: Timed) -> Outcome | None:
        """None if it cannot be done. The first series times the change, and the others end with it."""
        invoke, others = timed[0], []
        if isinstance(invoke, Invoke) and not self._functions.is_set_up_for_inputs:
            with suppress(OutOfMemory):
                others = other_inputs(self.backend, guarded, self._earlier_plans)
        if not others:
            return None
        assert request.switched and isinstance(invoke, Invoke)
        series = partial(time_series, self.timer, guarded, invoke, others, request.switched, apply=self.backend.apply)
        start, (first_s, later_s) = time.perf_counter(), series(later_runs=1, at_switch=lambda: None)
        for number in range(1, _MOST_SERIES + 1):
            if fault := self._verify(guarded):
                message = f"The inputs changed between two timed runs, and then it was wrong. {fault.message}"
                return Outcome("wrong", message, needs_restart=fault.strayed)
            if (
                number == _MOST_SERIES
                or not request.repeat_s
                or (number > 1 and time.perf_counter() > start + request.repeat_s)
            ):
                break
            series(later_runs=0, at_switch=self._functions.watch_next_call)
        return Outcome("ok", first_and_second_s=(first_s, later_s[0]))

    def _stray_read(self, guarded: GuardedBuffers, timed: Timed) -> str | None:
        """Says so, if it is the NaN in one buffer's guards that makes the kernel wrong."""

        def fails(*names: str) -> bool:
            guarded.guard_with_nan(names)
            self._run_once(guarded, timed, guarded.poison(POISONS[0]))
            return self._verify(guarded) is not None

        for name in () if fails() else guarded.buffers:
            if fails(name) and not fails() and fails(name):
                return f"It reads outside {name}, and is wrong when NaN lies there. Check its bounds. "
        return None

    def _note_on_strides(self) -> str:
        names = " and ".join(plan.name for plan in self._plans if plan.strides is not None)
        return names and f" A source kernel gets every array in row-major order, which {names} was not given in."

    def _ready(self, request: RunJob, guarded: GuardedBuffers) -> tuple[Timed, dict[str, float]]:
        """What a run is made of, and the resources that it uses."""
        if request.job.function:
            return (self._functions.bind(request.binary, request.job.function, guarded),), {}
        binary = request.binary
        key = binary.code, *binary.libraries.items()
        modules = self._kept.pop(key, None) or [self.backend.load(part) for part in binary.parts or [binary]]
        if request.keep_loaded:
            self._kept[key] = modules
        timed = self._bind(request.job, modules, places(binary), guarded)
        dispatches = [step for step in timed if isinstance(step, Dispatch)]
        each = [self.backend.inspect(step) for step in dispatches]
        require_resident_together([step.launch for step in dispatches], each)
        return timed, _worst(each)

    def _run_once(
        self, guarded: GuardedBuffers, timed: Timed, poison: Sequence[Fill], on_device: bool = False
    ) -> float:
        """A run to be checked. Its wall time, or with `on_device` its busy time from a cold cache."""
        run = Run((*guarded.restore(), *poison), timed, cold=on_device, once=True)
        with self.backend.sampler(run) as sampler, self._functions.poisoned_memory():
            if not on_device:
                self._functions.watch_next_call()
                return sampler.wall()
            batch = sampler.take(1)
            return (batch.busy_s or batch.spans_s)[0]

    def _bind(
        self, job: Job, modules: Sequence[Any], calls: Sequence[tuple[int, int]], guarded: GuardedBuffers
    ) -> tuple[Fill | Dispatch, ...]:
        for name, value in job.symbols.items():
            data = guarded.buffers[value].plan.initial if isinstance(value, str) else dtypes.to_bytes(np.array(value))
            assert data is not None
            for module in modules:
                write_symbol(self.backend, module, name, data)
        used = {arg for step in job.steps for arg in step.args if isinstance(arg, str)}
        steps: list[Fill | Dispatch] = [
            Fill(b.data, 0) for name, b in guarded.buffers.items() if b.plan.zero and name in used
        ]
        for step in job.steps:
            args = tuple(guarded.buffers[arg].data if isinstance(arg, str) else arg for arg in step.args)
            part, index = calls[step.index]
            steps.append(Dispatch(modules[part], index, step.call, step.launch, args))
        return tuple(steps)

    def _measure(
        self, request: RunJob, guarded: GuardedBuffers, timed: Timed, first_wall_s: float | None, poison: Sequence[Fill]
    ) -> Measurement:
        assert request.timing
        cold = request.timing.cache == "cold"
        # An eviction hides what poisoning does to the cache. Without one, only the first timed run follows it.
        run = Run((*guarded.restore(), *(poison if cold else ())), timed, cold)
        before = partial(self.backend.apply, () if cold else poison)
        return self.timer.with_floor(self.timer.time(run, request.timing, request.bounds, first_wall_s, before))

    def _verify(self, guarded: GuardedBuffers, only_outputs: bool = False) -> Fault | None:
        assert self._ask
        complaint = self._functions.collect()
        fault = guarded.verify(None if complaint else self._widen, only_outputs)
        if complaint and not (fault and fault.strayed):
            return Fault(complaint)
        if not fault and self._has_check:
            strided = any(buffer.plan.strides is not None for buffer in guarded.buffers.values())
            complaint = self._ask(Judge(guarded.raw_outputs(self._room), strided))
            fault = Fault(complaint) if complaint else None
        if not (fault and fault.strayed) and (complaint := self._functions.late_writes(patiently=bool(fault))):
            return Fault(complaint, strayed=True)  # its thread may go on to write into the next kernel's outputs
        return fault

    def _widen(self, buffer: GuardedBuffer) -> None:
        assert self._ask
        buffer.widen(*self._ask(Widen(buffer.plan.name, buffer.widenings)))


def require_variables(job: Job) -> None:
    """A worker is started with them. The user's own process is not, and libraries have read theirs by now."""
    for name, value in job.env:
        if os.environ.get(name) != value:
            wanted = f"{name} unset" if value is None else f"{name}={value}"
            raise Error(f"The kernel's `env` cannot be set in this process. Start it with {wanted}, or use a worker.")


def _worst(steps: Sequence[dict[str, float]]) -> dict[str, float]:
    """The resources of a run are those of its most demanding steps."""
    names = dict.fromkeys(name for step in steps for name in step)
    return {name: (min if name == "occupancy" else max)(s[name] for s in steps if name in s) for name in names}
