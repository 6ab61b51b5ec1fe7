"""The course of one case's search: when its strategies are asked for configs, and what they have been told by then."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext

from kerndyno.backends import locks
from kerndyno.searching.strategies import Strategy
from kerndyno.spec.values import Config
from kerndyno.tuning.keys import digest
from kerndyno.tuning.ledger import Entry
from kerndyno.tuning.station import Station

# A kernel's name and one of its configs.
Choice = tuple[str, Config]


class Course:
    """A shared search asks as soon as a device is idle, so no slow config holds up the others.

    What the strategies know at that time is a matter of chance, and so it is stored under `key`: a resumed search
    tells them the same at each asking, and is given the same configs. Each kernel's configs are numbered as given.
    """

    def __init__(self, station: Station, searches: Mapping[str, Strategy], key: str, until: float) -> None:
        self._station, self._searches, self._key, self._until = station, searches, key, until
        self._askings, self._given = 0, Counter[str]()
        self._running: dict[str, str] = {}
        self._untold: dict[str, tuple[Choice, float | None]] = {}
        self._ran_dry, self._is_here = False, station.crew.lead.is_here

    def next_batch(self) -> list[Choice]:
        """Empty if there is nothing to try until more have finished. With none running, that is the end."""
        while time.monotonic() < self._until and not (self._ran_dry and self._running):
            width, unknown = self._asking()
            if not unknown.issuperset(self._running.values()):
                break
            for number in sorted(self._untold.keys() - unknown):
                (name, config), cost_s = self._untold.pop(number)
                self._searches[name].tell(config, cost_s)
            batch = self._ask(width)
            self._askings, self._ran_dry = self._askings + 1, not batch
            if batch or not self._untold:
                return batch
        return []

    def finish(self, entry: Entry) -> None:
        choice = entry.candidate.plan.name, entry.config
        self._untold[self._running.pop(repr(choice))] = choice, entry.candidate.cost_s

    def _asking(self) -> tuple[int, set[str]]:
        """How many devices the next batch is for, and the configs whose costs play no part in it."""
        station = self._station
        if not station.crew.is_shared:
            return 1, set()
        if not (record := station.recall(key := digest(self._key, "asking", self._askings))):
            record = {"devices": max(1, len(station.crew.stands)), "unknown": list(self._running.values())}
            station.remember(key, "asking", record)
        return record["devices"], set(record["unknown"])

    def _ask(self, width: int) -> list[Choice]:
        """Kernels take turns, so that a budget in seconds reaches all of them."""
        # A strategy's sums must not disturb a kernel on the same cores. A cluster cannot wait for one such worker.
        same_cores = self._running and self._station.device.is_host and self._is_here
        with locks.while_compiling() if same_cores else nullcontext():
            asked = [[(name, config) for config in search.ask(width)] for name, search in self._searches.items()]
        in_turn = sorted((pair for choices in asked for pair in enumerate(choices)), key=lambda pair: pair[0])
        for _, (name, config) in in_turn:
            self._given[name] += 1
            self._running[repr((name, config))] = f"{name} {self._given[name]}"
        return [choice for _, choice in in_turn]
