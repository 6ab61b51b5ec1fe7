"""The finals: the best of a study are timed in turn, then checked on fresh inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kerndyno.execute.messages import Outcome
from kerndyno.measuring.timing import Measurement
from kerndyno.storage.keys import digest
from kerndyno.study.candidates import Candidate
from kerndyno.study.checks import CHECKS, races
from kerndyno.study.checks.fresh_inputs import Fresh
from kerndyno.study.finalists import best_so_far, choose_finalists
from kerndyno.study.recheck import recheck
from kerndyno.study.retries import Retries
from kerndyno.study.rounds import time_in_turn
from kerndyno.study.study import Final, Study
from kerndyno.study.sustained import can_be_held_back, with_sustained


def hold_finals(study: Study, fresh: Fresh | None, occasion: object = None, sustained: bool = False) -> None:
    """All on one evaluator. Held again whenever that is lost or the set of finalists changes.

    Stored finals are reused for the same finalists on the same `occasion`. With `sustained`, finalists that a power
    limit holds back are ranked by their times under steady load. Raises Outdated.
    """
    study.pool.on_primary(lambda _: _hold(study, fresh, occasion, sustained and can_be_held_back(study)))


def _hold(study: Study, fresh: Fresh | None, occasion: object, sustained: bool) -> None:
    # Stored finals stand for their checks too, and which finalists get a winner's checks depends on the goal.
    checks = [check.__module__ for check in CHECKS] + ["sustained"] * sustained

    def key(finalists: Sequence[Candidate]) -> str:
        return digest(
            study.context, occasion, checks, study.scorer.goal, sorted((c.identity, c.time_s) for c in finalists)
        )

    finalists = choose_finalists(study)
    recheck(study, _finals_in(study.recall(key(finalists))))
    retries = Retries(study)
    if retries.before_finals(_identities(finalists)):
        finalists = choose_finalists(study)
    while finalists:
        primary, record = study.pool.primary, study.recall(key(finalists))
        if fresh and not record:
            races.start_compiling(study, finalists)
        finals = None if record else time_in_turn(study, finalists)
        if finals and sustained:
            finals = with_sustained(study, finals, checked=bool(fresh))
        if not record and not finals:
            finalists = choose_finalists(study)
            continue
        if retries.after_finals(_identities(finalists)) and key(chosen := choose_finalists(study)) != key(finalists):
            finalists = chosen
            continue
        if finals:
            if fresh and not verify_finalists(study, finals.measurements, fresh):
                _find_sound_leader(study, finals.measurements, fresh)
                finalists = choose_finalists(study)
                continue
            outcomes = {c.identity: Outcome("ok", measurement=m).to_record() for c, m in finals.measurements.items()}
            record = {"outcomes": outcomes, "noise": finals.noise, "device": primary.name}
        study.finals = _finals_in(record)
        if (finals and not finals.conclusive) or retries.starved(study.finals):
            study.finals = {identity: _inconclusive(final) for identity, final in study.finals.items()}
            study.withdraw_times()
            return
        if finals:
            study.store.put(key(finalists), "finals", record)
        retries.finish()
        return


def verify_finalists(study: Study, finals: Mapping[Candidate, Measurement], fresh: Fresh) -> bool:
    return all(check(study, finals, fresh) for check in CHECKS)


def _finals_in(record: Mapping[str, Any] | None) -> dict[str, Final]:
    if not record:
        return {}
    return {
        identity: Final(Measurement(**outcome["measurement"]), record["noise"], record.get("device", ""))
        for identity, outcome in record["outcomes"].items()
    }


def _inconclusive(final: Final) -> Final:
    return final._replace(measurement=replace(final.measurement, stop_reason="inconclusive"))


def _find_sound_leader(study: Study, finals: Mapping[Candidate, Measurement], fresh: Fresh) -> None:
    """Check the best that is left until one passes. A fault is often shared, and finals for each would be wasted."""
    timed = {candidate.identity: measurement for candidate, measurement in finals.items()}
    while True:
        study.revive()
        rivals = {
            c: measurement
            for c in best_so_far(study)
            if c.spec.baseline_group is None and (measurement := timed.get(c.identity) or c.outcome.measurement)
        }
        leaders = study.winners({c: rivals[c] for c in rivals if c.identity in timed} or rivals)
        if not leaders or verify_finalists(study, {leader: rivals[leader] for leader in leaders}, fresh):
            return


def _identities(finalists: Sequence[Candidate]) -> set[str]:
    return {candidate.identity for candidate in finalists}
