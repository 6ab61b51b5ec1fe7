"""Queues work on the GPU's streams: memory operations, the back end's own kernels, and the gate."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from kerndyno.backends.cache import compile_cached
from kerndyno.backends.cuda.compiler import Nvrtc
from kerndyno.backends.cuda.cupti import END, JOIN, START
from kerndyno.backends.cuda.driver import checked
from kerndyno.backends.cuda.launches import Memory, Module, PackedLaunch, address
from kerndyno.backends.includes import own_unit
from kerndyno.backends.protocol import Binary, Call, Copy, DeviceInfo, Dispatch, Fill, Region, Variant
from kerndyno.spec.launch import Launch

_BLOCK = 256
# The gate opens by itself after this long, as it must when a debugger makes every launch block.
GATE_LIMIT_S = 0.05


def compile_support(info: DeviceInfo) -> Binary:
    unit = own_unit(Path(__file__).with_name("support.cu"), "cuda")
    return compile_cached(Nvrtc(info.arch), Variant(unit, {}, ()))


def order(first: Any, then: Any, event: Any) -> None:
    """A wait refers to the event as it was last recorded, so one event serves every fork and join."""
    checked(cu.cuEventRecord(event, first))
    checked(cu.cuStreamWaitEvent(then, event, 0))


class Queues:
    """Made once per device, with its context current, and kept until the process ends."""

    def __init__(self, info: DeviceInfo, support: Binary) -> None:
        self._info, self.context = info, checked(cu.cuCtxGetCurrent())
        self._support = Module(support)
        nothing = Module(Binary(support.code, [{"symbol": "timed_nothing"}]))
        self.empty_launch = Dispatch(nothing, 0, Call("timed_nothing", ()), Launch(1, 1), ())
        self._streams: list[Any] = []
        self._events: list[Any] = []
        self.main = self.stream(0)
        host = checked(cu.cuMemHostAlloc(8, cu.CU_MEMHOSTALLOC_DEVICEMAP))
        self._opened = ctypes.c_uint64.from_address(int(host))
        self._opened.value = 0
        flag = np.uint64(int(checked(cu.cuMemHostGetDevicePointer(host, 0))))
        self._gate = PackedLaunch(
            self._support.function("kerndyno_gate"), Launch(1, 1), [flag, np.uint64(0), np.uint64(0)]
        )
        self._marks = {name: self.own_launch(name.decode(), 1) for name in (START, JOIN, END)}

    def stream(self, number: int) -> Any:
        while len(self._streams) <= number:
            self._streams.append(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        return self._streams[number]

    @cached_property
    def blocking(self) -> Any:
        """A stream that keeps its order with the default one, which host code may use beside the one it is given."""
        return checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_DEFAULT))

    def event(self, number: int) -> Any:
        while len(self._events) <= number:
            self._events.append(checked(cu.cuEventCreate(0)))
        return self._events[number]

    def wait(self) -> None:
        checked(cu.cuStreamSynchronize(self.main))

    def own_launch(self, name: str, items: int, *args: Region | int | float) -> PackedLaunch:
        """A kernel of support.cu, which takes only 64-bit values and strides over `items`."""
        most = self._info.limits["multiprocessors"] * self._info.limits["max_threads_per_multiprocessor"]
        values = [a if isinstance(a, Region) else np.float64(a) if isinstance(a, float) else np.uint64(a) for a in args]
        return PackedLaunch(self._support.function(name), Launch.cover(min(items, most), _BLOCK), values)

    def apply(self, operation: Fill | Copy) -> None:
        target = operation.target
        if not target.nbytes:
            return
        if isinstance(operation, Fill):
            checked(cu.cuMemsetD8Async(address(target), operation.byte, target.nbytes, self.main))
        else:
            checked(cu.cuMemcpyDtoDAsync(address(target), address(operation.source), target.nbytes, self.main))

    def evict(self) -> None:
        # Reading does not displace the lines that a kernel has marked as persisting. The reset is not queued, so it
        # must wait for that kernel. A GPU that has no such lines refuses it.
        self.wait()
        cu.cuCtxResetPersistingL2Cache()
        self._eviction[1](self.main)

    def mark(self, name: bytes, stream: Any = None) -> None:
        """An empty kernel that shows among CUPTI's records where a callable's work starts or ends."""
        self._marks[name](self.main if stream is None else stream)

    @contextmanager
    def gated(self, streams: Sequence[Any] = (), limit_s: float = GATE_LIMIT_S) -> Iterator[None]:
        """Work queued inside starts only when all of it is queued, so the host's pace stays out of its time."""
        ticket = self._opened.value + 1
        self._gate.values[1][()], self._gate.values[2][()] = ticket, int(limit_s * 1e9)
        for stream in streams or [self.main]:
            self._gate(stream)
        try:
            yield
        finally:
            self._opened.value = ticket

    @cached_property
    def _eviction(self) -> tuple[Region, PackedLaunch]:
        nbytes = 3 * self._info.cache_bytes
        region = Region(Memory(nbytes), 0, nbytes)
        self.apply(Fill(region, 0))
        return region, self.own_launch("kerndyno_evict", nbytes // 16, region, nbytes // 16)
