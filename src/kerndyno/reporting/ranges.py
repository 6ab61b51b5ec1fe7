"""The part of a dispatch table that goes with the results."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kerndyno.display.blocks import Chapter, Panel, chapter
from kerndyno.results.ranking import Group
from kerndyno.spec.errors import Error
from kerndyno.spec.trial import Trial
from kerndyno.spec.values import Case
from kerndyno.tables import model
from kerndyno.tables.domain import UNLIMITED
from kerndyno.tables.quantities import Quantity, quantity
from kerndyno.tables.summary import describe_box, describe_group, title_of
from kerndyno.tables.table import Table, contents_of


@dataclass(frozen=True)
class Range:
    """Along one axis, from `low` up to but without `high`. None is no limit."""

    device: str
    low: int | None
    high: int | None
    sizes: str
    choice: str


def matching(table: Table, groups: Sequence[Group]) -> list[model.Section]:
    """A table made on another model of device says nothing about these times."""
    held, firsts = contents_of(table).sections, [group[0] for group in groups]
    measured = dict.fromkeys((trial.problem, trial.device_model) for trial in firsts)
    found = [one for one in held if (one.problem, one.device_model) in measured]
    if not found:
        theirs = ", ".join(dict.fromkeys(f"{one.problem} on {one.device_model}" for one in held))
        ours = ", ".join(f"{problem} on {device_model}" for problem, device_model in measured)
        raise Error(
            f"The table is for {theirs or 'nothing'}, and the results are for {ours or 'nothing'}. "
            "Give a table of the same problem and model of device, or none."
        )
    return found


def ranges_along(tables: Sequence[model.Section], trial: Trial, axis: str) -> list[Range]:
    """The ranges that this trial's case would pass through if `axis` varied."""
    fitting = [one for one in tables if (one.problem, one.device_model) == (trial.problem, trial.device_model)]
    # One model of GPU may be in the table under several APIs, with other kernels.
    fitting = [one for one in fitting if one.backend == trial.device.partition("@")[0].partition(":")[0]]
    table = next((one for one in fitting if one.device == trial.device), fitting[0] if fitting else None)
    if table is None or axis not in table.sizes:
        return []
    ranges = [
        Range(trial.device, *span, describe_box(box), ", else ".join(map(str, leaf.candidates)))
        for group in table.groups
        if group.categories.items() <= trial.case.items()
        for box, leaf in model.leaves(group.tree)
        if (span := _span(box, trial.case, axis))
    ]
    return sorted(ranges, key=lambda one: one.low or 0)  # along its divisor, a ratio's ranges come backwards


def _span(box: model.Box, case: Case, axis: str) -> tuple[int | None, int | None] | None:
    """Where the line along `axis` through this case is inside the box, if anywhere."""
    first, beyond = 0, UNLIMITED
    for text, (low, high) in box.items():
        measured = quantity(text)
        if not all(name == axis or isinstance(case.get(name), int) for name in measured.axes):
            return None
        ends = (low or 0, high or math.inf) if measured.over != axis else (1 - (high or math.inf), 1 - (low or 0))
        rising = partial(_rising, measured, case, axis)
        own_first, own_beyond = (bisect_left(range(UNLIMITED), end, key=rising) for end in ends)
        first, beyond = max(first, own_first), min(beyond, own_beyond)
    return (first or None, beyond if beyond < UNLIMITED else None) if first < beyond else None


def _rising(measured: Quantity, case: Case, axis: str, size: int) -> float:
    """A ratio falls as its divisor grows, so there it is negated."""
    return measured({**case, axis: size}) * (-1 if measured.over == axis else 1)


def dispatch_table(tables: Sequence[model.Section]) -> Chapter:
    return chapter("Dispatch table", [(table, group) for table in tables for group in table.groups], _panel)


def _panel(subject: tuple[model.Section, model.TableGroup]) -> Panel:
    return Panel(title_of(*subject), describe_group(*subject))
