"""`lbm`: a step of the D3Q19 lattice Boltzmann method, as a problem and as a `Simulation`."""

import math
from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.workloads.memory import require_room

from . import reference
from .flow import TYPES, Flow
from .kernels import RECIPES
from .lattice import for_each_slab
from .simulation import Simulation

__all__ = ["SUITE", "SUITE_ON_GPUS", "Simulation", "lbm"]

# The operations of the collision in d3q19.h that depend on the cell.
_FLOPS_PER_CELL = 191
# float16 gets one unit in the last place: the arithmetic is float32, and only the result is rounded.
_RTOL, _ATOL = {"float32": 1e-5, "float16": 1e-3}, 2e-7


def _flow(nx: int, ny: int, nz: int, dtype: str, periodic: str) -> Flow:
    """These values cannot change the speed. Each is large enough that a mistake in its term fails the check."""
    lid_speed = 0.0 if "y" in str(periodic) else 0.1
    return Flow(nx, ny, nz, dtype, periodic, tau=0.6, rest_density=1.25, lid_speed=lid_speed, force=(0.02, -0.03, 0.01))


def _args(rng: np.random.Generator, **case: Any) -> dict[str, Any]:
    flow = _flow(**case)
    require_room("lbm", 2 * math.prod(flow.lattice_shape) * np.dtype(flow.dtype).itemsize)
    source, seed = np.empty(flow.lattice_shape, flow.dtype), int(rng.integers(2**63))

    def fill(slab: slice) -> None:
        # No two values are related, so a wrong neighbour shows. The spread leaves every population positive.
        noise = np.random.default_rng([seed, slab.start]).random(source[slab].shape, np.float32)
        noise -= 0.5
        np.multiply(noise, 0.05, out=source[slab])

    for_each_slab(source.shape, fill)
    target = kd.Out(source.shape, flow.dtype, rtol=_RTOL[flow.dtype], atol=_ATOL)
    return {"source": kd.In(source), "target": target, **flow.scalars}


lbm = kd.Problem(
    "lbm",
    axes={"nx": [96], "ny": [96], "nz": [96], "dtype": TYPES, "periodic": ["none"]},
    args=_args,
    reference=lambda source, **case: {"target": reference.step(source, _flow(**case))},
    bytes=lambda source: 2 * source.nbytes,
    flops=lambda nx, ny, nz: _FLOPS_PER_CELL * nx * ny * nz,
    items=lambda nx, ny, nz: nx * ny * nz,
    unit="LUP",
    kernels=[recipe.kernel() for recipe in RECIPES.values()],
)

SUITE = [lbm.with_axes(nx=[64], ny=[64], nz=[64], dtype=["float32"])]
SUITE_ON_GPUS = [lbm.with_axes(nx=[256], ny=[128], nz=[64], dtype=["float32"])]
