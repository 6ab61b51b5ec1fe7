"""The time of a callable on a GPU has one meaning, whatever it launches and whichever timer is free."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import time
import warnings

import pytest

import kerndyno as kd

pytestmark = [pytest.mark.alone, pytest.mark.filterwarnings("ignore:.*Profiler clears events")]

GRAPHS = """
__device__ void wait_us(int us) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < 1000ull * us);
}
__device__ int done;
__global__ void spin(int us) { wait_us(us); }
__global__ void turn(cudaGraphConditionalHandle loop, int turns, int us) {
  wait_us(us);
  if (++done >= turns) done = 0, cudaGraphSetConditional(loop, 0);
}
__global__ void start(cudaGraphExec_t graph, bool tail) {
  cudaGraphLaunch(graph, tail ? cudaStreamGraphTailLaunch : cudaStreamGraphFireAndForget);
}
template <class F> cudaGraph_t captured(F work, cudaGraph_t graph = nullptr) {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  if (!graph) cudaGraphCreate(&graph, 0);
  cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal);
  work(stream);
  cudaStreamEndCapture(stream, &graph);
  return graph;
}
static cudaGraphExec_t ready(cudaGraph_t graph, int flags = 0) {
  cudaGraphExec_t made = nullptr;
  cudaGraphInstantiate(&made, graph, flags);
  cudaGraphUpload(made, 0);
  return cudaDeviceSynchronize() || cudaGetLastError() ? nullptr : made;
}
extern "C" cudaGraphExec_t plain(int turns, int us) {
  return ready(captured([&](cudaStream_t s) { for (int i = 0; i < turns; i++) spin<<<1, 1, 0, s>>>(us); }));
}
extern "C" cudaGraphExec_t looping(int turns, int us) {
  cudaGraph_t graph;
  cudaGraphCreate(&graph, 0);
  cudaGraphNodeParams node = {cudaGraphNodeTypeConditional};
  cudaGraphConditionalHandleCreate(&node.conditional.handle, graph, 1, cudaGraphCondAssignDefault);
  node.conditional.type = cudaGraphCondTypeWhile, node.conditional.size = 1;
  cudaGraphNode_t added;
#if CUDART_VERSION >= 13000
  cudaGraphAddNode(&added, graph, nullptr, nullptr, 0, &node);
#else
  cudaGraphAddNode(&added, graph, nullptr, 0, &node);
#endif
  auto body = [&](cudaStream_t s) { turn<<<1, 1, 0, s>>>(node.conditional.handle, turns, us); };
  captured(body, node.conditional.phGraph_out[0]);
  return ready(graph);
}
extern "C" cudaGraphExec_t from_device(int tail, int us) {
  const int flags = cudaGraphInstantiateFlagDeviceLaunch;
  auto inner = ready(captured([&](cudaStream_t s) { spin<<<1, 1, 0, s>>>(us); }), flags);
  return ready(captured([&](cudaStream_t s) { start<<<1, 1, 0, s>>>(inner, tail); }), flags);
}
"""


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def spin(torch):
    """Launches a kernel of about so many microseconds."""
    cycles_per_us = 1e5 / (kd.measure(lambda: torch.cuda._sleep(100_000)).median_s * 1e6)
    return lambda us: torch.cuda._sleep(int(us * cycles_per_us))


@pytest.fixture(scope="module")
def built():
    return {}


@pytest.fixture
def graph(torch, built, tmp_path):
    """Makes one of GRAPHS before CUPTI records, as a program does, and gives a callable that launches it."""
    from cuda.bindings import driver as cu

    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    if not built:
        (tmp_path / "graphs.cu").write_text(GRAPHS)
        command = ["nvcc", "-arch=native", "-shared", "-Xcompiler", "-fPIC", "graphs.cu", "-o", "g.so"]
        subprocess.run(command, cwd=tmp_path, check=True)
        built["library"] = ctypes.CDLL(str(tmp_path / "g.so"))

    def make(name, *args):
        function = built["library"][name]
        function.restype = ctypes.c_void_p
        handle = function(*args)
        assert handle
        return lambda: cu.cuGraphLaunch(handle, 0)

    return make


def bench_us(fn):
    """The median, and the warnings that came with it."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        return 1e3 * kd.do_bench(fn, return_mode="median"), [str(one.message) for one in said]


