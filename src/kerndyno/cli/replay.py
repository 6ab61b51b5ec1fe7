"""`kerndyno replay`."""

from pathlib import Path
from typing import Annotated

import typer

import kerndyno as kd
from kerndyno.cli import options
from kerndyno.cli.output import require_apart, require_json_target, saving, write_json


def replay(
    space: Annotated[
        Path,
        typer.Argument(
            metavar="SPACE", help="A CSV space, a results file, a Kernel Tuner cache or T4. It may be gzipped."
        ),
    ],
    strategy: options.Strategy = "default",
    prior: options.Priors = None,
    budget: Annotated[int, typer.Option(metavar="N", min=1, help="Distinct configs to try in each search.")] = 100,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of the first search.")] = 0,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, help="How many searches to average.")] = 20,
    json: options.JsonFile = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=V", help="Pick one space of several by problem, kernel, device or axis. May repeat."
        ),
    ] = None,
) -> None:
    """Score a search strategy on a recorded space, with no device."""
    require_apart([("--json", json)], [space, *(prior or ())])
    require_json_target(json, "replay")
    picked = dict(options.assignment(item, "--only n=4096") for item in only or ())
    result = kd.replay(space, strategy=strategy, budget=budget, seed=seed, seeds=seeds, only=picked, priors=prior or ())
    scores = [run.score for run in result.runs]
    error = "" if result.standard_error is None else f" (standard error {result.standard_error:.3f})"
    summary = (
        f"{space.name}: {result.configs:,} configs, the best at {result.best_ms:.4g} ms\n"
        f"strategy   {result.strategy}, {result.runs[0].evaluations:,} configs to a search\n"
        f"overhead   {result.overhead_s * 1e3:.2g} ms to choose each config\n"
        f"score      {result.score:.3f}{error}, where 1 means that it found the best\n"
        f"searches   {len(scores)}, of which {scores.count(1)} found the best; the worst scored {min(scores):.3f}"
    )
    with saving() as save:
        save(write_json, json, result.to_json())
        if json != "-":
            typer.echo(summary)
