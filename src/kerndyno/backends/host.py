"""What the operating system says about this machine's processor and memory."""

import ctypes
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from kerndyno.backends.protocol import CacheLevel, Clocks

_CPUS = Path("/sys/devices/system/cpu")
_ASSUMED_CACHE_BYTES = 64 * 2**20
_M_PERTURB = -6


def _usable() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def cores() -> int:
    return len(_usable())


def model() -> str:
    named = re.search(r"^model name\s*: (.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    return named[1] if named else platform.processor() or platform.machine()


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def caches() -> tuple[CacheLevel, ...]:
    """The data caches of the usable cores, each counted once. Only Linux tells."""
    levels: dict[str, dict[str, int]] = {}
    for core in _usable():
        for level in (_CPUS / f"cpu{core}" / "cache").glob("index*"):
            size = re.fullmatch(r"(\d+)K", _read(level / "size"))
            if size and _read(level / "type") != "Instruction":
                sizes = levels.setdefault(f"L{_read(level / 'level')}", {})
                sizes[_read(level / "shared_cpu_list")] = int(size[1]) * 1024
    return tuple(CacheLevel(name, max(own.values()), sum(own.values())) for name, own in sorted(levels.items()))


def cache_bytes() -> int:
    return sum(level.total_bytes for level in caches()) or _ASSUMED_CACHE_BYTES


def clocks() -> Clocks:
    """The clock of the core that this thread is on. Turbo depends on the load, so the peak is the base clock."""
    status = _read("/proc/thread-self/stat").rpartition(")")[2].split()
    folder = _CPUS / f"cpu{status[36] if status else 0}" / "cpufreq"
    now, base = _read(folder / "scaling_cur_freq"), _read(folder / "base_frequency")
    return Clocks(int(now) / 1000 if now.isdigit() else None, int(base) / 1000 if base.isdigit() else None)


def waits_for_cores_s() -> dict[str, float]:
    """How long each thread of this process has been ready to run and had no core. Only Linux tells."""
    return _scheduled_s(1)


def thread_times_s() -> dict[str, float]:
    """How long each thread of this process has run. Where Linux does not tell, the others are taken to be equal."""
    others_s = (time.process_time() - time.thread_time()) / max(cores() - 1, 1)
    return _scheduled_s(0) or {"this": time.thread_time(), **{str(other): others_s for other in range(cores() - 1)}}


def _scheduled_s(column: int) -> dict[str, float]:
    figures = {task.name: _read(task / "schedstat").split() for task in Path("/proc/self/task").glob("*")}
    return {thread: int(own[column]) / 1e9 for thread, own in figures.items() if own}


def watch_cores() -> Callable[[], float]:
    """Gives a function that tells the longest that other programs have kept a thread of this one from a core since.

    It tells 0 unless several threads worked: they wait for the slowest, whereas one alone loses only its share of a
    core. Threads that fill the cores themselves, or use up a container's quota, would wait on a quiet machine too.
    """
    before_s, start, own_s, all_s = waits_for_cores_s(), time.perf_counter(), time.thread_time(), time.process_time()

    def longest_s() -> float:
        used_s, used_here_s = time.process_time() - all_s, time.thread_time() - own_s
        if not used_here_s + 1e-6 < used_s < 0.8 * cores() * (time.perf_counter() - start) or _has_quota():
            return 0.0
        return max((now_s - before_s.get(thread, 0) for thread, now_s in waits_for_cores_s().items()), default=0.0)

    return longest_s


@cache
def _has_quota() -> bool:
    group = Path("/sys/fs/cgroup")
    quota = _read(group / "cpu.max") or " ".join(_read(group / f"cpu/cpu.cfs_{n}_us") for n in ("quota", "period"))
    limit = re.fullmatch(r"(\d+) (\d+)", quota)
    return limit is not None and int(limit[1]) < cores() * int(limit[2])


@contextmanager
def poisoned_heap() -> Iterator[None]:
    """With glibc, what malloc hands out meanwhile holds a pattern, not what its last owner left there."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(_M_PERTURB, 0xA5)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)
