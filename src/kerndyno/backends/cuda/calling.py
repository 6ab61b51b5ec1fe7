"""Makes one call of a Python callable, between the back end's own work on the GPU."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from cuda.bindings import driver as cu

from kerndyno.backends.cuda.cupti import START
from kerndyno.backends.cuda.driver import checked, synchronize
from kerndyno.backends.cuda.queues import GATE_LIMIT_S, Queues
from kerndyno.backends.protocol import Invoke, Run

OnStreams = Callable[[Sequence[Any]], None]


class Caller:
    """The callable runs in the caller's own context. `current` makes the back end's current for its own work.

    `streams` are those that it works on, if not the current ones of the array libraries.
    """

    def __init__(
        self,
        queues: Queues,
        current: Callable[[], AbstractContextManager[None]],
        run: Run,
        invoke: Invoke,
        streams: Sequence[Any] = (),
    ) -> None:
        self.queues, self.current, self._run, self._invoke = queues, current, run, invoke
        self._streams = streams
        self.latest_host_s: float | None = None

    @property
    def shares_context(self) -> bool:
        """If not, the back end's gates and events have no hold on the callable's work."""
        return int(checked(cu.cuCtxGetCurrent())) in (0, int(self.queues.context))

    def set_up(self, marked: bool = False) -> None:
        self._invoke.prepare()
        with self.current():
            synchronize()
            for operation in self._run.before:
                self.queues.apply(operation)
            if self._run.cold:
                self.queues.evict()
            if marked:
                self.queues.mark(START)
            self.queues.wait()

    def call(self) -> float:
        """How soon it returned."""
        start = time.perf_counter()
        self._invoke.call()
        self.latest_host_s = time.perf_counter() - start
        return self.latest_host_s

    def call_between(self, first: OnStreams, last: OnStreams, gated: bool) -> bool:
        """Whether it returned before the gate gave up, as it does not if it waits for the GPU or fills the queue."""
        streams = self._streams or _current_streams()
        limit_s = min(2e-3 + 3 * (self.latest_host_s or 0), GATE_LIMIT_S)
        start = time.perf_counter()
        with ExitStack() as gate:
            with self.current():
                if gated:
                    gate.enter_context(self.queues.gated(streams, limit_s))
                first(streams)
            self._invoke.call()
            with self.current():
                last(streams)
        return gated and time.perf_counter() - start < limit_s

    def wait(self) -> None:
        if context := int(checked(cu.cuCtxGetCurrent())):
            synchronize()
        if context != int(self.queues.context):
            with self.current():
                synchronize()


class Gating:
    """Whether a gate is still worth trying. One that has held may miss twice in a row, as on a busy host."""

    def __init__(self, possible: bool) -> None:
        self._misses_left = int(possible)

    def __bool__(self) -> bool:
        return self._misses_left > 0

    def note(self, held: bool) -> None:
        self._misses_left = 3 if held else self._misses_left - 1


def _current_streams() -> list[Any]:
    """Where a callable's work goes unless it says otherwise."""
    streams = {0}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        streams.add(torch.cuda.current_stream().cuda_stream)
    if cupy := sys.modules.get("cupy"):
        streams.add(cupy.cuda.get_current_stream().ptr)
    return [cu.CUstream(stream) for stream in sorted(streams)]
