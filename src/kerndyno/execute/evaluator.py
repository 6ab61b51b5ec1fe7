"""`Evaluator`: one device with its compiler, which turns trial specs into outcomes.

Its kinds are in `in_process`, `process` and `cluster.remote`. `pool` shares a search among several.
"""

import math
from collections.abc import Callable, Container, Generator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Protocol

from kerndyno.backends.protocol import Binary, Ceiling, Unit
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.messages import Outcome, RunOptions, TrialSpec
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case

PRUNE_FACTOR = 3.0

# How many of how many are compiled.
Compiling = Callable[[int, int], None]
Builds = dict[TrialSpec, Future[Binary | Outcome]]
# What tells one binary with one launch from the others, or None if there is no binary; and the outcome, or None if
# that identity was known.
Screened = tuple[str | None, Outcome | None]


class Lost(Exception):
    """The evaluator is gone, and what it had not finished must be done elsewhere."""


@dataclass(frozen=True)
class Screening:
    """How to check and briefly time the configs of a search. `leaders` holds the best time in each baseline group.

    If `overlapped`, configs are timed as they get compiled, and more are asked for as soon as a core is idle.
    """

    options: RunOptions
    prune: bool
    hurried: bool = False
    overlapped: bool = False
    leaders: dict[str | None, float] = field(default_factory=dict)
    known: Container[str] = ()

    def options_for(self, spec: TrialSpec) -> RunOptions:
        if not self.prune or (leader_s := self.leaders.get(spec.baseline_group)) is None:
            return self.options
        return replace(self.options, bounds=replace(self.options.bounds, prune_s=PRUNE_FACTOR * leader_s))

    def note(self, spec: TrialSpec, outcome: Outcome) -> None:
        if outcome.status == "ok" and outcome.measurement:
            leader_s = self.leaders.get(spec.baseline_group, math.inf)
            self.leaders[spec.baseline_group] = min(leader_s, outcome.measurement.time_s)


class Evaluator(Protocol):
    """Used by one thread at a time. Any method may raise Lost."""

    name: str
    cores: int
    machine: str  # see `machine_key`
    is_here: bool
    generation: int  # rises whenever what the worker had loaded is lost

    @property
    def compiler_name(self) -> str: ...

    def caveats(self, unit: Unit) -> list[str]: ...

    def key(self, spec: TrialSpec) -> str:
        """Changes whenever the binary could."""

    def are_current(self, spec: TrialSpec, dependencies: Mapping[str, str]) -> bool:
        """Whether those of its stored outcome are the same here."""

    def make_case(self, problem: Problem, case: Case, seed: int) -> CaseFacts: ...

    def screen(
        self, data: CaseFacts, specs: Sequence[TrialSpec], screening: Screening, report: Compiling
    ) -> Generator[Screened]:
        """In the order given."""

    def run(self, data: CaseFacts, jobs: Sequence[tuple[TrialSpec, RunOptions]]) -> list[Outcome]:
        """In the order given, up to the first that fails."""

    def start_compiling(self, specs: Sequence[TrialSpec]) -> Builds:
        """These will be asked for soon. It gives those that it has begun on, as it may if that disturbs no timing."""
        return {}

    def ceiling(self, wanted: Ceiling) -> float: ...

    def rest(self) -> None:
        """Free the case: another evaluator's turn has come, perhaps on the same hardware."""

    def interrupt(self) -> None:
        """From another thread: end what it is doing. It is of no use afterwards."""
