"""Triton's real compiler in forks, behind a driver that only names a GPU."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_each_config_compiles_or_fails_by_itself(load, monkeypatch, tmp_path):
    from kerndyno.autotuning.call import Call
    from kerndyno.autotuning.compiling import CompilePool
    from kerndyno.autotuning.configs import Listed

    target, held = triton.backends.compiler.GPUTarget("cuda", 90, 32), triton.runtime.driver
    driver = SimpleNamespace(get_current_device=lambda: 0, get_current_target=lambda: target)
    monkeypatch.setattr(held, "_active" if hasattr(held, "_active") else "active", driver)
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    p = load("""
    @triton.heuristics({"CRASH": lambda args: args["WAY"] == 2 and os.abort()})
    @triton.jit
    def narrow(x, WAY: tl.constexpr, CRASH: tl.constexpr):
        at = tl.arange(0, WAY)
        tl.store(x + at, tl.load(x + at).to(tl.bfloat16))
    """)
    configs, call = Listed(p.configs(2, 3, 4)), Call(p.narrow, [torch.zeros(4)], {"grid": (1,)})
    with closing(CompilePool(call, configs)) as pool:
        crashed, refused, built = (one.result() for one in [*map(pool.submit, configs.some(3))])
    assert "compiler crashed" in crashed.message
    assert (refused.status, "power of 2" in refused.message) == ("compile_error", True)
    assert built.floats == ("bfloat16",)
    assert os.path.getsize(built.files["narrow.cubin"])  # noqa: PTH202
