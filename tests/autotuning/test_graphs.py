"""An autotuned kernel under autograd, torch.compile and the capture of CUDA graphs. These need a GPU."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)]

MODEL = """
@autotune(configs(5, 0, 1, BLOCK=256) + configs(3, BLOCK=512), key=["n"], prune_configs_by=PRUNE)
@(triton.heuristics({"EVEN": lambda args: args["BLOCK"] > 256}) if not PRUNE else lambda kernel: kernel)
@triton.jit
def scale(x, y, n, factor, WAY: tl.constexpr, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, slowed(tl.load(x + at, at < n) * (0.0 if WAY == 0 else factor), n, WAY), at < n)

def scaled(x):
    y = torch.empty_like(x)
    scale[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel(), 3.0)
    return y

class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return scaled(x)

    @staticmethod
    def backward(context, gradient):
        return 3 * gradient if PRUNE else scaled(gradient[1:].contiguous()).repeat(2)[: len(gradient)]

def model(x):
    return Scaled.apply(x + 1).sum()
"""
# For any autotuner, PyTorch 2.11 cannot trace pruning beside heuristics, nor two pruned launches in one graph.
PRUNED = """PRUNE = {"early_config_prune": lambda configs, args, **_: [c for c in configs if c.kwargs["WAY"] < 5]}"""


@pytest.mark.parametrize(
    ("options", "prune"),
    [
        (None, "PRUNE = None"),
        ({"backend": "eager"}, "PRUNE = None"),
        pytest.param({}, PRUNED, id="pruned"),
        ({"mode": "reduce-overhead", "dynamic": False}, "PRUNE = None"),
    ],
)
def test_the_wrong_config_never_wins_forwards_or_backwards(load, options, prune, monkeypatch, tmp_path):
    from kerndyno.autotuning import pinned

    monkeypatch.setenv("KERNDYNO_TABLE", str(tmp_path / "table.json"))
    p = load(prune + MODEL)
    model = p.model if options is None else torch.compile(p.model, fullgraph=True, **options)
    with pytest.warns(RuntimeWarning, match="WAY=0 .* was refused"):
        for n in (1000, 1000, 1000, 5000):
            x = torch.ones(n, device="cuda", requires_grad=True)
            (total := model(x)).backward()
            assert (total.item(), x.grad.unique().tolist()) == (6 * n, [3])
    (section,) = pinned.read(tmp_path / "table.json")
    winner = {"WAY": 1, "BLOCK": 256, "num_warps": 4, "num_stages": 3}
    sizes = (1000, 5000) if prune == PRUNED else (999, 1000, 4999, 5000)
    assert [(pin.key["n"], pin.config) for pin in section.configs] == [(n, winner) for n in sizes]


@pytest.mark.filterwarnings("ignore:.*was refused")
def test_a_capture_takes_the_nearest_key_and_leaves_its_own_to_be_tuned(load):
    p = load("PRUNE = None" + MODEL)
    x, longer = torch.ones(1000, device="cuda"), torch.ones(2000, device="cuda")
    p.scaled(x)
    with (
        pytest.warns(RuntimeWarning, match="CUDA graph is captured"),
        torch.cuda.graph(graph := torch.cuda.CUDAGraph()),
    ):
        y = p.scaled(x)[0] + p.scaled(longer)
    graph.replay()
    assert (y.unique().tolist(), p.scale.best_config.kwargs["WAY"], len(p.scale.cache)) == ([6], 1, 1)
    p.scaled(longer)
    assert len(p.scale.cache) == 2
