"""A recorded space: the time of every valid config."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kerndyno.searching.space import Space
from kerndyno.spec.rules import Rule
from kerndyno.spec.values import Config


@dataclass(frozen=True)
class Recording:
    """`times_ms` is keyed by the values of `names`, and holds None where a config failed."""

    names: tuple[str, ...]
    times_ms: dict[tuple[Any, ...], float | None]

    @cached_property
    def space(self) -> Space:
        # Sorted, so that the order of the rows, which may follow their times, tells a strategy nothing.
        columns = zip(self.names, zip(*self.times_ms, strict=True), strict=True)
        params = {name: sorted(set(values), key=_natural) for name, values in columns}
        return Space(params, [Rule(frozenset(params), lambda c: tuple(map(c.get, self.names)) in self.times_ms)])

    @cached_property
    def best_ms(self) -> float:
        return min(time for time in self.times_ms.values() if time is not None)

    def time_ms(self, config: Config) -> float | None:
        return self.times_ms[tuple(config[name] for name in self.names)]


def _natural(value: Any) -> tuple[int, Any]:
    """An order for values of mixed types."""
    if isinstance(value, tuple):
        return 2, tuple(map(_natural, value))
    return (3, 0) if value is None else (isinstance(value, str), value)
