"""Which tasks a path holds, and which answers belong to each."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from kerndyno.judging.sources import Source
from kerndyno.judging.tasks import TOLERANCES, KernelBenchTask, TorchTask, read_gpu_mode
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem
from kerndyno.spec.targets import load_problems

Task = TorchTask | Problem
PathLike = str | os.PathLike[str]
_KERNELBENCH_NAMES = ("Model", "get_inputs", "get_init_inputs")
_OTHER_NAMES = {*_KERNELBENCH_NAMES, "ModelNew", "custom_kernel", "ref_kernel"}  # than a problem's


class Assignment(NamedTuple):
    task: Task
    answers: list[Source]


def is_collection(task: Problem | PathLike) -> bool:
    return not isinstance(task, Problem) and Path(task).is_dir() and not Path(task, "task.yml").exists()


def one_task(task: Problem | PathLike, answers: Sequence[Path], dtype: str) -> Assignment:
    """A folder among the answers stands for the Python files in it."""
    files = [file for path in answers for file in (_python_files(path) if path.is_dir() else [path])]
    if not files:
        raise Error("There is no answer to judge. Give a Python file, or a folder of them.")
    return Assignment(_task(task, dtype), [*map(Source.read, files)])


def collection(folder: Path, answers: Sequence[Path], dtype: str) -> tuple[list[Assignment], list[Path]]:
    """Every task in the folder, and the files that answer none of them."""
    if not (tasks := dict(_tasks_in(folder, folder, dtype))):
        raise Error(f"{folder} holds no KernelBench file and no GPU MODE folder. Check its path.")
    assigned, strays = {path: Assignment(task, []) for path, task in tasks.items()}, []
    numbers = {path: _kernelbench_numbers(path) for path in tasks}
    for root in answers:
        for file in _python_files(root) if root.is_dir() else [root]:
            source, parts = Source.read(file), file.absolute().with_suffix("").parts
            numbered = re.match(r"level_(\d+)_problem_(\d+)_sample_", file.name)
            named = [p for p in tasks if (numbers[p] == numbered.groups() if numbered else _stem(p) in parts[-2:])]
            if len(named) > 1:  # as the same name in two levels
                named = [path for path in named if path.parent.name in parts] or named
            if len(named) > 1:
                raise Error(f"{file} could answer {named[0]} or {named[1]}. Put it in a folder like its task's.")
            if named:
                assigned[named[0]].answers.append(source)
            else:
                strays.append(file)
    if not any(one.answers for one in assigned.values()):
        raise Error(f"No answer belongs to a task in {folder}. Name each file, or its folder, as its task is named.")
    return list(assigned.values()), strays


def require_dtype(dtype: str) -> None:
    if dtype not in TOLERANCES:
        raise Error(f"KernelBench has no tolerance for the type {dtype!r}. Use one of: {', '.join(TOLERANCES)}.")


def _task(task: Problem | PathLike, dtype: str) -> Task:
    if isinstance(task, Problem):
        return task
    path = Path(task)
    if path.name == "task.yml" or path.is_dir():
        folder = path if path.is_dir() else path.parent
        return read_gpu_mode(folder.resolve().name, folder)
    source = Source.read(path) if path.suffix else None
    defined = _defined(source) if source else set()
    lacking = [name for name in _KERNELBENCH_NAMES if name not in defined]
    if source and not lacking:
        return KernelBenchTask(path.stem, source, dtype)
    # A problem's file is run in this process, which an answer's must never be.
    if source and defined & _OTHER_NAMES and b"kerndyno" not in source.content:
        advice = "Give the task before its answers, and a GPU MODE task as its folder."
        raise Error(f"{path} defines no {' and no '.join(lacking)}, which a KernelBench task needs. {advice}")
    return _problem(str(task), source)


@lru_cache(maxsize=8)
def _problem(target: str, source: Source | None) -> Problem:
    """The same object while its file is the same, so that its inputs are kept."""
    problem, *others = load_problems(target)
    if others:
        raise Error(f"{target} has {len(others) + 1} problems, and a task is one. Pass that kd.Problem to kd.judge.")
    return problem


def _tasks_in(root: Path, folder: Path, dtype: str) -> Iterator[tuple[Path, Task]]:
    for path in _in_order(folder):
        name = path.relative_to(root).as_posix()
        if (path / "task.yml").is_file():
            yield path.absolute(), read_gpu_mode(name, path)
        elif path.is_dir():
            yield from _tasks_in(root, path, dtype)
        elif path.suffix == ".py":
            defined = _defined(source := Source.read(path))
            if defined >= {*_KERNELBENCH_NAMES} and "ModelNew" not in defined:  # an answer often repeats its task
                yield path.absolute(), KernelBenchTask(name.removesuffix(".py"), source, dtype)


def _python_files(folder: Path) -> Iterator[Path]:
    for path in _in_order(folder):
        yield from _python_files(path) if path.is_dir() else [path] * (path.suffix == ".py")


def _in_order(folder: Path) -> list[Path]:
    """Numbers by their values, and without hidden files."""
    shown = (path for path in folder.iterdir() if not path.name.startswith((".", "__")))
    return sorted(shown, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), path.name))


def _stem(task: Path) -> str:
    return task.name.removesuffix(".py")


def _kernelbench_numbers(task: Path) -> tuple[str, str]:
    return task.parent.name.removeprefix("level"), task.name.partition("_")[0]


def _defined(source: Source) -> set[str]:
    """Its classes and functions, found without running it."""
    with suppress(SyntaxError, ValueError):
        return {
            node.name for node in ast.parse(source.content).body if isinstance(node, ast.ClassDef | ast.FunctionDef)
        }
    return set()
