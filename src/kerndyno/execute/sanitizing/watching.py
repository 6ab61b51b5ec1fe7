"""One process under one sanitizer, from its start to the verdict on the jobs that it ran."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.protocol import DeviceInfo, Unit
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.child import Child, Died
from kerndyno.execute.messages import RunJob
from kerndyno.execute.sanitizing.describing import describe
from kerndyno.execute.sanitizing.tool import Tool
from kerndyno.execute.watched import END_LIMIT_S, START_LIMIT_S, WatchedChild, environment_for
from kerndyno.spec.errors import Error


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
    environment = tool.environment(environment_for(tasks[0].request.job.env))
    task, addresses, started, failure = tasks[0], dict[str, int](), False, None
    with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as folder:
        (log := Path(folder, "log")).touch()
        try:
            child = WatchedChild("kerndyno.execute.sanitizing.worker", environment, tool.launcher(log))
        except OSError as error:
            return Verdict(failure=f"it does not start: {error.strerror}", started=False)
        running.add(child)
        try:
            child.send((device, log))
            child.receive(START_LIMIT_S)
            started = True
            for task in tasks:
                child.send_job(task.data, task.request)
                addresses = child.receive(START_LIMIT_S)
                child.result_of(task.request, timeout_s)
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
            child.finish(END_LIMIT_S)  # only then is the log whole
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
