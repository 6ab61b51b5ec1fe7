"""The configs that one call may use: Triton's list after its pruning, or a space of `params`."""

import math
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Protocol

import triton

from kerndyno.autotuning.source import code_digest
from kerndyno.searching.space import Space
from kerndyno.spec.expressions import Expression
from kerndyno.spec.rules import Condition, Rule, bind_rules
from kerndyno.spec.triton_configs import UNSAID
from kerndyno.spec.values import Config

# What `triton.Config` takes beside the kernel's own arguments.
OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_MOST_COMBINATIONS = 200_000


def label(value: Any) -> Any:
    """As JSON holds it, and the same in every process."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, tuple | list):
        return str([label(one) for one in value])
    if getattr(value, "shape", ()):
        return str(list(value.shape))
    if type(value).__name__ == "constexpr":
        return label(value.value)
    if type(value).__module__ == "numpy":
        return label(value.item())
    return getattr(value, "__name__", None) or str(value).partition(" at 0x")[0]


def settings_of(config: Any, ignored: Collection[str] = ()) -> Config:
    """A `triton.Config` as plain values."""
    given = config.all_kwargs().items()
    return {name: label(value) for name, value in given if name not in ignored and UNSAID.get(name, ()) != value}


def triton_config(values: Mapping[str, Any]) -> Any:
    options = {name: values[name] for name in OPTIONS if name in values}
    return triton.Config({name: value for name, value in values.items() if name not in options}, **options)


class Configs(Protocol):
    """Each config goes by its settings. A search moves in `space`, whose points may have other names."""

    @property
    def space(self) -> Space: ...

    @property
    def identity(self) -> object:
        """Changes with the configs."""

    def some(self, count: int) -> list[Config]:
        """All in their order, if there are no more. Otherwise the first, and then always the same random ones."""

    def find(self, settings: Config) -> Any:
        """The `triton.Config`, or None if this call may not use it."""

    def place(self, settings: Config) -> tuple[int, ...]:
        """Ties go to the earliest."""

    def point_of(self, settings: Config) -> Config: ...

    def settings_at(self, point: Config) -> Config: ...


class Listed(Configs):
    """`ignored` are the names that heuristics set, which torch.compile copies into the configs."""

    def __init__(self, configs: Iterable[Any], ignored: Collection[str] = ()) -> None:
        self._configs: list[Any] = []
        self._settings: list[Config] = []
        self._places: dict[frozenset[Any], int] = {}
        for config in configs:
            settings = settings_of(config, ignored)
            if (twin := self.find(settings)) is not None and twin.pre_hook is not config.pre_hook:
                settings["pre_hook"] = len(self._configs)
            if self._places.setdefault(frozenset(settings.items()), len(self._configs)) == len(self._configs):
                self._configs.append(config)
                self._settings.append(settings)

    @cached_property
    def space(self) -> Space:
        rows = {tuple(point.values()) for point in self._points}
        params = {name: [point[name] for point in self._points] for name in self._points[0]}
        return Space(params, [Rule(frozenset(params), lambda point: tuple(point[name] for name in params) in rows)])

    @property
    def identity(self) -> object:
        return self._settings, [code_digest(config.pre_hook) for config in self._configs if config.pre_hook]

    def some(self, count: int) -> list[Config]:
        first, *others = self._settings
        return [first, *(others if len(others) < count else random.Random(0).sample(others, count - 1))]

    def find(self, settings: Config) -> Any:
        place = self._places.get(frozenset(settings.items()))
        return None if place is None else self._configs[place]

    def place(self, settings: Config) -> tuple[int, ...]:
        return (self._places[frozenset(settings.items())],)

    def point_of(self, settings: Config) -> Config:
        return self._points[self.place(settings)[0]]

    def settings_at(self, point: Config) -> Config:
        return self._settings[self._points.index(point)]

    @cached_property
    def _points(self) -> list[Config]:
        """Configs that fill too little of the product of their values have nothing to learn from but their order."""
        names = dict.fromkeys(name for settings in self._settings for name in settings)
        points = [{name: settings.get(name, 0) for name in names} for settings in self._settings]
        is_sparse = math.prod(len({point[name] for point in points}) for name in names) > _MOST_COMBINATIONS
        is_distinct = len({tuple(point.values()) for point in points}) == len(points)
        return points if is_distinct and not is_sparse else [{"place": place} for place in range(len(points))]


class Product(Configs):
    def __init__(self, params: Mapping[str, Sequence[Any]], rules: Sequence[Rule]) -> None:
        self._space = Space(params, rules)

    @property
    def space(self) -> Space:
        return self._space

    @property
    def identity(self) -> object:
        return self._space.params

    def some(self, count: int) -> list[Config]:
        space = self._space
        if space.count(count, quick=True) is not None:
            return [self.settings_at(point) for point in space]
        first = space.first()
        others = (point for point in map(space.config, space.sample(random.Random(0))) if point != first)
        return [] if first is None else [self.settings_at(point) for point in (first, *islice(others, count - 1))]

    def find(self, settings: Config) -> Any:
        point = self.point_of(settings)
        return triton_config(point) if point in self._space and self.settings_at(point) == settings else None

    def place(self, settings: Config) -> tuple[int, ...]:
        return self._space.point(self.point_of(settings)) or ()

    def point_of(self, settings: Config) -> Config:
        return {
            name: next((value for value in values if label(value) == (UNSAID | settings).get(name)), None)
            for name, values in self._space.params.items()
        }

    def settings_at(self, point: Config) -> Config:
        return settings_of(triton_config(point))


def sample_of(params: Mapping[str, Sequence[Any]], where: Sequence[Condition], count: int) -> list[Any]:
    """Some `triton.Config`s of a space, by those of its rules that name no argument of a call."""
    terms = [term for rule in where for term in (rule.terms() if isinstance(rule, Expression) else [rule])]
    own = [term for term in terms if params.keys() >= set(term.names) and not getattr(term, "takes_rest", False)]
    space = Product(params, bind_rules(own, params, {}, {}, {}))
    return [space.find(settings) for settings in space.some(count)]
