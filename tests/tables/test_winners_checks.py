"""A table's searches check nothing hard, so what it ships or leaves for `bench` must pass a winner's checks later."""

from dataclasses import replace

import pytest
from kit import QUICK, TWICE, small_table, twice
from table_kit import kernel_at, make

import kerndyno as kd


def test_a_choice_is_checked_at_the_largest_searched_size_that_it_serves(model_tuner):
    class RarelyWrong(model_tuner):
        def vet(self, case, choices, thoroughly=False):
            trials = super().vet(case, choices, thoroughly)
            is_caught = thoroughly and case["n"] >= 2**22
            return [replace(t, status="wrong") if is_caught and t.kernel == "racy" else t for t in trials]

    def cost(kernel, n):
        return 2 if kernel == "sound" else 1 if n < 2**24 else 3

    table = make(RarelyWrong({"racy": {}, "sound": {}}, {"n": [2**5, 2**26]}, cost))
    assert kernel_at(table, n=2**23) == "sound"


@pytest.mark.worker
def test_bench_gets_the_choice_of_a_table_and_not_the_leader_of_its_search(tmp_path, all_repeats):
    body = f"STATE int calls; spin(US); {TWICE} if (US == 100 && ++calls == 300) y[0] = 0;"
    problem = twice("cpu", body, params={"US": [1200, 400, 100]}).with_axes(n=[1000, 1004])
    store = tmp_path / "store.db"
    assert small_table(problem, "cpu", store=store, sanitize=False).lookup(n=1000).config == {"US": 400}
    assert [trial.config for trial in kd.bench(problem, "cpu", store=store, timing=QUICK).trials] == [{"US": 400}] * 2
