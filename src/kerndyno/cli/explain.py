"""`kerndyno explain`."""

from typing import Annotated

import typer

import kerndyno as kd
from kerndyno.cli import options, output


def explain(
    targets: options.Targets,
    device: options.Devices = None,
    axis: options.Axes = None,
    kernel: Annotated[str | None, typer.Option(metavar="NAME", help="The only kernel to explain.")] = None,
    config: Annotated[
        list[str] | None, typer.Option(metavar="NAME=V,...", help="Parameter values to use. May repeat.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=V,...", help="Compare with a second config that has these values. May repeat."),
    ] = None,
    asm: Annotated[bool, typer.Option("--asm", help="Show the compile command and the machine code.")] = False,
    no_counters: Annotated[bool, typer.Option("--no-counters", help="Do not run Nsight Compute.")] = False,
    no_sanitize: Annotated[bool, typer.Option("--no-sanitize", help="Do not run the sanitizers.")] = False,
    timeout: options.Timeout = 60.0,
    cache: options.Cache = None,
    store: options.StoreFile = None,
    json: options.JsonFile = None,
) -> None:
    """Say what limits a kernel, and what to try next.

    It takes the tuned config, unless --config gives other values.
    """
    output.require_json_target(json, "explanation")
    problems = options.load(targets, axis)
    output.require_apart([("--json", json)], options.sources(targets, problems), store)
    with output.progress_bar(json) as progress:
        found = kd.explain(
            problems,
            device,
            kernel=kernel,
            config=options.config_values(config),
            against=options.config_values(against),
            asm=asm,
            counters=not no_counters,
            sanitize=not no_sanitize,
            timeout_s=timeout,
            timing=options.timing(cache),
            store=store,
            progress=progress,
        )
    with output.saving() as save:
        save(output.write_json, json, found.to_dict())
        output.console(json).print(found)
    if not found.complete:
        raise typer.Exit(1)
