"""Makes the dispatch table for `scan` over 2^10 to 2^26 and three types, from an empty cache, with no sanitizers.

    python benchmarks/table_speed.py cuda

The table's own test measures its loss against the configs that it raced. This adds a harder one: at random odd sizes,
its choice is timed in turn with the winner of a full search there.
"""

import os
import random
import statistics
import sys
import tempfile
import time

import kerndyno as kd
from kerndyno.study.session import open_tuners
from kerndyno.tables.sweep.make import without_idle_baselines

SIZES_PER_TYPE = 8


def losses_against_full_search(table, scan, device):
    rng = random.Random(1)
    cases = [
        {"n": int(2 ** (10 + 16 * (stretch + rng.random()) / SIZES_PER_TYPE)) | 1, "dtype": dtype}
        for dtype in scan.axes["dtype"].values
        for stretch in range(SIZES_PER_TYPE)
    ]
    with open_tuners(without_idle_baselines(scan), device) as (tuner,):
        tuner.prefetch(cases)
        for case in cases:
            choices = table.lookup(**case), tuner.tune(case)[0]
            chosen, winner = tuner.race(case, [(choice.kernel, dict(choice.config)) for choice in choices])
            yield max(0, chosen.time_s / winner.time_s - 1), case


def main(device="cuda"):
    (scan,) = kd.load_problems("scan")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["KERNDYNO_CACHE_DIR"] = empty
        start = time.perf_counter()
        table = kd.make_table(scan.with_axes(n=[2**10, 2**26]), device, sanitize=False)
        print(f"{table.summary()}\nMade in {time.perf_counter() - start:.1f} s.")
        losses = sorted(losses_against_full_search(table, scan, device), key=lambda pair: -pair[0])
    mean = statistics.fmean(loss for loss, _ in losses)
    worst = "; ".join(f"{loss:.1%} at {case}" for loss, case in losses[:3])
    print(f"Against a full search at {len(losses)} other sizes: mean loss {mean:.1%}. The worst: {worst}")


if __name__ == "__main__":
    main(*sys.argv[1:])
