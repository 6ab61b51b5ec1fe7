"""Two sorts that cross: insertion sort wins on few keys and radix sort on many.

kerndyno table problem.py --out sort_table.json --out sort_table.h
cc -O2 main.c -o sort && ./sort
"""

import numpy as np

import kerndyno as kd

sort = kd.Problem(
    "sort",
    axes={"n": [8, 4096]},
    args=lambda n, rng: {
        "keys": kd.In(rng.integers(2**32, size=n, dtype=np.uint32)),
        "sorted": kd.Out(n, np.uint32),
        "spare": kd.Scratch(n, np.uint32),
        "n": np.int64(n),
    },
    reference=lambda keys: {"sorted": np.sort(keys)},
    kernels=[
        kd.Kernel("insertion.c", args=["keys", "sorted", "n"]),
        kd.Kernel("radix.c", params={"BITS": [4, 8]}),
    ],
)
