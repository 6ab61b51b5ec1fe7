"""What a strategy is given, and what it must do."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kerndyno.searching.groups import Point
from kerndyno.searching.priors import Run
from kerndyno.searching.space import Space
from kerndyno.spec.values import Case, Config

# Less is better. It is a tuple if there are several objectives, and None if the config failed.
Cost = Any


@dataclass(frozen=True)
class Search:
    """At most `budget` configs, beginning with those of `start` that are in the space.

    `anytime` says that the caller may stop before the budget is spent, so that order matters even in a small space.
    `priors` are related searches, the most alike first. With `may_stop`, it ends once more trials are unlikely to gain.
    """

    space: Space
    budget: int
    seed: int
    start: Sequence[Mapping[str, Any]] = ()
    anytime: bool = False
    kernel: str = ""
    case: Case = field(default_factory=dict)
    priors: Sequence[Run] = ()
    may_stop: bool = False

    def rng(self) -> random.Random:
        return random.Random(str(self.seed))

    def first_points(self) -> list[Point]:
        return list(dict.fromkeys(point for config in self.start if (point := self.space.point(config)) is not None))


class Strategy(Protocol):
    def ask(self, width: int = 1) -> list[Config]:
        """The next batch of valid configs, none of them given before. Empty once the budget or the space is spent.

        `width` is how many configs the caller can try at once.
        """

    def tell(self, config: Config, cost: Cost) -> None:
        """In any order; a batch may be asked for before all are told."""
