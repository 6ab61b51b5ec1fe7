"""One call of `tune_kernel`: each config's result, from the cache or from the device, and the lines that it prints."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from itertools import tee
from typing import Any

from kerndyno.kernel_tuner.cache import Cache
from kerndyno.kernel_tuner.errors import BadArgument
from kerndyno.kernel_tuner.expressions import Config
from kerndyno.kernel_tuner.objectives import Objectives
from kerndyno.kernel_tuner.runner import Measured
from kerndyno.kernel_tuner.strategies import OutOfTime
from kerndyno.kernel_tuner.util import Result, get_config_string, get_instance_string

LOG = logging.getLogger("kerndyno.kernel_tuner")
_MEASURING = ("compile_time", "verification_time", "benchmark_time")
SPENT = (*_MEASURING, "strategy_time", "framework_time")

Measure = Callable[[Iterable[Config]], Generator[Measured]]


class Tuning:
    """With no `measure`, it is a simulation: the cache has every result, and their recorded times count as spent."""

    def __init__(
        self,
        measure: Measure | None,
        cache: Cache | None,
        objectives: Objectives,
        deadline: float,
        quiet: bool,
        verbose: bool,
        observed: Sequence[str],
    ) -> None:
        self._measure, self._cache, self._objectives, self._deadline = measure, cache, objectives, deadline
        self._quiet, self._verbose, self._observed = quiet, verbose, observed
        self.results: list[Result] = []
        self.simulated_ms, self._idle_since = 0.0, time.perf_counter()

    def try_configs(self, configs: Iterable[Config]) -> float:
        """Gives the cost of the last."""
        strategy_ms, cost = (time.perf_counter() - self._idle_since) * 1e3, math.inf
        configs, ahead = tee(configs)
        unknown = (config for config in ahead if not (self._cache and config in self._cache))
        with closing((self._measure or self._refuse)(unknown)) as measured:
            for config in configs:
                start = time.perf_counter()
                result = self._recall(config) or self._record(config, next(measured))
                spent_ms = (time.perf_counter() - start) * 1e3 - sum(result[name] for name in _MEASURING)
                result |= {"strategy_time": strategy_ms, "framework_time": max(spent_ms, 0.0)}
                self.results.append(result)
                strategy_ms, cost = 0.0, self._objectives.costs(result)[0]
                if time.perf_counter() + self.simulated_ms / 1e3 > self._deadline:
                    raise OutOfTime
        self._idle_since = time.perf_counter()
        return cost

    def best(self, params: Iterable[str]) -> Any:
        """Prints it too. With several objectives it is a list."""
        best, names = self._objectives.best(self.results), list(self._objectives.higher_is_better)
        title = f"CONFIGURATIONS FOR OBJECTIVES: {names}" if names[1:] else f"CONFIGURATION FOR OBJECTIVE {names[0]}"
        self.say(f"\nBEST PERFORMING {title}:")
        for result in best:
            self._show(result, [*params, *names])
        return best if names[1:] else best[0]

    def say(self, line: str) -> None:
        LOG.info(line)
        if not self._quiet:
            print(line)

    def _recall(self, config: Config) -> Result | None:
        if not (self._cache and config in self._cache):
            return None
        result = self._cache[config]
        # Only a simulation spends again what the entry once took.
        result |= {name: 0 if self._measure else result.get(name, 0) for name in _MEASURING}
        self.simulated_ms += sum(result[name] for name in _MEASURING)
        self._objectives.add_metrics(result)
        if not self._measure:
            self._show(result, [*config, "time"])
        return result

    def _record(self, config: Config, measured: Measured) -> Result:
        if measured.cause and self._verbose:
            print(f"skipping config {get_instance_string(config)} reason: {measured.cause}")
        result = {**config, **measured.figures}
        self._objectives.add_metrics(result)
        result["timestamp"] = str(datetime.now(UTC))
        if self._cache:
            self._cache.add(config, result)
        self._show(result, [*config, "time", *self._observed])
        return result

    def _show(self, result: Result, keys: list[str]) -> None:
        self.say(get_config_string(result, [*keys, *self._objectives.metrics], {"time": "ms"} if self._measure else {}))

    def _refuse(self, configs: Iterable[Config]) -> Generator[Measured]:
        for config in configs:
            raise BadArgument(
                f"The cache lacks {get_config_string(config)}, and simulation_mode measures nothing. "
                "Give the tune_params and restrictions that it was made with."
            )
        yield from ()
