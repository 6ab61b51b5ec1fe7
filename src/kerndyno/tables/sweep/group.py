"""The sweep of one group: search the sizes, fit ranges, test them on unseen sizes, and start again if one fails."""

import math
from collections.abc import Hashable
from dataclasses import replace
from statistics import fmean

from kerndyno.tables.domain import Domain
from kerndyno.tables.model import KernelConfig, Node, Point, Score, TableGroup, shipped, trimmed
from kerndyno.tables.sweep.fitting import FAILED
from kerndyno.tables.sweep.larger_sizes import extend_upwards, first_large_case
from kerndyno.tables.sweep.measurements import GroupSweep, Measuring, candidate_of, describe_failure, with_ahead
from kerndyno.tables.sweep.modelled_ranges import ModelledRanges
from kerndyno.tables.sweep.notes import failure_at, loss_note, noise_note, omission_notes
from kerndyno.tables.sweep.points import (
    by_volume,
    dense_points,
    further_points,
    inner_points,
    searched_inside,
    swept_points,
    unseen_points,
)
from kerndyno.tables.sweep.races import Race
from kerndyno.tables.sweep.ranges import Ranges
from kerndyno.tables.sweep.shortlist import shortlist_of
from kerndyno.tables.sweep.validation import extend_downwards, validate

# The group, its notes, and a message for each listed size that has no valid config.
Swept = tuple[TableGroup | None, list[str], list[str]]


def sweep_group(sweep: GroupSweep, listed: list[Point], seed: int) -> Measuring[Swept]:
    sweep.listed, sweep.listed_points = Domain.around(listed, sweep.section.sizes), listed
    between = set(swept := swept_points(listed, sweep.steps)).difference(listed)
    swept = by_volume([*swept, *_other_kernel_sets(sweep, swept, seed)])
    sweep.tuner.compile_ahead(sweep.case(swept[0]))
    yield from sweep.survey([*swept, *searched_inside(swept, sweep.steps, seed)], in_part=between)
    trials = [trial for point in swept for trial in sweep.searches[point] if not trial.baseline]
    if trials and all(trial.status == "unsupported" for trial in trials):
        return None, [f"{sweep.label()} is left out: {describe_failure(trials[0])}."], []
    group, settled = None, False
    # Each attempt that does not settle has banned a candidate or searched one more of a few sizes, so this ends.
    while not settled and (shortlist := shortlist_of(sweep)):
        group, settled = yield from _attempt(sweep, shortlist, swept, seed)
    if not (group and group.checked):
        return None, omission_notes(sweep, None), [failure_at(sweep, point) for point in listed]
    later = first_large_case(sweep, group.tree, group.checked)
    checked = yield from with_ahead(extend_downwards(sweep, group.tree, group.checked), later)
    served, ends = yield from extend_upwards(sweep, group.tree, checked)
    group = replace(group, tree=trimmed(group.tree, served), checked=checked, served=served)
    scores, working = (*group.swept, *group.unseen), {score.point for score in group.swept}
    notes = [*noise_note(sweep, scores), *loss_note(sweep, group, scores), *omission_notes(sweep, group), *ends]
    return group, notes, [failure_at(sweep, point) for point in listed if point not in working]


