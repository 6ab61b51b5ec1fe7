"""`Tuner`: searches, races and benchmarks one problem's kernels on one model of device."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from kerndyno.display.text import listing
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.messages import TrialSpec
from kerndyno.execute.planner import KernelPlanner, Planner, Slots
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.execute.sanitizing.batches import SanitizerReport, find_tools, sanitize
from kerndyno.execute.selection import backend_of
from kerndyno.measuring.timing import Timing
from kerndyno.results.ranking import can_win
from kerndyno.searching.space import Space
from kerndyno.spec.errors import Error, Uncheckable
from kerndyno.spec.function import Function
from kerndyno.spec.kernel import Kernel, Tunable
from kerndyno.spec.problem import Problem
from kerndyno.spec.trial import CORRECT, Trial
from kerndyno.spec.values import Case, Config
from kerndyno.storage.keys import digest
from kerndyno.storage.store import Store, Tuned
from kerndyno.study import steady
from kerndyno.study.configs import config_to_bench, space_of, starting_configs
from kerndyno.study.finals import hold_finals
from kerndyno.study.prefetch import Prefetcher
from kerndyno.study.recheck import Outdated
from kerndyno.study.sanitizing import sanitize_winners
from kerndyno.study.search_loop import DEFAULT_BUDGET, search
from kerndyno.study.settings import Settings
from kerndyno.study.study import Study
from kerndyno.study.trials import bare_trial, trials_of

# With its neighbours' searches for priors, this much of a space finds a config as good as its best.
_PART, _LEAST_PART = 0.4, 16
_SECOND_LOOK_S, _VETTED_RUNS = 0.01, 3


class EmptySpace(Error):
    """`where` allows no config of any kernel for a case."""


class Tuner:
    def __init__(self, problem: Problem, pool: EvaluatorPool, store: Store, settings: Settings) -> None:
        self.problem, self.device, self._pool = problem, pool.device, pool
        self.store, self._settings, self._study = store, settings, partial(Study, pool, store, settings)
        self.kernels = tuple(kernel for kernel in problem.kernels if backend_of(kernel) == self.device.backend)
        self._planners = {kernel.name: planner_for(kernel) for kernel in self.kernels}
        sources = [planner.unit for planner in self._planners.values() if isinstance(planner, KernelPlanner)]
        self._notes = pool.on_primary(lambda primary: [note for unit in sources for note in primary.caveats(unit)])
        self._notes += [*self.device.caveats, *dict.fromkeys(kernel.note for kernel in self.kernels if kernel.note)]
        self._differences: list[str] = []
        self.untuned: list[str] = []
        self.refusals: list[Uncheckable] = []
        self.source_hash = digest(
            [p.unit.digest for p in self._planners.values() if p.unit in sources or not p.kernel.baseline]
        )[:16]
        self._cases = Prefetcher(problem, pool)
        self._is_held_back = False  # races are many, so they look for a power limit only once a search has met it
        self._winners: dict[str, list[tuple[Case, Config]]] = {name: [] for name in self._planners}
        self._surveyed: dict[str, tuple[str, dict[str, float]]] = {}  # a listed case's conditions, and its costs

    @property
    def notes(self) -> list[str]:
        return [*self.pool_notes, *self._notes]

    @property
    def pool_notes(self) -> list[str]:
        """Of workers that were lost or left out, or that differ from the primary."""
        return [*self._pool.notes, *self._differences]

    @property
    def compiler_name(self) -> str:
        return self._pool.primary.compiler_name

    def prefetch(self, cases: Iterable[Case], recurring: bool = False) -> None:
        """Name the cases that come next, in order, and say whether they may come again later."""
        self._cases.expect(cases, recurring)

    def compile_ahead(self, case: Case) -> None:
        """Begin on the spaces that the search of a later case will try in full, if that disturbs no timing."""
        settings, primary = self._settings, self._pool.primary
        if self.device.is_host or not primary.is_here or settings.budget_s or not isinstance(settings.strategy, str):
            return
        most = min(settings.budget or DEFAULT_BUDGET, DEFAULT_BUDGET) // len(self._planners)
        with suppress(Error):  # which the search will meet too
            for name, space in self._spaces(data := self._cases.get(case)).items():
                if space.count(most, quick=True):
                    primary.start_compiling([self._planners[name].plan(data, config) for config in space])

    def share_cases(self, shared: dict[bool, CaseFacts]) -> None:
        """With the tuners of this problem on other devices. The caller empties `shared` between cases."""
        self._cases.shared = shared

    def tune(self, case: Case) -> list[Trial]:
        """Search one case. Best first."""
        study, trials = self._search(case, self._finish, partial(self._cases.start_fresh, case))
        for name in () if any(trial.inconclusive for trial in trials) else self._planners:
            own = [trial for trial in trials if trial.kernel == name]
            if best := next((trial for trial in own if trial.status in CORRECT), None):
                tuned = Tuned(best.case, best.config, best.costs[0], _conditions(study))
                self._keep_tuned(name, tuned, [trial.config for trial in own])
        return trials

    def survey(self, case: Case, in_part: bool = False) -> list[Trial]:
        """As `tune`, for a caller that checks its own winners. Finals are held only if the times are not steady.

        `in_part` says that a case much like it was searched, so that part of a small space will do. Nothing is left
        for `bench`: see `keep_checked`.
        """

        def finish(study: Study) -> list[Trial]:
            is_listed = case in self.problem.cases
            if not self._is_held_back and steady.is_steady(study) and not (is_listed and steady.is_capped(study)):
                return self._steady_trials(study)
            hold_finals(study, fresh=None, occasion="unchecked", sustained=is_listed or self._is_held_back)
            self._differences += study.notes
            return self._trials(study)

        settings = self._settings
        if in_part and settings.strategy == "default" and not (settings.budget or settings.budget_s):
            spaces = self._spaces(self._cases.get(case))
            sizes = [spaces[k.name].count(DEFAULT_BUDGET, quick=True) for k in self.kernels if not k.baseline]
            if None not in sizes and (largest := max(filter(None, sizes), default=0)):
                each = max(_LEAST_PART, int(_PART * largest))
                settings = replace(settings, budget=min(sum(min(size or 0, each) for size in sizes), DEFAULT_BUDGET))
        study, trials = self._search(case, finish, lambda: None, settings)
        if case in self.problem.cases and not any(trial.inconclusive for trial in trials):
            costs = {repr((t.kernel, t.config)): t.costs[0] for t in trials if t.status in CORRECT and t.costs}
            self._surveyed[repr(study.data.case)] = _conditions(study), costs
        return trials

    def keep_checked(self, case: Case, kernel: str, config: Config, banned: Sequence[Config]) -> None:
        """Leave for `bench` a choice that has passed a winner's checks at a listed case that was surveyed."""
        if surveyed := self._surveyed.get(repr(case := self._cases.get(case).case)):
            conditions, costs = surveyed
            tuned = Tuned(case, config, costs.get(repr((kernel, config)), math.inf), conditions)
            self._keep_tuned(kernel, tuned, banned)

    def race(self, case: Case, choices: Sequence[tuple[str, Config]], look: int | None = None) -> list[Trial]:
        """Check each (kernel, config) and time them in turn. The trials are in the order given.

        The same choices in another order are another race, which is measured anew. With a `look`, steady times will do
        without turns: look 1 is a search's timing, and look 2 is a new and longer one.
        """

        def glance(study: Study) -> list[Trial]:
            if steady.may_be_steady(study):
                self._enter(study, choices, "Racing")
            return self._steady_trials(study) if steady.is_steady(study) else []

        def measure(study: Study) -> list[Trial]:
            entered = self._enter(study, choices, "Racing")
            hold_finals(study, fresh=None, occasion=entered, sustained=self._is_held_back)
            self._differences += study.notes
            return self._trials(study)

        if look and not self._is_held_back:
            max_s = (self._settings.timing or Timing()).max_s
            longer = self._with_timing(max_s=2 * max_s if max_s else _SECOND_LOOK_S)
            study, trials = self._up_to_date(case, glance, longer if look > 1 else None)
            if trials:
                return self._in_order(choices, study, trials)
        return self._in_order(choices, *self._up_to_date(case, measure, all_finalists=True))

    def vet(self, case: Case, choices: Sequence[tuple[str, Config]], thoroughly: bool = False) -> list[Trial]:
        """As `race`, but only the statuses count. `thoroughly` is for one choice, and adds a winner's checks."""

        def measure(study: Study) -> list[Trial]:
            self._enter(study, choices, "Checking")
            return self._finish(study, sustained=False) if thoroughly else self._trials(study)

        # With a fixed number of runs, a lone finalist is not timed again.
        settings = self._with_timing(runs=_VETTED_RUNS) if thoroughly else None
        done = self._up_to_date(case, measure, settings, all_finalists=not thoroughly, statuses_only=True)
        return self._in_order(choices, *done)

    def sanitize(self, choices: Sequence[tuple[Case, str, Config]]) -> list[SanitizerReport]:
        """Run each (case, kernel, config) once under the device's sanitizers. All the cases are held at once."""
        self._settings.report(f"Sanitizing {self.problem.name} on {self.device.id}")
        cases = {repr(case): case for case, *_ in choices}
        made = {text: self._cases.get(case) for text, case in cases.items()}
        runs = [(data := made[repr(case)], self._planners[name].plan(data, config)) for case, name, config in choices]
        return sanitize(self._pool, self.store, runs, self._settings.timeout_s)

    def why_no_sanitizer(self) -> str | None:
        """None if there is one for any kernel that is no baseline."""
        rivals = [planner for planner in self._planners.values() if not planner.kernel.baseline]
        found = [find_tools(self._pool, one.unit, not isinstance(one, KernelPlanner)) for one in rivals]
        reasons = [tools for tools in found if isinstance(tools, str)]
        return None if len(reasons) < len(found) else next(iter(reasons), "Baselines are not sanitized.")

    def slots(self, case: Case) -> Slots:
        """The case's scalars and the shapes of its buffers. It costs nothing for the case that was used last."""
        return self._cases.get(case).slots

    def made_in_s(self, case: Case) -> float:
        """How long the case's data took to make."""
        return self._cases.get(case).made_in_s

    def tuned_in(self, store: Store) -> dict[str, list[Tuned]]:
        """What was tuned for each kernel as it now is."""
        return {name: store.tuned(self._tuned_key(planner)) for name, planner in self._planners.items()}

    def bench(
        self, case: Case, pinned: Config, tuned: Mapping[str, Sequence[Tuned]], doing: str = "Timing"
    ) -> tuple[Study, list[Trial]]:
        """One config per kernel: what is `pinned`, over the nearest `tuned` config, over the kernel's default."""
        study, specs = self._study(self._cases.get(case), prune=False, all_finalists=True), []
        for name, planner in self._planners.items():
            config, is_untuned = config_to_bench(planner, study.data, pinned, tuned.get(name, ()))
            if config is not None:
                specs.append(planner.plan(study.data, config))
            self.untuned += [name] * is_untuned
        if not specs:
            raise self._empty(study.data)
        study.enter_all(specs, doing)
        return study, self._sanitized(study, lambda: None) if self._settings.once else self._finish(study)

    def refuse(self, case: Case, refusal: Uncheckable) -> list[Trial]:
        """What stands in the results for a case that cannot be checked, so that the other cases go on."""
        self.refusals.append(refusal.with_traceback(None))
        place = self.device.id, self.device.model, case
        return [
            Trial(self.problem.name, kernel.name, *place, {}, "invalid", str(refusal), baseline=kernel.baseline)
            for kernel in self.kernels
        ]

    def close(self) -> None:
        self._cases.close()

    def _search(
        self,
        case: Case,
        finish: Callable[[Study], list[Trial]],
        on_measured: Callable[[], None],
        settings: Settings | None = None,
    ) -> tuple[Study, list[Trial]]:
        def measure(study: Study) -> list[Trial]:
            if not (spaces := {name: one for name, one in self._spaces(study.data).items() if one.first() is not None}):
                raise self._empty(study.data)
            starts = {name: starting_configs(self._planners[name], study.data, self._winners[name]) for name in spaces}
            note = search(study, self._planners, spaces, starts, on_measured)
            trials = finish(study)
            self._notes += [note] if note else []
            return trials

        study, trials = self._up_to_date(case, measure, settings)
        if trials and can_win(trials[0]) and trials[0].objectives and math.inf in trials[0].costs:
            lacking = study.scorer.objectives[trials[0].costs.index(math.inf)].name
            raise Error(
                f"The metric {lacking!r} has no value for any config of {study.data.label}. Check its callback."
            )
        self._is_held_back |= any(trial.sustained_s for trial in trials)
        for name in self._planners:
            if best := next((t for t in trials if t.kernel == name and t.status in CORRECT), None):
                self._winners[name].append((best.case, best.config))
        return study, trials

    def _up_to_date(
        self, case: Case, measure: Callable[[Study], list[Trial]], settings: Settings | None = None, **kind: bool
    ) -> tuple[Study, list[Trial]]:
        """With the help of the store, and then without it if its winner proves to have changed."""
        start = partial(
            Study, self._pool, self.store, settings or self._settings, data := self._cases.get(case), **kind
        )
        study = start()
        try:
            return study, measure(study)
        except Outdated as change:
            self._notes.append(f"{data.label} on {self.device.id} was measured again: {change}.")
        study = start(afresh=True)
        return study, measure(study)

    def _with_timing(self, **changes: Any) -> Settings:
        return replace(self._settings, timing=replace(self._settings.timing or Timing(), **changes), priors=())

    def _enter(self, study: Study, choices: Sequence[tuple[str, Config]], doing: str) -> list[str]:
        """Those that `where` allows. Gives their names, in order."""
        spaces = self._spaces(study.data)
        allowed = {repr((name, config)): (name, config) for name, config in choices if config in spaces[name]}
        study.enter_all([self._planners[name].plan(study.data, config) for name, config in allowed.values()], doing)
        return list(allowed)

    def _in_order(self, choices: Sequence[tuple[str, Config]], study: Study, trials: Sequence[Trial]) -> list[Trial]:
        by_choice = {repr((trial.kernel, trial.config)): trial for trial in trials}
        return [
            by_choice.get(repr((name, config)))
            or bare_trial(study, name, config, "invalid", "`where` forbids it for this case.")
            for name, config in choices
        ]

    def _keep_tuned(self, kernel: str, new: Tuned, tried: Sequence[Config]) -> None:
        """A short search does not displace a better config that it never tried. One for another objective does."""
        key = self._tuned_key(planner := self._planners[kernel])
        comparable = (old for old in self.store.tuned(key) if (old.case, old.conditions) == (new.case, new.conditions))
        better = (old.config for old in comparable if old.cost < new.cost and old.config not in tried)
        if not any(config in space_of(planner, self._cases.get(new.case)) for config in better):
            self.store.set_tuned(key, new)

    def _steady_trials(self, study: Study) -> list[Trial]:
        steady.end_without_finals(study)
        return steady.with_noise(self._trials(study))

    def _finish(self, study: Study, sustained: bool = True) -> list[Trial]:
        def fresh() -> tuple[CaseFacts, Callable[[TrialSpec], TrialSpec | None]]:
            data = self._cases.fresh(study.data.case)

            def replan(spec: TrialSpec) -> TrialSpec | None:
                planner = self._planners[spec.name]
                return planner.plan(data, spec.config) if spec.config in space_of(planner, data, spec.config) else None

            return data, replan

        finals = partial(hold_finals, study, fresh if study.data.checked else None, sustained=sustained)
        trials = self._sanitized(study, finals)
        self._differences += study.notes
        return trials

    def _sanitized(self, study: Study, finals: Callable[[], None]) -> list[Trial]:
        """The trials after the `finals`, which are held again whenever a sanitizer has failed a winner."""
        reports: dict[str, SanitizerReport] = {}
        finals()
        if not self._settings.sanitize:
            return self._trials(study)
        while not sanitize_winners(study, reports):
            finals()
        clean = set()
        for identity, report in reports.items():
            if (candidate := study.candidates[identity]).outcome.status in CORRECT:
                name = f"{candidate.spec.name} on {self.device.id}"
                where = "" if self.why_no_sanitizer() else f" for {study.data.label}"
                self._notes += [f"{name} was not sanitized{where}. {reason}" for reason in report.not_run]
                if report.is_clean:
                    self._notes.append(f"{name} passed {listing(sorted(report.passed))}.")
                    clean |= {repr((candidate.spec.name, one.config)) for one in study.candidates.entries_of(candidate)}
        return [replace(t, sanitized=True) if repr((t.kernel, t.config)) in clean else t for t in self._trials(study)]

    def _trials(self, study: Study) -> list[Trial]:
        trials = trials_of(study)
        if study.data.check_error and not any(trial.time_s or can_win(trial) for trial in trials):
            raise study.data.check_error
        return trials

    def _spaces(self, data: CaseFacts) -> dict[str, Space]:
        return {name: space_of(planner, data) for name, planner in self._planners.items()}

    def _tuned_key(self, planner: Planner) -> str:
        return digest(self.problem.name, planner.kernel.name, planner.unit.digest, self.device.model)

    def _empty(self, data: CaseFacts) -> EmptySpace:
        names = " or ".join(self._planners)
        return EmptySpace(f"The space is empty: `where` allows no config of {names} for {data.label}. Loosen a rule.")


def _conditions(study: Study) -> str:
    return digest(study.context, study.scorer.goal) if study.scorer.goal else study.context


def planner_for(kernel: Tunable) -> Planner:
    if isinstance(kernel, Function):
        from kerndyno.execute.functions.planner import FunctionPlanner  # cloudpickle is slow to import

        return FunctionPlanner(kernel)
    assert isinstance(kernel, Kernel)
    return KernelPlanner(kernel)
