"""The time of a run once the power limit has had its effect, which a few samples are over too soon to feel."""

import time

from kerndyno.backends.cuda.nvml import POWER_CAP
from kerndyno.backends.protocol import Sampler
from kerndyno.measuring.observers.subject import Subject
from kerndyno.measuring.statistics import median

# The probe is no longer than a card takes to respond: 0.1 to 0.2 s for an H100.
_PROBE_S, _SETTLING_S, _MEASURING_S = 0.25, 0.5, 0.3
_BATCH_S, _LARGEST_BATCH = 0.01, 128
_SLOWER = 1.03
# After this long, the power's reading is of the load alone. It rises a little more as the card warms.
_READING_S, _CLEAR_OF_LIMIT = 0.2, 0.9


def observe(subject: Subject) -> float | None:
    """None unless the power limit holds the clock down."""

    def is_capped() -> bool:
        return POWER_CAP in subject.backend.clocks().slowed_by

    if _stays_below_limit(subject) and not is_capped():
        return None
    with subject.backend.sampler(subject.repeatable) as sampler:
        (first_s,) = sampler.take(1).spans_s
        count = max(1, min(_LARGEST_BATCH, int(_BATCH_S / first_s)))
        probe = _batches(sampler, count, _PROBE_S)
        if not is_capped() and probe[-1] < _SLOWER * min(first_s, *probe):
            return None
        _batches(sampler, 3 * count, _SETTLING_S)
        sustained_s = median(_batches(sampler, 3 * count, _MEASURING_S))
        return sustained_s if is_capped() else None


def _stays_below_limit(subject: Subject) -> bool:
    """Even without the pauses between its repeats, which then do for the probe."""
    if subject.repeated_s < _READING_S or not (share := subject.backend.power_share()):
        return False
    return share * subject.repeated_s < _CLEAR_OF_LIMIT * subject.busy_s


def _batches(sampler: Sampler, count: int, span_s: float) -> list[float]:
    """The median of each."""
    medians_s, end = list[float](), time.perf_counter() + span_s
    while not medians_s or time.perf_counter() < end:
        medians_s.append(median(sampler.take(min(count, _LARGEST_BATCH)).spans_s))
    return medians_s
