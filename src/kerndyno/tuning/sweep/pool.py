"""Which of the searched configs get to compete for the ranges of a table."""

import math
from collections import Counter

from kerndyno.results.tables.model import Candidate
from kerndyno.tuning.sweep.points import nearby
from kerndyno.tuning.sweep.survey import Survey, usable_time

_ALL_ROUNDERS = 2


def nominate(survey: Survey) -> list[Candidate]:
    """Each size's winner, its stand-ins for the sizes that `where` keeps it from, and the best all-rounders."""
    pool: list[Candidate] = []
    for point in survey.searches:
        ranked = survey.ranking(point)
        pool += ranked[:1]
        for other in nearby(point, survey.steps):
            pool += next(([candidate] for candidate in ranked if survey.allows(candidate, other)), [])
        pool += next(([candidate] for candidate in ranked if survey.allows_everywhere(candidate)), [])
    return list(dict.fromkeys([*pool, *_all_rounders(survey)]))


def _all_rounders(survey: Survey) -> list[Candidate]:
    """A config that is second everywhere wins no search, yet may serve in place of several ranges."""
    merit: Counter[Candidate] = Counter()
    for trials in survey.searches.values():
        times = {Candidate(trial.kernel, trial.config): time for trial in trials if (time := usable_time(trial))}
        best = min(times.values(), default=0.0)
        for candidate, time in times.items():
            if candidate not in survey.banned:
                merit[candidate] += round(1000 * max(1 - math.log(time / best), 0))
    return [candidate for candidate, _ in merit.most_common(_ALL_ROUNDERS)]
