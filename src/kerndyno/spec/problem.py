"""`Problem`: the cases, the data, the right answer and the kernels that compete on it."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kerndyno.spec import dtypes
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.kernel import Tunable
from kerndyno.spec.objectives import Objective
from kerndyno.spec.torch_callbacks import TorchCallback
from kerndyno.spec.values import Case, as_one_of, distinct, named, plain, require_identifier

RESERVED = ("rng", "device")
_CALLBACKS = {"numpy": Callback, "torch": TorchCallback}


class Axis:
    """The values of one axis, and which sizes between them a dispatch table may serve.

    Args:
        values: The values to measure.
        multiple_of: Every legal size is a multiple of this.
        categorical: Whether only the listed values are legal. By default, they are unless all are integers.
    """

    def __init__(self, values: Iterable[Any], multiple_of: int = 1, categorical: bool | None = None) -> None:
        self.values = distinct(values, "An axis")
        whole = all(type(value) is int for value in self.values)
        self.categorical = not whole if categorical is None else categorical
        self.multiple_of = multiple_of
        if type(multiple_of) is not int or multiple_of < 1:
            raise Error(f"multiple_of={multiple_of!r} must be an integer, 1 or more.")
        if not whole and (multiple_of != 1 or not self.categorical):
            raise Error(f"The values of a size axis are integers, not {self.values}. Leave it categorical.")
        if odd := [value for value in self.values if whole and value % multiple_of]:
            raise Error(f"The axis value {odd[0]} is not a multiple of {multiple_of}. Round it, or drop multiple_of.")

    def __repr__(self) -> str:
        return f"Axis({list(self.values)})"


class Problem:
    """What to compute: the cases, their data, the right answer, and the kernels that compete.

    Each callback gets the values that its parameters name. All can name the axes, `rng` and `device`, and all but
    `args` can name the arguments. See docs/problems.md.

    Args:
        name: Its name in results and in generated code.
        args: Gives a dict of `In`, `InOut`, `Out`, `Scratch` and NumPy scalars, in the kernel's order.
        kernels: The `Kernel`s and `Function`s that compete.
        axes: The values of each axis, as a list or an `Axis`. Every combination is a case.
        cases: A list of dicts in place of `axes`, to measure only those combinations.
        reference: Gives the expected outputs in a dict, or bare if there is one. They are converted to their types.
        check: For outputs with no single right answer. It names them, and `initial` for a dict of the arguments before
            the run, and gives True or False, or an array of those. If it raises, the config is wrong. With no
            `reference` either, results are unchecked.
        bytes, flops: The work of one run, for GB/s and GFLOP/s: a number or a callback.
        items, unit: The same in your own unit: "particles" gives M particles/s, and "LUP" gives MLUP/s.
        metrics: Callbacks by name, each of which gives a number or None for a correct trial. They can name `time_s`,
            `error`, earlier metrics, and all that a kernel's `launch` can.
        data_seed: Seeds `rng`.
        arrays: With "torch", `args`, `reference` and `check` work on PyTorch's tensors, which are made on the device
            by default. PyTorch's random numbers are seeded like `rng`.
    """

    def __init__(
        self,
        name: str,
        *,
        args: Callable[..., Mapping[str, Any]] | Mapping[str, Any],
        kernels: Sequence[Tunable],
        axes: Mapping[str, Axis | Iterable[Any]] | None = None,
        cases: Sequence[Mapping[str, Any]] | None = None,
        reference: Callable[..., Any] | None = None,
        check: Callable[..., Any] | None = None,
        bytes: Callable[..., float] | float | None = None,
        flops: Callable[..., float] | float | None = None,
        items: Callable[..., float] | float | None = None,
        unit: str = "items",
        metrics: Mapping[str, Callable[..., float | None]] | None = None,
        data_seed: int = 0,
        arrays: str = "numpy",
    ) -> None:
        self.name = name
        if not isinstance(name, str) or not name:
            raise Error(f"A problem's first argument is its name, not {name!r}.")
        if axes is not None and cases is not None:
            raise Error(f"{name} has both axes= and cases=. Keep one.")
        if type(data_seed) is not int or data_seed < 0:
            raise Error(f"data_seed={data_seed!r} must be an integer, 0 or more.")
        if arrays not in _CALLBACKS:
            raise Error(f"{name} has arrays={arrays!r}. Use 'numpy' or 'torch'.")
        self.arrays, on_arrays = arrays, _CALLBACKS[arrays]
        self.kernels = (kernels,) if isinstance(kernels, Tunable) else tuple(kernels)
        self.data_seed = data_seed
        # For a table, to find it again: the file or built-in that it was loaded from, and what `with_axes` changed.
        self._origin: str | None = None
        self._changed_axes: dict[str, tuple[Any, ...]] = {}
        self.args = self._callback(args, "args", on_arrays)
        self.reference = None if reference is None else on_arrays(reference, f"`reference` of {name}")
        self.check = None if check is None else on_arrays(check, f"`check` of {name}")
        self.bytes = self._callback(bytes, "bytes")
        self.flops = self._callback(flops, "flops")
        self.items, self.unit = self._callback(items, "items"), str(unit)
        self.metrics = {key: _metric(key, value, name) for key, value in named(metrics, "`metrics`").items()}
        if cases is None:
            self._set_axes({key: _axis(key, values) for key, values in named(axes, "`axes`").items()})
        else:
            self._set_cases(cases)
        self.args.require({*self.axes, *RESERVED})
        self._check_kernels()

    def with_axes(self, **values: Axis | Iterable[Any]) -> "Problem":
        """The same problem with other `values` on some axes, as in `with_axes(n=[4096, "1M"])`."""
        changed = {}
        for key, given in values.items():
            if key not in self.axes:
                raise Error(f"{self.name} has no axis {key!r}. {suggest(key, self.axes)}")
            changed[key] = _axis(key, given if isinstance(given, Axis) else _like(self.axes[key], key, given))
        other = copy.copy(self)
        other.axes = {**self.axes, **changed}
        other._changed_axes = {**self._changed_axes, **{key: axis.values for key, axis in changed.items()}}
        settings = [dict(zip(changed, row, strict=True)) for row in itertools.product(*_values(changed))]
        if self._is_product:
            other._set_axes(other.axes)
        elif all(set(axis.values) <= set(self.axes[key].values) for key, axis in changed.items()):
            other._set_cases([case for case in self.cases if any(s.items() <= case.items() for s in settings)])
        else:
            other._set_cases([{**case, **setting} for case in self.cases for setting in settings])
        return other

    def _callback(self, value: Any, role: str, kind: type[Callback] = Callback) -> Callback:
        return kind(value if callable(value) else lambda: value, f"`{role}` of {self.name}")

    def _set_axes(self, axes: dict[str, Axis]) -> None:
        self.axes, self._is_product = axes, True
        self.cases: list[Case] = [dict(zip(axes, row, strict=True)) for row in itertools.product(*_values(axes))]

    def _set_cases(self, cases: Sequence[Mapping[str, Any]]) -> None:
        if not cases or not all(isinstance(case, Mapping) and case.keys() == cases[0].keys() for case in cases):
            raise Error(f"The cases of {self.name} must be one or more dicts with the same keys.")
        self.axes, self._is_product = {key: _axis(key, [case[key] for case in cases]) for key in cases[0]}, False
        rows = dict.fromkeys(tuple(plain(case[key], f"The axis {key!r}") for key in self.axes) for case in cases)
        self.cases = [dict(zip(self.axes, row, strict=True)) for row in rows]

    def _check_kernels(self) -> None:
        if not self.kernels or not all(isinstance(kernel, Tunable) for kernel in self.kernels):
            raise Error(f"{self.name} needs kernels=[kd.Kernel(...)], with at least one.")
        for name, count in Counter(kernel.name for kernel in self.kernels).items():
            if count > 1:
                raise Error(f"{self.name} has {count} kernels named {name!r}. Give each its own name=.")
        for kernel in self.kernels:
            for name, count in Counter((*RESERVED, *self.axes, *kernel.params, *kernel.derived)).items():
                if count > 1:
                    raise Error(
                        f"In {kernel.name}, {name!r} has two meanings. Axes, parameters, derived values, "
                        "`rng` and `device` share one set of names: rename one."
                    )
            known = {*self.axes, *kernel.params}
            for name, expression in kernel.derived.items():
                expression.require(known)
                known.add(name)

    def __repr__(self) -> str:
        return f"Problem({self.name!r})"


def _metric(name: str, function: Callable[..., Any], problem: str) -> Callback:
    if not isinstance(name, str) or not name or Objective.parse(f"min:{name.replace(':', '')}") != (name, False):
        raise Error(f"{name!r} cannot name a metric: it is built in, or --objective would misread it. Rename it.")
    return Callback(function, f"The metric {name!r} of {problem}")


def _values(axes: Mapping[str, Axis]) -> list[tuple[Any, ...]]:
    return [axis.values for axis in axes.values()]


def _like(old: Axis, name: str, given: Iterable[Any]) -> Axis:
    values = [as_one_of(value, old.values) for value in distinct(given, f"The axis {name!r}")]
    if not all(type(value) is int for value in old.values):
        return Axis(values)
    sizes = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]  # 1e6
    least = min(0, *old.values)
    if bad := [size for size in sizes if type(size) is not int or (size < 0 and least == 0)]:
        raise Error(f"The axis {name!r} takes whole numbers, such as 4096 or 1M, not {bad[0]!r}.")
    return Axis(sizes, old.multiple_of, old.categorical)


def _axis(name: str, values: Axis | Iterable[Any]) -> Axis:
    require_identifier(name, "The axis")
    axis = values if isinstance(values, Axis) else Axis(distinct(values, f"The axis {name!r}"))
    for value in axis.values:
        if name == "dtype" or value in dtypes.NAMES:
            dtypes.resolve(value)
    return axis
