"""The field of one case: every config that has been tried on it, each taken from the store or measured."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from kerndyno.measuring.sampling import Bounds
from kerndyno.measuring.timing import Measurement, Timing
from kerndyno.tuning.case_data import CaseFacts
from kerndyno.tuning.keys import digest
from kerndyno.tuning.messages import Order, Outcome
from kerndyno.tuning.plans import Plan
from kerndyno.tuning.stand import PRUNE_FACTOR, Screening
from kerndyno.tuning.station import Station

# A search only has to find the finalists, which are then timed properly.
_SEARCH_MAX_S = 0.005


@dataclass(eq=False, slots=True)
class Candidate:
    """One binary with one launch. The configs that come to it are its entries; the first stands for all."""

    identity: str
    outcome: Outcome
    cost_s: float | None  # what the search was told, which a later failure must not change, or a replay would stray
    stand: str  # where the outcome is from
    entries: list["Entry"] = field(default_factory=list)
    final: Measurement | None = None
    noise: float | None = None

    @property
    def plan(self) -> Plan:
        return self.entries[0].plan

    @property
    def time_s(self) -> float:
        """Its time in the search."""
        return self.outcome.measurement.time_s if self.outcome.measurement else math.inf


@dataclass(eq=False, slots=True)
class Entry:
    plan: Plan
    key: str
    candidate: Candidate
    reused: bool


class Field:
    """With `all_finalists`, every correct config goes on to the finals, so its first timing can be a rough one."""

    def __init__(self, station: Station, data: CaseFacts, prune: bool = True, all_finalists: bool = False) -> None:
        self.station, self.data, self.all_finalists = station, data, all_finalists
        rough = all_finalists and station.timing.runs is None
        timing = replace(station.timing, warmup=0, runs=2) if rough else station.timing
        self.entries: list[Entry] = []
        self.candidates: dict[str, Candidate] = {}
        self.context = digest(station.machine, station.timing, timing, data.digest)
        self.finals_stand: str | None = None
        self.notes: list[str] = []
        self._screening = Screening(self.order(None if station.settings.once else timing), prune, known=self.candidates)
        self._scales: dict[str, float] = {}

    def enter(self, plans: Sequence[Plan], until: float = math.inf) -> Generator[Entry]:
        """Those in the store come first, so that the leader is known before anything is measured."""
        missing: list[tuple[str, Plan]] = []
        for plan in plans:
            if stored := self._recall(key := self._key(plan)):
                yield self._add(plan, key, stored, reused=True)
            else:
                missing.append((key, plan))
        if not missing:
            return
        report = partial(self.station.report, f"Compiling {self.data.label}")
        screening, works = replace(self._screening, hurried=until < math.inf), [plan for _, plan in missing]
        with closing(
            self.station.take_turn().screen(self.data, works, screening, report, until, self.all_finalists)
        ) as done:
            for index, (identity, outcome), stand in done:
                key, plan = missing[index]
                self.station.has_measured |= identity is not None
                identity = identity or key
                if outcome and identity not in self.candidates:
                    cost_s = outcome.measurement.time_s if outcome.measurement else None
                    self.candidates[identity] = Candidate(identity, outcome, cost_s, stand)
                entry = self._add(plan, key, self.candidates[identity])
                self._save(entry)
                yield entry

    def scale(self, candidate: Candidate) -> float:
        """What its time in the search must be multiplied by to be the lead's."""
        return self._scales.get(candidate.stand, 1.0)

    def set_scales(self, scales: dict[str, float]) -> None:
        self._scales = scales
        self._find_leaders()

    def revive(self) -> None:
        """Measure again what was pruned against a leader that has since failed, left the space or had a faster card."""
        for candidate in sorted(
            self.candidates.values(), key=lambda candidate: candidate.time_s * self.scale(candidate)
        ):
            measured, leader_s = candidate.outcome.measurement, self._screening.leaders.get(candidate.plan.league)
            pruned = measured is not None and measured.stop_reason == "pruned"
            if (
                pruned
                and measured
                and measured.min_s * self.scale(candidate) < (leader_s or math.inf) * PRUNE_FACTOR / 2
            ):
                self.settle(candidate, self.screen(candidate.plan))

    def settle(self, candidate: Candidate, outcome: Outcome) -> None:
        """Replace a candidate's outcome with one from the lead, here and in the store."""
        candidate.outcome, candidate.final, candidate.noise = outcome, None, None
        candidate.stand = self.station.crew.lead.name
        for entry in candidate.entries:
            entry.reused = False
            self._save(entry)
        self._find_leaders()

    def order(self, timing: Timing | None = None, **flags: bool) -> Order:
        deadline_s = self.station.settings.timeout_s / 3
        return Order(
            timing, Bounds(min(self.station.timing.max_s or _SEARCH_MAX_S, deadline_s), None, deadline_s), **flags
        )

    def run(self, plan: Plan, order: Order, data: CaseFacts | None = None) -> Outcome:
        return self.run_all([(plan, order)], data)[0]

    def run_all(self, jobs: Sequence[tuple[Plan, Order]], data: CaseFacts | None = None) -> list[Outcome]:
        """On the lead, up to the first that fails. Raises Lost."""
        self.station.has_measured = True
        return self.station.take_turn().lead.run(data or self.data, jobs)

    def screen(self, plan: Plan) -> Outcome:
        """Once more, on the lead."""
        return self.run(plan, self._screening.order_for(plan))

    def _key(self, plan: Plan) -> str:
        binary = self.station.crew.lead.key(plan)
        return digest(self.context, plan.kernel.name, plan.config, binary, plan.launch_text)

    def _recall(self, key: str) -> Candidate | None:
        if not (record := self.station.recall(key)) or not record["lasting"]:
            return None
        outcome = Outcome.from_record(record["outcome"])
        if outcome.timeout_s is not None and outcome.timeout_s < self.station.settings.timeout_s:
            return None
        return Candidate(record["identity"], outcome, record["cost_s"], record["device"])

    def _add(self, plan: Plan, key: str, candidate: Candidate, reused: bool = False) -> Entry:
        candidate = self.candidates.setdefault(candidate.identity, candidate)
        entry = Entry(plan, key, candidate, reused)
        candidate.entries.append(entry)
        self.entries.append(entry)
        self._screening.note(plan, candidate.outcome)
        return entry

    def _save(self, entry: Entry) -> None:
        outcome = entry.candidate.outcome
        record = {
            "problem": self.data.problem.name,
            "kernel": entry.plan.kernel.name,
            "device": entry.candidate.stand,
            "device_model": self.station.device.model,
            "case": self.data.case,
            "config": entry.plan.config,
            "identity": entry.candidate.identity,
            "cost_s": entry.candidate.cost_s,
            "lasting": outcome.lasting,
            "outcome": outcome.to_record(),
        }
        self.station.remember(entry.key, "trial", record)

    def _find_leaders(self) -> None:
        self._screening.leaders.clear()
        for candidate in self.candidates.values():
            self._screening.note(candidate.plan, candidate.outcome, self.scale(candidate))
