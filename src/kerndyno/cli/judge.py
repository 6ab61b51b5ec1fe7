"""`kerndyno judge`."""

from pathlib import Path
from typing import Annotated

import typer

import kerndyno as kd
from kerndyno.cli import options, output


def judge(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK", help="A KernelBench file, a GPU MODE folder, a problem file, or a folder of tasks."
        ),
    ],
    answers: Annotated[list[Path], typer.Argument(metavar="ANSWER...", help="Files, or folders of them.")],
    device: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="cpu, cuda, cuda:1 or cuda:all. May repeat.")
    ] = None,
    compile: Annotated[
        bool, typer.Option("--compile", help="Time against torch.compile of the reference too.")
    ] = False,
    dtype: Annotated[
        str, typer.Option(metavar="TYPE", help="For KernelBench: float32, float16 or bfloat16.")
    ] = "float32",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time limit for one step of an answer, such as its import.")
    ] = 300.0,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Judge on the workers of this Dask scheduler.")
    ] = None,
    store: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep a folder's verdicts here, not in the cache folder.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Judge again what the store already holds.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report as .html or .md.")] = None,
    json: options.JsonFile = None,
) -> None:
    """Accept or refuse generated kernels, and time the right ones.

    The exit status is 1 if any answer is refused.
    """
    output.require_apart([("--json", json), ("--out", out)], [task, *answers], store)
    output.require_json_target(json, "verdicts")
    if out:
        kd.Verdicts.check_path(out)
    with output.progress_bar(json) as progress:
        verdicts = kd.judge(
            task,
            answers,
            device,
            compile=compile,
            dtype=dtype,
            timeout_s=timeout,
            store=store,
            fresh=fresh,
            progress=progress,
            scheduler=scheduler,
        )
    with output.saving() as save:
        save(output.write_json, json, verdicts.to_dict())
        if out:
            save(verdicts.save, out)
        output.console(json).print(verdicts)
    if not verdicts.accepted:
        raise typer.Exit(1)
