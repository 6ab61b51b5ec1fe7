"""Kernel Tuner's rules for the block and the grid of a config."""

import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.kernel_tuner.errors import mapping, require, strings, unsupported, whole
from kerndyno.kernel_tuner.expressions import Config, evaluate

_BLOCK_NAMES, _DEFAULT_BLOCK = ("block_size_x", "block_size_y", "block_size_z"), (256, 1, 1)


class Grid:
    def __init__(
        self, problem_size: Any, divisors: Sequence[Any], block_names: Any, params: Collection[str], smem_args: Any
    ) -> None:
        given = strings(block_names, "block_size_names")
        require(len(given) <= 3, "block_size_names", given, "at most three names")
        # The usual names may be in any letter case.
        usual = [next((name for name in params if name.lower() == wanted), wanted) for wanted in _BLOCK_NAMES]
        self.block_names = [*given, *usual[len(given) :]]
        self._problem_size, self._divisors = problem_size, divisors
        shared = mapping(smem_args, "smem_args")
        self._shared_bytes = shared.pop("size", 0)
        if shared:
            raise unsupported(f"{min(shared)!r} in smem_args", "Give only 'size'.")

    def block(self, config: Config) -> list[int]:
        sizes = zip(self.block_names, _DEFAULT_BLOCK, strict=True)
        return [whole(_truncated(config.get(name, default)), name, 1) for name, default in sizes]

    def threads(self, config: Config) -> int:
        """As far as the parameters set them."""
        sizes = zip(self.block_names, self.block(config), strict=True)
        return math.prod(size for name, size in sizes if name in config)

    def launch(self, config: Config) -> kd.Launch:
        given = self._problem_size(dict(config)) if callable(self._problem_size) else self._problem_size
        listed = list(given) if _is_list(given) else [given]
        require(len(listed) <= 3, "problem_size", given, "one size, or a tuple of up to three")
        sizes = [whole(_truncated(evaluate(size, config, "problem_size")), "problem_size") for size in listed]
        grid = []
        for axis, size, divisor, name in zip("xyz", [*sizes, 1, 1, 1], self._divisors, self.block_names, strict=False):
            factor = config.get(name, 1) if divisor is None else divisor
            grid.append(math.ceil(size / _product(factor, config, f"grid_div_{axis}")))
        shared_bytes = _truncated(evaluate(self._shared_bytes, config, "The size in smem_args"))
        return kd.Launch(grid, self.block(config), whole(shared_bytes, "The size in smem_args"))


def _product(divisor: Any, config: Config, role: str) -> float:
    if _is_list(divisor):
        return math.prod(_product(one, config, role) for one in divisor)
    value = evaluate(divisor, config, role)
    value = _truncated(value) if isinstance(divisor, str) else value
    require(isinstance(value, numbers.Real) and 0 < float(value) < math.inf, f"{role} for {config}", value, "above 0")
    return float(value)


def _is_list(value: Any) -> bool:
    return not isinstance(value, str) and np.iterable(value)


def _truncated(value: Any) -> Any:
    return int(value) if isinstance(value, float | np.floating) and math.isfinite(value) else value
