"""`kerndyno report`."""

from pathlib import Path
from typing import Annotated

import typer

import kerndyno as kd
from kerndyno.cli import output


def report(
    results: Annotated[
        Path,
        typer.Argument(
            metavar="RESULTS", help="A file from --json, a CSV space, or Kernel Tuner's, T4's or Google Benchmark's."
        ),
    ],
    out: Annotated[
        list[Path],
        typer.Option(
            metavar="FILE", help="Write the report as .html, .md or .csv; or as .json with --format. May repeat."
        ),
    ],
    table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Show the ranges of this JSON dispatch table too.")
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write another tool's JSON: google-benchmark or t4.")
    ] = None,
) -> None:
    """Turn results into HTML, Markdown, CSV or another tool's JSON."""
    for path in out:
        output.require_writable(path)
    kd.report(results, out, table=table, format=format)
    output.say_written(out)
