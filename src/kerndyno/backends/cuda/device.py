"""An NVIDIA GPU as a back end."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import wraps
from itertools import pairwise
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from cuda.bindings import driver as cu

from kerndyno.backends.cuda import ceilings, launches, nvml
from kerndyno.backends.cuda.comparing import Comparer
from kerndyno.backends.cuda.cupti import END, record_buffers
from kerndyno.backends.cuda.driver import checked, elapsed_s, synchronize
from kerndyno.backends.cuda.host_code import HostModule, is_launcher
from kerndyno.backends.cuda.invoking import InvokeSampler
from kerndyno.backends.cuda.launcher import GpuLauncher
from kerndyno.backends.cuda.launches import Memory, Module, address
from kerndyno.backends.cuda.queues import Queues, compile_support
from kerndyno.backends.cuda.sampler import GpuSampler, HostCodeSampler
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
from kerndyno.spec.errors import Error
from kerndyno.spec.frameworks import cuda_bytes
from kerndyno.spec.launch import Launch

_BUSY_S = 1e-3

P = ParamSpec("P")
R = TypeVar("R")


def _in_context(method: Callable[Concatenate["Gpu", P], R]) -> Callable[Concatenate["Gpu", P], R]:
    @wraps(method)
    def wrapped(self: "Gpu", /, *args: P.args, **kwargs: P.kwargs) -> R:
        with self.current():
            return method(self, *args, **kwargs)

    return wrapped


class Gpu(Backend):
    """It works in the primary context, as PyTorch and CuPy do, and leaves the thread's current context as it was."""

    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        with ThreadPoolExecutor(2) as meanwhile:
            meanwhile.submit(record_buffers)
            support = meanwhile.submit(compile_support, info)
            checked(cu.cuInit(0))
            device = checked(cu.cuDeviceGet(info.index))
            self._bus_id = checked(cu.cuDeviceGetPCIBusId(32, device)).partition(b"\0")[0].decode().strip()
            self._context = checked(cu.cuDevicePrimaryCtxRetain(device))
        with self.current():
            self._queues = Queues(info, support.result())
            self._busy = self._queues.own_launch(
                "kerndyno_busy", 256 * info.limits["multiprocessors"], int(_BUSY_S * 1e9)
            )
        self._compare = Comparer(self._queues)
        # An H200 times an empty kernel at 0.54 or 0.64 µs, by where the buffers lie. A new process then gets the lower.
        self._first_allocation = self.allocate(0)

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(cu.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    @_in_context
    def allocate(self, nbytes: int) -> Region:
        return Region(Memory(nbytes), 0, nbytes)

    @_in_context
    def write(self, region: Region, data: Array) -> None:
        if region.nbytes:
            checked(cu.cuMemcpyHtoDAsync(address(region), data.ctypes.data, region.nbytes, self._queues.main))
            self._queues.wait()

    def read(self, region: Region) -> Array:
        self.read_into(region, data := np.empty(region.nbytes, np.uint8))
        return data

    @_in_context
    def read_into(self, region: Region, data: Array) -> None:
        if region.nbytes:
            checked(cu.cuMemcpyDtoHAsync(data.ctypes.data, address(region), region.nbytes, self._queues.main))
            self._queues.wait()

    def share(self, region: Region) -> Any:
        return cuda_bytes(address(region), region.nbytes, owner=region)

    @_in_context
    def finish(self) -> None:
        synchronize()

    @_in_context
    def apply(self, operations: Sequence[Fill | Copy]) -> None:
        for operation in operations:
            self._queues.apply(operation)
        self._queues.wait()

    @_in_context
    def load(self, binary: Binary) -> Module | HostModule:
        return HostModule(binary) if any(noted.get("host_code") for noted in binary.calls) else Module(binary)

    @_in_context
    def symbol(self, module: Any, name: str) -> Region:
        status, start, nbytes = cu.cuModuleGetGlobal(module.handle, name.encode())
        if status == cu.CUresult.CUDA_ERROR_NOT_FOUND:
            raise Error(f"The kernel has no symbol {name!r}. Declare it __constant__, outside any namespace.")
        checked((status,))
        return Region(module, int(start), int(nbytes))

    @_in_context
    def inspect(self, dispatch: Dispatch) -> dict[str, float]:
        return launches.inspect(dispatch, self.info)

    def empty_launch(self) -> Dispatch:
        return self._queues.empty_launch

    @contextmanager
    def sampler(self, run: Run) -> Iterator[Sampler]:
        if run.invoke:
            with InvokeSampler(self._queues, self.current, run, run.invoke) as invoking:
                yield invoking
        elif any(isinstance(step, Dispatch) and is_launcher(step) for step in run.timed):
            with self.current(), HostCodeSampler(self._queues, self.current, run) as calling:
                yield calling
        else:
            with self.current(), GpuSampler(self._queues, run) as sampler:
                yield sampler

    @contextmanager
    def profiled(self) -> Iterator[None]:
        """What a profiler that waits for its cue is to record. An empty kernel marks the end."""
        with self.current():
            checked(cu.cuProfilerStart())
        try:
            yield
        finally:
            with self.current():
                self._queues.mark(END)
                self._queues.wait()
                checked(cu.cuProfilerStop())

    @_in_context
    def launcher(self, dispatches: Sequence[Dispatch]) -> GpuLauncher:
        return GpuLauncher(self._queues, self._context, dispatches)

    @_in_context
    def compare(self, comparisons: Sequence[BufferCheck]) -> list[Mismatches | None]:
        return self._compare(comparisons)

    @_in_context
    def evict(self) -> None:
        self._queues.evict()
        self._queues.wait()

    @_in_context
    def keep_busy(self) -> None:
        self._busy(self._queues.main)
        time.sleep(_BUSY_S)  # waiting spins on a core, which the compilers or a CPU kernel may need
        self._queues.wait()

    def clocks(self) -> Clocks:
        return nvml.clocks(self._bus_id)

    def power_share(self) -> float | None:
        return nvml.power_share(self._bus_id)

    @_in_context
    def ceiling(self, wanted: Ceiling) -> float:
        if wanted.name == "memory":
            return self._copy_bandwidth()
        if not (loop := ceilings.loop_for(wanted.name, self.info)) or not (binary := loop.compile(self.info.arch)):
            return 0.0
        module, zeros = Module(binary), self.allocate(loop.nbytes)
        self._queues.apply(Fill(zeros, 0))
        threads = self.info.limits["multiprocessors"] * self.info.limits["max_threads_per_multiprocessor"]
        args = zeros, np.uint64(loop.nbytes // 16), np.uint64(loop.steps)
        launch = launches.PackedLaunch(module.function("kerndyno_ceiling"), Launch.cover(threads, 256), args)
        return loop.work * loop.steps * threads / self._least_s(lambda: launch(self._queues.main))

    def _copy_bandwidth(self) -> float:
        nbytes = min(2**30, int(checked(cu.cuMemGetInfo())[0]) // 4)
        copy = Copy(self.allocate(nbytes), self.allocate(nbytes))
        self._queues.apply(Fill(copy.source, 0x5A))
        return 2 * nbytes / self._least_s(lambda: self._queues.apply(copy))

    def _least_s(self, queue_work: Callable[[], None]) -> float:
        marks = [self._queues.event(number) for number in range(8)]
        for mark in marks:
            queue_work()
            checked(cu.cuEventRecord(mark, self._queues.main))
        self._queues.wait()
        return min(elapsed_s(*pair) for pair in pairwise(marks))
