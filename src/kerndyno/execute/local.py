"""What the evaluators on this machine share: compiling ahead, and running one binary only once."""

import math
import os
from abc import abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import xxhash

from kerndyno.backends import host
from kerndyno.backends.protocol import Binary, DeviceInfo, Unit
from kerndyno.execute.case_data import CaseData, CaseFacts
from kerndyno.execute.compiling import CompilePool
from kerndyno.execute.evaluator import Builds, Compiling, Evaluator, Screened, Screening
from kerndyno.execute.functions.tracing.states import States
from kerndyno.execute.messages import CompileAhead, Outcome, RunJob, RunOptions, TrialSpec
from kerndyno.spec.problem import Problem
from kerndyno.spec.trial import CORRECT
from kerndyno.spec.values import Case
from kerndyno.storage.keys import digest, machine_key

_COMPILED_AHEAD_PER_CORE = 8


class LocalEvaluator(Evaluator):
    """The compile pool is its maker's to close, as it may serve other evaluators of the same model."""

    is_here = True

    def __init__(self, device: DeviceInfo, compile_pool: CompilePool, timeout_s: float) -> None:
        self._device, self.compile_pool, self._timeout_s = device, compile_pool, timeout_s
        self.name, self.cores, self.machine = device.id, host.cores(), machine_key(device)
        self.generation, self._states = 0, States(dict(os.environ))

    @abstractmethod
    def execute(self, data: CaseData, request: RunJob | CompileAhead, timeout_s: float) -> Outcome:
        """Hand one request to the executor."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    def compiler_name(self) -> str:
        return self.compile_pool.compiler.name

    def caveats(self, unit: Unit) -> list[str]:
        return self.compile_pool.compiler.caveats(unit)

    def key(self, spec: TrialSpec) -> str:
        return self.compile_pool.key(spec)

    def are_current(self, spec: TrialSpec, dependencies: Mapping[str, str]) -> bool:
        if spec.binary:
            return self._states.are_current(dependencies)
        return self.compile_pool.are_current(spec, dependencies)

    def make_case(self, problem: Problem, case: Case, seed: int) -> CaseData:
        return CaseData(problem, case, self._device, seed)

    def screen(
        self, data: CaseFacts, specs: Sequence[TrialSpec], screening: Screening, report: Compiling
    ) -> Generator[Screened]:
        assert isinstance(data, CaseData)
        at_once = self.cores * (1 if screening.hurried else _COMPILED_AHEAD_PER_CORE)
        with closing(self.compile_pool.build_all(specs, report, screening.hurried)) as built:
            for done, (spec, binary) in enumerate(built):
                if done % at_once == 0:
                    self._compile_ahead(data, specs[done : done + at_once], report)
                if isinstance(binary, Outcome):
                    yield None, binary
                    continue
                code = xxhash.xxh3_128_hexdigest(binary.code)
                # Configs that share an outcome share its dependencies, so those must be the same too.
                inputs = spec.variant.unit.digest, [*binary.dependencies.values()]
                identity = digest(spec.name, inputs, code, binary.calls, spec.launch_text)
                known = identity in screening.known
                yield identity, None if known else self._run(data, spec, binary, screening.options_for(spec))

    def run(self, data: CaseFacts, jobs: Sequence[tuple[TrialSpec, RunOptions]]) -> list[Outcome]:
        assert isinstance(data, CaseData)
        outcomes = []
        for spec, options in jobs:
            binary = self.compile_pool.rebuild(spec)
            outcomes.append(binary if isinstance(binary, Outcome) else self._run(data, spec, binary, options))
            if outcomes[-1].status not in CORRECT:
                break
        return outcomes

    def start_compiling(self, specs: Sequence[TrialSpec]) -> Builds:
        return self.compile_pool.start(specs)

    def interrupt(self) -> None:
        self.compile_pool.compiler.cancel()

    def _run(self, data: CaseData, spec: TrialSpec, binary: Binary, options: RunOptions) -> Outcome:
        outcome = self.execute(data, RunJob(**vars(options), binary=binary, job=spec.job), self._timeout_s)
        if any(name.startswith(("LD_", "DYLD_")) for name, _ in spec.job.env):  # it loads what its build did not see
            outcome = replace(outcome, cacheable=False)
        return replace(outcome, dependencies=outcome.dependencies | binary.dependencies)

    def _compile_ahead(self, data: CaseData, specs: Sequence[TrialSpec], report: Compiling) -> None:
        """For the functions among them. A failure is no config's: each shows its own when its turn comes."""
        for name, binary in {spec.name: spec.binary for spec in specs if spec.binary}.items():
            calls = tuple(spec.job.function for spec in specs if spec.name == name and spec.job.function)
            if len(calls) > 1:
                report(0, len(calls))
                limit_s = self._timeout_s * math.ceil(len(calls) / self.cores)
                self.execute(data, CompileAhead(binary, calls), limit_s)
