"""Times a callable by events, where CUPTI cannot be used."""

import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cuda.bindings import driver as cu

from kerndyno.backends.cuda.calling import Caller, Gating
from kerndyno.backends.cuda.driver import checked, cuda_version, elapsed_s
from kerndyno.backends.protocol import Batch

# From this version on, an event can stand for all the streams of a context.
_CONTEXT_EVENTS_SINCE = 12050
_JITTER_S = 2e-6


class EventTimer:
    """An event goes before and after the call on each current stream, and a last one after all streams."""

    def __init__(self, caller: Caller, may_gate: bool) -> None:
        self._caller, self._queues, self._gating = caller, caller.queues, Gating(may_gate)
        self._sees_all = (cuda_version() or 0) >= _CONTEXT_EVENTS_SINCE
        self._pairs: list[tuple[Any, Any]] = []

    def take(self, count: int, why: str) -> Batch:
        spans_s: list[float] = []
        while len(spans_s) < count:
            gated = bool(self._gating)
            self._caller.set_up()
            held = self._caller.call_between(self._start, self._end, gated)
            self._caller.wait()
            if held or not gated:
                spans_s.append(self._span_s())
            if gated:
                self._gating.note(held)
                spans_s = spans_s if self._gating else []
        blind = "" if self._sees_all else " With a driver older than 555, they miss work on other streams."
        if self._gating:
            return Batch(spans_s, None, "events", note=f"Timed by events, which read about 3 µs high: {why}.{blind}")
        note = (
            f"Timed by events: {why}. The time includes the host's gaps between launches, because the call waits "
            f"for the GPU or makes more launches than a stream holds.{blind}"
        )
        return Batch(spans_s, None, "events-ungated", note=note)

    def _start(self, streams: Sequence[Any]) -> None:
        self._pairs = [(self._queues.event(2 * i + 2), self._queues.event(2 * i + 3)) for i in range(len(streams))]
        for stream, (start, _) in zip(streams, self._pairs, strict=True):
            checked(cu.cuEventRecord(start, stream))
        if self._sees_all:
            checked(cu.cuCtxWaitEvent(self._queues.context, self._pairs[0][0]))

    def _end(self, streams: Sequence[Any]) -> None:
        for stream, (_, end) in zip(streams, self._pairs, strict=True):
            checked(cu.cuEventRecord(end, stream))
        if self._sees_all:
            checked(cu.cuCtxRecordEvent(self._queues.context, self._queues.event(0)))
            checked(cu.cuStreamWaitEvent(streams[0], self._queues.event(0), 0))
            checked(cu.cuEventRecord(self._queues.event(1), streams[0]))

    def _span_s(self) -> float:
        with self._caller.current():
            own_s, all_s = self._read()
            beyond_s = all_s - own_s - self._joining_s
        return own_s + (beyond_s if beyond_s > _JITTER_S else 0)

    def _read(self) -> tuple[float, float]:
        """Until the current streams were done, and until all were."""
        own_s = max(elapsed_s(*pair) for pair in self._pairs)
        return own_s, elapsed_s(self._pairs[0][0], self._queues.event(1)) if self._sees_all else own_s

    @cached_property
    def _joining_s(self) -> float:
        """How much later the last event comes when no other stream has work."""
        readings = []
        for _ in range(3):
            with self._queues.gated(streams := [cu.CUstream(0)]):
                self._start(streams)
                self._end(streams)
            self._caller.wait()
            own_s, all_s = self._read()
            readings.append(all_s - own_s)
        return statistics.median(readings)
