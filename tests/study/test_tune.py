"""Searching, pruning, finals and benchmarks."""

import gc
import json
import os
import time
from contextlib import closing

import numpy as np
import pytest
from kit import LAUNCH, QUICK, TWICE, by, kernel, statuses, tune, twice, twice_kernel, twice_problem

import kerndyno as kd
from kerndyno.backends.cpu.compiler import SystemCompiler
from kerndyno.execute.compiling import CompilePool
from kerndyno.storage.store import Store

SPIN = f"spin(US); {TWICE}"


@pytest.mark.alone
@pytest.mark.worker
def test_the_fastest_wins_and_the_slow_are_pruned(device):
    results = tune(twice(device, SPIN, params={"US": [300, 200, 5000, 450]}))
    trials = by(results, "US")
    assert results.best == [trials[200]]
    assert (trials[5000].status, trials[5000].stop_reason, trials[450].status) == ("pruned", "pruned", "ok")
    assert 1 <= len(trials[5000].samples_s) <= 2
    assert trials[200].finalist
    assert trials[200].median_s == pytest.approx(200e-6, rel=0.1)
    assert {"kernel": "k", "config": {"US": 450}} not in trials[200].tied_with


@pytest.mark.parametrize("order", [range(8), range(7, -1, -1)])
@pytest.mark.alone
@pytest.mark.worker
def test_eight_configs_of_equal_speed_tie(device, order):
    results = kd.tune(twice(device, f"spin(100); id = ID; {TWICE}", "STATE volatile int id;", params={"ID": order}))
    assert all(trial.same_as is None for trial in results.trials)
    assert len(results.best[0].tied_with) == 7


def test_configs_with_the_same_binary_and_launch_are_measured_once(device):
    results = tune(twice(device, SPIN, params={"US": [100, 1000], "UNUSED": [1, 2, 3]}))
    best = results.best[0]
    assert best.config == {"US": 100, "UNUSED": 1}
    assert [tie["config"]["UNUSED"] for tie in best.tied_with] == [2, 3]
    assert sum(trial.same_as is None for trial in results.trials) == 2
    assert all(trial.samples_s == best.samples_s for trial in results.trials if trial.same_as == best.config)


def test_kernels_compete_but_a_baseline_never_wins_or_prunes():
    speeds = {"slow": 400, "fast": 200, "library": 20}
    kernels = [twice_kernel("cpu", f"spin({us}); {TWICE}", name=k, baseline=k == "library") for k, us in speeds.items()]
    results = tune(twice_problem(kernels))
    assert [(trial.kernel, trial.status) for trial in results.trials] == [
        ("fast", "ok"),
        ("slow", "ok"),
        ("library", "ok"),
    ]
    assert [trial.kernel for trial in results.best] == ["fast"]


def test_a_budget_is_shared_among_kernels_and_noted():
    kernels = [twice_kernel("cpu", name="wide", params={"A": range(40)}), twice_kernel("cpu", name="one")]
    results = tune(twice_problem(kernels), budget=6)
    assert sorted(trial.kernel for trial in results.trials) == ["one"] + ["wide"] * 5
    assert "tried 6 of 41 configs" in results.notes[0]


def test_a_budget_in_seconds_ends_a_huge_search():
    results = tune(twice("cpu", params={name: range(1000) for name in "ABCD"}), budget_s=1)
    assert 1 <= len(results.trials) < 500
    assert results.best


def test_a_case_starts_from_its_neighbours_winner():
    problem = twice_problem([twice_kernel("cpu", SPIN, params={"US": range(100, 5000, 50)})], axes={"n": [100, 200]})
    small, large = tune(problem, budget=3, strategy="random").groups()
    assert small[0].config in [trial.config for trial in large]


def test_a_rule_as_a_closure_or_a_string_filters_alike():
    limit, params = 4, {"A": [1, 2, 3], "B": [1, 2]}
    expected = {(a, b) for a in params["A"] for b in params["B"] if a * b <= limit}
    for where in (
        lambda A, B: limit >= A * B,
        "A * B <= 4",
        lambda **values: values["A"] * values["B"] <= limit,
        "AREA <= 4",
    ):
        results = tune(twice("cpu", params=params, where=where, derived={"AREA": "A * B"}))
        assert {tuple(trial.config.values()) for trial in results.trials} == expected


