"""A table as people read it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from kerndyno.display.blocks import Block, Heading, Paragraph, grid, notes
from kerndyno.display.text import count, times
from kerndyno.spec.objectives import Objective
from kerndyno.spec.values import format_case, format_value
from kerndyno.tables.document import Contents
from kerndyno.tables.domain import Domain
from kerndyno.tables.model import Box, Leaf, Node, Score, Section, TableGroup


def summarise(contents: Contents) -> Iterator[Block]:
    for section in contents.sections:
        for group in section.groups:
            yield from (Heading(title_of(section, group)), *describe_group(section, group))
    yield from (*notes(contents.notes), *(Paragraph(f"Failed: {failure}", "bad") for failure in contents.failures))


def title_of(section: Section, group: TableGroup) -> str:
    work = f"{section.problem} {format_case(group.categories)}".rstrip()
    return f"{work} on {section.device} ({section.device_model})"


def worst_of(scores: Sequence[Score]) -> Score | None:
    return max((score for score in scores if score.noise is None), key=lambda score: score.loss, default=None)


def describe_losses(scores: Sequence[Score], kind: str, others: Sequence[Score] = ()) -> str:
    """The mean of `scores`, and the worst of all. Those that were lost in noise count for neither."""
    losses = [score.loss for score in scores if score.noise is None]
    if not (worst := worst_of([*scores, *others])):
        return "its losses are unknown, because of noise"
    mean = f"the mean loss is {fmean(losses):.1%} on {count(len(losses), f'{kind} size')}, and " if losses else ""
    return f"{mean}the worst loss is {worst.loss:.1%} at any size"


def describe_tests(section: Section, group: TableGroup) -> list[str]:
    """Where a group was checked, and how it did."""
    if not (checked := section.checked(group)):
        return []
    served = section.served(group)
    beyond = "has no choice at other sizes" if served == checked else f"serves {served}"
    return [
        *[f"the table was checked for {checked}, and {beyond}"] * bool(section.sizes),
        describe_losses(group.unseen, "unseen", group.swept) if group.unseen else "no size lies between the swept ones",
    ]


def refusal(section: Section, served: Domain) -> str:
    return f"The table of {section.problem} holds only for {served}. List the size that you need, and make it again."


def describe_group(section: Section, group: TableGroup) -> list[Block]:
    rows = list(_rows(group.tree, 0))
    said = [f"{line[0].upper()}{line[1:]}." for line in describe_tests(section, group)]
    if (objective := section.objective) != Objective():
        said.insert(0, f"The choices have the {'highest' if objective.maximised else 'lowest'} {objective.name}.")
    if group.gain is None:
        said.append("No single config works at every size.")
    else:
        said.append(f"It gains {times(group.gain)} over the best single config, {group.best_single}.")
    return [grid(rows, {"sizes": lambda row: row[0], "choice": lambda row: row[1]}), *map(Paragraph, said)]


def _rows(node: Node, depth: int, label: str = "throughout") -> Iterator[tuple[str, str]]:
    """The cuts within a range stand below it."""
    if isinstance(node, Leaf):
        for rank, candidate in enumerate(node.candidates):
            yield ("", f"else {candidate}") if rank else (label, str(candidate))
        return
    yield from [(label, "")] * bool(depth)
    for branch, limits in zip(node.branches, pairwise((None, *node.bounds, None)), strict=True):
        yield from _rows(branch, depth + 1, "| " * depth + describe_box({node.axis: limits} if node.bounds else {}))


def describe_box(box: Box) -> str:
    def describe(axis: str, low: int | None, high: int | None) -> str:
        if high is None:
            return f"{axis} >= {format_value(low)}"
        return f"{'' if low is None else f'{format_value(low)} <= '}{axis} < {format_value(high)}"

    return ", ".join(describe(axis, *limits) for axis, limits in box.items()) or "throughout"
