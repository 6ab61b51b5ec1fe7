"""What a search looks for: the least time, unless the user names a metric."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kerndyno.spec.errors import Error

TIME = "time_s"
# A metric that is infinite has this value, as JSON has no infinity.
INFINITE = 1e100
# Within one case, the highest of these rates is the least time.
_RATES = ("gb_per_s", "gflop_per_s", "items_per_s")

# One value for each objective, turned so that less is better.
Costs = tuple[float, ...]


class Objective(NamedTuple):
    name: str = TIME
    maximised: bool = False

    @classmethod
    def parse(cls, text: str) -> "Objective":
        """From `NAME`, `min:NAME` or `max:NAME`."""
        direction, _, name = (part.strip() for part in text.rpartition(":"))
        if direction not in ("", "min", "max") or not name:
            raise Error(f"The objective {text!r} is not a metric's name. Write NAME to minimise it, or max:NAME.")
        if name in _RATES:
            if not direction:
                raise Error(f"The least {name} is that of the slowest config. Write max:{name}, or else min:{name}.")
            return cls(TIME, direction != "max")
        return cls(TIME if name == "time" else name, direction == "max")

    def cost(self, values: Mapping[str, float | None]) -> float:
        """Infinite if the metric has no value."""
        value = values.get(self.name)
        return math.inf if value is None else -value if self.maximised else value

    def __str__(self) -> str:
        return "max:" * self.maximised + self.name


LEAST_TIME = (Objective(),)


def parse_objectives(given: str | Iterable[str] | None) -> tuple[Objective, ...]:
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable | None) else list(given or ())
    if not all(isinstance(text, str) for text in texts):
        raise Error(f"objective={given!r} must be a metric's name, or a list of names. Define it in metrics=.")
    objectives = tuple(dict.fromkeys(map(Objective.parse, texts)))
    if len({objective.name for objective in objectives}) < len(objectives):
        raise Error(f"The objectives {', '.join(texts)} both minimise and maximise one metric. Keep one of them.")
    return objectives or LEAST_TIME


def dominates(one: Costs, other: Costs) -> bool:
    return one != other and all(own <= theirs for own, theirs in zip(one, other, strict=True))


def pareto_front(points: Sequence[Costs]) -> list[int]:
    """The indexes of the points that no other dominates, in order of their costs."""
    front: list[int] = []
    for index in sorted(range(len(points)), key=points.__getitem__):
        if not any(dominates(points[kept], points[index]) for kept in front):
            front.append(index)
    return front
