"""Tunes one call: finds the answer that most configs give, and then the fastest config that gives it."""

import random
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerndyno import backends
from kerndyno.autotuning.call import Call
from kerndyno.autotuning.configs import Configs
from kerndyno.autotuning.evaluator import CallEvaluator
from kerndyno.autotuning.reference import answers_of
from kerndyno.autotuning.snapshot import Snapshot
from kerndyno.autotuning.verdict import ALARMING, Verdict
from kerndyno.backends.protocol import Unit, Variant
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.messages import FunctionJob, Job, Outcome, TrialSpec
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.measuring.timing import Measurement
from kerndyno.searching.strategies import make_strategy
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error, Uncheckable
from kerndyno.spec.kernel import Tunable
from kerndyno.spec.problem import Problem
from kerndyno.spec.trial import CORRECT
from kerndyno.spec.values import Config, format_config
from kerndyno.storage.keys import digest
from kerndyno.storage.store import Store
from kerndyno.study.candidates import Candidate, Entry
from kerndyno.study.checks.repeats import holds_up
from kerndyno.study.finals import hold_finals
from kerndyno.study.recheck import Outdated
from kerndyno.study.settings import Settings
from kerndyno.study.study import Study

# In a list that is too long to try in full, so many configs vote.
_VOTERS = 32
# A majority that exists is missed by this many random configs once in thirty times at the very worst.
_MOST_PROPOSERS, _MOST_FAULTS = 6, 8
# Times that are closer than these are a tie, even if the finals could tell them apart: another run might not.
_TIE, _TIE_S = 0.0075, 50e-9
_WIDEST_TIE = 0.05  # however high the noise
_BATCH_WIDTH = 8


class Unsettled(Error):
    """Tuning could not be done now, for a cause that may pass."""


@dataclass(frozen=True)
class Task:
    """`key` is a digest of all that decides the verdict. `starts` are the winners of nearby keys."""

    name: str
    key: str
    device: str
    call: Call
    configs: Configs
    starts: Sequence[Config]
    reference: Callback | None
    budget: int
    timeout_s: float
    reset_to_zero: Sequence[str]


@dataclass(frozen=True)
class _Vote:
    """How the voters fare against one config's results."""

    proposer: Config
    study: Study
    entries: list[Entry]
    agreeing: list[Entry]
    wrong: list[Entry]


def tune(task: Task, store: Store) -> Verdict:
    """Raises Unsettled, unless the fault is the reference's."""
    with closing(Snapshot(task.call)) as snapshot:
        answers = answers_of(task.reference, task.call, snapshot) if task.reference else []
        try:
            task.call.require_copyable()
            snapshot.require_room(device := backends.find(task.device))
            evaluator = CallEvaluator(task.call, task.configs, device, answers, snapshot, task.timeout_s)
            with evaluator:
                tuning = _Tuning(task, evaluator, EvaluatorPool(device, [evaluator]), store, snapshot)
                evaluator.compile_ahead(tuning.voters)
                snapshot.take()
                try:
                    return tuning.verdict(afresh=False)
                except Outdated:
                    return tuning.verdict(afresh=True)
        except Uncheckable:
            raise
        except (Error, OSError) as error:
            raise Unsettled(str(error)) from error


