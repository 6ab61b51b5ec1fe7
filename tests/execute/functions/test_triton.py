"""Triton from 3.2 on. Without a GPU, its real compiler runs behind a driver that only pretends to launch."""

import sys
import threading
from concurrent.futures import as_completed
from types import SimpleNamespace

import pytest
from kit import statuses, tune

import kerndyno as kd
from kerndyno.execute.functions import triton as support
from kerndyno.execute.functions.planner import FunctionPlanner

ONCE = {"strategy": "exhaustive", "timing": kd.Timing(runs=1)}
PROBLEM = """
from types import SimpleNamespace
import numpy as np, torch, triton, triton.language as tl
import kerndyno as kd

FACTOR = tl.constexpr(2)
if hasattr(triton, "set_allocator"):
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=DEVICE))

@triton.jit
def times(value):
    return FACTOR * value

@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def scale(x, y, n, BLOCK: tl.constexpr, EVEN: tl.constexpr, ASM: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < n)
    if ASM:
        value = tl.inline_asm_elementwise("nonsense $0, $1;", "=r,r", [value], tl.float32, True, 1)
    tl.store(y + at, times(value), at < n)

class Pretence:
    get_current_device = get_current_stream = lambda *_: 0
    get_current_target = lambda _: triton.backends.compiler.GPUTarget("cuda", 90, 32)
    utils = SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": 2**16},
        load_binary=lambda *_: (1, 1, 1, 0, 1024)[: 4 if triton.__version__ < "3.4" else 5],
    )

    def launcher_cls(self, source, metadata):
        def launch(*args):
            x, y = (arg for arg in args if isinstance(arg, torch.Tensor))
            y[:] = FACTOR.value * x
        return launch

def setup():
    if DEVICE == "cpu":
        triton.runtime.driver.set_active(Pretence())

def twice(x, y, WAY):
    if hasattr(triton, "set_allocator"):
        held = triton.runtime._allocation._allocator
        (held.get() if hasattr(held, "get") else held)(16, 16, None)
    block = WAY if isinstance(WAY, int) else 64
    scale[(triton.cdiv(len(x), block),)](x, y, len(x), BLOCK=block, ASM=WAY == "bad PTX")

problem = kd.Problem(
    "p", args=lambda rng: {"x": kd.In(rng.random(999, "f4")), "y": kd.Out(999, "f4")}, reference=lambda x: x + x,
    kernels=[kd.Function(twice, DEVICE, "torch", setup=setup, params={"WAY": [48, 64, "bad PTX", 128]})],
)
"""

DESCRIPTORS = """
import torch, triton, triton.language as tl
import kerndyno as kd

triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))

@triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 4)], key=[])
@triton.jit
def scale(x, y):
    source = tl.make_tensor_descriptor(x, [64, 64], [64, 1], [64, 64])
    tl.make_tensor_descriptor(y, [64, 64], [64, 1], [64, 64]).store([0, 0], 2 * source.load([0, 0]))

def twice(x, y):
    scale[(1,)](x, y)

problem = kd.Problem(
    "p", args=lambda rng: {"x": kd.In(rng.random((64, 64), "f4")), "y": kd.Out((64, 64), "f4")},
    reference=lambda x: x + x, kernels=[kd.Function(twice, "cuda", "torch")],
)
"""


def test_configs_compile_or_fail_and_are_reused_until_an_edit(device, tmp_path, monkeypatch, keys_alone):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    file, text = tmp_path / "problem.py", f"DEVICE = {device!r}\n{PROBLEM}"
    file.write_text(text)
    found = statuses(results := tune(file, **ONCE), "WAY")
    assert found == {48: "compile_error", 64: "ok", "bad PTX": "compile_error", 128: "ok"}, results.trials
    file.write_text(f"{text}\n# A comment.")
    assert all(trial.reused for trial in tune(file, **ONCE).trials)
    file.write_text(text.replace("constexpr(2)", "constexpr(3)"))
    assert statuses(tune(file, **ONCE), "WAY")[64] == "wrong"


def test_descriptors_get_the_allocator_that_the_problem_file_set(gpu, tmp_path):
    if not hasattr(pytest.importorskip("triton.language"), "make_tensor_descriptor"):
        pytest.skip("This Triton has no descriptors.")
    (tmp_path / "problem.py").write_text(DESCRIPTORS)
    assert [(trial.status, trial.message) for trial in tune(tmp_path / "problem.py").trials] == [("ok", "")]


def test_a_mode_that_cannot_ignore_errors_is_still_left(monkeypatch):
    """As in 3.5: it takes no options, and a failed compile would raise before it has switched itself off."""
    active, finished = [], []

    class Mode:
        def __init__(self, pool):
            self.pool, self.raw_futures, self.future_kernels = pool, [], {}

        def __enter__(self):
            active.append(self)
            return self

        def __exit__(self, *_):
            for future in as_completed(self.raw_futures):
                future.result()
            active.clear()

    class Kernel:
        def run(self, divisor, warmup):
            active[0].raw_futures.append(future := active[0].pool.submit(lambda: 6 // divisor))
            pending = SimpleNamespace(result=lambda: finished.append(future.result()))
            return active[0].future_kernels.setdefault(divisor, pending)

    runtime = SimpleNamespace(Autotuner=SimpleNamespace(run=None))
    monkeypatch.setitem(
        sys.modules, "triton", SimpleNamespace(AsyncCompileMode=Mode, JITFunction=Kernel, runtime=runtime)
    )
    support.compile_ahead(lambda divisor=divisor: Kernel().run(divisor) for divisor in (0, 2, 3))
    assert (active, finished) == ([], [3, 2])


def test_the_allocator_that_torch_compile_leaves_behind_does_not_stop_a_function(monkeypatch):
    pytest.importorskip("torch")
    kernel = threading.Lock()  # as little to be pickled as Inductor's own

    def alloc_fn(size, align, stream):
        return kernel

    alloc_fn.__module__ = "torch._inductor.runtime.triton_heuristics"
    monkeypatch.setitem(sys.modules, "triton.runtime._allocation", SimpleNamespace(_allocator=alloc_fn))
    assert FunctionPlanner(kd.Function(lambda x: 2 * x, "cpu", "torch")).unit.digest
