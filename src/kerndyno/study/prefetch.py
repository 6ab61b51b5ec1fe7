"""Prepares the next cases in background threads while the device works on this one."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np

from kerndyno.backends import host
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case

# A case in the making takes several times its final size, and the next one may be larger.
_HEADROOM = 16
# A smaller case is made again in no time, and each that is kept holds open files.
_KEPT_FROM_BYTES, _MOST_KEPT = 2**22, 48


class WithFreshInputs(dict[str, Any]):
    """An expected case at which a winner will be checked."""


class Prefetcher:
    """Nothing is prepared ahead or kept on a cluster, or on the device itself, where it would disturb the timing."""

    def __init__(self, problem: Problem, pool: EvaluatorPool) -> None:
        self._problem, self._pool, self._device = problem, pool, pool.device
        is_on_the_device = pool.device.is_host or problem.arrays == "torch"
        self._most = 0 if is_on_the_device or not pool.primary.is_here else host.cores() // 2
        self._threads = ThreadPoolExecutor(2 * self._most + 1, "kerndyno-case")
        self._expected: list[Case] = []
        self._started: dict[str, Future[CaseFacts]] = {}
        self._wanted_fresh: list[Case] = []
        self._started_fresh: dict[str, list[Future[CaseFacts]]] = {}
        self._current: CaseFacts | None = None
        self._kept: dict[str, CaseFacts] = {}  # the last used comes last
        self._room_to_keep_bytes = 0
        self._largest_bytes: int | None = None
        # Set where several devices take one case in turn: its usual and its fresh data, once either is made.
        self.shared: dict[bool, CaseFacts] | None = None

    def expect(self, cases: Iterable[Case], recurring: bool = False) -> None:
        """In place of those expected so far. If cases are `recurring`, large ones are kept after their use."""
        cases = list(cases)
        self._expected = [self._in_order(case) for case in cases]
        self._wanted_fresh = [self._in_order(case) for case in cases if isinstance(case, WithFreshInputs)]
        wanted = {repr(case) for case in self._expected}
        self._started = {key: future for key, future in self._started.items() if key in wanted}
        self._started_fresh = {key: futures for key, futures in self._started_fresh.items() if key in wanted}
        self._room_to_keep_bytes = host.memory_bytes() // _HEADROOM if recurring and self._most else 0
        self._start_some()

    def get(self, case: Case) -> CaseFacts:
        case = self._in_order(case)
        if case in self._expected:
            self._expected.remove(case)
        future = self._started.pop(key := repr(case), None)
        if not self._current or self._current.case != case:
            kept = self._kept.pop(key, None)
            self._put_aside()  # before the next is made
            self._current = kept or (future.result() if future else self._make(case, self._problem.data_seed))
        self._largest_bytes = max(self._largest_bytes or 1, self._current.layout.nbytes)
        self._start_some()
        return self._current

    def start_fresh(self, case: Case) -> None:
        """Begin on the case's fresh inputs, if that can be done in the background."""
        if self._room() and not self._started_fresh.get(key := repr(case := self._in_order(case))):
            self._started_fresh[key] = [self._threads.submit(self._make_fresh, case)]

    def fresh(self, case: Case) -> CaseFacts:
        """The case with inputs that no kernel can have been written for. None are given twice."""
        if (case := self._in_order(case)) in self._wanted_fresh:
            self._wanted_fresh.remove(case)
        started = self._started_fresh.get(repr(case))
        return started.pop(0).result() if started else self._make_fresh(case)

    def close(self) -> None:
        self._room_to_keep_bytes = 0
        for future in (*self._started.values(), *(one for own in self._started_fresh.values() for one in own)):
            future.cancel()
        self._started.clear()
        self._started_fresh.clear()
        self._put_aside()
        self._threads.shutdown()

    def _put_aside(self) -> None:
        """Freeing a large case takes a while too, so a thread does it where there are cores to spare."""
        if self._current and (case := self._current.case) not in self._expected:
            self._wanted_fresh = [other for other in self._wanted_fresh if other != case]
            self._started_fresh.pop(repr(case), None)
        if self._current and self._current.layout.nbytes >= _KEPT_FROM_BYTES:
            self._kept[repr(self._current.case)] = self._current
        self._current = None
        while self._kept and (
            len(self._kept) > _MOST_KEPT
            or sum(data.layout.nbytes for data in self._kept.values()) > self._room_to_keep_bytes
        ):
            last_holder = [self._kept.pop(next(iter(self._kept)))]
            if self._room():
                self._threads.submit(last_holder.clear)

    def _make_fresh(self, case: Case) -> CaseFacts:
        return self._make(case, int(np.random.default_rng().integers(2**32, 2**48)))

    def _make(self, case: Case, seed: int) -> CaseFacts:
        usual, spent_s = seed == self._problem.data_seed, stopwatch()
        known = (self.shared or {}).get(usual)
        data = (known and known.for_device(self._device)) or self._pool.on_primary(
            lambda primary: primary.make_case(self._problem, case, seed)
        )
        data.made_in_s = spent_s()
        if self.shared is not None:
            self.shared[usual] = data
        return data

    def _in_order(self, case: Case) -> Case:
        return {name: case[name] for name in self._problem.axes}

    def _room(self) -> int:
        if self._largest_bytes is None:
            return 0
        return min(self._most, host.memory_bytes() // (_HEADROOM * self._largest_bytes))

    def _start_some(self) -> None:
        room, current = self._room(), self._current and self._current.case
        lacking = (case for case in self._expected if case != current and repr(case) not in self._kept)
        for case in islice(lacking, room):
            if repr(case) not in self._started:
                self._started[repr(case)] = self._threads.submit(self._make, case, self._problem.data_seed)
        # A run that takes everything from the store needs no fresh inputs.
        counts = Counter[str]()
        for case in self._wanted_fresh[: room // 2 * self._pool.has_measured]:
            counts[key := repr(case)] += 1
            if len(started := self._started_fresh.setdefault(key, [])) < counts[key]:
                started.append(self._threads.submit(self._make_fresh, case))


def stopwatch() -> Callable[[], float]:
    """Of the time that work takes. Other programs add only to the wall time, and other threads to the process's."""
    wall_s, process_s = time.perf_counter(), time.process_time()
    return lambda: min(time.perf_counter() - wall_s, time.process_time() - process_s)