@pytest.mark.parametrize("where", ["BLOK > 1", lambda BLOK: BLOK > 1])
def test_a_misspelt_name_is_reported_before_anything_runs(where):
    seen = []
    with pytest.raises(kd.Error, match=r"'BLOK'.*Did you mean 'BLOCK'"):
        tune(twice("cpu", params={"BLOCK": [1, 2]}, where=where), progress=lambda *event: seen.append(event))
    assert not seen


@pytest.mark.alone
def test_steps_and_scratch_make_one_run(device):
    source = """
    KERNEL first(const float* x, float* middle, int n) { spin(100); FOR(i, n) middle[i] += x[i]; }
    KERNEL second(const float* middle, float* y, int n, float scale) { spin(100); FOR(i, n) y[i] = scale * middle[i]; }
    """
    steps = [
        kd.Step("first", LAUNCH, ["x", "middle", "n"]),
        kd.Step("second", LAUNCH, ["middle", "y", "n", np.float32(2)]),
    ]
    made = kernel(
        device,
        source,
        params={"ZERO": [True, False]},
        scratch=lambda n, ZERO: {"middle": kd.Scratch(n, "float32", zero=ZERO)},
        launch=steps,
    )
    results = tune(twice_problem([made]))
    assert statuses(results, "ZERO") == {True: "ok", False: "wrong"}
    assert 200e-6 <= results.best[0].busy_s <= results.best[0].median_s < 240e-6


def test_constants_and_argument_order(device):
    source = "KERNEL k(ACC* y, const elem_t* x) { FOR(i, N) y[i] = T * x[i]; }"
    made = kernel(device, source, params={"T": [2]}, constants=lambda n: {"N": n, "ACC": np.float32}, args=["y", "x"])
    results = tune(twice_problem([made], axes={"n": [7, 300], "dtype": [np.float32]}))
    assert [(trial.status, trial.case["dtype"]) for trial in results.trials] == [("ok", "float32")] * 2


def test_a_type_without_arithmetic_is_unsupported_but_can_be_copied():
    def problem(expression):
        return kd.Problem(
            "narrow",
            axes={"dtype": ["float8_e4m3fn"]},
            args=lambda dtype: {"x": kd.In(np.ones(4, dtype)), "y": kd.Out(4, dtype)},
            reference=lambda x: x,
            kernels=[kernel("cpu", f"KERNEL k(const elem_t* x, elem_t* y) {{ FOR(i, 4) y[i] = {expression}; }}")],
        )

    results = [tune(problem(expression)) for expression in ("x[i]", "x[i] * 1", "x[i] * undeclared")]
    assert [(r.trials[0].status, r.complete) for r in results] == [
        ("ok", True),
        ("unsupported", True),
        ("compile_error", False),
    ]


def test_bench_takes_the_default_then_the_tuned_config_then_the_given_one():
    problem = twice("cpu", SPIN, params={"US": [900, 100, 500]}, default={"US": 500})

    def used(problem, **options):
        (trial,) = kd.bench(problem, timing=QUICK, **options).trials
        assert not trial.reused
        return trial.config["US"]

    assert used(problem) == 500
    tune(problem)
    assert (used(problem), used(problem.with_axes(n=["2K"])), used(problem, store=False)) == (100, 100, 500)
    assert used(problem, config={"US": 7}) == 7
    with pytest.raises(kd.Error, match="No kernel"):
        used(problem, config={"USE": 7})


@pytest.mark.worker
def test_fixed_runs_give_that_many_samples_in_a_tuning_run():
    results = kd.tune(
        twice("cpu", SPIN, params={"US": [100, 110]}),
        timeout_s=1e9,
        timing=kd.Timing(warmup=1, runs=7, statistic="min"),
    )
    assert [(len(trial.samples_s), trial.stop_reason) for trial in results.trials] == [(7, "runs")] * 2
    assert results.best[0].time_s == min(results.best[0].samples_s)


