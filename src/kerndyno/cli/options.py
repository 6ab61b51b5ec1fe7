"""The flags that commands share."""

import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import kerndyno as kd
from kerndyno.cli import output

_TARGET = "Problem files, or the names of built-in workloads."

Targets = Annotated[list[str] | None, typer.Argument(metavar="TARGET", help=_TARGET, show_default=False)]
Devices = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="cpu, cuda, wgpu, opencl or metal. Write cuda:1 for one GPU of several, or cuda:all. May repeat.",
    ),
]
Axes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=V,...", help="Values for an axis, as in n=4096,1M (powers of 1,024). May repeat."),
]
StoreFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Keep trials here, not in the cache folder.")]
JsonFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write the result as JSON. Use - for standard output.")
]
Budget = Annotated[int | None, typer.Option(metavar="N", help="Distinct configs to try per case.  [default: 500]")]
BudgetSeconds = Annotated[float | None, typer.Option(metavar="SECONDS", help="How long to search each case.")]
Strategy = Annotated[str, typer.Option(metavar="NAME", help="How to search: default, exhaustive or random.")]
Objectives = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="The metric to minimise, or max:NAME. Repeat it for a Pareto front."),
]
Seed = Annotated[int, typer.Option(metavar="N", help="Seeds the search, not the data.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="The time limit for one trial.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the trials on the workers of this Dask scheduler.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Measure again what the store already holds.")]
Priors = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Earlier results to learn from, also other tuners'. May repeat."),
]
Sanitize = Annotated[
    bool, typer.Option("--sanitize", help="Run the winners under compute-sanitizer, or ASan and UBSan on the CPU.")
]
Cache = Annotated[
    str | None,
    typer.Option(
        metavar="cold|warm",
        help="Cold flushes the caches before each sample. The default is cold on a GPU and warm on the CPU.",
    ),
]


def load(targets: Sequence[str] | None, axes: Sequence[str] | None) -> "list[kd.Problem]":
    """The problems, with `--axis` applied to each that has the axis."""
    with contextlib.redirect_stdout(sys.stderr):
        problems = kd.load_problems(list(targets) if targets else None)
    values = axis_values(axes)
    unknown = {name: given for name, given in values.items() if not any(name in one.axes for one in problems)}

    own = [{name: given for name, given in values.items() if name in one.axes} for one in problems]
    return [one.with_axes(**axes, **unknown) if values else one for one, axes in zip(problems, own, strict=True)]


def sources(targets: Sequence[str] | None, problems: "Sequence[kd.Problem] | None") -> list[Path]:
    """The problem files and their kernels' files. A built-in's name is no file."""
    kernels = [kernel.path for problem in problems or () for kernel in problem.kernels if kernel.path]
    return [*(Path(target) for target in targets or () if Path(target).suffix), *kernels]


def axis_values(axes: Sequence[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, text in (assignment(item, "--axis n=4096,1M") for item in axes or ()):
        parts = [part.strip() for part in text.split(",") if part.strip()]
        if any(re.fullmatch(r"0\d\d", part) for part in parts):
            raise kd.Error(f"In --axis {name}={text}, commas separate values. Write numbers without them.")
        values.setdefault(name, []).extend(parts)
    for spelling in values.get("dtype", ()):
        _explain_alias(spelling)
    return values


def _explain_alias(spelling: str) -> None:
    """NumPy's `float` and `int` are twice as wide as C's."""
    import numpy as np

    with contextlib.suppress(TypeError, ValueError, SyntaxError):  # the axis refuses what is no type
        if (name := np.dtype(spelling).name) != spelling:
            advice = f" For C's {spelling}, write {spelling}32." if spelling in ("float", "int") else ""
            output.print_error(f"Note: dtype={spelling} means {name}, as in NumPy.{advice}")


def config_values(given: Sequence[str] | None) -> dict[str, str]:
    """A config can be pasted as a table prints it, with spaces between its values, or given with commas."""
    items = (item for text in given or () for item in re.split(r"[,\s]+(?=\w+=)", text.strip()))
    return dict(assignment(item, "--config BLOCK=256") for item in items)


def timing(cache: Any) -> "kd.Timing":
    return kd.Timing(cache=cache)


def assignment(text: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise kd.Error(f"{text!r} is not NAME=VALUE. Write it as in {example}.")
    return name.strip(), value.strip()
