"""The note on a table that did badly in its own test."""

from collections.abc import Sequence

from kerndyno.results.tables.model import Group, Score
from kerndyno.spec.values import format_case
from kerndyno.tuning.sweep.survey import Survey

_LARGE_LOSS, _TOLERANCES = 0.1, 3


def weakness(survey: Survey, group: Group, scores: Sequence[Score], tolerance: float) -> list[str]:
    """A note if the gain, as it is printed, is below 1, or the worst of the scores is far past the tolerance."""
    if not scores:
        return []
    worst = max(scores, key=lambda score: score.loss)
    no_gain = group.gain is not None and round(group.gain, 2) < 1
    if not no_gain and worst.loss <= max(_LARGE_LOSS, _TOLERANCES * tolerance):
        return []
    sizes = format_case(dict(zip(survey.section.sizes, worst.point, strict=True))) or "its one case"
    found = f"its worst loss is {worst.loss:.1%}, at {sizes}, against a tolerance of {tolerance * 100:g}%"
    if any(score.point == worst.point for score in group.swept):
        step = "Make it again with --fresh on a quiet machine, and if the loss stays, sweep fewer sizes around that one"
    else:
        step = "Add that size to the listed ones (--axis) and make the table again"
    if no_gain:
        found = f"it is slower than one config alone (gain {group.gain:.2f}x), and {found}"
        step += f", or use {group.best_single} at every size"
    return [f"{survey.label()}: the table is weak: {found}. {step}."]
