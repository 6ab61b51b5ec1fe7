"""What only a GPU can show."""

import time

import numpy as np
import pytest
from kit import LAUNCH, TWICE, build, by, chase, kernel, statuses, tune, twice, twice_kernel, twice_problem

import kerndyno as kd

pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")

from cuda.bindings import driver as cu

from kerndyno.backends.cuda import cupti, launches
from kerndyno.backends.cuda.driver import checked
from kerndyno.backends.protocol import BufferCheck
from kerndyno.measuring.mismatches import find_mismatches
from kerndyno.spec import dtypes


@pytest.fixture(params=["cupti", "events"])
def timer(request, gpu):
    """For events, another client records with CUPTI, as a profiler would."""
    other = cupti.Cupti(cupti.load()._library)
    if request.param == "events":
        other.start()
    yield request.param
    if request.param == "events":
        other.stop()


@pytest.mark.alone
def test_host_delay_stays_out_of_the_time(gpu, timer, monkeypatch):
    program = build("cuda", "KERNEL k() { spin(5); }")
    prompt = gpu.time(program, [], kd.Launch())
    launch = launches.PackedLaunch.__call__
    monkeypatch.setattr(launches.PackedLaunch, "__call__", lambda *args: (time.sleep(200e-6), launch(*args)))
    delayed = gpu.time(program, [], kd.Launch())
    assert (prompt.timer, delayed.timer) == (timer, timer)
    assert delayed.median_s == pytest.approx(prompt.median_s, abs={"cupti": 0.3e-6, "events": 1.5e-6}[timer])
    assert 5e-6 <= prompt.median_s < {"cupti": 6.2e-6, "events": 11e-6}[timer]
    assert any("another profiler" in warning for warning in prompt.warnings) == (timer == "events")


@pytest.mark.alone
def test_cold_is_really_cold_under_each_timer(gpu, timer):
    cold, warm = (gpu.time(*chase("cuda"), kd.Timing(runs=5, cache=cache)) for cache in ("cold", "warm"))
    assert cold.timer == timer
    assert cold.min_s > 1.5 * warm.min_s


@pytest.mark.alone
@pytest.mark.parametrize("set_aside_bytes", [None, 2**23])
def test_lines_marked_as_persisting_do_not_outlive_an_eviction(gpu, set_aside_bytes):
    if "bfloat16" not in gpu.features:
        pytest.skip("only Ampere and later GPUs keep lines in L2")
    source = """KERNEL k(const int* links, int* end) {
      unsigned long long policy;
      asm volatile("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
      int at = 0;
      FOR(i, 8192) asm volatile("ld.global.L2::cache_hint.b32 %0, [%1], %2;" : "=r"(at) : "l"(links + at), "l"(policy));
      *end = at;
    }"""
    plain, args, launch = chase("cuda")
    cold, limit = kd.Timing(runs=5, cache="cold"), cu.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
    expected_s = gpu.time(plain, args, launch, cold).median_s
    with gpu._open().current():
        usual_bytes = checked(cu.cuCtxGetLimit(limit))
        checked(cu.cuCtxSetLimit(limit, set_aside_bytes or usual_bytes))
        try:
            assert gpu.time(build("cuda", source), args, launch, cold).min_s > 0.9 * expected_s
            assert gpu.time(plain, args, launch, cold).min_s > 0.9 * expected_s
        finally:
            checked(cu.cuCtxSetLimit(limit, usual_bytes))


def test_clocks_are_recorded(gpu):
    measured = gpu.time(build("cuda", "KERNEL k() { spin(5); }"), [], kd.Launch())
    assert 0 < measured.clock_mhz <= measured.peak_clock_mhz


@pytest.mark.alone
def test_streams_overlap_and_are_joined(gpu):
    source = f"KERNEL k(float* x, float* y, int n) {{ spin(300); {TWICE} }} KERNEL side() {{ spin(500); }}"

    def launch(STREAM):
        return [kd.Step("k", LAUNCH), kd.Step("side", kd.Launch(stream=STREAM or None), [])]

    trials = by(tune(twice_problem([kernel("cuda", source, params={"STREAM": [0, 1]}, launch=launch)])), "STREAM")
    assert trials[0].median_s == pytest.approx(800e-6, rel=0.02)
    assert trials[1].median_s == pytest.approx(500e-6, rel=0.03)


