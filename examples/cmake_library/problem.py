"""Tunes the flags and the thread count of a CMake library, and ships the winners in a program.

kerndyno table problem.py --out program/blur_table.h --out program/blur_table.cmake
cmake -S program -B build && cmake --build build && build/program
kerndyno compare problem.py --against HEAD
"""

import numpy as np

import kerndyno as kd

COLS = 256


def reference(x):
    padded = np.pad(x.astype(np.float64), 1, mode="edge")
    down = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    return {"y": (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / 16, "status": 0}


blur = kd.Problem(
    "blur",
    axes={"rows": [4, 1024]},
    args=lambda rows, rng: {
        "x": kd.In(rng.random((rows, COLS), np.float32)),
        "y": kd.Out((rows, COLS), np.float32),
        "rows": np.int32(rows),
        "cols": np.int32(COLS),
        "status": kd.Return(np.int32),
    },
    reference=reference,
    kernels=[
        kd.Kernel(
            "library/include/blur.h",
            args=[kd.Struct("x", "rows", "cols"), kd.Struct("y", "rows", "cols")],
            params={"FLAGS": ["-O2", "-O3 -march=native"], "THREADS": [1, 2, 4, 8]},
            where=lambda THREADS, device: device.limits["threads"] >= THREADS,
            build=lambda FLAGS, build_dir: [
                ["cmake", "-S", "library", "-B", build_dir, f"-DCMAKE_C_FLAGS={FLAGS}"],
                ["cmake", "--build", build_dir],
            ],
            libraries=["libblur.a"],
            env=lambda THREADS: {"OMP_NUM_THREADS": THREADS},
        )
    ],
)
