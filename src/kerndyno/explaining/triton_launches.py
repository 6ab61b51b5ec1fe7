"""In the probe: notes the Triton kernels that a function launches."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from kerndyno.explaining.occupancy import Launched


@contextmanager
def triton_launches() -> Iterator[list[tuple[Launched, bytes]]]:
    """Each with its machine code."""
    seen: list[tuple[Launched, bytes]] = []
    if not (triton := sys.modules.get("triton")):
        yield seen
        return
    launch = triton.JITFunction.run

    def run(function: Any, /, *args: Any, grid: Any, **options: Any) -> Any:
        sizes: list[int] = []

        def noted(arguments: Any) -> Any:
            sizes[:] = grid(arguments) if callable(grid) else grid
            return sizes

        kernel = launch(function, *args, grid=noted, **options)
        if sizes and hasattr(kernel, "n_regs"):
            about = kernel.metadata
            # Triton counts all of a thread's local memory as spills, in words.
            used = kernel.n_regs, about.shared, None, 4 * kernel.n_spills
            seen.append(
                (Launched(kernel.name, int(math.prod(sizes)), 32 * about.num_warps, *used), kernel.asm["cubin"])
            )
        return kernel

    with mock.patch.object(triton.JITFunction, "run", run):
        yield seen
