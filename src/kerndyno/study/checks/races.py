"""Finds races, by running each finalist with random delays after its barriers."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from kerndyno.execute.delays import with_delays
from kerndyno.execute.messages import TrialSpec
from kerndyno.measuring.timing import Measurement
from kerndyno.spec.trial import CORRECT
from kerndyno.study.candidates import Candidate
from kerndyno.study.checks.fresh_inputs import Fresh
from kerndyno.study.study import Study

_REPEATS, _REPEAT_S = 7, 0.005
# A short kernel on a GPU has few barriers to show a race at, so it gets its runs even while other programs slow them.
_SHORT_S, _SHORT_REPEAT_S = 1e-4, 0.25
_RACE = "It has a race: it fails when some of its threads are held up. Look for a missing barrier."


def check(study: Study, finals: Mapping[Candidate, Measurement], fresh: Fresh) -> bool:
    return not find(study, finals)


def find(study: Study, finals: Collection[Candidate]) -> bool:
    """A race is seldom one config's alone, so the other configs of its kernel are then tried too."""
    if not (racy := _racy_kernels(study, finals)):
        return False
    tried = {candidate.identity for candidate in finals}
    others = [
        study.candidates[one.identity]
        for one in study.candidates.standings()
        if one.kernel in racy and one.status in CORRECT and one.identity not in tried
    ]
    _racy_kernels(study, others)
    return True


def start_compiling(study: Study, finalists: Iterable[Candidate]) -> None:
    study.pool.primary.start_compiling([*_delayed(study, finalists)])


def _delayed(study: Study, candidates: Iterable[Candidate]) -> dict[TrialSpec, Candidate]:
    """None for a software device, which runs a group's threads one after another. One that failed has only its cost."""
    return {
        replace(candidate.spec, variant=variant, is_altered=True): candidate
        for candidate in (() if study.device.is_software else candidates)
        if (variant := with_delays(candidate.spec.variant, candidate.cost_s or 0.0))
    }


def _racy_kernels(study: Study, candidates: Iterable[Candidate]) -> set[str]:
    """A build with delays that does not compile, fit or finish says nothing against the kernel."""
    if not (delayed := _delayed(study, candidates)):
        return set()
    are_short = not study.device.is_host and all((one.cost_s or 0.0) < _SHORT_S for one in delayed.values())
    options, racy = study.options(repeats=_REPEATS, repeat_s=_SHORT_REPEAT_S if are_short else _REPEAT_S), set()
    for spec, outcome, _ in list(study.share_out(list(delayed), options)):
        if outcome.status in ("wrong", "crashed"):
            study.settle(delayed[spec], replace(outcome, message=f"{_RACE} {outcome.message}"))
            racy.add(spec.name)
    return racy
