"""The stopping rule: warm up until the times level off, then sample until the median is known well enough."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from kerndyno.backends.protocol import Batch, Sampler
from kerndyno.measuring.statistics import median, median_interval
from kerndyno.measuring.timing import Measurement, Timing
from kerndyno.spec.errors import Error

MOST_SAMPLES = 2000
_LARGEST_BATCH = 128
_BRIEF_S = 1e-3
# One interruption can make a run look slow, so pruning needs this many slow runs, or two that last this long.
_EVIDENCE_RUNS, _EVIDENCE_S = 3, 10e-3


@dataclass(frozen=True)
class Bounds:
    """`max_s` is the time cap. Three samples are taken in spite of it, but only one once `deadline_s` has passed.

    `watch_cores` is called before the timed runs, and what it gives after them, for the measurement's `waited_s`.
    A brief run gets at least `brief_runs` samples, as a few could all fall within one disturbance.
    """

    max_s: float
    prune_s: float | None = None
    deadline_s: float = math.inf
    watch_cores: Callable[[], Callable[[], float]] | None = None
    brief_runs: int = 20


def measure(
    sampler: Sampler,
    timing: Timing,
    bounds: Bounds,
    first_wall_s: float | None = None,
    before_timed_runs: Callable[[], None] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
) -> Measurement:
    """`first_wall_s` is the wall time of a run that was just made, if there was one."""
    session, usage = _Session(sampler, bounds, first_wall_s, clock), _CoreUsage()
    if timing.warmup is None:
        session.warm_until_level()
    else:
        session.take_exactly(timing.warmup)
    reason, waited_s = "pruned", None
    if not session.hopeless:
        before_timed_runs()
        waited = bounds.watch_cores() if bounds.watch_cores else None
        reason = session.sample(timing)
        waited_s = waited() if waited else None
    last, samples_s = session.batches[-1], session.samples_s
    busy_s = [busy for batch in session.batches for busy in batch.busy_s or ()]
    wall_s = first_wall_s
    # A first run may have paid for loading. If it took no longer than the others, it will do.
    if reason not in ("pruned", "early_stop") and (wall_s is None or wall_s > 1.2 * median(samples_s)):
        wall_s = median([sampler.wall() for _ in range(3 if session.cost_s < _BRIEF_S else 1)])
    parts = [part for batch in session.batches for part in batch.kernels_s]
    names = dict.fromkeys(name for part in parts for name in part)
    return Measurement(
        samples_s=samples_s,
        timer=last.timer,
        cache=timing.cache or "warm",
        statistic=timing.statistic,
        stop_reason=reason,
        calls_per_sample=last.calls_per_sample,
        busy_s=median(busy_s) if busy_s else None,
        wall_s=wall_s,
        warnings=[last.note] if last.note else [],
        host_s=getattr(sampler, "host_s", None),
        kernels_s={name: median([part.get(name, 0) for part in parts]) for name in names},
        kept_one_core=usage.kept_one_core(),
        waited_s=waited_s,
    )


class _CoreUsage:
    """What this process's threads have run since it was made."""

    def __init__(self) -> None:
        self._wall_s, self._own_s, self._all_s = time.perf_counter(), time.thread_time(), time.process_time()

    def kept_one_core(self) -> bool:
        # Read in the reverse order, so that this thread's span covers that of all threads.
        all_s, own_s = time.process_time() - self._all_s, time.thread_time() - self._own_s
        return all_s <= own_s + 1e-6 and own_s >= 0.8 * (time.perf_counter() - self._wall_s)


class _Session:
    def __init__(
        self, sampler: Sampler, bounds: Bounds, first_wall_s: float | None, clock: Callable[[], float]
    ) -> None:
        self._sampler, self._bounds, self._clock = sampler, bounds, clock
        self._start = clock()
        self._first_s = first_wall_s
        self._runs, self._least_s = (0, math.inf) if first_wall_s is None else (1, first_wall_s)
        self.cost_s = first_wall_s or math.inf
        self.batches: list[Batch] = []

    @property
    def samples_s(self) -> list[float]:
        return [span for batch in self.batches for span in batch.spans_s]

    @property
    def hopeless(self) -> bool:
        enough = self._runs >= _EVIDENCE_RUNS or (self._runs >= 2 and self._runs * self._least_s >= _EVIDENCE_S)
        return self._looks_slow and enough and bool(self.batches)

    def warm_until_level(self) -> None:
        """Until two batches in a row are no faster than the best before them, within a third of the time cap."""
        best_s, level_batches = self._first_s or math.inf, 0
        while level_batches < 2 and not self.hopeless:
            left_s = self._bounds.max_s / 3 - self._elapsed_s()
            if self._runs and self._least_s > left_s:
                return
            count = self._bounds.brief_runs // 4 if self._is_brief else 1
            level_s = median(self._take(self._fitting(count, left_s)).spans_s)
            level_batches = level_batches + 1 if level_s > 0.99 * best_s else 0
            best_s = min(best_s, level_s)

    def take_exactly(self, count: int) -> None:
        while (missing := count - len(self.samples_s)) > 0 and not self.hopeless:
            self._take(1 if self._looks_slow else min(missing, _LARGEST_BATCH))

    def sample(self, timing: Timing) -> str:
        self.batches = []
        # The minimum can only fall, so the first sample decides whether to stop early.
        if timing.early_stop_s and self._take(1).spans_s[0] > timing.early_stop_s:
            return "early_stop"
        if timing.runs is not None:
            self.take_exactly(timing.runs)
            return "pruned" if self.hopeless else "runs"
        wanted = self._bounds.brief_runs if self._is_brief else 6
        while not self.hopeless:
            samples_s, left_s = self.samples_s, self._bounds.max_s - self._elapsed_s()
            if len(samples_s) >= wanted or left_s <= 0:
                interval = median_interval(samples_s)
                if interval is not None and interval <= timing.precision:
                    return "converged"
                if len(samples_s) >= MOST_SAMPLES:
                    return "sample_cap"
                least = 1 if self._elapsed_s() + self.cost_s > self._bounds.deadline_s else 3
                if left_s <= 0 and len(samples_s) >= least:
                    return "time_cap"
                wanted = min(MOST_SAMPLES, max(wanted, len(samples_s) * 3 // 2))
            self._take(self._fitting(min(wanted - len(samples_s), _LARGEST_BATCH), left_s))
        return "pruned"

    @property
    def _looks_slow(self) -> bool:
        return self._bounds.prune_s is not None and self._least_s > self._bounds.prune_s

    @property
    def _is_brief(self) -> bool:
        return self._least_s < _BRIEF_S / 4

    def _elapsed_s(self) -> float:
        return self._clock() - self._start

    def _fitting(self, most: int, seconds: float) -> int:
        return 1 if self._looks_slow else max(1, min(most, int(seconds / self.cost_s)))

    def _take(self, count: int) -> Batch:
        start = self._clock()
        batch = self._sampler.take(count)
        self.cost_s = max(self._clock() - start, 1e-9) / count
        if min(batch.spans_s) <= 0:
            raise Error(f"The {batch.timer} timer read a time of zero or less. Give the kernel more work.")
        if self.batches and batch.timer != self.batches[-1].timer:
            self.batches = []  # two timers' samples do not mix
        self.batches.append(batch)
        self._runs, self._least_s = self._runs + count, min(self._least_s, *batch.spans_s)
        return batch
