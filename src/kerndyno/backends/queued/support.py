"""Launches of a back end's own kernels. Each back end has a `support` source with these entries, in its language.

They work on 16-byte vectors, `BLOCK` threads to a block, over a folded grid. `start` and `end` are byte offsets.

| Entry and arguments | Does |
|---|---|
| `fill(target, start, end, word)` | Sets those bytes, a vector to a thread |
| `copy(source, target, start, end)` | Copies them, a vector to a thread |
| `differ(actual, expected, flags, start, end, slot, width, mantissa, rtol, atol)` | Sets `flags[slot]` unless they surely match |
| `evict(source, sink, vectors)` | Reads zeros, four vectors to a thread |
| `busy(sink, steps)` | `FLOP_PER_STEP` operations a step, in independent multiply-adds |
| `nothing(sink)` | Nothing |
"""  # noqa: E501

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerndyno.backends.cache import compile_cached
from kerndyno.backends.includes import own_unit
from kerndyno.backends.protocol import (
    Binary,
    BufferCheck,
    Call,
    Compiler,
    Copy,
    DeviceInfo,
    Dispatch,
    Fill,
    Region,
    Slot,
    Variant,
)
from kerndyno.spec.dtypes import MANTISSA_BITS
from kerndyno.spec.launch import Launch

VECTOR_BYTES = 16
FLOP_PER_STEP = 128
# Every API can bind a buffer at a multiple of this.
_BINDING_STEP = 4096
_ENTRIES = ("fill", "copy", "differ", "evict", "busy", "nothing")


class _OwnStream(str):
    """A label that is told by its type, since a user may give any text."""


def is_own(launch: Launch) -> bool:
    """Whether it is one of these launches. In a timed run they come first, and every stream waits for them."""
    return isinstance(launch.stream, _OwnStream)


def in_step(*regions: Region) -> bool:
    """Whether these kernels can walk the regions together."""
    return len({region.offset % _BINDING_STEP for region in regions}) == 1


class Support:
    def __init__(self, info: DeviceInfo, compiler: Compiler, source: Path, load: Callable[[Binary], Any]) -> None:
        self._block = min(256, info.limits["max_threads_per_block"])
        self._piece_bytes = min(2**30, info.limits["max_buffer_bytes"] // 2 // _BINDING_STEP * _BINDING_STEP)
        self._busy_threads = 2**12 if info.is_host else 2**20
        variant = Variant(own_unit(source, info.languages[0]), {"BLOCK": self._block}, tuple(map(Call, _ENTRIES)))
        self._module = load(compile_cached(compiler, variant))

    def memory(self, operation: Fill | Copy) -> list[Dispatch]:
        if isinstance(operation, Fill):
            return self._over("fill", [operation.target], [], [np.uint32(0x01010101 * operation.byte)])
        return self._over("copy", [operation.source, operation.target], [], [])

    def differ(self, comparison: BufferCheck, flags: Region, slot: int) -> list[Dispatch]:
        """A width of 0 compares bits alone, which is all that these kernels can do for integers and float64."""
        dtype = comparison.dtype
        rounded = dtype.name in MANTISSA_BITS and dtype.itemsize <= 4
        kind = (slot, 8 * dtype.itemsize, MANTISSA_BITS[dtype.name]) if rounded else (slot, 0, 0)
        # Short of the limit by more than float32 rounds, so that the host decides every close call.
        limits = [np.float32(min(0.9999 * limit, 1e30)) for limit in (comparison.rtol, comparison.atol)]
        return self._over("differ", [comparison.actual, comparison.expected], [flags], [*map(np.uint32, kind), *limits])

    def evict(self, zeros: Region, sink: Region) -> list[Dispatch]:
        pieces = [(piece, piece.nbytes // VECTOR_BYTES) for (piece,), _, _ in self._pieces([zeros])]
        return [self._launch("evict", -(-vectors // 4), piece, sink, np.uint32(vectors)) for piece, vectors in pieces]

    def busy(self, sink: Region, steps: int) -> Dispatch:
        return self._launch("busy", self._busy_threads, sink, np.uint32(steps))

    def nothing(self, sink: Region) -> Dispatch:
        return self._launch("nothing", 1, sink)

    def _over(
        self, entry: str, regions: Sequence[Region], buffers: Sequence[Region], scalars: Sequence[np.generic]
    ) -> list[Dispatch]:
        return [
            self._launch(entry, -(-end // VECTOR_BYTES), *bound, *buffers, np.uint32(start), np.uint32(end), *scalars)
            for bound, start, end in self._pieces(regions)
        ]

    def _pieces(self, regions: Sequence[Region]) -> Iterator[tuple[list[Region], int, int]]:
        """Whole vectors that can be bound, and where in them the regions' bytes start and end."""
        assert in_step(*regions)
        start, nbytes = regions[0].offset % _BINDING_STEP, regions[0].nbytes
        for done in range(0, nbytes, self._piece_bytes):
            end = start + min(self._piece_bytes, nbytes - done)
            yield [region.part(done - start, end + -end % VECTOR_BYTES) for region in regions], start, end

    def _launch(self, entry: str, threads: int, *args: Region | np.generic) -> Dispatch:
        slots = tuple(
            Slot("", np.dtype(np.uint8), True) if isinstance(a, Region) else Slot("", a.dtype, False) for a in args
        )
        launch = Launch.cover(threads, self._block, stream=_OwnStream()).folded()
        return Dispatch(self._module, _ENTRIES.index(entry), Call(entry, slots), launch, args)
