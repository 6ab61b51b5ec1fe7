"""Kernels that look right at a glance, and cases that could not tell."""

import re

import numpy as np
import pytest
from kit import TWICE, by, kernel, statuses, tune, twice, twice_kernel, twice_problem

import kerndyno as kd

pytestmark = pytest.mark.in_process


def update(kernels, weights=lambda rng: rng.standard_normal(4000), rate=1e-5, dtype="float32", **tolerance):
    dtype = kd.Out(1, dtype).dtype
    return kd.Problem(
        "update",
        args=lambda rng: {
            "w": kd.InOut(weights(rng).astype(dtype), **tolerance),
            "g": kd.In(rng.standard_normal(4000).astype(dtype)),
        },
        reference=lambda w, g: w.astype(float) - rate * g.astype(float),
        kernels=kernels,
    )


def test_a_small_update_in_place_is_judged_by_its_change(device):
    source = "KERNEL k(float* w, const float* g) { FOR(i, 1000 * QUARTERS) w[i] -= RATE * g[i]; }"
    params = {"QUARTERS": [0, 3, 4], "RATE": ["1e-5f", "1.1e-5f"]}
    results = tune(update([kernel(device, source, params=params)]))
    assert [t.config for t in results.trials if t.status != "wrong"] == [{"QUARTERS": 4, "RATE": "1e-5f"}]
    assert "left all of w as it was" in by(results, "QUARTERS")[0].message


@pytest.mark.parametrize(
    "options",
    [{"rtol": 0.1}, {"atol": 1}, {"dtype": "bfloat16", "rate": 2e-3, "weights": lambda rng: rng.random(4000) + 1}],
)
def test_an_untouched_buffer_is_wrong_whatever_the_tolerance(options):
    def step(w, g, WORKS):
        if WORKS:
            w[:] = w.astype("f4") - options.get("rate", 1e-5) * g.astype("f4")

    assert statuses(tune(update([kd.Function(step, params={"WORKS": [0, 1]})], **options)), "WORKS") == {
        0: "wrong",
        1: "ok",
    }


def test_a_small_update_into_another_buffer_is_judged_by_its_change_too():
    def args(rng):
        w, g = rng.random((2, 4000), np.float32) + 1
        return {"w": kd.In(w), "g": kd.In(g), "new": kd.Out(4000, "float32")}

    step = kd.Function(lambda w, g, RATE: w - np.float32(RATE) * g, params={"RATE": [0, 1e-5, 2e-5]})
    problem = kd.Problem("update", args=args, reference=lambda w, g: w - 1e-5 * g.astype(float), kernels=[step])
    assert statuses(tune(problem), "RATE") == {0: "wrong", 1e-5: "ok", 2e-5: "wrong"}


def test_an_update_that_is_lost_to_rounding_is_refused():
    with pytest.raises(kd.Error, match="leaves 'w' unchanged, so an empty kernel would be right"):
        tune(update([kd.Function(lambda w: None)], lambda rng: rng.random(4000) + 1, dtype="float16"))


def test_small_values_are_checked_beside_large_ones(device):
    source = "KERNEL k(const float* x, float* y) { FOR(i, 4000) y[i] = expf(x[i]) * (x[i] < -11 ? TAIL : 1); }"
    problem = kd.Problem(
        "exp",
        args=lambda rng: {"x": kd.In(rng.uniform(-20, 20, 4000).astype("f4")), "y": kd.Out(4000, "float32")},
        reference=lambda x: np.exp(x),
        kernels=[kernel(device, source, params={"TAIL": [1, 0, -1, 1.01]})],
    )
    assert statuses(tune(problem), "TAIL") == {1: "ok", 0: "wrong", -1: "wrong", 1.01: "wrong"}


def test_the_reference_is_called_again_only_for_a_kernel_that_needs_it():
    calls = []
    tune(twice_problem([twice_kernel("cpu")], reference=lambda x: calls.append(1) or 2 * x))
    assert len(calls) == 2  # the usual inputs, and fresh ones


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x.astype("f4") * 1e5, "overflows float16 in 100 of 100"),
        (lambda x: x.astype("f4") * 6e4, r"overflows float16 in [89]\d of 100"),
        (lambda x: np.exp(10 * x), r"overflows float16 in [89]\d of 100"),
        (lambda x: np.exp(20 * x), "infinite or NaN everywhere"),
        (lambda x: np.sqrt(-x), "infinite or NaN everywhere"),
        (lambda x: x.astype("f4") * 1e-9, "underflows float16 everywhere"),
    ],
)
def test_a_reference_out_of_its_types_range_is_refused(reference, words):
    problem = kd.Problem(
        "range",
        args=lambda rng: {"x": kd.In((rng.random(100) + 1).astype("f2")), "y": kd.Out(100, "float16")},
        reference=reference,
        kernels=[kd.Function(lambda y: y.fill(np.inf))],
    )
    with pytest.raises(kd.Error, match=words), np.errstate(all="ignore"):
        tune(problem)


