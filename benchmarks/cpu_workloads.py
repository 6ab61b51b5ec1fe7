"""The tuned `scan` beside numpy.cumsum(out=), `scan` and `rmsnorm` beside `copy`, and a spin of known length."""

import statistics
import timeit

import numpy as np

import kerndyno as kd

N, ROUNDS = 2**24, 5
SPIN_US = 200
SPIN = """
#include <time.h>
static double now_us(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}
void spin(double us) { for (double start = now_us(); now_us() - start < us;) {} }
"""


def in_c(problem):
    """Without its baselines."""
    callbacks = {name: getattr(problem, name).function for name in ("args", "reference", "bytes")}
    return kd.Problem(problem.name, axes=problem.axes, kernels=problem.kernels[:1], **callbacks)


def shares_of_copy(cpu):
    """At their default configs. The rounds take turns, since a shared machine's bandwidth drifts."""
    copy, scan, rmsnorm = map(in_c, kd.load_problems(["copy", "scan", "rmsnorm"]))
    problems = [one.with_axes(n=[N], dtype=["float32"]) for one in (copy, scan)] + [rmsnorm.with_axes(rows=[4096])]
    shares = {}
    for _ in range(ROUNDS):
        first, *others = kd.bench(problems, cpu, store=False).trials
        for trial in others:
            shares.setdefault(f"{trial.problem} {trial.case['dtype']}", []).append(trial.gb_per_s / first.gb_per_s)
    for name, own in shares.items():
        print(f"{name} runs at {statistics.median(own):.2f} of copy ({min(own):.2f} to {max(own):.2f})")


def main():
    cpu = kd.device("cpu")
    (scan,) = kd.load_problems("scan")
    (best,) = kd.tune(in_c(scan).with_axes(n=[N], dtype=["float32"]), cpu, store=False).best
    x = np.random.default_rng(0).integers(-1, 2, N).astype(np.float32)
    y = np.cumsum(x)
    numpy_s = statistics.median(timeit.repeat(lambda: np.cumsum(x, out=y), number=1, repeat=21))
    print(f"{cpu.model}, {cpu.limits['threads']} cores")
    print(f"scan of 2^24 float32: kerndyno {best.median_s * 1e3:.2f} ms with {best.config}")
    print(f"numpy.cumsum(out=) {numpy_s * 1e3:.2f} ms, ratio {numpy_s / best.median_s:.2f}")
    shares_of_copy(cpu)
    spin = cpu.time(cpu.compile(SPIN, "spin"), [np.float64(SPIN_US)])
    print(f"a {SPIN_US} µs spin reads {spin.median_s * 1e6:.2f} µs ({spin.stop_reason})")


if __name__ == "__main__":
    main()
