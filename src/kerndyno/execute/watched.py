"""Both ends of a process that runs jobs only to be watched, by a profiler or a sanitizer."""

import os
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from kerndyno.backends import locks
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.child import Child
from kerndyno.execute.messages import RunJob
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec.errors import Error
from kerndyno.spec.tooling import Variables

# A tool makes Python slow to start, and writes its log only as it ends.
START_LIMIT_S, END_LIMIT_S = 60.0, 20.0


def environment_for(env: Variables) -> dict[str, str]:
    """A tool would write its numbers as the locale says."""
    variables = {**os.environ, locks.IN_TURN: "1", "LC_NUMERIC": "C", **dict(env)}
    return {name: value for name, value in variables.items() if value is not None}


class WatchedChild(Child):
    def send_job(self, data: CaseData, request: RunJob) -> None:
        self.send((data.layout, request), data.descriptor)

    def receive(self, timeout_s: float) -> Any:
        if isinstance(reply := super().receive(timeout_s), Error):
            raise reply
        return reply

    def result_of(self, request: RunJob, timeout_s: float) -> Any:
        """A function has its libraries to import first."""
        return self.receive(timeout_s + START_LIMIT_S * bool(request.job.function))


def jobs(connection: Connection) -> Iterator[tuple[Sequence[BufferPlan], RunJob]]:
    """In the child: each that `send_job` sends."""
    while True:
        layout, request = connection.recv()
        descriptor = recv_handle(connection)
        plans = layout.mapped(descriptor)
        os.close(descriptor)
        yield plans, request
