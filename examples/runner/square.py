"""Compile, launch and time a kernel with no problem file. Run it with: python examples/runner/square.py [DEVICE]"""

import sys

import numpy as np

import kerndyno as kd

SOURCES = {
    "c": "void square(const float* x, float* y, int n) { for (int i = 0; i < n; i++) y[i] = x[i] * x[i]; }",
    "cuda": """__global__ void square(const float* x, float* y, int n) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) y[i] = x[i] * x[i];
    }""",
}

n = 2**20
device = kd.device(*sys.argv[1:])
square = device.compile(SOURCES[device.languages[0]], "square")
x, y = device.buffer(np.arange(n), "float32"), device.zeros(n, "float32")
args, launch = [x, y, np.int32(n)], kd.Launch.cover(n, block=256)

device.launch(square, args, launch)
print(y.read()[:4])
timed = device.time(square, args, launch)
print(f"{timed.median_s * 1e6:.1f} µs on {device.model}: {timed.cache} cache, {timed.timer} timer, {timed.stop_reason}")
