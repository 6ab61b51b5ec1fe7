"""`Timing`, the policy for taking samples, and `Measurement`, what they came to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from kerndyno.backends.protocol import Clocks, DeviceInfo
from kerndyno.display.text import count, format_time
from kerndyno.measuring.statistics import median, median_interval
from kerndyno.spec.errors import Error

# Healthy cards run some way below the highest clock that they advertise.
_THROTTLED_BELOW = 0.8


@dataclass(frozen=True)
class Timing:
    """How to time a kernel. What is left as None adapts to the kernel and the device.

    Attributes:
        warmup: The number of untimed runs. By default, the kernel runs until its times level off.
        runs: The number of samples. By default, sampling goes on until `precision` or `max_s` is reached.
        statistic: "median", "min" or "mean". It ranks the configs and gives the rates.
        early_stop_s: Stop sampling once the fastest sample so far is slower than this many seconds.
        cache: "cold" flushes the device's caches before each sample, and "warm" does not. The default is cold on a
            GPU, and warm on the CPU and on software devices.
        max_s: The time limit for sampling, in seconds. Three samples are taken even past it. The default is 0.5 for
            one measurement, 0.005 for a trial of a search, and 0.5 for the finals (0.25 on a GPU).
        precision: Sampling stops once the median's 95% confidence interval is within this fraction of it.
    """

    warmup: int | None = None
    runs: int | None = None
    statistic: Literal["min", "median", "mean"] = "median"
    early_stop_s: float | None = None
    cache: Literal["cold", "warm"] | None = None
    max_s: float | None = None
    precision: float = 0.01

    def __post_init__(self) -> None:
        for name, least in (("warmup", 0), ("runs", 1)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise Error(f"{name}={value!r} must be an integer, {least} or more; or None, to adapt.")
        for name in ("early_stop_s", "max_s", "precision"):
            require_positive(name, getattr(self, name))
        if self.statistic not in ("min", "median", "mean"):
            raise Error(f"statistic={self.statistic!r} is not known. Use 'min', 'median' or 'mean'.")
        if self.cache not in (None, "cold", "warm"):
            raise Error(f"cache={self.cache!r} is not known. Use 'cold' or 'warm'.")


def require_positive(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise Error(f"{name}={value!r} must be a finite number above 0.")


def for_device(timing: Timing | None, device: DeviceInfo) -> Timing:
    """The policy with its cache mode settled."""
    timing = timing or Timing()
    return replace(timing, cache=timing.cache or ("warm" if device.is_host else "cold"))


@dataclass(frozen=True, repr=False)
class Measurement:
    """The timed samples of one kernel or callable, and how they were taken. All times are in seconds.

    Attributes:
        samples_s: Each run's time, from the start of its first work on the device to the end of its last.
        timer: The clock that was read, such as "cupti", "events" or "native".
        cache: "cold" if the caches were flushed before each sample, and otherwise "warm".
        statistic: Which of "median", "min" and "mean" is `time_s`.
        stop_reason: What ended the sampling: "converged", "time_cap", "sample_cap", "runs" or "early_stop"; or in a
            search "pruned", "outpaced" or "inconclusive".
        calls_per_sample: How many calls were timed together. A sample is still the time of one.
        busy_s: The median time without the gaps between launches, if the timer can tell.
        wall_s: The time of one run on the host's clock, launching included.
        clock_mhz: The device's clock, if it reports one.
        peak_clock_mhz: The highest clock that the device advertises.
        throttled: Whether the clock was below 80% of its peak, or the device reported a power or heat limit.
        warnings: Reasons to doubt the times.
        floor_s: What an empty kernel takes under the same timer. It is never subtracted.
        host_s: For a callable on a GPU, what one call costs the host.
        kernels_s: For a callable on a GPU, the time of each kernel that it launches, by name.
        kept_one_core: Whether a single thread did all the work and was hardly interrupted.
        waited_s: The longest that other programs kept a thread from a core, if that was watched.
        sustained_s: For a finalist that a GPU's power limit holds back, the time of a run under steady load.
    """

    samples_s: list[float]
    timer: str
    cache: str
    statistic: str
    stop_reason: str
    calls_per_sample: int = 1
    busy_s: float | None = None
    wall_s: float | None = None
    clock_mhz: float | None = None
    peak_clock_mhz: float | None = None
    throttled: bool = False
    warnings: list[str] = field(default_factory=list)
    floor_s: float | None = None
    host_s: float | None = None
    kernels_s: dict[str, float] = field(default_factory=dict)
    kept_one_core: bool = False
    waited_s: float | None = None
    sustained_s: float | None = None

    @cached_property
    def median_s(self) -> float:
        """The median sample."""
        return median(self.samples_s)

    @property
    def min_s(self) -> float:
        """The fastest sample."""
        return min(self.samples_s)

    @property
    def mean_s(self) -> float:
        """The mean of the samples."""
        return math.fsum(self.samples_s) / len(self.samples_s)

    @property
    def p95_s(self) -> float:
        """The 95th percentile of the samples."""
        return self._percentile(95)

    @property
    def p99_s(self) -> float:
        """The 99th percentile of the samples."""
        return self._percentile(99)

    @property
    def cv(self) -> float | None:
        """The standard deviation over the mean, or None for a single sample."""
        return float(np.std(self.samples_s, ddof=1)) / self.mean_s if len(self.samples_s) > 1 else None

    @property
    def interval(self) -> float | None:
        """Half the width of the median's 95% confidence interval, over the median. None if the samples are too few."""
        return median_interval(self.samples_s)

    @property
    def time_s(self) -> float:
        """The median, the minimum or the mean, as `statistic` says."""
        return float(getattr(self, f"{self.statistic}_s"))

    @property
    def ranked_s(self) -> float:
        """What finalists are ranked by: `sustained_s` if there is one, and otherwise `time_s`."""
        return self.sustained_s or self.time_s

    def __str__(self) -> str:
        return "\n".join([self._summary(), *(f"Warning: {text}" for text in self.warnings)])

    def __repr__(self) -> str:
        warned = f", {count(len(self.warnings), 'warning')}" if self.warnings else ""
        return f"Measurement({self._summary()}{warned})"

    def _summary(self) -> str:
        spread = "" if self.interval is None else f" ± {self.interval:.1%}"
        chosen = f", {self.statistic} {format_time(self.time_s)}" * (self.statistic != "median")
        how = f"{count(len(self.samples_s), 'sample')}, {self.cache} cache, {self.timer} timer"
        return f"median {format_time(self.median_s)}{spread}{chosen}, {how}"

    def _percentile(self, percent: int) -> float:
        return sorted(self.samples_s)[math.ceil(len(self.samples_s) * percent / 100) - 1]


