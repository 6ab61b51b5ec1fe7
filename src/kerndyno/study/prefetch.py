"""Prepares the next cases in background threads while the device works on this one."""

import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from kerndyno.backends import host
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case

# A case in the making takes several times its final size, and the next one may be larger.
_HEADROOM = 16
# A smaller case is made in no time and takes no room. But each that is kept or made ahead holds open files.
_LARGE_BYTES, _MOST_KEPT, _MOST_AHEAD = 2**21, 48, 96


class WithFreshInputs(dict[str, Any]):
    """An expected case at which a winner will be checked."""


class _Queue:
    """The cases that will be asked for, in order, and those of them that have been started."""

    def __init__(self) -> None:
        self.wanted: list[tuple[str, Case]] = []
        self.started: dict[str, list[Future[CaseFacts]]] = {}

    def want(self, cases: Iterable[Case]) -> None:
        self.wanted = [(repr(case), case) for case in cases]
        self.started = {key: self.started[key] for key, _ in self.wanted if key in self.started}

    def take(self, case: Case) -> Future[CaseFacts] | None:
        if (entry := (key := repr(case), case)) in self.wanted:
            self.wanted.remove(entry)
        futures = self.started.pop(key, [])
        if futures[1:]:
            self.started[key] = futures[1:]
        return futures[0] if futures else None

    def drop(self, case: Case) -> None:
        self.wanted = [entry for entry in self.wanted if entry[1] != case]
        self.started.pop(repr(case), None)

    def lacking(
        self, room: int, at_hand: Container[str] = (), once: bool = False
    ) -> Iterator[tuple[Case, list[Future[CaseFacts]]]]:
        """The next to start, each with the list for its future. With `once`, one future serves a case's repeats.

        Only large and unfinished cases take `room`, so that many small ones do not hold up a large one behind them.
        """
        room -= sum(_takes_room(future) for futures in self.started.values() for future in futures)
        counts = Counter[str]()
        for key, case in self.wanted[:_MOST_AHEAD]:
            counts[key] = 1 if once else counts[key] + 1
            if room > 0 and key not in at_hand and len(self.started.get(key, ())) < counts[key]:
                yield case, self.started.setdefault(key, [])
                room -= 1


class Prefetcher:
    """Nothing is prepared ahead or kept on a cluster, or on the device itself, where it would disturb the timing."""

    def __init__(self, problem: Problem, pool: EvaluatorPool) -> None:
        self._problem, self._pool, self._device = problem, pool, pool.device
        is_on_the_device = pool.device.is_host or problem.arrays == "torch"
        self._most = 0 if is_on_the_device or not pool.primary.is_here else host.cores() // 2
        self._threads = ThreadPoolExecutor(2 * self._most + 1, "kerndyno-case")
        self._usual, self._fresh = _Queue(), _Queue()
        self._current: CaseFacts | None = None
        self._kept: dict[str, CaseFacts] = {}  # the last used comes last
        self._room_to_keep_bytes = 0
        self._largest_bytes: int | None = None
        # Set where several devices take one case in turn: its usual and its fresh data, once either is made.
        self.shared: dict[bool, CaseFacts] | None = None

    def expect(self, cases: Iterable[Case], recurring: bool = False) -> None:
        """In place of those expected so far. If cases are `recurring`, large ones are kept after their use."""
        cases = list(cases)
        self._usual.want(map(self._in_order, cases))
        self._fresh.want(self._in_order(case) for case in cases if isinstance(case, WithFreshInputs))
        self._room_to_keep_bytes = host.memory_bytes() // _HEADROOM if recurring and self._most else 0
        self._free_excess()
        self._start_some()

    def get(self, case: Case) -> CaseFacts:
        key = repr(case := self._in_order(case))
        if self._current and self._current.case == case:
            if self._usual.wanted[:1] == [(key, case)]:  # any other entry is for a later use
                self._usual.take(case)
        else:
            future, kept = self._usual.take(case), self._kept.pop(key, None)
            self._put_aside()  # before the next is made
            self._current = kept or (future.result() if future else self._make(case))
            self._largest_bytes = max(self._largest_bytes or 1, self._current.layout.nbytes)
            self._start_some()
        return self._current

    def start_fresh(self, case: Case) -> None:
        """Begin on the case's fresh inputs, if that can be done in the background."""
        if self._room() and (key := repr(case := self._in_order(case))) not in self._fresh.started:
            self._fresh.started[key] = [self._threads.submit(self._make, case, fresh=True)]

    def fresh(self, case: Case) -> CaseFacts:
        """The case with inputs that no kernel can have been written for. None are given twice."""
        future = self._fresh.take(case := self._in_order(case))
        return future.result() if future else self._make(case, fresh=True)

    def close(self) -> None:
        for queue in (self._usual, self._fresh):
            for future in (future for futures in queue.started.values() for future in futures):
                future.cancel()
            queue.want(())
        self._room_to_keep_bytes = 0
        self._put_aside()
        self._threads.shutdown()

    def _put_aside(self) -> None:
        if self._current and (repr(case := self._current.case), case) not in self._usual.wanted:
            self._fresh.drop(case)
        if self._current and self._current.layout.nbytes >= _LARGE_BYTES:
            self._kept[repr(self._current.case)] = self._current
        self._current = None
        self._free_excess()

    def _free_excess(self) -> None:
        """Freeing a large case takes a while too, so a thread does it where there are cores to spare."""
        while self._kept and (
            len(self._kept) > _MOST_KEPT
            or sum(data.layout.nbytes for data in self._kept.values()) > self._room_to_keep_bytes
        ):
            last_holder = [self._kept.pop(next(iter(self._kept)))]
            if self._room():
                self._threads.submit(last_holder.clear)

    def _make(self, case: Case, fresh: bool = False) -> CaseFacts:
        seed = int(np.random.default_rng().integers(2**32, 2**48)) if fresh else self._problem.data_seed
        known, spent_s = (self.shared or {}).get(not fresh), stopwatch()
        data = (known and known.for_device(self._device)) or self._pool.on_primary(
            lambda primary: primary.make_case(self._problem, case, seed)
        )
        data.made_in_s = spent_s()
        if self.shared is not None:
            self.shared[not fresh] = data
        return data

    def _in_order(self, case: Case) -> Case:
        return {name: case[name] for name in self._problem.axes}

    def _room(self) -> int:
        if self._largest_bytes is None:
            return 0
        return min(self._most, host.memory_bytes() // (_HEADROOM * self._largest_bytes))

    def _start_some(self) -> None:
        at_hand = {*self._kept, repr(self._current and self._current.case)}
        for case, started in self._usual.lacking(room := self._room(), at_hand, once=True):
            started.append(self._threads.submit(self._make, case))
        # A run that takes everything from the store needs no fresh inputs.
        for case, started in self._fresh.lacking(room // 2 * self._pool.has_measured):
            started.append(self._threads.submit(self._make, case, fresh=True))


def _takes_room(future: Future[CaseFacts]) -> bool:
    return not future.done() or (not future.exception() and future.result().layout.nbytes >= _LARGE_BYTES)


def stopwatch() -> Callable[[], float]:
    """Of the time that work takes. Other programs add only to the wall time, and other threads to the process's."""
    wall_s, process_s = time.perf_counter(), time.process_time()
    return lambda: min(time.perf_counter() - wall_s, time.process_time() - process_s)
