"""A table as text for people."""

from collections.abc import Sequence
from statistics import fmean

from kerndyno.results.tables.document import Contents
from kerndyno.results.tables.model import Box, Group, Score, leaves
from kerndyno.spec.values import format_case, format_value


def summarise(contents: Contents) -> str:
    lines = []
    for section in contents.sections:
        for group in section.groups:
            title = f"{section.problem} {format_case(group.categories)}".rstrip()
            lines += [f"{title} on {section.device} ({section.device_model})", *_describe_group(group), ""]
    lines += [f"Note: {note}" for note in contents.notes]
    lines += [f"Failed: {failure}" for failure in contents.failures]
    return "\n".join(lines).rstrip()


def describe_losses(scores: Sequence[Score], kind: str) -> str:
    losses = [score.loss for score in scores]
    sizes = f"{len(losses)} {kind} size{'s' * (len(losses) != 1)}"
    return f"mean loss {fmean(losses):.1%} and worst loss {max(losses):.1%} on {sizes}"


def _describe_group(group: Group) -> list[str]:
    rows = [
        (_describe_box(box) if rank == 0 else "", f"{'else ' * (rank > 0)}{candidate}")
        for box, leaf in leaves(group.tree)
        for rank, candidate in enumerate(leaf.candidates)
    ]
    width = max(len(sizes) for sizes, _ in rows)
    lines = [f"{sizes:<{width}}  {choice}" for sizes, choice in rows]
    lines.append(describe_losses(group.unseen, "unseen") if group.unseen else "no size lies between the swept ones")
    if group.gain is None:
        lines.append("no single config works at every size")
    else:
        lines.append(f"gain {group.gain:.2f}x over the best single config, {group.best_single}")
    return [f"  {line}" for line in lines]


def _describe_box(box: Box) -> str:
    def describe(axis: str, low: int | None, high: int | None) -> str:
        if high is None:
            return f"{axis} >= {format_value(low)}"
        return f"{'' if low is None else f'{format_value(low)} <= '}{axis} < {format_value(high)}"

    return ", ".join(describe(axis, *limits) for axis, limits in box.items()) or "every size"
