"""How a kernel is started: its grid, and the steps of a run."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerndyno.spec.dtypes import as_constant
from kerndyno.spec.errors import Error
from kerndyno.spec.passing import Passing, as_passing
from kerndyno.spec.source import C_LANGUAGES
from kerndyno.spec.values import named, plain, require_identifier

Extent = int | Sequence[int]
Triple = tuple[int, int, int]


def _count(value: Any, what: str) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise Error(f"A launch's {what} must be whole, not {value!r}. Use // or kd.Launch.cover.") from None
    if whole < 0:
        raise Error(f"A launch's {what} cannot be negative ({whole}). Check how it is computed.")
    return whole


def _triple(extent: Extent, what: str) -> Triple:
    sizes = [_count(size, what) for size in (extent if isinstance(extent, Sequence) else (extent,))]
    if not 1 <= len(sizes) <= 3:
        raise Error(f"A launch's {what} has one to three dimensions, not {len(sizes)}.")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


@dataclass(frozen=True, init=False)
class Launch:
    """A grid of blocks. Tuples go x first, so over a row-major matrix the columns come before the rows.

    Args:
        grid, block: The number of blocks, and of threads in each: an integer, or a tuple of up to three.
        shared_bytes: The dynamic shared memory of a block.
        stream: Any label. On CUDA and OpenCL, steps with different labels may overlap.
        cluster, cooperative: On CUDA only: the blocks in a cluster, and whether all blocks must be resident at once.
    """

    grid: Triple
    block: Triple
    shared_bytes: int
    stream: int | str | None
    cluster: Triple | None
    cooperative: bool

    def __init__(
        self,
        grid: Extent = 1,
        block: Extent = 32,
        shared_bytes: int = 0,
        stream: int | str | None = None,
        cluster: Extent | None = None,
        cooperative: bool = False,
    ) -> None:
        if not isinstance(stream, int | str | None):
            raise Error(f"A launch's stream is a label, such as 1 or 'copy', not {stream!r}.")
        vars(self).update(
            grid=_triple(grid, "grid"),
            block=_triple(block, "block"),
            shared_bytes=_count(shared_bytes, "shared_bytes"),
            stream=stream,
            cluster=None if cluster is None else _triple(cluster, "cluster"),
            cooperative=bool(cooperative),
        )

    @property
    def total_threads(self) -> int:
        return math.prod(self.grid) * math.prod(self.block)

    @classmethod
    def cover(cls, n: Extent, block: Extent, per_thread: Extent = 1, **options: Any) -> "Launch":
        """The smallest grid for `n` items, with `block` threads of `per_thread` items. `Launch` gets `options`."""
        spans = [b * p for b, p in zip(_triple(block, "block"), _triple(per_thread, "per_thread"), strict=True)]
        if 0 in spans:
            raise Error(f"A block of {block} threads with {per_thread} items each covers nothing. Use 1 or more.")
        grid = [max(1, -(-size // span)) for size, span in zip(_triple(n, "size"), spans, strict=True)]
        return cls(grid, block, **options)

    def folded(self, most: int = 65535) -> "Launch":
        """A one-dimensional grid as rows of at most `most` blocks. It may gain blocks, which the kernel must skip."""
        if self.grid[1:] != (1, 1) or _count(most, "row length") < 1:
            raise Error(f"Only a one-dimensional grid folds, into rows of 1 or more: not {self.grid} into {most}.")
        rows = max(1, -(-self.grid[0] // most))
        return replace(self, grid=(-(-self.grid[0] // rows), rows, 1))


class NoGrid(Launch):
    """What a CUDA entry has if the user gave no launch. Only its binary tells whether it is a host launcher."""


def default_launch(language: str) -> Launch | None:
    """None for a language in which every entry needs a grid."""
    return NoGrid() if language == "cuda" else Launch() if language in C_LANGUAGES else None


@dataclass(frozen=True, init=False)
class Step:
    """One of several launches that are timed as one run.

    Args:
        entry, launch: The function to run, and its `Launch`.
        args: As for a `Kernel`. By default, the kernel's own.
        constants: Compile-time constants for this step alone, which go before the kernel's and its parameters.
    """

    entry: str
    launch: Launch
    args: Passing | None
    constants: tuple[tuple[str, Any], ...]

    def __init__(
        self,
        entry: str,
        launch: Launch | None = None,
        args: Passing | None = None,
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(entry, str) or not isinstance(launch, Launch | None) or isinstance(args, str):
            raise Error("Write a step as kd.Step('entry', kd.Launch(...), ['name', np.int32(1), ...]).")
        args = None if args is None else as_passing(args, f"`args` of the step {entry!r}")
        own = {key: as_constant(value) for key, value in named(constants, f"`constants` of the step {entry!r}").items()}
        for key, value in own.items():
            require_identifier(key, f"In the step {entry!r}, the constant")
            if not isinstance(value, np.generic | np.dtype):
                own[key] = plain(value, f"In the step {entry!r}, the constant {key}")
        vars(self).update(entry=entry, launch=launch or Launch(), args=args, constants=tuple(own.items()))
