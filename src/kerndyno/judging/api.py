"""`kd.judge`."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from kerndyno.display.text import count, listing
from kerndyno.execute.functions.planner import library_versions
from kerndyno.execute.selection import DeviceNames, names_of
from kerndyno.judging import finding, sharing
from kerndyno.judging.finding import Assignment, Task
from kerndyno.judging.session import Options
from kerndyno.judging.sources import Source
from kerndyno.judging.verdicts import FORMAT, Verdict, Verdicts
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem
from kerndyno.storage.keys import digest, machine_key
from kerndyno.storage.store import Store, StoreChoice
from kerndyno.study.settings import Progress, Settings


def judge(
    task: Problem | str | os.PathLike[str],
    answers: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    device: DeviceNames = None,
    *,
    compile: bool = False,
    dtype: str = "float32",
    timeout_s: float = 300.0,
    store: StoreChoice = None,
    fresh: bool = False,
    progress: Progress | None = None,
    scheduler: Any = None,
) -> Verdicts:
    """Accept or refuse generated kernels, and time those that are right. See docs/judging.md.

    Each answer runs in a process of its own. The next call reuses the imports, the inputs and the reference.

    Args:
        task: A KernelBench file, a GPU MODE folder, a `Problem` or its file; or a folder of the first two kinds.
        answers: A file or a folder of files, or a list of those.
        device: A name such as "cpu", "cuda:1" or "cuda:all", or a list. By default, a GPU if there is one.
        compile: Whether to time each answer against `torch.compile` of the reference too.
        dtype: The type that a KernelBench task runs in: "float32", "float16" or "bfloat16".
        timeout_s: The limit for one step of an answer, such as its import with all that this compiles.
        store: The file in which a folder's verdicts are kept, so that a run can resume; or False for none.
        fresh: Whether to judge again what the store already holds.
        progress: Called with a label, the count done, and the total.
        scheduler: A Dask scheduler's address or a `Client`, whose workers then judge the answers.
    """
    settings, options = Settings(timeout_s=timeout_s, progress=progress), Options(compile, timeout_s)
    given = [answers] if isinstance(answers, str | os.PathLike) else answers
    if not isinstance(task, Problem | str | os.PathLike) or not isinstance(given, list | tuple):
        raise Error("A task is a path or a kd.Problem, and the answers are a path or a list of paths.")
    if not all(isinstance(one, str | os.PathLike) and "\n" not in str(one) for one in given):
        raise Error("An answer is the path of a file. Write its text to one first.")
    finding.require_dtype(dtype)
    paths, notes, is_collection = [*map(Path, given)], [], finding.is_collection(task)
    if is_collection:
        work, strays = finding.collection(Path(str(task)), paths, dtype)
        notes += [f"No task has the name of {listing(map(str, strays))}, so that was not judged."] if strays else []
        if unanswered := sum(not one.answers for one in work):
            notes.append(f"There is no answer to {count(unanswered, 'task')}, which counts against fast_p.")
    else:
        work = [finding.one_task(task, paths, dtype)]
    if isinstance(work[0].task, Problem) and compile:
        raise Error("A kerndyno problem has no model for torch.compile. Make that its baseline instead.")
    if not isinstance(work[0].task, Problem) and scheduler is None and not find_spec("torch"):
        raise Error("This task needs PyTorch, which is not installed. Install it.")
    devices = [] if scheduler is not None else sharing.devices_for(work[0].task, device)
    verdicts: dict[tuple[str, Source], Verdict] = {}
    with closing(Store(store if is_collection else False, fresh)) as kept:
        place = [*map(machine_key, devices)] or ["a cluster", *names_of(device)]
        versions = library_versions() if is_collection else {}

        def key(task: Task, answer: Source) -> str:
            return digest("verdict", FORMAT, place, versions, options, task, answer)

        for one, answer in ((one, answer) for one, own in work for answer in own if is_collection):
            if record := kept.recall(key(one, answer)):
                verdicts[one.name, answer] = replace(msgspec.convert(record, Verdict), reused=True)
        left = [Assignment(one, [a for a in own if (one.name, a) not in verdicts]) for one, own in work]
        left, total = [one for one in left if one.answers], sum(len(one.answers) for one in work)
        settings.report("Judging", len(verdicts), total)
        if devices:
            results = sharing.on_devices(left, devices, options)
        else:
            results = sharing.on_cluster(left, scheduler, device, options)
        for one, answer, result in results if left else ():
            if isinstance(result, Error):
                if not is_collection:
                    raise result
                result = Verdict(one.name, str(answer.path), "", "", "unsupported", f"Its task cannot be run. {result}")
            elif is_collection:
                kept.put(key(one, answer), "verdict", asdict(result))
            verdicts[one.name, answer] = result
            settings.report("Judging", len(verdicts), total)
    in_order = [verdicts[one.name, answer] for one, own in work for answer in own]
    if reused := sum(verdict.reused for verdict in in_order):
        notes.append(f"{count(reused, 'verdict')} came from the store. To judge again, pass --fresh (fresh=True).")
    return Verdicts(in_order, [one.task.name for one in work], notes)
