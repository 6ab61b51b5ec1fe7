"""`Examiner`: checks and times the configs that are to be explained, and holds them against the ceilings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kerndyno.backends.protocol import Binary, Ceiling
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.ceilings import Held, ceiling, held_against, levels_for, units_for
from kerndyno.execute.compiling import CompilePool
from kerndyno.execute.messages import TrialSpec
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.explaining.facts import Facts, Sweep
from kerndyno.measuring.timing import Measurement
from kerndyno.results.effects import edges, effects
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case, Config
from kerndyno.storage.store import Store
from kerndyno.study.configs import config_to_bench, space_of
from kerndyno.study.settings import Settings
from kerndyno.study.study import Study
from kerndyno.study.trials import bare_trial, trials_of, work_of
from kerndyno.study.tuner import Tuner

# Long enough for a steady median. No finals follow, as nothing has to win.
_HOST_MAX_S, _DEVICE_MAX_S = 0.2, 0.05


@dataclass(frozen=True)
class Work:
    """What one run does, and the kinds of arithmetic that it may use."""

    nbytes: float | None
    flops: float | None
    footprint_bytes: int
    units: list[str]

    @classmethod
    def of(cls, data: CaseData, spec: TrialSpec) -> "Work":
        nbytes, flops = work_of(data, spec.name, spec.config)
        return cls(nbytes, flops, data.footprint_bytes, units_for(data, flops or 0))


@dataclass
class Subject:
    """A config on a case, while its data is at hand."""

    data: CaseData
    spec: TrialSpec
    facts: Facts


class Examiner(Tuner):
    """`tuned` is the user's store, which has the searches. What is measured here stays out of it."""

    def __init__(self, problem: Problem, pool: EvaluatorPool, store: Store, settings: Settings, tuned: Store) -> None:
        super().__init__(problem, pool, store, settings)
        self.pool, self.settings, self._searches, self._tuned = pool, settings, tuned, self.tuned_in(tuned)

    @property
    def compile_pool(self) -> CompilePool:
        assert self.pool.compile_pool
        return self.pool.compile_pool

    def subjects(self, case: Case, names: Sequence[str], pins: Sequence[Config]) -> list[Subject]:
        """For each of these kernels, the config that each of the `pins` leads to. Two are timed in turn."""
        data, specs = self._cases.get(case), list[TrialSpec]()
        assert isinstance(data, CaseData)
        for name in names:
            found = [config_to_bench(self._planners[name], data, pin, self._tuned[name])[0] for pin in pins]
            configs = {repr(config): config for config in found if config is not None}
            specs += [self._planners[name].plan(data, config) for config in configs.values()]
        if len(specs) > len({spec.name for spec in specs}):
            trials = self.race(case, [(spec.name, spec.config) for spec in specs])
        else:
            (study := self._brief_study(data)).enter_all(specs, "Timing")
            by_kernel = {trial.kernel: trial for trial in trials_of(study)}
            trials = [by_kernel[spec.name] for spec in specs]
        subjects = [Subject(data, spec, Facts(trial, self.device)) for spec, trial in zip(specs, trials, strict=True)]
        for subject in subjects:
            subject.facts.is_tunable = any(len(v) > 1 for v in self._planners[subject.spec.name].kernel.params.values())
            subject.facts.sweep = self._sweep(data, subject.spec.name) if subject.facts.is_tunable else None
        return subjects

    def binary(self, spec: TrialSpec) -> Binary | None:
        return built if isinstance(built := self.compile_pool.rebuild(spec), Binary) else None

    def plan(self, data: CaseData, like: TrialSpec) -> TrialSpec | None:
        """The same config for another case, if `where` allows it there."""
        planner = self._planners[like.name]
        return planner.plan(data, like.config) if like.config in space_of(planner, data, like.config) else None

    def time(self, data: CaseData, spec: TrialSpec, cache: str | None = None) -> Measurement | None:
        """None if it fails."""
        study = self._brief_study(data)
        timing = replace(study.timing, cache=cache or study.timing.cache)  # type: ignore[arg-type]
        return study.run(spec, study.options(timing)).measurement

    def hold_against_ceilings(self, facts: Facts, work: Work) -> None:
        """Unlike a trial, it knows how many threads worked, and whether the matrix units did."""
        one_thread = self.device.backend == "cpu" and facts.threads == 1 < self.device.limits["threads"]

        def held(amount: float | None, names: Sequence[str]) -> Held | None:
            def measured(name: str) -> float | None:
                return ceiling(self.pool, self.store, Ceiling(name, one_thread))

            found = held_against(amount / facts.time_s, names, measured) if amount else None
            return found if found and found.is_plausible else None

        # A stride brings in more than the bytes that count, so the size of the arrays says where they lie.
        levels = levels_for(self.device, work.footprint_bytes, facts.trial.cache == "warm", one_thread)
        facts.moved = held(work.nbytes, levels) or held(work.nbytes, [facts.trial.bandwidth_ceiling])
        if facts.trial.cache == "warm" and not self.device.caches and work.footprint_bytes <= self.device.cache_bytes:
            facts.moved = None
            facts.missing.append("No bandwidth applies: its data fits the cache, whose ceiling is not measured here.")
        facts.level, units = levels[0], work.units
        if facts.counters and facts.counters.pipes.get("matrix", 0) >= 0.01:
            units = [name for name in units if name.startswith("matrix")]
        facts.computed = held(work.flops, units)

    def _enter(self, study: Study, choices: Sequence[tuple[str, Config]], doing: str) -> list[str]:
        """`where` has allowed them, and a value that the user gave need not be one that the kernel lists."""
        study.enter_all([self._planners[name].plan(study.data, config) for name, config in choices], doing)
        return [*map(repr, choices)]

    def _brief_study(self, data: CaseData) -> Study:
        timing = Study(self.pool, self.store, self.settings, data).timing
        timing = replace(timing, max_s=timing.max_s or (_HOST_MAX_S if self.device.is_host else _DEVICE_MAX_S))
        return Study(self.pool, self.store, replace(self.settings, timing=timing), data, prune=False)

    def _sweep(self, data: CaseData, name: str) -> Sweep | None:
        """From the stored trials that still hold. The tuned config comes first, as it won the finals."""
        study, planner = Study(self.pool, self._searches, self.settings, data), self._planners[name]
        space, trials = space_of(planner, data), []
        for config in self._searches.tried(self.problem.name, name, data.case):
            if config in space and (stored := study._recall(study._key(spec := planner.plan(data, config)), spec)):
                timed = stored.outcome.measurement
                trial = bare_trial(study, name, config, stored.outcome.status, "")
                trials.append(replace(trial, median_s=study.reading_s(timed) if timed else None))
        won = [one.config for one in self._tuned[name] if one.case == data.case]
        trials.sort(key=lambda trial: (not trial.time_s, trial.config not in won, trial.time_s or 0))
        timed_trials = sorted((trial for trial in trials if trial.time_s), key=lambda trial: trial.time_s or 0)
        return Sweep(len(trials), effects(timed_trials), list(edges(trials))) if timed_trials else None
