"""`kerndyno table`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import kerndyno as kd
from kerndyno.cli import options, output


def table(
    targets: options.Targets = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Write the table as .json, .py, .h, .rs or .cmake. May repeat."),
    ] = None,
    check: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Measure this JSON table again, and fail if it has gone stale."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(help="How much worse than the best a choice may be: 0.02, the default, is 2%."),
    ] = None,
    device: options.Devices = None,
    axis: options.Axes = None,
    objective: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The metric to minimise, or max:NAME.  [default: time_s]")
    ] = None,
    budget: options.Budget = None,
    budget_s: options.BudgetSeconds = None,
    strategy: options.Strategy = "default",
    prior: options.Priors = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = 60.0,
    cache: options.Cache = None,
    store: options.StoreFile = None,
    fresh: options.Fresh = False,
    sanitize: Annotated[
        bool | None,
        typer.Option(
            "--sanitize/--no-sanitize",
            help="Run each choice under the sanitizers. By default it does, where they are installed.",
            show_default=False,
        ),
    ] = None,
    scheduler: options.Scheduler = None,
    json: options.JsonFile = None,
) -> None:
    """Sweep the sizes and write a dispatch table.

    With --check, it measures an existing table again.
    """
    if check and (out or axis):
        raise kd.Error("--check measures a table at its own sizes and writes none. Drop --out and --axis.")
    if not check and not targets:
        raise kd.Error("Name a TARGET: a problem file or a built-in workload.")
    output.require_apart([("--json", json)], [check])
    output.require_json_target(json, "table check" if check else "table")
    for path in out or ():
        kd.Table.check_path(path)
        output.require_writable(path)
    problems = options.load(targets, axis) if targets else []
    # Without --check, --json writes the table too, so it may name the same file as an --out of JSON.
    forms = [(f"--out FILE{path.suffix.lower()}", path) for path in out or ()]
    repeats = json and any(path.suffix.lower() == ".json" and kd.OutputFile(json).is_same(path) for path in out or ())
    inputs = options.sources(targets, problems)
    output.require_apart([*forms, ("--json", None if repeats else json)], inputs, store)
    settings: dict[str, Any] = {
        "objective": objective,
        "budget": budget,
        "budget_s": budget_s,
        "strategy": strategy,
        "priors": prior or (),
        "seed": seed,
        "timeout_s": timeout,
        "timing": options.timing(cache),
        "store": store,
        "scheduler": scheduler,
        "sanitize": sanitize,
        **({} if tolerance is None else {"tolerance": tolerance}),
    }
    if check:
        with output.progress_bar(json) as progress:
            verdict = kd.check_table(check, problems, device, progress=progress, **settings)
        with output.saving() as save:
            written = save(output.write_json, json, verdict.to_dict())
            output.print_wrapped(output.console(json), verdict.summary())
            output.say_written([json] * written)
        raise typer.Exit(int(verdict.stale))
    command = shlex.join(["kerndyno", *sys.argv[1:]])
    with output.progress_bar(json, resumable=True, fresh=fresh) as progress:
        made = kd.make_table(problems, device, command=command, fresh=fresh, progress=progress, **settings)
    _finish(made, out or [], None if repeats and made.problems else json)


def _finish(made: "kd.Table", out: list[Path], json: str | None) -> None:
    if json and json.lower().endswith(".json") and made.problems:  # `save` names the problem file from its folder
        out, json = [*out, Path(json)], None
    try:
        with output.saving() as save:
            written = [path for path in out if save(made.save, path)]
            is_written = save(output.write_json, json, made.to_dict())
            output.console(json).print(made)
            output.say_written([*written, *[json] * is_written])
    except kd.Error as error:
        if not made.failures:
            raise
        output.print_error(str(error))  # the failures are why a file was kept, so they give the status
    raise typer.Exit(int(bool(made.failures)))
