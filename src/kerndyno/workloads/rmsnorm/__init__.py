"""`rmsnorm`: each row over its root mean square, times a weight for each column (Zhang and Sennrich 2019)."""

from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.workloads.baselines import baselines
from kerndyno.workloads.memory import require_room

# All compute in float32, so a 16-bit result is within one unit in the last place.
_RTOL = {"float32": None, "float16": 2**-10, "bfloat16": 2**-7}
_VECTOR_BYTES = 16
_BLOCKS = [64, 128, 256, 512, 1024]


def _args(rows: int, cols: int, dtype: str, rng: np.random.Generator) -> dict[str, Any]:
    if dtype not in _RTOL or cols < 1 or max(rows, cols) >= 2**31:
        raise kd.Error(f"rmsnorm takes {', '.join(_RTOL)}, and 1 to 2^31 - 1 columns: not {rows} by {cols} {dtype}.")
    require_room("rmsnorm", 2 * rows * cols * np.dtype(dtype).itemsize)
    # Rows differ in scale, so that another row's norm is wrong; in the smallest, epsilon matters.
    x = rng.random((rows, cols), np.float32)
    x -= 0.5
    x *= 2 ** rng.uniform(-7, 3, (rows, 1)).astype(np.float32)
    return {
        "x": kd.In(x.astype(dtype, copy=False)),
        "weight": kd.In(rng.uniform(0.5, 1.5, cols).astype(dtype)),
        "y": kd.Out((rows, cols), dtype, rtol=_RTOL[dtype]),
        "rows": np.int32(rows),
        "cols": np.int32(cols),
        "epsilon": np.float32(1e-5),
    }


def _reference(x: Any, weight: Any, epsilon: float) -> Any:
    y = x.astype(np.float32)
    y /= np.sqrt(np.mean(y * y, axis=1, keepdims=True) + epsilon)
    y *= weight.astype(np.float32)
    return y


def _with_numpy(x: Any, weight: Any, y: Any, epsilon: float) -> None:
    wide = x.astype(np.float32, copy=False)
    scale = 1 / np.sqrt(np.vecdot(wide, wide)[:, None] / x.shape[1] + epsilon)
    np.multiply(wide * scale, weight.astype(np.float32), out=y, casting="unsafe")


def _with_torch(x: Any, weight: Any, epsilon: float) -> Any:
    import torch

    return torch.nn.functional.rms_norm(x, weight.shape, weight, epsilon)


def _format(dtype: str) -> dict[str, bool]:
    return {"FLOAT16": dtype == "float16", "BFLOAT16": dtype == "bfloat16"}


def _launch(rows: int, BLOCK: int) -> kd.Launch:
    return kd.Launch(max(rows, 1), BLOCK)


def _wgsl_launch(x: Any, rows: int, cols: int, BLOCK: int) -> kd.Step:
    if cols * x.itemsize % _VECTOR_BYTES:
        return kd.Step("ragged", _launch(-(-rows // 2), BLOCK).folded())
    return kd.Step("rmsnorm", _launch(rows, BLOCK).folded())


_GPU: dict[str, Any] = {
    "params": {"BLOCK": _BLOCKS, "HELD": [1, 2, 4, 8]},
    "default": {"BLOCK": 256, "HELD": 4},
    "launch": _launch,
}

rmsnorm = kd.Problem(
    "rmsnorm",
    axes={"rows": [64, 4096], "cols": [4096], "dtype": list(_RTOL)},
    args=_args,
    reference=_reference,
    bytes=lambda x, weight: 2 * x.nbytes + weight.nbytes,
    flops=lambda x: 4 * x.size,
    kernels=[
        kd.Kernel(
            "rmsnorm.c",
            params={"PARALLEL": [False, True], "STREAM": [False, True]},
            default={"PARALLEL": True, "STREAM": True},
            constants=_format,
        ),
        kd.Kernel("rmsnorm.cu", **_GPU),
        kd.Kernel(
            "rmsnorm.wgsl", params={"BLOCK": _BLOCKS}, default={"BLOCK": 256}, constants=_format, launch=_wgsl_launch
        ),
        kd.Kernel("rmsnorm.cl", constants=_format, **_GPU),
        kd.Kernel("rmsnorm.metal", constants=_format, **_GPU),
        *baselines(_with_numpy, _with_torch),
    ],
)

SUITE = [rmsnorm.with_axes(rows=[2048], dtype=["bfloat16"])]
SUITE_ON_GPUS = [rmsnorm.with_axes(rows=[16384], dtype=["bfloat16"])]
