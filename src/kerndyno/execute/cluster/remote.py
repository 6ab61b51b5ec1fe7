"""An evaluator on a Dask worker, as the client sees it."""

import contextlib
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kerndyno.backends.protocol import Ceiling, Unit
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.cluster.agent import Offer
from kerndyno.execute.cluster.cases import CaseRecipe, RemoteCase
from kerndyno.execute.cluster.link import Link
from kerndyno.execute.cluster.uploads import label_of, pack_headers
from kerndyno.execute.evaluator import Compiling, Evaluator, Lost, Screened, Screening
from kerndyno.execute.messages import Outcome, RunOptions, TrialSpec
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case
from kerndyno.storage.keys import digest


@dataclass
class Tools:
    """As a pool's first primary has them, so that the keys of its trials do not change with the primary."""

    libraries: dict[str, str]
    toolchains: dict[str, str] = field(default_factory=dict)  # by language, or by the label of a unit
    compiler_name: str = ""


class DaskEvaluator(Evaluator):
    is_here = False

    def __init__(self, link: Link, offer: Offer, tools: Tools) -> None:
        self.link, self.offer, self._tools = link, offer, tools
        self.name, self.cores, self.machine = f"{offer.device.id}@{link.name}", offer.cores, offer.machine
        self.generation, self.has_worked = 0, False
        self._sent: set[str] = set()
        self._current: dict[str, bool] = {}  # many trials share their dependencies, and a request is slow
        self._resting = True

    @property
    def compiler_name(self) -> str:
        return self._tools.compiler_name

    def caveats(self, unit: Unit) -> list[str]:
        self._send([unit])
        caveats, toolchain, self._tools.compiler_name = self.link.call("describe", unit)
        self._tools.toolchains.setdefault(unit.language, toolchain)
        return list(caveats)

    def key(self, spec: TrialSpec) -> str:
        variant = spec.variant
        if build := variant.unit.build:
            raise Error(f"{build.role} cannot run on a cluster. Run it yourself and leave it out, or tune here.")
        tools = self._tools.libraries if spec.binary else self._tools.toolchains[variant.unit.language]
        source = variant.unit.digest if spec.binary else label_of(variant.unit)
        return digest(tools, source, variant.constants, variant.calls, *self._further_tools(variant.unit))

    def _further_tools(self, unit: Unit) -> list[str]:
        """For a unit that needs more than the usual compiler of its language."""
        if not unit.compiler and not unit.sources:
            return []
        if (label := label_of(unit)) not in self._tools.toolchains:
            self._tools.toolchains[label], self._tools.compiler_name = self.link.call("toolchains", unit)
        return [self._tools.toolchains[label]]

    def are_current(self, spec: TrialSpec, dependencies: Mapping[str, str]) -> bool:
        if (key := digest(dependencies)) not in self._current:
            self._current[key] = self.link.call("are_current", *self._prepared([spec]), dependencies)
        return self._current[key]

    def make_case(self, problem: Problem, case: Case, seed: int) -> RemoteCase:
        recipe, self._resting = CaseRecipe(problem.name, case, seed), False
        return RemoteCase(problem, recipe, self.offer.device, self.link.call("make_case", recipe))

    def screen(
        self, data: CaseFacts, specs: Sequence[TrialSpec], screening: Screening, report: Compiling
    ) -> Generator[Screened]:
        assert isinstance(data, RemoteCase)
        plain = replace(screening, leaders=screening.leaders.copy(), known=())
        for screened, state in self.link.stream("screen", data.recipe, self._prepared(specs), plain):
            self._note(data, state)
            yield screened

    def run(self, data: CaseFacts, jobs: Sequence[tuple[TrialSpec, RunOptions]]) -> list[Outcome]:
        assert isinstance(data, RemoteCase)
        self._prepared([spec for spec, _ in jobs])
        outcomes, state = self.link.call("run", data.recipe, jobs)
        self._note(data, state)
        return list(outcomes)

    def ceiling(self, wanted: Ceiling) -> float:
        self._resting = False
        rate: float = self.link.call("ceiling", wanted)
        return rate

    def rest(self) -> None:
        if not self._resting:
            self._resting = True
            with contextlib.suppress(Lost):  # its own pool will find that out
                self.link.call("rest")

    def interrupt(self) -> None:
        self.link.cut()

    def _prepared(self, specs: Sequence[TrialSpec]) -> Sequence[TrialSpec]:
        self._resting = False
        self._send(spec.variant.unit for spec in specs if not spec.binary)
        return specs

    def _send(self, units: Iterable[Unit]) -> None:
        for unit in units:
            if (label := label_of(unit)) not in self._sent:
                self.link.call("take_unit", unit, pack_headers(unit))
                self._sent.add(label)

    def _note(self, data: CaseFacts, state: tuple[int, Error | None]) -> None:
        self.generation, self.has_worked = state[0], True
        data.check_error = state[1] or data.check_error
