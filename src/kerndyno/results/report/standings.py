"""Who won a case, against whom, and by how much."""

from collections.abc import Sequence

from kerndyno.results.report.blocks import Group
from kerndyno.results.report.wording import times
from kerndyno.results.results import can_win
from kerndyno.results.trial import Trial

TIE = 0.02


def winner(group: Group) -> Trial | None:
    return group[0] if can_win(group[0]) and group[0].time_s else None


def seconds(trial: Trial) -> float:
    """Of a trial that is known to have been timed."""
    assert trial.time_s
    return trial.time_s


def beats(first: Trial, second: Trial) -> bool:
    """By more than a tie."""
    return seconds(second) > seconds(first) * (1 + max(TIE, first.noise or 0, second.noise or 0))


def rivals(group: Group) -> list[Trial]:
    """A config with the winner's own binary is no rival."""
    best = group[0]
    timed = (trial for trial in group[1:] if trial.time_s and not trial.baseline)
    return [trial for trial in timed if (trial.kernel, trial.same_as) != (best.kernel, best.same_as or best.config)]


def other_kernel(group: Group) -> Trial | None:
    return next((trial for trial in rivals(group) if trial.kernel != group[0].kernel), None)


def baseline_of(group: Group) -> Trial | None:
    return next((trial for trial in group if trial.baseline and trial.time_s), None)


def against(best: Trial, other: Trial, name: str) -> str:
    ratio = seconds(other) / seconds(best)
    if max(ratio, 1 / ratio) <= 1 + TIE:
        return f"level with {name}"
    said = f"{times(ratio)} as fast as {name}" if ratio > 1 else f"{times(1 / ratio)} as slow as {name}"
    return said if beats(best, other) or beats(other, best) else f"{said} (within the noise)"


def middle(trials: Sequence[Trial]) -> Trial:
    return sorted(trials, key=seconds)[len(trials) // 2]


def yardsticks_of(group: Group) -> list[tuple[Trial, str]]:
    """What the winner is measured against, each with its name. The most telling comes first."""
    best, found = group[0], []
    if other := other_kernel(group):
        found.append((other, other.kernel))
    if baseline := baseline_of(group):
        found.append((baseline, f"the baseline {baseline.kernel}"))
    own = [trial for trial in rivals(group) if trial.kernel == best.kernel]
    if len(own) >= 3:
        found.append((middle([best, *own]), "the median config tried"))
    return [*found, (own[0], "its own next config" if other else "the runner-up")] if own else found


def comparisons(group: Group) -> list[str]:
    return [against(group[0], *yardstick) for yardstick in yardsticks_of(group)]
