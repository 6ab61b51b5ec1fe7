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

    `repeatable` is a run of it for a sampler, on a warm cache.
    """

    backend: Backend
    guarded: GuardedBuffers
    run: Callable[[], float]
    repeatable: Run

    @cached_property
    def energy(self) -> Energy:
        return measure_energy(self.backend, self.repeatable)
