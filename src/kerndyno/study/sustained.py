"""Gives finalists their sustained times, where a GPU's power limit holds them back."""

import math
from dataclasses import replace

from kerndyno.measuring.observers import SUSTAINED
from kerndyno.study.checks import races, repeats
from kerndyno.study.rounds import Finals
from kerndyno.study.study import Study

# A shorter kernel leaves the GPU idle between its launches for too much of the time.
_SHORTEST_S = 100e-6
_HELD_BACK = 1.02


def can_be_held_back(study: Study) -> bool:
    """Only CUDA tells why a clock is low. A user who fixes the number of runs gets no more."""
    return study.device.backend == "cuda" and study.scorer.is_least_time and study.timing.runs is None


def with_sustained(study: Study, finals: Finals, checked: bool) -> Finals | None:
    """None if a finalist failed, which is then settled.

    A sustained time is never the shorter, so it is needed only of those whose burst beats the best that is known. If
    the leader is not held back, that is the leader alone. The repeats of a `checked` winner are its first load.
    """
    measurements, best_s = dict(finals.measurements), dict[str | None, float]()
    winners = study.winners(measurements) if checked else []
    for candidate, burst in sorted(finals.measurements.items(), key=lambda pair: pair[1].time_s):
        group = candidate.spec.baseline_group
        if _SHORTEST_S <= burst.time_s < min(best_s.get(group, math.inf), study.settings.timeout_s / 10):
            if candidate in winners:
                outcome = repeats.repeat(study, candidate, (SUSTAINED,))
            else:
                outcome = study.run(candidate.spec, study.options(checks=(), observers=(SUSTAINED,)))
            if outcome.status != "ok":
                study.settle(candidate, outcome)
                races.find(study, finals.measurements)  # the usual cause, which has a better message
                return None
            if outcome.observed.get(SUSTAINED, 0.0) > _HELD_BACK * burst.time_s:
                measurements[candidate] = replace(burst, sustained_s=outcome.observed[SUSTAINED])
        best_s[group] = min(best_s.get(group, math.inf), measurements[candidate].ranked_s)
    return finals._replace(measurements=measurements)
