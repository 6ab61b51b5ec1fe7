"""The CPU as a back end."""

import ctypes
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

from kerndyno.backends import host
from kerndyno.backends.cpu import ceilings, native
from kerndyno.backends.cpu.sampler import (
    CpuInvokeSampler,
    CpuSampler,
    Operation,
    Script,
    builtin,
    harness,
    memory_operation,
)
from kerndyno.backends.protocol import (
    Backend,
    Binary,
    BufferCheck,
    Ceiling,
    Clocks,
    Copy,
    DeviceInfo,
    Dispatch,
    Fill,
    Mismatches,
    Region,
    Run,
    Sampler,
)
from kerndyno.spec.dtypes import Array


class Cpu(Backend):
    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        harness()

    def allocate(self, nbytes: int) -> Region:
        return Region(native.allocate(nbytes), 0, nbytes)

    def mirror(self, data: Array) -> Region:
        return Region(data, 0, data.nbytes)

    def write(self, region: Region, data: Array) -> None:
        self.read(region)[:] = data

    def read(self, region: Region) -> Array:
        memory: Array = region.memory
        return memory[region.offset : region.offset + region.nbytes]

    def share(self, region: Region) -> Array:
        return self.read(region)

    def apply(self, operations: Sequence[Fill | Copy]) -> None:
        Script([memory_operation(operation) for operation in operations], []).time()

    def load(self, binary: Binary) -> native.Library:
        return native.Library(binary)

    def inspect(self, dispatch: Dispatch) -> dict[str, float]:
        return {}

    def sampler(self, run: Run) -> AbstractContextManager[Sampler]:
        before = [*map(memory_operation, run.before), *([self._eviction()] if run.cold else [])]
        return nullcontext(CpuInvokeSampler(run.invoke, before) if run.invoke else CpuSampler(run, before))

    def launcher(self, dispatches: Sequence[Dispatch]) -> native.CpuLauncher:
        return native.CpuLauncher(dispatches)

    def compare(self, comparisons: Sequence[BufferCheck]) -> list[Mismatches | None]:
        return [Mismatches(0) if self._matches(comparison) else None for comparison in comparisons]

    def _matches(self, comparison: BufferCheck) -> bool:
        actual, expected = comparison.actual, comparison.expected
        spans = [ctypes.c_size_t(word) for word in (native.address(actual), native.address(expected), actual.nbytes)]
        if harness().function("same")(*spans):
            return True
        if comparison.dtype.name not in ("float16", "bfloat16", "float32", "float64"):
            return False
        tolerance = ctypes.c_double(comparison.rtol), ctypes.c_double(comparison.atol)
        return bool(harness().function(f"close_{comparison.dtype.name}")(*spans, *tolerance))

    def evict(self) -> None:
        Script([self._eviction()], []).time()

    def keep_busy(self) -> None:
        """Nothing: between trials the cores are compiling."""

    def clocks(self) -> Clocks:
        return host.clocks()

    def ceiling(self, wanted: Ceiling) -> float:
        return ceilings.measure(self.info, wanted)

    def _eviction(self) -> Operation:
        return builtin("evict", native.address(self._eviction_buffer), self._eviction_buffer.nbytes)

    @cached_property
    def _eviction_buffer(self) -> Region:
        """Pages that were never written all map to one page of zeros, which would stay in the cache."""
        region = self.allocate(3 * self.info.cache_bytes)
        self.apply([Fill(region, 1)])
        return region
