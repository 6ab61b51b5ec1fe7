"""Two ordinary .cu files, tuned through their host launchers: kerndyno tune examples/cuda_launchers/problem.py"""

import numpy as np

import kerndyno as kd

rowsum = kd.Problem(
    "rowsum",
    axes={"rows": [4096], "cols": [2048]},
    args=lambda rows, cols, rng: {
        "x": kd.In(rng.random((rows, cols), np.float32)),
        "y": kd.Out(rows, "float32"),
        "rows": np.int32(rows),
        "cols": np.int32(cols),
    },
    reference=lambda x: {"y": x.sum(axis=1, dtype=np.float64)},
    bytes=lambda x: x.nbytes,
    kernels=[kd.Kernel("rowsum.cu", entry="launch_rowsum", params={"BLOCK": [64, 128, 256, 512]})],
)

transpose = kd.Problem(
    "transpose",
    axes={"rows": [4096], "cols": kd.Axis([2048], multiple_of=4)},
    args=lambda rows, cols, rng: {
        "x": kd.In(rng.random((rows, cols), np.float32)),
        "y": kd.Out((cols, rows), "float32"),
        "rows": np.int32(rows),
        "cols": np.int32(cols),
    },
    reference=lambda x: {"y": x.T},
    bytes=lambda x: 2 * x.nbytes,
    kernels=[kd.Kernel("transpose.cu", entry="launch_transpose", params={"TILE": [16, 32, 64]})],
)
