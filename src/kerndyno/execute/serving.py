"""The life of a worker process: it answers requests until its parent ends it, or ends itself."""

import ctypes
import os
import resource
import signal
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from kerndyno.spec.errors import Error

Answer = Callable[[Any], object]


def serve(
    channel: int, lifeline: int, start: Callable[[Connection], Answer], after_reply: Callable[[], None] = lambda: None
) -> None:
    """`start` gives what answers each request. Its own end gets a reply too, as does any error."""
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection, answer, flush_c_output = Connection(channel), None, ctypes.CDLL(None).fflush
    while True:
        try:
            if answer is None:
                answer, reply = start(connection), None
            else:
                after_reply()
                reply = answer(connection.recv())
        except (EOFError, ConnectionError):
            return
        except Error as error:
            reply = error.with_traceback(None)
        except Exception:
            reply = Error(f"kerndyno's worker failed. This is a fault in kerndyno:\n{traceback.format_exc()}")
        flush_c_output(None)
        connection.send(reply)


def _end_with_parent(lifeline: int) -> None:
    """The pipe closes however the parent dies, and this thread runs even while a kernel hangs."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