def profile(torch, **options):
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], **options)


@pytest.mark.parametrize("waits", [False, True])
def test_eager_steps_read_the_same_at_every_length_with_one_warning(torch, waits):
    x = torch.rand(4096, device="cuda")

    def steps(count):
        for _ in range(count):
            y = x
            for _ in range(32):
                y = (y * 1.01).relu()
            if waits:
                torch.cuda.synchronize()

    with torch.cuda.stream(torch.cuda.Stream()):
        one_us, _ = bench_us(lambda: [(x * 1.01).relu() for _ in range(32)])
    for count in (1, 8, 20, 60):
        us, (warning,) = bench_us(lambda count=count: steps(count))
        host_ms, gpu_ms = map(float, re.findall(r"([\d.]+) ms", warning))
        assert us / count == pytest.approx(one_us, rel=0.2)
        assert host_ms > gpu_ms == pytest.approx(us / 1e3, rel=0.02)


def test_a_short_kernel_and_a_busy_gpu_get_no_warning(spin):
    assert bench_us(lambda: spin(6))[1] == bench_us(lambda: [spin(100) for _ in range(20)])[1] == []


def test_work_that_the_host_does_between_two_copies_counts(torch):
    x = torch.rand(16, device="cuda")
    us, (warning,) = bench_us(lambda: x.copy_((x.cpu(), time.sleep(2e-3))[0]))
    assert (us > 2000, "waits for the host" in warning) == (True, True)


def test_inside_a_profiler_events_time_every_stream(torch, spin):
    side = torch.cuda.Stream()

    def aside(us):
        with torch.cuda.stream(side):
            spin(us)

    with profile(torch):
        us, (warning,) = bench_us(lambda: spin(6))
        assert (6 < us < 12, "another profiler" in warning) == (True, True)
        assert 50 < bench_us(lambda: (spin(20), time.sleep(3e-4), spin(30)))[0] < 60
        assert 20 < bench_us(lambda: aside(20))[0] < 32
        assert 200 < bench_us(lambda: (spin(5), aside(200)))[0] < 215
        assert "includes the host's gaps" in bench_us(lambda: (spin(6), torch.cuda.synchronize(), spin(6)))[1][0]


def test_with_no_c_compiler_a_callable_is_timed_by_events(torch):
    script = "import kerndyno as kd, torch; print(kd.do_bench(lambda: torch.cuda._sleep(1), return_mode='median'))"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | {"CC": "none"}, capture_output=True)
    assert 0 < float(done.stdout) < 0.01
    assert b"Timed by events" in done.stderr


@pytest.mark.parametrize("step", [0, 1, 2, 3, 4])
def test_a_scheduled_profilers_trace_is_whole_whenever_do_bench_runs(torch, spin, step):
    x, found = torch.rand(64, device="cuda"), []

    def count(done):
        found.append(sum("spin" in event.name for event in done.events()))

    with profile(torch, schedule=torch.profiler.schedule(wait=1, warmup=1, active=1), on_trace_ready=count) as profiler:
        for now in range(6):
            if now == step:
                assert 0 < bench_us(lambda: x.add_(1))[0] < 10
            spin(5), spin(5), torch.cuda.synchronize()
            profiler.step()
    assert found == [2, 2]
    assert kd.measure(lambda: spin(5)).timer == "cupti"


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize(
    "made", [("plain", 10, 30), ("looping", 10, 30), ("from_device", 0, 300), ("from_device", 1, 300)]
)
def test_a_graph_is_counted_in_full(torch, graph, made, waits):
    launch = graph(*made)
    measured = kd.measure(lambda: (launch(), waits and torch.cuda.synchronize()))
    assert (measured.timer, 300e-6 < measured.median_s < (325e-6 if "plain" in made else 400e-6)) == ("cupti", True)
    assert measured.busy_s > 290e-6
    assert (measured.kernels_s.get("unrecorded", 0) > 0) <= ("plain" not in made)
