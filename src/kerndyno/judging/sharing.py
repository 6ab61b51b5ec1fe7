"""Shares tasks among this machine's devices or a Dask cluster's workers."""

import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute import selection
from kerndyno.execute.cluster.connect import client_of
from kerndyno.execute.selection import DeviceNames
from kerndyno.judging.finding import Assignment, Task
from kerndyno.judging.session import Options, session_on
from kerndyno.judging.sources import Source
from kerndyno.judging.verdicts import Verdict
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem

# An answer to a task, with its verdict or with why the task cannot be run.
Judged = tuple[Task, Source, Verdict | Error]


def devices_for(task: Task, device: DeviceNames) -> list[DeviceInfo]:
    if isinstance(task, Problem):
        return [info for _, info in selection.for_tuning([task], device)]
    chosen = selection.choose(["cuda", "cpu"], selection.names_of(device))
    if others := [info.id for info in chosen if info.backend not in ("cuda", "cpu")]:
        raise Error(f"A task in PyTorch cannot run on {others[0]}. Choose the device cuda or cpu.")
    return chosen


def on_devices(work: Sequence[Assignment], devices: Sequence[DeviceInfo], options: Options) -> Iterator[Judged]:
    """In any order. A device keeps to one task while others are left, so that few are prepared twice."""
    if len(devices) == 1:
        yield from ((task, one, _judged(task, one, devices[0], options)) for task, answers in work for one in answers)
        return
    waiting, done = queue.SimpleQueue[Assignment](), queue.SimpleQueue[Judged | BaseException]()
    for share in _shares(work, len(devices)):
        waiting.put(share)
    stopped = threading.Event()

    def serve(device: DeviceInfo) -> None:
        try:
            while True:
                task, answers = waiting.get_nowait()
                for answer in answers:
                    if stopped.is_set():
                        return
                    done.put((task, answer, _judged(task, answer, device, options)))
        except queue.Empty:
            return
        except BaseException as error:
            done.put(error)

    for device in devices:
        threading.Thread(target=serve, args=[device], name="kerndyno-judge", daemon=True).start()
    try:
        for _ in range(sum(len(one.answers) for one in work)):
            if isinstance(result := done.get(), BaseException):
                raise result
            yield result
    finally:
        stopped.set()


def on_cluster(work: Sequence[Assignment], scheduler: Any, device: DeviceNames, options: Options) -> Iterator[Judged]:
    """In any order. The tasks and answers travel with the requests, so the workers need none of the files."""
    with ExitStack() as stack:
        client = client_of(stack, scheduler)
        from distributed import KilledWorker, as_completed

        names = selection.names_of(device)
        shares = _shares(work, max(1, len(client.nthreads())))
        futures = {client.submit(_there, *share, names, options, pure=False): share for share in shares}
        stack.callback(client.cancel, [*futures])
        for future in as_completed(futures, loop=client.loop):
            task, answers = futures[future]
            try:
                results = future.result()
            except KilledWorker:
                results = [Error(f"Every worker that took {task.name} was lost. Check their memory.")] * len(answers)
            yield from ((task, *pair) for pair in zip(answers, results, strict=True))


def _there(task: Task, answers: Sequence[Source], names: list[str], options: Options) -> list[Verdict | Error]:
    device = devices_for(task, names)[0]
    return [_judged(task, answer, device, options) for answer in answers]


def _judged(task: Task, answer: Source, device: DeviceInfo, options: Options) -> Verdict | Error:
    try:
        with session_on(device) as session:
            return session.judge(task, answer, options)
    except Error as error:
        return Error(str(error))


def _shares(work: Sequence[Assignment], takers: int) -> list[Assignment]:
    """Whole tasks, unless there are too few for all."""
    parts = -(-takers // len(work))
    return [Assignment(task, own[part::parts]) for task, own in work for part in range(min(parts, len(own)))]
