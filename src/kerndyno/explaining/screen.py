"""Explanations as a terminal or a notebook shows them: a row for each, and a screen for each kernel's longest case."""

from collections.abc import Iterator, Sequence

from kerndyno.display.blocks import Block, Grid, Heading, Log, Paragraph, excerpt, grid, notes
from kerndyno.display.text import by, format_share, format_time, times
from kerndyno.explaining.differences import differences
from kerndyno.explaining.explanation import Explanation
from kerndyno.explaining.figures import topics
from kerndyno.explaining.verdict import EMPTY_KERNEL
from kerndyno.results.names import choice, place
from kerndyno.results.ranking import work
from kerndyno.spec.values import format_config

_MOST_LOG_LINES = 14


def blocks(explanations: Sequence[Explanation], noted: Sequence[str]) -> Iterator[Block]:
    rivals = [one for one in explanations if not one.trial.baseline] or explanations
    kernels = by(rivals, lambda one: (one.problem, one.device, one.kernel)).values()
    screens = [max(by(own, lambda one: work(one.trial)).values(), key=_weight) for own in kernels]
    if sum(map(len, screens)) < len(explanations):
        yield _summary(explanations)
    for configs in screens:
        for one in configs:
            yield from _screen(one)
        if len(configs) == 2 and all(one.time_s for one in configs):
            yield from differences(*configs)
    yield from notes(noted)


def _weight(configs: Sequence[Explanation]) -> tuple[bool, float]:
    """A case that fails comes before the longest."""
    return any(one.faults or not one.time_s for one in configs), max(one.time_s or 0 for one in configs)


def _summary(explanations: Sequence[Explanation]) -> Grid:
    def of_ceiling(one: Explanation) -> str:
        if not (one.ceiling_time_s and one.time_s):
            return ""
        if one.ceiling == EMPTY_KERNEL:
            return f"{times(one.time_s / one.ceiling_time_s)} as long as {EMPTY_KERNEL}"
        return f"{format_share(one.ceiling_time_s / one.time_s)} of {one.ceiling}"

    several = len({one.device for one in explanations}) > 1
    columns = {
        "case": lambda one: work(one.trial),
        "device": lambda one: one.device * several,
        "kernel": lambda one: one.kernel + " (baseline)" * one.trial.baseline,
        "config": lambda one: format_config(one.config),
        "time": lambda one: format_time(one.time_s) if one.time_s else one.trial.status,
        "limit": lambda one: one.limit,
        "speed": of_ceiling,
    }
    return grid(explanations, columns, figures=["time"], optional=["config"])


def _screen(one: Explanation) -> Iterator[Block]:
    yield Heading(f"{place(one.trial)}: {choice(one.trial)}")
    if one.time_s:
        yield Paragraph(f"Limit: {one.limit}. {one.evidence}", "plain" if one.limit == "unknown" else "good")
        yield from (Paragraph(f"{topic}: {text}.") for topic, text in topics(one).items())
    else:
        yield excerpt(
            f"There is nothing to explain, as its status is {one.trial.status}", one.trial.message, _MOST_LOG_LINES
        )
    yield from (Paragraph(text, "aside") for text in one.missing)
    yield from (Paragraph(text, "warning") for text in one.trial.warnings if not text.startswith("Served from"))
    if one.faults:
        yield excerpt("A sanitizer found a fault", "\n".join(one.faults), _MOST_LOG_LINES)
    if one.steps:
        yield Heading("Next steps", 4)
        yield from (Paragraph(f"{number}. {step.text}") for number, step in enumerate(one.steps, 1))
    for title, text in (("Compile command", one.compile_command), ("Machine code", one.machine_code)):
        if text:
            yield Log(title, text)
