"""Flags, the compiler and the environment as parameters."""

import os
import shutil

import numpy as np
import pytest
from kit import TWICE, children, statuses, tune, twice, twice_args, twice_kernel, twice_problem

import kerndyno as kd


def test_flags_are_a_parameter():
    flags = ["-O1 -DFACTOR=2", "-O2 -DFACTOR=3", ("-O2", "", "-DFACTOR=2")]
    problem = twice("cpu", "FOR(i, n) y[i] = FACTOR * x[i];", params={"FLAGS": flags}, options=lambda FLAGS: FLAGS)
    assert statuses(tune(problem), "FLAGS") == dict(zip(flags, ["ok", "wrong", "ok"], strict=True))


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_the_compiler_is_a_parameter():
    body = f"#ifdef __clang__\n{TWICE}\n#endif"
    results = tune(twice("cpu", body, params={"CC": ["gcc", "clang"]}, compiler=lambda CC: CC))
    assert statuses(results, "CC") == {"gcc": "wrong", "clang": "ok"}
    assert "gcc" in str(results.environment).lower() and "clang" in str(results.environment).lower()


@pytest.mark.worker
def test_the_thread_count_is_a_parameter_that_the_store_knows():
    def problem(offset):
        body = f"if (omp_get_max_threads() == THREADS) {TWICE}"
        env = lambda THREADS: {"OMP_NUM_THREADS": THREADS + offset}  # noqa: E731
        return twice("cpu", body, "#include <omp.h>", params={"THREADS": [1, 3]}, env=env)

    before = set(children(os.getpid()))
    assert statuses(tune(problem(0)), "THREADS") == {1: "ok", 3: "ok"}
    assert set(children(os.getpid())) <= before
    assert statuses(tune(problem(1), budget=1, strategy="exhaustive"), "THREADS") == {1: "wrong"}


def test_this_process_serves_only_the_environment_that_it_has(monkeypatch):
    problem = twice("cpu", env={"MODE": "fast"})
    with pytest.raises(kd.Error, match="Start it with MODE=fast"):
        tune(problem)
    monkeypatch.setenv("MODE", "fast")
    assert tune(problem).best[0].status == "ok"


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"options": 3}, "`options` of k must be a list of flags"),
        ({"options": lambda n: ["-O2", None]}, "`options` of k .* holds None"),
        ({"options": lambda FLAG: []}, "`options` of k names 'FLAG'"),
        ({"compiler": "no-such-cc"}, "`compiler` names 'no-such-cc'"),
        ({"compiler": lambda: 3}, "`compiler` of k must be a command"),
        ({"compiler": "false"}, "Set `compiler` to gcc or clang"),
        ({"env": ["A=1"]}, "`env` of k must be a dict"),
        ({"env": lambda: {"A": [1]}}, "In `env` of k, A is"),
        ({"env": {"A=": 1}}, "In `env` of k, 'A=' cannot be"),
        ({"args": 3}, "`args` of k must be a list"),
        ({"args": ["x", "y", 3]}, "An item of `args` of k is a Python int"),
        ({"args": ["x", "y", "n", kd.Return("int32")]}, r"Return\('int32'\) has no name"),
        ({"args": ["x", kd.Local(4)]}, "A kd.Local is for opencl, and k is c"),
        ({"include_dirs": 3}, "`include_dirs` of k must be a list"),
    ],
)
def test_a_wrong_argument_is_named(given, complaint):
    with pytest.raises(kd.Error, match=complaint):
        tune(twice("cpu", **given))


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ({"s": kd.Struct("x")}, "'s' is a kd.Struct. Move it to the kernel"),
        ({"a": kd.Return(np.int32), "b": kd.Return(np.int32)}, "'a' and 'b' are each a kd.Return"),
    ],
)
def test_a_misplaced_argument_is_named(more, complaint):
    problem = twice_problem([twice_kernel("cpu")], args=lambda n, rng: twice_args(n, rng) | more, reference=None)
    with pytest.raises(kd.Error, match=complaint):
        tune(problem)
