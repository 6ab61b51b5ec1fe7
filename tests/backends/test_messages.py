"""A refusal names what was refused."""

from types import SimpleNamespace

import numpy as np
import pytest

import kerndyno as kd
from kerndyno.backends.limits import require_within_limits


def test_a_block_past_a_limit_is_spelt_out():
    info = SimpleNamespace(limits={"max_threads_per_block": 1024})
    with pytest.raises(kd.Error, match=r"block \(64, 64, 1\) has 4096 threads, .* max_threads_per_block = 1024"):
        require_within_limits(kd.Launch(1, (64, 64)), 0, info)


def test_a_mismatch_names_the_file_and_quotes_the_argument(tmp_path):
    (tmp_path / "k.c").write_text("void k(int n, double* a) {}")
    args = {"n": np.int32(4), "a": kd.Out(4, "float32")}
    with pytest.raises(kd.Error, match=r"In k\.c, the arguments do not fit k: .* given 'a' \(float32 buffer\)"):
        kd.bench(kd.Problem("p", args=args, kernels=[kd.Kernel(tmp_path / "k.c")]), "cpu")
