"""Where a command's output goes."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kerndyno as kd

if TYPE_CHECKING:
    from rich.console import Console

_REDRAW_S = 0.1


def console(json_target: str | None = None) -> "Console":
    """For people. When the JSON goes to standard output, this goes to standard error."""
    from rich.console import Console

    return Console(stderr=json_target == "-", markup=False, highlight=False, emoji=False)


def print_wrapped(console: "Console", text: str, label: str = "", style: str = "") -> None:
    """What runs over continues under the start of the text."""
    console.print(_wrapped(text, console.width, label), style=style, soft_wrap=True)


def print_error(text: str) -> None:
    """A log keeps each message on one line, to be searched for."""
    print(_wrapped(text, shutil.get_terminal_size().columns) if sys.stderr.isatty() else _plain(text), file=sys.stderr)


def _wrapped(text: str, width: int, label: str = "") -> str:
    indent = " " * (len(label) or 2)
    wrapper = textwrap.TextWrapper(
        width, indent if label else "", indent, break_long_words=False, break_on_hyphens=False
    )
    return (label + "\n".join(map(wrapper.fill, _plain(text).splitlines()))[len(label) :]).rstrip()


def _plain(text: str) -> str:
    """Names and logs are the user's, and may hold escape codes, or marks that reverse the text after them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "?", text)


def require_json_target(target: str | None, kind: str | None = None) -> None:
    if target is not None and target != "-":
        kd.OutputFile(target).check_json(kind)


def require_writable(target: str | Path | None) -> None:
    if target is not None and target != "-":
        kd.OutputFile(target).check()


def require_apart(
    outputs: Sequence[tuple[str, str | Path | None]], inputs: Iterable[str | Path | None], store: Path | None = None
) -> None:
    """Refuse an output that would replace an input, the store or another output.

    Each comes with the flag that names it. Two with the same flag have the same content, and may be one file.
    """
    files = [(flag, target) for flag, target in outputs if target and target != "-"]
    read = [path for path in inputs if path]
    database = [f"{Path(store).resolve()}{part}" for part in ("", "-wal", "-shm", "-journal", "-lock")] if store else []
    for index, (flag, target) in enumerate(files):
        file = kd.OutputFile(target)
        for paths, what in ((read, "an input of this command"), (database, "the store")):
            if any(map(file.is_same, paths)):
                raise kd.Error(f"{target} is {what}, so it was left alone. Give the output another name.")
        for earlier, other in files[:index]:
            if earlier != flag and file.is_same(other):
                raise kd.Error(f"{earlier} and {flag} both name {target}. Give each its own place.")


def say_written(targets: Iterable[str | Path | None]) -> None:
    if names := dict.fromkeys(str(target) for target in targets if target and target != "-"):
        print_error(f"Wrote {', '.join(names)}.")


def write_json(target: str | None, document: Mapping[str, Any]) -> None:
    if target == "-":
        print(json.dumps(document))
    elif target:
        kd.OutputFile(target).write(document)


@contextlib.contextmanager
def saving() -> Iterator[Callable[..., bool]]:
    """Around the end of a command, which saves its files and then prints.

    `save(write, *arguments)` says whether it wrote. A file that fails keeps neither the others nor the printing
    from happening: its error is raised at the end. Ctrl-C waits for the end too, unless it is pressed again.
    """
    errors, interrupted = list[str](), False

    def save(write: Callable[..., None], *arguments: Any) -> bool:
        try:
            write(*arguments)
        except kd.Error as error:
            errors.append(str(error))
            return False
        return True

    def defer(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with contextlib.ExitStack() as stack:
        is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if is_usual and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, defer))
        yield save
    if errors:
        raise kd.Error("\n".join(errors))
    if interrupted:
        raise SystemExit(130)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """What callbacks and kernels print must not land in JSON on standard output."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextlib.contextmanager
def progress_bar(
    json_target: str | None = "-", drawn: bool = True, resumable: bool = False, fresh: bool = False
) -> Iterator[Callable[[str, int, int | None], None]]:
    """Around the measuring. It is drawn between trials, never by a thread of its own that could disturb them."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
    )
    terminal = Console(stderr=True)
    bar = progress.Progress(
        *columns, console=terminal, auto_refresh=False, transient=True, disable=not (drawn and terminal.is_terminal)
    )
    task, drawn_at = bar.add_task("Starting", total=None), 0.0

    def report(label: str, done: int, total: int | None) -> None:
        nonlocal drawn_at
        if not done or time.monotonic() - drawn_at > _REDRAW_S:
            bar.tasks[task].total = total
            bar.update(task, description=_plain(label), completed=done, refresh=True)
            drawn_at = time.monotonic()

    try:
        with _stdout_to_stderr() if json_target == "-" else contextlib.nullcontext(), bar:
            yield report
    except KeyboardInterrupt:
        advice = f" The store keeps what was tuned so far: run the same command{' without --fresh' * fresh} to go on."
        print_error("Interrupted." + advice * resumable)
        raise SystemExit(130) from None
