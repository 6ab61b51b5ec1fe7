"""A sum: a baseline in C, and two steps with scratch in CUDA. Run it with: kerndyno tune examples/reduce/problem.py"""

import numpy as np

import kerndyno as kd


def two_passes(BLOCKS, BLOCK):
    return [
        kd.Step("partial_sums<BLOCK>", kd.Launch(BLOCKS, BLOCK), ["x", "partials", "count"]),
        kd.Step("partial_sums<BLOCK>", kd.Launch(1, BLOCK), ["partials", "total", np.int32(BLOCKS)]),
    ]


reduce = kd.Problem(
    "reduce",
    axes={"n": [2**20]},
    args=lambda n, rng: {
        "x": kd.In(rng.integers(-100, 100, n, np.int32)),
        "total": kd.Out(1, "int32"),
        "count": np.int32(n),
    },
    reference=lambda x: {"total": x.sum()},
    bytes=lambda x: x.nbytes,
    kernels=[
        kd.Kernel("reduce.c", entry="serial", name="serial", baseline=True),
        kd.Kernel("reduce.c", entry="threaded", name="threaded", params={"THREADS": [1, 2, 4]}),
        kd.Kernel(
            "reduce.cu",
            name="two passes",
            params={"BLOCK": [256, 1024], "ITEMS": [4, 16, 64]},
            derived={"BLOCKS": "clamp(cdiv(n, BLOCK * ITEMS), 1, 1024)"},
            scratch=lambda BLOCKS: {"partials": kd.Scratch(BLOCKS, "int32")},
            launch=two_passes,
        ),
    ],
)
