"""`lbm` in a cavity with walls and a lid, beside its peer or ceiling: `python benchmarks/lbm.py cpu` or `gpu`.

cpu: 128^3 beside the fastest of several lbmpy kernels. Needs lbmpy 2.0, py-cpuinfo, Cython and g++.
gpu: 256^3 beside the card's copy bandwidth, in CUDA and WGSL. Needs an NVIDIA GPU, wgpu and 8 GiB of host memory.
Both end with the cost of ten times the cells.
"""

import itertools
import statistics
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import kerndyno as kd
from kerndyno.workloads.lbm import Simulation, lbm
from kerndyno.workloads.lbm.kernels import RECIPES

FLOW = {"tau": 0.6, "lid_speed": 0.1, "force": (2e-5, -3e-5, 1e-5)}
CHECKED_STEPS, ROUNDS = 20, 9


class Lbmpy:
    """The same flow in float32, with OpenMP, vector intrinsics, aligned arrays and sizes known to the compiler."""

    def __init__(self, n, threads, pattern, nontemporal):
        import lbmpy as lb
        import pystencils as ps
        from lbmpy.advanced_streaming import get_timesteps
        from lbmpy.boundaries import UBB, LatticeBoltzmannBoundaryHandling, NoSlip
        from lbmpy.macroscopic_value_kernels import macroscopic_values_getter

        self.name = pattern + ", streaming stores" * nontemporal
        self.data = data = ps.create_data_handling((n, n, n), default_layout="fzyx")
        self.two_lattices = pattern == "pull"
        sizes = {"f": 19, "u": 3, "rho": 1} | ({"f_tmp": 19} if self.two_lattices else {})
        for name, size in sizes.items():
            data.add_array(name, values_per_cell=size, dtype=np.float32, alignment=64)
            data.fill(name, 0, ghost_layers=True)  # its populations are centred on zero too
        config = ps.CreateKernelConfig(target=ps.Target.CurrentCPU, default_dtype="float32")
        config.cpu.openmp.enable, config.cpu.openmp.num_threads = True, threads
        vectors = config.cpu.vectorize
        vectors.enable = vectors.assume_aligned = vectors.assume_inner_stride_one = True
        vectors.use_nontemporal_stores = nontemporal
        physics = {
            "stencil": lb.LBStencil(lb.Stencil.D3Q19),
            "method": lb.Method.SRT,
            "compressible": True,
            "continuous_equilibrium": False,
            "relaxation_rate": 1 / FLOW["tau"],
            "force_model": lb.ForceModel.GUO,
            "force": FLOW["force"],
            "streaming_pattern": pattern,
        }
        options = lb.LBMOptimisation(
            cse_global=True, symbolic_field=data.fields["f"], symbolic_temporary_field=data.fields.get("f_tmp")
        )
        self.phases = get_timesteps(pattern)
        self.kernels = [
            lb.create_lb_function(
                lbm_config=lb.LBMConfig(**physics, timestep=phase), lbm_optimisation=options, config=config
            )
            for phase in self.phases
        ]
        method = self.kernels[0].method
        self.walls = LatticeBoltzmannBoundaryHandling(
            method, data, "f", streaming_pattern=pattern, openmp=threads, default_dtype="float32"
        )
        for side in "WEBTS":
            self.walls.set_boundary(NoSlip(), ps.slicing.slice_from_direction(side, 3))
        lid = UBB((FLOW["lid_speed"], 0, 0), density=1, data_type="float32")
        self.walls.set_boundary(lid, ps.slicing.slice_from_direction("N", 3))
        getter = macroscopic_values_getter(
            method,
            data.fields["rho"].center,
            data.fields["u"].center_vector,
            data.fields["f"],
            streaming_pattern=pattern,
            previous_timestep=self.phases[-1],
        )
        self.getter = ps.create_kernel(getter, ps.CreateKernelConfig(default_dtype="float32", ghost_layers=1)).compile()

    def step(self, count, walls=True):
        """`count` is even, because the in-place patterns alternate between two kernels."""
        for phase, kernel in itertools.islice(itertools.cycle(zip(self.phases, self.kernels, strict=True)), count):
            if walls:
                self.walls(prev_timestep=phase.next())
            self.data.run_kernel(kernel)
            if self.two_lattices:
                self.data.swap("f", "f_tmp")

    def velocity(self):
        self.data.run_kernel(self.getter)
        # Its getter adds half the force, as before a collision. These populations have had all of it already.
        velocity = self.data.gather_array("u") - np.divide(FLOW["force"], self.data.gather_array("rho")[..., None])
        return velocity.transpose(2, 1, 0, 3)


