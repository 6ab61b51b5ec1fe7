"""Makes the dispatch table for a CUDA matrix product over M, N and K from 32 to 4,096, from an empty cache.

    python benchmarks/table_matmul.py cuda

At random shapes that the table has not seen, every config is then tried. The table's choice is timed in turn with the
winner, and with the one config that is best over all those shapes. Sanitizers are left out.
"""

import math
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter

from problems.sgemm import sgemm

import kerndyno as kd
from kerndyno.study.session import open_tuners


def losses_at_unseen_shapes(table, device, count):
    """For each shape, the loss of the table and that of the best single config."""
    rng, total, winners = random.Random(1), Counter(), []
    shapes = [{name: int(2 ** rng.uniform(5, 12)) for name in "MNK"} for _ in range(count)]
    with open_tuners(sgemm, device) as (tuner,):
        tuner.prefetch(shapes * 2, recurring=True)
        for shape in shapes:
            trials = tuner.survey(shape)
            winners.append(trials[0].config)
            for trial in trials:
                total[tuple(trial.config.items())] += math.log(trial.time_s)
        single = dict(min(total, key=total.get))
        for shape, winner in zip(shapes, winners, strict=True):
            configs = dict(table.lookup(**shape).config), single, winner
            times_s = [trial.time_s for trial in tuner.race(shape, [(sgemm.kernels[0].name, c) for c in configs])]
            yield times_s[0] / min(times_s) - 1, times_s[1] / min(times_s) - 1


def main(device="cuda", shapes=40):
    with tempfile.TemporaryDirectory() as empty:
        os.environ["KERNDYNO_CACHE_DIR"] = empty
        start = time.perf_counter()
        table = kd.make_table(sgemm, device, sanitize=False)
        print(f"{table.summary()}\nMade in {time.perf_counter() - start:.1f} s.", flush=True)
        losses = zip(*losses_at_unseen_shapes(table, device, int(shapes)), strict=True)
    for name, own in zip(("The table", "The best single config"), losses, strict=True):
        print(f"{name} at {len(own)} unseen shapes: mean loss {statistics.fmean(own):.1%}, worst {max(own):.1%}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
