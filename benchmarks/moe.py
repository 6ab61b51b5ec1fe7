"""The mixture-of-experts example from empty caches, and its table beside the best of all 576 configs at each size.

Needs an NVIDIA GPU, torch and triton. Every config is timed twice by events from a cold cache. The eight fastest are
then timed in turn with the table's choice.
"""

import functools
import itertools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import triton

import kerndyno as kd

EXAMPLE = Path(__file__).parent.parent / "examples/moe/moe.py"
RIVALS, ROUNDS = 8, 4


def rough_ms(launches):
    flush, marks = torch.zeros(2**25, dtype=torch.int32, device="cuda"), []
    for launch in launches * 2:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush.max(), flush.max(), start.record(), launch(), end.record()
        marks.append((start, end))
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) for start, end in marks]
    return list(map(min, times, times[len(launches) :]))


def main(folder):
    os.environ["TRITON_CACHE_DIR"] = os.environ["KERNDYNO_CACHE_DIR"] = folder
    start, command = time.perf_counter(), [sys.executable, "-m", "kerndyno"]
    subprocess.run([*command, "run", "--table", "moe.json", EXAMPLE.absolute()], cwd=folder, check=True)
    subprocess.run([*command, "export", "moe.json"], cwd=folder, check=True)
    print(f"The example took {time.perf_counter() - start:.0f} s on {torch.cuda.get_device_name()}.", flush=True)
    table, example = json.loads(next(Path(folder).glob("E=*.json")).read_text()), runpy.run_path(str(EXAMPLE))
    kernel, grid, params = example["fused_moe"].fn, example["grid"], example["PARAMS"]

    # Tuning one size in full is the quickest way to compile all that is left, and to learn what fits the GPU.
    in_full = kd.autotune(params=params, key=[], budget=1000)(kernel)
    in_full[grid](*next(example["layers"]()))
    configs = [config.all_kwargs() for config, times in in_full.configs_timings.items() if times[0] < float("inf")]
    print(f"{len(configs)} of {len(in_full.configs_timings)} configs run, with Triton {triton.__version__}.")
    losses = []
    for tokens, given in zip(example["BATCH_SIZES"], example["layers"](), strict=True):
        launches = [functools.partial(kernel[grid], *given, **config) for config in configs]
        rough = rough_ms(launches)
        rivals = [launches[at] for at in sorted(range(len(rough)), key=rough.__getitem__)[:RIVALS]]
        rivals.append(functools.partial(kernel[grid], *given, **table[str(tokens)]))
        times = [[] for _ in rivals]
        for _, at in itertools.product(range(ROUNDS), range(len(rivals))):
            times[at].append(kd.measure(rivals[at], timing=kd.Timing(warmup=1, runs=3)).median_s)
        medians = list(map(statistics.median, times))
        losses.append(medians[-1] / min(medians) - 1)
        print(f"M={tokens:<5} table {medians[-1] * 1e6:7.1f} µs, best {min(medians) * 1e6:7.1f} µs", flush=True)
    print(f"The table loses {statistics.mean(losses):.1%} on average, and {max(losses):.1%} at worst.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        main(empty)
