"""How long kerndyno and Kernel Tuner take to tune one kernel, verified and from empty caches.

    python benchmarks/tuning_speed.py cpu     # problems/matmul.c, 100 configs
    python benchmarks/tuning_speed.py cuda    # problems/gemm.cu, 128 configs

Needs kernel-tuner. Each tuner runs at its defaults in a new process. The clock starts after its imports, and covers
making the inputs and the reference. The two winners are then timed in turn.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module

import numpy as np

import kerndyno as kd

PROBLEMS = {"cpu": "matmul", "cuda": "gemm"}
ROUNDS = {"cpu": 5, "cuda": 1}  # on the CPU, the machine's drift is large beside the ratio; the median round is shown

# Kernel Tuner's C functions time themselves, and return milliseconds.
SELF_TIMING = """
#include <time.h>
extern "C" float timed(const float* a, const float* b, float* c, int n) {
  void (*volatile kernel)(const float*, const float*, float*, int) = matmul;
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  kernel(a, b, c, n);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
}
"""


def with_kerndyno(device, job, problem):
    tune = kd.tune
    start = time.perf_counter()
    results = tune(problem, device)
    elapsed_s = time.perf_counter() - start
    assert all(trial.status in ("ok", "pruned") and trial.checked and not trial.reused for trial in results.trials)
    return elapsed_s, len(results.trials), results.best[0].config


def with_kernel_tuner(device, job, problem):
    from kernel_tuner import tune_kernel

    start, source = time.perf_counter(), problem.kernels[0].read()
    a, b = np.random.default_rng(0).random((2, job.N, job.N), np.float32)
    common = {
        "problem_size": (job.N, job.N),
        "arguments": [a, b, np.zeros_like(a), np.int32(job.N)],
        "tune_params": job.PARAMS,
        "answer": [None, None, a @ b, None],
        "atol": 1e-4 * job.N / 4,
        "quiet": True,
    }
    if device == "cuda":
        grid = {"grid_div_x": ["block_size_x", "TN"], "grid_div_y": ["block_size_y", "TM"]}
        results, _ = tune_kernel("gemm", source, lang="nvcuda", **grid, **common)
    else:
        options = ["-O3", "-march=native"]
        results, _ = tune_kernel("timed", source + SELF_TIMING, lang="C", compiler_options=options, **common)
    best = min(results, key=lambda result: result["time"])
    return time.perf_counter() - start, len(results), {name: int(best[name]) for name in job.PARAMS}


TUNERS = {"kerndyno": with_kerndyno, "Kernel Tuner": with_kernel_tuner}


def in_new_process(device, tuner):
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "KERNDYNO_CACHE_DIR": empty, "CUDA_CACHE_PATH": empty}
        done = subprocess.run(
            [sys.executable, __file__, device, tuner], env=environment, stdout=subprocess.PIPE, check=True
        )
    return json.loads(done.stdout.splitlines()[-1])


def time_in_turn(device, problem, winners):
    (made,) = problem.kernels
    kernels = [
        kd.Kernel(made.path, name=tuner, params=made.params, default=config, launch=made.launch.function)
        for tuner, config in winners.items()
    ]
    race = kd.Problem("winners", args=problem.args.function, reference=problem.reference.function, kernels=kernels)
    return {trial.kernel: trial.median_s for trial in kd.bench(race, device, store=False).trials}


def ratio(runs):
    return runs["Kernel Tuner"][0] / runs["kerndyno"][0]


def main(device, tuner=None):
    job = import_module(f"problems.{PROBLEMS[device]}")
    problem = getattr(job, PROBLEMS[device])
    if tuner:
        print(json.dumps(TUNERS[tuner](device, job, problem)))
        return
    rounds = [{tuner: in_new_process(device, tuner) for tuner in TUNERS} for _ in range(ROUNDS[device])]
    rounds.sort(key=ratio)
    runs = rounds[len(rounds) // 2]
    times_s = time_in_turn(device, problem, {tuner: config for tuner, (_, _, config) in runs.items()})
    print(f"{problem.name} on {kd.device(device).model}, with {len(os.sched_getaffinity(0))} cores")
    for tuner, (elapsed_s, count, config) in runs.items():
        print(f"{tuner:<13}{elapsed_s:6.2f} s for {count} configs; winner {times_s[tuner] * 1e3:.4f} ms {config}")
    print(f"kerndyno is {ratio(runs):.2f} times as fast. In each round: {', '.join(f'{ratio(r):.2f}' for r in rounds)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
