"""`Scorer`: a trial's metrics, and what it costs by the run's objectives."""

import math
import numbers
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NoReturn

from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.lazy_array import LazyArray
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.measuring.observers import OBSERVERS, SLOW, SUSTAINED
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.objectives import INFINITE, LEAST_TIME, TIME, Costs, Objective
from kerndyno.spec.rules import reach, with_derived
from kerndyno.storage.fingerprint import fingerprint
from kerndyno.study.candidates import Entry


class Scorer:
    """Metrics are worked out anew in every run, so an edited one needs no new measurement.

    If it is `quick`, there are no values for the metrics that are slow to measure.
    """

    def __init__(self, data: CaseFacts, objectives: Sequence[Objective], quick: bool = False) -> None:
        problem = data.problem
        self.objectives, self._data, self._callbacks = tuple(objectives), data, problem.metrics
        self.is_least_time, self.is_pareto = self.objectives == LEAST_TIME, len(objectives) > 1
        self._kernels = {kernel.name: kernel for kernel in problem.kernels}
        given = {*data.scope, *(name for one in problem.kernels for name in (*one.params, *one.derived))}
        built_in = [name for name in OBSERVERS if name not in (*self._callbacks, SUSTAINED)]
        known = {*given, TIME, *built_in}
        for name, callback in self._callbacks.items():
            if name in known:
                raise Error(f"In {problem.name}, {name!r} names a metric and something else. Rename the metric.")
            callback.require(known)
            known.add(name)
        wanted, choices = [objective.name for objective in objectives], [TIME, *built_in, *self._callbacks]
        if unknown := [name for name in wanted if name not in choices]:
            raise Error(f"{problem.name} has no metric {unknown[0]!r}. {suggest(unknown[0], choices)}")
        # A parameter with a default, as in `power_w=300`, asks for no slow pass.
        used = (
            name for one in self._callbacks.values() for name in one.names if name in one.required or name not in SLOW
        )
        named = {*wanted, *(name for name in used if name not in given)}
        self.observers = tuple(name for name in built_in if name in named and not (quick and name in SLOW))
        if "error" in self.observers and not problem.reference:
            raise Error(f"The metric `error` is the distance from the reference. Give {problem.name} a reference=.")
        self.depends_on_time = TIME in reach(wanted, self._callbacks)
        # For the store's keys: what costs depend on besides the outcomes.
        code = [callback.function for callback in self._callbacks.values()]
        self.goal = () if self.is_least_time else (self.objectives, fingerprint(code))

    def metrics(self, entry: Entry, time_s: float | None) -> dict[str, float]:
        """One that names what this kernel lacks, such as another's parameter, is left out."""
        observed = entry.candidate.outcome.observed
        values = {name: observed[name] for name in self.observers if name in observed}
        if self._callbacks:
            derived = self._kernels[entry.candidate.spec.name].derived
            scope = with_derived(self._scope | entry.config, derived)
            scope |= {} if time_s is None else {TIME: time_s}
            for name, callback in self._callbacks.items():
                if (value := _call(callback, values | scope, (*self._data.case, *entry.config))) is not None:
                    values[name] = value
        return {name: max(-INFINITE, min(value, INFINITE)) for name, value in values.items()}

    @cached_property
    def _scope(self) -> dict[str, Any]:
        return self._data.scope | {
            name: LazyArray(slot, partial(_refuse_values, name))
            for name, slot in self._data.slots.items()
            if isinstance(slot, BufferPlan) and slot.role in ("out", "inout")
        }

    def costs(self, entry: Entry, time_s: float) -> Costs:
        values = {TIME: time_s} if self.is_least_time else {TIME: time_s, **self.metrics(entry, time_s)}
        return tuple(objective.cost(values) for objective in self.objectives)

    def lowest_costs(self, entry: Entry, time_s: float, factor: float) -> Costs:
        """What it would cost at best, if its time were off by this factor."""
        return tuple(map(min, *(self.costs(entry, time_s * each) for each in (1 / factor, 1, factor))))


def _refuse_values(name: str) -> NoReturn:
    """Those from before the run would pass for the kernel's."""
    raise Error(
        f"A metric can read the shape and type of the output {name}, but not its values. "
        "For their distance from the reference, name `error`."
    )


def _call(callback: Callback, scope: Mapping[str, Any], rest: Sequence[str]) -> float | None:
    if not scope.keys() >= set(callback.required) or (value := callback(scope, rest)) is None:
        return None
    number = value.item() if getattr(value, "ndim", None) == 0 else value  # of any array library
    if not isinstance(number, numbers.Real):
        raise Error(f"{callback.role} gave {value!r}. It must give a number, or None if it has no value.")
    return None if math.isnan(number) else float(number)
