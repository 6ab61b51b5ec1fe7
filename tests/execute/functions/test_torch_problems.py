"""Problems whose callbacks work on PyTorch's tensors, Triton's configs as parameters, and `do_bench_cudagraph`."""

from types import SimpleNamespace

import pytest
from kit import statuses, tune

import kerndyno as kd

torch = pytest.importorskip("torch")


def product(device, **options):
    def scaled(a, b, FACTOR):
        return FACTOR * (a @ b)

    def args(n, device):
        a, b = torch.randn(n, n, dtype=torch.bfloat16), torch.randn(n, n, dtype=torch.bfloat16, device=device)
        assert a.device.type == b.device.type == device.backend
        return {"a": kd.In(a), "b": kd.In(b.T), "c": kd.Out((n, n), torch.bfloat16)}

    function = kd.Function(scaled, device, "torch", params={"FACTOR": [1, 1.25]})
    return kd.Problem("product", axes={"n": [32]}, args=args, kernels=[function], arrays="torch", **options)


@pytest.mark.in_process
@pytest.mark.parametrize(
    "options",
    [{"reference": lambda a, b: a @ b}, {"check": lambda initial, c: torch.isclose(c, initial["a"] @ initial["b"])}],
)
def test_bfloat16_callbacks_get_tensors_and_a_seed_of_their_own(device, options):
    before = torch.get_rng_state()
    first, again, other = (tune(product(device, data_seed=seed, **options), device) for seed in (0, 0, 1))
    assert statuses(first, "FACTOR") == {1: "ok", 1.25: "wrong"}
    assert first.trials[0].inputs == again.trials[0].inputs != other.trials[0].inputs
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.in_process
def test_a_function_takes_an_autotuned_kernels_configs():
    triton = pytest.importorskip("triton")
    listed = [triton.Config({"BLOCK": 64}, num_warps=2), triton.Config({"BLOCK": 32}, num_warps=8, num_stages=2)]
    function = kd.Function(lambda x, **config: x + len(config), configs=SimpleNamespace(configs=listed))
    problem = kd.Problem(
        "p", args={"x": kd.In([1.0]), "y": kd.Out(1, "f8")}, reference=lambda x: x + 3, kernels=[function]
    )
    assert [(one.config, one.checked) for one in sorted(tune(problem).trials, key=lambda one: one.order)] == [
        ({"BLOCK": 64, "num_warps": 2, "num_stages": 3}, True),
        ({"BLOCK": 32, "num_warps": 8, "num_stages": 2}, True),
    ]
    with pytest.raises(kd.Error, match="Only some configs of lambda set SPLIT"):
        kd.Function(lambda x: x, configs=[*listed, triton.Config({"BLOCK": 8, "SPLIT": 2})])
    with pytest.raises(kd.Error, match=r"a list of triton\.Config, not \[\{"):
        kd.Function(lambda x: x, configs=[{"BLOCK": 8}])


@pytest.mark.alone
def test_do_bench_cudagraph_reads_as_tritons_does(gpu):
    theirs = pytest.importorskip("triton.testing").do_bench_cudagraph
    for cycles in (4_000, 100_000):
        spin = lambda cycles=cycles: torch.cuda._sleep(cycles)  # noqa: E731
        assert kd.do_bench_cudagraph(spin) == pytest.approx(theirs(spin), rel=0.03, abs=0.5e-3)
    low, high = kd.do_bench_cudagraph(spin, quantiles=[0, 1])
    assert 0 < low <= high
