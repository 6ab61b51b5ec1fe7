"""Finds a function that returns while a thread of its own is still at work on its outputs."""

import ctypes
import threading
import time
from collections.abc import Iterable
from typing import Any

from kerndyno.backends.protocol import Backend
from kerndyno.execute.functions.returned import hidden_methods
from kerndyno.spec import frameworks, layouts

_SAMPLE_BYTES, _PATIENCE_S = 64, 0.1
_COMPLAINT = (
    "Its outputs were still being written after it had returned, so that work was not timed. "
    "Wait for your threads before returning."
)


class OutputsAtReturn:
    """The start, the middle and the end of each array, as they are now."""

    def __init__(self, arrays: Iterable[Any], backend: Backend) -> None:
        self._backend = backend
        self._arrays = [one for one in arrays if _can_be_sampled(one, backend.info.is_host)]
        self._samples = self._sample()

    def complaint(self, patiently: bool = False) -> str | None:
        """`patiently` is for outputs that are wrong, which a thread may not have reached yet."""
        if patiently and threading.active_count() > 2:  # the worker's own are two
            time.sleep(_PATIENCE_S)
        return _COMPLAINT if self._sample() != self._samples else None

    def _sample(self) -> list[bytes]:
        self._backend.finish()
        return [self._bytes_of(array) for array in self._arrays]

    def _bytes_of(self, array: Any) -> bytes:
        if not self._backend.info.is_host:
            flat = array.reshape(-1)
            return frameworks.to_numpy(flat[:: len(flat) // _SAMPLE_BYTES + 1]).tobytes()
        # Without any call that lets another of Python's threads run.
        memory = layouts.addresses(array)
        size = min(len(memory), _SAMPLE_BYTES)
        starts = memory.start, memory.start + (len(memory) - size) // 2, memory.stop - size
        return b"".join(ctypes.string_at(start, size) for start in starts)


def _can_be_sampled(array: Any, on_host: bool) -> bool:
    """The others are refused when they are taken in."""
    framework = frameworks.framework_of(array, exactly=True)
    if framework != "torch":
        return framework == ("numpy" if on_host else "cupy")
    is_here = array.is_cpu if on_host else array.is_cuda
    return is_here and not hidden_methods(array) and str(array.layout) == "torch.strided"
