"""`scan`: the inclusive prefix sum."""

from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.workloads.baselines import baselines
from kerndyno.workloads.memory import require_room

_TYPES = ["int32", "float32", "float64"]
_VECTOR_BYTES = 16
# Many blocks poll a tile's state. Packed side by side, the states make them queue for a few cache lines.
_STATE_BYTES = 64
# The tiles that a WGSL workgroup looks at together, and its looks before it stops waiting for one.
_WINDOW, _PATIENCE = 32, 64


def _args(n: int, dtype: str, rng: np.random.Generator) -> dict[str, Any]:
    if dtype not in _TYPES:
        raise kd.Error(f"scan takes the types {', '.join(_TYPES)}, not {dtype}.")
    require_room("scan", 2 * n * np.dtype(dtype).itemsize)
    # Sums of -1, 0 and 1 are exact in any order. A tolerance could not see a dropped tile in a long float sum.
    x = rng.integers(-1, 2, n, np.int8).astype(dtype)
    return {"x": kd.In(x), "y": kd.Out(n, dtype, rtol=0, atol=0), "count": np.int64(n)}


def _launch(x: Any, BLOCK: int, HELD: int, STAGED: int) -> kd.Launch:
    per_thread = (HELD + STAGED) * _VECTOR_BYTES
    return kd.Launch.cover(x.nbytes, BLOCK, per_thread, shared_bytes=BLOCK * STAGED * _VECTOR_BYTES)


def _direct_bytes(BLOCK: int) -> int:
    return 32 * BLOCK * _VECTOR_BYTES


def _scratch(x: Any, BLOCK: int, HELD: int, STAGED: int) -> dict[str, kd.Scratch]:
    tiles = _launch(x, BLOCK, HELD, STAGED).grid[0]
    return {"states": kd.Scratch((tiles, _STATE_BYTES // 8), "uint64", zero=x.nbytes > _direct_bytes(BLOCK))}


def _wgsl_launch(n: int, BLOCK: int, ROUNDS: int) -> kd.Launch:
    return kd.Launch.cover(n, BLOCK, per_thread=16 * ROUNDS)


def _wgsl_constants(dtype: str, BLOCK: int) -> dict[str, Any]:
    size = np.dtype(dtype).itemsize
    looking = {"WINDOW": min(BLOCK, _WINDOW), "PATIENCE": _PATIENCE, "STATE_WORDS": _STATE_BYTES // 4}
    return {"bits_t": np.dtype(f"u{size}"), "WIDE": size == 8, **looking}


def _wgsl_scratch(n: int, BLOCK: int, ROUNDS: int) -> dict[str, kd.Scratch]:
    tiles = _wgsl_launch(n, BLOCK, ROUNDS).grid[0]
    return {"states": kd.Scratch((tiles + 1, _STATE_BYTES // 4), "uint32", zero=tiles > 1)}


def _wgsl_step(n: int, BLOCK: int, ROUNDS: int) -> kd.Step:
    return kd.Step("scan", _wgsl_launch(n, BLOCK, ROUNDS).folded(), ["x", "y", "states", np.uint32(n % 2**32)])


def _with_torch(x: Any, y: Any) -> None:
    import torch

    torch.cumsum(x, 0, dtype=x.dtype, out=y)


scan = kd.Problem(
    "scan",
    axes={"n": [2**16, 2**24], "dtype": _TYPES},
    args=_args,
    reference=lambda x: {"y": np.cumsum(x, dtype=x.dtype)},
    bytes=lambda x: 2 * x.nbytes,
    kernels=[
        kd.Kernel(
            "scan.c",
            params={"PARALLEL": [False, True], "STREAM": [False, True], "CHUNK": [2048, 8192, 32768, 131072]},
            where="PARALLEL or CHUNK == 8192",
            default={"PARALLEL": True, "STREAM": True, "CHUNK": 32768},
        ),
        kd.Kernel(
            "scan.cu",
            params={"BLOCK": [128, 256, 512], "HELD": [1, 2, 4, 8, 16, 20], "STAGED": [0, 8, 16]},
            where="STAGED == 0 or HELD >= 8",
            default={"BLOCK": 128, "HELD": 16, "STAGED": 0},
            constants=lambda BLOCK: {"DIRECT_BYTES": _direct_bytes(BLOCK), "STATE_WORDS": _STATE_BYTES // 8},
            scratch=_scratch,
            launch=_launch,
        ),
        kd.Kernel(
            "scan.wgsl",
            params={"BLOCK": [64, 128, 256], "ROUNDS": [1, 2, 3, 4]},
            default={"BLOCK": 128, "ROUNDS": 4},
            constants=_wgsl_constants,
            scratch=_wgsl_scratch,
            launch=_wgsl_step,
        ),
        *baselines(lambda x, y: np.cumsum(x, out=y), _with_torch),
    ],
)

SUITE = [scan.with_axes(n=[2**23], dtype=["float32"])]
SUITE_ON_GPUS = [scan.with_axes(n=[2**26], dtype=["float32"])]
