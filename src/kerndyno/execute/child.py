"""A Python process of our own that answers messages, and cannot outlive the process that started it."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any

# A plain interpreter, not multiprocessing: that would import the user's script again, or fork a live CUDA context.
# What the imports make lives to the end, so no garbage collection needs to go through it.
_BOOT = """import gc, sys
sys.path[:] = sys.argv[3:]
gc.disable()
from {} import main
gc.freeze()
gc.enable()
main(int(sys.argv[1]), int(sys.argv[2]))"""
_LONGEST_WAIT_S = 2e6  # 23 days: about the most that poll takes
_OUTPUT_TAIL_BYTES = 1000
_PR_SET_PDEATHSIG = 1


class Died(Exception):
    pass


def wake_with_parent() -> None:
    """In the child: go on when the parent ends, and so get to see the lifeline close."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGCONT))


class Child:
    """Runs `main(channel, lifeline)` of a module. The lifeline is a pipe that closes however this process ends.

    `launcher` is the command of a tool that is to start it.
    """

    def __init__(self, module: str, environment: Mapping[str, str], launcher: Sequence[str] = ()) -> None:
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (closed in `end`)
        descriptors = theirs.fileno(), lifeline
        self._process = self._start([*launcher, sys.executable, "-c", _BOOT.format(module)], descriptors, environment)
        self.pid = self._process.pid
        theirs.close()
        os.close(lifeline)
        self._connection = Connection(ours.detach())

    def _start(
        self, command: Sequence[str], descriptors: Sequence[int], environment: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*command, *map(str, descriptors), *map(os.path.abspath, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=descriptors,
            env=environment,
            start_new_session=True,
        )

    def send(self, message: object, descriptor: int | None = None) -> None:
        self._output.truncate(0)
        try:
            self._connection.send(message)
            if descriptor is not None:
                send_handle(self._connection, descriptor, self._process.pid)
        except (ConnectionError, RuntimeError):  # on macOS, a handle that is not acknowledged is a RuntimeError
            raise Died from None

    def receive(self, timeout_s: float) -> Any:
        try:
            if not self._connection.poll(min(max(timeout_s, 0), _LONGEST_WAIT_S)):
                raise TimeoutError
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise Died from None

    def last_words(self) -> str:
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), _OUTPUT_TAIL_BYTES, max(0, size - _OUTPUT_TAIL_BYTES))
        return f"\nIts last output:\n{tail.decode(errors='replace').strip()}" if tail.strip() else ""

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        code = self._process.returncode
        how = f"the signal: {signal.strsignal(-code)}" if code and code < 0 else f"exit status {code}"
        hint = " The usual cause is an index out of bounds." if code in (-signal.SIGSEGV, -signal.SIGBUS) else ""
        return f"Its process ended with {how}.{hint}{self.last_words()}"

    @property
    def was_killed(self) -> bool:
        return self._process.returncode in (-signal.SIGKILL, -signal.SIGTERM)

    def set_paused(self, paused: bool) -> None:
        """Only on Linux, where `wake_with_parent` sees to it that a paused process can still end with this one."""
        if sys.platform == "linux":
            self._process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def kill(self) -> None:
        """Safe from any thread. `end` must still follow."""
        self._process.kill()

    def finish(self, timeout_s: float) -> None:
        """As `end`, once it has had the time to take the lack of further messages for its cue to leave."""
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        self.end()

    def end(self, grace_s: float = 0.0) -> None:
        os.close(self._lifeline)
        if grace_s:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_s)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._connection.close()
        self._output.close()
