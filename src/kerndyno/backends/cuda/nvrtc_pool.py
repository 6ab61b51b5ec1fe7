"""Runs NVRTC in processes of its own, which serve one compile after another and end when they are idle.

Within one process NVRTC parses one source at a time, and a compile that hangs can be neither ended nor passed.
"""

import atexit
import marshal
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kerndyno.backends.cpu import tools
from kerndyno.backends.cuda import toolkit
from kerndyno.spec.errors import CompileError, Error

_SERVER = Path(__file__).with_name("nvrtc_server.py")
# They outlive a compiler, since a program may make one for each source.
_idle: list["subprocess.Popen[bytes]"] = []
os.register_at_fork(after_in_child=_idle.clear)


class Built(NamedTuple):
    error: str
    log: bytes
    code: bytes
    mangled: list[bytes]


class Servers:
    """Those that are at work for one compiler."""

    def __init__(self) -> None:
        self._busy: set[subprocess.Popen[bytes]] = set()
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        for server in list(self._busy):
            server.kill()

    def build(
        self, text: bytes, name: bytes, headers: dict[bytes, bytes], names: list[bytes], options: list[bytes]
    ) -> Built:
        """As `nvrtc_server.build`."""
        request = marshal.dumps((tools.TIMEOUT_S, _working_folder(), text, name, headers, names, options))
        while not self._cancelled:
            try:
                server, is_new = _idle.pop(), False
            except IndexError:
                server, is_new = _start(), True
            if built := self._ask(server, request):
                return built
            if server.returncode == -signal.SIGALRM:
                raise CompileError(f"error: NVRTC did not finish within {tools.TIMEOUT_S} s")
            if is_new and not self._cancelled:  # an older one may only have been idle for too long
                raise CompileError(
                    f"error: NVRTC was ended by a signal or could not start (status {server.returncode})"
                )
        raise Error("The run has ended.")

    def _ask(self, server: "subprocess.Popen[bytes]", request: bytes) -> Built | None:
        assert server.stdin and server.stdout
        built = None
        self._busy.add(server)
        try:
            with suppress(BrokenPipeError, EOFError):
                server.stdin.write(request)
                server.stdin.flush()
                built = Built(*marshal.load(server.stdout))
        finally:
            self._busy.discard(server)
            _idle.append(server) if built else _end(server)
        return built


def _start() -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-I", "-S", str(_SERVER), *map(str, toolkit.nvrtc_files())]
    # In a session of its own, Ctrl-C does not reach it: its death would pass for a compile error of the config.
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True)


def _end(server: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), server:
        server.kill()
    server.wait()


def _working_folder() -> str:
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        return os.sep


@atexit.register
def _end_idle() -> None:
    for server in _idle:
        server.kill()
    while _idle:
        _end(_idle.pop())
