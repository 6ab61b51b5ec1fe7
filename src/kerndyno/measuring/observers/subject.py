"""What an observer is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from kerndyno.backends.protocol import Backend, Run
from kerndyno.measuring.energy import Energy, measure_energy
from kerndyno.measuring.guarded import GuardedBuffers


@dataclass(frozen=True)
class Subject:
    """A correct config. `guarded` holds its last outputs, and `run` runs it again and gives the wall time.

    `repeatable` is a run of it for a sampler, on a warm cache. It has just been repeated for `repeated_s`, of which it
    ran for `busy_s`.
    """

    backend: Backend
    guarded: GuardedBuffers
    run: Callable[[], float]
    repeatable: Run
    repeated_s: float = 0.0
    busy_s: float = 0.0

    @cached_property
    def energy(self) -> Energy:
        return measure_energy(self.backend, self.repeatable)
