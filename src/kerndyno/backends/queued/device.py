"""The part of a back end that can be built from launches alone."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from kerndyno.backends.ceilings import best_rate
from kerndyno.backends.protocol import (
    Backend,
    Binary,
    BufferCheck,
    Ceiling,
    Compiler,
    Copy,
    DeviceInfo,
    Dispatch,
    Fill,
    Mismatches,
    Region,
    Run,
    Sampler,
)
from kerndyno.backends.queued.sampler import Queue, QueueSampler
from kerndyno.backends.queued.support import FLOP_PER_STEP, Support, in_step
from kerndyno.spec.errors import InvalidLaunch, OutOfMemory

# These APIs do not report a GPU's last cache. Few are larger than this, and eviction reads three times as much.
ASSUMED_CACHE_BYTES = 96 * 2**20
# A buffer can be bound or walked this far past its end.
PADDING_BYTES = 256
_BUSY_S = 1e-3
_KEPT_MODULES = 16
_LEAST_COPY_BYTES = 2**25


class QueuedDevice(Backend, Queue):
    """A subclass adds memory, modules, `inspect` and `submit`. It calls `__init__` once it can `build`."""

    distrust = ""
    vouched = False
    sees_gaps = False

    def __init__(self, info: DeviceInfo, compiler: Compiler, support: Path) -> None:
        self.info = info
        self._modules: dict[tuple[bytes, str], Any] = {}
        self._support = Support(info, compiler, support, self.build)
        self._sink = self.allocate(4)

    @abstractmethod
    def new_buffer(self, nbytes: int) -> Any:
        """What a region's `memory` holds. Raises OutOfMemory."""

    @abstractmethod
    def build(self, binary: Binary) -> Any:
        """A module. Raises CompileError or Unsupported."""

    @abstractmethod
    def prepare(self, dispatch: Dispatch) -> Any:
        """A launch as `submit` takes it."""

    def allocate(self, nbytes: int) -> Region:
        padded, most = nbytes + -nbytes % PADDING_BYTES + PADDING_BYTES, self.info.limits["max_allocation_bytes"]
        if padded > most:
            raise InvalidLaunch(f"A buffer of {nbytes} bytes is past the limit max_allocation_bytes = {most}.")
        return Region(self.new_buffer(padded), 0, nbytes)

    def apply(self, operations: Sequence[Fill | Copy]) -> None:
        waiting: list[Fill | Copy] = []
        for operation in operations:
            if isinstance(operation, Fill) or in_step(operation.source, operation.target):
                waiting.append(operation)
            else:  # as for the guard behind a buffer
                self._run(waiting)
                waiting.clear()
                self.write(operation.target, self.read(operation.source))
        self._run(waiting)

    def load(self, binary: Binary) -> Any:
        """The last few stay loaded: the driver may compile on loading, and finalists come back every round."""
        key = binary.code, repr(binary.calls)
        self._modules[key] = module = self._modules.pop(key, None) or self.build(binary)
        if len(self._modules) > _KEPT_MODULES:
            del self._modules[next(iter(self._modules))]
        return module

    def empty_launch(self) -> Dispatch:
        return self._support.nothing(self._sink)

    def sampler(self, run: Run) -> AbstractContextManager[Sampler]:
        before = [*self._prepared(run.before), *(self._eviction if run.cold else ())]
        return nullcontext(QueueSampler(self, run, before, self._prepared(run.steps)))

    def compare(self, comparisons: Sequence[BufferCheck]) -> list[Mismatches | None]:
        """The device only ever confirms a match. Whatever it doubts is left to the host."""
        flags = self.allocate(4 * len(comparisons))
        asked = {slot: c for slot, c in enumerate(comparisons) if in_step(c.actual, c.expected)}
        launches = [step for slot, c in asked.items() for step in self._support.differ(c, flags, slot)]
        self._run([Fill(flags, 0), *launches])
        doubts = self.read(flags).view("u4")
        return [Mismatches(0) if slot in asked and not doubt else None for slot, doubt in enumerate(doubts)]

    def evict(self) -> None:
        self.submit(self._eviction, (), 1, False)

    def keep_busy(self) -> None:
        self.submit(self.busy, (), 1, False)

    def ceiling(self, wanted: Ceiling) -> float:
        return {"memory": self.copy_bandwidth, "float32": self._peak_flops}.get(wanted.name, float)()

    def copy_bandwidth(self) -> float:
        wanted = max(4 * self.info.cache_bytes, 2**26) if self.info.is_host else 2**30
        nbytes = min(wanted, self.info.memory_bytes // 16, self.info.limits["max_allocation_bytes"] // 2)
        # Short of memory, smaller buffers will do, as long as the cache cannot serve them.
        while nbytes // 2 >= max(2 * self.info.cache_bytes, _LEAST_COPY_BYTES):
            with suppress(OutOfMemory):
                return self._copy_rate(nbytes)
            nbytes //= 2
        return self._copy_rate(nbytes)

    def _copy_rate(self, nbytes: int) -> float:
        source, target = self.allocate(nbytes), self.allocate(nbytes)
        self.apply([Fill(source, 0x5A), Fill(target, 0)])
        run = Run((), tuple(self._support.memory(Copy(target, source))))
        with self.sampler(run) as sampler:
            count = 1 if self.info.is_host else 3
            return best_rate(lambda: 2 * nbytes / min(sampler.take(count).spans_s), self.info.is_host)

    def _peak_flops(self) -> float:
        steps = 2 * self._busy_steps()
        load = self._support.busy(self._sink, steps)
        with self.sampler(Run((), (load,))) as sampler:
            flop = FLOP_PER_STEP * steps * load.launch.total_threads
            return best_rate(lambda: flop / min(sampler.take(2).spans_s), self.info.is_host)

    @cached_property
    def busy(self) -> list[Any]:
        """Prepared launches that load the device for about a millisecond."""
        return self.workload(self._busy_steps())

    def workload(self, steps: int) -> list[Any]:
        return self._prepared([self._support.busy(self._sink, steps)])

    def _busy_steps(self) -> int:
        for steps in (1 << power for power in range(14)):
            sampler = QueueSampler(self, Run((), ()), (), self.workload(steps))
            if min(sampler.wall(), sampler.wall()) > 0.7 * _BUSY_S:
                break
        return steps

    @cached_property
    def _eviction(self) -> list[Any]:
        zeros = self.allocate(min(3 * self.info.cache_bytes, self.info.limits["max_allocation_bytes"] // 2))
        self.apply([Fill(zeros, 0)])
        return self._prepared(self._support.evict(zeros, self._sink))

    def _run(self, steps: Sequence[Fill | Copy | Dispatch]) -> None:
        if launches := self._prepared(steps):
            self.submit(launches, (), 1, False)

    def _prepared(self, steps: Sequence[Fill | Copy | Dispatch]) -> list[Any]:
        launches = ([step] if isinstance(step, Dispatch) else self._support.memory(step) for step in steps)
        return [self.prepare(dispatch) for some in launches for dispatch in some]
