"""Measuring one group of a table, and remembering what each measurement showed."""

import math
from collections.abc import Callable, Container, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import median
from typing import TypeVar

from kerndyno.execute.planner import Slots
from kerndyno.results.failures import main_line
from kerndyno.results.ranking import is_correct
from kerndyno.searching.space import Space
from kerndyno.spec.errors import Error, OutOfMemory, Uncheckable
from kerndyno.spec.objectives import TIME
from kerndyno.spec.rules import bind_rules, reach
from kerndyno.spec.trial import Trial
from kerndyno.spec.values import Case, format_case
from kerndyno.study.prefetch import WithFreshInputs
from kerndyno.study.tuner import Tuner
from kerndyno.tables.domain import Domain, is_within
from kerndyno.tables.model import KernelConfig, Leaf, Node, Point, Section, leaf_at
from kerndyno.tables.sweep.races import Race, is_usable
from kerndyno.tables.terms import specialise

_LARGE_LOSS, _TOLERANCES = 0.1, 3
_MOST_INCONCLUSIVE = 3  # past this many sizes the noise is there to stay, and a second try only takes time
T = TypeVar("T")
Measuring = Generator[list[Case], None, T]
"""Work that yields the cases it is about to measure, so that they can be prepared ahead."""


def candidate_of(trial: Trial) -> KernelConfig:
    return KernelConfig(trial.kernel, trial.config)


def describe_failure(trial: Trial) -> str:
    cause = f": {line.rstrip('.')}" if (line := main_line(trial)) else ""
    return f"{candidate_of(trial)} at {format_case(trial.case) or 'its case'} ({trial.status}{cause})"