def test_the_cases_beside_a_refused_one_go_on():
    problem = kd.Problem(
        "range",
        axes={"dtype": ["float16", "float32"]},
        args=lambda rng, dtype: {"x": kd.In((rng.random(100) + 1).astype(dtype)), "y": kd.Out(100, dtype)},
        reference=lambda x: x.astype(float) * 1e5,
        kernels=[kd.Function(lambda x: x * 1e5)],
    )
    results = tune(problem)
    assert [trial.status for trial in results.trials] == ["invalid", "ok"]
    assert "overflows float16" in results.trials[0].message
    assert not results.complete


def test_a_mask_of_infinities_is_no_overflow():
    problem = twice_problem(
        [twice_kernel("cpu", "FOR(i, n) y[i] = i < 10 ? x[i] : -INFINITY;")],
        reference=lambda x: np.where(np.arange(1000) < 10, x, -np.inf),
    )
    assert [trial.status for trial in tune(problem).trials] == ["ok"]


@pytest.mark.parametrize("fails", ["calls % 50 == 37", "(calls * 2654435761u >> 12) % 47 == 5"])
def test_a_kernel_that_is_rarely_wrong_never_wins(device, fails, all_repeats):
    body = f"if (!FAST) spin(300); {TWICE} ONCE {{ calls++; if (FAST && {fails}) y[500] = FAST; }}"
    problem = twice(device, body, "STATE unsigned calls;", params={"FAST": [1, 9, 0]})
    results = tune(problem, timing=kd.Timing(runs=3, warmup=0))
    assert statuses(results, "FAST") == {1: "wrong", 9: "wrong", 0: "ok"}
    assert results.best[0].config == {"FAST": 0}


def test_a_read_past_the_end_shows_whether_it_has_no_weight_or_joins_a_maximum(device):
    reads = {"ZERO * x[i + 1]": "x", "ZERO * x[i - 1]": "x", "ZERO * y[n]": "y", "fmaxf(x[i + 1], 2) - 2": "", "0": ""}
    body = "const float ZERO = n < 0; FOR(i, n) y[i] = 2 * x[i] + (READ);"
    results = tune(twice(device, body, params={"READ": list(reads)}))
    assert statuses(results, "READ") == {**dict.fromkeys(reads, "wrong"), "0": "ok"}
    for read, name in reads.items():
        assert (f"It reads outside {name}" in by(results, "READ")[read].message) == bool(name)


def test_a_read_past_the_end_that_joins_a_minimum_never_wins(device):
    body = "FOR(i, n) y[i] = 2 * x[i] + fminf(x[i + PAST], 1) - 1; if (!PAST) spin(300);"
    assert statuses(tune(twice(device, body, params={"PAST": [1, 0]})), "PAST") == {1: "wrong", 0: "ok"}


def test_a_message_gives_the_worst_error_and_a_tolerance_that_passes(device):
    kernels = [twice_kernel(device, TWICE + "ONCE { y[3] += 0.01f; y[700] -= 0.5f; }")]
    (trial,) = tune(twice_problem(kernels)).trials
    assert "2 of 1,000 values. First, y[3] is" in trial.message
    assert "The worst, y[700], is off by 0.5." in trial.message
    rtol = float(re.search(r"pass with rtol=(\S+) or atol=0\.51\.", trial.message)[1])

    def args(n, rng):
        return {"x": kd.In(rng.random(n, np.float32) + 1), "y": kd.Out(n, "float32", rtol=rtol), "n": np.int32(n)}

    assert [trial.status for trial in tune(twice_problem(kernels, args=args)).trials] == ["ok"]


def test_a_huge_output_is_not_searched_for_its_worst_error(monkeypatch):
    monkeypatch.setattr("kerndyno.measuring.guarded._MOST_DESCRIBED", 999)
    (trial,) = tune(twice("cpu", TWICE + "y[3] = 7; y[700] = 9;")).trials
    assert re.fullmatch(r"y is wrong in 2 of 1,000 values\. First, y\[3\] is 7\.0, expected [\d.]+\.", trial.message)


def test_a_check_that_gives_an_array_says_how_many_fail_and_where():
    kernels = [twice_kernel("cpu", TWICE + "y[123] = y[456] = 0;")]
    (trial,) = tune(twice_problem(kernels, reference=None, check=lambda x, y: (y == 2 * x).reshape(10, 100))).trials
    assert "False for 2 of 1,000 values, first at [1, 23]" in trial.message


def test_a_rarely_wrong_winner_with_threads_is_searched_for_races(all_repeats):
    team = "\n#pragma omp parallel num_threads(2)\n{ }\n"
    body = f"if (!FAST) spin(300); {TWICE} {team} if (++calls % 50 == 37 && FAST) y[500] = 0;"
    problem = twice("cpu", body, "STATE unsigned calls;", params={"FAST": [1, 0]})
    assert statuses(tune(problem, timing=kd.Timing(runs=3, warmup=0)), "FAST") == {1: "wrong", 0: "ok"}
