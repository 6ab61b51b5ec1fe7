"""Measures the ceilings of the host's processor, with the loops of ceilings.c."""

import ctypes
from functools import cache
from pathlib import Path
from statistics import median

from kerndyno.backends.ceilings import best_rate
from kerndyno.backends.cpu import native
from kerndyno.backends.cpu.compiler import compile_own
from kerndyno.backends.cpu.sampler import Script, builtin
from kerndyno.backends.protocol import Ceiling, DeviceInfo
from kerndyno.spec.dtypes import Array

_READ, _COPY, _UPDATE = range(3)
_BURST_BYTES = 2**22


@cache
def _loops() -> native.Library:
    return native.Library(compile_own(Path(__file__).with_name("ceilings.c")), unload=False)


def measure(info: DeviceInfo, ceiling: Ceiling) -> float:
    all_threads = not ceiling.one_thread
    if ceiling.name == "memory":
        return _memory(info, all_threads)
    if ceiling.name in ("float32", "float64"):
        return best_rate(lambda: _in_bursts(ceiling.name, 31, all_threads), needs_cores=False)
    sizes = {level.name: level.total_bytes if all_threads else level.nbytes for level in info.caches}
    if ceiling.name not in sizes:
        return 0.0
    # Just past the level before it, where this one is at its best.
    before = max((size for size in sizes.values() if size < sizes[ceiling.name]), default=sizes[ceiling.name])
    data = _filled(min(sizes[ceiling.name] // 2, 2 * before))
    passes = max(1, _BURST_BYTES * (info.limits["threads"] if all_threads else 1) // data.nbytes)
    place = ctypes.c_size_t(data.ctypes.data), ctypes.c_size_t(data.nbytes), passes

    def read() -> float:
        return max(_in_bursts("stream", 5, all_threads, *place, pattern) for pattern in (_READ, _COPY, _UPDATE))

    return best_rate(read, needs_cores=False)


def _memory(info: DeviceInfo, all_threads: bool) -> float:
    """Which way of streaming is the fastest differs between processors."""
    nbytes = min(max(4 * info.cache_bytes, 2**26), info.memory_bytes // 16) // 4096 * 4096
    data = _filled(2 * nbytes)
    first, second, loops = data.ctypes.data, data.ctypes.data + nbytes, _loops()
    # Each moves twice `nbytes`.
    ways = [
        Script([], [(loops.address("copy_around_cache"), (second, first, nbytes, all_threads))]),
        Script([], [(loops.address("stream_once"), (first, 2 * nbytes, _READ, all_threads))]),
        Script([], [(loops.address("stream_once"), (first, nbytes, _UPDATE, all_threads))]),
        Script([], [builtin("copy", second, first, nbytes)]),  # on one thread, and still it can be the fastest
    ]
    times_s = [float(way.time()[0]) for way in ways]
    fastest = ways[times_s.index(min(times_s))]
    return best_rate(lambda: 2 * nbytes / float(fastest.time()[0]), needs_cores=True)


def _in_bursts(loop: str, bursts: int, *arguments: object) -> float:
    totals = (ctypes.c_double * bursts)()
    _loops().function(loop)(totals, bursts, *arguments)
    return float(median(totals))


def _filled(nbytes: int) -> Array:
    """Pages that were never written all map to one page of zeros, which would stay in the cache."""
    data = native.allocate(nbytes)
    data.fill(1)
    return data
