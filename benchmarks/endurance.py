"""A long run on the CPU in which one config in twenty crashes or hangs: its memory, and what it leaves behind.

python benchmarks/endurance.py [TRIALS] [CASES]

Needs psutil. Every config is a binary of its own. It exits 1 if a status is not the expected one, if the run grows by
a tenth of what its results take, or if anything is left.
"""

import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

import kerndyno as kd

SOURCE = """
void add(const float* x, float* y, int n) {
  if (I % 40 == 13) *(volatile int*)0 = 1;
  if (I % 40 == 33) for (volatile int spinning = 1; spinning;) {}
  volatile int own = I;
  for (int i = 0; i < n; i++) y[i] = x[i] + (own - I + 1);
}
"""


def problem(configs, cases=1):
    return kd.Problem(
        "endurance",
        axes={"n": range(4096, 4096 + cases)},
        args=lambda n, rng: {"x": kd.In(rng.random(n, np.float32)), "y": kd.Out(n, "float32"), "n": np.int32(n)},
        reference=lambda x: x + 1,
        kernels=[kd.Kernel(source=SOURCE, language="c", entry="add", params={"I": range(configs)})],
    )


def mib(process):
    try:
        return process.memory_info().rss / 2**20
    except psutil.NoSuchProcess:
        return 0.0


def main(trials=10_000, cases=1):
    me, start, rows, count = psutil.Process(), time.monotonic(), {}, itertools.count(1)

    def watch(label, done, _):
        if label.startswith("Tuning") and done and (done := next(count)) % (trials // 10) == 0:
            rows[done] = mib(me)
            workers = sum(map(mib, me.children(recursive=True)))
            print(f"{done:>7,} {time.monotonic() - start:>7.0f} {rows[done]:>11.1f} {workers:>12.1f} {me.num_fds():>8}")

    with tempfile.TemporaryDirectory() as name:
        temporary, cache = Path(name, "tmp"), Path(name, "cache")
        temporary.mkdir()
        os.environ.update(TMPDIR=str(temporary), KERNDYNO_LOCK_DIR=str(temporary), KERNDYNO_CACHE_DIR=str(cache))
        tempfile.tempdir, handles = None, me.num_fds()
        print(" trials seconds  tuner, MiB  worker, MiB  handles")
        results = kd.tune(problem(trials // cases, cases), "cpu", strategy="exhaustive", timeout_s=0.5, progress=watch)
        at_end = mib(me)
        print(f"At the end, with the results in hand: {at_end:.1f} MiB, after {time.monotonic() - start:.0f} s.")
        others = (p for p in psutil.process_iter(["environ"]) if p != me)
        left = {
            "processes": [p.pid for p in others if (p.info["environ"] or {}).get("TMPDIR") == str(temporary)],
            "handles": me.num_fds() - handles,
            "temporary files": [*temporary.iterdir(), *cache.glob("tmp/*"), *cache.glob("binaries/*.*")],
        }
    expected = {13: "crashed", 33: "timeout"}
    odd = [t for t in results.trials if t.status.replace("pruned", "ok") != expected.get(t.config["I"] % 40, "ok")]
    print(dict(Counter(trial.status for trial in results.trials)), f"with {len(odd)} unexpected.")
    (first, low), *_, (last, high) = list(rows.items())[4:]
    grown_kib, results_kib = 1024 * (high - low) / (last - first), 1024 * (at_end - high) / trials
    print(f"From trial {first:,} on, the tuner grew by {grown_kib:.2f} KiB a trial.")
    print(f"The results that it returned take {results_kib:.2f} KiB a trial.")
    print("Left behind:", left)
    return int(bool(odd or any(left.values()) or len(results.trials) != trials or grown_kib > results_kib / 10))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
