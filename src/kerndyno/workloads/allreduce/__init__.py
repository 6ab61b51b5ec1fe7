"""`allreduce`: the sum of two ranks' messages, left with both."""

from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.workloads.allreduce import direct, ring
from kerndyno.workloads.allreduce.messages import TYPES, draw
from kerndyno.workloads.memory import require_room

__all__ = ["SUITE", "SUITE_ON_GPUS", "allreduce"]


def _args(n: int, dtype: str, rng: np.random.Generator) -> dict[str, Any]:
    require_room("allreduce", 4 * n * np.dtype(dtype).itemsize)
    return {
        "x0": kd.In(draw(n, dtype, rng)),
        "x1": kd.In(draw(n, dtype, rng)),
        # One addition, correctly rounded, has one right answer.
        "y0": kd.Out(n, dtype, rtol=0, atol=0),
        "y1": kd.Out(n, dtype, rtol=0, atol=0),
        "count": np.int64(n),
    }


allreduce = kd.Problem(
    "allreduce",
    axes={"n": [2**11, 2**22], "dtype": TYPES},
    args=_args,
    reference=lambda x0, x1: dict.fromkeys(["y0", "y1"], x0 + x1),
    # Each rank must read its input and write its output. Whatever else a protocol moves is its overhead.
    bytes=lambda x0: 4 * x0.nbytes,
    kernels=[direct.on_cpu, ring.on_cpu, direct.on_cuda, ring.on_cuda],
)

SUITE = [allreduce.with_axes(n=[2**22], dtype=["float32"])]
SUITE_ON_GPUS = [allreduce.with_axes(n=[2**24], dtype=["float32"])]
