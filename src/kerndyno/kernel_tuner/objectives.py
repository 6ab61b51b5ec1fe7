"""A script's `metrics` and objectives: what each result gains, and which results are the best."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from kerndyno.kernel_tuner.errors import BadArgument, mapping, require, strings
from kerndyno.kernel_tuner.expressions import evaluate
from kerndyno.kernel_tuner.util import Result, get_best_config

_MINIMISED = ("time", "energy", "cost", "loss")
_MAXIMISED = ("fitness", "GFLOP/s", "TFLOP/s", "GB/s", "TB/s", "GFLOPS/W", "TFLOPS/W", "GFLOP/J", "TFLOP/J")


class Objectives:
    """`higher_is_better` has an entry for each objective."""

    def __init__(self, metrics: Any, objective: Any, higher: Any, objectives: Any) -> None:
        self.metrics = mapping(metrics, "metrics")
        for name, metric in self.metrics.items():
            require(isinstance(metric, str) or callable(metric), f"metrics[{name!r}]", metric, "a string or a function")
        if objectives and (objective is not None or higher is not None):
            raise BadArgument("objectives= cannot go with objective= or objective_higher_is_better=. Keep one of them.")
        self.higher_is_better = mapping(objectives, "objectives") or _directions(objective or "time", higher)

    def require_known(self, measured: Collection[str]) -> None:
        for name in self.higher_is_better:
            require(name in measured or name in self.metrics, "The objective", name, "'time', or one of the metrics")

    def add_metrics(self, result: Result) -> None:
        for name, metric in {} if "__error__" in result else self.metrics.items():
            result[name] = evaluate(metric, result, f"The metric {name!r},")

    def costs(self, result: Result) -> list[float]:
        """Less is better."""
        if "__error__" in result:
            return [math.inf] * len(self.higher_is_better)
        for name in self.higher_is_better:
            value = result.get(name)
            require(isinstance(value, int | float | np.number), f"The objective {name!r}", value, "a number")
        return [float(result[name]) * (-1 if higher else 1) for name, higher in self.higher_is_better.items()]

    def best(self, results: Sequence[Result]) -> list[Result]:
        """With several objectives, the Pareto front, whose results are marked as `optimal`."""
        if len(self.higher_is_better) == 1:
            return [get_best_config(results, *next(iter(self.higher_is_better.items())))]
        costs = np.array([self.costs(result) for result in results])
        beaten = (((costs <= own).all(axis=1) & (costs < own).any(axis=1)).any() for own in costs)
        front = [one for one, lost in zip(results, beaten, strict=True) if not lost and "__error__" not in one]
        for result in front:
            result["optimal"] = True
        return front


def _directions(objective: Any, higher: Any) -> dict[str, Any]:
    names = strings([objective] if isinstance(objective, str) else objective, "objective")
    if higher is None:
        if unknown := [name for name in names if name not in (*_MINIMISED, *_MAXIMISED)]:
            raise BadArgument(f"Please specify objective_higher_is_better for objective {unknown[0]}.")
        higher = [name in _MAXIMISED for name in names]
    listed = list(higher) if isinstance(higher, list | tuple) else [higher]
    fits = len(listed) == len(names) and all(value in (True, False) for value in listed)
    require(fits, "objective_higher_is_better", higher, "True or False for each objective")
    return dict(zip(names, listed, strict=True))