class GroupSweep:
    """One problem, device and value of each categorical axis. `banned` holds the candidates that must not ship."""

    def __init__(self, tuner: Tuner, section: Section, categories: Case, tolerance: float) -> None:
        self.tuner, self.section, self.categories, self.tolerance = tuner, section, categories, tolerance
        self.large_loss = max(_LARGE_LOSS, _TOLERANCES * tolerance)
        self.is_timed = TIME in reach([section.objective.name], tuner.problem.metrics)
        self.steps: Point = tuple(section.sizes.values())
        self.listed = Domain.unlimited(section.sizes)
        self.listed_points: Sequence[Point] = ()  # at which the table's choice must pass a winner's checks
        self.beside_spikes: list[Point] = []
        self.searches: dict[Point, list[Trial]] = {}
        self.searched_in_full: set[Point] = set()
        self.banned: dict[KernelConfig, Trial] = {}
        self.passed: dict[KernelConfig, dict[Point, Mapping[str, float]]] = {}  # with the resources that it used
        self.slots: dict[Point, Slots] = {}
        self.verified: dict[KernelConfig, set[Point]] = {}  # by the checks that a winner gets
        self.measured: dict[Point, None] = {}  # where times were taken, in order
        self.inconclusive: dict[Point, float] = {}  # with the noise there
        self._allowed: dict[tuple[object, ...], bool] = {}
        self.allows_everywhere = cache(self._allows_everywhere)
        self._tree: Node | None = None
        self._leaves: dict[Point, Leaf] = {}  # of that tree
        self._races: dict[tuple[Point, tuple[KernelConfig, ...], int], Race] = {}

    @property
    def typical_noise(self) -> float:
        return median([race.noise for race in self._races.values()] or [0.0])

    def is_outside(self, point: Point) -> bool:
        return not is_within(point, self.listed.low, self.listed.high)

    def case(self, point: Point) -> Case:
        return self.section.case(self.categories, point)

    def label(self, point: Point | None = None) -> str:
        values = format_case(self.categories if point is None else self.case(point))
        return f"{self.section.problem} {values}".rstrip() + f" on {self.section.device}"

    def allows(self, candidate: KernelConfig, point: Point) -> bool:
        rules = self.section.kernels[candidate.kernel]
        if not (rules.where or rules.derived):
            return True
        if (key := (candidate.kernel, point, *map(candidate.config.get, rules.names))) not in self._allowed:
            self._allowed[key] = rules.admit(self.case(point), candidate.config) is not None
        return self._allowed[key]

    def leaf(self, tree: Node, point: Point) -> Leaf:
        if tree is not self._tree:
            self._tree, self._leaves = tree, {}
        if point not in self._leaves:
            self._leaves[point] = leaf_at(tree, dict(zip(self.section.sizes, point, strict=True)))
        return self._leaves[point]

    def choice(self, tree: Node, point: Point) -> KernelConfig | None:
        return self.first_allowed(self.leaf(tree, point), point)

    def first_allowed(self, leaf: Leaf, point: Point) -> KernelConfig | None:
        return next((c for c in leaf.candidates if self.allows(c, point)), None)

    def _allows_everywhere(self, candidate: KernelConfig) -> bool:
        known = {**self.categories, **candidate.config}
        folded = specialise(self.section.kernels[candidate.kernel], known, self.section.sizes)
        return folded is not None and not folded.conditions

    def ranking(self, point: Point) -> list[KernelConfig]:
        """The candidates that the search at a point found to work, the best first."""
        trials = self.searches[point]
        usable = list(filter(is_usable, trials))
        usable.sort(key=lambda t: (t.status != "ok", t is not trials[0], not t.finalist, t.costs, t.time_s))
        ranked = dict.fromkeys(map(candidate_of, usable))
        return [candidate for candidate in ranked if candidate not in self.banned]

    def failure_of(self, candidate: KernelConfig) -> Trial | None:
        """The last race that a candidate did not finish."""
        trials = [race.trials[candidate] for race in self._races.values() if candidate in race.trials]
        return next((trial for trial in reversed(trials) if not is_usable(trial)), None)

    def winners_at(self, point: Point) -> list[KernelConfig]:
        """Of each race there."""
        races = [race for (place, *_), race in self._races.items() if place == point]
        return [candidate for race in races for candidate, loss in race.losses.items() if loss == 0]

    def search(self, points: Sequence[Point]) -> Measuring[None]:
        """With finals, and a winner's checks."""
        self.searched_in_full.update(points)
        yield from self._search(points, lambda _: self.tuner.tune, WithFreshInputs)

    def survey(self, points: Sequence[Point], in_part: Container[Point] = ()) -> Measuring[None]:
        """Search only to find candidates. The points `in_part` lie so near to others that those can guide them."""
        yield from self._search(points, lambda point: partial(self.tuner.survey, in_part=point in in_part), dict)

    def _search(
        self,
        points: Sequence[Point],
        measure_at: Callable[[Point], Callable[[Case], list[Trial]]],
        announced: Callable[[Case], Case],
    ) -> Measuring[None]:
        self.searches |= {point: [] for point in points}
        possible = [point for point in points if self.kernels_at(point)]
        yield [announced(self.case(point)) for point in possible]
        for point in possible:
            self.searches[point] = self._measure(point, measure_at(point))

    def race(
        self, entries: Iterable[tuple[Point, Sequence[KernelConfig]]], in_doubt: Container[Point] = ()
    ) -> Measuring[dict[Point, Race]]:
        """Race the allowed candidates at each point. The same ones in the same order are measured only once.

        The points that are `in_doubt` get a second look.
        """
        keys = [(p, tuple(c for c in own if self.allows(c, p)), 1 + (p in in_doubt)) for p, own in entries]
        # The small cases go first, and are raced while the large ones are prepared.
        new = sorted((key for key in keys if key not in self._races and key[1]), key=lambda key: math.prod(key[0]))
        if new:
            yield [self.case(point) for point, *_ in new]
        for key in new:
            self._races[key] = self.race_now(*key)
        return {key[0]: self._races.get(key, Race()) for key in keys}

    def race_now(self, point: Point, candidates: Sequence[KernelConfig], look: int | None = None) -> Race:
        race = partial(self.tuner.race, choices=[(c.kernel, c.config) for c in candidates], look=look)
        if not self.is_outside(point):
            trials = self._measure(point, race)
        else:
            # The user never said that this size is legal, so what fails here neither ends the sweep nor is banned.
            try:
                trials = self._timed(point, race)
            except Error:
                trials = []
        return Race.of(dict(zip(candidates, trials, strict=True)), self.is_timed) if trials else Race(refused=True)

    def unchecked(self, wanted: Mapping[Point, Sequence[KernelConfig]]) -> dict[Point, list[KernelConfig]]:
        """Without the candidates that have passed at a point already."""
        left = {point: [c for c in own if point not in self.passed.get(c, ())] for point, own in wanted.items()}
        return {point: own for point, own in left.items() if own}

    def is_legal(self, point: Point) -> bool:
        """Whether `args` and `reference` take these sizes. If not, no caller can have them either."""
        try:
            self.tuner.vet(self.case(point), [])
        except OutOfMemory:
            raise
        except Error:
            return False
        return True

    def vet(
        self, point: Point, candidates: Sequence[KernelConfig], thoroughly: bool = False
    ) -> dict[KernelConfig, Trial]:
        """Check them without timing them. It bans nothing."""
        trials = self.tuner.vet(self.case(point), [(c.kernel, c.config) for c in candidates], thoroughly)
        self._note_passes(point, trials)
        return dict(zip(candidates, trials, strict=True))

    def kernels_at(self, point: Point) -> frozenset[str]:
        """The kernels of which `where` allows some config there."""
        case, scope = self.case(point), {"device": self.tuner.device}
        return frozenset(
            kernel.name
            for kernel in self.tuner.kernels
            if not kernel.baseline
            and Space(kernel.params, bind_rules(kernel.where, kernel.params, case, kernel.derived, scope)).first()
            is not None
        )

    def _measure(self, point: Point, measure: Callable[[Case], list[Trial]]) -> list[Trial]:
        try:
            trials = self._timed(point, measure)
        except Error as error:
            if self.case(point) in self.tuner.problem.cases:
                raise
            if isinstance(error, Uncheckable):
                return []
            raise type(error)(
                f"{error}\nThe table tried {format_case(self.case(point))}, between the listed sizes. If that is not "
                "a legal case, say so with kd.Axis(..., multiple_of=...) or kd.Axis(..., categorical=True)."
            ) from error
        for trial in trials:
            # Nothing says at which other sizes such a candidate goes wrong, so no range may have it.
            if trial.status in ("wrong", "crashed") and not trial.baseline:
                self.banned.setdefault(candidate_of(trial), trial)
        return [replace(trial, samples_s=[]) for trial in trials]  # most of their size, and of no use to a table

    def _timed(self, point: Point, measure: Callable[[Case], list[Trial]]) -> list[Trial]:
        """Once more if it was inconclusive, since the store keeps nothing of that."""
        for _ in range(2 if len(self.inconclusive) < _MOST_INCONCLUSIVE else 1):
            trials = measure(self.case(point))
            if not (noises := [trial.noise or 0.0 for trial in trials if trial.inconclusive and self.is_timed]):
                break
        else:
            self.inconclusive[point] = max(noises)
        self.measured[point] = None
        self._note_passes(point, trials)
        return trials

    def _note_passes(self, point: Point, trials: Sequence[Trial]) -> None:
        self.slots[point] = self.tuner.slots(self.case(point))
        for trial in filter(is_correct, trials):
            self.passed.setdefault(candidate_of(trial), {})[point] = trial.resources


def with_ahead(job: Measuring[T], later: Sequence[Case]) -> Measuring[T]:
    """While it runs, these cases are prepared too."""
    try:
        while True:
            yield [*later, *next(job)]
    except StopIteration as end:
        result: T = end.value
        return result


def in_lockstep(tuner: Tuner, jobs: Sequence[Measuring[T]]) -> list[T]:
    """Advance the jobs in turns, so that the cases that one needs next are prepared while the others measure."""
    results: dict[int, T] = {}
    waiting: dict[int, list[Case]] = {index: [] for index in range(len(jobs))}  # in the order of their turns
    while waiting:
        tuner.prefetch([case for cases in waiting.values() for case in cases], recurring=True)
        del waiting[index := next(iter(waiting))]
        try:
            waiting[index] = next(jobs[index])
        except StopIteration as end:
            results[index] = end.value
    return [results[index] for index in range(len(jobs))]