def checked_times_s(n, dtype, devices):
    """Each device's default config, checked in full. `kd.bench` would make these gigabytes twice for every device."""
    case = {"nx": n, "ny": n, "nz": n, "dtype": dtype, "periodic": "none"}
    source, target, *scalars = lbm.args.function(np.random.default_rng(0), **case).values()
    expected = lbm.reference.function(source.array, **case)["target"]

    def agrees(actual, wanted):
        return np.allclose(actual.astype(np.float32, copy=False), wanted, rtol=target.rtol, atol=target.atol)

    for device in map(kd.device, devices):
        recipe = RECIPES[device.languages[0]]
        scope = case | recipe.default
        constants = {"elem_t": np.dtype(dtype), **recipe.default, **recipe.constants(**scope)}
        before, after = device.buffer(source.array), device.zeros(target.shape, dtype)
        timed = device.time(
            device.compile(recipe.path, constants=constants), [before, after, *scalars], recipe.launch(**scope)
        )
        with ThreadPoolExecutor() as pool:
            assert all(pool.map(agrees, after.read(), expected)), f"{recipe.path.name} is wrong in {dtype}"
        yield recipe.path.name, timed.median_s


def report(n, dtype, devices, copy_gb_per_s):
    for kernel, time_s in checked_times_s(n, dtype, devices):
        gb_per_s = 2 * 19 * np.dtype(dtype).itemsize * n**3 / time_s / 1e9
        gflop_per_s = lbm.flops.function(n, n, n) / time_s / 1e9
        rates = f"{n**3 / time_s / 1e6:,.0f} MLUP/s  {gb_per_s:,.0f} GB/s  {gflop_per_s:,.0f} GFLOP/s"
        print(f"{kernel:<9}{dtype:<8}{rates}  {gb_per_s / copy_gb_per_s:.3f} of copy", flush=True)


def copy_ceiling_gb_per_s(device):
    """The device's copy bandwidth, as the `bandwidth_share` of a trial from a cold cache uses it."""
    small = lbm.with_axes(nx=[16], ny=[16], nz=[16], dtype=["float32"])
    (trial,) = kd.bench(small, device, timing=kd.Timing(cache="cold")).trials
    assert (trial.status, trial.bandwidth_ceiling) == ("ok", "memory"), trial.message
    print(f"{trial.device_model}: a copy moves {trial.gb_per_s / trial.bandwidth_share:,.0f} GB/s", flush=True)
    return trial.gb_per_s / trial.bandwidth_share


def step_times_s(steppers, count):
    """The median time of a step of each, from rounds in turn: a shared machine's speed drifts."""
    samples = {name: [] for name in steppers}
    for _, (name, step) in itertools.product(range(ROUNDS), steppers.items()):
        start = time.perf_counter()
        step(count)
        samples[name].append((time.perf_counter() - start) / count)
    return {name: statistics.median(times) for name, times in samples.items()}


def scaling(device, side, depth, count):
    """The two lattices are all that a simulation keeps on its device."""
    small, large = (Simulation(side, side, nz, device=device, **FLOW) for nz in (depth, 10 * depth))
    times = step_times_s({"small": small.step, "large": large.step}, count)
    sizes = [sum(v.nbytes for v in vars(s).values() if isinstance(v, kd.Buffer)) for s in (small, large)]
    print(
        f"{device}: ten times {side}x{side}x{depth} ({times['small'] * 1e3:.3f} ms a step, {sizes[0] / 1e6:.0f} MB) "
        f"takes {times['large'] / times['small']:.2f} times the time and {sizes[1] / sizes[0]:.2f} times the memory",
        flush=True,
    )


def on_cpu(n=128):
    warnings.filterwarnings("ignore", ".*`cpu_openmp`")  # lbmpy's own call into pystencils
    cpu = kd.device("cpu")
    threads = cpu.limits["threads"]
    report(n, "float32", ["cpu"], copy_ceiling_gb_per_s("cpu"))
    print(f"{n}^3 on {threads} threads")
    # Populations of zero, as lbmpy starts with, are this velocity after a collision.
    ours = Simulation(n, n, n, device=cpu, velocity=np.multiply(FLOW["force"], -0.5), **FLOW)
    ours.step(CHECKED_STEPS)
    steppers = {"kerndyno": ours.step}
    for pattern, nontemporal in [("pull", False), ("pull", True), ("aa", False), ("esopull", False)]:
        peer = Lbmpy(n, threads, pattern, nontemporal)
        peer.step(CHECKED_STEPS)
        difference = np.abs(peer.velocity() - ours.velocity()).max() / FLOW["lid_speed"]
        print(f"lbmpy ({peer.name}) differs by {difference:.1e} of the lid's speed after {CHECKED_STEPS} steps")
        assert difference < 1e-5
        steppers[f"lbmpy ({peer.name})"] = peer.step
        steppers[f"lbmpy ({peer.name}), walls left out"] = lambda count, peer=peer: peer.step(count, walls=False)
    times = step_times_s(steppers, 4)
    for name, time_s in times.items():
        print(
            f"{name:<48}{n**3 / time_s / 1e6:7.1f} MLUP/s  kerndyno is {time_s / times['kerndyno']:.2f} times as fast"
        )
    scaling("cpu", n, 32, 4)


def on_gpu(n=256):
    ceiling = copy_ceiling_gb_per_s("cuda")
    report(n, "float32", ["cuda", "wgpu"], ceiling)
    report(n, "float16", ["cuda"], ceiling)
    for device in ("cuda", "wgpu"):
        scaling(device, n, 24, 100)


if __name__ == "__main__":
    if sys.argv[1:] not in (["cpu"], ["gpu"]):
        sys.exit(__doc__)
    on_cpu() if sys.argv[1] == "cpu" else on_gpu()
