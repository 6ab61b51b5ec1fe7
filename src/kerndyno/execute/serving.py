"""The life of a worker process: it answers requests until its parent ends it, or ends itself."""

import contextlib
import ctypes
import os
import resource
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from kerndyno.execute.child import wake_with_parent
from kerndyno.spec.errors import Error


def serve(channel: int, lifeline: int, replies: Callable[[Connection], Iterator[object]]) -> None:
    """The first of the `replies` says that it has started. An error in place of that is its last."""
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
    wake_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection, flush_c_output = Connection(channel), ctypes.CDLL(None).fflush
    coming = replies(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        while (reply := answered(next, coming, coming)) is not coming:
            flush_c_output(None)
            connection.send(reply)


def answered(answer: Callable[..., object], *args: Any) -> Any:
    """What it gives, or else the error that the parent is to raise."""
    try:
        return answer(*args)
    except (EOFError, ConnectionError):
        raise
    except Error as error:
        return error.with_traceback(None)
    except Exception:
        return Error(f"kerndyno's worker failed. This is a fault in kerndyno:\n{traceback.format_exc()}")


def _end_with_parent(lifeline: int) -> None:
    """The pipe closes however the parent dies, and this thread runs even while a kernel hangs."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
