"""`search`: the default strategy, for any function."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kerndyno.searching.priors import Run
from kerndyno.searching.protocol import Strategy
from kerndyno.searching.space import Space
from kerndyno.searching.strategies import make_strategy
from kerndyno.spec.errors import Error
from kerndyno.spec.rules import Where, bind_rules, conditions
from kerndyno.spec.values import Config, distinct, plain

Objective = Callable[[Config], float | None]


def search(
    objective: Objective,
    params: Mapping[str, Iterable[Any]],
    where: Where = None,
    budget: int = 100,
    seed: int = 0,
    priors: Sequence[Run] = (),
) -> Config:
    """Find the config with the lowest cost for any function, with the default strategy and no device.

    Args:
        objective: Gets a config as a dict and gives its cost. None, NaN and positive infinity are failures.
        params, where: As for a `Kernel`.
        budget, seed: The most configs to try, and the seed of the search.
        priors: Earlier runs, each a list of `(config, cost)` with None for a failure. They only choose what to try.
    """
    if not callable(objective):
        raise Error(f"The objective must be a function that takes a config and returns its cost, not {objective!r}.")
    if not isinstance(params, Mapping):
        raise Error(f"params must map each name to its values, such as {{'BLOCK': [64, 128]}}, not {params!r}.")
    values = {name: distinct(listed, f"The parameter {name!r}") for name, listed in params.items()}
    space = Space(values, bind_rules(conditions(where, "`where`"), values, {}, {}, {}))
    tried = list(evaluate(make_strategy("default", space, budget, seed, priors=_as_runs(priors)), objective))
    if not tried:
        raise Error("`where` allows no config, so there is nothing to search. Loosen it, or add values.")
    costed = [(config, cost) for config, cost in tried if cost is not None]
    if not costed:
        raise Error(
            f"The objective gave None, NaN or infinity for all {len(tried)} configs tried. "
            "Check that it returns the cost, or raise the budget."
        )
    return min(costed, key=lambda pair: pair[1])[0]


def evaluate(strategy: Strategy, objective: Objective) -> Iterator[tuple[Config, float | None]]:
    """Run a strategy to its end, giving each config with its cost."""
    while batch := strategy.ask():
        for config in batch:
            cost = _as_cost(objective(dict(config)), config)
            strategy.tell(config, cost)
            yield config, cost


def _as_runs(priors: Any) -> list[Run]:
    try:
        return [
            [
                (
                    {name: plain(value, f"In a prior, {name!r}") for name, value in config.items()},
                    _as_cost(cost, config),
                )
                for config, cost in run
            ]
            for run in priors
        ]
    except (TypeError, ValueError, AttributeError):
        raise Error("priors is a list of runs, and each run a list of (config, cost). Write [run] for one.") from None


def _as_cost(result: Any, config: Config) -> float | None:
    try:
        return None if result is None or math.isnan(result) or result == math.inf else float(result)
    except (TypeError, OverflowError):
        raise Error(f"The objective gave {result!r} for {config}. Return a number, or None for a failure.") from None
