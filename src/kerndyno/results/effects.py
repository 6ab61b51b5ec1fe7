"""What a sweep shows of its parameters: which of them matter, and whether the winner is at the edge of a range."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from kerndyno.display.text import by
from kerndyno.results.ranking import Group, can_win
from kerndyno.spec.trial import Trial

# Of two values, each is at an edge.
_LEAST_VALUES, _LEAST_GAIN = 3, 0.05


@dataclass(frozen=True)
class Effect:
    """`explained` is its share of the variance of log time. `costs` say how far behind each value's best config is."""

    name: str
    explained: float | None
    costs: dict[Any, float]


@dataclass(frozen=True)
class Edge:
    """The winner's `value` is the largest or smallest that was tried. The next takes `cost` more time at best."""

    name: str
    value: float
    is_largest: bool
    next_value: float
    cost: float

    @property
    def beyond(self) -> str:
        return "larger" if self.is_largest else "smaller"

    def __str__(self) -> str:
        return f"The winner has the {'largest' if self.is_largest else 'smallest'} {self.name} that was tried"


def effects(ranked: Sequence[Trial]) -> list[Effect]:
    """Of the parameters that vary in one kernel's timed trials. The one that matters most comes first."""
    found = []
    for name in dict.fromkeys(name for trial in ranked for name in trial.config):
        values = by(ranked, lambda trial: trial.config.get(name))  # noqa: B023
        if len(values) > 1:
            costs = {value: _time_s(own[0]) / _time_s(ranked[0]) - 1 for value, own in values.items()}
            found.append(
                Effect(name, _explained([[math.log(_time_s(t)) for t in own] for own in values.values()]), costs)
            )
    return sorted(found, key=lambda effect: (-(effect.explained or 0), -max(effect.costs.values())))


def edges(group: Group) -> Iterator[Edge]:
    """Where the winner was still gaining as a range ended. A value that failed counts as tried."""
    best = group[0]
    if not can_win(best) or not best.time_s or best.objectives or best.inconclusive:
        return
    own = [trial for trial in group if trial.kernel == best.kernel]
    for name, value in best.config.items():
        tried = {trial.config.get(name) for trial in own}
        if len(tried) < _LEAST_VALUES or not all(type(one) in (int, float) for one in tried):
            continue
        order: list[Any] = sorted(tried, key=lambda one: one or 0)
        # Nothing lies below a count of 1.
        if value != order[-1] and (value != order[0] or value in (0, 1)):
            continue
        inner = order[-2] if value == order[-1] else order[1]
        times_s = [trial.time_s for trial in own if trial.time_s and trial.config.get(name) == inner]
        if times_s and (cost := min(times_s) / best.time_s - 1) > max(_LEAST_GAIN, best.noise or 0):
            yield Edge(name, value, value == order[-1], inner, cost)


def _explained(levels: Sequence[Sequence[float]]) -> float | None:
    """Kelley's epsilon squared, which gives a parameter no credit for having many values. It needs repeats."""
    every = [value for level in levels for value in level]
    if len(every) == len(levels):
        return None
    total, within = _squares(every) / (len(every) - 1), sum(map(_squares, levels)) / (len(every) - len(levels))
    return max(0.0, 1 - within / total) if total > 1e-18 else 0.0


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _time_s(trial: Trial) -> float:
    return trial.time_s or 0
