"""The tuned `scan` beside numpy.cumsum(out=), and a spin of known length."""

import statistics
import timeit

import numpy as np

import kerndyno as kd

N = 2**24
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


def main():
    cpu = kd.device("cpu")
    (scan,) = kd.load_problems("scan")
    (best,) = kd.tune(scan.with_axes(n=[N], dtype=["float32"]), cpu, store=False).best
    x = np.random.default_rng(0).integers(-1, 2, N).astype(np.float32)
    y = np.cumsum(x)
    numpy_s = statistics.median(timeit.repeat(lambda: np.cumsum(x, out=y), number=1, repeat=21))
    print(f"{cpu.model}, {cpu.limits['threads']} cores")
    print(f"scan of 2^24 float32: kerndyno {best.median_s * 1e3:.2f} ms with {best.config}")
    print(f"numpy.cumsum(out=) {numpy_s * 1e3:.2f} ms, ratio {numpy_s / best.median_s:.2f}")
    spin = cpu.time(cpu.compile(SPIN, "spin"), [np.float64(SPIN_US)])
    print(f"a {SPIN_US} µs spin reads {spin.median_s * 1e6:.2f} µs ({spin.stop_reason})")


if __name__ == "__main__":
    main()
