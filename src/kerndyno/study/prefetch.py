"""Prepares the next cases in background threads while the device works on this one."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from kerndyno.backends import host
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case

# A case in the making takes several times its final size, and the next one may be larger.
_HEADROOM = 16


class Prefetcher:
    """Nothing is prepared ahead on a cluster, or on the device itself, where it would disturb the timing."""

    def __init__(self, problem: Problem, pool: EvaluatorPool) -> None:
        self._problem, self._pool, self._device = problem, pool, pool.device
        is_on_the_device = pool.device.is_host or problem.arrays == "torch"
        self._most = 0 if is_on_the_device or not pool.primary.is_here else host.cores() // 2
        self._threads = ThreadPoolExecutor(self._most + 1, "kerndyno-case")
        self._expected: list[Case] = []
        self._started: dict[str, Future[CaseFacts]] = {}
        self._current: CaseFacts | None = None
        self._largest_bytes: int | None = None
        # Set where several devices take one case in turn: its usual and its fresh data, once either is made.
        self.shared: dict[bool, CaseFacts] | None = None

    def expect(self, cases: Iterable[Case]) -> None:
        self._expected = [self._in_order(case) for case in cases]
        wanted = {repr(case) for case in self._expected}
        self._started = {key: future for key, future in self._started.items() if key in wanted}
        self._start_some()

    def get(self, case: Case) -> CaseFacts:
        case = self._in_order(case)
        if case in self._expected:
            self._expected.remove(case)
        future = self._started.pop(repr(case), None)
        if not self._current or self._current.case != case:
            self._current = None  # freed before the next is made
            self._current = future.result() if future else self._make(case, self._problem.data_seed)
        self._largest_bytes = max(self._largest_bytes or 1, self._current.layout.nbytes)
        self._start_some()
        return self._current

    def start_fresh(self, case: Case) -> Future[CaseFacts] | None:
        """Begin on the case's fresh inputs, if that can be done in the background."""
        return self._threads.submit(self.fresh, case) if self._room() else None

    def fresh(self, case: Case) -> CaseFacts:
        """The case with inputs that no kernel can have been written for."""
        return self._make(case, int(np.random.default_rng().integers(2**32, 2**48)))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._started.clear()
        self._current = None

    def _make(self, case: Case, seed: int) -> CaseFacts:
        usual = seed == self._problem.data_seed
        known = (self.shared or {}).get(usual)
        data = (known and known.for_device(self._device)) or self._pool.on_primary(
            lambda primary: primary.make_case(self._problem, case, seed)
        )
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
        for case in self._expected[: self._room()]:
            if repr(case) not in self._started:
                self._started[repr(case)] = self._threads.submit(self._make, case, self._problem.data_seed)
