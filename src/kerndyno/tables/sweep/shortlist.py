"""Which of the searched configs get to compete for the ranges of a table."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from kerndyno.tables.model import KernelConfig, Point
from kerndyno.tables.sweep.measurements import GroupSweep, candidate_of
from kerndyno.tables.sweep.points import by_volume, nearby
from kerndyno.tables.sweep.races import Race, is_usable

_BEST_OVERALL = 2
_CLOSE, _MOST_MODELLED = 0.15, 64


def shortlist_of(sweep: GroupSweep) -> list[KernelConfig]:
    """Each size's winner, its fallbacks for the sizes that `where` keeps it from, and the best over several sizes."""
    shortlist: list[KernelConfig] = []
    for point in sweep.searches:
        ranked = sweep.ranking(point)
        shortlist += ranked[:1]
        for other in nearby(point, sweep.steps):
            shortlist += next(([candidate] for candidate in ranked if sweep.allows(candidate, other)), [])
        shortlist += next(([candidate] for candidate in ranked if sweep.allows_everywhere(candidate)), [])
    searched = by_volume(sweep.searches)
    between = [candidate for pair in pairwise(searched) for candidate in _best_over(sweep, pair, 1)]
    return list(dict.fromkeys([*shortlist, *_best_over(sweep, searched, _BEST_OVERALL), *between]))


def runners_up(sweep: GroupSweep, shortlist: Sequence[KernelConfig]) -> list[KernelConfig]:
    """Those that came close at some searched point, the closest first. They may win at a shape near it."""
    least: dict[KernelConfig, float] = {}
    for point in sweep.searches:
        for candidate, loss in _searched(sweep, point).losses.items():
            if loss < _CLOSE and candidate not in shortlist and candidate not in sweep.banned:
                least[candidate] = min(loss, least.get(candidate, loss))
    return sorted(least, key=least.__getitem__)[: max(0, _MOST_MODELLED - len(shortlist))]


def _searched(sweep: GroupSweep, point: Point) -> Race:
    return Race.of({candidate_of(t): t for t in sweep.searches[point] if is_usable(t)}, sweep.is_timed)


def _best_over(sweep: GroupSweep, points: Sequence[Point], count: int) -> list[KernelConfig]:
    """A config that is second at several sizes wins no search, yet may be the one for the sizes between them."""
    merit: Counter[KernelConfig] = Counter()
    for point in points:
        for candidate, loss in _searched(sweep, point).fit_losses.items():
            if candidate not in sweep.banned:
                merit[candidate] += round(1000 * max(1 - loss, 0))
    return [candidate for candidate, _ in merit.most_common(count)]
