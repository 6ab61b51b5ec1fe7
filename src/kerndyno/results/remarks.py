"""The sentences under a table of trials. Each is said once, with the cases that it holds for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from kerndyno.display.blocks import Paragraph, Tone, not_shown
from kerndyno.display.text import by, format_time, listing
from kerndyno.results import findings
from kerndyno.results.effects import edges
from kerndyno.results.names import goal, short_places
from kerndyno.results.ranking import Group, can_win, is_correct
from kerndyno.spec.trial import Trial

_MOST_WARNINGS, _BUSY_NOISE = 8, 0.25


def method(trials: Sequence[Trial]) -> str:
    """How these trials were timed on their device."""
    used = {name: listing(filter(None, (getattr(trial, name) for trial in trials))) for name in ("cache", "timer")}
    said = [f"{value} {name}" for name, value in used.items() if value]
    if floors := [trial.floor_s for trial in trials if trial.floor_s]:
        said.append(f"an empty kernel takes {format_time(min(floors))}")
    return ", ".join(said)


def standings(groups: Sequence[Group], shown: Sequence[Group]) -> Iterator[Paragraph]:
    """How the rows were chosen, and how clearly the first one won."""
    several = {id(rows[0]) for rows in shown if len(rows) > 1}

    def said(group: Group) -> Iterator[str]:
        best = group[0]
        if len(best.objectives) > 1 and can_win(best):
            yield f"These configs are the Pareto front for {goal(best)}."
        elif best.objectives and can_win(best):
            yield f"The configs are ranked for {goal(best)}."
        if tie := findings.tie(group):
            yield tie if len(groups) == 1 else "Other configs tie with the best."
        yield findings.passed_over(group) if id(best) in several else ""
        yield from (f"{edge}. Try {edge.beyond} values." for edge in edges(group))

    return _once(groups, said, "plain")


def remarks(groups: Sequence[Group], shown: Sequence[Group]) -> Iterator[Paragraph]:
    """Where the times come from, and the reasons not to trust the rows that are `shown`."""
    devices = by((trial for group in groups for trial in group), lambda trial: trial.device)
    for name, trials in devices.items():
        if shared := findings.sharing(trials):
            yield Paragraph(f"{name}: " * (len(devices) > 1) + shared)
    if cached := [trial for rows in shown for trial in rows if trial.served_from_cache]:
        flushed = " Even after a flush, writes can stay in the cache." * any(t.cache == "cold" for t in cached)
        yield Paragraph(f"{findings.CACHED} Served from cache.{flushed} Use a larger case to measure the memory.")
    yield from (Paragraph(text, "warning") for text in islice(findings.idle_parameters(groups), _MOST_WARNINGS))
    visible = {id(trial) for rows in shown for trial in rows}
    warnings = list(_once(groups, lambda group: _doubts(group, [t for t in group if id(t) in visible]), "warning"))
    yield from (*warnings[:_MOST_WARNINGS], *not_shown(len(warnings) - _MOST_WARNINGS, "warning"))
    yield from _once(groups, _lack_of_winner, "bad")


def _doubts(group: Group, rows: Group) -> Iterator[str]:
    if group[0].inconclusive:
        yield (
            "The result is inconclusive. The times stayed too noisy to name a winner, so none was stored. "
            "Run it again when the machine is quiet."
        )
    for trial in rows:
        yield from (text for text in trial.warnings if not (trial.served_from_cache and text.startswith("Served from")))
    if any(trial.status == "ok" and not trial.checked for trial in rows):
        yield "These results are unchecked. Give the problem a `reference` or a `check`."
    if (group[0].noise or 0) > _BUSY_NOISE and not group[0].inconclusive:
        yield f"The machine was busy: identical code differed by over {_BUSY_NOISE:.0%}. Try again when it is quiet."


def _lack_of_winner(group: Group) -> Iterator[str]:
    if all(trial.status == "unsupported" for trial in group):
        yield "Not supported on this device."
    elif not any(is_correct(t) and not t.baseline for t in group) and not all(t.baseline and t.time_s for t in group):
        yield "No valid config."


def _once(groups: Sequence[Group], said: Callable[[Group], Iterable[str]], tone: Tone) -> Iterator[Paragraph]:
    """What does not hold for all the groups names them after its first sentence."""
    places: dict[str, list[str]] = {}
    for group, name in zip(groups, short_places([group[0] for group in groups]), strict=True):
        for text in filter(None, dict.fromkeys(said(group))):
            places.setdefault(text, []).append(name)
    for text, own in places.items():
        first, _, rest = f"{text} ".partition(". ")
        yield Paragraph(text if len(own) == len(groups) else f"{first.strip()} ({listing(own)}). {rest}".strip(), tone)
