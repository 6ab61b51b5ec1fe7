import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kit import ROOT, on
from workload_kit import bare

import kerndyno as kd
from kerndyno.workloads import sph
from kerndyno.workloads.sph import Simulation, methods
from kerndyno.workloads.sph.fluid import Fluid
from kerndyno.workloads.sph.reference import Neighbours

everywhere = on("cpu", "cuda", "wgpu")
ONCE = kd.Timing(warmup=0, runs=1)
SPACING, RADIUS = 0.01, 0.024
BOX = (0.21, 0.13, 0.17)
SETTINGS = {"box": BOX, "spacing": SPACING, "sound_speed": 20.0}


def lattice(*shape):
    return (np.stack(np.unravel_index(np.arange(np.prod(shape)), shape), axis=1) + 0.5) * SPACING


def jittered(rng, *shape):
    sites = lattice(*shape)
    return rng.permutation(sites + rng.uniform(-0.3, 0.3, sites.shape) * SPACING).astype(np.float32)


def fluid_of(simulation, **changes):
    fluid = Fluid(BOX, RADIUS, (0, 0, -9.81), simulation.dt, 1e-3, 1000.0, 20.0, 0.1, 0.5, True)
    return dataclasses.replace(fluid, **changes)


def only(problem, kernel):
    """The problem with one kernel in place of its own."""
    functions = {"args": problem.args.function, "reference": problem.reference.function}
    return kd.Problem(problem.name, axes={"n": [1500], "dtype": ["float32"]}, kernels=[kernel], **functions)


def test_the_reference_is_the_direct_sum_whatever_its_slabs():
    rng = np.random.default_rng(0)
    x = jittered(rng, 150, 8, 8).astype(np.float64)
    v = rng.normal(size=x.shape)
    fluid = Fluid((2, 1, 1), RADIUS, (1, 2, 3), 1e-4, 1e-3, 900.0, 20.0, 0.1, 0.5, True)
    neighbours, h = Neighbours(fluid, x), RADIUS / 2
    density = neighbours.density()
    acceleration, stress = neighbours.acceleration(v, density), fluid.pressure(density) / density**2

    def spline(r):
        return (np.maximum(2 - r / h, 0) ** 3 / 4 - np.maximum(1 - r / h, 0) ** 3) / (np.pi * h**3)

    for i in rng.choice(len(x), 200):
        d = x[i] - x
        r = np.linalg.norm(d, axis=1)
        assert density[i] == pytest.approx(fluid.mass * spline(r).sum(), rel=1e-12)
        slope = (spline(r + 1e-8) - spline(r - 1e-8)) / 2e-8
        mu = h * np.minimum(((v[i] - v) * d).sum(axis=1), 0) / (r**2 + 0.01 * h**2)
        size = stress[i] + stress - 0.1 * 20 * mu / ((density[i] + density) / 2)
        expected = np.array([1, 2, 3]) - fluid.mass * (size * slope / np.maximum(r, 1e-9)) @ d
        np.testing.assert_allclose(acceleration[i], expected, rtol=1e-6, atol=1e-3)


def test_the_rates_come_from_the_pairs_within_the_radius():
    from scipy.spatial.distance import pdist

    args = sph.step.args.function(2000, "float32", np.random.default_rng(sph.step.data_seed))
    pairs = np.count_nonzero(pdist(args["position"].array) < RADIUS)
    trial = kd.bench(sph.step.with_axes(n=[2000], dtype=["float32"]), "cpu", timing=ONCE).best[0]
    assert trial.gflop_per_s * 1e9 * trial.time_s == pytest.approx(2 * pairs * 67, rel=1e-4)
    assert trial.items_per_s * trial.time_s == pytest.approx(2000)


@pytest.mark.parametrize("n", [1, 9, 100, 20_000])
def test_only_the_spray_bounces_and_no_bounce_is_close(n):
    args = sph.step.args.function(n, "float64", np.random.default_rng(n))
    fluid = Fluid.unpacked(args["fluid"].array)
    free = Neighbours(dataclasses.replace(fluid, walls=False), args["position"].array).step(args["velocity"].array)
    beyond = np.maximum(-free["position"], free["position"] - fluid.box)
    assert np.abs(beyond).min() > 0.03 * SPACING
    assert np.count_nonzero(beyond > 0) == {1: 0, 9: 1, 100: 10, 20_000: 54}[n]


