"""Timing several things in turn, so that a machine's drift hits all of them alike. Finals and `compare` both do."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from kerndyno.measuring.timing import Measurement, Timing

T = TypeVar("T")


def runs_in_turn(time_s: float, turn_s: float, most_runs: int) -> int:
    """Short turns find the machine in the same state, and several runs in a turn outvote an interruption."""
    return max(1, min(most_runs, int(turn_s / time_s)))


def turn_timing(timing: Timing, runs: int) -> Timing:
    warmup = 1 + runs // 4 if timing.warmup is None else timing.warmup
    return replace(timing, warmup=warmup, runs=runs, early_stop_s=None)


class Rounds(Generic[T]):
    """`time` gets a round's order and number, and gives each one's measurement, or None and no more if one failed."""

    def __init__(
        self,
        candidates: Sequence[T],
        time: Callable[[Sequence[T], int], Iterable[Measurement | None]],
        order: random.Random,
    ) -> None:
        self._time, self._order, self.count = time, order, 0
        self.taken: dict[T, dict[int, Measurement]] = {candidate: {} for candidate in candidates}  # by round

    def take(self, candidates: Sequence[T], mirrored: bool = False) -> bool:
        """One round in a random order, and if `mirrored`, one more in the reverse order. False if one failed."""
        first = self._order.sample(candidates, len(candidates))
        for turns in (first, first[::-1])[: 1 + mirrored]:
            for candidate, measurement in zip(turns, self._time(turns, self.count), strict=True):
                if not measurement:
                    return False
                self.taken[candidate][self.count] = measurement
            self.count += 1
        return True
