"""`Version`: one side's problem on one device."""

import sys
from collections.abc import Mapping
from pathlib import Path

from kerndyno.backends.manifests import files_of
from kerndyno.backends.protocol import Build
from kerndyno.comparing.rounds import Turn
from kerndyno.comparing.sides import Side
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.measuring.timing import Measurement, Timing
from kerndyno.spec.function import Function
from kerndyno.spec.kernel import Kernel
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case, Config
from kerndyno.storage.store import Store, Tuned
from kerndyno.study.candidates import Candidate
from kerndyno.study.settings import Settings
from kerndyno.study.study import Study
from kerndyno.study.tuner import EmptySpace, Tuner


class Version(Tuner):
    """Nothing is prepared in the background, where it would run among the other side's modules."""

    def __init__(self, problem: Problem, pool: EvaluatorPool, store: Store, settings: Settings, side: Side) -> None:
        has_function = any(isinstance(kernel, Function) for kernel in problem.kernels)
        with side.active(), side.imports.packing() if has_function else side.imports.out_of_reach():
            super().__init__(problem, pool, store, settings)
        self.side = side
        self.inputs: dict[str, set[Path]] = {}  # for each compiled kernel, the files that its binaries used so far
        self.builds: set[Build] = set()
        self.tuned: Mapping[str, list[Tuned]] = {}  # by kernel

    @property
    def sources(self) -> list[Path]:
        """Its kernels' files, with their headers and libraries."""
        files = [kernel.path.resolve() for kernel in self.kernels if kernel.path]
        files += [path.resolve() for kernel in self.kernels if isinstance(kernel, Kernel) for path in kernel.sources]
        units = (one for planner in self._planners.values() for one in (planner.unit, *planner.unit.sources))
        headers = (header for unit in units for header in unit.headers)
        return [*files, *headers, *set[Path]().union(*self.inputs.values())]

    def check(self, case: Case, pinned: Config) -> Study | None:
        """One config of each kernel, chosen and checked as `bench` does it, against this side's own reference."""
        with self.side.active():
            try:
                study, _ = self.bench(case, pinned, self.tuned, "Checking")
            except EmptySpace:
                if self.side.role == "new":
                    raise
                return None
        for candidate in (entry.candidate for entry in study.candidates.entries()):
            self.builds.update(filter(None, [candidate.spec.variant.unit.build]))
            paths = (Path(file).resolve() for file in files_of(candidate.outcome.dependencies))
            # An environment inside the project may hold a whole toolchain, which is no side's own.
            own = (path for path in paths if not path.is_relative_to(Path(sys.prefix).resolve()))
            self.inputs.setdefault(candidate.spec.name, set()).update(own)
        return study

    def turn(self, study: Study, candidate: Candidate) -> Turn:
        taken = 0

        def take(timing: Timing) -> Measurement | None:
            nonlocal taken
            study.report(f"Comparing {candidate.spec.name},", taken, None)
            taken += 1
            with self.side.active():
                outcome = study.run(candidate.spec, study.options(timing, checks=()))
            if not outcome.measurement:
                study.settle(candidate, outcome)
            return outcome.measurement

        return take
