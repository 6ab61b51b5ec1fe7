"""Times all that a Python callable starts on the GPU: kernels, copies and graph replays, on any stream."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from kerndyno.backends.cuda import cupti, timeline
from kerndyno.backends.cuda.call_events import EventTimer
from kerndyno.backends.cuda.calling import Caller, Gating
from kerndyno.backends.cuda.cupti import END, JOIN, START, Record
from kerndyno.backends.cuda.queues import Queues
from kerndyno.backends.cuda.recording import CuptiSampler
from kerndyno.backends.protocol import Batch, Invoke, Run
from kerndyno.spec.errors import Unsupported

_ROUND_TRIPS = (
    "The {} copies from the GPU and then goes on, so its time includes the GPU's waits for the host. The busy "
    "time leaves them out."
)
_USUAL_GAPS: WeakKeyDictionary[Queues, timeline.Gaps] = WeakKeyDictionary()


class _Call(NamedTuple):
    records: list[Record]
    held: bool


class InvokeSampler(CuptiSampler):
    """Calls are made behind a gate for as long as it holds them. `timeline` gives the same meaning to the others."""

    subject, if_idle = "callable", 'To time it on the host, use device="cpu".'

    def __init__(
        self,
        queues: Queues,
        current: Callable[[], AbstractContextManager[None]],
        run: Run,
        invoke: Invoke,
        streams: Sequence[Any] = (),
    ) -> None:
        super().__init__(with_copies=True)
        self._queues, self._caller = queues, Caller(queues, current, run, invoke, streams)
        self._may_gate = not run.once and self._caller.shares_context
        self._gating, self._events = Gating(self._may_gate), EventTimer(self._caller, self._may_gate)
        self._has_run = self._has_held = self._has_graph = False
        self.host_s: float | None = None

    def wall(self) -> float:
        self._release_cupti()  # it slows launching down
        self._caller.set_up()
        start = time.perf_counter()
        host_s = self._caller.call()
        self._caller.wait()
        self.host_s = min(self.host_s or host_s, host_s)
        return time.perf_counter() - start

    def repeat(self, count: int) -> None:
        for _ in range(count):
            self.wall()

    def _take_by_cupti(self, count: int) -> Batch:
        calls = [] if self._has_run or not self._may_gate else self._first_call()
        while len(calls) < count:
            # Even a gate that gives up shows when a graph began, which its records may not.
            gated = bool(self._gating) or (self._may_gate and self._has_graph)
            calls += self._record(1 if self._gating and not self._has_held else count - len(calls), gated)
        usual = self._usual_gaps()
        times = [found for call in calls if (found := timeline.times_of(*call, usual))]
        if len(times) < count:
            raise Unsupported(f"The {self.subject} started no work on the GPU. {self.if_idle}")
        spans_s, busy_s, round_trips_s, kernels_s = map(list, zip(*times, strict=True))
        waits = statistics.median(round_trips_s) > 0.1 * statistics.median(spans_s)
        note = _ROUND_TRIPS.format(self.subject) if waits else ""
        return Batch(spans_s, busy_s, "cupti", note=note, kernels_s=kernels_s)

    def _take_otherwise(self, count: int, why: str) -> Batch:
        if not self._caller.shares_context:
            note = f"Timed by the host's clock, which includes launching: {why}, and the call has a context of its own."
            return Batch([self.wall() for _ in range(count)], None, "wall", note=note)
        if self._may_gate and self._caller.latest_host_s is None:
            self.wall()
        return self._events.take(count, why)

    def _first_call(self) -> list[_Call]:
        """It has no gate, to learn how long one must hold. It counts as a sample only if a gate would add nothing."""
        self._has_run = True
        (call,) = self._record(1, gated=False)
        return [call] if len(timeline.work_of(call.records)) == 1 and not self._has_graph else []

    def _record(self, count: int, gated: bool) -> list[_Call]:
        if not self._cupti:
            self._caller.wait()
        recorder = self._hold_cupti()
        in_time = [self._call_once(gated) for _ in range(count)]
        runs = cupti.marked_runs(recorder.drain(), count)
        calls = [
            _Call(run, timely and timeline.waited_for_gate(run)) for run, timely in zip(runs, in_time, strict=True)
        ]
        self._has_graph |= any(record.graph_launch for run in runs for record in run)
        for call in calls if gated else ():
            self._has_held |= call.held
            self._gating.note(call.held)
        return calls

    def _call_once(self, gated: bool) -> bool:
        self._caller.set_up(marked=True)
        timely = False
        if gated:
            timely = self._caller.call_between(lambda _: None, self._join, gated)
        else:
            self._caller.call()
        self._end()
        return timely

    def _join(self, streams: Sequence[Any]) -> None:
        for stream in streams:
            self._queues.mark(JOIN, stream)

    def _end(self) -> None:
        self._caller.wait()
        with self._caller.current():
            self._queues.mark(END)
            self._queues.wait()

    def _usual_gaps(self) -> timeline.Gaps:
        """Measured once for each device, on empty kernels."""
        if self._queues not in _USUAL_GAPS:
            for _ in range(5):
                with self._caller.current():
                    self._queues.mark(START)
                    with self._queues.gated():
                        self._join([self._queues.main] * 8)
                self._end()
            runs = cupti.marked_runs(self._hold_cupti().drain(), 5)
            gaps = [[after.start_ns - before.end_ns for before, after in pairwise(run)] for run in runs]
            launch_ns = statistics.median(gap for run in gaps for gap in run[1:-1])
            _USUAL_GAPS[self._queues] = timeline.Gaps(max(launch_ns, 0), statistics.median(run[-1] for run in gaps))
        return _USUAL_GAPS[self._queues]
