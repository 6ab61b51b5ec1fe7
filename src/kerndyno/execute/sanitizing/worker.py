"""The process that a sanitizer watches. It runs each job once, on buffers that have no guards around them."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from kerndyno import backends
from kerndyno.backends.cpu import loader, native
from kerndyno.backends.cpu.device import Cpu
from kerndyno.backends.protocol import Backend, Binary, DeviceInfo, Region, Run
from kerndyno.execute.executor import Executor
from kerndyno.execute.messages import RunJob
from kerndyno.execute.serving import serve
from kerndyno.execute.watched import jobs
from kerndyno.measuring.buffers import BufferPlan, GuardedBuffer
from kerndyno.measuring.guarded import GuardedBuffers
from kerndyno.spec.errors import OutOfMemory

_process = ctypes.CDLL(None)


def main(channel: int, lifeline: int) -> None:
    serve(channel, lifeline, _answering)


def _answering(connection: Connection) -> Iterator[object]:
    """It says where a job's buffers are before it runs the job, which it may not survive."""
    device, log = connection.recv()
    executor = _ExactExecutor(*_open(device, log))
    yield None
    for plans, request in jobs(connection):
        yield from executor.run_exactly(plans, request)


def _open(device: DeviceInfo, log: Path) -> tuple[Backend, Callable[[Region], int]]:
    if device.backend == "cuda":
        from kerndyno.backends.cuda.launches import address

        return backends.api(device.backend).open_device(device), address
    del os.environ["LD_PRELOAD"]  # the compilers that it starts need no watching
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    return _WatchedCpu(device, log.parent), native.address


class _ExactBuffer(GuardedBuffer):
    """An output starts with no values at all, so that a read of one shows."""

    def __init__(self, backend: Backend, plan: BufferPlan) -> None:
        self.plan, self.data = plan, backend.allocate(plan.memory_bytes)
        if plan.initial is not None:
            backend.write(self.data, plan.laid_out(plan.initial))
        self.initial = self.expected = self.margins = None


class _ExactExecutor(Executor):
    def __init__(self, backend: Backend, address: Callable[[Region], int]) -> None:
        super().__init__(backend)
        self._address = address

    def run_exactly(self, plans: Sequence[BufferPlan], request: RunJob) -> Iterator[dict[str, int] | None]:
        plans = [plan if request.job.function else replace(plan, strides=None) for plan in plans]
        buffers = {plan.name: _ExactBuffer(self.backend, plan) for plan in (*plans, *request.job.scratch)}
        yield {name: self._address(buffer.data) for name, buffer in buffers.items()}
        timed, _ = self._ready(request, GuardedBuffers(self.backend, buffers))
        with self.backend.sampler(Run((), timed, once=True)) as sampler:
            sampler.wall()
        self.backend.finish()
        self._functions.release()
        yield None


class _KeptLibrary(native.Library):
    """Its file stays, for the sanitizer to look lines up in."""

    def __init__(self, path: Path, binary: Binary) -> None:
        self._dll = loader.load(str(path), {}, shadowed=native.bindings_of(binary).get("shadowed", ()))


class _WatchedCpu(Cpu):
    def __init__(self, info: DeviceInfo, folder: Path) -> None:
        super().__init__(info)
        self._folder, self._loaded = folder, dict[bytes, native.Library]()

    def allocate(self, nbytes: int) -> Region:
        """From ASan's own allocator, which knows each block's size to the byte."""
        start = ctypes.c_void_p()
        if _process.posix_memalign(ctypes.byref(start), ctypes.c_size_t(mmap.PAGESIZE), ctypes.c_size_t(nbytes)):
            raise OutOfMemory(f"The host cannot allocate {nbytes:,} bytes. Use a smaller case.")
        block = (ctypes.c_uint8 * nbytes).from_address(start.value or 0)
        weakref.finalize(block, _process.free, start).atexit = False
        return Region(np.frombuffer(memoryview(block), np.uint8), 0, nbytes)

    def load(self, binary: Binary) -> native.Library:
        if binary.code not in self._loaded:
            (path := self._folder / f"{len(self._loaded)}.so").write_bytes(binary.code)
            self._loaded[binary.code] = _KeptLibrary(path, binary)
        return self._loaded[binary.code]