@everywhere
def test_the_default_configs_are_right_at_odd_sizes(device):
    problems = [
        bare(sph.density, n=[331]),
        bare(sph.step, "wide step", n=[331], dtype=["float64"]),
        bare(sph.step, n=[1, 8209], dtype=["float32"]),
    ]
    trials = kd.bench(problems, device, timing=ONCE).trials
    for trial in trials:
        able = trial.case["dtype"] == "float32" or "float64" in kd.device(device).features
        assert trial.status == ("ok" if able else "unsupported"), (trial.problem, trial.case, trial.message)
        assert trial.checked or not able
    for name, sizes in (("cell_list", [1, 331, 331, 331, 8209]), ("all_pairs", [1, 331, 331, 331])):
        assert sorted(trial.case["n"] for trial in trials if trial.kernel.startswith(name)) == sizes


@everywhere
def test_every_config_is_right(device):
    results = kd.tune(bare(sph.step, n=[1201], dtype=["float32"]), device, timing=ONCE, store=False)
    assert [(t.config, t.message) for t in results.trials if t.status not in ("ok", "pruned")] == []
    own = methods.METHODS[kd.device(device).languages[0]].values()
    assert len(results.trials) == sum(np.prod([len(values) for values in m.params.values()]) for m in own)


@pytest.mark.parametrize(
    ("file", "right", "broken"),
    [
        ("cell_list.c", "cells[right + 1]}", "cells[right - 1]}"),
        ("physics.h", "spline.damping * approach", "spline.damping * approach * (elem_t)0.99"),
        ("physics.h", " + fluid->gravity[axis]", ""),
        ("physics.h", "x += fluid->dt * v;", "x += fluid->dt * velocity[axis];"),
        ("physics.h", "v *= -fluid->restitution;", "v = -v;"),
    ],
)
def test_a_broken_kernel_is_wrong(tmp_path, monkeypatch, file, right, broken):
    folder = shutil.copytree(Path(sph.__file__).parent, tmp_path / "sph")
    text = (folder / file).read_text()
    assert right in text
    (folder / file).write_text(text.replace(right, broken))
    monkeypatch.setattr(methods, "_FOLDER", folder)
    monkeypatch.setitem(methods._OPTIONS, "c", ["-O0"])  # which compiles in a fifth of the time
    (trial,) = kd.bench(only(sph.step, methods.METHODS["c"]["cell_list"].kernel(True)), "cpu", timing=ONCE).trials
    assert trial.status == "wrong"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["cell_list", "all_pairs"])
def test_the_cuda_kernels_compile_with_no_gpu(name, dtype):
    pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")
    from kerndyno.backends.cuda.compiler import Nvrtc
    from kerndyno.backends.includes import make_unit
    from kerndyno.backends.protocol import Call, Variant

    method = methods.METHODS["cuda"][name]
    unit = make_unit(method.file.name, method.file.read_text(), "cuda", method.file.parent)
    entries = ["find_density", "find_pressure", "advance"] + ["find_pushes"] * (name == "cell_list")
    calls = tuple(map(Call, entries))
    constants = {"elem_t": np.dtype(dtype), **method.constants(method.default), **method.default}
    assert {call["spill_bytes"] for call in Nvrtc("sm_90a").compile(Variant(unit, constants, calls)).calls} == {0}


@everywhere
def test_a_lattice_has_the_rest_density(device):
    x = np.random.default_rng(0).permutation(lattice(21, 13, 17))
    simulation = Simulation(x, **SETTINGS, rest_density=850, device=device)
    inside = ((x > RADIUS) & (x < np.array(BOX) - RADIUS)).all(axis=1)
    density = simulation.density()
    assert simulation.mass == pytest.approx(850 * SPACING**3)
    np.testing.assert_allclose(density[inside], 850, rtol=0.02)
    assert density[x.sum(axis=1).argmin()] < 0.6 * 850


