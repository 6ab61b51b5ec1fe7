"""Runs a compiler or another tool, so that it can be ended with all that it started."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kerndyno.spec.errors import CompileError

TIMEOUT_S = 600


def run(
    command: Sequence[str], text: str, folder: Path | None, running: set[int] | None = None, **variables: str
) -> subprocess.CompletedProcess[str]:
    """`running` holds the id of its process group meanwhile."""
    running = set() if running is None else running
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="surrogateescape",
        cwd=folder,
        env={**os.environ, "LC_ALL": "C", **variables},
        # Ctrl-C must not reach the compiler: its death would pass for a compile error of the config.
        start_new_session=True,
    ) as process:
        running.add(process.pid)
        try:
            output, log = process.communicate(text, TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise CompileError(f"error: {Path(command[0]).name} did not finish within {TIMEOUT_S} s") from None
        finally:
            running.discard(process.pid)
            if process.returncode is None:
                kill(process.pid)
    return subprocess.CompletedProcess(command, process.returncode, output, log)


def readable(output: str) -> str:
    """Without the bytes that are not UTF-8."""
    return output.encode(errors="surrogateescape").decode(errors="replace")


def kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
