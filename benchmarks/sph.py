"""The SPH workloads beside their targets: `python benchmarks/sph.py cpu` or `gpu`. Every result is checked.

cpu: `sph-density` beside SciPy's k-d tree on all cores. gpu: `sph-step` in CUDA and WGSL on one card; it needs the
`cuda` and `wgpu` extras. Both end with ten times the particles.
"""

import statistics
import sys
import timeit
from functools import partial

import numpy as np

import kerndyno as kd
from kerndyno.workloads import sph
from kerndyno.workloads.sph.fluid import RADIUS_IN_SPACINGS, Fluid
from kerndyno.workloads.sph.methods import METHODS, Request
from kerndyno.workloads.sph.reference import Neighbours

TIMING = kd.Timing(max_s=1)


def inputs(problem, n):
    return problem.args.function(n, "float32", np.random.default_rng(problem.data_seed))


def checked(trial):
    if trial.status != "ok" or not trial.checked:
        sys.exit(f"{trial.kernel} at {trial.case} is {trial.status}. {trial.message}")
    return trial


def bench(problem, n, devices):
    results = kd.bench(problem.with_axes(n=[n], dtype=["float32"]), devices, timing=TIMING, store=False)
    return [checked(trial) for trial in results.trials]


def describe(trial):
    rates = f"{trial.items_per_s / 1e6:,.1f} M particles/s, {trial.gflop_per_s:,.1f} GFLOP/s"
    return f"{trial.kernel:<15}{trial.median_s * 1e3:8.3f} ms, {trial.cache} cache, {rates}"


def require_right_corner(simulation, arrays):
    """Makes one step. The reference for ten million particles takes long, so the box's far corner stands for them."""
    fluid, position = Fluid.unpacked(arrays["fluid"].array), arrays["position"].array
    near = np.flatnonzero(np.all(position > np.float32(fluid.box) - 12 * fluid.radius, axis=1))
    # A force depends on the density one radius away, and that on the particles one radius further.
    judged = np.all(position[near] > np.float32(fluid.box) - 10 * fluid.radius, axis=1)
    expected = Neighbours(fluid, position[near]).step(arrays["velocity"].array[near])
    found = {"density": simulation.density()}
    simulation.step()
    found |= {"position": simulation.position(), "velocity": simulation.velocity()}
    for name, field in found.items():
        np.testing.assert_allclose(field[near][judged], expected[name][judged], arrays[name].rtol, arrays[name].atol)


def simulate(device, n):
    """A checked simulation, and the bytes of its arrays and scratch."""
    arrays = inputs(sph.step, n)
    fluid = Fluid.unpacked(arrays["fluid"].array)
    simulation = sph.Simulation(
        arrays["position"].array,
        velocity=arrays["velocity"].array,
        box=fluid.box,
        spacing=fluid.radius / RADIUS_IN_SPACINGS,
        sound_speed=fluid.sound_speed,
        device=device,
    )
    require_right_corner(simulation, arrays)
    method = METHODS[device.languages[0]]["cell_list"]
    scratch = method.plan(Request(arrays["fluid"].array, n, method.default, moves=True)).scratch
    return simulation, sum(array.nbytes for array in (*arrays.values(), *scratch.values()))


def scaling(device, n, steps):
    """By the wall clock. The two sizes take turns, so that a busy machine slows both."""
    (few, small), (many, large) = simulate(device, n), simulate(device, 10 * n)
    rounds = [[timeit.timeit(partial(one.step, steps), number=1) / steps for one in (few, many)] for _ in range(7)]
    small_s, large_s = np.median(rounds, axis=0)
    times = f"{small_s * 1e3:.3f} to {large_s * 1e3:.3f} ms, {large_s / small_s:.2f} times"
    memory = f"{small / 1e6:,.0f} to {large / 1e6:,.0f} MB, {large / small:.2f} times"
    print(f"A simulation's step, {n:,} to {10 * n:,} particles on {device.id}: {times}; {memory} (target: at most 12)")


def on_cpu():
    cpu, n = kd.device("cpu"), 100_000
    (trial,) = bench(sph.density, n, cpu)
    arrays = inputs(sph.density, n)
    fluid, position = Fluid.unpacked(arrays["fluid"].array), arrays["position"].array
    tree_s = statistics.median(timeit.repeat(lambda: Neighbours(fluid, position).density(), number=1, repeat=7))
    search_s = statistics.median(timeit.repeat(lambda: Neighbours(fluid, position), number=1, repeat=7))
    neighbours = 2 * Neighbours(fluid, position).pairs / n
    print(f"{cpu.model}, {cpu.limits['threads']} cores: sph-density, {n:,} particles, {neighbours:.1f} neighbours each")
    print(describe(trial))
    print(f"{'k-d tree':<15}{tree_s * 1e3:8.3f} ms, {tree_s / trial.median_s:.1f} times as long (target: at least 5)")
    print(f"{'its search':<15}{search_s * 1e3:8.3f} ms, {search_s / trial.median_s:.1f} times as long")
    scaling(cpu, 300_000, steps=1)


def on_gpu():
    cuda, wgpu, n = kd.device("cuda"), kd.device("wgpu"), 1_000_000
    native, portable = bench(sph.step, n, [cuda, wgpu])
    neighbours = native.gflop_per_s * 1e9 * native.time_s / sph.problems.STEP_FLOPS / n
    print(f"{cuda.model} (wgpu: {wgpu.model}): sph-step, {n:,} particles, {neighbours:.1f} neighbours each")
    print(f"{describe(native)} (target: at most 0.55 ms)")
    print(f"{describe(portable)}, {portable.median_s / native.median_s:.2f} times CUDA's (target: at most 2)")
    for device in (cuda, wgpu):
        scaling(device, n, steps=20)


if __name__ == "__main__":
    if sys.argv[1:] not in (["cpu"], ["gpu"]):
        sys.exit(__doc__)
    on_cpu() if sys.argv[1] == "cpu" else on_gpu()
