"""How long kerndyno and Kernel Tuner take to come within 1% of the best of 2,846 configs of problems/gemm.cu.

    python benchmarks/large_space.py

Needs kernel-tuner, an NVIDIA GPU and ten minutes. Every config is timed first. Kernel Tuner's strategies are replayed
on those times, and the one that needs the fewest evaluations then runs on the GPU. It is stopped at its first config
within 1%, which no user could do. kerndyno runs at its defaults until it stops by itself, and again after an edit to
the kernel. The time until it had measured its own first such config is given too. Each run is in a new process with
empty caches, and its clock starts after the imports.

Kernel Tuner is also spared the configs that need too many registers to launch. Its `nvcuda` back end misses that error
in 1.5.0, and then ends the whole search because the output is wrong.
"""

import math
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from problems import gemm

import kerndyno as kd

SOURCE = Path(__file__).parent / "problems/gemm.cu"
PARAMS = {
    "block_size_x": [4, 8, 16, 32, 64, 128],
    "block_size_y": [1, 2, 4, 8, 16, 32, 64],
    "TM": [1, 2, 4, 8, 16],
    "TN": [1, 2, 4, 8, 16],
    "BK": [2, 4, 8, 16, 32],
}
RULES = [
    "64 <= block_size_x * block_size_y <= 1024",
    "TM * TN <= 128",
    "4 * BK * (block_size_y * TM + 1 + block_size_x * TN) <= 49152",
]
EDIT = "= acc[i][j];", "= fmaxf(acc[i][j], 0.0f);"  # the inputs are positive, so the reference holds
STRATEGIES = ["adaptive_tabu_greywolf", "hybrid_vndx", "genetic_algorithm", "diff_evo", "pso", "simulated_annealing"]
STRATEGIES += ["greedy_ils", "greedy_mls", "random_sample"]
SEEDS, REPLAYED_SEEDS, MOST_EVALUATIONS = range(3), range(15), 500


class Reached(Exception):
    pass


def point(config):
    return tuple(int(config[name]) for name in PARAMS)


def only(configs):
    """A restriction for Kernel Tuner."""

    def allows(config):
        return point(config) in configs

    return allows


def tune(source, **options):
    kernel = kd.Kernel(source, params=PARAMS, where=RULES, launch=gemm.launch)
    problem = kd.Problem("gemm", args=gemm.args, reference=lambda a, b: a @ b, kernels=[kernel])
    tuner, start, done_after_s = kd.tune, time.perf_counter(), {}

    def progress(label, done, total):
        if label.startswith("Tuning"):
            done_after_s.setdefault(done, time.perf_counter() - start)

    results = tuner(problem, "cuda", progress=progress, **options)
    elapsed_s = time.perf_counter() - start
    return elapsed_s, results, {point(trial.config): done_after_s[trial.order + 1] for trial in results.trials}


def every_time_s():
    elapsed_s, results, _ = tune(SOURCE, strategy="exhaustive")
    print(f"Every config of {len(results.trials):,} took {elapsed_s:.1f} s on {kd.device('cuda').model}", flush=True)
    return {point(trial.config): trial.median_s for trial in results.trials if trial.median_s}


def with_kerndyno(source, seed, good):
    elapsed_s, results, tried_after_s = tune(source, seed=seed)
    reached_s = min(tried_after_s.get(config, math.inf) for config in good)
    return elapsed_s, reached_s, len(results.trials), point(results.best[0].config)


