"""A kernel that lacks a barrier is wrong, even if its threads nearly always keep pace."""

import re

import numpy as np
import pytest
from kit import by, on, statuses, tune

import kerndyno as kd
from kerndyno.backends.includes import make_unit
from kerndyno.backends.protocol import Call, Variant
from kerndyno.execute.delays import with_delays

# Two sums of a row go through one shared array. SKIP=1 leaves out the barrier before it is read, and SKIP=2 the one
# before it is written again.
CUDA = """#include <cooperative_groups.h>
template <int LEFT_OUT> __global__ void sums(const float* x, float* y) {
  __shared__ float parts[BLOCK / 32];
  float total = 0;
  for (int pass = 1; pass < 3; pass++) {
    float part = 0;
    for (int i = threadIdx.x; i < 512; i += BLOCK) part += pass * x[blockIdx.x * 512 + i];
    for (int lanes = 16; lanes; lanes /= 2) part += __shfl_xor_sync(~0u, part, lanes);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = part;
    if (LEFT_OUT != 1) { BARRIER; }
    for (int warp = 0; warp < BLOCK / 32; warp++) total += ((volatile float*)parts)[warp];
    if (LEFT_OUT != 2) { BARRIER; }
  }
  if (threadIdx.x == BLOCK - 1) y[blockIdx.x] = total;
}"""
OPENCL = """kernel void sums(global const float* x, global float* y) {
  local volatile float parts[BLOCK];
  const int me = get_local_id(0);
  float total = 0;
  for (int pass = 1; pass < 3; pass++) {
    float part = 0;
    for (int i = me; i < 512; i += BLOCK) part += pass * ((global volatile const float*)x)[get_group_id(0) * 512 + i];
    parts[me] = part;
    if (SKIP != 1) barrier(CLK_LOCAL_MEM_FENCE);
    total += parts[(me + 64) % BLOCK];
    if (SKIP != 2) barrier(CLK_LOCAL_MEM_FENCE);
  }
  y[get_global_id(0)] = total;
}"""
WGSL = """@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<workgroup> parts: array<f32, BLOCK>;
@compute @workgroup_size(BLOCK)
fn sums(@builtin(local_invocation_index) me: u32, @builtin(workgroup_id) group: vec3u) {
  var total = 0.0;
  for (var turn = 1.0; turn < 3.0; turn += 1.0) {
    var part = 0.0;
    for (var i = me; i < 512; i += BLOCK) { part += turn * x[group.x * 512 + i]; }
    parts[me] = part;
    if SKIP != 1 { workgroupBarrier(); }
    total += parts[(me + 64) % BLOCK];
    if SKIP != 2 { workgroupBarrier(); }
  }
  y[group.x * BLOCK + me] = total;
}"""
# The first thread has so little to do before its write that the second, which reads it much later, always finds it.
OPENMP = """#include <omp.h>
void sums(const float* x, float* y) {
  volatile float first = 0;
  #pragma omp parallel num_threads(2)
  {
    #pragma omp barrier
    if (omp_get_thread_num() == 0) first = x[0];
    else for (volatile int i = 0; i < 200000; i++) {}
#if SKIP == 0
    #pragma omp barrier
#endif
    if (omp_get_thread_num() == 1) y[0] = first;
  }
}"""
BARRIERS = ["__syncthreads()", "cooperative_groups::this_thread_block().sync()"]
ROWS, BLOCK = 64, 128


def problem_of(source, language, reference, size, **options):
    options = {"entry": "sums", "params": {"SKIP": [2, 1, 0]}, "constants": {"BLOCK": BLOCK}, **options}
    return kd.Problem(
        "sums",
        args=lambda rng: {"x": kd.In(rng.integers(1, 99, (ROWS, 512)).astype("f4")), "y": kd.Out(size, "f4", rtol=0)},
        reference=reference,
        kernels=[kd.Kernel(source=source, language=language, launch=kd.Launch(ROWS, BLOCK), **options)],
    )


