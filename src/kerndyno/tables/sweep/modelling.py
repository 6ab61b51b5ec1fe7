"""The losses of a shortlist at any shape, from a model of each candidate's time."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev

import numpy as np

from kerndyno.spec.objectives import Objective
from kerndyno.tables.model import KernelConfig, Node, Point
from kerndyno.tables.sweep.cost_model import CostModel, Matrix
from kerndyno.tables.sweep.features import Feature, features_for
from kerndyno.tables.sweep.fitting import FAILED
from kerndyno.tables.sweep.measurements import GroupSweep
from kerndyno.tables.sweep.races import Race, is_usable

_FEWEST_TIMES, _NEIGHBOURS = 24, 3
_LARGE = 1.0  # a loss that counts no more for being larger


class Models:
    """One for each candidate that was timed at enough points, and failed at none."""

    def __init__(self, sweep: GroupSweep, shortlist: Sequence[KernelConfig], races: Mapping[Point, Race]) -> None:
        self._sweep, self._shortlist, self._models = sweep, shortlist, dict[KernelConfig, CostModel]()
        self._races = races
        self._varying = [axis for axis, sizes in enumerate(zip(*races, strict=True)) if len(set(sizes)) > 1]
        multiprocessors = sweep.tuner.device.limits.get("multiprocessors") or 1
        for candidate in shortlist:
            trials = {point: race.trials[candidate] for point, race in races.items() if candidate in race.trials}
            if len(trials) >= _FEWEST_TIMES and all(map(is_usable, trials.values())):
                values = [one for value in candidate.config.values() for one in np.ravel([value]).tolist()]
                self._models[candidate] = CostModel(
                    self._sizes(list(trials)),
                    np.array([trial.costs[0] for trial in trials.values()]),
                    [value for value in values if type(value) is int and 0 < value <= 4096],
                    multiprocessors,
                )

    def losses(self, points: Sequence[Point]) -> Matrix:
        """As the values of `Losses`. Without any model, every candidate counts as failing."""
        sizes, logs = self._sizes(points), np.full((len(points), len(self._shortlist)), np.inf)
        for column, candidate in enumerate(self._shortlist):
            if candidate in self._models:
                logs[:, column] = self._models[candidate].log_times(sizes)
            if not self._sweep.allows_everywhere(candidate):
                logs[[not self._sweep.allows(candidate, point) for point in points], column] = np.nan
        best = np.where(np.isfinite(logs), logs, FAILED).min(axis=1, keepdims=True)
        losses = np.minimum(logs - best, FAILED)
        for column, candidate in enumerate(self._shortlist if self._models else ()):
            if candidate not in self._models:
                losses[:, column] = np.minimum(losses[:, column], self._worst_nearby(candidate, points))
        return np.asarray(losses)

    def features(self, points: Sequence[Point]) -> list[Feature]:
        """With the counts of tiles that the models have found, in place of all the usual ones."""
        usual = features_for(self._sweep.section.sizes, points, None)
        tiles = dict.fromkeys(model.tiles for model in self._models.values() if len(model.tiles.factors) > 1)
        return [*usual, *map(Feature, tiles)]

    def _worst_nearby(self, candidate: KernelConfig, points: Sequence[Point]) -> Matrix:
        """Its loss in the nearest races. That stands in for a model, as it may be the only one allowed there."""
        known = {point: race.losses[candidate] for point, race in self._races.items() if candidate in race.losses}
        if not known:
            return np.full(len(points), FAILED)
        here, there = (np.log(np.column_stack([*self._sizes(own).values()])) for own in (points, list(known)))
        nearest = np.argsort((there**2).sum(axis=1) - 2 * here @ there.T, axis=1)[:, :_NEIGHBOURS]
        return np.asarray(np.array([*known.values()])[nearest].max(axis=1))

    def _sizes(self, points: Sequence[Point]) -> dict[str, Matrix]:
        names, columns = list(self._sweep.section.sizes), np.maximum(np.array(points, float), 1).T
        return {names[axis]: columns[axis] for axis in self._varying}


def models_beat(
    sweep: GroupSweep,
    shortlist: Sequence[KernelConfig],
    races: Mapping[Point, Race],
    tree: Node,
    unseen: Mapping[Point, Race],
) -> bool:
    """Whether models of the `races` choose clearly better at the `unseen` points than the tree of those races does."""
    if sweep.section.objective != Objective() or not unseen:
        return False
    gains = []
    for (point, race), row in zip(unseen.items(), Models(sweep, shortlist, races).losses(list(unseen)), strict=True):
        choices = sweep.choice(tree, point), shortlist[int(np.nanargmin(row))] if np.nanmin(row) < FAILED else None
        by_tree, by_models = (min(race.losses[choice], _LARGE) if choice else _LARGE for choice in choices)
        gains.append(by_tree - by_models)
    return fmean(gains) > max(sweep.tolerance / 2, pstdev(gains) / math.sqrt(len(gains)))
