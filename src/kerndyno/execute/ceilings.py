"""What a pool's device can do at best, measured once in a run and kept in the store; and which ceiling applies."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kerndyno.backends.ceilings import Disturbed
from kerndyno.backends.protocol import Ceiling, DeviceInfo
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.spec.errors import OutOfMemory
from kerndyno.storage.keys import digest
from kerndyno.storage.store import Store

# A disturbed ceiling is measured again after this many times as long as it took.
_RETRY = 20
# A rate past a ceiling by more than the first is held against the next one. Past the last by the second, against none.
_NEXT_PAST, _IMPLAUSIBLE = 1.1, 1.25
# Matrix units gain nothing unless each byte is used this often.
_MATRIX_FLOPS_PER_BYTE = 8
# For the type of a case's inputs, the units that may compute with it, from the slowest.
_UNITS = {
    "float64": ("float64", "matrix float64", "float32"),
    "float32": ("float32", "matrix tf32", "matrix float16"),
    "float16": ("float32", "matrix float16", "matrix fp8"),
    "bfloat16": ("float32", "matrix bfloat16", "matrix fp8"),
    "float8": ("float32", "matrix float16", "matrix fp8"),
    "int8": ("float32", "matrix int8"),
}
_ALIKE = {"complex128": "float64", "complex64": "float32", "uint8": "int8"}


class Held(NamedTuple):
    """A rate, and the ceiling that it is held against."""

    per_s: float
    name: str
    ceiling_per_s: float

    @property
    def share(self) -> float:
        return self.per_s / self.ceiling_per_s

    @property
    def is_plausible(self) -> bool:
        return self.share <= _IMPLAUSIBLE

    @property
    def is_disturbed(self) -> bool:
        return isinstance(self.ceiling_per_s, Disturbed)


def ceiling(pool: EvaluatorPool, store: Store, wanted: Ceiling) -> float | None:
    """The best that is known, or None where the device has no such ceiling or no room to measure it.

    Each run that measures anything tries to better the stored one. One that is `Disturbed` is never stored, and is
    measured again after a while.
    """
    known, until = pool.ceilings.get(wanted, (None, -math.inf))
    if time.monotonic() < until:
        return known or None
    key = digest(pool.machine, *wanted)
    stored: float | None = (store.recall(key) or {}).get("per_s")
    if stored is not None and not pool.has_measured:
        return stored or None
    best, until, start = stored or known, math.inf, time.monotonic()
    with contextlib.suppress(OutOfMemory):
        rate = pool.take_turn().on_primary(lambda primary: primary.ceiling(wanted))
        best = max(rate, stored or 0.0, known or 0.0)
        if isinstance(rate, Disturbed) and not stored:
            until = start + _RETRY * (time.monotonic() - start)
        else:
            store.put(key, "ceiling", {"per_s": (best := float(best))})
    pool.ceilings[wanted] = best, until
    return best or None


def held_against(per_s: float, names: Sequence[str], measured: Callable[[str], float | None]) -> Held | None:
    """The first of these ceilings that the rate does not pass, or else the highest. Later ones are not measured."""
    held = None
    for name in names:
        if (ceiling_per_s := measured(name)) and (not held or ceiling_per_s > held.ceiling_per_s):
            held = Held(per_s, name, ceiling_per_s)
            if held.share <= _NEXT_PAST:
                break
    return held


def levels_for(device: DeviceInfo, nbytes: float, is_warm: bool, one_thread: bool = False) -> list[str]:
    """Where data of this size may come from, from the likeliest to the fastest.

    Even a cold cache takes in writes, and keeps a part of data that is somewhat too large for it.
    """
    sizes = {level.name: level.nbytes if one_thread else level.total_bytes for level in device.caches}
    # A GPU's first level is emptied between launches.
    holding = [name for name, size in sizes.items() if is_warm and nbytes <= size and (device.is_host or name != "L1")]
    outward = [*sizes, "memory"]
    if holding:
        return outward[outward.index(holding[0]) :: -1]
    return outward[::-1] if nbytes <= 2 * device.cache_bytes else ["memory"]


def units_for(data: CaseFacts, flops: float) -> list[str]:
    """Those that may do a case's arithmetic, from the likeliest to the fastest. The type of its inputs tells."""
    inputs = [plan for plan in data.layout.buffers if plan.role in ("in", "inout")] or data.layout.buffers
    typed = [(kind, plan.nbytes) for plan in inputs if (kind := _kind(plan.dtype.name)) in _UNITS]
    large = {kind for kind, nbytes in typed if 8 * nbytes >= max(plan.nbytes for plan in inputs)}
    kind = next((kind for kind in _UNITS if kind in large), "float32")
    units = list(_UNITS[kind])
    if kind in ("float64", "float32") or flops < _MATRIX_FLOPS_PER_BYTE * data.footprint_bytes:
        return units
    return [*units[2 if kind == "float8" else 1 :], "float32"]  # the last is for a device without matrix units


def _kind(dtype: str) -> str:
    return "float8" if dtype.startswith("float8") else _ALIKE.get(dtype, dtype)
