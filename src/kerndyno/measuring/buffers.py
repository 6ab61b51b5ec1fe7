"""One buffer of a case on a device: between guard zones, and beside copies of what it starts and should end with."""

import math
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from kerndyno.backends.protocol import Backend, Copy, Region
from kerndyno.measuring.mismatches import find_mismatches
from kerndyno.measuring.tolerance import is_float
from kerndyno.spec import dtypes, layouts
from kerndyno.spec.dtypes import Array, DType

GUARD_BYTES = 16384
# All ones is NaN in every float type. An integer output could rightly hold either pattern, but not both.
POISONS = (0xFF, 0x5A)


@dataclass(frozen=True)
class BufferPlan:
    """`initial` and `expected` are row-major bytes. Every value gets `rtol` and `atol`; with `adapts`, some get more.

    `strides` are in elements, and None where the array is row-major. They may be zero or negative: the buffer's memory
    then reaches from the lowest address of an element to the highest.
    """

    name: str
    role: Literal["in", "inout", "out", "scratch"]
    shape: tuple[int, ...]
    dtype: DType
    zero: bool = False
    initial: Array | None = None
    expected: Array | None = None
    rtol: float = 0.0
    atol: float = 0.0
    adapts: bool = False
    strides: tuple[int, ...] | None = None
    # Not in the case's digest: it changes how a kernel is called, which its own key shows, and not the data.
    is_returned: bool = field(default=False, repr=False)

    @property
    def nbytes(self) -> int:
        return dtypes.stored_bytes(self.shape, self.dtype)

    @property
    def slots(self) -> int:
        """How many elements its memory has room for."""
        return math.prod(self.shape) if self.strides is None else len(layouts.reach(self.shape, self.strides))

    @property
    def memory_bytes(self) -> int:
        return dtypes.stored_bytes((self.slots,), self.dtype)

    def laid_out(self, raw: Array) -> Array:
        """Row-major bytes as its memory holds them, with poison between the elements."""
        if self.strides is None:
            return raw
        memory = np.full(self.memory_bytes, POISONS[0], np.uint8)
        self.values(memory)[...] = dtypes.from_bytes(raw, self.shape, self.dtype)
        return memory

    def values(self, memory: Array) -> Array:
        if self.strides is None:
            return dtypes.from_bytes(memory, self.shape, self.dtype)
        return np.asarray(layouts.view(memory.view(self.dtype), self.shape, self.strides))

    def subscript(self, slot: int) -> str:
        """Names the element at this place in its memory."""
        if self.strides is not None:
            found = np.flatnonzero(layouts.view(np.arange(self.slots), self.shape, self.strides) == slot)
            if not found.size:
                return f"a gap between the elements of {self.name}"
            slot = int(found[0])
        index = np.unravel_index(min(slot, math.prod(self.shape) - 1), self.shape or (1,))
        return f"{self.name}[{', '.join(map(str, index))}]"


class Mirror(NamedTuple):
    """The same bytes on the device and on the host."""

    region: Region
    raw: Array


class GuardedBuffer:
    def __init__(self, backend: Backend, plan: BufferPlan, reuse: "GuardedBuffer | None" = None) -> None:
        self.plan, self._backend = plan, backend
        self.guard = self._mirror(_guard_pattern(plan))
        self.initial, self.expected = (
            None if raw is None else self._mirror(plan.laid_out(raw)) for raw in (plan.initial, plan.expected)
        )
        self.margins: Mirror | None = None
        self.widenings, self.is_widest = 0, not plan.adapts
        self.place(reuse._whole if reuse and reuse.plan.memory_bytes == plan.memory_bytes else None)

    def place(self, whole: Region | None = None) -> None:
        """Lay out the guards and the initial values; by default, in new memory."""
        nbytes = self.plan.memory_bytes
        self._whole: Region = whole or self._backend.allocate(nbytes + 2 * GUARD_BYTES)
        self.data = self._whole.part(GUARD_BYTES, nbytes)
        self.guards = self._whole.part(0, GUARD_BYTES), self._whole.part(GUARD_BYTES + nbytes, GUARD_BYTES)
        self.has_nan_guards = False
        self._backend.apply([Copy(guard, self.guard.region) for guard in self.guards])
        if self.initial:
            self._backend.apply([Copy(self.data, self.initial.region)])

    def move(self) -> None:
        """To new memory, between guards of the other sign: a stray read shows in a minimum only if it is low."""
        whole = self._backend.allocate(self._whole.nbytes)  # first, as it may fail
        self.guard = self._mirror(_guard_pattern(self.plan, is_flipped=True))
        self.place(whole)

    def widen(self, margins: Array, is_widest: bool) -> None:
        self.margins = None  # freed before the next is made
        self.margins, self.is_widest = self._mirror(self.plan.laid_out(margins)), is_widest
        self.widenings += 1

    @cached_property
    def first_change(self) -> int | None:
        """The first byte of the first value that an in-place kernel should change, if there is one."""
        if not self.initial or not self.expected:
            return None
        initial, expected, size = self.initial.raw, self.expected.raw, self.plan.dtype.itemsize
        for start in range(0, initial.size, step := size * 2**16):
            parts = initial[start : start + step], expected[start : start + step]
            kind = np.dtype(np.uint8) if dtypes.is_packed(self.plan.dtype) else self.plan.dtype
            if (found := find_mismatches(parts[0].view(kind), parts[1].view(kind), 0, 0)).count:
                first = start + found.first * size
                return first + int(np.argmax(initial[first : first + size] != expected[first : first + size]))
        return None

    def flat(self, raw: Array) -> Array:
        return dtypes.from_bytes(raw, (self.plan.slots,), self.plan.dtype)

    def _mirror(self, raw: Array) -> Mirror:
        return Mirror(self._backend.mirror(raw), raw)


def _guard_pattern(plan: BufferPlan, is_flipped: bool = False) -> Array:
    """Unlike in every buffer, so copying one guard to another shows; and modest floats, so adding to one shows."""
    rng = np.random.default_rng(zlib.crc32(plan.name.encode()))
    if is_float(plan.dtype):
        values = rng.uniform(3, 13, GUARD_BYTES // plan.dtype.itemsize)
        return dtypes.to_bytes((-16 * values if is_flipped else values).astype(plan.dtype))
    raw = rng.integers(2, 255, GUARD_BYTES, np.uint8)
    return ~raw if is_flipped else raw