def test_launches_past_a_limit_are_invalid_and_name_it(gpu):
    cases = {
        "max_threads_per_block": kd.Launch(1, 2048),
        "max_grid_y": kd.Launch((1, 131072)),
        "max_shared_bytes": kd.Launch(shared_bytes=2**20),
        "is empty": kd.Launch(0),
        "limit of 256": kd.Launch(1, 512),
        "resident": kd.Launch(10**6, cooperative=True),
        "cluster": kd.Launch(3, cluster=2),
    }
    source = f"KERNEL __launch_bounds__(256) k(float* x, float* y, int n) {{ {TWICE} }}"
    made = kernel("cuda", source, params={"CASE": range(len(cases))}, launch=lambda CASE: list(cases.values())[CASE])
    trials = by(tune(twice_problem([made])), "CASE")
    for number, words in enumerate(cases):
        assert trials[number].status == "invalid"
        assert words in trials[number].message


def test_resources_are_recorded(gpu):
    body = """__shared__ float fixed[100]; extern __shared__ float more[];
      float live[48];
      for (int j = 0; j < 48; j++) live[j] = ((volatile float*)x)[j];
      fixed[threadIdx.x % 100] = more[threadIdx.x] = 0;
      __syncthreads();
      float sum = fixed[n % 100] + more[n % 256];
      for (int j = 47; j >= 0; j--) sum += live[j] - ((volatile float*)x)[j];
      FOR(i, n) y[i] = 2 * x[i] + sum;"""
    launch = kd.Launch(1, 256, shared_bytes=60_000)
    kernels = [
        twice_kernel("cuda", body, launch=launch, name=str(r), options=[f"--maxrregcount={r}"]) for r in (24, 128)
    ]
    found = {trial.kernel: trial.resources for trial in tune(twice_problem(kernels)).trials}
    assert found["24"]["spill_bytes"] > found["128"]["spill_bytes"] == 0
    assert found["128"]["registers"] > 48
    assert found["128"]["shared_bytes"] == 60_400
    assert 0 < found["128"]["occupancy"] < 1


def test_symbols_and_records(gpu):
    source = """struct Line { float slope; int count; }; __constant__ float offsets[2];
      KERNEL k(float* y, Line line) { FOR(i, line.count) y[i] = line.slope * i + offsets[i % 2]; }"""
    line = np.array((2.5, 4), [("slope", "f4"), ("count", "i4")])[()]
    offsets, expected = np.float32([10, 20]), [10, 22.5, 15, 27.5]
    program, y = build("cuda", source), gpu.zeros(4)
    program.set_symbol("offsets", offsets)
    gpu.launch(program, [y, line], LAUNCH)
    assert y.read().tolist() == expected
    problem = kd.Problem(
        "line",
        args={"offsets": kd.In(offsets), "y": kd.Out(4, "float32"), "line": line},
        reference=lambda: expected,
        kernels=[kernel("cuda", source, symbols=["offsets"])],
    )
    assert tune(problem).trials[0].status == "ok"


def test_grids_clusters_and_cooperative_launches(gpu):
    source = """#include <cooperative_groups.h>
      KERNEL k(int* seen) {
        ONCE atomicAdd(seen, 1);
        cooperative_groups::this_grid().sync();
        ONCE atomicAdd(seen + 1, *(volatile int*)seen);
      }"""
    seen = gpu.zeros(2, "int32")
    gpu.launch(build("cuda", source), [seen], kd.Launch((2, 3, 4), 32, cooperative=True))
    assert seen.read().tolist() == [24, 24 * 24]
    if "cluster" in gpu.features:
        program = build("cuda", "KERNEL k(int* seen) { *seen = __clusterSizeInBlocks(); }")
        gpu.launch(program, [seen], kd.Launch(8, cluster=4))
        assert seen.read()[0] == 4


def test_too_much_scratch_costs_one_config(gpu):
    made = twice(
        "cuda", params={"SIZE": [2**45, 4]}, args=["x", "y", "n"], scratch=lambda SIZE: {"s": kd.Scratch(SIZE, "int8")}
    )
    assert statuses(tune(made), "SIZE") == {2**45: "invalid", 4: "ok"}


@pytest.mark.parametrize("dtype", [*dtypes.FLOATS, "int16"])
def test_the_device_compares_as_the_host_does(gpu, dtype):
    rng, kind = np.random.default_rng(0), dtypes.resolve(dtype)
    expected = rng.integers(0, 256, 2**18, np.uint8).view(f"u{kind.itemsize}")
    actual = expected + rng.integers(0, 3, expected.size).astype(expected.dtype) * (2 ** max(0, 8 * kind.itemsize - 14))
    backend = gpu._open()
    for rtol, atol in ((0, 0),) if dtype == "int16" else ((0, 0), (0.03, 0), (0.13, 1e-3)):
        regions = [backend.mirror(values.view(np.uint8)) for values in (actual, expected)]
        on_host = find_mismatches(actual.view(kind), expected.view(kind), rtol, atol)
        assert backend.compare([BufferCheck(*regions, kind, rtol, atol)]) == [on_host]
        assert 0 < on_host.count < expected.size
