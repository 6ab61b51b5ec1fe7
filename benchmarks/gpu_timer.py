"""Kernels of known length, timed by kerndyno, Triton's do_bench and NVBench.

Needs an NVIDIA GPU, and cupy, torch, triton and cuda-bench.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cupy
import numpy as np

import kerndyno as kd

SOURCE = Path(__file__).with_name("problems") / "spin.cu"
SPINS_US = (2, 10, 100)


def cupy_launcher(cycles):
    kernel = cupy.RawKernel(SOURCE.read_text(), "spin")
    return lambda: kernel((1,), (32,), (np.int64(cycles),))


def run_nvbench(output, *cycles):
    from cuda import bench

    def spin(state):
        launch = cupy_launcher(state.get_int64("cycles"))

        def on_its_stream(given):
            with cupy.cuda.ExternalStream(given.get_stream().addressof()):
                launch()

        launch()
        state.exec(on_its_stream, batched=False)

    bench.register(spin).add_int64_axis("cycles", [int(count) for count in cycles])
    bench.run_all_benchmarks(["nvbench", "--quiet", "--timeout", "2", "--json", output])


def nvbench_medians(cycles):
    """In a process of its own, because NVBench resets the device when it ends."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        subprocess.run([sys.executable, __file__, file.name, *map(str, cycles)], check=True, stdout=subprocess.DEVNULL)
        states = json.loads(Path(file.name).read_text())["benchmarks"][0]["states"]
    figures = [{s["tag"]: s["data"][0]["value"] for s in state["summaries"] if s.get("data")} for state in states]
    return [(float(f["nv/cold/time/gpu/median"]), float(f["nv/cold/walltime"])) for f in figures]


def timed(function):
    """The second call's result and wall time: the first warms up."""
    function()
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def main():
    from triton.testing import do_bench

    gpu = kd.device("cuda")
    program = gpu.compile(SOURCE)
    mhz = gpu.time(program, [np.int64(10**6)], kd.Launch()).clock_mhz
    cycles = [round(us * mhz) for us in SPINS_US]
    rows = []
    for count in cycles:
        ours, our_wall_s = timed(lambda count=count: gpu.time(program, [np.int64(count)], kd.Launch()))
        assert (ours.timer, ours.clock_mhz) == ("cupti", mhz), ours
        launch = cupy_launcher(count)
        triton_ms, triton_wall_s = timed(lambda launch=launch: do_bench(launch, return_mode="median"))
        rows.append([(ours.median_s, our_wall_s), (triton_ms / 1e3, triton_wall_s)])
    print(f"{gpu.model} at {mhz:.0f} MHz, cold cache. Median in µs, and (wall time to get it, in ms).")
    print(f"{'spin':>6}{'kerndyno':>20}{'Triton':>20}{'NVBench':>20}")
    for us, row, nvbench in zip(SPINS_US, rows, nvbench_medians(cycles), strict=True):
        print(f"{us:>6}" + "".join(f"{s * 1e6:.2f} ({wall_s * 1e3:.1f})".rjust(20) for s, wall_s in (*row, nvbench)))


if __name__ == "__main__":
    run_nvbench(*sys.argv[1:]) if sys.argv[1:] else main()