@everywhere
@pytest.mark.parametrize("method", ["cell_list", "all_pairs"])
def test_momentum_is_conserved_with_no_gravity_or_walls(device, method):
    rng = np.random.default_rng(1)
    x = jittered(rng, 7, 8, 9)
    v = rng.normal((3, -2, 1), 1, x.shape).astype(np.float32)
    simulation = Simulation(x, **SETTINGS, velocity=v, gravity=(0, 0, 0), walls=False, device=device, method=method)
    simulation.step(41)
    after, moved = simulation.velocity().astype(np.float64), simulation.position().astype(np.float64)
    assert np.abs(after - v).mean() > 0.3
    assert moved.min() < -SPACING
    np.testing.assert_allclose(after.mean(axis=0), v.mean(axis=0, dtype=np.float64), atol=1e-6)
    np.testing.assert_allclose(np.cross(moved, after).mean(axis=0), np.cross(x, v).mean(axis=0), atol=1e-6)


def clumped(rng):
    """1,500 particles in one cell, some of them at one place, and others thinly around."""
    clump = rng.uniform(0.05, 0.052, (1500, 3))
    clump[:20] = clump[0]
    return rng.permutation(np.concatenate([clump, rng.random((301, 3)) * BOX]))


def ever_denser(rng):
    """Along one row of cells, so that runs of candidates have every length up to twice what CUDA's masks hold."""
    along = 0.2 * np.sqrt(rng.random(150))
    return np.column_stack([along, rng.uniform(0.05, 0.058, (150, 2))])


def on_borders(rng):
    """On the corners of cells, the box's faces included, and one float32 to either side."""
    corners = np.minimum(rng.integers(0, (19, 12, 16), (1999, 3)) * RADIUS / 2, BOX).astype(np.float32)
    return np.nextafter(corners, corners + rng.integers(-1, 2, corners.shape).astype(np.float32))


def outside_the_box(rng):
    return jittered(rng, 30, 7, 7) - np.float32([0.04, 0.04, -0.13])


@everywhere
@pytest.mark.parametrize(
    ("arrange", "dt"), [(clumped, 1e-12), (ever_denser, 1e-5), (on_borders, 1e-4), (outside_the_box, 1e-4)]
)
def test_the_cell_list_agrees_with_all_pairs_and_the_tree(device, arrange, dt):
    rng = np.random.default_rng(2)
    x = arrange(rng).astype(np.float32)
    v = rng.normal(size=x.shape).astype(np.float32)
    fields = []
    for method in ("cell_list", "all_pairs"):
        simulation = Simulation(x, **SETTINGS, velocity=v, dt=dt, walls=False, device=device, method=method)
        density = simulation.density()
        simulation.step()
        fields.append({"density": density, "velocity": simulation.velocity()})
    fields.append(Neighbours(fluid_of(simulation, walls=False), x).step(v))
    for one, other in itertools.combinations(fields, 2):
        np.testing.assert_allclose(one["density"], other["density"], rtol=2e-5)
        error = np.linalg.norm(one["velocity"] - other["velocity"], axis=1)
        assert (error < 1e-3 * np.linalg.norm(other["velocity"], axis=1)).all()


@everywhere
@pytest.mark.parametrize("box", [(1e4, 1e4, 1e4), (1e5, 0.05, 0.05), (0.001, 0.001, 0.001)])
def test_a_box_of_any_size_loses_no_neighbour(device, box):
    x = jittered(np.random.default_rng(3), 9, 9, 9)
    simulation = Simulation(x, **{**SETTINGS, "box": box}, walls=False, device=device)
    np.testing.assert_allclose(simulation.density(), Neighbours(fluid_of(simulation), x).density(), rtol=1e-5)


@everywhere
def test_many_steps_follow_the_reference_in_the_order_given(device):
    dtype, tolerance = ("float64", 1e-9) if device != "wgpu" else ("float32", 2e-3)
    rng = np.random.default_rng(4)
    x = jittered(rng, 9, 13, 8).astype(dtype)
    v = rng.normal((-3, 0, -2), 1, x.shape).astype(dtype)
    changes = {"gravity": (30, -20, -50), "viscosity": 0.3, "restitution": 0.8}
    simulation = Simulation(x, **SETTINGS, velocity=v, dtype=dtype, device=device, **changes)
    fluid = fluid_of(simulation, **changes)
    for count in (3, 0, 9):
        simulation.step(count)
        for _ in range(count):
            x, v, _ = Neighbours(fluid, x).step(v).values()
        density = Neighbours(fluid, x).density()
        np.testing.assert_allclose(simulation.position(), x, atol=tolerance * SPACING)
        np.testing.assert_allclose(simulation.velocity(), v, atol=tolerance)
        np.testing.assert_allclose(simulation.density(), density, rtol=tolerance)
        np.testing.assert_allclose(simulation.pressure(), fluid.pressure(density), atol=tolerance * 1e5)
    assert (simulation.steps, simulation.time) == (12, 12 * simulation.dt)


