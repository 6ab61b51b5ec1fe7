"""`check_table`: measure a table's choices again, against the best that a new search finds."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from kerndyno.execute.selection import DeviceNames
from kerndyno.measuring.timing import Timing
from kerndyno.spec.errors import Error
from kerndyno.spec.objectives import parse_objectives
from kerndyno.spec.problem import Problem
from kerndyno.spec.targets import Targets, load_problems
from kerndyno.study.session import open_tuners
from kerndyno.study.tuner import Tuner
from kerndyno.tables.model import (
    KernelConfig,
    KernelRules,
    Point,
    Score,
    Section,
    TableGroup,
    by_problem,
    closest,
    shipped,
)
from kerndyno.tables.summary import describe_losses
from kerndyno.tables.sweep.fitting import FAILED
from kerndyno.tables.sweep.larger_sizes import failures_above
from kerndyno.tables.sweep.make import (
    chosen_settings,
    empty_section,
    listed_points,
    require_tolerance,
    without_idle_baselines,
)
from kerndyno.tables.sweep.measurements import GroupSweep, Measuring, describe_failure, in_lockstep
from kerndyno.tables.sweep.notes import loss_note, noise_note
from kerndyno.tables.sweep.sanitizing import sanitize_choices, to_sanitize
from kerndyno.tables.sweep.shortlist import shortlist_of
from kerndyno.tables.sweep.validation import validate
from kerndyno.tables.table import Table, contents_of


@dataclass(frozen=True)
class TableCheck:
    """What `check_table` found. `summary()` gives it as text, and `to_dict()` as JSON data.

    Attributes:
        reasons: Why the table is `stale`. There are none if it still holds.
        notes: Its losses now, and changes that did not make it stale.
        inconclusive: Whether noise hid the losses at some sizes.
    """

    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    inconclusive: bool = False

    @property
    def stale(self) -> bool:
        return bool(self.reasons)

    def summary(self) -> str:
        holds = "is still correct, but its times are inconclusive" if self.inconclusive else "still holds"
        verdict = "The table is stale. Make it again." if self.stale else f"The table {holds}."
        return "\n".join([*self.notes, *(f"Stale: {reason}" for reason in self.reasons), verdict])

    def to_dict(self) -> dict[str, Any]:
        return {"format": 1, "stale": self.stale, **asdict(self)}


def check_table(
    table: Table | str | os.PathLike[str],
    problem: Targets | None = None,
    device: DeviceNames = None,
    *,
    tolerance: float | None = None,
    sanitize: bool | None = None,
    **tuning: Any,
) -> TableCheck:
    """Measure a table again, by the objective that it records, and say whether it has gone stale.

    It is stale if a choice fails, is gone, or loses more than it did, or if the problem has gained a case that it
    serves badly. The result has `stale`, `inconclusive`, `reasons`, `notes`, `summary()` and `to_dict()`.

    Args:
        table: A `Table`, or the path of its JSON form.
        problem: A `Problem`, a problem file, a built-in's name, or a list. By default, those that the table names.
        device: A name or a list of names. By default, the table's own devices.
        tolerance: How much more a choice may lose than it did: 0.02 is 2%. By default, the table's own.
        sanitize: As for `make_table`. A choice that a sanitizer fails makes the table stale.
        **tuning: Keywords of `tune`, to replace the recorded ones. A table cannot record a strategy of your own, so
            pass it again, or the default one searches.
    """
    contents = contents_of(table if isinstance(table, Table) else Table.load(table))
    tolerance = contents.tolerance if tolerance is None else tolerance
    require_tolerance(tolerance)
    if not contents.sections:
        raise Error("The table is empty, so there is nothing to check. Its summary says why.")
    if not problem and not contents.targets:
        raise Error("The table does not record where its problems are. Name the problem file too.")
    objective = contents.sections[0].objective
    if parse_objectives(tuning.get("objective") or str(objective)) != (objective,):
        raise Error(f"The table was made for the objective {objective}. Check it with no objective, or make a new one.")
    found, held_by = load_problems(problem or contents.targets), by_problem(contents.sections)
    problems = [_as_it_was_given(one, held_by[one.name][0]) for one in found if one.name in held_by]
    settings = {**tuning, **contents.settings, **chosen_settings(tuning), "fresh": True, "objective": str(objective)}
    try:
        settings["timing"] = Timing(**settings["timing"]) if isinstance(settings.get("timing"), dict) else None
        chosen_settings(settings)
    except TypeError as error:
        raise Error(f"The table's settings are not valid: {error}. Make it again.") from None
    held = ", ".join(f"{section.problem} on {section.device}" for section in contents.sections)
    nothing = Error(f"The table holds {held}, and none of that was found. Check the target and the device.")
    if not problems:
        raise nothing
    devices = device or list(dict.fromkeys(section.device_id for section in contents.sections))
    with open_tuners([*map(without_idle_baselines, problems)], devices, **settings) as tuners:
        pairs = [(tuner, own) for tuner in tuners if (own := _section_for(tuner, contents.sections, bool(device)))]
        # Devices of one model share a tuner, and a table may hold a section for each of them.
        pairs += [
            (tuner, twin)
            for tuner, own in pairs
            for twin in held_by[own.problem]
            if (twin.backend, twin.device_model) == (own.backend, own.device_model) and "@" not in twin.device
            if all(twin is not taken for _, taken in pairs)
        ]
        if not pairs:
            raise nothing
        sanitized = to_sanitize(tuners, sanitize)
        checks = [check_section(tuner, section, tolerance, tuner in sanitized) for tuner, section in pairs]
    missed = [section for section in contents.sections if all(section is not own for _, own in pairs)]
    # What the caller did not ask for is only unchecked. What the table's own targets no longer hold is gone.
    absent = tuple(f"{section.problem} on {section.device} was not found, so it was not checked." for section in missed)
    return _merge([*checks, TableCheck(notes=absent) if problem or device else TableCheck(absent)])


def check_section(tuner: Tuner, section: Section, tolerance: float, sanitize: bool = False) -> TableCheck:
    now, label = empty_section(tuner, section.objective), f"{section.problem} on {section.device}"
    if reasons := tuple(f"{label}: {change}." for change in _breaking_changes(section, now)):
        return TableCheck(reasons)
    facts = {"source_hash": "source hash", "device_model": "device", "driver": "driver"}
    notes = [
        f"{label}: the {word} was {getattr(section, key)} and is {getattr(now, key)}."
        for key, word in facts.items()
        if getattr(section, key) != getattr(now, key)
    ]
    listed = listed_points(tuner.problem, now)
    jobs = [
        _check_absence(GroupSweep(tuner, now, categories, tolerance), points[0])
        for categories, points in listed
        if all(group.categories != categories for group in section.groups)
    ]
    groups = {GroupSweep(tuner, now, group.categories, tolerance): group for group in section.groups}
    for sweep, group in groups.items():
        points = [point for categories, points in listed if categories == group.categories for point in points]
        jobs.append(_check_group(sweep, group, points))
    checks = in_lockstep(tuner, jobs)
    failures, not_run = sanitize_choices(groups if sanitize else {})
    faults = tuple(f"{describe_failure(trial)}." for trial in failures.values())
    return _merge([TableCheck(notes=tuple(notes)), *checks, TableCheck(faults, tuple(not_run))])


def _merge(checks: Sequence[TableCheck]) -> TableCheck:
    reasons, notes = (r for check in checks for r in check.reasons), (n for check in checks for n in check.notes)
    return TableCheck(tuple(reasons), tuple(notes), any(check.inconclusive for check in checks))


def _as_it_was_given(problem: Problem, section: Section) -> Problem:
    axes = {name: values for name, values in section.given.items() if name in problem.axes}
    return problem.with_axes(**axes) if axes and not problem._changed_axes else problem


def _section_for(tuner: Tuner, sections: Sequence[Section], any_device: bool) -> Section | None:
    own = by_problem(sections).get(tuner.problem.name, [])
    only = own[0] if any_device and len(own) == 1 else None
    name, model = tuner.device.id, tuner.device.model
    return closest([s for s in own if s.device_model == model or name in (s.device, s.device_id)], name, model) or only


def _breaking_changes(then: Section, now: Section) -> Iterator[str]:
    """Changes to the problem after which the table is stale whatever the times are."""

    def texts(rules: KernelRules) -> object:
        return {rule.text for rule in rules.where}, {name: value.text for name, value in rules.derived.items()}

    if set(then.axes) != set(now.axes) or list(then.sizes.items()) != list(now.sizes.items()):
        yield "the axes have changed"
    choices = dict.fromkeys(candidate for group in then.groups for candidate in shipped(group.tree))
    for kernel in dict.fromkeys(candidate.kernel for candidate in choices):
        if kernel not in now.kernels:
            yield f"the kernel {kernel} is gone"
        elif texts(then.kernels[kernel]) != texts(now.kernels[kernel]):
            yield f"`where` or `derived` of {kernel} has changed"
    for candidate in choices:
        if rules := now.kernels.get(candidate.kernel):
            config = candidate.config
            if config.keys() != rules.params.keys() or any(config[name] not in rules.params[name] for name in config):
                yield f"{candidate} is no longer a config"


def _check_absence(sweep: GroupSweep, point: Point) -> Measuring[TableCheck]:
    yield from sweep.search([point])
    absent = (f"{sweep.label()} is not in the table.",)
    return TableCheck(absent) if sweep.ranking(point) else TableCheck(notes=absent)


def _check_group(sweep: GroupSweep, group: TableGroup, listed: list[Point]) -> Measuring[TableCheck]:
    """At the sizes that it was made with, and at any that the problem has listed since."""
    swept = [score.point for score in group.swept]
    added = [point for point in listed if point not in swept]
    yield from sweep.search([*swept, *added])
    choices = shipped(group.tree)
    shortlist = list(dict.fromkeys([*choices, *shortlist_of(sweep)]))
    recorded = (*group.swept, *group.unseen, *(Score(point, 0.0) for point in added if sweep.ranking(point)))
    yield [sweep.case(score.point) for score in recorded]
    findings = [_check_point(sweep, group, shortlist, score) for score in recorded]
    if (checked := sweep.section.checked(group)) and not any(candidate in sweep.banned for candidate in choices):
        yield from validate(sweep, group.tree, checked)
    reasons = [describe_failure(sweep.banned[candidate]) + "." for candidate in choices if candidate in sweep.banned]
    reasons += [reason for _, reason in findings if reason]
    if group.checked and group.served and not reasons:
        reasons += yield from failures_above(sweep, group.tree, group.checked, group.served)
    scores = [score for score, _ in findings if score]
    noisy = noise_note(sweep, scores)
    notes = [f"{sweep.label()}: {describe_losses(scores, 'measured')}."] if scores else []
    notes += noisy if reasons else [*noisy, *loss_note(sweep, group, scores)]
    return TableCheck(tuple(dict.fromkeys(reasons)), tuple(notes), bool(noisy))


def _check_point(
    sweep: GroupSweep, group: TableGroup, shortlist: list[KernelConfig], then: Score
) -> tuple[Score | None, str | None]:
    """The loss at one size, and the reason if that makes the table stale. One slow race may be bad luck."""
    choice, least = sweep.choice(group.tree, then.point), math.inf
    if choice is None or then.point not in sweep.section.served(group):
        return None, f"there is no choice for {sweep.label(then.point)}."
    before = then.loss if then.noise is None else 0.0
    allowed = [candidate for candidate in shortlist if sweep.allows(candidate, then.point)]
    for rivals in (allowed, allowed[::-1]):
        race = sweep.race_now(then.point, rivals)
        if race.refused:
            return None, None
        losses = race.losses
        if losses[choice] == FAILED:
            return None, describe_failure(race.trials[choice]) + "."
        # A rival that is wrong elsewhere could not replace the choice.
        best = min((c for c in rivals if c == choice or c not in sweep.banned), key=losses.__getitem__)
        least = min(least, math.expm1(losses[choice] - losses[best]))
        if race.inconclusive or sweep.large_loss < least <= race.noise:
            return Score(then.point, least, race.noise), None
        if least <= before + sweep.tolerance + race.noise:
            return Score(then.point, least), None
    return Score(
        then.point, least
    ), f"for {sweep.label(then.point)}, {choice} is {least:.0%} {sweep.section.worse} than {best}."
