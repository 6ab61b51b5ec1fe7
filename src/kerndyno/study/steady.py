"""On a device that nothing disturbs, one brief timing of each config ranks them about as well as finals do."""

from collections.abc import Sequence
from dataclasses import replace

from kerndyno.measuring.statistics import median
from kerndyno.spec.trial import Trial
from kerndyno.storage.keys import digest
from kerndyno.study.checks import races
from kerndyno.study.finalists import best_so_far
from kerndyno.study.recheck import recheck
from kerndyno.study.rounds import Finals
from kerndyno.study.study import Study
from kerndyno.study.sustained import can_be_held_back, with_sustained

# Further behind the leader, a config's exact time does not matter.
_CONTENDING = 1.25
_JITTER_S = 1e-6


def may_be_steady(study: Study) -> bool:
    return not (study.device.is_host or study.pool.is_shared) and study.scorer.is_least_time


def is_steady(study: Study) -> bool:
    """Whether the samples of each contender agree."""
    limit_s = _CONTENDING * study.candidates.leaders().get(None, 0.0)
    close = (one for one in study.candidates.standings() if one.min_s <= limit_s)
    return may_be_steady(study) and all(one.time_s <= study.drift * one.min_s + _JITTER_S for one in close)


def is_capped(study: Study) -> bool:
    """Whether a power limit holds the leader back, or it failed under that load. Either calls for finals."""
    leader = next((one for one in best_so_far(study) if one.spec.baseline_group is None), None)
    if not (can_be_held_back(study) and leader and (burst := leader.outcome.measurement)):
        return False
    if record := study.recall(key := digest(study.context, "capped", leader.identity, leader.time_s)):
        return bool(record["capped"])
    if not (loaded := with_sustained(study, Finals({leader: burst}, None), checked=False)):
        return True
    study.store.put(key, "capped", {"capped": (capped := bool(loaded.measurements[leader].sustained_s))})
    return capped


def end_without_finals(study: Study) -> None:
    """Raises Outdated. The leader may well ship, so what its checks will need is compiled meanwhile."""
    recheck(study, {})
    if not study.has_earlier_trials:
        races.start_compiling(study, best_so_far(study)[:1])


def with_noise(trials: Sequence[Trial]) -> list[Trial]:
    """With no rounds to tell it, the noise is how well the contenders' medians are known."""
    timed = [(trial, trial.time_s) for trial in trials if trial.time_s and not trial.baseline]
    limit_s = _CONTENDING * min((time_s for _, time_s in timed), default=0.0)
    doubts = [t.interval or time_s / (t.min_s or time_s) - 1 for t, time_s in timed if time_s <= limit_s]
    return [replace(trial, noise=median(doubts) if doubts else None) for trial in trials]
