"""Which configs of a study are run under the sanitizers, and what becomes of one that fails there."""

from collections.abc import Sequence
from itertools import islice

from kerndyno.execute.messages import Outcome
from kerndyno.execute.sanitizing.batches import SanitizerReport, sanitize
from kerndyno.spec.trial import CORRECT
from kerndyno.study.candidates import Candidate
from kerndyno.study.study import Study

_GROWTH = 4


def sanitize_winners(study: Study, reports: dict[str, SanitizerReport]) -> bool:
    """The winners, and the best of each kernel, which `bench` will run. Whether no correct one had a fault.

    Of a kernel with no correct config, one that failed is run, to find the line. `reports` is by identity.
    """
    timed = {study.candidates[identity]: final.measurement for identity, final in study.finals.items()}
    chosen, has_correct = study.winners(timed), set[str]()
    standings = [one for one in study.candidates.standings() if one.baseline_group is None]
    for kernel in dict.fromkeys(one.kernel for one in standings):
        own = [one for one in standings if one.kernel == kernel]
        if correct := [one for one in own if one.status in CORRECT]:
            has_correct.add(kernel)
            finalists = {candidate: timed[candidate] for candidate in timed if candidate.spec.name == kernel}
            chosen += study.winners(finalists)[:1] or [study.candidates[correct[0].identity]]
        elif not any(one.identity in reports for one in own):
            chosen += [study.candidates[one.identity] for one in own if one.status in ("wrong", "crashed")][:1]
    faulty = {candidate.spec.name for candidate in _faulty(study, chosen, reports)} & has_correct
    for kernel in sorted(faulty):
        _find_sound_config(study, kernel, reports)
    return not faulty


def _find_sound_config(study: Study, kernel: str, reports: dict[str, SanitizerReport]) -> None:
    """A fault is often shared, so the next best are tried in growing numbers, and not with finals for each."""
    size = _GROWTH
    while True:
        left = (one for one in study.candidates.standings() if one.kernel == kernel and one.status in CORRECT)
        batch = [study.candidates[one.identity] for one in islice(left, size)]
        if len(_faulty(study, batch, reports)) < max(1, len(batch)):
            return
        size *= _GROWTH


def _faulty(study: Study, candidates: Sequence[Candidate], reports: dict[str, SanitizerReport]) -> list[Candidate]:
    """They are settled as failures, but not for later runs, which may not ask for sanitizers."""
    if not (new := list({one.identity: one for one in candidates if one.identity not in reports}.values())):
        return []
    study.report("Sanitizing", 0, None)
    found = sanitize(study.pool, study.store, [(study.data, one.spec) for one in new], study.settings.timeout_s)
    for candidate, report in zip(new, found, strict=True):
        reports[candidate.identity], old = report, candidate.outcome
        if report.faults:
            failed = Outcome("wrong") if old.status in CORRECT else old
            message = f"{report.message}\n{failed.message}".strip()
            study.settle(candidate, Outcome(failed.status, message, cacheable=False))
    return [candidate for candidate in new if reports[candidate.identity].faults]
