"""Host launchers on a GPU."""

import numpy as np
import pytest
from kit import LAUNCH, ROOT, TWICE, at_one_size, by, kernel, small_table, statuses, tune, twice_problem

import kerndyno as kd

pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")

from kerndyno.backends.cuda.installation import find_nvcc

pytestmark = pytest.mark.skipif(isinstance(find_nvcc("sm_90a"), str), reason="nvcc is not installed")

HEAD = "void launch(float* x, float* y, int n, cudaStream_t stream)"


def launched(launcher, body=TWICE, **options):
    source = f"KERNEL k(float* x, float* y, int n) {{ {body} }}\n{launcher}"
    return twice_problem([kernel("cuda", source, **{"launch": kd.Step("launch"), **options})])


@pytest.mark.parametrize("name", ["rowsum", "transpose"])
def test_an_example_tunes(gpu, name):
    if name == "transpose" and "cluster" not in gpu.features:
        pytest.skip("tensor maps came with Hopper")
    (problem,) = (one for one in kd.load_problems(ROOT / "examples/cuda_launchers/problem.py") if one.name == name)
    results = tune(problem, "cuda")
    assert {trial.status for trial in results.trials} <= {"ok", "pruned"}
    assert results.best[0].checked


def test_each_way_for_a_launcher_to_fail_has_its_status(gpu):
    launcher = """#include <stdexcept>
    enum class Status { good, bad };
    Status launch(float* x, float* y, int n, cudaStream_t stream, int way) {
      if (way == 1) return Status::bad;
      if (way == 2) throw std::runtime_error("no such tile");
      if (way != 3) k<<<1, way == 4 ? 2048 : 256, 0, stream>>>(x, way == 5 ? nullptr : y, way == 6 ? n + 1 : n);
      return Status::good;
    }"""
    step = lambda WAY: kd.Step("launch", args=["x", "y", "n", np.int32(WAY)])  # noqa: E731
    results = tune(launched(launcher, params={"WAY": range(7)}, launch=step), "cuda")
    expected = ["ok", "invalid", "invalid", "wrong", "invalid", "crashed", "wrong"]
    assert statuses(results, "WAY") == dict(enumerate(expected))
    words = {1: "returned the status 1", 2: "no such tile", 4: "cudaErrorInvalid"}
    assert all(text in by(results, "WAY")[way].message for way, text in words.items())


@pytest.mark.alone
def test_a_launchers_time_is_that_of_its_work_on_the_gpu(gpu):
    source = """#include <unistd.h>
    KERNEL k() { spin(20); }
    void given(cudaStream_t stream) { usleep(300); k<<<1, 1, 0, stream>>>(); usleep(300); k<<<1, 1, 0, stream>>>(); }
    void ignored(cudaStream_t) { k<<<1, 1>>>(); k<<<1, 1>>>(); }
    void waiting() { k<<<1, 1>>>(); cudaDeviceSynchronize(); usleep(300); k<<<1, 1>>>(); }"""
    kernels = [kernel("cuda", source, name=name, launch=kd.Step(name)) for name in ("given", "ignored", "waiting")]
    kernels.append(kernel("cuda", source, name="kernels", launch=[kd.Step("k", kd.Launch(1, 1))] * 2))
    times = {t.kernel: t.time_s for t in kd.bench(kd.Problem("spin", args={}, kernels=kernels), "cuda").trials}
    assert times == pytest.approx(dict.fromkeys(times, times["kernels"]), abs=3e-6)
    assert 40e-6 < times["kernels"] < 46e-6


def test_kernels_launchers_and_symbols_of_one_source_work_together(gpu):
    source = """__constant__ int n;
    KERNEL add(float* x, float* y) { FOR(i, n) y[i] += x[i]; }
    void copy(float* x, float* y, int count) { cudaMemcpy(y, x, 4 * count, cudaMemcpyDeviceToDevice); }"""
    steps = [kd.Step("copy", args=["x", "y", "n"]), kd.Step("add", LAUNCH, ["x", "y"])]
    (trial,) = tune(twice_problem([kernel("cuda", source, symbols=["n"], launch=steps)]), "cuda").trials
    assert (trial.status, trial.resources["registers"] > 0, trial.resources["spill_bytes"]) == ("ok", True, 0)


def test_a_launcher_takes_no_grid_and_its_arguments_must_fit(gpu):
    launcher = HEAD + "{ k<<<1, 256, 0, stream>>>(x, y, n); }"
    with pytest.raises(kd.Error, match="chooses its own grid"):
        tune(launched(launcher, launch=kd.Step("launch", LAUNCH)), "cuda")
    with pytest.raises(kd.Error, match="k is a kernel, so it needs a launch"):
        tune(launched(launcher, launch=None), "cuda")
    with pytest.raises(kd.Error, match="takes 3 arguments and was given 2"):
        tune(launched(launcher, args=["x", "y"]), "cuda")


@pytest.mark.parametrize(("safe", "status"), [(0, "wrong"), (1, "ok")])
def test_a_race_behind_a_launcher_is_found(gpu, safe, status):
    body = """__shared__ float held[1024];
    FOR(i, n) held[i] = x[i];
    __syncthreads();
    float kept[4];
    FOR(i, n) kept[i / 256] = held[n - 1 - i];
    if (SAFE) __syncthreads();
    FOR(i, n) y[n - 1 - i] = 2 * kept[i / 256];
    FOR(i, n) held[i] = 0;
    __syncthreads();
    if (held[threadIdx.x] != 0) y[0] = 0;"""
    problem = launched(HEAD + "{ k<<<1, 256, 0, stream>>>(x, y, n); }", body, params={"SAFE": [safe]})
    assert statuses(tune(problem, "cuda"), "SAFE") == {safe: status}


def test_cublas_links_by_its_name(gpu):
    if not find_nvcc("sm_90a").library("cublas"):
        pytest.skip("cuBLAS is not installed")
    launcher = """#include <cublas_v2.h>
    cublasStatus_t launch(float* x, float* y, int n, cudaStream_t stream) {
      static cublasHandle_t handle;
      if (!handle) cublasCreate(&handle);
      const float two = 2;
      cublasSetStream(handle, stream);
      cublasScopy(handle, n, x, 1, y, 1);
      return cublasSscal(handle, n, &two, y, 1);
    }"""
    (trial,) = tune(launched(launcher, libraries=["cublas"]), "cuda").trials
    assert trial.status == "ok", trial.message


@pytest.mark.parametrize("head", [HEAD, "void launch(float* x, float* y, int n)"])
def test_a_dispatcher_keeps_a_launcher_in_order_with_the_callers_stream(gpu, head):
    torch = pytest.importorskip("torch")
    stream = "stream" if "stream" in head else "0"
    problem = at_one_size(launched(f"{head} {{ k<<<1, 256, 0, {stream}>>>(x, y, n); }}", f"spin(200); {TWICE}"))
    twice = kd.dispatcher(problem, small_table(problem, "cuda"))
    with torch.cuda.stream(torch.cuda.Stream()):
        x, y = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
        twice(x, y, n=1000)
        torch.cuda._sleep(10**6)
        twice(x.fill_(3), y, n=1000)
        assert y.sum().item() == 6000
