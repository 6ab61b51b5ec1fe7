"""`tune` and `replay` with priors from the store and from files."""

import itertools
import random

import pytest
from cli_kit import cli_here

import kerndyno as kd

PARAMS = {"A": range(30), "B": range(20)}
pytestmark = pytest.mark.in_process


def cost(A, B):
    return 1 + abs(A - 21) / 9 + abs(B - 7) / 9 + random.Random(100 * A + B).random() / 9


def tune(n, addend=1, **options):
    function = kd.Function(lambda x, A, B: x + addend - addend + 1, name="f", params=PARAMS)
    problem = kd.Problem(
        "p",
        axes={"n": [n]},
        args=lambda n: {"x": kd.In([1.0] * n), "y": kd.Out(n, "f8")},
        reference=lambda x: x + 1,
        metrics={"cost": cost},
        kernels=[function],
    )
    return kd.tune(problem, "cpu", timing=kd.Timing(runs=1, warmup=0), **{"objective": "cost", **options})


def path_of(results):
    return [trial.config for trial in sorted(results.trials, key=lambda trial: trial.order)]


def test_the_store_guides_other_cases_and_versions_and_a_repeated_run_keeps_its_path():
    first = tune(1, budget=64)
    later = tune(2, addend=2, budget=8, seed=1)
    assert later.best[0].config == first.best[0].config
    assert not any(trial.reused for trial in later.trials)
    assert path_of(tune(1, budget=64)) == path_of(first)
    assert path_of(tune(3, budget=8, seed=1, fresh=True)) == path_of(tune(3, budget=8, seed=1, store=False))
    stopped = tune(4)
    assert len(stopped.trials) < 40
    assert "of 600 configs, as more were unlikely to gain 1%" in " ".join(stopped.notes)


def test_a_file_guides_tune_and_replay(tmp_path, capfd):
    rows = sorted((cost(*pair), *pair) for pair in itertools.product(*PARAMS.values()))
    (path := tmp_path / "space.csv").write_text("A,B,time_ms\n" + "".join(f"{a},{b},{ms}\n" for ms, a, b in rows))
    assert path_of(tune(1, objective=None, budget=4, priors=path))[0] == {"A": rows[0][1], "B": rows[0][2]}
    done = cli_here(capfd, "replay", path, "--prior", path, "--budget", "1", "--seeds", "2", cwd=tmp_path)
    assert "score      1.000" in done.stdout
    with pytest.raises(kd.Error, match="guides the default strategy to the least time"):
        tune(1, priors=[path])
    (other := tmp_path / "other.csv").write_text("C,time_ms\n1,2\n")
    with pytest.raises(
        kd.Error, match=r"other\.csv is no prior here: it has the parameters C, and this search has A, B"
    ):
        tune(1, objective=None, priors=[path, other])
    other.write_text("A,B,time_ms\n99,1,2\n")
    with pytest.raises(kd.Error, match="none of the configs that worked in it has values that this search can try"):
        tune(1, objective=None, priors=[other])


def test_a_short_search_leaves_a_longer_one_as_the_prior():
    best = tune(1, budget=64).best[0].config
    tune(1, budget=2)
    assert tune(1, addend=2, budget=6).best[0].config == best


def test_the_least_budget_in_seconds_still_tries_a_config():
    assert tune(1, budget_s=1e-9).trials
