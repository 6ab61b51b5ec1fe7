"""y = 2x + y, in C and in CUDA. Run it with: kerndyno tune examples/saxpy/problem.py"""

import numpy as np

import kerndyno as kd

saxpy = kd.Problem(
    "saxpy",
    axes={"n": [2**12, 2**22], "dtype": ["float32", "float16"]},
    args=lambda n, dtype, rng: {
        "x": kd.In(rng.random(n).astype(dtype)),
        "y": kd.InOut(rng.random(n).astype(dtype)),
        "count": np.int32(n),
    },
    reference=lambda x, y: {"y": 2 * x + y},
    bytes=lambda x: 3 * x.nbytes,
    flops=lambda n: 2 * n,
    kernels=[
        kd.Kernel("saxpy.c", params={"UNROLL": [1, 4, 8], "PARALLEL": [False, True]}),
        kd.Kernel(
            "saxpy.cu",
            params={"BLOCK": [128, 256, 512], "ITEMS": [1, 2, 4]},
            where=lambda BLOCK, ITEMS: BLOCK * ITEMS <= 1024,
            launch=lambda n, BLOCK, ITEMS: kd.Launch.cover(n, block=BLOCK, per_thread=ITEMS),
        ),
    ],
)
