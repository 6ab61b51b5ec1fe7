"""Compares buffers on the GPU, any number of them in one launch."""

import struct
from collections.abc import Sequence
from functools import cache

import numpy as np
from cuda.bindings import driver as cu

from kerndyno.backends.cuda.driver import checked
from kerndyno.backends.cuda.launches import Memory, PackedLaunch, address
from kerndyno.backends.cuda.queues import Queues
from kerndyno.backends.protocol import BufferCheck, Mismatches, Region
from kerndyno.spec.dtypes import INTEGERS, MANTISSA_BITS, DType

# As `Comparison` in support.cu. The lowest index of a mismatch starts at -1, which is the highest that there is.
_COMPARISON = struct.Struct("=6Q2dQq")


class Comparer:
    """To be used with the context current."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._launches: dict[int, tuple[Region, PackedLaunch]] = {}

    def __call__(self, comparisons: Sequence[BufferCheck]) -> list[Mismatches | None]:
        """None for each that the GPU cannot make."""
        rows = [_packed(comparison) for comparison in comparisons]
        if not any(rows):
            return [None] * len(rows)
        table = np.frombuffer(bytearray().join(filter(None, rows)), np.uint8)
        (place, launch), stream = self._launch(len(table) // _COMPARISON.size), self._queues.main
        checked(cu.cuMemcpyHtoDAsync(address(place), table.ctypes.data, len(table), stream))
        launch(stream)
        checked(cu.cuMemcpyDtoHAsync(table.ctypes.data, address(place), len(table), stream))
        self._queues.wait()
        verdicts = _COMPARISON.iter_unpack(table.data)
        return [Mismatches(*next(verdicts)[-2:]) if row else None for row in rows]

    def _launch(self, number: int) -> tuple[Region, PackedLaunch]:
        if number not in self._launches:
            place = Region(Memory(number * _COMPARISON.size), 0, number * _COMPARISON.size)
            self._launches[number] = place, self._queues.own_launch("kerndyno_compare", 2**31, place, number)
        return self._launches[number]


def _packed(comparison: BufferCheck) -> bytes | None:
    dtype, rtol, atol = comparison.dtype, comparison.rtol, comparison.atol
    if (mantissa_bits := _mantissa_bits(dtype)) is None or (not mantissa_bits and (rtol or atol)):
        return None
    arrays = (address(one) if one else 0 for one in (comparison.actual, comparison.expected, comparison.margins))
    count = comparison.actual.nbytes // dtype.itemsize
    return _COMPARISON.pack(*arrays, count, dtype.itemsize, mantissa_bits, rtol, atol, 0, -1)


@cache
def _mantissa_bits(dtype: DType) -> int | None:
    return 0 if dtype.name in (*INTEGERS, "bool") else MANTISSA_BITS.get(dtype.name) or None
