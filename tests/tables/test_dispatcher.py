"""kd.dispatcher."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from kit import kernel, small_table

import kerndyno as kd
from kerndyno.tables.dispatch import binding
from kerndyno.tables.table import contents_of

SOURCE = """
KERNEL count(float* sums, int rows) { FOR(i, rows) sums[i] += 1; }
KERNEL k(const elem_t* x, elem_t* y, const float* sums, int rows, int cols, float factor) {
  FOR(i, rows * cols) y[i] = factor * x[i] * sums[i / cols] + MARK * 0;
}"""


def scaled(device, **options):
    def args(rows, cols, dtype, rng):
        x = rng.random((rows, cols)).astype(dtype)
        return {
            "x": kd.In(x),
            "y": kd.Out(x.shape, dtype),
            "m": np.int32(rows),
            "n": np.int32(cols),
            "factor": np.float32(3),
        }

    launch = kd.Launch(1, 256)
    steps = [kd.Step("count", launch, ["sums", "m"]), kd.Step("k", launch, ["x", "y", "sums", "m", "n", "factor"])]
    made = kernel(
        device, SOURCE, params={"MARK": [1]}, launch=steps, scratch=lambda rows: {"sums": kd.Scratch(rows, "f4", True)}
    )
    axes = {"rows": [8], "cols": kd.Axis([8], multiple_of=2), "dtype": ["float32", "float64"]}
    options = {"kernels": [made], **options}
    return kd.Problem("scaled", axes=axes, args=args, reference=lambda x, factor: factor * x, **options)


def dispatcher_for(problem, device):
    return kd.dispatcher(problem, small_table(problem, device))


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNDYNO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("KERNDYNO_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        problem = scaled("cpu")
        return problem, small_table(problem, "cpu")


def test_it_reads_the_axes_from_the_arrays_and_compiles_once_for_each_type(on_cpu, monkeypatch, tmp_path):
    compiled, compile_cached = [], binding.compile_cached
    monkeypatch.setattr(binding, "compile_cached", lambda *args: compiled.append(1) or compile_cached(*args))
    on_cpu[1].save(tmp_path / "table.json")
    scale, rng = kd.dispatcher(on_cpu[0], tmp_path / "table.json"), np.random.default_rng(0)
    for turn in range(12):
        x = rng.random((turn % 3 + 5, 100 * (turn % 3) + 2)).astype(["float32", "float64"][turn % 2])
        y = np.zeros_like(x)
        scale(x, y, factor=turn / 2) if turn % 4 else scale(x, y, *x.shape, np.float32(turn / 2))
        np.testing.assert_allclose(y, turn / 2 * x, rtol=1e-6)
    assert len(compiled) == 2


def test_it_takes_the_part_of_a_cluster_s_table_that_has_its_own_model(on_cpu):
    contents = contents_of(on_cpu[1])
    (own,) = contents.sections
    only_doubles = replace(own, device_model="Another CPU", groups=own.groups[1:])
    table = kd.Table(replace(contents, sections=(only_doubles, replace(own, device="cpu@node7"))))
    x, y = np.ones((4, 6), "f4"), np.zeros((4, 6), "f4")
    kd.dispatcher(on_cpu[0], table)(x, y, factor=2)
    assert (y == 2).all()


def test_threads_do_not_mix_their_arguments(on_cpu):
    scale = kd.dispatcher(*on_cpu)

    def is_right(factor):
        x, y = np.ones((50, 200), "f4"), np.zeros((50, 200), "f4")
        scale(x, y, factor=factor)
        return (y == factor).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(400)))


X, Y = np.ones((4, 6), "f4"), np.zeros((4, 6), "f4")


@pytest.mark.parametrize(
    ("args", "named", "words"),
    [
        ((X, Y[:3]), {}, r"disagree on rows: x.shape\[0\] is 4, y.shape\[0\] is 3"),
        ((X, Y, 5), {}, "disagree on rows"),
        ((X, Y.ravel()), {}, "disagree on rows"),
        ((X, Y.astype("f8")), {}, "disagree on dtype"),
        ((X.astype("f2"), Y.astype("f2")), {}, "has no dtype 'float16'"),
        ((X.T, Y.T), {}, "not contiguous"),
        ((X[1:], Y[1:]), {}, "multiple of 16 bytes"),
        ((X[:, :3].copy(), Y[:, :3].copy()), {}, "multiple of 2"),
        ((X, np.frombuffer(Y.tobytes(), "f4").reshape(4, 6)), {}, "read-only"),
        ((X,), {}, "y is missing"),
        ((X, [[0.0]]), {}, "y is a list"),
        ((X, Y), {"factr": 1}, "Did you mean 'factor'"),
        ((X, Y), {"x": X}, "each of these once"),
        ((X, Y, 4, 6, 1, 1), {}, "each of these once"),
        ((X, Y), {"factor": "much"}, "cannot be held as float32"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_before_the_launch(on_cpu, args, named, words):
    scale = kd.dispatcher(*on_cpu)
    for _ in range(2):
        scale(X, Y.copy(), factor=1)
    with pytest.raises(kd.Error, match=words):
        scale(*args, **{"factor": 2, **named})
    assert not Y.any()


def test_a_scalar_that_is_no_axis_must_be_passed(on_cpu):
    with pytest.raises(kd.Error, match="Pass factor= too"):
        kd.dispatcher(*on_cpu)(X, Y)


@pytest.mark.in_process
def test_a_table_of_other_kernels_is_refused(on_cpu):
    other = scaled("cpu", kernels=[kd.Function(lambda x, factor: factor * x)])
    with pytest.raises(kd.Error, match="Make the table again"):
        kd.dispatcher(other, on_cpu[1])(X, Y.copy(), factor=1)
    scale, y = dispatcher_for(other, "cpu"), Y.copy()
    scale(X, y, factor=5)
    assert (y == 5).all()


def test_it_launches_on_the_callers_current_stream(gpu):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    scale = dispatcher_for(scaled("cuda"), "cuda")
    x, y = torch.ones(30, 40, device="cuda"), torch.zeros(30, 40, device="cuda")
    scale(x, y, factor=1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        x.fill_(7)
        scale(x, y, factor=2)
        assert y.eq(14).all().item()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scale(x, y, factor=3)
    graph.replay()
    assert y.eq(21).all().item()
    with cupy.cuda.Stream(non_blocking=True):
        a, b = cupy.full((5, 4), 2.0), cupy.zeros((5, 4))
        scale(a, b, factor=4)
        assert (b.get() == 8).all()
    with pytest.raises(kd.Error, match="These arrays are on cpu"):
        scale(X, Y.copy(), factor=1)
    with pytest.raises(kd.Error, match="one library and on one device"):
        scale(x, y.cpu(), factor=1)


def edges(fn, **options):
    def args(n, rng):
        return {"x": kd.In(rng.random((n + 1, 3))), "y": kd.Out((n, 3), "float64"), "step": np.float64(1)}

    problem = kd.Problem("edges", axes={"n": [4]}, args=args, reference=lambda x: np.diff(x, axis=0), kernels=[fn])
    return dispatcher_for(problem, "cpu")


@pytest.mark.in_process
def test_fixed_and_derived_dimensions_are_checked_too():
    diff, x, y = edges(kd.Function(lambda x: np.diff(x, axis=0))), np.arange(30.0).reshape(10, 3), np.zeros((9, 3))
    diff(x, y, 1)
    assert (y == 3).all()
    for args, words in (
        ((x[:9], y), r"x has the shape \(9, 3\), and for n=9 it must have \(10, 3\)"),
        ((x, y[:, 0].copy()), r"must have \(9, 3\)"),
    ):
        with pytest.raises(kd.Error, match=words):
            diff(*args, 1)


@pytest.mark.parametrize("edit", [{"params": {"P": [1]}}, {"params": {"P": [1, 2]}, "where": "P != 2"}])
def test_a_choice_that_the_problem_has_since_ruled_out_is_refused(edit):
    def problem(**options):
        source = "KERNEL k(float* y) { y[0] = 1; }"
        return kd.Problem(
            "p", args={"y": kd.Out(1, "f4")}, reference=lambda: [1], kernels=[kernel("cpu", source, **options)]
        )

    table = small_table(problem(params={"P": [2]}), "cpu")
    kd.dispatcher(problem(params={"P": [1, 2]}, where="P > 1"), table)(y := np.zeros(1, "f4"))
    assert y == 1
    with pytest.raises(kd.Error, match=r"chooses P=2, .* no longer allow\. Make the table again"):
        kd.dispatcher(problem(**edit), table)(y)


def test_a_constant_follows_a_scalar_that_comes_as_an_array():
    source = "KERNEL k(const double* x, double* y) { FOR(i, 12) y[i] = STEP * (x[i + 3] - x[i]); }"
    diff = edges(kernel("cpu", source, args=["x", "y"], constants=lambda step: {"STEP": float(step)}))
    x, y = np.arange(15.0).reshape(5, 3), np.zeros((4, 3))
    for step in (2.0, 3.0, 4.0):
        diff(x, y, np.array(step))
        assert (y == 3 * step).all()


def test_tensors_whose_memory_is_not_their_values_are_refused(on_cpu):
    torch = pytest.importorskip("torch")
    scale, x = kd.dispatcher(*on_cpu), torch.ones(4, 6)
    for _ in range(2):
        scale(x, torch.zeros(4, 6), factor=1)
    for bad in (x._neg_view(), x.to("meta")):
        with pytest.raises(kd.Error, match="not contiguous"):
            scale(bad, torch.zeros(4, 6), factor=1)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_it_stays_in_one_compiled_graph_and_serves_autograd(device, backend):
    torch = pytest.importorskip("torch")
    if (device, backend) == ("cpu", "inductor"):
        pytest.skip("Inductor takes half a minute to compile for the CPU.")
    scale = dispatcher_for(scaled(device), device)

    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(context, x, factor):
            scale(x, y := torch.empty_like(x), factor=factor)
            context.factor = factor
            return y

        @staticmethod
        def backward(context, gradient):
            scale(gradient.contiguous(), y := gradient.new_empty(gradient.shape), factor=context.factor)
            return y, None

    def model(x, factor):
        return Scaled.apply(x + 1, factor).sum()

    for run in (model, torch.compile(model, fullgraph=True, backend=backend)):
        for rows, factor in ((3, 2.0), (5, 0.5)):
            x = torch.ones(rows, 4, device=device, requires_grad=True)
            (total := run(x, factor)).backward()
            assert (total.item(), x.grad.unique().tolist()) == (8 * rows * factor, [factor])


def test_its_first_call_may_be_inside_a_capture(gpu, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "k.cu").write_text("__global__ void k(float* x, int n) { if (threadIdx.x < n) x[threadIdx.x] += 1; }")
    (tmp_path / "problem.py").write_text(
        "import numpy as np, kerndyno as kd\n"
        "p = kd.Problem('p', axes={'n': [8]}, args=lambda n: {'x': kd.InOut(np.ones(n, 'f4')), 'count': np.int32(n)},"
        " reference=lambda x: x + 1, kernels=[kd.Kernel('k.cu', launch=kd.Launch(1, 1024))])"
    )
    small_table(kd.load_problems(tmp_path / "problem.py")[0], "cuda").save(tmp_path / "table.json")
    program = (
        "import torch, kerndyno as kd\n"
        "add, x = kd.dispatcher('problem.py', 'table.json'), torch.zeros(8, device='cuda')\n"
        "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): add(x)\n"
        "graph.replay(), graph.replay(), print(x.sum().item())"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "16.0\n", done.stderr


def test_it_fills_in_a_return_value():
    source = "int k(const float* x, int n) { return n + x[0]; }"
    problem = kd.Problem(
        "counted",
        axes={"n": kd.Axis([8], categorical=True)},
        args=lambda n: {"x": kd.In(np.ones(n, "f4")), "size": np.int32(n), "total": kd.Return("int32")},
        reference=lambda n: n + 1,
        kernels=[kd.Kernel(source=source, language="c", entry="k")],
    )
    dispatcher_for(problem, "cpu")(np.full(8, 3, "f4"), 8, total := np.zeros((), "int32"))
    assert total == 11
