"""`CallEvaluator`: runs the configs of one call on copies of its arguments, in a worker."""

import pickle
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import torch

from kerndyno.autotuning.call import Call
from kerndyno.autotuning.compiling import CompilePool
from kerndyno.autotuning.configs import Configs
from kerndyno.autotuning.messages import Answer, Compiled, Expect, Launch, Load, Prepare
from kerndyno.autotuning.process import SETUP_LIMIT_S, Worker
from kerndyno.autotuning.snapshot import Snapshot
from kerndyno.autotuning.tensors import replaced
from kerndyno.backends import host, locks
from kerndyno.backends.protocol import Binary, Ceiling, DeviceInfo, Unit
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.evaluator import Compiling, Evaluator, Screened, Screening
from kerndyno.execute.functions.packing import pack
from kerndyno.execute.messages import Outcome, RunJob, RunOptions, TrialSpec
from kerndyno.execute.process import ask
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem
from kerndyno.spec.trial import CORRECT
from kerndyno.spec.values import Case, Config
from kerndyno.storage.keys import digest, machine_key


class CallEvaluator(Evaluator):
    """A spec's `config` is the settings of a Triton config. `expect` must come before any run."""

    is_here, compiler_name = True, "Triton"

    def __init__(
        self,
        call: Call,
        configs: Configs,
        device: DeviceInfo,
        answers: Sequence[Answer],
        snapshot: Snapshot,
        timeout_s: float,
    ) -> None:
        self._call, self._configs, self._device, self._timeout_s = call, configs, device, timeout_s
        self._answers, self._snapshot = tuple(answers), snapshot
        self.name, self.cores, self.machine, self.generation = device.id, host.cores(), machine_key(device), 0
        self._worker: Worker | None = Worker.take(device)  # now, so that it starts while the first configs compile
        self._is_loaded, self._prepared = False, set[bytes]()
        self._expected: Expect | None = None
        self._compile_pool: CompilePool | None = None
        self._compiling: dict[str, Future[Compiled | Outcome]] = {}
        self._launches: dict[str, tuple[str, bytes] | Outcome] = {}

    def compile_ahead(self, all_settings: Sequence[Config]) -> None:
        if not self._call.is_interpreted:
            self._compile_pool = self._compile_pool or CompilePool(self._call, self._configs)
            for settings in all_settings:
                if repr(settings) not in self._compiling:
                    self._compiling[repr(settings)] = self._compile_pool.submit(settings)

    def expect(self, settings: Config, zeroed: Sequence[str]) -> Outcome:
        """Take this config's results as the right ones. Other configs may add to the `zeroed` arguments."""
        self._expected = None
        self._loaded()
        if isinstance(launch := self._launch(settings), Outcome):
            return launch
        views, given = self._snapshot.views, self._call.given
        spared = {views[id(given[name])].buffer for name in zeroed if id(given.get(name)) in views}
        # NaN in an input may be what made it fault or hang.
        for poisonable in (frozenset(view.buffer for view in views.values()) - spared, frozenset[str]()):
            outcome = self._ask(launch[1], request := Expect(launch[1], self._answers, poisonable))
            if not outcome.needs_restart:
                break
        self._expected = request if outcome.status == "ok" else None
        return outcome

    def screen(
        self, data: CaseFacts, specs: Sequence[TrialSpec], screening: Screening, report: Compiling
    ) -> Generator[Screened]:
        self.compile_ahead([spec.config for spec in specs])
        for spec in specs:
            if isinstance(launch := self._launch(spec.config), Outcome):
                yield None, launch
            else:
                yield launch[0], None if launch[0] in screening.known else self._run(spec, screening.options_for(spec))

    def run(self, data: CaseFacts, jobs: Sequence[tuple[TrialSpec, RunOptions]]) -> list[Outcome]:
        self.compile_ahead([spec.config for spec, _ in jobs])
        outcomes = []
        for spec, options in jobs:
            outcomes.append(self._run(spec, options))
            if outcomes[-1].status not in CORRECT:
                break
        return outcomes

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *_: object) -> None:
        if self._compile_pool:
            self._compile_pool.close()
        if self._worker:
            (self._worker.end if failure else self._worker.leave)()

    def caveats(self, unit: Unit) -> list[str]:
        return []

    def key(self, spec: TrialSpec) -> str:
        return spec.variant.unit.digest

    def are_current(self, spec: TrialSpec, dependencies: Mapping[str, str]) -> bool:
        return not dependencies

    def make_case(self, problem: Problem, case: Case, seed: int) -> CaseFacts:
        raise NotImplementedError("A call has only its own arguments.")

    def ceiling(self, wanted: Ceiling) -> float:
        raise NotImplementedError("A call's work is not known.")

    def rest(self) -> None:
        """It has no peers."""

    def interrupt(self) -> None:
        """It is never shared."""

    def _launch(self, settings: Config) -> tuple[str, bytes] | Outcome:
        """What tells it from other launches, and its pickle. Or why there is none."""
        if repr(settings) not in self._launches:
            self.compile_ahead([settings])
            self._launches[repr(settings)] = self._make_launch(settings)
        return self._launches[repr(settings)]

    def _make_launch(self, settings: Config) -> tuple[str, bytes] | Outcome:
        call, advice = self._call, "Move what it needs to a module that can be imported."
        try:
            values, hook = call.resolve(self._configs.find(settings))
            grid = call.grid(values)
        except Exception as error:
            return Outcome("invalid", f"Its grid or a heuristic raised {type(error).__name__}: {error}")
        values = replaced(values, torch.Tensor, lambda tensor: self._snapshot.views[id(tensor)])
        arguments, packed_hook = call.arguments(values), hook and pack((hook, values), "A pre_hook", advice)
        if call.is_interpreted:
            launch = pickle.dumps(Launch(pack(call.jitted, "The kernel", advice), grid, arguments, packed_hook))
            return digest(grid, arguments, hook and settings), launch
        if isinstance(kernel := self._compiling[repr(settings)].result(), Outcome):
            return kernel
        arguments = {name: None if name in call.constants else _bare(value) for name, value in arguments.items()}
        identity = digest(kernel.digest, grid, arguments, hook and settings)
        return identity, pickle.dumps(Launch(kernel, grid, arguments, packed_hook))

    def _run(self, spec: TrialSpec, options: RunOptions) -> Outcome:
        if isinstance(launch := self._launch(spec.config), Outcome):
            return launch
        assert self._expected
        if not self._is_loaded and (again := self._ask(self._expected.launch, self._expected)).status != "ok":
            raise Error(f"The config that the others are checked against ran once, and then failed. {again.message}")
        return self._ask(launch[1], RunJob(**vars(options), binary=Binary(launch[1], []), job=spec.job))

    def _loaded(self) -> Worker:
        self._worker = self._worker or Worker.take(self._device)
        if not self._is_loaded:
            self._worker.set_up(Load(self._snapshot.layout, self._snapshot.relocations), self._snapshot.descriptor)
            self._is_loaded = True
        return self._worker

    def _ask(self, launch: bytes, request: RunJob | Expect) -> Outcome:
        worker, outcome = self._loaded(), Outcome("ok")
        if launch not in self._prepared:
            self._prepared.add(launch)
            outcome = ask(worker, Prepare(launch), SETUP_LIMIT_S)
        if not outcome.needs_restart:
            # A probe makes a run for each buffer and goes through the outputs on the host. So may a run, for margins.
            nbytes = self._snapshot.layout.nbytes
            limit_s = self._timeout_s * (1 + (nbytes / 2**28 if isinstance(request, Expect) else nbytes // 2**30))
            with locks.turn_on(self._device):
                outcome = ask(worker, request, limit_s)
        if outcome.needs_restart:
            worker.end()
            self._worker, self._is_loaded, self._prepared = None, False, set()
            self.generation += 1
        return outcome


def _bare(value: Any) -> Any:
    """Without the classes of named tuples, and without the kernels and constants that tuples may hold."""
    if isinstance(value, tuple):
        return tuple(map(_bare, value))
    return None if hasattr(value, "arg_names") or type(value).__name__ == "constexpr" else value
