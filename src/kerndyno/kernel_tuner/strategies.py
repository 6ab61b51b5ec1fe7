"""Kernel Tuner's strategies by name. For those that learn from their trials, `kd.search` stands in."""

import inspect
import math
import numbers
import random
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.kernel_tuner.errors import mapping, require, unsupported, whole
from kerndyno.kernel_tuner.expressions import Config
from kerndyno.kernel_tuner.space import Rule, Space

_LEARNING = (
    *("adaptive_tabu_greywolf", "basinhopping", "bayes_opt", "diff_evo", "dual_annealing", "firefly_algorithm"),
    *("genetic_algorithm", "greedy_ils", "greedy_mls", "hybrid_vndx", "minimize", "mls", "ordered_greedy_mls", "pso"),
    *("pyatf_strategies", "simulated_annealing", "skopt"),
)
_NAMES = ("brute_force", "random_sample", *_LEARNING)
_LEARNING_BUDGET = 100

# Tries configs, and gives the cost of the last, which is infinite if that was skipped.
Try = Callable[[Iterable[Config]], float]


class OutOfTime(Exception):
    """Raised by a `Try` to end the search."""


def __getattr__(name: str) -> str:
    """A script may pass `strategies.pso` for "pso"."""
    if name not in _NAMES:
        raise AttributeError(f"There is no strategy {name!r}. Use one of: {', '.join(_NAMES)}.")
    return name


class Strategy:
    def __init__(self, name: Any, options: Any, seed: Any, objectives: int) -> None:
        self._name = name or "brute_force"
        if self._name not in _NAMES:
            raise unsupported(f"strategy={name!r}", f"Use one of: {', '.join(_NAMES)}.")
        if self._name in _LEARNING and objectives > 1:
            raise unsupported(f"strategy={name!r} with several objectives", "Use 'brute_force' or 'random_sample'.")
        options = mapping(options, "strategy_options")
        most, self.limit_s = options.pop("max_fevals", None), options.pop("time_limit", None)
        self._fraction = options.pop("fraction", 0.1) if name == "random_sample" else 1
        if options:
            raise unsupported(f"{min(options)!r} in strategy_options", "Give only 'max_fevals' or 'time_limit'.")
        self._most = None if most is None else whole(most, "max_fevals", 1)
        require(self.limit_s is None or _is_within(self.limit_s, math.inf), "time_limit", self.limit_s, "above 0")
        require(_is_within(self._fraction, 1), "fraction", self._fraction, "above 0, and at most 1")
        self._seed = random.getrandbits(32) if seed is None else whole(seed, "seed")
        if self._name in _LEARNING:
            warnings.warn(f"kerndyno's own search takes the place of strategy={name!r}.", stacklevel=3)

    def search(self, space: Space, try_configs: Try) -> None:
        with suppress(OutOfTime):
            if self._name == "random_sample":
                try_configs(space.sample(self._most or math.ceil(space.size * self._fraction), self._seed))
            elif self._name == "brute_force":
                try_configs(islice(space, self._most))
            elif space.size:
                self._learn(space, try_configs)

    def _learn(self, space: Space, try_configs: Try) -> None:
        originals = {name: {_plain(value): value for value in values} for name, values in space.params.items()}

        def original(config: Config) -> Config:
            return {name: originals[name][value] for name, value in config.items()}

        def as_callback(rule: Rule) -> Callable[..., Any]:
            """kerndyno tests a rule as soon as the parameters that it names have values."""
            callback: Any = lambda **config: rule.allows(original(config))  # noqa: E731
            named = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in rule.names]
            callback.__signature__ = inspect.Signature(named)
            return callback  # type: ignore[no-any-return]

        params = {name: list(values) for name, values in originals.items()}
        # A space that fits the budget is tried in order, which would not suit a time limit.
        budget = self._most or (_LEARNING_BUDGET if self.limit_s is None else max(space.size - 1, _LEARNING_BUDGET))
        where = [*map(as_callback, space.rules)]
        kd.search(lambda config: try_configs([original(config)]), params, where, budget, self._seed)


def _is_within(value: Any, most: float) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) <= most


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else str(value)
