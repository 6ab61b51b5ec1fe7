"""`kerndyno run`."""

from pathlib import Path
from typing import Annotated

import typer

import kerndyno as kd
from kerndyno.cli import output

# All that follows the script or the module is the program's.
CONTEXT = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def run(
    program: Annotated[
        list[str], typer.Argument(metavar="SCRIPT [ARGS]...", help="A Python script, or -m MODULE, and its arguments.")
    ],
    table: Annotated[Path, typer.Option(metavar="FILE", help="The table of pinned configs. New winners are added.")],
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Time nothing and write nothing. Unseen sizes take the nearest entry.")
    ] = False,
) -> None:
    """Run a program with every triton.autotune in it replaced.

    It exits with the program's own status.
    """
    ended = kd.run(program, table, frozen)
    output.console("-").print(ended)
    raise typer.Exit(ended.status)