def with_kernel_tuner(strategy, seed, times_s, good):
    from kernel_tuner import tune_kernel

    def stop_if_good(result):
        tried.append(point(result))
        if tried[-1] in good:
            raise Reached
        return 0

    start, tried = time.perf_counter(), []
    a, b = np.random.default_rng(0).random((2, gemm.N, gemm.N), np.float32)
    random.seed(seed), np.random.seed(seed)
    with suppress(Reached):
        tune_kernel(
            "gemm",
            SOURCE.read_text(),
            (gemm.N, gemm.N),
            [a, b, np.zeros_like(a), np.int32(gemm.N)],
            PARAMS,
            restrictions=only(times_s),
            grid_div_x=["block_size_x", "TN"],
            grid_div_y=["block_size_y", "TM"],
            answer=[None, None, a @ b, None],
            atol=1e-4 * gemm.N / 4,
            lang="nvcuda",
            strategy=strategy,
            strategy_options={"max_fevals": MOST_EVALUATIONS},
            metrics={"stop": stop_if_good},
            quiet=True,
        )
    elapsed_s, winner = time.perf_counter() - start, min(tried, key=times_s.get)
    return elapsed_s, elapsed_s if winner in good else math.inf, len(set(tried)), winner


def evaluations_needed(times_s, good, name):
    """The median for one of Kernel Tuner's strategies. Repeats cost it nothing."""
    from kernel_tuner import util
    from kernel_tuner.interface import Options, strategy_map
    from kernel_tuner.searchspace import Searchspace

    def run(configs, options):
        for config in map(tuple, configs):
            options.budget.add_evaluations(config not in tried)
            tried.add(config)
            if config in good:
                raise Reached
        return [{"time": 1e3 * times_s[config]} for config in map(tuple, configs)]

    space, counts = Searchspace(PARAMS, only(times_s), 1024), []
    for seed in REPLAYED_SEEDS:
        random.seed(seed), np.random.seed(seed)
        tried, budget = set(), util.TuningBudget(max_fevals=MOST_EVALUATIONS)
        options = Options(strategy_options={"max_fevals": MOST_EVALUATIONS}, budget=budget, tune_params=PARAMS)
        options.update(objective=["time"], objective_higher_is_better=[False], verbose=False)
        with suppress(Reached, util.StopCriterionReached):
            strategy_map[name].tune(space, SimpleNamespace(run=run, add_strategy_time=lambda _: None), options)
        counts.append(len(tried) if tried & good else math.inf)
    return statistics.median(counts)


def in_new_process(cache, task, *args):
    os.environ.update(KERNDYNO_CACHE_DIR=cache, CUDA_CACHE_PATH=cache)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(task, *args).result()


def main():
    with tempfile.TemporaryDirectory() as empty:
        times_s = in_new_process(empty, every_time_s)
    best_s = min(times_s.values())
    good = {config for config, time_s in times_s.items() if time_s <= 1.01 * best_s}
    with ProcessPoolExecutor() as cores:
        needed = dict(zip(STRATEGIES, cores.map(partial(evaluations_needed, times_s, good), STRATEGIES), strict=True))
    strategy = min(needed, key=needed.get)
    print(f"{len(good)} are within 1% of {best_s * 1e3:.4f} ms. Kernel Tuner's evaluations to reach one: {needed}")
    runs_s, missed = {}, []

    def run(label, *task):
        elapsed_s, reached_s, count, winner = in_new_process(*task)
        runs_s.setdefault(label, []).append(elapsed_s)
        if winner not in good:
            missed.append(label)
        reached = "never within 1%" if reached_s == math.inf else f"within 1% after {reached_s:.1f} s"
        outcome = f"{times_s[winner] / best_s - 1:.1%} behind, {reached}"
        print(f"{label:24}{elapsed_s:6.1f} s, {count:3} configs, {outcome}", flush=True)

    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
            (source := Path(ours, SOURCE.name)).write_text(SOURCE.read_text())
            run("kerndyno", ours, with_kerndyno, source, seed, good)
            source.write_text(SOURCE.read_text().replace(*EDIT))
            run("after the edit", ours, with_kerndyno, source, seed, good)
            run(strategy, theirs, with_kernel_tuner, strategy, seed, times_s, good)
    first_s, again_s, theirs_s = map(statistics.fmean, runs_s.values())
    print(f"kerndyno takes {first_s:.1f} s on average, and {again_s / first_s:.0%} of that after the edit.")
    print(f"Kernel Tuner takes {theirs_s / first_s:.1f} times as long. Runs not within 1%: {missed or 'none'}")


if __name__ == "__main__":
    main()
