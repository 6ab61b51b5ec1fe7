"""`Study`: every config that has been tried on one case, each taken from the store or measured."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.evaluator import PRUNE_FACTOR, Screening
from kerndyno.execute.messages import Outcome, RunOptions, TrialSpec
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.measuring.sampling import Bounds
from kerndyno.measuring.timing import Measurement, Timing, for_device
from kerndyno.spec.objectives import pareto_front
from kerndyno.storage.keys import digest
from kerndyno.storage.store import Store
from kerndyno.study.candidates import Candidate, Candidates, Entry, Standing
from kerndyno.study.scoring import Scorer
from kerndyno.study.settings import Settings

# A search only has to find the finalists, which are then timed properly.
_SEARCH_MAX_S = 0.005
_HOST_DRIFT, _DEVICE_DRIFT = 1.4, 1.1


class Final(NamedTuple):
    """A finalist's pooled rounds, with the noise of identical code."""

    measurement: Measurement
    noise: float | None
    evaluator: str


class Study:
    """With `all_finalists`, every correct config goes on to the finals, so its first timing can be a rough one.

    With `afresh`, it takes from the store only what this run has put there. With `statuses_only`, it takes no
    metrics that are slow to measure.
    """

    def __init__(
        self,
        pool: EvaluatorPool,
        store: Store,
        settings: Settings,
        data: CaseFacts,
        *,
        prune: bool = True,
        all_finalists: bool = False,
        afresh: bool = False,
        statuses_only: bool = False,
    ) -> None:
        self.pool, self.store, self.settings, self.data = pool, store, settings, data
        self.device, self.all_finalists, self._afresh = pool.device, all_finalists, afresh
        self.timing = for_device(settings.timing, pool.device)
        self.scorer = Scorer(data, settings.objectives, quick=statuses_only or settings.once)
        # The factor by which two readings of identical code commonly differ, if they are not taken in turn.
        self.drift = _HOST_DRIFT if self.device.is_host else _DEVICE_DRIFT
        rough = all_finalists and self.timing.runs is None
        timing = replace(self.timing, warmup=0, runs=2) if rough else self.timing
        self.candidates = Candidates(store.temporary)
        self.finals: dict[str, Final] = {}  # by identity
        self.repeated: set[str] = set()  # the identities that were right in all of a winner's repeats
        self.context = digest(pool.machine, self.timing, timing, data.digest)
        self.notes: list[str] = []
        self.has_earlier_trials = False  # from another run than this one
        self._scales: dict[str, float] = {}
        self._dependencies: dict[str, dict[str, str]] = {}  # by key
        options = self.options(None if settings.once else timing, observers=self.scorer.observers)
        # By any other objective, a slow config may be the best.
        self._screening = Screening(options, prune and self.scorer.is_least_time, known=self.candidates)

    def enter(
        self,
        specs: Sequence[TrialSpec],
        more: Callable[[], Sequence[TrialSpec]] = tuple,
        until: float = math.inf,
        overlapped: bool = False,
    ) -> Generator[Entry]:
        """These, and what `more` gives whenever a device is idle, or if `overlapped` a core for compiling.

        Of each batch, those in the store come first, so that the leader is known before anything is measured.
        """
        waiting, keys = deque[TrialSpec](), dict[TrialSpec, str]()

        def admit(batch: Sequence[TrialSpec]) -> Iterator[Entry]:
            while batch:
                for spec in batch:
                    if stored := self._recall(key := self._key(spec), spec):
                        self.has_earlier_trials = self.has_earlier_trials or not self.store.has_written(key)
                        yield self._add(key, spec, stored, reused=not self._afresh)
                    else:
                        keys[spec] = key
                        waiting.append(spec)
                batch = () if waiting else more()

        yield from admit(specs)
        if not waiting:
            return
        report = partial(self.report, "Compiling")
        screening = replace(self._screening, hurried=until < math.inf, overlapped=overlapped)
        pool = self.pool.take_turn()
        with closing(pool.screen(self.data, waiting, screening, report, until, self.all_finalists)) as done:
            for finished in done:
                if finished is None:
                    yield from admit(more())
                    continue
                spec, (identity, outcome), evaluator = finished
                self.pool.has_measured |= identity is not None
                key = keys.pop(spec)
                self._save(entry := self._add(key, spec, self._candidate(identity or key, spec, outcome, evaluator)))
                yield entry

    def report(self, doing: str, done: int, total: int | None) -> None:
        self.settings.report(f"{doing} {self.data.label} on {self.pool.label}", done, total)

    def enter_all(self, specs: Sequence[TrialSpec], doing: str) -> None:
        for done, _ in enumerate(self.enter(specs), 1):
            self.report(doing, done, len(specs))

    def winners(self, timed: Mapping[Candidate, Measurement]) -> list[Candidate]:
        """The best of these, baselines aside, or their Pareto front if there are several objectives."""
        entries = [e for one in timed if one.spec.baseline_group is None for e in self.candidates.entries_of(one)]
        entries.sort(key=lambda entry: timed[entry.candidate].ranked_s)
        front = pareto_front([self.scorer.costs(entry, timed[entry.candidate].ranked_s) for entry in entries])
        return list(dict.fromkeys(entries[index].candidate for index in front[: None if self.scorer.is_pareto else 1]))

    def reading_s(self, timed: Measurement | Standing) -> float:
        """What the finalists are chosen by."""
        # On the host, other programs only ever add time, and they can sway the median of a few samples.
        return timed.min_s if self.device.is_host else timed.time_s

    def recall(self, key: str) -> Any:
        return self.store.recall(key, self._afresh)

    def scale(self, evaluator: str) -> float:
        """What its times must be multiplied by to be the primary's."""
        return self._scales.get(evaluator, 1.0)

    def search_s(self, candidate: Candidate) -> float:
        """Its time in the search, as the primary would have read it."""
        return candidate.time_s * self.scale(candidate.evaluator)

    def set_scales(self, scales: dict[str, float]) -> None:
        self._scales = scales
        self.candidates.set_scales(scales)
        self._find_leaders()

    def revive(self) -> None:
        """Measure again what was pruned against a leader that has since failed, left the space or had a faster card."""
        for one in self.candidates.standings():
            leader_s = self._screening.leaders.get(one.baseline_group, math.inf)
            if one.stop_reason == "pruned" and one.min_s < leader_s * PRUNE_FACTOR / 2:
                candidate = self.candidates[one.identity]
                self.settle(candidate, next(self.screen(candidate)))

    def settle(self, candidate: Candidate, outcome: Outcome, evaluator: str | None = None) -> None:
        """Replace a candidate's outcome, here and in the store, with one from the primary or from `evaluator`."""
        old = candidate.outcome
        outcome = replace(
            outcome, dependencies=old.dependencies | outcome.dependencies, observed=old.observed | outcome.observed
        )
        candidate.outcome, candidate.evaluator = outcome, evaluator or self.pool.primary.name
        self.finals.pop(candidate.identity, None)
        for entry in self.candidates.update(candidate):
            self._save(entry)
        self._find_leaders()

    def withdraw_times(self) -> None:
        """No later run may reuse the finalists' times, nor any that was measured in this one. Failures stand."""
        for entry in self.candidates.entries():
            candidate = entry.candidate
            if candidate.outcome.measurement and (not entry.reused or candidate.identity in self.finals):
                candidate.outcome = replace(candidate.outcome, cacheable=False)
                self._save(entry)

    def options(self, timing: Timing | None = None, **options: Any) -> RunOptions:
        deadline_s = self.settings.timeout_s / 3
        return RunOptions(
            timing, Bounds(min(self.timing.max_s or _SEARCH_MAX_S, deadline_s), None, deadline_s), **options
        )

    def run(self, spec: TrialSpec, options: RunOptions, data: CaseFacts | None = None) -> Outcome:
        return self.run_all([(spec, options)], data)[0]

    def run_all(self, jobs: Sequence[tuple[TrialSpec, RunOptions]], data: CaseFacts | None = None) -> list[Outcome]:
        """On the primary, up to the first that fails. Raises Lost."""
        self.pool.has_measured = True
        return self.pool.take_turn().primary.run(data or self.data, jobs)

    def run_each(
        self, jobs: Sequence[tuple[TrialSpec, RunOptions]], data: CaseFacts | None = None
    ) -> Iterator[Outcome]:
        """All of them, in as few requests as their failures allow: on a cluster, each takes longer than a run."""
        while jobs:
            yield from (outcomes := self.run_all(jobs, data))
            jobs = jobs[len(outcomes) :]

    def screen(self, *candidates: Candidate) -> Iterator[Outcome]:
        """Once more, on the primary."""
        return self.run_each([(one.spec, self._screening.options_for(one.spec)) for one in candidates])

    def share_out(self, specs: Sequence[TrialSpec], options: RunOptions) -> Generator[tuple[TrialSpec, Outcome, str]]:
        """Each once more, on any evaluator, which is named with its outcome."""
        pool, screening = self.pool.take_turn(), Screening(options, prune=False)
        with closing(pool.screen(self.data, deque(specs), screening, lambda *_: None, math.inf, False)) as done:
            for spec, (_, outcome), evaluator in filter(None, done):
                assert outcome
                yield spec, outcome, evaluator

    def _key(self, spec: TrialSpec) -> str:
        binary = self.pool.primary.key(spec)
        return digest(self.context, spec.name, spec.config, binary, spec.launch_text)

    def _recall(self, key: str, spec: TrialSpec) -> Candidate | None:
        if not (record := self.recall(key)) or not record["lasting"]:
            return None
        stored = record["outcome"]
        if isinstance(filed_under := stored.get("dependencies"), str):
            if (dependencies := self._dependencies.get(filed_under) or self.store.get(filed_under)) is None:
                return None
            stored["dependencies"] = self._dependencies[filed_under] = dependencies
        outcome = Outcome.from_record(stored)
        if outcome.timeout_s is not None and outcome.timeout_s < self.settings.timeout_s:
            return None
        if outcome.measurement and not self._has_all_metrics(outcome):
            return None
        if outcome.dependencies and not self.pool.are_current(spec, outcome.dependencies, record["device"]):
            return None
        if record["identity"] in self.candidates:
            return self.candidates[record["identity"]]
        return Candidate(record["identity"], spec, outcome, record["cost_s"], record["device"])

    def _has_all_metrics(self, stored: Outcome) -> bool:
        """One from a search for another objective may lack them, or have been pruned before its time was known."""
        was_pruned = stored.measurement and stored.measurement.stop_reason == "pruned"
        return stored.observed.keys() >= set(self.scorer.observers) and (self._screening.prune or not was_pruned)

    def _candidate(self, identity: str, spec: TrialSpec, outcome: Outcome | None, evaluator: str) -> Candidate:
        if not outcome or identity in self.candidates:
            return self.candidates[identity]
        return Candidate(
            identity, spec, outcome, outcome.measurement.time_s if outcome.measurement else None, evaluator
        )

    def _add(self, key: str, spec: TrialSpec, candidate: Candidate, reused: bool = False) -> Entry:
        self.candidates.add(entry := Entry(key, spec.config, candidate, reused))
        self._screening.note(spec, candidate.outcome)
        return entry

    def _save(self, entry: Entry) -> None:
        outcome = entry.candidate.outcome
        record = {
            "problem": self.data.problem.name,
            "kernel": entry.candidate.spec.name,
            "device": entry.candidate.evaluator,
            "device_model": self.device.model,
            "case": self.data.case,
            "config": entry.config,
            "identity": entry.candidate.identity,
            "cost_s": entry.candidate.cost_s,
            "lasting": outcome.cacheable,
            "outcome": {**outcome.to_record(), "dependencies": self._file(outcome.dependencies)},
        }
        self.store.put(entry.key, "trial", record)

    def _file(self, dependencies: dict[str, str]) -> str | dict[str, str]:
        """The key under which the store has them. They are long, and most trials have the same."""
        if not dependencies:
            return {}
        if (key := digest("dependencies", sorted(dependencies.items()))) not in self._dependencies:
            self.store.put(key, "dependencies", dependencies)
            self._dependencies[key] = dependencies
        return key

    def _find_leaders(self) -> None:
        self._screening = replace(self._screening, leaders=self.candidates.leaders())
