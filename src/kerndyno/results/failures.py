"""Failures, grouped by cause."""

import re
from collections.abc import Iterator, Sequence

from kerndyno.display.blocks import Block, excerpt, not_shown
from kerndyno.display.text import by
from kerndyno.results.names import place
from kerndyno.spec.trial import Trial
from kerndyno.spec.values import format_config


def title_of(failed: Sequence[Trial]) -> str:
    return "Not run" if all(trial.status == "unsupported" for trial in failed) else "Failures by cause"


def logs(failed: Sequence[Trial], most_causes: int, most_lines: int) -> Iterator[Block]:
    """The commonest cause comes first."""
    causes = sorted(by(failed, lambda t: (t.status, t.problem, t.kernel, _cause(t))).values(), key=len, reverse=True)
    for first, *rest in causes[:most_causes]:
        shared = {name: value for name, value in first.config.items() if all(t.config.get(name) == value for t in rest)}
        title = f"{len(rest) + 1:,} {first.status} in {first.kernel}"
        if rest:
            title += f", all with {format_config(shared)}" * bool(shared) + ". For example"
        example = f", with {format_config(first.config)}" * bool(first.config)
        yield excerpt(f"{title}{example} ({place(first)})", first.message, most_lines)
    yield from not_shown(len(causes) - most_causes, "cause")


def main_line(trial: Trial) -> str:
    """Of its message."""
    lines = trial.message.strip().splitlines() or [""]
    return next((line for line in lines if "error" in line and trial.status == "compile_error"), lines[0])


def _cause(trial: Trial) -> str:
    """The message without what differs from one config to the next."""
    if trial.status == "compile_error":
        return main_line(trial)
    return re.sub(r"(?<![A-Za-z_])-?(\d[\d.,]*(e[-+]?\d+)?|nan|inf)", "#", main_line(trial))
