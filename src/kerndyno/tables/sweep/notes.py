"""A table's notes: large losses, noise, what was left out, and why."""

from collections.abc import Sequence

from kerndyno.spec.values import format_case
from kerndyno.tables.model import Point, Score, Section, TableGroup, shipped
from kerndyno.tables.summary import worst_of
from kerndyno.tables.sweep.measurements import GroupSweep, candidate_of, describe_failure
from kerndyno.tables.sweep.races import is_usable


def loss_note(sweep: GroupSweep, group: TableGroup, scores: Sequence[Score]) -> list[str]:
    """A note if the gain is below 1 by more than the noise, or the worst of the scores is far past the tolerance."""
    if not (worst := worst_of(scores)):
        return []
    no_gain = group.gain is not None and round(group.gain * (1 + sweep.typical_noise), 2) < 1
    if not no_gain and worst.loss <= sweep.large_loss:
        return []
    sizes = format_case(dict(zip(sweep.section.sizes, worst.point, strict=True))) or "its one case"
    found = f"its worst loss is {worst.loss:.1%}, at {sizes}, against a tolerance of {sweep.tolerance * 100:g}%"
    if failure := next(filter(None, map(sweep.failure_of, sweep.winners_at(worst.point))), None):
        step = f"The best there failed elsewhere: {describe_failure(failure)}. Give its limits in a `where` string"
    elif any(score.point == worst.point for score in group.swept):
        step = "Make it again with --fresh on a quiet machine, and if the loss stays, sweep fewer sizes around that one"
    else:
        step = "Add that size to the listed ones (--axis) and make the table again"
    if no_gain:
        found = f"it is {sweep.section.worse} than one config alone (gain {group.gain:.2f}x), and {found}"
        step += f", or use {group.best_single} at every size"
    return [f"{sweep.label()}: the table is weak: {found}. {step}."]


def noise_note(sweep: GroupSweep, scores: Sequence[Score]) -> list[str]:
    """A note if any measurement that the table rests on, or was judged by, says nothing."""
    noisy = sweep.inconclusive | {score.point: score.noise for score in scores if score.noise is not None}
    if not noisy:
        return []
    return [
        f"{sweep.label()}: the times at {len(noisy)} of {len(sweep.measured)} sizes are inconclusive, because of "
        f"noise: identical code differed by up to {max(noisy.values()):.0%}. The choices are correct, but may not be "
        "the best. Run it again on a quiet machine, with --fresh."
    ]


def unused_kernels(section: Section, sweeps: Sequence[GroupSweep]) -> list[str]:
    """A note for each. A fallback counts as used, because it wins where `where` forbids the choices before it."""
    used = {candidate.kernel for group in section.groups for candidate in shipped(group.tree)}
    return [
        f"{section.problem} on {section.device}: {kernel} wins nowhere, so no range uses it. {_cause(kernel, sweeps)}"
        for kernel in section.kernels
        if kernel not in used
    ]


def _cause(kernel: str, sweeps: Sequence[GroupSweep]) -> str:
    """A kernel that lost is told apart from one that never got to compete."""
    trials = [
        sweep.banned.get(candidate_of(trial), trial)
        for sweep in sweeps
        for searched in sweep.searches.values()
        for trial in searched
        if trial.kernel == kernel
    ]
    if not trials:
        return "It was never tried: check its `where` and the budget."
    if not any(is_usable(trial) for trial in trials):
        return f"Every config that was tried failed, such as {describe_failure(trials[0])}."
    return f"It was {sweeps[0].section.worse}, or gained too little for a range of its own."


def omission_notes(sweep: GroupSweep, group: TableGroup | None) -> list[str]:
    notes = []
    worked = {candidate_of(t) for trials in sweep.searches.values() for t in trials if is_usable(t)}
    if dropped := [trial for candidate, trial in sweep.banned.items() if candidate in worked]:
        count = "1 config works" if len(dropped) == 1 else f"{len(dropped)} configs work"
        notes.append(
            f"{sweep.label()}: {count} only at some sizes and will not ship, such as {describe_failure(dropped[0])}. "
            "Fix the kernel, or give its limits in a `where` string or in the axis's multiple_of."
        )
    if group and (bare := [point for point in sweep.searches if not sweep.choice(group.tree, point)]):
        notes.append(
            f"There is no choice for {sweep.label(bare[-1])}, and a lookup of such a size is an error. "
            "To cover it, add a kernel or config that `where` allows there."
        )
    return notes


def failure_at(sweep: GroupSweep, point: Point) -> str:
    trials = [trial for trial in sweep.searches[point] if not trial.baseline]
    causes = [sweep.banned.get(candidate_of(trial), trial) for trial in trials]
    failed = next((describe_failure(trial) for trial in causes if not is_usable(trial)), None)
    cause = f"One that failed is {failed}" if failed else "None passed its race" if trials else "`where` allows none"
    return f"{sweep.label(point)} has no valid config. {cause}."
