"""`kerndyno bench` and `kerndyno tune`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

import kerndyno as kd
from kerndyno.cli import options, output

_NEVER_RAN = ("compile_error", "invalid", "unsupported")


def bench(
    targets: options.Targets = None,
    device: options.Devices = None,
    axis: options.Axes = None,
    config: Annotated[
        list[str] | None, typer.Option(metavar="NAME=V,...", help="Parameter values to use. May repeat.")
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Run once in this process, untimed, for a profiler or printf.")
    ] = False,
    sanitize: options.Sanitize = False,
    timeout: options.Timeout = 60.0,
    cache: options.Cache = None,
    store: options.StoreFile = None,
    json: options.JsonFile = None,
) -> None:
    """Check and time one config of each kernel.

    With no target, it runs the built-in suite on every device.
    """
    output.require_json_target(json, "results")
    problems = options.load(targets, axis) if targets or axis else None
    output.require_apart([("--json", json)], options.sources(targets, problems), store)
    with output.progress_bar(json, drawn=not once) as progress:
        results = kd.bench(
            problems,
            device,
            config=options.config_values(config),
            timeout_s=timeout,
            timing=options.timing(cache),
            store=store,
            once=once,
            sanitize=sanitize,
            progress=progress,
        )
    _finish(results, json, sanitize)


def tune(
    targets: options.Targets,
    device: options.Devices = None,
    axis: options.Axes = None,
    objective: options.Objectives = None,
    budget: options.Budget = None,
    budget_s: options.BudgetSeconds = None,
    strategy: options.Strategy = "default",
    prior: options.Priors = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = 60.0,
    cache: options.Cache = None,
    store: options.StoreFile = None,
    fresh: options.Fresh = False,
    sanitize: options.Sanitize = False,
    scheduler: options.Scheduler = None,
    json: options.JsonFile = None,
) -> None:
    """Find the best correct config for each case.

    The best is the fastest, unless --objective names another metric.
    """
    output.require_json_target(json, "results")
    problems = options.load(targets, axis)
    output.require_apart([("--json", json)], options.sources(targets, problems), store)
    with output.progress_bar(json, resumable=True, fresh=fresh) as progress:
        results = kd.tune(
            problems,
            device,
            objective=objective,
            budget=budget,
            budget_s=budget_s,
            strategy=strategy,
            priors=prior or (),
            seed=seed,
            timeout_s=timeout,
            timing=options.timing(cache),
            store=store,
            fresh=fresh,
            sanitize=sanitize,
            scheduler=scheduler,
            progress=progress,
        )
    _finish(results, json, sanitize)


def _finish(results: "kd.Results", json: str | None, sanitize: bool) -> None:
    with output.saving() as save:
        none_ran = all(trial.status in _NEVER_RAN for trial in results.trials)
        if not (json and json != "-" and none_ran) or save(_keep_earlier, Path(json)):
            save(output.write_json, json, results.to_dict())
        output.console(json).print(results)
    if not results.complete or (sanitize and not all(t.sanitized or t.baseline for t in results.best)):
        raise typer.Exit(1)


def _keep_earlier(path: Path) -> None:
    """A run in which nothing ran must lose no times. Nor may it leave them where they would pass for its own."""
    earlier = kd.Results([])
    with contextlib.suppress(kd.Error):
        earlier = kd.Results.load(path) if path.is_file() else earlier
    if any(trial.time_s for trial in earlier.trials):
        earlier.save(copy := path.with_name(f"{path.stem}.previous{path.suffix}"))
        output.print_error(f"No config ran, so the times that {path} held are kept in {copy}.")
