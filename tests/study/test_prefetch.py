"""Cases are made ahead, and kept between their uses, where that disturbs no timing."""

import threading
import weakref
from concurrent.futures import wait
from types import SimpleNamespace

import pytest

from kerndyno.backends import host
from kerndyno.study.prefetch import Prefetcher, WithFreshInputs

MIB = 2**20


class Data:
    def __init__(self, case, seed):
        self.case, self.seed, self.layout = case, seed, SimpleNamespace(nbytes=case["n"])
        self.was_ahead = threading.current_thread() is not threading.main_thread()


@pytest.fixture
def prefetcher(monkeypatch):
    """It has room to keep 64 MiB. `made` lists the size and the seed of each case that it made."""
    monkeypatch.setattr(host, "cores", lambda: 8)
    monkeypatch.setattr(host, "memory_bytes", lambda: 1024 * MIB)
    opened = []

    def make(is_host=False, has_measured=True):
        def make_case(problem, case, seed):
            cases.made.append((case["n"], seed))
            return Data(case, seed)

        primary = SimpleNamespace(is_here=True, make_case=make_case)
        pool = SimpleNamespace(device=SimpleNamespace(is_host=is_host), primary=primary, has_measured=has_measured)
        pool.on_primary = lambda task: task(primary)
        opened.append(cases := Prefetcher(SimpleNamespace(axes={"n": []}, arrays="numpy", data_seed=0), pool))
        cases.made = []
        return cases

    yield make
    for cases in opened:
        cases.close()


@pytest.mark.parametrize(("is_host", "recurring", "times"), [(False, True, 1), (False, False, 2), (True, True, 2)])
def test_a_large_case_that_recurs_is_made_once(prefetcher, is_host, recurring, times):
    cases, both = prefetcher(is_host), [{"n": 8 * MIB}, {"n": 9 * MIB}]
    for _ in range(2):
        cases.expect(both, recurring)
        assert [cases.get(case).case for case in both] == both
    assert cases.made.count((8 * MIB, 0)) == times


def test_what_is_kept_fits_its_room_and_is_freed_at_the_end(prefetcher):
    cases = prefetcher()
    cases.expect([], recurring=True)
    held = [weakref.ref(cases.get({"n": size * MIB})) for size in (30, 31, 32, 1)]
    cases.get({"n": 31 * MIB})
    cases.get({"n": 30 * MIB})
    assert [size // MIB for size, _ in cases.made] == [30, 31, 32, 1, 30]
    cases.close()
    assert not any(data() for data in held)


def test_what_is_kept_is_freed_once_no_case_recurs(prefetcher):
    cases = prefetcher()
    cases.expect([], recurring=True)
    held = weakref.ref(cases.get({"n": 30 * MIB}))
    cases.get({"n": 1})
    assert held()
    cases.expect([])
    cases._threads.shutdown()
    assert not held()


@pytest.mark.parametrize("has_measured", [True, False])
def test_fresh_inputs_are_made_ahead_once_a_run_measures_and_never_given_twice(prefetcher, has_measured):
    cases = prefetcher(has_measured=has_measured)
    cases.expect([{"n": 1}, WithFreshInputs(n=2), WithFreshInputs(n=2)])
    cases.get({"n": 1})
    fresh = [cases.fresh(cases.get({"n": 2}).case) for _ in range(3)]
    assert [data.was_ahead for data in fresh] == [has_measured, has_measured, False]
    assert len({0, *(data.seed for data in fresh)}) == 4


def test_small_cases_do_not_hold_up_a_large_one(prefetcher):
    cases, large = prefetcher(), {"n": 8 * MIB}
    cases.expect([*({"n": n} for n in range(1, 40)), large])
    for n in range(1, 20):
        cases.get({"n": n})
        wait(future for futures in cases._usual.started.values() for future in futures)
    assert (8 * MIB, 0) in cases.made


def test_fresh_inputs_that_no_winner_took_go_with_their_case(prefetcher):
    cases = prefetcher()
    for n in range(1, 20):
        cases.start_fresh(cases.get({"n": n}).case)
    assert len(cases._fresh.started) == 1
