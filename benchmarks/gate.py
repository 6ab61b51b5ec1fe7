"""How often `kd.compare` is right about changes of a known size.

    python benchmarks/gate.py cpu          identical code, 10% slower and 10% faster, measured in turn
    python benchmarks/gate.py saved        the same on the CPU, from results of separate runs
    python benchmarks/gate.py gpu [DEVICE] a 20 µs kernel made 3% slower, at a threshold of 2%

The exit status is 1 if a target is missed.
"""

import os
import sys
import time
from collections import Counter

import numpy as np

import kerndyno as kd

# Each step waits for the last, and the iteration settles on 2x, so more steps take longer and give the same answer.
CHAIN = {
    "c": """
void chain(const float* x, float* y, int n) {
  for (int first = 0; first < n; first += 64) {
    float v[64] = {0};
    for (int step = 0; step < WORK; step++)
      for (int i = 0; i < 64; i++) v[i] = 0.5f * v[i] + x[first + i];
    for (int i = 0; i < 64; i++) y[first + i] = v[i];
  }
}""",
    "cuda": """
__global__ void chain(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float given = x[i];
  float v = 0;
#pragma unroll 16
  for (int step = 0; step < WORK; step++) v = fmaf(0.5f, v, given);
  y[i] = v;
}""",
}
STREAM = """
void stream(const float* x, float* y, int n) {
  for (int pass = 0; pass < WORK; pass++) {
    for (int i = 0; i < n; i++) y[i] = 2 * x[i];
    __asm__ volatile("" ::: "memory");
  }
}"""


def problem(name, source, work, n, language="c", repeats=1):
    kernel = kd.Kernel(
        source=source,
        language=language,
        entry="stream" if source is STREAM else "chain",
        constants={"WORK": work},
        launch=kd.Launch.cover(n, block=64),
    )
    return kd.Problem(
        name,
        axes={"repeat": range(repeats)},
        args=lambda rng: {"x": kd.In(rng.random(n, np.float32) + 1), "y": kd.Out(n, "float32"), "n": np.int32(n)},
        reference=lambda x: {"y": 2 * x},
        kernels=[kernel],
    )


ON_THE_CPU = {
    "arithmetic": lambda scale: problem("arithmetic", CHAIN["c"], round(1000 * scale), 4096),
    "memory": lambda scale: problem("memory", STREAM, round(10 * scale), 2**20),
}
CHANGES = {"identical": (1, 20), "10% slower": (1.1, 5), "10% faster": (0.9, 5)}  # the work's scale, and comparisons


def show(label, rows):
    """Prints a line, and gives how many rows fail the gate."""
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(row.verdict for row in rows).most_common())
    assert all(row.ratio and row.old.checked and row.new.checked for row in rows), [row.new for row in rows]
    ratios, failed = [row.ratio for row in rows], sum(row.regression for row in rows)
    width = np.median([(row.high - row.low) / 2 / row.ratio for row in rows])
    print(
        f"{label:<24}{np.median([row.old.time_s for row in rows]) * 1e6:8.1f} µs  ratio {min(ratios):.3f} to "
        f"{max(ratios):.3f}, ±{width:.1%}  gate failed {failed:2} of {len(rows):2}  ({verdicts})",
        flush=True,
    )
    return failed


def on_the_cpu(saved):
    """Every comparison is a run of its own, with a new worker."""

    def once(make, scale):
        sides = [kd.bench(one, "cpu", store=False) if saved else one for one in (make(1), make(scale))]
        return kd.compare(*sides).rows[0]

    met, loads, every = True, [], {change: [] for change in CHANGES}
    for name, make in ON_THE_CPU.items():
        rows, failed = {}, {}
        for change, (scale, count) in CHANGES.items():
            rows[change] = [once(make, scale) for _ in range(count)]
            failed[change] = show(f"{name}, {change}", rows[change])
            every[change] += rows[change]
            loads.append(os.getloadavg()[0])
        alarms = sum(row.regression if saved else row.verdict in ("slower", "faster") for row in rows["identical"])
        met &= alarms <= 1 and not failed["10% faster"] and (saved or failed["10% slower"] == len(rows["10% slower"]))
    totals = [f"{change} {sum(row.regression for row in rows)} of {len(rows)}" for change, rows in every.items()]
    verdicts = [row.verdict for rows in every.values() for row in rows]
    print(f"In all, the gate failed: {', '.join(totals)}. Unclear: {verdicts.count('unclear')} of {len(verdicts)}.")
    print(f"The load average was {min(loads):.1f} to {max(loads):.1f}.")
    return met


def small_change(device="cuda"):
    language = "c" if device == "cpu" else "cuda"

    def chain(name, steps, repeats=1):
        """In whole multiples of the unrolling, so that every length compiles to the same loop."""
        return problem(name, CHAIN[language], 16 * round(steps / 16), 64, language, repeats)

    def compare(old, new):
        return kd.compare(old, new, device=device, threshold=0.02, timing=kd.Timing(max_s=1), store=False).rows

    # Part of the time is the launch. Doubling the steps tells how much, so that the whole time grows by 3%.
    (doubled,) = compare(chain("calibration", 10_000), chain("calibration", 20_000))
    step_s = doubled.old.time_s * (doubled.ratio - 1) / 10_000
    steps = 10_000 + 16 * round((20e-6 - doubled.old.time_s) / step_s / 16)
    changes = {"identical": (0, 8), "3% slower": (0.03, 4), "3% faster": (-0.03, 2)}
    rows = compare(
        [chain(name, steps, repeats) for name, (_, repeats) in changes.items()],
        [chain(name, steps + change * 20e-6 / step_s, repeats) for name, (change, repeats) in changes.items()],
    )
    print(f"{rows[0].new.device_model}, {rows[0].new.cache} cache, {rows[0].new.timer} timer, threshold 2%")
    failed = {name: show(name, [row for row in rows if row.problem == name]) for name in changes}
    return failed == {"identical": 0, "3% slower": 4, "3% faster": 0}


if __name__ == "__main__":
    mode, start = sys.argv[1] if sys.argv[1:] else "", time.perf_counter()
    if mode not in ("cpu", "saved", "gpu"):
        sys.exit(__doc__)
    met = small_change(*sys.argv[2:]) if mode == "gpu" else on_the_cpu(saved=mode == "saved")
    print(f"{'Met' if met else 'MISSED'}, in {time.perf_counter() - start:.0f} s.")
    sys.exit(not met)
