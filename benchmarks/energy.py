"""Whether `energy_j` repeats over five runs, and agrees with a 10 s loop around NVML's own counter.

Needs an NVIDIA GPU that nothing else is using. It exits with status 1 if either differs by more than 5%.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pynvml

import kerndyno as kd

SOURCE, N = Path(__file__).with_name("problems") / "gemm.cu", 2048
CONFIG = {"block_size_x": 16, "block_size_y": 16, "TM": 8, "TN": 8, "BK": 16}
LAUNCH = kd.Launch.cover((N, N), block=(16, 16), per_thread=(8, 8))
A, B = np.random.default_rng(0).random((2, N, N), np.float32)
RUNS, LOOP_S, LIMIT = 5, 10, 0.05


def with_kerndyno():
    """Each in a new worker."""
    problem = kd.Problem(
        "gemm",
        args=lambda: {"a": kd.In(A), "b": kd.In(B), "c": kd.Out((N, N), "float32"), "n": np.int32(N)},
        metrics={"joules_and_watts": lambda energy_j, power_w: None},
        kernels=[kd.Kernel(SOURCE, constants=CONFIG, launch=LAUNCH)],
    )
    metrics = kd.bench(problem, "cuda:0").best[0].metrics
    return metrics["energy_j"], metrics["power_w"]


def with_nvml():
    device = kd.device("cuda:0")
    args = [device.buffer(A), device.buffer(B), device.zeros((N, N)), np.int32(N)]
    steps = [(device.compile(SOURCE, constants=CONFIG), args, LAUNCH)]
    device.run(steps, times=100)
    pynvml.nvmlInit()
    card, runs = pynvml.nvmlDeviceGetHandleByIndex(0), 0
    start_mj, start_s = pynvml.nvmlDeviceGetTotalEnergyConsumption(card), time.perf_counter()
    while (elapsed_s := time.perf_counter() - start_s) < LOOP_S:
        device.run(steps, times=100)
        runs += 100
    joules = (pynvml.nvmlDeviceGetTotalEnergyConsumption(card) - start_mj) / 1e3
    return joules / runs, joules / elapsed_s


def shown(name, joules, watts):
    print(f"{name:10} {joules * 1e3:8.2f} mJ {watts:6.1f} W")
    return joules


def main():
    print(kd.device("cuda:0").model)
    energies_j = [shown("kerndyno", *with_kerndyno()) for _ in range(RUNS)]
    direct_j = shown("NVML loop", *with_nvml())
    spread = (max(energies_j) - min(energies_j)) / statistics.median(energies_j)
    apart = max(abs(joules / direct_j - 1) for joules in energies_j)
    print(f"The five runs span {spread:.1%}, and the farthest is {apart:.1%} from the loop.")
    return int(max(spread, apart) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
