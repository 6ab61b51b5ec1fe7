"""The agent: a process beside a Dask worker that makes the cases, compiles, and keeps the worker of one device."""

import os
import pickle
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kerndyno import backends
from kerndyno.backends import cache, host
from kerndyno.backends.manifests import moved
from kerndyno.backends.protocol import Ceiling, DeviceInfo, Unit, Variant
from kerndyno.execute import selection
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.cluster import uploads
from kerndyno.execute.cluster.cases import CaseRecipe, facts_of
from kerndyno.execute.evaluator import Evaluator, Screened, Screening
from kerndyno.execute.functions.planner import library_versions
from kerndyno.execute.messages import Outcome, RunOptions, TrialSpec
from kerndyno.execute.pool import local_pool
from kerndyno.spec.callbacks import describe_exception
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem
from kerndyno.storage.keys import machine_key
from kerndyno.storage.store import Store

_CLEAN_UP_S = 5.0
# In stored dependencies it stands for the folder of copies, which is another for each agent.
_COPIES = "<copies>"


@dataclass(frozen=True)
class Offer:
    """A device of a worker, and the problems that it is chosen for. `machine` does not depend on its index."""

    device: DeviceInfo
    problems: tuple[str, ...]
    machine: str
    cores: int
    libraries: dict[str, str]
    missing: dict[str, str]  # the named devices that its worker lacks, and why


