"""`kd.run`: runs an unchanged program with its Triton kernels pinned, and sums up what became of each."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kerndyno.autotuning import startup
from kerndyno.autotuning.api import environment_for
from kerndyno.autotuning.verdict import ALARMING
from kerndyno.display import terminal
from kerndyno.display.blocks import Block, Paragraph, grid, not_shown, notes
from kerndyno.display.displayed import Displayed
from kerndyno.display.text import by, count, times
from kerndyno.spec.errors import Error
from kerndyno.spec.values import format_config

_Events = Sequence[dict[str, Any]]
# Of what several processes say of one key, the first of these counts.
_WAYS = ("tuned", "stored", "pinned", "nearest", "untuned")
_MOST_NAMED, _MOST_NOTES = 5, 3


class ProgramRun(Displayed):
    """A program that has ended. `status` is its exit status, or 128 and the number of the signal that ended it."""

    def __init__(self, status: int, events: _Events) -> None:
        ordered = sorted(events, key=lambda event: _WAYS.index(event["how"]))
        firsts = [same[0] for same in by(ordered, lambda event: repr((event["kernel"], event["key"]))).values()]
        self.status, self._kernels = status, dict(sorted(by(firsts, lambda event: str(event["kernel"])).items()))

    def summary(self) -> str:
        """For each kernel: its keys, the configs refused, and the gain over the first config."""
        return terminal.write(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        if not (kernels := self._kernels):
            yield Paragraph("The program launched no kernel that triton.autotune has to choose for.")
            return
        columns = {
            "kernel": lambda name: name,
            "keys": lambda name: _counted([event["how"] for event in kernels[name]]),
            "refused": lambda name: _counted([*_refused(kernels[name]).values()]),
            "gain": lambda name: _gain(kernels[name]),
        }
        yield grid([*kernels], columns, figures=["gain"])
        if any(map(_gain, kernels.values())):
            yield Paragraph("The gain is over the first right config, as a geometric mean of the keys.", "aside")
        for name, events in kernels.items():
            alarming = [(config, status) for config, status in _refused(events).items() if status in ALARMING]
            for config, status in alarming[:_MOST_NAMED]:
                yield Paragraph(f"{name}: {config}: {status}", "warning")
            yield from not_shown(len(alarming) - _MOST_NAMED, "refused config")
        for name, events in kernels.items():
            said = [*dict.fromkeys(note for event in events for note in event["notes"])]
            yield from notes(said[:_MOST_NOTES])
            if rest := len(said[_MOST_NOTES:]):
                yield Paragraph(f"Not shown: {count(rest, 'more note')} on {name}.", "aside")


def run(arguments: Sequence[str], table: str | os.PathLike[str], frozen: bool = False) -> ProgramRun:
    """Run a Python program, with every `triton.autotune` in it and in its child processes replaced.

    It gives the program's exit `status`, and a `summary()`.

    Args:
        arguments: As for `python`: a script and its arguments, or "-m", a module and its arguments.
        table, frozen: As for `pin`.
    """
    if not arguments or isinstance(arguments, str):
        raise Error("Name the program: a script and its arguments, or -m and a module.")
    if not arguments[0].startswith("-") and not Path(arguments[0]).exists():
        raise Error(f"There is no script {arguments[0]}. Check its path, or name a module with -m.")
    with tempfile.NamedTemporaryFile(prefix="kerndyno-events-") as log:
        environment = os.environ | environment_for(table, frozen) | {startup.EVENTS: log.name}
        status = _wait_for(subprocess.Popen([sys.executable, *arguments], env=environment))
        events = [json.loads(line) for line in log.read().split(b"\n")[:-1]]
    return ProgramRun(128 - status if status < 0 else status, events)


def _wait_for(program: "subprocess.Popen[bytes]") -> int:
    """The program decides what a signal means. The terminal sends it Ctrl-C by itself."""
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: program.terminate()}
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number, handler in handlers.items() if is_main}
    try:
        return program.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _refused(events: _Events) -> dict[str, str]:
    """Each config's worst status at any key."""
    found = [(format_config(config), status) for event in events for config, status, _ in event.get("refused", ())]
    return dict(sorted(found, key=lambda pair: pair[1] in ALARMING))


def _counted(words: Sequence[str]) -> str:
    return ", ".join(f"{number} {word.replace('_', ' ')}" for word, number in Counter(words).items())


def _gain(events: _Events) -> str:
    gains = [event["gain"] for event in events if event.get("gain")]
    return times(statistics.geometric_mean(gains)) if gains else ""
