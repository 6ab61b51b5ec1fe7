import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerndyno.measuring.statistics import _ranks_to_skip, is_tie, median, median_interval, noise
from kerndyno.measuring.tolerance import find_mismatches, tolerance
from kerndyno.spec import dtypes

seeded = settings(derandomize=True, max_examples=60, database=None, deadline=None)
times = st.lists(st.floats(1e-9, 10), min_size=6, max_size=60)


@seeded
@given(times, st.floats(1e-3, 1e3))
def test_the_interval_ignores_order_and_units(samples, scale):
    assert median(samples) == pytest.approx(np.median(samples))
    assert median_interval([scale * s for s in reversed(samples)]) == pytest.approx(
        median_interval(samples), rel=1e-6, abs=1e-9
    )


@pytest.mark.parametrize("count", [6, 9, 20, 100, 501, 1500])
def test_the_interval_covers_the_true_median(count):
    ordered, skip = np.sort(np.random.default_rng(0).random((2000, count))), _ranks_to_skip(count)
    covered = np.mean((ordered[:, skip] <= 0.5) & (ordered[:, -1 - skip] >= 0.5))
    assert 0.94 <= covered <= 0.985


def test_five_samples_have_no_interval():
    assert median_interval([1, 2, 3, 4, 5]) is None


@pytest.mark.parametrize(("candidates", "rounds"), [(2, 6), (8, 6), (12, 20), (2, 3)])
@pytest.mark.parametrize("draw", ["standard_normal", "standard_exponential"])
def test_identical_code_ties_and_a_real_difference_does_not(candidates, rounds, draw):
    rng, split, merged = np.random.default_rng(1), 0, 0
    for _ in range(300):
        times = np.exp(0.05 * getattr(rng, draw)((candidates, rounds)))
        medians, measured = np.median(times, axis=1), noise(times)
        split += not is_tie(medians.max(), medians.min(), measured)
        merged += is_tie((1.3 if rounds > 3 else 2) * medians[0], medians[1], measured)
    assert split <= 9
    assert merged <= 3


@seeded
@given(st.integers(-30, 15), st.integers(0, 99))
def test_the_default_tolerance_follows_the_scale(exponent, seed):
    expected = (np.random.default_rng(seed).standard_normal(200) * 10.0**exponent).astype(np.float32)
    limits = tolerance(expected, None, None)
    assert find_mismatches(expected + np.float32(3e-6 * 10.0**exponent), expected, *limits).count == 0
    assert find_mismatches(expected * np.float32(1.01), expected, *limits).count > 190


def test_a_mask_does_not_loosen_the_tolerance():
    expected = np.float32([-1e30] * 90 + [1] * 10)
    actual = np.where(expected == 1, np.float32(1.01), expected)
    assert find_mismatches(actual, expected, *tolerance(expected, None, None)).count == 10


def test_integers_are_exact_at_any_size():
    expected = np.int64([2**62, 5])
    found = find_mismatches(expected + np.int64([1, 0]), expected, *tolerance(expected, None, None))
    assert (found.count, found.first) == (1, 0)


@seeded
@given(st.lists(st.integers(-8, 7), max_size=9))
def test_packing_round_trips(values):
    array = np.array(values).astype(dtypes.resolve("int4"))
    raw = dtypes.to_bytes(array)
    assert raw.size == dtypes.stored_bytes(array.shape, array.dtype)
    assert dtypes.from_bytes(raw, array.shape, array.dtype).astype(int).tolist() == values
