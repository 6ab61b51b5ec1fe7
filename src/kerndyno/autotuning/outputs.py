"""In the worker: finds which buffers a launch writes, and what other configs must leave in them."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kerndyno.autotuning.messages import Answer
from kerndyno.backends.protocol import Backend, BufferCheck, Fill, Region
from kerndyno.measuring.buffers import POISONS, BufferPlan, GuardedBuffer
from kerndyno.measuring.guarded import GuardedBuffers
from kerndyno.measuring.margins import Output, start_of
from kerndyno.measuring.tolerance import default_rtol, is_float, widened
from kerndyno.spec import dtypes, layouts
from kerndyno.spec.dtypes import Array, DType
from kerndyno.spec.errors import Uncheckable


@dataclass
class Written:
    """A buffer's bytes after a run. If what it held before does not matter, it `starts_poisoned`."""

    raw: Array
    starts_poisoned: bool = False


class Probe:
    def __init__(self, backend: Backend, guarded: GuardedBuffers, launch: Callable[[], object]) -> None:
        self._backend, self._guarded, self._launch = backend, guarded, launch

    def written(self, poisonable: Container[str]) -> dict[str, Written]:
        """A buffer may hold the right answer already, as fresh memory often does. Poison shows that it is written."""
        buffers = self._guarded.buffers
        self._run()
        found = {
            name: Written(self._copy_of(buffer.data))
            for name, buffer in buffers.items()
            if buffer.initial and self._differ(buffer.data, buffer.initial.region, buffer.plan.dtype)
        }
        self._add_pure_outputs(found, poisonable, floats=True)
        if not found:  # integers may be indices, which poison sends astray
            self._add_pure_outputs(found, poisonable, floats=False)
        return found

    def _add_pure_outputs(self, found: dict[str, Written], poisonable: Container[str], floats: bool) -> None:
        for name, buffer in self._guarded.buffers.items():
            if name in poisonable and is_float(buffer.plan.dtype) == floats and buffer.data.nbytes:
                self._run(Fill(buffer.data, POISONS[0]))
                if not self._is_all_poison(buffer) and (raw := self._if_only_written(buffer, found)) is not None:
                    found[name] = Written(raw, starts_poisoned=True)

    def _run(self, *before: Fill) -> None:
        self._backend.apply([*self._guarded.restore_inputs(), *before])
        self._launch()
        self._backend.finish()

    def _copy_of(self, region: Region) -> Array:
        self._backend.read_into(region, raw := np.empty(region.nbytes, np.uint8))
        return raw

    def _differ(self, one: Region, other: Region, dtype: DType) -> bool:
        (found,) = self._backend.compare([BufferCheck(one, other, _bits(dtype))])
        return bool(found.count) if found else not np.array_equal(self._backend.read(one), self._backend.read(other))

    def _is_all_poison(self, buffer: GuardedBuffer) -> bool:
        """Its first value is, and each is like the one before it."""
        data, size = buffer.data, buffer.plan.dtype.itemsize
        starts_so = bool((self._backend.read(data.part(0, size)) == POISONS[0]).all())
        rest = data.nbytes - size
        return starts_so and not (rest and self._differ(data.part(0, rest), data.part(size, rest), buffer.plan.dtype))

    def _if_only_written(self, poisoned: GuardedBuffer, found: Mapping[str, Written]) -> Array | None:
        """What the run left in it, unless its poison has spread to a result. It may stay where nothing is written."""
        assert poisoned.initial
        own, name = self._copy_of(poisoned.data), poisoned.plan.name
        usual = {name: poisoned.initial.raw} | {other: written.raw for other, written in found.items()}
        for other, before in usual.items():
            buffer = self._guarded.buffers[other]
            now, dtype = own if other == name else self._backend.read(buffer.data), buffer.plan.dtype
            moved = now.view(_bits(dtype)) != before.view(_bits(dtype))
            if other == name and moved.any():
                untouched = before.view(_bits(dtype)) == poisoned.initial.raw.view(_bits(dtype))
                moved &= ~(untouched & _is_poison(now, dtype))
            if not moved.any():
                continue
            # Poison that spreads from an integer need not show as NaN.
            if not is_float(dtype) or not is_float(poisoned.plan.dtype):
                return None
            now, before = (widened(raw.view(_bits(dtype))[moved].view(dtype)) for raw in (now, before))
            if (np.isnan(now) & ~np.isnan(before)).any():
                return None
        return own


def with_answers(
    written: Mapping[str, Written], plans: Mapping[str, BufferPlan], answers: Iterable[Answer]
) -> dict[str, Written]:
    """A reference's values take the place of the launch's own."""
    found = dict(written)
    for answer in answers:
        views = [view for view in answer.values if view.buffer in written or len(answer.values) == 1]
        if len(views) != 1:
            raise Uncheckable("It is not clear which argument the reference's result is for. Return a dict by name.")
        (view,) = views
        raw = found.setdefault(view.buffer, Written(np.array(plans[view.buffer].initial))).raw
        size = (values := answer.values[view]).dtype.itemsize
        flat = raw[view.offset :][: (raw.size - view.offset) // size * size].view(values.dtype)
        layouts.view(flat, view.shape, view.strides)[...] = values
    return found


def checked_plans(
    plans: Sequence[BufferPlan], written: Mapping[str, Written], floats: Iterable[str]
) -> tuple[list[BufferPlan], dict[str, Output]]:
    """Two right configs round differently, and no finer than the narrowest of the `floats` that the kernel uses."""
    kinds = [*map(dtypes.resolve, floats), *(plan.dtype for plan in plans if plan.dtype.itemsize <= 2)]
    narrowest = min(max(map(default_rtol, kinds), default=0.0), default_rtol(dtypes.resolve("bfloat16")))
    checked, outputs = [], {}
    for plan in plans:
        if one := written.get(plan.name):
            plan, outputs[plan.name] = _checked(plan, one, narrowest)
        checked.append(plan)
    return checked, outputs


def _checked(plan: BufferPlan, written: Written, narrowest: float) -> tuple[BufferPlan, Output]:
    assert plan.initial is not None
    expected = plan.values(written.raw)
    # A small update in place is judged by its change, or a config that left some of it out would pass.
    start = None if written.starts_poisoned else start_of(expected, [plan.values(plan.initial)])
    rtol = max(default_rtol(plan.dtype), narrowest) if is_float(plan.dtype) and start is None else None
    output = Output(expected, start, rtol, None)
    plan = replace(plan, expected=written.raw, rtol=output.least[0], atol=output.least[1], adapts=output.adapts)
    if not written.starts_poisoned:
        return replace(plan, role="inout"), output
    if _is_poison(written.raw, plan.dtype).any():
        return replace(plan, role="inout", initial=np.full(plan.nbytes, POISONS[0], np.uint8)), output
    return replace(plan, role="out", initial=None), output


def _bits(dtype: DType) -> DType:
    return np.dtype(f"u{math.gcd(dtype.itemsize, 8)}")


def _is_poison(raw: Array, dtype: DType) -> Array:
    return np.asarray(raw.view(_bits(dtype)) == np.iinfo(_bits(dtype)).max)
