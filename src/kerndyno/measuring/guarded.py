"""A case's buffers on a device, and what they show of a kernel's faults."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from kerndyno.backends.protocol import Backend, BufferCheck, Copy, Fill, Mismatches, Region
from kerndyno.measuring.buffers import GUARD_BYTES, POISONS, BufferPlan, GuardedBuffer, Mirror
from kerndyno.measuring.mismatches import describe_worst, find_mismatches
from kerndyno.measuring.tolerance import is_float
from kerndyno.spec import dtypes
from kerndyno.spec.dtypes import Array, DType

_BYTES = np.dtype(np.uint8)
# Looking for the worst of more values than this takes the host seconds, which count against a trial's time limit.
_MOST_DESCRIBED = 2**26

# Gives an output the next wider margins.
Widen = Callable[[GuardedBuffer], None]
# Gives memory on the host for outputs of these sizes.
Room = Callable[[Mapping[str, int]], dict[str, Array]]


@dataclass(frozen=True)
class Fault:
    """`strayed` says that the kernel wrote where it must not, so nothing else on the device can be trusted."""

    message: str
    strayed: bool = False


class _Test(NamedTuple):
    kind: Literal["guard", "input", "output"]
    buffer: GuardedBuffer
    actual: Region
    expected: Mirror

    @property
    def comparison(self) -> BufferCheck:
        plan, margins = self.buffer.plan, self.buffer.margins
        if self.kind != "output":
            bits = np.dtype(f"u{math.gcd(plan.dtype.itemsize, 8)}")
            return BufferCheck(self.actual, self.expected.region, _BYTES if self.kind == "guard" else bits)
        return BufferCheck(
            self.actual, self.expected.region, plan.dtype, plan.rtol, plan.atol, margins and margins.region
        )


class GuardedBuffers:
    def __init__(self, backend: Backend, buffers: Mapping[str, GuardedBuffer], nans: Mirror | None = None) -> None:
        self._backend, self.buffers = backend, buffers
        raw = np.full(GUARD_BYTES, POISONS[0], np.uint8)
        self._nans = nans or Mirror(backend.mirror(raw), raw)

    def with_buffers(self, buffers: Mapping[str, GuardedBuffer]) -> "GuardedBuffers":
        return GuardedBuffers(self._backend, buffers, self._nans)

    def with_scratch(self, plans: Sequence[BufferPlan]) -> "GuardedBuffers":
        return self.with_buffers({**self.buffers, **{plan.name: GuardedBuffer(self._backend, plan) for plan in plans}})

    def move(self) -> None:
        """To other addresses. The old memory is held until all have moved, so that none takes another's place."""
        old = [buffer.data for buffer in self.buffers.values()]
        for buffer in self.buffers.values():
            buffer.move()
        self._backend.apply([Fill(region, POISONS[0]) for region in old])

    def guard_with_nan(self, names: Collection[str]) -> None:
        """These buffers get NaN in their guards, and the others numbers.

        A stray read needs both to show: NaN survives a weight of zero, and a large number wins a maximum.
        """
        changed = [b for name, b in self.buffers.items() if b.has_nan_guards != (name in names)]
        for buffer in changed:
            buffer.has_nan_guards = not buffer.has_nan_guards
        if changed:
            self._backend.apply([Copy(guard, self._guard(b).region) for b in changed for guard in b.guards])

    def restore_inputs(self) -> tuple[Copy, ...]:
        return tuple(Copy(b.data, b.initial.region) for b in self.buffers.values() if b.initial)

    def restore(self) -> tuple[Copy, ...]:
        in_place = (b for b in self.buffers.values() if b.plan.role == "inout")
        return tuple(Copy(b.data, b.initial.region) for b in in_place if b.initial)

    def poison(self, byte: int) -> tuple[Fill, ...]:
        return tuple(Fill(b.data, byte) for b in self.buffers.values() if b.plan.role in ("out", "scratch"))

    def poison_inside(self) -> tuple[Fill, ...]:
        """The middle third of each output, so that a kernel which skips work that looks done goes on to skip it."""
        outputs = [(b.data, b.plan.dtype.itemsize) for b in self.buffers.values() if b.plan.role == "out"]
        ends = [(data, data.nbytes // size // 3 * size) for data, size in outputs]
        return tuple(Fill(data.part(end, data.nbytes - 2 * end), POISONS[0]) for data, end in ends)

    def raw_outputs(self, room: Room | None = None) -> dict[str, Array]:
        regions = {name: b.data for name, b in self.buffers.items() if b.plan.role in ("out", "inout")}
        if not room:
            return {name: self._backend.read(region) for name, region in regions.items()}
        places = room({name: region.nbytes for name, region in regions.items()})
        for name, place in places.items():
            self._backend.read_into(regions[name], place)
        return places

    def outputs(self) -> dict[str, Array]:
        return {name: self.buffers[name].plan.values(raw) for name, raw in self.raw_outputs().items()}

    def verify(self, widen: Widen | None = None, only_outputs: bool = False) -> Fault | None:
        """The worst thing wrong with the buffers: a stray write, then a changed input, then a wrong output."""
        tests = [test for test in self._tests() if test.kind == "output" or not only_outputs]
        for test, verdict in zip(tests, self._backend.compare([test.comparison for test in tests]), strict=True):
            buffer, plan, found = test.buffer, test.buffer.plan, verdict or self._compare_on_host(test)
            if test.kind == "output":
                while found.count and widen and not buffer.is_widest and not self._is_beyond_margins(test, found):
                    widen(buffer)
                    found = self._backend.compare([test.comparison])[0] or self._compare_on_host(test)
                if self._is_untouched(buffer):
                    return self._describe_untouched(buffer)
                if found.count:
                    return self._describe_wrong(test, found)
            elif found.count and test.kind == "guard":
                return _describe_stray(buffer, test.actual, found)
            elif found.count:
                index = found.first * test.comparison.dtype.itemsize // plan.dtype.itemsize
                where = plan.subscript(index * _per_item(plan.dtype))
                advice = "If it is meant to, make it kd.InOut. If not, check that `args` are in the kernel's order."
                return Fault(f"The kernel changed its input {plan.name}, first at {where}. {advice}", True)
        return None

    def _guard(self, buffer: GuardedBuffer) -> Mirror:
        return self._nans if buffer.has_nan_guards else buffer.guard

    def _tests(self) -> Iterator[_Test]:
        buffers = self.buffers.values()
        yield from (_Test("guard", b, guard, self._guard(b)) for b in buffers for guard in b.guards)
        yield from (_Test("input", b, b.data, b.initial) for b in buffers if b.initial and b.plan.role == "in")
        yield from (_Test("output", b, b.data, b.expected) for b in buffers if b.expected)

    def _compare_on_host(self, test: _Test) -> Mismatches:
        if test.kind == "output":
            return find_mismatches(*self._on_host(test))
        dtype = test.comparison.dtype
        return find_mismatches(self._backend.read(test.actual).view(dtype), test.expected.raw.view(dtype), 0, 0)

    def _on_host(self, test: _Test) -> tuple[Array, Array, float, float, Array | None]:
        buffer = test.buffer
        margins = buffer.flat(buffer.margins.raw) if buffer.margins else None
        actual, expected = buffer.flat(self._backend.read(test.actual)), buffer.flat(test.expected.raw)
        return actual, expected, buffer.plan.rtol, buffer.plan.atol, margins

    def _bytes_at(self, region: Region, slot: int, dtype: DType) -> Array:
        return self._backend.read(region.part(slot // _per_item(dtype) * dtype.itemsize, dtype.itemsize))

    def _is_beyond_margins(self, test: _Test, found: Mismatches) -> bool:
        """Margins take runs of the reference, and none could help a value that is not a finite number."""
        dtype = test.buffer.plan.dtype
        return is_float(dtype) and not np.isfinite(self._bytes_at(test.actual, found.first, dtype).view(dtype)).all()

    def _is_untouched(self, buffer: GuardedBuffer) -> bool:
        """Whatever the tolerance. One byte that should change nearly always tells."""
        if not buffer.initial or (offset := buffer.first_change) is None:
            return False
        if self._backend.read(buffer.data.part(offset, 1))[0] != buffer.initial.raw[offset]:
            return False
        return bool(np.array_equal(self._backend.read(buffer.data), buffer.initial.raw))

    def _describe_untouched(self, buffer: GuardedBuffer) -> Fault:
        assert buffer.initial and buffer.expected
        plan, initial, expected = buffer.plan, buffer.flat(buffer.initial.raw), buffer.flat(buffer.expected.raw)
        found = find_mismatches(initial, expected, 0, 0)
        text = _first_of(plan, found, initial[found.first], expected[found.first])
        return Fault(f"{text}: the kernel left all of {plan.name} as it was.")

    def _describe_wrong(self, test: _Test, found: Mismatches) -> Fault:
        plan, count = test.buffer.plan, _per_item(test.buffer.plan.dtype)
        got, wanted = (self._bytes_at(r, found.first, plan.dtype) for r in (test.actual, test.expected.region))
        offset = found.first // count * plan.dtype.itemsize
        if not np.array_equal(wanted, test.expected.raw[offset : offset + wanted.size]):
            return Fault("The kernel wrote far outside its buffers. Check its index arithmetic.", True)
        actual, expected = (dtypes.from_bytes(raw, (count,), plan.dtype)[found.first % count] for raw in (got, wanted))
        if plan.is_returned:  # -1 is also the poison
            return Fault(f"The return value {plan.name} is {actual!s}, expected {expected!s}.")
        text = _first_of(plan, found, actual, expected)
        if plan.role == "out" and any((got == poison).all() for poison in POISONS):
            return Fault(f"{text}: that is the poison, so it was never written, or only added to.")
        worst = describe_worst(*self._on_host(test), plan.subscript) if plan.slots <= _MOST_DESCRIBED else ""
        return Fault(f"{text}. {worst}".strip())


def _per_item(dtype: DType) -> int:
    return 2 if dtypes.is_packed(dtype) else 1


def _first_of(plan: BufferPlan, found: Mismatches, actual: object, expected: object) -> str:
    return (
        f"{plan.name} is wrong in {found.count:,} of {math.prod(plan.shape):,} values. "
        f"First, {plan.subscript(found.first)} is {actual!s}, expected {expected!s}"
    )


def _describe_stray(buffer: GuardedBuffer, guard: Region, found: Mismatches) -> Fault:
    plan = buffer.plan
    side = "before the start" if guard is buffer.guards[0] else "past the end"
    index = (guard.offset + found.first - buffer.data.offset) * _per_item(plan.dtype) // plan.dtype.itemsize
    valid = f"its elements are 0 to {plan.slots - 1:,}" if plan.slots else "it has no elements"
    return Fault(
        f"The kernel wrote {side} of {plan.name}, first at element {index:,}; {valid}. Check its bounds.", True
    )
