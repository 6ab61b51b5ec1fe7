"""How a problem's axes show in its arguments, learnt by making the arguments of a few small cases."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kerndyno import backends
from kerndyno.spec import dtypes, layouts
from kerndyno.spec.arguments import Argument, BufferArgument, In, InOut, Out, Scratch, as_argument
from kerndyno.spec.errors import Error
from kerndyno.spec.layouts import Strides
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import Case, format_case, plain

Layout = tuple[tuple[int, ...], Strides]


@dataclass(frozen=True)
class Source:
    """A place where an axis's value can be read: a scalar, or an array's type or one of its dimensions."""

    argument: str
    part: int | str

    def read(self, value: Any) -> Any:
        if self.part == "value":
            return value.item() if isinstance(value, np.generic) else value
        if self.part == "dtype":
            return dtypes.resolve(value.dtype).name
        return value.shape[self.part] if int(self.part) < len(value.shape) else None

    def __str__(self) -> str:
        return self.argument + {"value": "", "dtype": ".dtype"}.get(str(self.part), f".shape[{self.part}]")


class Signature:
    """`names` are the arguments that a caller passes, in order."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._sizes = [name for name, axis in problem.axes.items() if not axis.categorical]
        self._smallest = min(problem.cases, key=lambda case: math.prod(case[name] or math.inf for name in self._sizes))
        self._models: dict[str, dict[str, Argument]] = {}
        model = self.model(self._smallest)
        self.names = tuple(name for name, argument in model.items() if not isinstance(argument, Scratch))
        self.buffers = frozenset(name for name in self.names if isinstance(model[name], BufferArgument))
        self.outputs = tuple(name for name in self.names if isinstance(model[name], InOut | Out))
        probes = [(self._smallest, model), *filter(None, map(self._probe, problem.axes))]
        places = [Source(name, part) for name in self.names for part in _parts(model[name])]
        self.sources = {
            axis: [
                place
                for place in places
                if all(
                    place.argument in made and place.read(made[place.argument]) == case[axis] for case, made in probes
                )
                # A number that never varied may be a coincidence.
                and (place.part == "dtype" or any(case[axis] != self._smallest[axis] for case, _ in probes))
            ]
            for axis in problem.axes
        }
        reseeded = _shapes(self._make(self._smallest, seed=1))
        self._random = {name for name, shape in _shapes(model).items() if shape != reseeded[name]}
        self._probed = [(case, _shapes(made)) for case, made in probes]
        self._probed_layouts = [_layouts(made) for _, made in probes]

    def require_shapes(self, case: Case, given: Mapping[str, tuple[int, ...]]) -> None:
        """Only where the probes leave a doubt is the case itself made, which may take long."""
        doubtful = [name for name in given if name not in self._random and given[name] != self._foreseen(name, case)]
        shapes = _shapes(self._make(case)) if doubtful else {}
        for name in doubtful:
            if given[name] != shapes[name]:
                raise Error(
                    f"{name} has the shape {given[name]}, and for {format_case(case)} it must have {shapes[name]}."
                )

    def _foreseen(self, name: str, case: Case) -> tuple[int | None, ...]:
        """Each dimension that is an axis, or was the same in every probe."""
        axes = {s.part: axis for axis, sources in self.sources.items() for s in sources if s.argument == name}
        seen = [set(sizes) for sizes in zip(*(shapes[name] for _, shapes in self._probed), strict=False)]
        return tuple(
            case[axes[i]] if i in axes else min(sizes) if len(sizes) == 1 else None for i, sizes in enumerate(seen)
        )

    def strides(self, case: Case, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Strides]:
        """Those that `args` gives these arrays. Only where the probes leave a doubt is the case itself made."""
        seen = [*self._probed_layouts, _layouts(self.model(case))]

        def foreseen(seen: Sequence[Mapping[str, Layout]]) -> dict[str, Strides | None]:
            return {name: _dense_like([one[name] for one in seen if name in one], shapes[name]) for name in shapes}

        if None in (found := foreseen(seen)).values():
            found = foreseen([*seen, self._grown_layouts])
        made = _layouts(self._make(case)) if None in found.values() else {}
        for name in (name for name in found if found[name] is None):
            shape, strides = made[name]
            found[name] = strides if shape == shapes[name] else _dense_like([made[name]], shapes[name], sure=False)
            if found[name] is None:
                raise Error(f"The strides of {name} cannot be told for this call. Make it contiguous in `args`.")
        return {name: strides for name, strides in found.items() if strides is not None}

    @cached_property
    def _grown_layouts(self) -> dict[str, Layout]:
        """With every size above 1: the stride of a dimension of one element tells nothing."""
        sizes = {name: 2 * (self._smallest[name] + self._problem.axes[name].multiple_of) for name in self._sizes}
        with contextlib.suppress(Error):
            return _layouts(self._make({**self._smallest, **sizes}))
        return {}

    def model(self, case: Case) -> dict[str, Argument]:
        """The arguments for these categories at the smallest sizes, which have the types of any size."""
        small = {**case, **{name: self._smallest[name] for name in self._sizes}}
        if repr(small) not in self._models:
            self._models[repr(small)] = self._make(small)
        return self._models[repr(small)]

    def case_of(self, given: Mapping[str, Any]) -> Case:
        case = {}
        for axis, sources in self.sources.items():
            seen = {f"{axis}=": given[axis]} if axis in given else {}
            seen |= {str(source): source.read(given[source.argument]) for source in sources if source.argument in given}
            values = [
                plain(dtypes.resolve(v).name if axis == "dtype" else v, axis) for v in seen.values() if v is not None
            ]
            if len(values) < len(seen) or len(set(values)) > 1:
                told = ", ".join(f"{place} is {'missing' if value is None else value}" for place, value in seen.items())
                raise Error(f"The arguments of {self._problem.name} disagree on {axis}: {told}. Make them agree.")
            listed = self._problem.axes[axis]
            if not values and not (listed.categorical and len(listed.values) == 1):
                raise Error(f"The arguments of {self._problem.name} do not tell {axis}. Pass {axis}= too.")
            case[axis] = (values or listed.values)[0]
            if not listed.categorical and (type(case[axis]) is not int or case[axis] % listed.multiple_of):
                raise Error(f"{axis}={case[axis]!r} must be a whole multiple of {listed.multiple_of}. Pad the arrays.")
        return case

    def axis_in(self, scalar: str) -> str | None:
        return next((axis for axis, sources in self.sources.items() if Source(scalar, "value") in sources), None)

    def _probe(self, name: str) -> tuple[Case, dict[str, Argument]] | None:
        """A case that differs from the smallest in this axis alone."""
        axis, now = self._problem.axes[name], self._smallest[name]
        others = [value for value in axis.values if value != now]
        for value in others if axis.categorical else [2 * now + axis.multiple_of, *sorted(others)]:
            with contextlib.suppress(Error):
                case = {**self._smallest, name: value}
                return case, self._make(case)
        return None

    def _make(self, case: Case, seed: int = 0) -> dict[str, Argument]:
        args = self._problem.args
        scope = {
            **case,
            "rng": np.random.default_rng(seed),
            "device": backends.find(None) if "device" in args.names else None,
        }
        return {
            name: as_argument(value, f"In {args.role}, {name!r}") for name, value in args(scope, tuple(case)).items()
        }


