"""Measures a run's energy, by making it over and over while a thread watches the device's counter."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from kerndyno.backends.protocol import Backend, Run
from kerndyno.measuring.counters import Counter, open_counter
from kerndyno.spec.errors import Error

# The clocks and the power take a while to follow the load. NVML's counter moves only every 0.1 s.
SETTLING_S, WINDOW_S = 0.4, 1.0
_BATCH_S, _POLL_S, _LONGEST_STEP_S = 0.02, 1e-3, 2.0


@dataclass(frozen=True)
class Energy:
    """Of one run among many: its `energy_j`, the device's `power_w`, and what its `sensors` read at the end."""

    energy_j: float
    power_w: float
    sensors: dict[str, float]


def measure_energy(backend: Backend, run: Run, window_s: float | None = None) -> Energy:
    """All that the device uses counts: what it would use when idle, and the gaps between the runs."""
    counter, stop = open_counter(backend.info), threading.Event()
    with backend.sampler(run) as sampler, ThreadPoolExecutor(1, "kerndyno-energy") as thread:
        count, ends_s, totals = 1, [time.perf_counter()], [0]
        watching = thread.submit(_watch, counter, window_s or WINDOW_S, stop)
        try:
            while not (watching.done() and watching.result()[1][0] <= ends_s[-1]):  # the runs span the window
                sampler.repeat(count)
                ends_s.append(time.perf_counter())
                totals.append(totals[-1] + count)
                count = max(1, min(4 * count, int(count * _BATCH_S / (ends_s[-1] - ends_s[-2]))))
        finally:
            stop.set()
        (start_s, start_j), (end_s, end_j), sensors = watching.result()
    first, last = np.interp([start_s, end_s], ends_s, totals)
    return Energy(float((end_j - start_j) / (last - first)), (end_j - start_j) / (end_s - start_s), sensors)


_Step = tuple[float, float]


def _watch(counter: Counter, window_s: float, stop: threading.Event) -> tuple[_Step, _Step, dict[str, float]]:
    """From one step of the counter to another: at any other moment, it lags by up to a step."""
    stop.wait(SETTLING_S)
    start = _next_step(counter, stop)
    stop.wait(window_s)
    return start, _next_step(counter, stop), counter.sensors()


def _next_step(counter: Counter, stop: threading.Event) -> _Step:
    """When the counter next moves, and what it then reads."""
    before_j, deadline = counter.joules(), time.perf_counter() + _LONGEST_STEP_S
    while (now_j := counter.joules()) == before_j and not stop.wait(_POLL_S):
        if time.perf_counter() > deadline:
            raise Error("The device's energy counter does not move, as in some virtual machines. Use a real one.")
    return time.perf_counter(), now_j
