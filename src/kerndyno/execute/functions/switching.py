"""Timed runs in whose midst the inputs change. They show a function that skips its work only while it is timed."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kerndyno.backends.protocol import Backend, Copy, Invoke, Run
from kerndyno.measuring.buffers import POISONS, BufferPlan
from kerndyno.measuring.guarded import GuardedBuffers
from kerndyno.measuring.timer import Timer
from kerndyno.measuring.timing import Timing

_unforeseeable = random.SystemRandom()


class Series(NamedTuple):
    """The time of the first call on the loaded inputs, and of those after it."""

    first_s: float
    later_s: list[float]


def other_inputs(backend: Backend, guarded: GuardedBuffers, plans: Sequence[BufferPlan]) -> list[Copy]:
    """What puts the inputs of these plans in the place of the loaded ones. Nothing, unless all of them fit."""

    def layout(plan: BufferPlan) -> object:
        return plan.role, plan.shape, plan.dtype, plan.strides

    others: Mapping[str, BufferPlan] = {plan.name: plan for plan in plans}
    if {name: layout(plan) for name, plan in others.items()} != {n: layout(b.plan) for n, b in guarded.buffers.items()}:
        return []
    return [
        Copy(guarded.buffers[name].data, backend.mirror(plan.laid_out(plan.initial)))
        for name, plan in others.items()
        if plan.initial is not None
    ]


def time_series(
    timer: Timer,
    guarded: GuardedBuffers,
    invoke: Invoke,
    others: Sequence[Copy],
    timing: Timing,
    later_runs: int,
    apply: Callable[[Sequence[Copy]], None],
    at_switch: Callable[[], None],
) -> Series:
    """Up to `timing.runs` calls on the other inputs, and then one and `later_runs` more on the loaded ones.

    The inputs are copied in before every call, so neither a pause nor a cold cache marks the change.
    """
    assert timing.runs
    switch, loaded = _unforeseeable.randint(1, timing.runs), guarded.restore_inputs()
    numbers: Iterator[int] = itertools.repeat(-1)

    def start_counting() -> None:
        nonlocal numbers
        numbers = itertools.count()

    def prepare() -> None:
        invoke.prepare()
        apply(others if (number := next(numbers)) < switch else loaded)
        if number >= switch:
            at_switch()

    cold = timing.cache == "cold"
    run = Run(guarded.poison(POISONS[1]) if cold else (), (Invoke(invoke.call, prepare),), cold)
    whole = Timing(timing.warmup, switch + 1 + later_runs, cache=timing.cache)
    # With a wall time given, no further run is made to find one.
    samples_s = timer.time(run, whole, None, 0.0, start_counting).samples_s
    return Series(samples_s[switch], samples_s[switch + 1 :])
