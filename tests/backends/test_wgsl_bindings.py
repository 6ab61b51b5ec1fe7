"""Which argument goes to which variable, and steps with constants of their own."""

import numpy as np
import pytest
from kit import on, twice_args, twice_problem

import kerndyno as kd

LAUNCH = kd.Launch(16, 64)
SCATTERED = """
struct Given { factor: f32, n: u32 }
@group(2) @binding(7) var<storage> x: array<f32>;
@group(0) @binding(5) var<storage, read_write> y: array<f32>;
@group(0) @binding(0) var<uniform> given: Given;
@compute @workgroup_size(64) fn k(@builtin(global_invocation_id) id: vec3u) {
  if id.x < given.n { y[id.x] = given.factor * x[id.x]; }
}"""
RENAMED = SCATTERED.replace(" x:", " source:").replace(" x[", " source[")
SCALING = {
    "wgsl": """override FACTOR: f32;
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(64) fn k(@builtin(global_invocation_id) id: vec3u) {
          if id.x < 1000 { y[id.x] = FACTOR * x[id.x]; }
        }""",
    "opencl": """kernel void k(global float* x, global float* y) {
          if (get_global_id(0) < 1000) y[get_global_id(0)] = FACTOR * x[get_global_id(0)];
        }""",
    "c": "void k(float* x, float* y) { for (int i = 0; i < 1000; i++) y[i] = FACTOR * x[i]; }",
}


def status(device, source, language="wgsl", **options):
    kernel = kd.Kernel(source=source, language=language, entry="k", **{"launch": LAUNCH, **options})
    problem = twice_problem([kernel], args=lambda n, rng: {**twice_args(n, rng), "factor": np.float32(2)})
    return kd.bench(problem, device, once=True).trials[0].status


@on("wgpu")
def test_variables_in_any_group_get_the_arguments_of_their_names(device):
    assert status(device, SCATTERED) == "ok"
    assert status(device, SCATTERED, args=["x", "y", "n", "factor"]) == "ok"


@on("wgpu")
def test_other_names_go_by_a_dict_or_by_the_order_of_their_places(device):
    assert status(device, RENAMED, args={"source": "x", "y": "y", "n": "n", "factor": np.float32(2)}) == "ok"
    assert status(device, RENAMED, args=["y", "x", "factor", "n"]) == "ok"


@on("wgpu")
@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (None, "no argument goes to source, at group 2 and binding 7"),
        ({"source": "x", "y": "y", "n": "n", "factor": "factor", "z": "x"}, "it declares no variable 'z'"),
        ({"source": "x", "y": "y", "n": "factor", "factor": "factor"}, "its scalars, in given, are f32, u32"),
    ],
)
def test_what_matches_no_variable_is_named(device, args, complaint):
    with pytest.raises(kd.Error, match=complaint):
        status(device, RENAMED, args=args)


@on("wgpu", "opencl", "cpu")
def test_each_step_has_its_own_constants(device):
    """On WGSL, the lists also show that a given order holds, whatever the names."""
    steps = [
        kd.Step("k", LAUNCH, ["x", "y"], constants={"FACTOR": 8}),
        kd.Step("k", LAUNCH, ["y", "spare"]),
        kd.Step("k", LAUNCH, ["spare", "y"], constants={"FACTOR": 0.125}),
    ]
    language = {"wgpu": "wgsl", "opencl": "opencl", "cpu": "c"}[device]
    options = {"launch": steps, "constants": {"FACTOR": 2}, "scratch": {"spare": kd.Scratch(1000, "float32")}}
    assert status(device, SCALING[language], language, **options) == "ok"
