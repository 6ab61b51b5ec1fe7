"""Carries a worker's outputs to its parent through memory, as a socket takes ten times as long."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Mapping

import numpy as np

from kerndyno.spec.dtypes import Array

_ALIGNMENT = 64


def unnamed_file(owner: object) -> int:
    """A file that cannot outlive the processes that use it. It is closed with its `owner`."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("kerndyno-case")
    else:
        with tempfile.TemporaryFile() as unnamed:
            descriptor = os.dup(unnamed.fileno())
    weakref.finalize(owner, os.close, descriptor)
    return descriptor


class SharedOutputs:
    """The parent makes one, and the worker opens its `descriptor`. It holds only what was put there last."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = unnamed_file(self) if descriptor is None else descriptor
        self._memory: Array = np.empty(0, np.uint8)

    def places(self, sizes: Mapping[str, int]) -> dict[str, Array]:
        """The same memory in both processes, for the same sizes."""
        if (needed := sum(sizes.values()) + _ALIGNMENT * len(sizes)) > self._memory.nbytes:
            if os.fstat(self.descriptor).st_size < needed:
                os.ftruncate(self.descriptor, needed)
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
            self._memory = np.frombuffer(mmap.mmap(self.descriptor, needed, flags), np.uint8)
        places, start = {}, 0
        for name, size in sizes.items():
            places[name] = self._memory[start : start + size]
            start += -(-size // _ALIGNMENT) * _ALIGNMENT
        return places