class Agent:
    """A request names one of its methods. One that yields sends each reply as it comes."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=cache.cache_folder("tmp")))).resolve()
        self._units: dict[str, Unit] = {}
        self._cases: dict[bool, tuple[object, CaseData]] = {}

    def offers(self, able: dict[str, list[str]], names: list[str]) -> Iterator[Offer]:
        """`able` holds the back ends of each problem."""
        found: dict[str, tuple[DeviceInfo, dict[str, None]]] = {}
        missing: dict[str, str] = {}
        for problem, own in able.items():
            for choice in [[name] for name in names] or [[]]:
                try:
                    chosen = [info for info in selection.choose(own, choice) if info.backend in own]
                except Error as error:
                    missing["".join(choice)] = str(error)
                    continue
                for info in chosen:
                    found.setdefault(info.id, (info, {}))[1][problem] = None
        if not found:
            causes = [*missing.values()] or [f"{name}: {why}" for name, why in backends.MISSING.items()]
            raise Error(" ".join(causes) or "No kernel can run on that device. Choose another.")
        for info, problems in found.values():
            machine = machine_key(replace(info, id=info.backend))
            yield Offer(info, tuple(problems), machine, host.cores(), library_versions(), missing)

    def open(
        self,
        device: DeviceInfo,
        libraries: list[str],
        timeout_s: float,
        fresh: bool,
        modules: list[uploads.ModuleFiles],
        problems: bytes,
    ) -> None:
        uploads.unpack_modules(modules, self._root / "modules")
        self._device, self._compiler = device, backends.api(device.backend).make_compiler(device)
        store = self._stack.enter_context(closing(Store(False, fresh)))
        self._evaluator: Evaluator = self._stack.enter_context(
            local_pool([device], store, timeout_s, False, libraries)
        ).primary
        try:
            self._problems: dict[str, Problem] = pickle.loads(problems)
        except Exception as error:
            raise Error(
                f"The problem cannot be loaded: {describe_exception(error)}\nInstall what it imports."
            ) from None

    def take_unit(self, unit: Unit, headers: uploads.Headers) -> None:
        if (label := uploads.label_of(unit)) not in self._units:
            self._units[label] = uploads.unpack_headers(unit, headers, self._root / label)

    def describe(self, unit: Unit) -> tuple[list[str], str, str]:
        """Its caveats, a key to the toolchain of its language, and the compiler's name."""
        key = self._toolchain(unit.language, ())
        return self._compiler.caveats(self._units[uploads.label_of(unit)]), key, self._compiler.name

    def toolchains(self, unit: Unit) -> tuple[str, str]:
        """A key to all those that it needs, and the compiler's name."""
        keys = {self._toolchain(one.language, one.compiler) for one in (unit, *unit.sources)}
        return " ".join(sorted(keys)), self._compiler.name

    def are_current(self, spec: TrialSpec, dependencies: dict[str, str]) -> bool:
        here = moved(dependencies, lambda name: name.replace(_COPIES, str(self._root)))
        return self._evaluator.are_current(spec, here)

    def make_case(self, recipe: CaseRecipe) -> dict[str, Any]:
        return facts_of(self._case(recipe))

    def screen(
        self, recipe: CaseRecipe, specs: Sequence[TrialSpec], screening: Screening
    ) -> Iterator[tuple[Screened, Any]]:
        data, known = self._case(recipe), set[str]()
        screening = replace(screening, known=known)
        with closing(self._evaluator.screen(data, [*map(self._local, specs)], screening, lambda *_: None)) as results:
            for spec, (identity, outcome) in zip(specs, results, strict=True):
                if identity:
                    known.add(identity)
                if outcome:
                    screening.note(spec, outcome)
                yield (identity, outcome and self._for_client(outcome)), self._state(data)

    def run(self, recipe: CaseRecipe, jobs: Sequence[tuple[TrialSpec, RunOptions]]) -> tuple[list[Outcome], Any]:
        data = self._case(recipe)
        outcomes = self._evaluator.run(data, [(self._local(spec), options) for spec, options in jobs])
        return [*map(self._for_client, outcomes)], self._state(data)

    def ceiling(self, wanted: Ceiling) -> float:
        return self._evaluator.ceiling(wanted)

    def rest(self) -> None:
        self._cases.clear()
        self._evaluator.rest()

    def _toolchain(self, language: str, compiler: tuple[str, ...]) -> str:
        blank = Unit("", "", language, Path(self._root.anchor), (), (), {}, "", compiler=compiler)
        return cache.variant_key(self._compiler, Variant(blank, {}, ()))

    def _state(self, data: CaseData) -> tuple[int, Error | None]:
        return self._evaluator.generation, data.check_error

    def _local(self, spec: TrialSpec) -> TrialSpec:
        unit = spec.variant.unit
        return replace(spec, variant=replace(spec.variant, unit=self._units.get(uploads.label_of(unit), unit)))

    def _for_client(self, outcome: Outcome) -> Outcome:
        dependencies = moved(outcome.dependencies, lambda name: name.replace(str(self._root), _COPIES))
        return replace(outcome, message=self.without_copies(outcome.message), dependencies=dependencies)

    def without_copies(self, text: str) -> str:
        """With the paths that the user knows, not those of the copies here."""
        return re.sub(rf"{re.escape(str(self._root))}/(modules/|[0-9a-f]{{32}})", "", text)

    def _case(self, recipe: CaseRecipe) -> CaseData:
        """One case is kept with its usual inputs, and one with fresh ones."""
        problem, key = self._problems[recipe.problem], repr((recipe.problem, recipe.case, recipe.seed))
        usual = recipe.seed == problem.data_seed
        if self._cases.get(usual, (None,))[0] != key:
            self._cases.pop(False, None)  # freed before the next is made
            self._cases.pop(usual, None)
            self._cases[usual] = key, CaseData(problem, recipe.case, self._device, recipe.seed)
        data = self._cases[usual][1]
        recipe.require_same(data)
        return data


def main(channel: int, lifeline: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_end_with_relay, args=(lifeline,), daemon=True).start()
    with Connection(channel) as connection, ExitStack() as stack:
        agent = None
        while True:
            request, last = connection.recv(), b""
            try:
                agent = agent or Agent(stack)
                method, args = pickle.loads(request)
                result = getattr(agent, method)(*args)
                for reply in result if isinstance(result, Iterator) else [result]:
                    connection.send((pickle.dumps(reply), False))
            except Error as error:
                last = pickle.dumps(type(error)(agent.without_copies(str(error))) if agent else error)
            except Exception:
                last = pickle.dumps(Error(f"kerndyno's agent failed. This is a fault in it:\n{traceback.format_exc()}"))
            connection.send((last, True))


def _end_with_relay(lifeline: int) -> None:
    """In good order if it can be done: the compilers and the copied files go too."""
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_CLEAN_UP_S)
    os.killpg(0, signal.SIGKILL)
