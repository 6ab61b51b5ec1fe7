"""The strategy that learns: Bayesian optimisation over random points and the neighbours of the leaders."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from kerndyno.searching.groups import Point, in_order_of_size
from kerndyno.searching.model import Features, choose
from kerndyno.searching.priors import Prior, priors_for
from kerndyno.searching.protocol import Search
from kerndyno.spec.values import Config

# Small batches learn more from each trial, and large ones compile in parallel. They grow by a share of the trials.
_FIRST_BATCH, _BATCH, _LARGEST_BATCH = 4, 8, 32
# A search that may stop does so after this many trials without a gain, or sooner if a prior foretells its costs.
_GAIN, _PATIENCE, _FORETOLD_PATIENCE = 0.01, 160, 16
# The first configs are the roundest of so many random ones each.
_DRAWN, _ROUNDNESS = 100, 6.0
_PER_DEVICE = 2  # with more, a search learns less from the same budget
_LEADERS = 8
_RANDOM_CANDIDATES = 1000
_PAIR_MOVES = 300
# These three bound the cost of a batch, however long the search and however rare valid points are.
_REMEMBERED = 320
_RESERVE = 8000
_SAMPLING_WORK = 60_000
_MOVES = 32  # values tried for one parameter; a longer list is sampled
_thread_pools = cache(ThreadpoolController)


class _Neighbours:
    """Proposes points that differ from a given one in one or two parameters, with no regard to the rules."""

    def __init__(self, params: Sequence[Sequence[Any]], rng: random.Random) -> None:
        self._rng = rng
        self._varying = [at for at, values in enumerate(params) if len(values) > 1]
        self._ordered = [in_order_of_size(values, range(len(values))) for values in params]
        self._ranks = [sorted(range(len(indices)), key=indices.__getitem__) for indices in self._ordered]
        # They are too rare in a long list to be met by chance, and hardware favours them.
        self._powers_of_two = [
            [index for index, value in enumerate(values) if type(value) is int and value.bit_count() == 1]
            for values in params
        ]

    def one_away(self, point: Point) -> Iterator[Point]:
        for at in self._varying:
            indices = self._ordered[at]
            if len(indices) > _MOVES:
                indices = [*self._powers_of_two[at][:_MOVES], *(self._move(point, at) for _ in range(_MOVES))]
            yield from ((*point[:at], index, *point[at + 1 :]) for index in indices)

    def two_away(self, point: Point, count: int) -> Iterator[Point]:
        for _ in range(count if len(self._varying) > 1 else 0):
            moved = list(point)
            for at in self._rng.sample(self._varying, 2):
                moved[at] = self._move(point, at)
            yield tuple(moved)

    def _move(self, point: Point, at: int) -> int:
        """Another value of one parameter: any in a short list, and in a long one near as often as far."""
        indices, rank = self._ordered[at], self._ranks[at][point[at]]
        if len(indices) <= _MOVES:
            return indices[rank - self._rng.randrange(1, len(indices))]
        step = self._rng.choice((-1, 1)) * int(len(indices) ** self._rng.random())
        return indices[min(max(rank + step, 0), len(indices) - 1)]


class Learner:
    """Its choices do not depend on the budget, so a longer search begins with the configs of a shorter one."""

    def __init__(self, search: Search) -> None:
        self._search, self._space, self._rng = search, search.space, search.rng()
        self._sampler = self._space.sample(self._rng)
        self._gained_at, self._to_beat = 0, math.inf
        self._asked: set[Point] = set()
        self._told: dict[Point, float] = {}
        self._costs: dict[Point, float] = {}
        self._reserve: list[Point] = []

    def ask(self, width: int = 1) -> list[Config]:
        self._remember()
        asked, patience = len(self._asked), self._patience()
        if (left := self._search.budget - asked) <= 0 or asked - self._gained_at >= patience:
            return []
        size = max(min(asked // 16, _LARGEST_BATCH), min(asked // 8, _BATCH), _FIRST_BATCH, _PER_DEVICE * width)
        batch = [] if asked else self._search.first_points()
        # The model's sums are small. More threads would wait for cores that compile, and spin on while a kernel runs.
        with _thread_pools().limit(limits=1, user_api="blas"):
            if len(set(self._costs.values())) > 1 or (self._priors and not self._costs):
                batch += self._most_promising(self._filled(self._candidates(), size), size)
            else:  # nothing to learn from yet
                batch += self._roundest(max(size, _BATCH) - len(batch), batch)
        doubtful = [] if asked else [prior.leaders[0] for prior in self._all_priors if not prior.is_smooth]
        batch = [*dict.fromkeys([*doubtful, *batch])][:left]
        self._asked.update(batch)
        return [self._space.config(point) for point in batch]

    def tell(self, config: Config, cost: float | None) -> None:
        if (point := self._space.point(config)) is not None:
            self._told[point] = math.inf if cost is None or math.isnan(cost) else cost

    @cached_property
    def _features(self) -> Features:
        return Features(list(self._space.params.values()))

    @cached_property
    def _neighbours(self) -> _Neighbours:
        return _Neighbours(list(self._space.params.values()), self._rng)

    @cached_property
    def _all_priors(self) -> list[Prior]:
        return priors_for(self._space, self._features, self._search.priors)

    @property
    def _priors(self) -> list[Prior]:
        """One that looks like noise is followed only while its best config is the best here too."""
        best = min(self._costs.values(), default=None)
        return [one for one in self._all_priors if one.is_smooth or self._costs.get(one.leaders[0], math.nan) == best]

    def _patience(self) -> float:
        if not self._search.may_stop or self._to_beat == math.inf:
            return math.inf
        return _FORETOLD_PATIENCE if any(prior.foretells(self._costs) for prior in self._priors) else _PATIENCE

    def _roundest(self, count: int, taken: Sequence[Point]) -> list[Point]:
        drawn = self._filled(self._random_candidates()[: _DRAWN * max(count, 0)], count + len(taken))
        scores = {
            point: _ROUNDNESS * powers - math.log(self._rng.expovariate(1))
            for point, powers in zip(drawn, self._features.powers_of_two(drawn), strict=True)
            if point not in taken
        }
        return sorted(scores, key=scores.__getitem__, reverse=True)[: max(count, 0)]

    def _remember(self) -> None:
        """Take in the last batch, in an order of our own. Past the limit, keep the best and a sample of the rest."""
        self._costs.update(sorted(self._told.items()))
        self._told.clear()
        if (best := min(self._costs.values(), default=math.inf)) < self._to_beat:
            self._gained_at, self._to_beat = len(self._asked), best - _GAIN * abs(best)
        if len(self._costs) > _REMEMBERED:
            ranked, half = sorted(self._costs, key=self._costs.__getitem__), _REMEMBERED // 2
            self._costs = {point: self._costs[point] for point in ranked[:half] + self._rng.sample(ranked[half:], half)}

    def _filled(self, points: Sequence[Point], size: int) -> list[Point]:
        """`points`, and random ones to make at least `size` if the space has that many left."""
        filled = list(points)
        while len(filled) < size and (point := next(self._sampler, None)) is not None:
            if point not in self._asked and point not in filled:
                filled.append(point)
                self._reserve.append(point)
        return filled

    def _random_candidates(self) -> list[Point]:
        fresh = self._sampler.take(min(_RANDOM_CANDIDATES, _RESERVE - len(self._reserve)), _SAMPLING_WORK)
        self._reserve = [point for point in self._reserve + fresh if point not in self._asked]
        return self._rng.sample(self._reserve, min(_RANDOM_CANDIDATES, len(self._reserve)))

    def _candidates(self) -> list[Point]:
        leaders = sorted(self._costs, key=self._costs.__getitem__)[:_LEADERS]
        near = chain(
            *(prior.leaders for prior in self._priors),
            *(self._neighbours.one_away(leader) for leader in leaders),
            *(self._neighbours.two_away(leader, _PAIR_MOVES) for leader in leaders[:2]),
        )
        valid = [point for point in dict.fromkeys(near) if point not in self._asked and self._space.allows(point)]
        return list(dict.fromkeys(valid + self._random_candidates()))

    def _most_promising(self, candidates: list[Point], size: int) -> list[Point]:
        if not candidates:
            return []
        points, costs = [*self._costs, *candidates], np.array(list(self._costs.values()), dtype=float)
        priors = np.array([prior.merits(points) for prior in self._priors]).reshape(-1, len(points)).T
        rng = np.random.default_rng(self._rng.getrandbits(64))
        return [
            candidates[row] for row in choose(self._features(points), priors, costs, min(size, len(candidates)), rng)
        ]
