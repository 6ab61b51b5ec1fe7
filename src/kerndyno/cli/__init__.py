"""The command line: arguments and terminal output. It imports nothing heavy until a command runs."""

import errno
import sys

import typer

import kerndyno as kd
from kerndyno.cli import output, program, streams
from kerndyno.cli.compare import compare
from kerndyno.cli.devices import devices, selftest
from kerndyno.cli.explain import explain
from kerndyno.cli.export import export
from kerndyno.cli.judge import judge
from kerndyno.cli.replay import replay
from kerndyno.cli.report import report
from kerndyno.cli.run import bench, tune
from kerndyno.cli.table import table

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (devices, bench, tune, explain, table, export, compare, judge, report, replay, selftest):
    app.command()(command)
app.command(context_settings=program.CONTEXT)(program.run)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kerndyno {kd.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    """Check, time and tune compute kernels, and turn sweeps into dispatch tables.

    \b
    Exit status:
      0  The command did its job, even if some configs failed.
      1  A case has no valid config, a table is stale, a selftest failed,
         compare found a regression, or judge refused an answer.
      2  The usage or a file is bad.
    """


def main() -> None:
    with streams.guarded():
        try:
            app(prog_name="kerndyno")
        except kd.Error as error:
            output.print_error(f"Error: {error}")
            sys.exit(2)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            output.print_error(
                f"Error: Cannot write {error.filename or 'a working file'}: {error.strerror}. "
                "Make room, or move KERNDYNO_CACHE_DIR and TMPDIR to another disk."
            )
            sys.exit(2)
