"""What a single evaluator takes next, and when it has room for more."""

import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, wait

from kerndyno.execute.evaluator import Builds, Evaluator
from kerndyno.execute.messages import TrialSpec

# A device that waits for the compilers for this share of its time has them use every core.
_STARVED = 0.25


def in_batches(evaluator: Evaluator, waiting: deque[TrialSpec], overlapped: bool) -> Generator[list[TrialSpec] | None]:
    """Gives None when the caller may add to `waiting`. If `overlapped`, a batch is whatever has been compiled.

    The more compile at once, the less a strategy knows when it chooses. So their number follows the device's waits.
    """
    compiling: Builds = {}
    room, waited_s, busy_s = evaluator.cores, 0.0, 0.0
    try:
        while (given := [waiting.popleft() for _ in range(len(waiting))]) or compiling:
            start = time.perf_counter()
            if overlapped:
                compiling |= evaluator.start_compiling(given)
            if not given or len(compiling) >= room:
                wait(compiling.values(), return_when=FIRST_COMPLETED)
            batch = [
                one for one in dict.fromkeys([*compiling, *given]) if one not in compiling or compiling[one].done()
            ]
            compiling = {one: build for one, build in compiling.items() if one not in batch}
            waited_s += (ready := time.perf_counter()) - start
            if batch:
                yield batch
                busy_s += time.perf_counter() - ready
                room = max(1, round(evaluator.cores * min(1, waited_s / (waited_s + busy_s) / _STARVED)))
            if len(compiling) < room:
                yield None
    finally:
        for build in compiling.values():
            build.cancel()