@pytest.mark.parametrize("barrier", BARRIERS)
def test_a_cuda_kernel_needs_both_barriers(gpu, barrier):
    source = CUDA.replace("BARRIER", barrier)
    results = tune(problem_of(source, "cuda", lambda x: 3 * x.sum(1), ROWS, entry="sums<SKIP>"))
    assert statuses(results, "SKIP") == {0: "ok", 1: "wrong", 2: "wrong"}
    assert "It has a race" in by(results, "SKIP")[2].message


@on("opencl", "wgpu")
def test_so_do_kernels_for_the_other_apis(device):
    def reference(x):
        return 3 * np.roll(x.reshape(ROWS, -1, BLOCK).sum(1), -64, 1)

    source, language = (OPENCL, "opencl") if device == "opencl" else (WGSL, "wgsl")
    for skip in [0] if kd.device(device).is_software else [2, 1, 0]:  # each alone, so that it is sure to be a finalist
        results = tune(problem_of(source, language, reference, (ROWS, BLOCK), params={"SKIP": [skip]}), device)
        assert statuses(results, "SKIP") == {skip: "wrong" if skip else "ok"}


def test_so_does_an_openmp_region():
    if "openmp" not in kd.device("cpu").features:
        pytest.skip("The compiler has no OpenMP.")
    results = tune(problem_of(OPENMP, "c", lambda x: x[0, 0], 1, params={"SKIP": [1, 0]}))
    assert statuses(results, "SKIP") == {0: "ok", 1: "wrong"}


def delayed(source, language, folder, entry="sums"):
    variant = Variant(make_unit("sums", source, language, folder), {"BLOCK": BLOCK, "SKIP": 0}, (Call(entry),))
    return with_delays(variant, 1e-5)


def count_delays(variant):
    return len(re.findall(r" kerndyno_delay\(\w*\); ", variant.unit.text))


@pytest.mark.parametrize(("barrier", "delays"), [(BARRIERS[0], 1), (BARRIERS[1], 3)])
def test_a_cuda_build_with_delays_compiles(barrier, delays, tmp_path):
    """One that does not is skipped in silence, and so would find nothing."""
    pytest.importorskip("cuda.bindings")
    from kerndyno.backends.cuda.compiler import Nvrtc

    variant = delayed(CUDA.replace("BARRIER", barrier), "cuda", tmp_path, "sums<SKIP>")
    assert count_delays(variant) == delays
    assert Nvrtc("sm_90a").compile(variant).code


@pytest.mark.parametrize(
    ("device", "source", "language", "delays"),
    [("opencl", OPENCL, "opencl", 1), ("wgpu", WGSL, "wgsl", 3), ("cpu", OPENMP, "c", 3), ("cpu", OPENMP, "cpp", 3)],
    ids=["opencl", "wgsl", "c", "cpp"],
    indirect=["device"],
)
def test_the_other_builds_with_delays_compile(device, source, language, delays, tmp_path):
    variant = delayed(source, language, tmp_path)
    assert count_delays(variant) == delays
    assert kd.device(device).compile(variant.unit.text, "sums", constants=variant.constants, language=language)


@on("wgpu")
@pytest.mark.parametrize(
    ("parameters", "positions"),
    [
        ("@builtin(workgroup_id) group: vec3u", ["group"]),
        ("@builtin(global_invocation_id) id: vec3<u32>,", ["id"]),
        ("given: Place", ["given.group"]),
        ("/* /* nested */ @builtin(workgroup_id) gone: vec3u */", []),
    ],
)
def test_each_workgroup_of_wgsl_gets_delays_of_its_own(device, parameters, positions, tmp_path):
    source = f"""struct Place {{ @builtin(local_invocation_index) me: u32, @builtin(workgroup_id) group: vec3u }}
    @compute @workgroup_size(BLOCK) fn sums({parameters}) {{ workgroupBarrier(); }}"""
    variant = delayed(source, "wgsl", tmp_path)
    assert re.findall(r"kerndyno_position = (\S+);\s*kerndyno_delay", variant.unit.text) == positions
    assert kd.device(device).compile(variant.unit.text, "sums", constants=variant.constants, language="wgsl")


def test_a_kernel_with_one_thread_or_with_barriers_only_in_comments_gets_no_second_build(tmp_path):
    assert delayed("void sums(float* y) {\n/*\n#pragma omp barrier\n*/\n}", "c", tmp_path) is None
