"""`copy`: the memory system's ceiling, as a kernel reaches it."""

import numpy as np

import kerndyno as kd

_VECTOR_BYTES = 16

copy = kd.Problem(
    "copy",
    axes={"n": [2**16, 2**24], "dtype": ["float32"]},
    args=lambda n, dtype, rng: {
        "x": kd.In((100 * rng.random(n, np.float32)).astype(dtype)),
        "y": kd.Out(n, dtype, rtol=0, atol=0),
        "count": np.int64(n),
    },
    reference=lambda x: {"y": x},
    bytes=lambda x: 2 * x.nbytes,
    kernels=[
        kd.Kernel(
            "copy.c",
            params={"PARALLEL": [False, True], "STREAM": [False, True]},
            default={"PARALLEL": True, "STREAM": True},
        ),
        kd.Kernel(
            "copy.cu",
            params={"BLOCK": [128, 256, 512, 1024], "VECTORS": [1, 2, 4, 8]},
            default={"BLOCK": 256, "VECTORS": 1},
            launch=lambda x, BLOCK, VECTORS: kd.Launch.cover(x.nbytes, BLOCK, per_thread=VECTORS * _VECTOR_BYTES),
        ),
    ],
)
