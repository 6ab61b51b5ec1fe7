"""`Timer`: times runs on an open device, for the executor, for `kd.device` and for `kd.measure`."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from kerndyno.backends.protocol import Backend, Run, Sampler
from kerndyno.measuring.sampling import Bounds, measure
from kerndyno.measuring.statistics import median
from kerndyno.measuring.timing import Measurement, Timing, with_clocks

_DEFAULT_MAX_S = 0.5
_FLOOR_RUNS = 9
# Evictions spread these over as long a time as a host's usual number, and a GPU has fewer disturbances.
_BRIEF_COLD_RUNS = 12
_IDLE_S, _WAKING_S = 0.5, 0.03


class Timer:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._active_at = backend, -math.inf
        self._floors_s: dict[tuple[str, str], float | None] = {}

    def time(
        self,
        run: Run,
        timing: Timing,
        bounds: Bounds | None = None,
        first_wall_s: float | None = None,
        before_timed_runs: Callable[[], None] = lambda: None,
        adapt: Callable[[Sampler, Timing], Timing] | None = None,
    ) -> Measurement:
        """`adapt` may change the timing once it has seen some samples."""
        self.wake()
        with self._backend.sampler(run) as sampler:
            timing = adapt(sampler, timing) if adapt else timing
            bounds = bounds or Bounds(timing.max_s or _DEFAULT_MAX_S)
            if run.cold and not self._backend.info.is_host:
                bounds = replace(bounds, brief_runs=_BRIEF_COLD_RUNS)
            measurement = measure(sampler, timing, bounds, first_wall_s, before_timed_runs)
        self.note_activity()
        return with_clocks(measurement, self._backend.clocks())

    def with_floor(self, measurement: Measurement) -> Measurement:
        """With what an empty kernel reads, which is measured once for each cache mode and timer."""
        key = measurement.cache, measurement.timer
        if key not in self._floors_s and (empty := self._backend.empty_launch()):
            with self._backend.sampler(Run((), (empty,), measurement.cache == "cold")) as sampler:
                batch = sampler.take(_FLOOR_RUNS)
            self._floors_s[key] = median(batch.spans_s) if batch.timer == measurement.timer else None
        return replace(measurement, floor_s=self._floors_s.get(key))

    def wake(self) -> None:
        """Bring the device's clocks back up, if it has been idle."""
        start = time.perf_counter()
        if start - self._active_at > _IDLE_S and not self._backend.info.is_host:
            while time.perf_counter() - start < _WAKING_S:
                self._backend.keep_busy()
                clocks = self._backend.clocks()
                if clocks.mhz and clocks.peak_mhz and clocks.mhz >= clocks.peak_mhz:
                    break
        self.note_activity()

    def note_activity(self) -> None:
        self._active_at = time.perf_counter()