class _Tuning:
    def __init__(
        self, task: Task, evaluator: CallEvaluator, pool: EvaluatorPool, store: Store, snapshot: Snapshot
    ) -> None:
        self._task, self._evaluator, self._pool, self._store = task, evaluator, pool, store
        self._layout = digest(snapshot.layout.buffers, [*snapshot.views.values()])
        listed = task.configs.some(task.budget + 1)
        self._is_searched = len(listed) > task.budget
        self.voters = task.configs.some(min(_VOTERS, task.budget)) if self._is_searched else listed

    def verdict(self, afresh: bool) -> Verdict:
        """Configs propose their results in turn, until the results of one are those of most that run.

        A reference may leave some outputs to the proposer. So then the proposer counts that has the most configs agree.
        """
        first, *others = self.voters
        undecided = [first, *random.Random(0).sample(others, len(others))]
        failures: list[tuple[Config, Outcome]] = []
        votes: list[_Vote] = []
        idle = 0
        while undecided and len(votes) + idle < _MOST_PROPOSERS:
            if (outcome := self._expect(proposer := undecided.pop(0))).status != "ok":
                failures.append((proposer, outcome))
                if not votes and sum(one.status in ALARMING for _, one in failures) == _MOST_FAULTS:
                    break
            elif not outcome.observed["outputs"]:  # every config would agree with it
                idle += 1
            else:
                votes.append(vote := self._vote(proposer, afresh))
                if len(vote.agreeing) > len(vote.wrong):
                    return self._decided(vote, afresh)
                undecided = [settings for settings in undecided if any(one.config == settings for one in vote.wrong)]
                most = max(len(one.agreeing) for one in votes)
                if len(undecided) <= (most if self._task.reference else len(vote.agreeing + vote.wrong) / 2):
                    break
        best = max(votes, key=lambda one: len(one.agreeing), default=None)
        if self._task.reference and best and best.agreeing and self._expect(best.proposer).status == "ok":
            return self._decided(best, afresh)
        return self._undecided(votes, failures, bool(idle))

    def _expect(self, proposer: Config) -> Outcome:
        return self._evaluator.expect(proposer, self._task.reset_to_zero)

    def _vote(self, proposer: Config, afresh: bool) -> _Vote:
        entries = list((study := self._study(proposer, afresh)).enter(self._specs(self.voters)))
        agreeing = [one for one in entries if one.candidate.outcome.status in CORRECT]
        wrong = [one for one in entries if one.candidate.outcome.status == "wrong"]
        return _Vote(proposer, study, entries, agreeing, wrong)

    def _decided(self, vote: _Vote, afresh: bool) -> Verdict:
        return self._best_of(self._searched(vote.proposer, vote.entries, afresh) if self._is_searched else vote.study)

    def _undecided(self, votes: Sequence[_Vote], failures: list[tuple[Config, Outcome]], is_idle: bool) -> Verdict:
        """Configs that faulted in a vote are refused too, so that the program does not fall back on one of them."""
        for entry in (entry for vote in votes for entry in vote.entries):
            if (outcome := entry.candidate.outcome).status not in (*CORRECT, "wrong"):
                failures += [(entry.config, outcome)] * all(entry.config != settings for settings, _ in failures)
        if votes:
            cause = "No config agrees with the reference." if self._task.reference else "Its configs have no majority."
            note = f"{cause} {next(filter(None, map(_dissent, votes)), '')}".strip()
        elif is_idle:
            note = "It changes no tensor on this call's data, so its configs cannot be checked."
        else:
            note = "No config ran on copies of its arguments."
        refused = [(settings, str(one.status), _message(one)) for settings, one in failures]
        is_lasting = bool(votes or not is_idle) and all(one.cacheable for _, one in failures)
        return Verdict(None, refused=refused, note=note, is_lasting=is_lasting)

    def _study(self, proposer: Config, afresh: bool) -> Study:
        task, data = self._task, CaseFacts()
        data.problem = Problem(task.name, args={}, kernels=[Tunable(task.name, None, None, None, None, False, "")])
        data.case, data.scope, data.label = {}, {}, task.name
        data.digest = digest(task.key, self._layout, proposer)
        return Study(self._pool, self._store, Settings(timeout_s=task.timeout_s), data, afresh=afresh)

    def _specs(self, all_settings: Sequence[Config]) -> list[TrialSpec]:
        task = self._task
        variant = Variant(Unit(task.name, "", "python", Path(), (), (), {}, task.key), {}, ())
        job = Job((), (), {}, FunctionJob("triton", {}, {}))
        return [TrialSpec(task.name, None, variant, job, None, settings) for settings in all_settings]

    def _searched(self, proposer: Config, voted: Sequence[Entry], afresh: bool) -> Study:
        """It begins with the voters, which the store has by now."""
        configs, study = self._task.configs, self._study(proposer, afresh)
        starts = [configs.point_of(settings) for settings in (*(one.config for one in voted), *self._task.starts)]
        strategy = make_strategy("default", configs.space, self._task.budget, 0, starts)
        while batch := strategy.ask(_BATCH_WIDTH):
            for entry in study.enter(self._specs([configs.settings_at(point) for point in batch])):
                strategy.tell(configs.point_of(entry.config), entry.candidate.cost_s)
        return study

    def _best_of(self, study: Study) -> Verdict:
        while True:
            hold_finals(study, None)
            if not (winner := self._earliest_of_the_tied(study)) or holds_up(study, winner.candidate):
                break
        # The interpreter's times mean nothing anyway.
        reasons = [final.measurement.stop_reason for final in study.finals.values() if not study.device.is_host]
        is_lasting = "inconclusive" not in reasons
        note = "" if is_lasting else "The GPU was too busy for the times to be told apart, so the choice is not kept."
        entries = sorted(study.candidates.entries(), key=lambda entry: self._task.configs.place(entry.config))
        timed = [(one.config, found) for one in entries if (found := _measurement(study, one.candidate))]
        timings = [
            (settings, (1e3 * np.quantile(found.samples_s, [0.5, 0.2, 0.8])).tolist()) for settings, found in timed
        ]
        outcomes = [(one.config, one.candidate.outcome) for one in entries]
        refused = [
            (settings, str(one.status), _message(one)) for settings, one in outcomes if one.status not in CORRECT
        ]
        gain = winner and timed[0][1].time_s / study.finals[winner.candidate.identity].measurement.time_s
        return Verdict(
            winner and winner.config,
            timings,
            refused,
            gain,
            note if winner else "No config was right in every run.",
            is_lasting,
        )

    def _earliest_of_the_tied(self, study: Study) -> Entry | None:
        if not study.finals:
            return None
        best = min(study.finals.values(), key=lambda final: final.measurement.time_s)
        limit_s = best.measurement.time_s * (1 + min(max(_TIE, best.noise or 0.0), _WIDEST_TIE)) + _TIE_S
        tied = [study.candidates[name] for name, final in study.finals.items() if final.measurement.time_s <= limit_s]
        entries = [entry for candidate in tied for entry in study.candidates.entries_of(candidate)]
        return min(entries, key=lambda entry: self._task.configs.place(entry.config))


def _measurement(study: Study, candidate: Candidate) -> Measurement | None:
    final = study.finals.get(candidate.identity)
    return final.measurement if final else candidate.outcome.measurement


def _dissent(vote: _Vote) -> str:
    if not vote.wrong:
        return ""
    other = vote.wrong[0]
    beside = "" if other.config == vote.proposer else f", beside {format_config(vote.proposer)}"
    return f"With {format_config(other.config)}{beside}: {_message(other.candidate.outcome)}"


def _message(outcome: Outcome) -> str:
    """Without its advice on tolerances, roles and flags, which `autotune` does not take."""
    message = re.sub(r" (It would pass with|No tolerance would pass) .*?\.(?=\s|$)", "", outcome.message)
    return message.partition(" If it is meant to, make it")[0].replace("--timeout (timeout_s)", "timeout_s")
