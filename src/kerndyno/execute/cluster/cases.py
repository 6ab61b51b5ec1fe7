"""A case whose arrays are on the workers. Each makes them from the seed, and none travels."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.case_data import CaseData, CaseFacts
from kerndyno.execute.lazy_array import LazyArray
from kerndyno.execute.messages import scalar_bytes
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec.dtypes import Array
from kerndyno.spec.errors import Error
from kerndyno.spec.passing import Local
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case
from kerndyno.storage.keys import digest

# What a worker tells the client of a case.
_FACTS = ("label", "slots", "layout", "footprint_bytes", "bytes", "flops", "items", "digest", "inputs_digest")


def facts_of(data: CaseData) -> dict[str, Any]:
    """`order` has every argument. The size of local memory may be a callback, which plain pickle cannot send."""
    local = {name: value for name, value in data.scope.items() if isinstance(value, Local)}
    order = {name: local.get(name) for name in data.scope if name in local or name in data.slots}
    return {name: getattr(data, name) for name in _FACTS} | {"order": cloudpickle.dumps(order)}


@dataclass(frozen=True)
class CaseRecipe:
    """A case, and digests of what must come out the same on a worker for the client's plans to fit it."""

    problem: str
    case: Case
    seed: int
    slots: str | None = None
    inputs: str | None = None

    def require_same(self, data: CaseData) -> None:
        if self.slots not in (None, _outline(data.slots)) or self.inputs not in (None, data.inputs_digest):
            raise Error(
                f"{data.problem.args.role} gives other arguments for {data.label} here than elsewhere. "
                "Draw all random values from `rng`, and let nothing depend on the machine."
            )


def _outline(slots: Mapping[str, BufferPlan | np.generic]) -> str:
    """Shapes, types and scalars. Tolerances are left out: they follow the last bits of the reference."""
    kinds = [slot.role if isinstance(slot, BufferPlan) else scalar_bytes(slot) for slot in slots.values()]
    return digest(kinds, [(name, slot.dtype, slot.shape) for name, slot in slots.items()])


class RemoteCase(CaseFacts):
    """The client makes the inputs as well only if a kernel's callback, such as `launch`, reads their values."""

    def __init__(self, problem: Problem, recipe: CaseRecipe, device: DeviceInfo, facts: Mapping[str, Any]) -> None:
        vars(self).update({name: facts[name] for name in _FACTS})
        self.problem, self.case, self.seed = problem, recipe.case, recipe.seed
        self._recipe = replace(recipe, slots=_outline(self.slots))
        made = self._made = list[CaseData]()

        def values(name: str) -> Array:
            if not made:
                bare = copy.copy(problem)
                bare.reference = bare.check = None
                made.append(CaseData(bare, recipe.case, device, recipe.seed))
            return np.asarray(made[0].scope[name])

        arguments = cloudpickle.loads(facts["order"]) | {
            name: LazyArray(slot, functools.partial(values, name)) if isinstance(slot, BufferPlan) else slot
            for name, slot in self.slots.items()
        }
        self.scope = {**arguments, **self.case, "rng": np.random.default_rng(self.seed), "device": device}

    @property
    def recipe(self) -> CaseRecipe:
        return replace(self._recipe, inputs=self._made[0].inputs_digest) if self._made else self._recipe
