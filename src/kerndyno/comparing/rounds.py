"""Times two kernels in turn until their ratio is known well enough."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from kerndyno.comparing.ratios import LEAST_ROUNDS, Ratio, of_rounds
from kerndyno.measuring.rounds import Rounds, runs_in_turn, turn_timing
from kerndyno.measuring.timing import Measurement, Timing

DEFAULT_MAX_S = 5.0
_MOST_ROUNDS = 1000
_TURN_S, _MOST_RUNS = 5e-3, 9

# Times one side once. None means that it failed.
Turn = Callable[[Timing], Measurement | None]


@dataclass(frozen=True)
class TimedRounds:
    """`turns` holds each side's measurements. There is no ratio for one side alone, or after a failure."""

    turns: list[list[Measurement]]
    stop_reason: str
    ratio: Ratio | None = None


def shared_timing(timing: Timing, slower_s: float) -> Timing:
    """The same for both sides, as the first runs of a turn are slower than its last."""
    return turn_timing(timing, timing.runs or runs_in_turn(slower_s, _TURN_S, _MOST_RUNS))


def take_turns(
    sides: Sequence[Turn],
    timing: Timing,
    threshold: float,
    order: random.Random,
    clock: Callable[[], float] = time.perf_counter,
) -> TimedRounds:
    """Of every two rounds, each side goes first in one. The ratio is looked at seldom, as each look may mislead."""
    begin = partial(Rounds, range(len(sides)), lambda turns, _: (sides[side](timing) for side in turns), order)
    rounds, max_s, start, next_look = begin(), timing.max_s or DEFAULT_MAX_S, clock(), LEAST_ROUNDS
    while True:
        passed = rounds.take(range(len(sides)), mirrored=True)
        turns = [list(own.values()) for own in rounds.taken.values()]
        if not passed:
            return TimedRounds(turns, "runs")
        if len({turn.timer for own in turns for turn in own}) > 1 and clock() - start < max_s:
            rounds, next_look = begin(), LEAST_ROUNDS  # a timer gave way to another, and they do not mix
            continue
        done, elapsed_s = len(turns[0]), clock() - start
        cap = "time_cap" if elapsed_s >= max_s else "sample_cap" if done >= _MOST_ROUNDS else None
        if done < (LEAST_ROUNDS if cap else next_look):
            continue
        if len(sides) == 1:
            return TimedRounds(turns, "runs")
        ratio = of_rounds(*([turn.time_s for turn in own] for own in turns))
        # Once the verdict stands, a tighter interval is worth only a little more time.
        tight = ratio.high / ratio.low <= (1 + timing.precision) ** 2
        if ratio.is_settled(threshold) and (tight or elapsed_s >= max_s / 10):
            return TimedRounds(turns, "converged", ratio)
        if cap:
            return TimedRounds(turns, cap, ratio)
        next_look = done * 3 // 2
