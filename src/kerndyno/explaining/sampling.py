"""In the probe: finds where a run on the CPU spends its time, by interrupting it at short intervals."""

import ctypes
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from kerndyno.backends import host
from kerndyno.backends.cpu import native
from kerndyno.backends.cpu.compiler import compile_own
from kerndyno.backends.protocol import Sampler

_SAMPLING_S, _LONGEST_S, _PERIOD_NS = 0.1, 1.0, 97_000
_ENOUGH, _MOST_SAMPLES = 500, 20_000


@dataclass
class Samples:
    """`hits` counts them by the number of the kernel's library and the offset in it. `others` counts the rest by file.

    `registers` holds those of one sample at each place. `starved` is the share of the time for which other programs
    kept one of several threads from a core.
    """

    threads: int = 1
    starved: float = 0.0
    hits: Counter[tuple[int, int]] = field(default_factory=Counter)
    registers: dict[tuple[int, int], list[int]] = field(default_factory=dict)
    others: Counter[str] = field(default_factory=Counter)


@cache
def _sampler() -> native.Library:
    library = native.Library(compile_own(Path(__file__).with_name("sampler.c"), "-lrt", "-ldl"), unload=False)
    library.function("library_of").restype = ctypes.c_char_p
    return library


def sample(sampler: Sampler, libraries: Sequence[native.Library]) -> Samples:
    """With none of the kernel's `libraries`, as for a Python function, it only counts the threads."""
    rows, wanted = np.zeros((_MOST_SAMPLES, 17), np.uint64), bool(libraries) and sys.platform == "linux"
    sampler.repeat(1)  # which touches every page
    first = sampler.take(1)
    runs = max(1, int(_SAMPLING_S / 10 / (first.spans_s[0] * first.calls_per_sample)))
    before_s, waited_s, start = host.thread_times_s(), host.watch_cores(), time.perf_counter()
    started = wanted and not _sampler().function("start")(ctypes.c_size_t(rows.ctypes.data), len(rows), _PERIOD_NS)
    try:
        while (elapsed_s := time.perf_counter() - start) < _LONGEST_S:
            # On a busy machine, a thread that has no core is not sampled.
            if elapsed_s > _SAMPLING_S and (not started or rows[_ENOUGH, 0]):
                break
            sampler.take(runs)
    finally:
        taken = _sampler().function("stop")() if started else 0
    used_s = [now_s - before_s.get(thread, 0) for thread, now_s in host.thread_times_s().items()]
    found = Samples(max(1, sum(own_s > 0.1 * max(used_s) for own_s in used_s)), waited_s() / elapsed_s)
    bases = [_library_of(library.address("kerndyno_call_0"))[1] for library in libraries] if taken else []
    library_of = cache(_library_of)
    for address, *registers in rows[:taken].tolist():
        name, base = library_of(address)
        if base in bases:
            found.hits[place := (bases.index(base), address - base)] += 1
            found.registers[place] = registers
        else:
            found.others[name] += 1
    return found


def _library_of(address: int) -> tuple[str, int]:
    base = ctypes.c_uint64()
    path = _sampler().function("library_of")(ctypes.c_size_t(address), ctypes.byref(base))
    return Path(os.fsdecode(path or b"")).name, base.value
