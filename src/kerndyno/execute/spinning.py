"""Waits for this process's other threads to fall asleep.

Those of BLAS and OpenMP spin for about 0.1 s after a reference has used them. A kernel that needs all the cores then
reads as long as one of the scheduler's slices, in every sample.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path

_PAUSE_S, _PATIENCE_S = 2e-3, 0.5


class SpinningThreads:
    """Python's own threads are not among them. Once one has outlasted the patience, it is not waited for again."""

    def __init__(self) -> None:
        self._lasting: set[int] = set()

    def wait(self) -> None:
        until = time.perf_counter() + _PATIENCE_S
        while running := _running() - self._lasting - {thread.native_id for thread in threading.enumerate()}:
            if time.perf_counter() > until:
                self._lasting |= running
            time.sleep(_PAUSE_S)


def _running() -> set[int]:
    """Only Linux tells."""
    found = set()
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has ended
            if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                found.add(int(thread.name))
    return found
