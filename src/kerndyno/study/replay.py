"""`replay`: score a strategy on a recorded space, with no device."""

import os
import statistics
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kerndyno.results.formats.reading import Paths, read_sheet
from kerndyno.searching.objective import evaluate
from kerndyno.searching.protocol import Search, Strategy
from kerndyno.searching.recorded import Recording
from kerndyno.searching.strategies import strategy_maker, whole_number
from kerndyno.spec.errors import Error
from kerndyno.spec.values import Config
from kerndyno.study.priors import require_useful
from kerndyno.study.settings import Settings


@dataclass(frozen=True)
class ReplayedSearch:
    """One search. `score` is the best time in the space over the best found, and 0 if every config tried failed."""

    seed: int
    evaluations: int
    config: Config | None
    time_ms: float | None
    score: float


@dataclass(frozen=True)
class Replay:
    """A strategy's mean `score` over `runs`, with its `standard_error`, and its own `overhead_s` for an evaluation."""

    space: str
    strategy: str
    budget: int
    configs: int
    best_ms: float
    score: float
    standard_error: float | None
    overhead_s: float
    runs: tuple[ReplayedSearch, ...]

    def to_json(self) -> dict[str, Any]:
        return {"format": 1, **asdict(self)}


def replay(
    space: str | os.PathLike[str],
    *,
    strategy: Any = "default",
    budget: int = 100,
    seed: int = 0,
    seeds: int = 20,
    only: Mapping[str, Any] | None = None,
    priors: Paths = (),
) -> Replay:
    """Score a strategy on a recorded space, with no device.

    Args:
        space: A CSV space, a results file, a Kernel Tuner cache or a T4 file.
        strategy, budget, priors: As for `tune`. A failed config costs one evaluation.
        seed, seeds: The first seed, and the number of searches.
        only: Picks one of several spaces by problem, kernel, device or axes, as in `{"kernel": "a.cu", "n": 4096}`.
    """
    seed, seeds = whole_number(seed, "seed"), whole_number(seeds, "number of seeds", least=1)
    make, budget = strategy_maker(strategy), whole_number(budget, "budget", least=1)
    recording = read_recording(Path(space), only)
    given = Settings(strategy=strategy, priors=priors).prior_runs
    require_useful(given, [recording.space.params])
    earlier = [run.trials for run in given]
    began = time.perf_counter()
    runs = tuple(
        _run(recording, make(Search(recording.space, budget, each, priors=earlier)), each)
        for each in range(seed, seed + seeds)
    )
    elapsed_s = time.perf_counter() - began
    scores = [run.score for run in runs]
    return Replay(
        space=os.fspath(space),
        strategy=strategy if isinstance(strategy, str) else getattr(strategy, "__name__", type(strategy).__name__),
        budget=budget,
        configs=len(recording.times_ms),
        best_ms=recording.best_ms,
        score=statistics.fmean(scores),
        standard_error=statistics.stdev(scores) / seeds**0.5 if seeds > 1 else None,
        overhead_s=elapsed_s / sum(run.evaluations for run in runs),
        runs=runs,
    )


def read_recording(path: Path, only: Mapping[str, Any] | None = None) -> Recording:
    sheet = read_sheet(path, only)
    return Recording(sheet.names, sheet.times_ms)


def _run(recording: Recording, strategy: Strategy, seed: int) -> ReplayedSearch:
    """A strategy is told seconds, as in `tune`."""
    tried = list(evaluate(strategy, lambda config: (time_ms := recording.time_ms(config)) and time_ms / 1e3))
    if not tried:
        raise Error("The strategy gave no valid config. Check what its `ask` returns.")
    timed = [(config, time_ms) for config, _ in tried if (time_ms := recording.time_ms(config)) is not None]
    if not timed:
        return ReplayedSearch(seed, len(tried), None, None, 0.0)
    config, time_ms = min(timed, key=lambda pair: pair[1])
    return ReplayedSearch(seed, len(tried), config, time_ms, recording.best_ms / time_ms)