def _other_kernel_sets(sweep: GroupSweep, swept: list[Point], seed: int) -> list[Point]:
    """A point for each set of kernels that `where` lets compete only between the swept sizes."""
    if len(sweep.section.kernels) < 2 or not any(rules.where for rules in sweep.section.kernels.values()):
        return []
    met = {frozenset(), *map(sweep.kernels_at, swept)}
    places: dict[frozenset[str], list[Point]] = {}
    for point in dense_points(swept, sweep.steps, seed):
        places.setdefault(sweep.kernels_at(point), []).append(point)
    return [points[len(points) // 2] for kernels, points in places.items() if kernels not in met]


def _attempt(
    sweep: GroupSweep, shortlist: list[KernelConfig], swept: list[Point], seed: int
) -> Measuring[tuple[TableGroup | None, bool]]:
    def any_banned(candidates: list[KernelConfig]) -> bool:
        return any(candidate in sweep.banned for candidate in candidates)

    # The sizes that caught a candidate before go first: they are the likeliest to catch its replacement.
    yield from sweep.race((point, shortlist) for point in sweep.searches if point not in swept)
    if any_banned(shortlist):
        return None, False
    fitted = [*swept, *inner_points(swept, sweep.steps, seed), *sweep.beside_spikes]
    ranges = Ranges(sweep, shortlist, (yield from sweep.race((point, shortlist) for point in fitted)))
    batches = further_points(swept, sweep.steps, seed)
    if ranges.points and not ranges.has_banned and (yield from ranges.add_points(batches)):
        yield from (ranges := ModelledRanges(ranges, swept, seed)).add_points(batches)
        shortlist = ranges.shortlist
    elif ranges.points and not ranges.has_banned:
        yield from ranges.refine()
    if any_banned(shortlist) or not ranges.points:
        return None, not any_banned(shortlist)
    if hidden := _unsearched_ends(sweep, ranges.beside_spikes()):
        # The search at a spike may have passed over the best config for the sizes around it.
        sweep.beside_spikes += hidden
        yield from sweep.survey(hidden)
        return None, False
    tree = ranges.tree()
    working = [point for point in ranges.points if point in swept]

    def range_and_choice(point: Point) -> Hashable:
        is_one_of_many = isinstance(ranges, ModelledRanges)
        return (choice := sweep.choice(tree, point)) and (is_one_of_many or id(sweep.leaf(tree, point)), choice)

    points = unseen_points(working, ranges.points, sweep.steps, range_and_choice, seed)
    races = yield from sweep.race((point, shortlist) for point in points)
    tests = {point: race for point, race in races.items() if not race.refused}
    # A timeout or a device's limit bans a candidate only where the table would lead to it.
    for point, race in ({point: ranges.races[point] for point in ranges.points} | tests).items():
        choice = sweep.choice(tree, point)
        if choice and race.losses.get(choice) == FAILED and (trial := sweep.failure_of(choice)):
            sweep.banned.setdefault(choice, trial)
    banned = [candidate for candidate in shipped(tree) if candidate in sweep.banned]
    bad = [p for p in tests if not sweep.choice(tree, p) or FAILED in map(tests[p].losses.get, banned)]
    unsearched = [point for point in bad if point not in sweep.searches]
    if unsearched or banned:
        yield from sweep.search(unsearched[:1])
        return None, False
    group = yield from _scored(sweep, tree, ranges, working, tests)
    # The fitted points within the listed sizes, but for those at which the table would lead to a failure.
    failing = {point for point in ranges.races.keys() - ranges.points if sweep.choice(tree, point)}
    if not (checked := [point for point in ranges.races if point not in failing and not sweep.is_outside(point)]):
        return None, True
    domain = Domain.around(checked, sweep.section.sizes)
    if (caught := (yield from validate(sweep, tree, domain))) is not None and caught not in sweep.searched_in_full:
        yield from sweep.search([caught])  # which catches the other configs with this fault all at once
        if not sweep.ranking(caught):  # any tree would lead to one of them there
            sweep.banned = {candidate_of(t): t for t in sweep.searches[caught] if not t.baseline} | sweep.banned
    return (None, False) if any_banned(shipped(tree)) else (replace(group, checked=domain), True)


def _unsearched_ends(sweep: GroupSweep, points: list[Point]) -> list[Point]:
    """One point for each end of an axis, which is told by having a size that was never searched on that axis."""
    kept: list[Point] = []
    for point in points:
        if any(all(size != other[axis] for other in (*sweep.searches, *kept)) for axis, size in enumerate(point)):
            kept.append(point)
    return kept


def _scored(
    sweep: GroupSweep, tree: Node, ranges: Ranges, swept: list[Point], tests: dict[Point, Race]
) -> Measuring[TableGroup]:
    races = {point: ranges.races[point] for point in swept} | tests
    choices = {point: choice for point in races if (choice := sweep.choice(tree, point))}

    def loss(point: Point) -> float:
        return races[point].losses[choices[point]]

    def is_large(point: Point) -> bool:
        return loss(point) > math.log1p(sweep.large_loss)

    # No size is blamed for one race. In the opposite order it is another race to the store.
    large = list(filter(is_large, choices))
    again = yield from sweep.race(((point, ranges.shortlist[::-1]) for point in large), in_doubt=large)
    for point, race in again.items():
        if race.losses.get(choices[point], FAILED) < FAILED:
            races[point] = races[point].confirmed_by(race)

    def is_noisy(point: Point) -> bool:
        return races[point].inconclusive or (is_large(point) and loss(point) <= math.log1p(races[point].noise))

    def score(point: Point) -> Score:
        noise = round(races[point].noise, 4) if is_noisy(point) else None
        return Score(point, round(math.expm1(loss(point)), 4), noise)

    steady = [c for c in ranges.shortlist if all(races[point].losses.get(c, FAILED) < FAILED for point in choices)]
    # Like the table, it is picked without the races at the unseen sizes.
    single = min(steady, key=lambda c: sum(races[p].fit_losses[c] for p in swept if p in choices), default=None)
    clear = [point for point in choices if not is_noisy(point)]
    judged = [point for point in clear if point in tests] or clear or list(choices)
    gain = None if single is None else round(math.exp(fmean(races[p].losses[single] - loss(p) for p in judged)), 4)
    scores = [tuple(score(point) for point in points if point in choices) for points in (swept, tests)]
    return TableGroup(sweep.categories, tree, scores[0], scores[1], single, gain)
