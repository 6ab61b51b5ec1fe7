"""Scores `kd.explain` on kernels whose limit is known by construction: python benchmarks/limits.py [cpu|cuda] [NAME...]

A kernel counts if it gets its limit and the step that fits. It needs a quiet machine.
"""

import sys

import numpy as np

import kerndyno as kd

SUFFIXES = {"cpu": "c", "cuda": "cu"}
M = 2**20


def mapping(outputs=lambda n: n):
    return lambda n, rng: {"x": kd.In(rng.random(n, np.float32)), "y": kd.Out(outputs(n), "float32"), "n": np.int32(n)}


def square(n, rng):
    return {"x": kd.In(rng.random((n, n), np.float32)), "y": kd.Out((n, n), "float32"), "n": np.int32(n)}


def cycle(steps):
    def args(n, rng):
        order, links = rng.permutation(n).astype(np.int32), np.empty(n, np.int32)
        links[order] = np.roll(order, 1)
        return {"links": kd.In(links), "end": kd.Out(1, "int32"), "steps": np.int32(steps)}

    return args


def indexed(n, rng):
    index, table = rng.integers(0, 64 * n, n, np.int32), np.ones(64 * n, np.float32)
    return {"index": kd.In(index), "table": kd.In(table), "y": kd.Out(n, "float32"), "n": np.int32(n)}


def totalled(n, rng):
    return {"x": kd.In(rng.random(n, np.float32)), "total": kd.InOut(np.zeros(1, np.float32)), "n": np.int32(n)}


def known(device, name, limit, step, n, args=None, launch=None, entry=None, **work):
    """With the limit and the kind of step that it should get."""
    kernel = kd.Kernel(f"problems/limits.{SUFFIXES[device]}", entry=entry or name, launch=launch)
    return device, limit, step, kd.Problem(name, axes={"n": [n]}, args=args or mapping(), kernels=[kernel], **work)


def threads(per_thread=1):
    return lambda n: kd.Launch.cover(n // per_thread, 256)


COPIED = {"bytes": lambda n: 8 * n}
SIXTEENTH = {"args": mapping(lambda n: n // 16), "bytes": lambda n: n // 2}
KERNELS = [
    known("cpu", "scale", "memory", "fewer_bytes", 32 * M, **COPIED),
    known("cpu", "strided", "memory", "contiguous", 64 * M, **SIXTEENTH),
    known("cpu", "transpose", "cache", "contiguous", 1024, square, bytes=lambda n: 8 * n * n),
    known("cpu", "chase", "latency", "overlap_loads", 4 * M, cycle(50_000), bytes=200_000),
    known("cpu", "scalar", "compute", "vectorise", 16384, flops=lambda n: 7 * n, **COPIED),
    known("cpu", "sum", "latency", "independent_chains", 16384, mapping(lambda n: 1), flops=lambda n: n),
    known("cpu", "multiply_add", "compute", "less_arithmetic", 4096, flops=lambda n: 512 * n, **COPIED),
    known("cpu", "tiny", "launch", "batch", 64, **COPIED),
    known("cpu", "histogram", "latency", "fewer_atomics", 2**17, mapping(lambda n: 4), bytes=lambda n: 4 * n),
    known("cpu", "gather", "memory", "locality", M, indexed, bytes=lambda n: 12 * n),
    known("cpu", "filter", "latency", "independent_chains", 2**15, flops=lambda n: 2 * n, **COPIED),
    known("cpu", "divide", "compute", "fewer_divisions", 2048, flops=lambda n: 6 * n, **COPIED),
    known("cpu", "field", "cache", "contiguous", M, mapping(lambda n: n // 32), bytes=lambda n: 12 * n // 32),
    known("cpu", "passes", "cache", "tile", M, flops=lambda n: 16 * n, **COPIED),
    known("cuda", "scale", "memory", "fewer_bytes", 64 * M, launch=threads(4), **COPIED),
    known("cuda", "strided", "memory", "coalesce", 64 * M, launch=threads(16), **SIXTEENTH),
    known("cuda", "chase", "latency", "overlap_loads", M, cycle(1000), kd.Launch(1, 1), bytes=4000),
    known("cuda", "conflicts", "cache", "bank_conflicts", M, launch=threads(), **COPIED),
    known("cuda", "spills", "cache", "spills", M // 16, launch=threads(), **COPIED),
    known("cuda", "tiny_grid", "latency", "more_blocks", M, launch=kd.Launch(4, 256), entry="scale_all", **COPIED),
    known("cuda", "multiply_add", "compute", "less_arithmetic", 4 * M, launch=threads(), flops=lambda n: 2048 * n),
    known("cuda", "tiny", "launch", "batch", 256, launch=threads(), entry="scale_all", **COPIED),
    known("cuda", "doubles", "compute", "less_arithmetic", 4 * M, launch=threads(), flops=lambda n: 1024 * n),
    known("cuda", "transpose", "cache", "coalesce", 2048, square, lambda n: kd.Launch.cover(n * n, 256)),
    known("cuda", "one_total", "latency", "fewer_atomics", M, totalled, threads(), bytes=lambda n: 4 * n),
]


def main(device="cpu", *names):
    chosen = [one for one in KERNELS if one[0] == device and (not names or one[-1].name in names)]
    found = kd.explain([problem for *_, problem in chosen], device, sanitize=False)
    right = 0
    for (_, limit, step, problem), one in zip(chosen, found.explanations, strict=True):
        kinds = [own.kind for own in one.steps]
        right += (is_right := one.limit == limit and step in kinds)
        wanted = "" if is_right else f"  WRONG: expected {limit} and {step}"
        print(f"{problem.name:14} {one.limit:8} {', '.join(kinds)}{wanted}")
    print(f"{right} of {len(chosen)} are right.")
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
