"""Puts a report's chapters together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kerndyno.display.blocks import Block, Chapter, Panel, Paragraph, grid, not_shown, notes
from kerndyno.display.text import by, count, listing, shorten
from kerndyno.reporting.answer import answer
from kerndyno.reporting.charts import Palette
from kerndyno.reporting.front import front
from kerndyno.reporting.parameters import parameters
from kerndyno.reporting.progress import progress
from kerndyno.reporting.ranges import dispatch_table, matching
from kerndyno.reporting.roofline import roofline
from kerndyno.reporting.samples import samples
from kerndyno.reporting.sizes import sizes
from kerndyno.results import failures
from kerndyno.results.names import choice, device, place, shared_work, where
from kerndyno.results.ranking import Group, is_correct
from kerndyno.results.remarks import method
from kerndyno.results.results import Results
from kerndyno.spec.errors import Error
from kerndyno.spec.trial import CORRECT, Trial
from kerndyno.tables.table import Table

_MOST_NOTES, _MOST_CAUSES, _MOST_LOG_LINES = 30, 30, 40
_RATES = ("gb_per_s", "gflop_per_s", "items_per_s", "bandwidth_share", "flops_share")
_LEAST = 1e-30


def document(results: Results, table: Table | None, file_name: str) -> list[Block]:
    groups = Results([_drawable(trial) for trial in results.trials]).groups()
    tables = [] if table is None else matching(table, groups)
    palette = Palette(trial for group in groups for trial in group)
    headline, *answered = answer(groups, results.environment)
    return [
        headline,
        Paragraph(" · ".join(filter(None, (_subject(groups), file_name))) or "kerndyno", "aside"),
        *answered,
        front(groups, palette),
        sizes(groups, tables, palette),
        dispatch_table(tables),
        roofline(groups, palette),
        samples(groups, palette),
        parameters(groups, palette),
        progress(groups, palette),
        _failures(results.trials),
        _environment(results),
    ]


def _drawable(trial: Trial) -> Trial:
    """A trial that failed has no time that counts, and a figure must have a place on a logarithmic scale."""
    if not is_correct(trial):
        return trial if trial.time_s is None else replace(trial, median_s=None, min_s=None, mean_s=None)
    figures = {name: getattr(trial, name) or None for name in _RATES} | {"time": trial.time_s}
    if any(trial.samples_s):
        figures |= {"least sample": min(trial.samples_s) or None, "greatest sample": max(trial.samples_s)}
    for name, value in figures.items():
        if value is not None and not _LEAST < value < 1 / _LEAST:
            raise Error(
                f"The {name} of {choice(trial)}, {place(trial)}, is {value}, which no run can have measured. "
                "Measure again, or take that trial out."
            )
    return trial


def _subject(groups: Sequence[Group]) -> str:
    if not groups:
        return ""
    firsts = [group[0] for group in groups]
    problems = dict.fromkeys(trial.problem for trial in firsts)
    what = listing(problems) if len(problems) > 1 else shared_work(firsts)
    statuses = Counter(trial.status for group in groups for trial in group)
    failed = sum(number for status, number in statuses.items() if status not in (*CORRECT, "unsupported"))
    tried = count(statuses.total(), "trial") + f", {failed:,} failed" * bool(failed)
    return f"{what} on {listing(map(device, firsts))} · {tried}"


def _failures(trials: Sequence[Trial]) -> Chapter:
    failed = [trial for trial in trials if not is_correct(trial)]
    counts = listing((f"{n:,} {status}" for status, n in Counter(t.status for t in failed).most_common()), 8)
    said = Paragraph(f"{len(failed):,} of {count(len(trials), 'trial')} gave no time: {counts}.")
    panel = Panel("", [said, *failures.logs(failed, _MOST_CAUSES, _MOST_LOG_LINES)])
    return Chapter(failures.title_of(failed), [panel] if failed else [])


def _environment(results: Results) -> Chapter:
    facts = list(_facts(results.environment))
    for name, trials in by((trial for trial in results.trials if trial.timer), where).items():
        facts.append((f"timing on {name}", method(trials)))
    blocks: list[Block] = []
    if facts:
        blocks.append(grid(facts, {"item": lambda fact: fact[0], "value": lambda fact: shorten(fact[1], 400)}))
    blocks += [*notes(results.notes[:_MOST_NOTES]), *not_shown(len(results.notes) - _MOST_NOTES, "note")]
    return Chapter("Environment", [Panel("", blocks)] if blocks else [])


def _facts(environment: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in environment.items():
        if name == "devices" and isinstance(value, dict):
            yield from ((str(each), _value("", facts)) for each, facts in value.items())
        elif value not in (None, "", [], {}):
            yield name, _value(name, value)


def _value(name: str, value: Any) -> str:
    if isinstance(value, dict):
        known = ((str(key), one) for key, one in value.items() if one not in (None, ""))
        return ", ".join(f"{key.removesuffix('_bytes')}: {_size(key, one)}" for key, one in known)
    return _size(name, value)


def _size(name: str, value: Any) -> str:
    if name.endswith("_bytes") and type(value) is int and 2**20 <= value < 2**60:
        return f"{value / 2**30:.1f} GiB" if value >= 2**30 else f"{value / 2**20:.1f} MiB"
    return str(value)