@everywhere
def test_lone_particles_fall_and_bounce(device):
    x, v = [[0.1, 0.06, 0.16], [0.001, 0.03, 0.05], [0.2, 0.129, 0.05]], [[0, 0, 0], [-2, 0, 0], [0, 2, 0]]
    simulation = Simulation(x, **SETTINGS, velocity=v, dt=1e-3, restitution=0.25, device=device)
    simulation.step(11)
    fall = 9.81e-6 * 11 * 12 / 2
    expected = [[0.1, 0.06, 0.16 - fall], [0.006, 0.03, 0.05 - fall], [0.2, 0.124, 0.05 - fall]]
    np.testing.assert_allclose(simulation.position(), expected, rtol=1e-5)
    np.testing.assert_allclose(simulation.velocity()[:, :2], [[0, 0], [0.5, 0], [0, -0.5]], atol=1e-6)


@everywhere
@pytest.mark.parametrize("walls", [True, False])
def test_an_unstable_flow_is_an_error_and_no_crash(device, walls):
    x = clumped(np.random.default_rng(5))[:600]
    simulation = Simulation(x, **{**SETTINGS, "sound_speed": 1e6}, dt=1e6, walls=walls, device=device)
    simulation.step(12)
    with pytest.raises(kd.Error, match="unstable within 12 steps"):
        simulation.position()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"position": np.zeros((4, 2))}, r"position has the shape \(4, 2\)"),
        ({"position": np.zeros((0, 3))}, "n from 1"),
        ({"position": [[0, 0, np.nan]]}, "NaN"),
        ({"position": "water"}, "not an array of numbers"),
        ({"position": [[0, 0, 0], [0, 1, 0]]}, "Particle 1 is outside the box"),
        ({"velocity": np.zeros((5, 3))}, "velocity has the shape"),
        ({"box": (1, 1)}, "not three numbers"),
        ({"box": (1, 0, 1)}, r"box\[1\]=0"),
        ({"gravity": 9.81}, "not three numbers"),
        ({"spacing": -1}, "spacing=-1"),
        ({"sound_speed": np.inf}, "sound_speed=inf"),
        ({"viscosity": -0.1}, "viscosity=-0.1"),
        ({"restitution": 2}, "from 0 to 1"),
        ({"dt": 0}, "dt=0"),
        ({"dtype": "float16"}, "not float16"),
        ({"method": "tree"}, "Choose 'cell_list' or 'all_pairs'"),
        ({"config": {"LANES": 3}}, "LANES=3 is no config"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(kd.Error, match=message):
        Simulation(**{"position": lattice(2, 2, 2), **SETTINGS, "device": "cpu", **changes})


def test_bad_counts_and_axes_name_their_cause():
    with pytest.raises(kd.Error, match="not a number of steps"):
        Simulation(lattice(2, 2, 2), **SETTINGS, device="cpu").step(-1)
    for axes, message in (({"n": [0]}, "from 1 to"), ({"dtype": ["float16"]}, "not float16")):
        with pytest.raises(kd.Error, match=message):
            kd.bench(sph.density.with_axes(**axes), "cpu")


def test_the_dam_break_example(tmp_path):
    pytest.importorskip("matplotlib")
    command = [sys.executable, ROOT / "examples/dam_break/dam_break.py", "--device", "cpu", "--across", "6"]
    # One thread: thousands of short parallel steps crawl on a busy machine.
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment, timeout=120)
    assert (tmp_path / "dam_break.png").exists(), done.stderr
    fronts = [float(line.split()[-2]) for line in done.stdout.splitlines() if "front" in line]
    assert fronts[0] < 0.25 < fronts[1] < fronts[2] < fronts[3] < 1 and fronts[-1] > 0.95
