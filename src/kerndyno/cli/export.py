"""`kerndyno export`."""

from pathlib import Path
from typing import Annotated

import typer

import kerndyno as kd
from kerndyno.cli import output


def export(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="The JSON file of `table` or of `run`.")],
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write.")] = Path(),
    form: Annotated[str, typer.Option(metavar="NAME", help="vllm or sglang.")] = "vllm",
    batch: Annotated[str, typer.Option(metavar="NAME", help="The axis or key that is the batch size.")] = "M",
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="The problem or kernel, if the table holds several.")
    ] = None,
) -> None:
    """Write a table as vLLM's or SGLang's config files."""
    output.say_written(kd.export(table, folder, form, batch=batch, kernel=kernel))
