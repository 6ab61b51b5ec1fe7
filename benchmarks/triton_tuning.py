"""`kd.autotune` beside `triton.autotune`, on the example's float16 matmul. Needs an NVIDIA GPU, torch and triton.

Each side runs in a new process with empty caches, and has imported torch and triton and made its tensors when the clock
starts. kerndyno's time holds its own import, its worker's start, the copies, and checking every config.
"""

import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import torch
import triton

SIZE, ROUNDS, CALLS = 4096, 15, 1000
sys.path.append(str(Path(__file__).parent.parent / "examples/triton_matmul"))


def prepared(size):
    """The kernel, its configs, and a function that launches it with any decorator."""
    example = import_module("matmul")
    params = example.matmul.kernels[0].params
    rows = [dict(zip(params, values, strict=True)) for values in itertools.product(*params.values())]
    configs = [
        triton.Config({name: row[name] for name in ("ROWS", "COLS", "DEPTH")}, row["num_warps"], row["num_stages"])
        for row in rows
        if row["ROWS"] * row["COLS"] <= 128 * 256
    ]
    a, b, c = (torch.rand(size, size, device="cuda", dtype=torch.float16) - 0.5 for _ in range(3))

    def grid(meta):
        return (size // meta["ROWS"] * (size // meta["COLS"]),)

    torch.cuda.synchronize()
    return example.tiled, configs, lambda kernel, **config: kernel[grid](a, b, c, size, size, size, **config)


def first_call(library, count):
    """With no library, the call of a kernel that is given its config."""
    kernel, configs, launch = prepared(SIZE)
    start = time.perf_counter()
    if library == "none":
        launch(kernel, **(winner := json.loads(count)))
    else:
        chosen = configs[:: len(configs) // int(count)][: int(count)]
        launch(tuned := import_module(library).autotune(chosen, key=["m", "n", "k"])(kernel))
        winner = tuned.best_config.all_kwargs()
    torch.cuda.synchronize()
    print(json.dumps([time.perf_counter() - start, winner]))


def in_new_process(folder, *arguments):
    environment = os.environ | dict.fromkeys(("TRITON_CACHE_DIR", "KERNDYNO_CACHE_DIR", "CUDA_CACHE_PATH"), folder)
    done = subprocess.run([sys.executable, __file__, *arguments], env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def in_turn(measure, subjects):
    times = [[] for _ in subjects]
    for _, at in itertools.product(range(ROUNDS), range(len(subjects))):
        times[at].append(measure(subjects[at]))
    return [1e6 * statistics.median(own) for own in times]


def host_s(call):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def main():
    import kerndyno as kd

    kernel, configs, launch = prepared(SIZE)
    print(f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores, Triton {triton.__version__}")
    for count in ("64", "6"):
        with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as other:
            (ours_s, ours), (theirs_s, theirs) = (
                in_new_process(own, "kerndyno", count),
                in_new_process(other, "triton", count),
            )
            print(f"{count} configs: kerndyno {ours_s:.2f} s, Triton {theirs_s:.2f} s ({theirs_s / ours_s:.2f} times)")
            if count == "64":
                again_s, bare_s = (
                    in_new_process(own, "kerndyno", count)[0],
                    in_new_process(own, "none", json.dumps(ours))[0],
                )
                print(f"  A second start takes {again_s:.2f} s, and the kernel with no autotuner {bare_s:.2f} s.")
        winners = [functools.partial(launch, kernel, **config) for config in (ours, theirs)]
        ours_us, theirs_us = in_turn(
            lambda call: kd.measure(call, timing=kd.Timing(warmup=2, runs=9)).median_s, winners
        )
        print(f"  The winners, in turn: {ours_us:.1f} and {theirs_us:.1f} µs.", flush=True)
    kernel, configs, launch = prepared(64)
    calls = [functools.partial(launch, one.autotune(configs[:2], key=["m", "n", "k"])(kernel)) for one in (kd, triton)]
    print("A tuned call costs the host {:.1f} µs, and Triton's {:.1f} µs.".format(*in_turn(host_s, calls)))


if __name__ == "__main__":
    first_call(*sys.argv[1:]) if sys.argv[1:] else main()
