"""A copy of a call's tensors in a file in memory. Tensors that share memory share a buffer."""

import math
import mmap
import os
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kerndyno.autotuning.call import Call
from kerndyno.autotuning.messages import Relocation
from kerndyno.autotuning.pointers import Pointer, pointers_in
from kerndyno.autotuning.tensors import View
from kerndyno.backends import host
from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.messages import LoadCase
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.measuring.tolerance import is_float
from kerndyno.spec import dtypes, layouts
from kerndyno.spec.errors import OutOfMemory

_ALIGNMENT, _MOST_NAMES = 256, 4
# A kernel may reach past a view into the rest of its storage, so a small remainder is copied too.
_SMALL_BYTES = 2**24
# The worker's context, and its buffer for evicting the cache.
_WORKER_BYTES = 2**30


@dataclass
class _Span:
    """The part of one storage that is copied."""

    name: str
    tensors: list[Any]
    is_whole: bool

    def __post_init__(self) -> None:
        self.storage = max((one.untyped_storage() for one in self.tensors), key=len)
        reaches = [_reach(tensor) for tensor in self.tensors]
        start, end = min(one.start for one in reaches) // _ALIGNMENT * _ALIGNMENT, max(one.stop for one in reaches)
        is_mostly_used = self.storage.nbytes() <= max(2 * (end - start), _SMALL_BYTES)
        self.start: int = 0 if is_mostly_used or self.is_whole else start
        self.nbytes: int = self.storage.nbytes() if is_mostly_used or self.is_whole else end - start

    def plan(self) -> BufferPlan:
        """Memory that is seen as several types is compared as its widest float."""
        names = {_type_name(tensor) for tensor in self.tensors} & set(dtypes.NAMES)
        fitting = [one for one in map(dtypes.resolve, sorted(names)) if not self.nbytes % one.itemsize]
        whole = [one for one in fitting if not dtypes.is_packed(one)]
        dtype = max(whole, key=lambda one: (is_float(one), one.itemsize), default=np.dtype(np.uint8))
        first, count = self.tensors[0], self.nbytes // dtype.itemsize
        shape = tuple(first.shape) if first.is_contiguous() and first.numel() == count else (count,)
        return BufferPlan(self.name, "in", shape, dtype)

    def as_bytes(self) -> Any:
        empty = torch.empty(0, dtype=torch.uint8, device=self.storage.device)
        return empty.set_(self.storage, self.start, (self.nbytes,))


class Snapshot:
    """`views` holds the place of each tensor, by its id."""

    def __init__(self, call: Call) -> None:
        by_storage: dict[int, list[tuple[str, Any]]] = {}
        pointers = list(pointers_in(call.tensors.values()))
        for name, tensor in (*call.tensors.values(), *((one.name, one.target) for one in pointers)):
            by_storage.setdefault(tensor.untyped_storage().data_ptr(), []).append((name, tensor))
        self._spans: list[_Span] = []
        pointed_into = {one.target.untyped_storage().data_ptr() for one in pointers}
        for address, named in by_storage.items():
            name = "+".join([*dict.fromkeys(name for name, _ in named)][:_MOST_NAMES])
            is_taken = any(span.name == name for span in self._spans)  # by another tensor of the same tuple
            name += f".{len(self._spans)}" * is_taken
            self._spans.append(_Span(name, [one for _, one in named], address in pointed_into))
        self.views = {
            id(one): View(span.name, _reach(one).start - span.start, tuple(one.shape), one.stride(), _type_name(one))
            for span in self._spans
            for one in span.tensors
        }
        offsets, end = {}, 0
        for span in self._spans:
            offsets[span.name, "initial"] = end
            end += math.ceil(span.nbytes / mmap.PAGESIZE) * mmap.PAGESIZE
        self.layout = LoadCase(tuple(span.plan() for span in self._spans), offsets, end + 1, False)
        self.relocations = tuple(map(self._relocation, pointers))
        self.descriptor = -1

    def require_room(self, device: DeviceInfo) -> None:
        """The worker holds each buffer and its first values. What it needs for the outputs shows only there."""
        nbytes, needed = self.layout.nbytes, 2 * self.layout.nbytes + _WORKER_BYTES
        if 3 * nbytes > host.memory_bytes():
            raise OutOfMemory(f"Copies of its arguments take {_gib(nbytes)}, which is too much for the host.")
        if device.is_host or torch.cuda.mem_get_info(device.index)[0] >= needed:
            return
        torch.cuda.empty_cache()
        if (free := torch.cuda.mem_get_info(device.index)[0]) < needed:
            raise OutOfMemory(f"Tuning on copies takes {_gib(needed)} of memory, and the GPU has {_gib(free)} free.")

    def take(self) -> None:
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("kerndyno-call")
        else:
            with tempfile.TemporaryFile() as unnamed:
                self.descriptor = os.dup(unnamed.fileno())
        os.ftruncate(self.descriptor, self.layout.nbytes)
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        whole = torch.frombuffer(mmap.mmap(self.descriptor, self.layout.nbytes, flags), dtype=torch.uint8)
        for span in self._spans:
            whole.narrow(0, self.layout.offsets[span.name, "initial"], span.nbytes).copy_(span.as_bytes())

    def _relocation(self, pointer: Pointer) -> Relocation:
        table, target = self.views[id(pointer.table)], self.views[id(pointer.target)]
        offset = pointer.address - pointer.target.untyped_storage().data_ptr()
        return Relocation(table.buffer, table.offset + 8 * pointer.place, target.buffer, offset)

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)


def _reach(tensor: Any) -> range:
    """In bytes, from the start of its storage."""
    start, size = tensor.storage_offset(), tensor.element_size()
    return range(start * size, (start + len(layouts.reach(tuple(tensor.shape), tensor.stride()))) * size)


def _type_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _gib(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.1f} GiB"
