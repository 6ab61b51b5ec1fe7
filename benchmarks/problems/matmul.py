"""A tiled float32 matrix product in C, with 100 configs."""

import numpy as np

import kerndyno as kd

N = 256
PARAMS = {"ROWS": [1, 2, 4, 8], "COLUMNS": [8, 16, 32, 64, 128], "DEPTH": [16, 32, 64, 128, 256]}


def args(rng):
    a, b = rng.random((2, N, N), np.float32)
    return {"a": kd.In(a), "b": kd.In(b), "c": kd.Out((N, N), "float32"), "n": np.int32(N)}


matmul = kd.Problem(
    "matmul", args=args, reference=lambda a, b: a @ b, flops=2 * N**3, kernels=[kd.Kernel("matmul.c", params=PARAMS)]
)
