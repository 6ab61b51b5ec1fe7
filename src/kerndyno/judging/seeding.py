"""`Inputs`: a case's inputs for each seed, even from a task that sets seeds of its own."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any

import numpy as np

from kerndyno.judging import nested, tensors
from kerndyno.judging.tasks import TorchTask
from kerndyno.spec.errors import Error
from kerndyno.spec.values import Case

UNSTEADY = "The number of its inputs or the shape of its outputs changes with the seed. Fix those."
# Beyond 0 and 1, which may agree by chance.
FURTHER_SEEDS = (2, 3, 4)
_SEEDERS = {
    "torch": ("manual_seed",),
    "torch.random": ("manual_seed",),
    "torch.cuda": ("manual_seed", "manual_seed_all"),
    "numpy.random": ("seed", "default_rng"),
    "random": ("seed",),
}
_SEEDS = 2**32  # NumPy takes no more


class Inputs:
    """They `are_fixed` if no seed changes any of their tensors. That is known after `other_than`."""

    def __init__(self, task: TorchTask, case: Case) -> None:
        self._task, self._case = task, case
        self._moves_seeds = self.are_fixed = False

    def draw(self, seed: int) -> Any:
        with _seeds_moved_by(seed) if self._moves_seeds else nullcontext():
            return self._task.inputs(self._case, seed)

    def other_than(self, given: Any, read: Collection[str], run: Callable[[Any], object]) -> Any:
        """If a tensor that is `read` stays as it is, the task's seeds are moved from now on, where that helps.

        `run` raises for inputs that do not fit the case.
        """
        before = nested.taken_apart(given, "input")[1]
        names = [name for name in read if tensors.is_tensor(before[name])]

        def unchanged(inputs: Any) -> int:
            if (values := nested.taken_apart(inputs, "input")[1]).keys() != before.keys():
                raise Error(UNSTEADY)
            return sum(tensors.same_bytes(before[name], values[name]) for name in names)

        if fixed := unchanged(other := self.draw(1)):
            self._moves_seeds = True
            with suppress(Exception):  # its seeds may be what keeps its shapes the same
                if unchanged(varied := self.draw(1)) < fixed:
                    for seed in FURTHER_SEEDS:
                        run(self.draw(seed))
                    run(varied)
                    return varied
            self._moves_seeds = False
        self.are_fixed = bool(names) and fixed == len(names)
        return other


@contextmanager
def _seeds_moved_by(offset: int) -> Iterator[None]:
    """Meanwhile, every seed that is set is that much larger."""
    torch = import_module("torch")

    def moved(seed: Any) -> Any:
        return (seed + offset) % _SEEDS if isinstance(seed, int) else seed

    def moving(seeder: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given, **named: seeder(*map(moved, given), **{key: moved(one) for key, one in named.items()})

    class Generator(torch.Generator):  # type: ignore[misc, name-defined]
        def manual_seed(self, seed: int) -> Any:
            return super().manual_seed(moved(seed))

    class RandomState(np.random.RandomState):
        def __init__(self, seed: Any = None) -> None:
            super().__init__(moved(seed))

    homes = [(import_module(home), name) for home, names in _SEEDERS.items() for name in names]
    changes: list[tuple[Any, str, Any]] = [(torch, "Generator", Generator), (np.random, "RandomState", RandomState)]
    changes += [(home, name, moving(getattr(home, name))) for home, name in homes]
    with ExitStack() as stack:
        for home, name, instead in changes if offset else ():
            stack.callback(setattr, home, name, getattr(home, name))
            setattr(home, name, instead)
        yield
