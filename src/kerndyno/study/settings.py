"""`Settings`: the arguments of a run that say how to search and measure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kerndyno.measuring.timing import Timing, require_positive
from kerndyno.results.formats.reading import Paths, RecordedRun, read_runs
from kerndyno.searching.strategies import StrategyMaker, strategy_maker, whole_number
from kerndyno.spec.errors import Error
from kerndyno.spec.objectives import LEAST_TIME, Objective, parse_objectives

# Called with what is going on, how many configs are done, and how many there will be, if that is known.
Progress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class Settings:
    budget: int | None = None
    budget_s: float | None = None
    strategy: Any = "default"
    seed: int = 0
    timeout_s: float = 60.0
    timing: Timing | None = None
    fresh: bool = False
    progress: Progress | None = None
    once: bool = False
    objective: str | Sequence[str] | None = None
    sanitize: bool = False
    priors: Paths = ()

    def __post_init__(self) -> None:
        require_positive("budget_s", self.budget_s)
        require_positive("timeout_s", self.timeout_s or 0)
        if not isinstance(self.timing, Timing | None):
            raise Error(f"timing={self.timing!r} must be a kd.Timing.")
        if self.budget is not None:
            whole_number(self.budget, "budget", least=1)
        whole_number(self.seed, "seed")
        _ = self.objectives, self.strategy_maker  # so that they fail before anything is started
        if self.prior_runs and (self.strategy != "default" or self.objectives != LEAST_TIME):
            raise Error(
                "A prior guides the default strategy to the least time. Drop it, or the strategy and objective."
            )

    @cached_property
    def prior_runs(self) -> list[RecordedRun]:
        return read_runs(self.priors)

    @cached_property
    def objectives(self) -> tuple[Objective, ...]:
        return parse_objectives(self.objective)

    @cached_property
    def strategy_maker(self) -> StrategyMaker:
        return strategy_maker(self.strategy, len(self.objectives))

    def report(self, label: str, done: int = 0, total: int | None = None) -> None:
        if self.progress:
            self.progress(label, done, total)