def _parts(argument: Argument) -> list[int | str]:
    return ["dtype", *range(len(argument.shape))] if isinstance(argument, BufferArgument) else ["value"]


def _shapes(arguments: Mapping[str, Argument]) -> dict[str, tuple[int, ...]]:
    return {name: argument.shape for name, argument in arguments.items() if isinstance(argument, BufferArgument)}


def _layouts(arguments: Mapping[str, Argument]) -> dict[str, Layout]:
    given = {name: a.strides for name, a in arguments.items() if isinstance(a, In | InOut)}
    return {name: (shape, given.get(name) or layouts.dense(shape)) for name, shape in _shapes(arguments).items()}


def _dense_like(seen: Sequence[Layout], shape: tuple[int, ...], sure: bool = True) -> Strides | None:
    """If all that were seen have their dimensions in one order, with no gaps; and, to be `sure`, one shows it."""
    if any(len(sizes) != len(shape) for sizes, _ in seen):
        return None
    telling = (
        strides
        for sizes, strides in seen
        if not sure or all(size > 1 or 0 < size == wanted for size, wanted in zip(sizes, shape, strict=True))
    )
    if (strides := next(telling, None)) is None:
        return None
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    agree = all(layouts.are_alike(sizes, steps, layouts.dense(sizes, order)) for sizes, steps in seen)
    return layouts.dense(shape, order) if agree else None
