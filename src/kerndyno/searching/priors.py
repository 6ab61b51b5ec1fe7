"""What earlier searches say of a space: the same kernel on other cases and devices, or before an edit."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from kerndyno.searching.groups import Point
from kerndyno.searching.model import Features, Matrix, predict
from kerndyno.searching.space import Space

# An earlier search: each config with its cost, or None where it failed.
Run = Sequence[tuple[Mapping[str, Any], float | None]]

MOST_PRIORS = 4
_LEADERS, _MODELLED = 200, 320
# Merits fall with the logarithm of the rank, from about this rank on.
_LEVEL_RANKS = 50
_SMOOTH = 0.2
# A prior foretells this search if, over so many shared configs, most ratios of the costs are this near their median.
_FEWEST_SHARED, _CLOSE, _FEWEST_TRIED = 12, 0.05, 60


class Prior:
    """Configs go by the parameters that they share with the space. One that a config lacks has its first value."""

    def __init__(self, space: Space, features: Features, run: Run) -> None:
        self._features, self.costs = features, dict[Point, float]()
        indices = [{value: at for at, value in enumerate(values)} for values in space.params.values()]
        for config, cost in run:
            point = tuple(
                own.get(config[name], -1) if name in config else 0
                for name, own in zip(space.params, indices, strict=True)
            )
            if -1 not in point and not config.keys().isdisjoint(space.params):
                known = math.inf if cost is None or math.isnan(cost) else cost
                self.costs[point] = min(known, self.costs.get(point, math.inf))
        self._ranked = sorted(self.costs, key=lambda point: (self.costs[point], point))
        self.leaders = [
            point for point in self._ranked[:_LEADERS] if self.costs[point] < math.inf and space.allows(point)
        ]

    def merits(self, points: Sequence[Point]) -> Matrix:
        """From 1 for its best down to 0. Where it has no trial, its others tell."""
        merits = np.array([self._merits.get(point, np.nan) for point in points])
        if (unknown := np.flatnonzero(np.isnan(merits))).size:
            half = _MODELLED // 2
            known = [*self._ranked[:half], *self._ranked[half :: len(self._ranked) // half + 1]]
            found = predict(
                self._features(known), self.merits(known), self._features([points[at] for at in unknown.tolist()])
            )
            merits[unknown] = np.clip(found, 0, 1)
        return merits

    @cached_property
    def is_smooth(self) -> bool:
        """Whether half of its trials tell something of the other half. Too few to say count as smooth."""
        sample = self._ranked[:: len(self._ranked) // (2 * _MODELLED) + 1]
        if len(sample) < _FEWEST_TRIED or len({self.costs[point] for point in sample}) < 2:
            return True
        ranks = np.linspace(1, 0, len(sample))
        told = predict(self._features(sample[::2]), ranks[::2], self._features(sample[1::2]))
        return bool(np.corrcoef(told, ranks[1::2])[0, 1] > _SMOOTH)

    def foretells(self, costs: Mapping[Point, float]) -> bool:
        """Whether these costs are its own but for a factor, so that what it ruled out stays ruled out."""
        pairs = [(cost, self.costs[point]) for point, cost in costs.items() if point in self.costs]
        ratios = np.array([one / other for one, other in pairs if 0 < one * other < math.inf])
        if len(self.costs) < _FEWEST_TRIED or len(ratios) < _FEWEST_SHARED or self.leaders[0] not in costs:
            return False
        return bool(np.sum(np.abs(ratios / np.median(ratios) - 1) < _CLOSE) >= 0.9 * len(pairs))

    @cached_property
    def _merits(self) -> dict[Point, float]:
        costs = np.array([self.costs[point] for point in self._ranked])
        logs = np.log(np.searchsorted(costs, costs) + _LEVEL_RANKS)
        merits = np.where(costs < np.inf, 1 - (logs - logs[0]) / (np.log(len(costs) + _LEVEL_RANKS) - logs[0]), 0)
        return dict(zip(self._ranked, merits.tolist(), strict=True))


def priors_for(space: Space, features: Features, runs: Iterable[Run]) -> list[Prior]:
    """The first few that have a right config in this space."""
    found = (Prior(space, features, run) for run in runs)
    return [*islice((prior for prior in found if prior.leaders), MOST_PRIORS)]
