"""Expected outputs that the worker never gets. Its outputs are compared here, where a function cannot interfere."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from kerndyno.backends.protocol import Backend, BufferCheck, Copy, Fill, Mismatches, Region
from kerndyno.execute.messages import Judge, Widen
from kerndyno.measuring.buffers import BufferPlan, GuardedBuffer
from kerndyno.measuring.guarded import GuardedBuffers
from kerndyno.spec.dtypes import Array


class _HostArrays(Backend):
    """As much of a back end as comparing outputs takes. Unlike the CPU's, it needs no compiler."""

    def allocate(self, nbytes: int) -> Region:
        return Region(np.empty(nbytes, np.uint8), 0, nbytes)

    def mirror(self, data: Array) -> Region:
        return Region(data, 0, data.nbytes)

    def read(self, region: Region) -> Array:
        memory: Array = region.memory
        return memory[region.offset : region.offset + region.nbytes]

    def apply(self, operations: Sequence[Fill | Copy]) -> None:
        """Nothing runs on these buffers, so they need neither guards nor initial values."""

    def compare(self, comparisons: Sequence[BufferCheck]) -> list[Mismatches | None]:
        """That leaves them to NumPy."""
        return [None] * len(comparisons)


class WithheldOutputs:
    """By the same rules, and with the same messages, as in the worker."""

    def __init__(self, plans: Sequence[BufferPlan], margins: Callable[[Widen], tuple[Array, bool]]) -> None:
        self._plans, self._margins = [plan for plan in plans if plan.expected is not None], margins
        self._host = _HostArrays()  # type: ignore[abstract]
        self._guarded: dict[bool, GuardedBuffers] = {}
        self._lock = threading.Lock()  # the devices of a search share a case

    def complaint(self, outputs: Judge) -> str | None:
        with self._lock:
            if outputs.strided not in self._guarded:
                buffers = {plan.name: GuardedBuffer(self._host, outputs.as_run(plan)) for plan in self._plans}
                self._guarded[outputs.strided] = GuardedBuffers(self._host, buffers)
            guarded = self._guarded[outputs.strided]
            for name, buffer in guarded.buffers.items():
                buffer.data = self._host.mirror(outputs.raw[name])
            fault = guarded.verify(self._widen, only_outputs=True)
            for buffer in guarded.buffers.values():
                buffer.data = self._host.allocate(0)  # or it would keep the memory of a worker that has ended
        return fault.message if fault else None

    def _widen(self, buffer: GuardedBuffer) -> None:
        buffer.widen(*self._margins(Widen(buffer.plan.name, buffer.widenings)))
