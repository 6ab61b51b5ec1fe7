"""Times a run on the GPU: by CUPTI, or else by events."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from cuda.bindings import driver as cu

from kerndyno.backends.cuda import cupti
from kerndyno.backends.cuda.driver import checked, elapsed_s
from kerndyno.backends.cuda.host_code import is_launcher, packed, takes_stream
from kerndyno.backends.cuda.invoking import InvokeSampler
from kerndyno.backends.cuda.queues import Queues, order
from kerndyno.backends.cuda.recording import CuptiSampler
from kerndyno.backends.protocol import Batch, Dispatch, Fill, Invoke, Run


class _TimedSteps:
    """Queues the timed part of a run. Its first stream is `main`, and others fork from that and join it."""

    def __init__(self, queues: Queues, run: Run, main: Any) -> None:
        self._main, self._event = main, queues.event(0)
        self._fills = [
            queues.own_launch("timed_fill", fill.target.nbytes // 16, fill.target, fill.target.nbytes, fill.byte)
            for fill in run.timed
            if isinstance(fill, Fill)
        ]
        dispatches = [step for step in run.timed if isinstance(step, Dispatch)]
        labels = list(dict.fromkeys(step.launch.stream for step in dispatches))
        self._side_streams = [queues.stream(number) for number in range(1, len(labels))]
        streams = dict(zip(labels, [main, *self._side_streams], strict=False))
        self._launches = [(packed(step, step.args), streams[step.launch.stream]) for step in dispatches]

    def __call__(self) -> None:
        for fill in self._fills:
            fill(self._main)
        for side in self._side_streams:
            order(self._main, side, self._event)
        for launch, stream in self._launches:
            launch(stream)
        for side in self._side_streams:
            order(side, self._main, self._event)


class HostCodeSampler(InvokeSampler):
    """A host launcher may wait, copy and use any stream, as a Python callable may, so it is timed as one."""

    subject, if_idle = "launcher", "See whether it hides an error of its launches."

    def __init__(self, queues: Queues, current: Callable[[], AbstractContextManager[None]], run: Run) -> None:
        launchers = [step for step in run.timed if isinstance(step, Dispatch) and is_launcher(step)]
        stream = queues.blocking if all(map(takes_stream, launchers)) else cu.CUstream(0)
        super().__init__(queues, current, run, Invoke(_TimedSteps(queues, run, stream)), [stream])


class GpuSampler(CuptiSampler):
    def __init__(self, queues: Queues, run: Run) -> None:
        super().__init__(may_rerun=not run.once)
        self._queues, self._run = queues, run
        self._queue_timed = _TimedSteps(queues, run, queues.main)

    def wall(self) -> float:
        self._release_cupti()  # it slows launching down
        self._queue_before()
        self._queues.wait()
        start = time.perf_counter()
        self._queue_timed()
        self._queues.wait()
        return time.perf_counter() - start

    def repeat(self, count: int) -> None:
        for _ in range(count):
            self._queue_before()
            self._queue_timed()
        self._queues.wait()

    def _take_by_cupti(self, count: int) -> Batch:
        recorder = self._hold_cupti()
        for _ in range(count):
            self._queue_before()
            with self._queues.gated():
                self._queue_timed()
        self._queues.wait()
        spans_s, busy_s = cupti.spans(recorder.drain(), count, len(self._run.timed))
        return Batch(spans_s, busy_s, "cupti")

    def _take_otherwise(self, count: int, why: str) -> Batch:
        queues = self._queues
        pairs = [(queues.event(2 * number + 1), queues.event(2 * number + 2)) for number in range(count)]
        for start, end in pairs:
            self._queue_before()
            with queues.gated():
                checked(cu.cuEventRecord(start, queues.main))
                self._queue_timed()
                checked(cu.cuEventRecord(end, queues.main))
        queues.wait()
        spans_s = [elapsed_s(start, end) for start, end in pairs]
        return Batch(spans_s, None, "events", note=f"Timed by events, which read about 3 µs high: {why}.")

    def _queue_before(self) -> None:
        for operation in self._run.before:
            self._queues.apply(operation)
        if self._run.cold:
            self._queues.evict()
