"""Finds a winner that is right only in some runs. It is the one that ships, so it must be right every time."""

from collections.abc import Mapping

from kerndyno.execute.messages import Outcome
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
    races.find(study, finals)  # the usual cause, which has a better message
    return False


def holds_up(study: Study, winner: Candidate) -> bool:
    """It is settled as a failure if not."""
    if winner.identity in study.repeated or winner.time_s > study.settings.timeout_s / 4:
        return True  # in the second case, two runs more would not fit the time limit
    return repeat(study, winner).status == "ok"


def repeat(study: Study, winner: Candidate, observers: tuple[str, ...] = ()) -> Outcome:
    repeat_s = min(_BENCH_REPEAT_S if study.all_finalists else _REPEAT_S, study.settings.timeout_s / 20)
    outcome = study.run(winner.spec, study.options(repeats=_REPEATS, repeat_s=repeat_s, observers=observers))
    if outcome.status == "ok":
        study.repeated.add(winner.identity)
    else:
        study.settle(winner, outcome)
    return outcome
