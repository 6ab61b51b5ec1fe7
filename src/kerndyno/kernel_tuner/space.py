"""The configs that a script's `tune_params` and `restrictions` allow."""

import inspect
import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from kerndyno.kernel_tuner.errors import BadArgument, mapping, require, unsupported
from kerndyno.kernel_tuner.expressions import Config, evaluate, names_in

_RESERVED = ("time", "grid_size_x", "grid_size_y", "grid_size_z")
# In Kernel Tuner these are no macros, but change the state of the device.
_SETTINGS = ("nvml_", "tegra_gr_clock", "cuda_sm_percentage")


class Rule(NamedTuple):
    names: Sequence[str]
    allows: Callable[[Config], Any]


def parameters(tune_params: Any) -> dict[str, list[Any]]:
    params = {}
    for name, values in mapping(tune_params, "tune_params").items():
        is_list = np.iterable(values) and not isinstance(values, str | dict)
        params[name] = list({str(value): value for value in values}.values()) if is_list else []
        require(params[name], f"tune_params[{name!r}]", values, "a list of one or more values")
        if name in _RESERVED:
            raise BadArgument(f"In tune_params, the name {name!r} is forbidden, as it means something else. Rename it.")
        if name.startswith(_SETTINGS):
            raise unsupported(f"{name!r} in tune_params", "kerndyno never changes a device's settings. Leave it out.")
    return params


def rules(restrictions: Any, names: Sequence[str]) -> list[Rule]:
    listed = restrictions if isinstance(restrictions, list | tuple) else [] if restrictions is None else [restrictions]
    return [_rule(restriction, names) for restriction in listed]


def _rule(given: Any, names: Sequence[str]) -> Rule:
    """A function takes the config as a dict, or parameters by their names, or all parameters in order."""
    if isinstance(given, str):
        return Rule(
            [name for name in names if name in names_in(given)], lambda c: evaluate(given, c, "The restriction")
        )
    if not callable(given) or hasattr(given, "forwardCheck"):  # python-constraint's objects are callable
        raise unsupported(f"A {type(given).__name__} in restrictions", "Give a string or a function.")
    parameters = inspect.signature(given).parameters.values()
    taken = [one.name for one in parameters if one.default is one.empty or one.name in names]
    if taken and set(taken) <= set(names):
        return Rule(taken, lambda config: given(**{name: config[name] for name in taken}))
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        return Rule(names, lambda config: given(**config))
    if len(taken) == 1 and not any(one.kind is one.VAR_POSITIONAL for one in parameters):
        return Rule(names, lambda config: given(dict(config)))
    require(len(taken) in (1, len(names)), "A function in restrictions", given, "one that takes the config as a dict")
    return Rule(names, lambda config: given(*(config[name] for name in names)))


class Space:
    """Only the combinations of the parameters that some rule names are listed."""

    def __init__(self, params: dict[str, list[Any]], rules: Sequence[Rule]) -> None:
        self.params, self.rules = params, rules
        self._free = {name: values for name, values in params.items() if not any(name in one.names for one in rules)}
        self._rows: list[Config] = [{}] if all(one.allows({}) for one in rules if not one.names) else []
        bound = set[str]()
        for name in (name for name in params if name not in self._free):
            bound.add(name)
            due = [one.allows for one in rules if name in one.names and bound.issuperset(one.names)]
            longer = ({**row, name: value} for row in self._rows for value in params[name])
            self._rows = [row for row in longer if all(allows(row) for allows in due)]
        self.size = len(self._rows) * math.prod(map(len, self._free.values()))

    def __iter__(self) -> Iterator[Config]:
        """With the last parameter varying fastest."""

        def extend(config: Config, names: list[str], rows: list[Config]) -> Iterator[Config]:
            if not names:
                yield config
            elif (name := names[0]) in self._free:
                for value in self._free[name]:
                    yield from extend({**config, name: value}, names[1:], rows)
            else:
                for _, group in groupby(rows, lambda row: str(row[name])):
                    alike = list(group)
                    yield from extend({**config, name: alike[0][name]}, names[1:], alike)

        return extend({}, list(self.params), self._rows) if self._rows else iter(())

    def sample(self, count: int, seed: int) -> Iterator[Config]:
        """Distinct random configs."""
        rng, seen = random.Random(seed), set[int]()
        while len(seen) < min(count, self.size):
            if (index := rng.randrange(self.size)) in seen:
                continue
            seen.add(index)
            drawn = {}
            for name, values in self._free.items():
                index, at = divmod(index, len(values))
                drawn[name] = values[at]
            yield {name: (self._rows[index] | drawn)[name] for name in self.params}
