"""A float32 matrix product of any shape in CUDA, with 16 tiles and 5 ways to split K."""

import numpy as np

import kerndyno as kd

THREADS = 256
PARAMS = {"ROWS": [16, 32, 64, 128], "COLS": [16, 32, 64, 128], "SPLIT": [1, 2, 4, 8, 16]}


def args(M, N, K, rng):
    # Sums of small integers are exact in any order, so the reference can be a float32 product.
    a, b = (rng.integers(-4, 5, shape, np.int8).astype(np.float32) for shape in ((M, K), (K, N)))
    sizes = {"m": np.int32(M), "n": np.int32(N), "k": np.int32(K)}
    return {"a": kd.In(a), "b": kd.In(b), "c": kd.Out((M, N), "float32", rtol=0, atol=0), **sizes}


def launch(M, N, ROWS, COLS, SPLIT):
    product = kd.Step("sgemm", kd.Launch((-(-M // ROWS), -(-N // COLS), SPLIT), THREADS))
    return [kd.Step("clear", kd.Launch.cover(M * N, THREADS, per_thread=4)), product] if SPLIT > 1 else [product]


sgemm = kd.Problem(
    "sgemm",
    axes={"M": [32, 4096], "N": [32, 4096], "K": [32, 4096]},
    args=args,
    reference=lambda a, b: a @ b,
    kernels=[kd.Kernel("sgemm.cu", params=PARAMS, launch=launch)],
)
