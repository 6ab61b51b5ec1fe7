"""`copy`: the memory system's ceiling, as a kernel reaches it."""

from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.workloads.memory import require_room

_VECTOR_BYTES = 16
_GPU: dict[str, Any] = {
    "params": {"BLOCK": [128, 256, 512, 1024], "VECTORS": [1, 2, 4, 8]},
    "default": {"BLOCK": 256, "VECTORS": 1},
}


def _args(n: int, dtype: str, rng: np.random.Generator) -> dict[str, Any]:
    # A device holds two to a byte, and the kernels count whole elements.
    if (name := np.dtype(dtype).name) in ("int4", "uint4"):
        raise kd.Error(f"copy takes no 4-bit type such as {name}. Use dtype=uint8 with half the n.")
    require_room("copy", 2 * n * np.dtype(dtype).itemsize)
    x = (100 * rng.random(n, np.float32)).astype(dtype)
    return {"x": kd.In(x), "y": kd.Out(n, dtype, rtol=0, atol=0), "count": np.int64(n)}


def _launch(x: Any, BLOCK: int, VECTORS: int) -> kd.Launch:
    return kd.Launch.cover(x.nbytes, BLOCK, per_thread=VECTORS * _VECTOR_BYTES)


def _by_bytes(x: Any, BLOCK: int, VECTORS: int) -> kd.Step:
    return kd.Step("copy", _launch(x, BLOCK, VECTORS), ["x", "y", np.int64(x.nbytes)])


def _folded(x: Any, BLOCK: int, VECTORS: int) -> kd.Step:
    # No adapter binds 4 GiB, so a size that does not fit is `invalid` whatever is passed.
    return kd.Step("copy", _launch(x, BLOCK, VECTORS).folded(), ["x", "y", np.uint32(x.nbytes % 2**32)])


copy = kd.Problem(
    "copy",
    axes={"n": [2**16, 2**24], "dtype": ["float32"]},
    args=_args,
    reference=lambda x: {"y": x},
    bytes=lambda x: 2 * x.nbytes,
    kernels=[
        kd.Kernel(
            "copy.c",
            params={"PARALLEL": [False, True], "STREAM": [False, True]},
            default={"PARALLEL": True, "STREAM": True},
        ),
        kd.Kernel("copy.cu", launch=_launch, **_GPU),
        kd.Kernel("copy.wgsl", launch=_folded, **_GPU),
        kd.Kernel("copy.cl", launch=_by_bytes, **_GPU),
        kd.Kernel("copy.metal", launch=_by_bytes, **_GPU),
    ],
)

SUITE = [copy.with_axes(n=[2**24])]
SUITE_ON_GPUS = [copy.with_axes(n=[2**26])]