def with_clocks(measurement: Measurement, clocks: Clocks) -> Measurement:
    warnings = list(measurement.warnings)
    share = clocks.mhz / clocks.peak_mhz if clocks.mhz and clocks.peak_mhz else 1.0
    throttled = share < _THROTTLED_BELOW or bool(clocks.slowed_by)
    if throttled:
        cause = f", held back by {' and '.join(clocks.slowed_by)}" if clocks.slowed_by else ""
        warnings.append(
            f"Throttled: the clock was at {share:.0%} of its peak{cause}. Check cooling, power and clock settings."
        )
    return replace(
        measurement, clock_mhz=clocks.mhz, peak_clock_mhz=clocks.peak_mhz, throttled=throttled, warnings=warnings
    )


def pooled(rounds: Sequence[Measurement], stop_reason: str) -> Measurement:
    """All the rounds of one candidate as one measurement, with the clocks of its slowest-clocked round."""
    rounds = [measurement for measurement in rounds if measurement.timer == rounds[-1].timer]  # timers do not mix
    samples_s = [sample for measurement in rounds for sample in measurement.samples_s]
    busy_shares = [m.busy_s / m.median_s for m in rounds if m.busy_s]
    wall = [m.wall_s for m in rounds if m.wall_s]
    return replace(
        min(rounds, key=lambda m: (not m.throttled, m.clock_mhz or 0)),
        samples_s=samples_s,
        stop_reason=stop_reason,
        busy_s=median(busy_shares) * median(samples_s) if busy_shares else None,
        wall_s=median(wall) if wall else None,
    )
