"""A tiled float32 matrix product in CUDA, with 128 configs."""

import numpy as np

import kerndyno as kd

N = 2048
PARAMS = {"block_size_x": [16, 32], "block_size_y": [8, 16], "TM": [1, 2, 4, 8], "TN": [1, 2, 4, 8], "BK": [8, 16]}


def args(rng):
    a, b = rng.random((2, N, N), np.float32)
    return {"a": kd.In(a), "b": kd.In(b), "c": kd.Out((N, N), "float32"), "n": np.int32(N)}


def launch(block_size_x, block_size_y, TM, TN):
    return kd.Launch.cover((N, N), block=(block_size_x, block_size_y), per_thread=(TN, TM))


gemm = kd.Problem(
    "gemm",
    args=args,
    reference=lambda a, b: a @ b,
    flops=2 * N**3,
    kernels=[kd.Kernel("gemm.cu", params=PARAMS, launch=launch)],
)