@pytest.mark.alone
@pytest.mark.ceilings
def test_rates_follow_the_statistic_and_missing_figures_are_null(device, tmp_path):
    problem = twice_problem([twice_kernel(device, f"spin(50); {TWICE}")], bytes=lambda x, y: x.nbytes + y.nbytes)
    results = kd.bench(problem, timing=kd.Timing(statistic="min", max_s=0.01))
    results.save(tmp_path / "r.json")
    document = json.loads((tmp_path / "r.json").read_text())
    (trial,) = document["trials"]
    assert trial["gb_per_s"] == pytest.approx(8000 / trial["min_s"] / 1e9)
    assert trial["gflop_per_s"] is None
    assert 0 < trial["bandwidth_share"] < 1
    assert trial["min_s"] <= trial["median_s"] <= trial["p95_s"] <= trial["p99_s"] <= max(trial["samples_s"])
    assert trial["wall_s"] > trial["min_s"]
    assert (document["format"], document["best"]) == (1, [trial])
    assert kd.Results.load(tmp_path / "r.json") == results


@pytest.mark.alone
@pytest.mark.worker
@pytest.mark.ceilings
def test_a_kernel_that_beats_the_memory_is_flagged_as_served_from_cache(device):
    # One core's stores alone may be no faster than the memory, so it loads twice as much.
    n, source = 2**11, "KERNEL k(float* a, float* b, float* y, int n) { FOR(i, n) y[i] = a[i] + b[i]; }"
    launch, inputs = LAUNCH, {name: kd.In(np.full(n, 0.5, "float32")) for name in "ab"}
    if device == "cuda":
        # 16 MiB, filled eight times over so that starting the kernel counts for little.
        n, launch, inputs = 2**22, kd.Launch((2**12, 8), 256), {}
        source = "KERNEL k(float4* y, int n) { y[blockIdx.x * 256 + threadIdx.x] = make_float4(1, 1, 1, 1); }"
    problem = kd.Problem(
        "fill",
        args={**inputs, "y": kd.Out(n, "float32"), "n": np.int32(n)},
        reference=lambda: np.ones(n),
        bytes=lambda y: y.nbytes * (launch.grid[1] + len(inputs)),
        kernels=[kernel(device, source, launch=launch)],
    )
    (trial,) = kd.bench(problem).trials
    assert trial.bandwidth_share < 1.25
    assert trial.served_from_cache
    assert "Served from cache" in trial.warnings[0]


@pytest.mark.worker
def test_a_run_leaves_no_file_handle_or_temporary_file(cache_dir):
    problem = twice("cpu", f"if (V) __builtin_trap(); {TWICE}", params={"V": [0, 1]})
    tune(problem, store=False)
    handles = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    gc.disable()  # a case's memory must not wait for a collection
    try:
        tune(problem, store=False)
        assert len(os.listdir("/proc/self/fd")) <= handles  # noqa: PTH208
    finally:
        gc.enable()
    assert not list((cache_dir / "tmp").iterdir())


@pytest.mark.parametrize("shares_cores", [True, False])
def test_compiling_runs_ahead_but_never_beside_timing_on_the_same_cores(shares_cores):
    pool, building, overlapped = CompilePool(SystemCompiler(), shares_cores, Store(False)), set(), False

    def build(plan):
        building.add(plan)
        time.sleep(0.003)
        building.remove(plan)
        return -plan

    pool.build, built = build, []
    with closing(pool):
        for pair in pool.build_all(range(150), lambda done, total: None):
            built.append(pair)
            overlapped |= bool(building)
    assert built == [(plan, -plan) for plan in range(150)]
    assert overlapped != shares_cores


def test_source_text_may_start_with_a_byte_order_mark():
    source = "\ufeffvoid k(float* x, float* y, int n) { for (int i = 0; i < n; i++) y[i] = 2 * x[i]; }"
    assert tune(twice_problem([kd.Kernel(source=source, language="c", entry="k")])).complete
    assert kd.device("cpu").compile(source, "k").name == "k"
