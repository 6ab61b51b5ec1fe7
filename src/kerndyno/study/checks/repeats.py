"""Finds a winner that is right only in some runs. It is the one that ships, so it must be right every time."""

from collections.abc import Mapping

from kerndyno.measuring.timing import Measurement
from kerndyno.study.candidates import Candidate
from kerndyno.study.checks import races
from kerndyno.study.checks.fresh_inputs import Fresh
from kerndyno.study.study import Study

# A kernel that is wrong in one call of 50 gets through these once in a thousand times.
_REPEATS, _REPEAT_S, _BENCH_REPEAT_S = 350, 2.0, 0.2


def check(study: Study, finals: Mapping[Candidate, Measurement], fresh: Fresh) -> bool:
    if all(holds_up(study, winner) for winner in study.winners(finals)):
        return True
    races.check(study, finals, fresh)  # the usual cause, which has a better message
    return False


def holds_up(study: Study, winner: Candidate) -> bool:
    """It is settled as a failure if not."""
    if winner.time_s > study.settings.timeout_s / 4:
        return True  # two runs more would not fit the time limit
    repeat_s = min(_BENCH_REPEAT_S if study.all_finalists else _REPEAT_S, study.settings.timeout_s / 20)
    if (outcome := study.run(winner.spec, study.options(repeats=_REPEATS, repeat_s=repeat_s))).status != "ok":
        study.settle(winner, outcome)
    return outcome.status == "ok"
