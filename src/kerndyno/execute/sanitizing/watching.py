"""One process under one sanitizer, from its start to the verdict on the jobs that it ran."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kerndyno.backends import locks
from kerndyno.backends.cache import cache_folder
from kerndyno.backends.protocol import DeviceInfo, Unit
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.child import Child, Died
from kerndyno.execute.messages import RunJob
from kerndyno.execute.sanitizing.describing import describe
from kerndyno.execute.sanitizing.tool import Tool
from kerndyno.spec.errors import Error

_START_LIMIT_S, _END_LIMIT_S = 60.0, 20.0


class Task(NamedTuple):
    data: CaseData
    request: RunJob
    unit: Unit


class Verdict(NamedTuple):
    """`failure` says why there is no telling. If the process had not `started`, that is no job's doing."""

    faults: tuple[str, ...] = ()
    failure: str | None = None
    started: bool = True


def watch(tool: Tool, device: DeviceInfo, tasks: Sequence[Task], timeout_s: float, running: set[Child]) -> Verdict:
    """A log does not say which job a fault is from, so only the verdict on a single one describes it rightly.

    The tasks have the same `env`. `running` holds the process meanwhile.
    """
    variables = {**os.environ, locks.IN_TURN: "1", **dict(tasks[0].request.job.env)}
    environment = tool.environment({name: value for name, value in variables.items() if value is not None})
    task, addresses, started, failure = tasks[0], dict[str, int](), False, None
    with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as folder:
        (log := Path(folder, "log")).touch()
        try:
            child = Child("kerndyno.execute.sanitizing.worker", environment, tool.launcher(log))
        except OSError as error:
            return Verdict(failure=f"it does not start: {error.strerror}", started=False)
        running.add(child)
        try:
            child.send((device, log))
            _reply(child, _START_LIMIT_S)
            started = True
            for task in tasks:
                child.send((task.data.layout, task.request), task.data.descriptor)
                addresses = _reply(child, _START_LIMIT_S)
                _reply(child, timeout_s + _START_LIMIT_S * bool(task.request.libraries))
        except TimeoutError:
            advice = "Use a smaller case, or raise --timeout (timeout_s)"
            failure = f"it did not finish within {timeout_s:g} s. {advice}" if started else "it did not start in time"
            child.kill()
        except Died:
            failure = child.cause_of_death()
        except Error as error:
            failure = str(error)
        except BaseException:
            child.kill()
            raise
        finally:
            child.finish(_END_LIMIT_S)  # only then is the log whole
            running.discard(child)
        text = log.read_text(encoding="utf-8", errors="replace")
    plans = (*task.data.layout.buffers, *task.request.job.scratch)
    buffers = {addresses[plan.name]: plan for plan in plans if plan.name in addresses}
    # Each thread reports the same fault at another address.
    distinct = {(one.what, one.stacks): one for one in reversed(tool.findings(text))} if started else {}
    if faults := [describe(one, tool.name, task.unit, buffers) for one in reversed(distinct.values())]:
        return Verdict(tuple(dict.fromkeys(faults)))
    return Verdict(
        failure=(failure or tool.failure(text)) if started else tool.failure(text) or failure, started=started
    )


def _reply(child: Child, timeout_s: float) -> Any:
    if isinstance(reply := child.receive(timeout_s), Error):
        raise reply
    return reply
