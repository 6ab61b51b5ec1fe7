"""What a report says, read from its Markdown form."""

import itertools
import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import ROOT

import kerndyno as kd
from kerndyno.display import terminal

TABLE = ROOT / "tests" / "formats" / "table-1.json"


def headline(text):
    return re.search(r"^# (.*)", text, re.MULTILINE)[1]


def sections(text):
    return re.findall(r"^## (.*)", text, re.MULTILINE)


def test_one_trial_gets_its_time_and_no_empty_section(trial, written):
    text = written([trial(2e-3)])
    assert headline(text) == "k.c takes 2.000 ms"
    assert sections(text) == []


def test_the_winner_is_set_against_the_next_kernel_and_the_baseline(trial, written):
    text = written([trial(3e-3, "slow.c"), trial(1e-3, "fast.c", {"A": 2}), trial(5e-4, "vendor", baseline=True)])
    assert headline(text) == "fast.c A=2 wins, 3.00x as fast as slow.c"
    assert "2.00x as slow as the baseline vendor" in text


def test_a_lead_within_the_noise_is_no_win(trial, written):
    best = trial(1e-3, "a.c", noise=0.2, tied_with=[{"kernel": "b.c", "config": {}}])
    text = written([best, trial(1.1e-3, "b.c", noise=0.2)])
    assert headline(text) == "a.c is 1.10x as fast as b.c (within the noise)"
    assert "2 configs are within the noise of identical code, 20.0%" in text


def test_neither_a_wrong_trial_nor_the_same_binary_is_a_rival(trial, written):
    trials = [trial(1e-3, config={"A": 1}), trial(1e-3, config={"A": 2}, same_as={"A": 1})]
    trials += [trial(2e-3, config={"A": 3}), trial(1e-9, "cheat.c", status="wrong")]
    assert headline(written(trials)) == "k.c A=1 wins, 2.00x as fast as the runner-up"


def test_the_runner_up_is_the_fastest_rival_even_if_it_was_pruned(trial, written):
    trials = [trial(1e-3, config={"A": 1}), trial(5e-3, config={"A": 2})]
    text = written([*trials, trial(3e-3, config={"A": 3}, status="pruned", finalist=False)])
    assert headline(text) == "k.c A=1 wins, 3.00x as fast as the runner-up"
    assert re.findall(r"^\| A=(\d)", text, re.MULTILINE) == ["1", "3", "2"]
    drifted = written([*trials, trial(0.9e-3, config={"A": 3}, finalist=False)])
    assert headline(drifted) == "k.c A=1 is no faster than the runner-up (timed outside the finals)"


def test_each_rival_device_has_its_own_ratio_and_each_winner_its_baseline(trial, written):
    times = {("a", "cuda:0"): 1, ("a", "cpu"): 32, ("b", "cuda:0"): 1, ("b", "cpu"): 8, ("b", "wgpu:0"): 1.1}
    trials = [trial(ms * 1e-3, problem=problem, device=device) for (problem, device), ms in times.items()]
    text = written([*trials, trial(3e-3, "torch", problem="a", device="cuda:0", baseline=True)])
    assert headline(text).endswith("on average 1.10x as fast as wgpu:0 and 16.0x as fast as cpu")
    assert "| cuda:0 | k.c | 1.000 ms | 1.00x | 300% |" in text
    assert text.count("32.0x") == 1


def test_an_unknown_bound_comes_with_its_remedy(trial, written):
    assert "Give the problem flops=." in written([trial(bandwidth_share=0.2)])
    shares = [{"bandwidth_share": 0.9}, {"bandwidth_share": 0.2}, {}]
    text = written([trial(problem=str(number), **own) for number, own in enumerate(shares)])
    verdicts = re.findall(r"^\| \d .*\| (.*) \|$", text, re.MULTILINE)
    assert verdicts == ["memory", "needs flops=", "needs bytes= and flops="]


def test_a_sweep_of_one_kernel_says_whether_one_config_will_do(trial, written):
    def sweep(bests):
        cases = [(n, a, 1e-3 if a == best else 3e-3) for n, best in enumerate(bests, 1) for a in (1, 2)]
        return headline(written([trial(time_s, config={"A": a}, case={"n": n}) for n, a, time_s in cases]))

    assert sweep([1, 1]).startswith("k.c A=1 leads in all 2 cases, on average 3.00x as fast")
    assert sweep([1, 2]).startswith("The best config varies with the case, and is on average 3.00x as fast")


def test_with_no_winner_it_says_why(trial, written):
    assert headline(written([])) == "These results hold no trials"
    assert headline(written([trial(None, status="crashed")])) == "No valid config in 1 trial"
    assert headline(written([trial(None)])) == "No winner: nothing was timed"
    assert headline(written([trial(baseline=True)])) == "No winner: only baselines were timed"


def test_doubts_stand_beside_the_answer(trial, written):
    trials = [trial(case={"n": 1}, checked=False, warnings=["Throttled."]), trial(None, case={"n": 2}, status="wrong")]
    doubts = re.findall(
        r"^(?:> \*\*Warning:\*\* )?(.*) \((n=\d)\)\.", written(trials).partition("\n## ")[0], re.MULTILINE
    )
    assert doubts == [("Throttled", "n=1"), ("These results are unchecked", "n=1"), ("No valid config", "n=2")]


def test_devices_race_only_on_the_same_inputs(trial, written):
    trials = [trial(4e-3, problem="a"), trial(1e-3, problem="a", device="cuda:0")]
    trials += [trial(16e-3, problem="b"), trial(1e-3, problem="b", device="cuda:0")]
    trials += [trial(1e-3, problem="c", inputs="one"), trial(9e-3, problem="c", device="cuda:0", inputs="other")]
    text = written(trials)
    assert headline(text) == "cuda:0 wins 2 of 2 shared cases, on average 8.00x as fast as cpu"
    assert "9.00x" not in text


@pytest.mark.parametrize(
    ("memory", "arithmetic", "fields", "verdict"),
    [
        (0.9, 0.1, {}, "Bound by memory: it reaches 90% of the memory bandwidth"),
        (0.9, None, {}, "Bound by memory"),
        (0.1, 0.8, {}, "Bound by arithmetic: it computes at 80% of the float32 peak"),
        (0.2, 0.1, {}, "It is near no ceiling: .*kerndyno explain"),
        (0.9, 0.1, {"bandwidth_ceiling": "L2"}, "Bound by the cache: it reaches 90% of the L2 bandwidth"),
        (0.1, 0.7, {"flops_ceiling": "matrix float16"}, "Bound by arithmetic: .* 70% of the matrix float16 peak"),
        (0.2, None, {}, "unknown: it reaches 20% of the memory bandwidth, and its flops are not counted"),
        (None, 0.2, {}, "unknown: it computes at 20% of the float32 peak, and its bytes are not counted"),
        (None, None, {}, "unknown: the results count neither bytes nor flops"),
        (None, None, {"gb_per_s": 5.0}, "unknown: the results hold no measured ceiling"),
        (1.5, 0.1, {"served_from_cache": True}, "unknown: .*fits the cache"),
        (0.9, 0.1, {"cache": "warm", "gb_per_s": 1.0}, "unknown: .*fits the cache"),
        (0.9, 0.1, {"cache": "warm", "gb_per_s": 100.0}, "Bound by memory"),
        (0.9, 0.1, {"cache": "cold", "gb_per_s": 1.0}, "Bound by memory"),
        (5.0, 0.1, {}, "unknown: .*too fast to be true"),
        (0.1, 8.0, {}, "unknown: .*tensor cores"),
        (0.1, 0.45, {"case": {"dtype": "float64"}}, "unknown: .*may not be the ceiling for float64"),
        (0.01, 0.01, {"floor_s": 8e-4}, "Bound by the cost of a launch: an empty kernel takes 800.0 µs"),
    ],
)
def test_the_bound_is_only_what_the_figures_support(trial, written, memory, arithmetic, fields, verdict):
    measured = trial(1e-3, bandwidth_share=memory, flops_share=arithmetic, **fields)
    assert re.search(verdict, written(kd.Results([measured], {"devices": {"cpu": {"cache_bytes": 2**23}}})))


def test_the_roofline_stands_on_the_measured_ceilings(trial, written):
    rates = {"gb_per_s": 50.0, "bandwidth_share": 0.5, "gflop_per_s": 40.0}
    text = written([trial(**rates, flops_share=0.1), trial(**rates, flops_share=0.2, device="cuda:0")])
    ceilings = re.findall(r"### (\S+) .*\s+Measured ceilings: (\d+) GB/s .* (\d+) GFLOP/s .* meet at (\d+) ", text)
    assert ceilings == [("cpu", "100", "400", "4"), ("cuda:0", "100", "200", "2")]
    assert "Roofline" not in written([trial(**rates)])
    others = {"bandwidth_share": 0.1, "bandwidth_ceiling": "L2", "flops_ceiling": "matrix float16", "case": {"n": 2}}
    text = written([trial(**rates, flops_share=0.1), trial(**{**rates, **others}, flops_share=0.01)])
    assert "100 GB/s for memory, 500 GB/s for L2, 400 GFLOP/s for float32 and 4,000 GFLOP/s for matrix float16" in text


def sorts(trial):
    """Two lines that meet at n = 100."""
    costs = {"insertion.c": lambda n: n * n * 1e-9, "radix.c": lambda n: n * 1e-7}
    made = [trial(cost(n), name, case={"n": n}, problem="sort") for name, cost in costs.items() for n in (8, 64, 512)]
    return [replace(one, device_model="AMD EPYC") for one in made]


def test_a_crossover_is_placed_where_the_lines_meet(trial, written):
    text = written(sorts(trial))
    assert headline(text) == (
        "insertion.c wins up to n=64 (by at most 12.5x), and radix.c from n=512 (by at most 5.12x)"
    )
    assert "radix.c overtakes insertion.c between n = 64 and 512; their lines cross near 100 " in text


def test_lines_that_only_jitter_have_no_crossover(trial, written):
    trials = [trial(1e-3, "a.c", case={"n": n}) for n in (1, 2, 3)]
    trials += [trial(time_s, "b.c", case={"n": n}) for n, time_s in ((1, 1.01e-3), (2, 0.99e-3), (3, 2e-3))]
    assert "overtakes" not in written(trials)


def test_devices_cross_too_and_shapes_go_by_their_product(trial, written):
    trials = [trial(n * n * 1e-9, case={"m": n, "k": n}) for n in (8, 256)]
    trials += [trial(1e-6, case={"m": n, "k": n}, device="gpu") for n in (8, 256)]
    assert (
        "gpu overtakes cpu between m \N{MULTIPLICATION SIGN} k = 64 and 64K; their lines cross near 1,000 "
        in written(trials)
    )


def test_a_table_adds_its_ranges(trial, written):
    assert r"| n \>= 84 | radix.c BITS=8 |" in written(sorts(trial), table=TABLE)
    with pytest.raises(kd.Error, match="table is for sort on AMD EPYC, and the results are for p on Model"):
        written([trial()], table=kd.Table.load(TABLE))


def test_parameters_rank_by_their_effect_and_not_by_their_number_of_values(trial, written):
    configs = [{"MANY": many, "TILE": tile, "FIXED": 1} for many, tile in itertools.product(range(20), (1, 2))]
    text = written([trial(1e-3 * config["TILE"], config=config) for config in configs]).partition("## Which")[2]
    assert re.findall(r"^\| ([A-Z]+) \| (\d+%)", text, re.MULTILINE) == [("TILE", "100%"), ("MANY", "0%")]
    assert "| 1 | 2 (+100%) |" in text


def test_progress_follows_the_order_tried(trial, written):
    times = [9, 8, 1.04, 7, 6, 1, 5, 4]
    trials = [trial(time * 1e-3, config={"A": order}, order=order) for order, time in enumerate(times)]
    assert "The winner was config 6 of 8. The search was within 5% of it from config 3 on." in written(trials[::-1])
    assert "Search progress" not in written([replace(one, order=None) for one in trials])


def test_failures_are_grouped_by_cause(trial, written):
    trials = [trial(None, config={"A": 9, "B": b}, status="wrong", message=f"y[{b}] is nan") for b in range(3)]
    text = written([trial(), *trials, trial(None, status="compile_error", message="error: no\n" * 500)])
    assert "4 of 5 trials gave no time" in text
    assert "3 wrong in k.c, all with A=9" in text
    assert text.count("error: no") == 40
    assert "The rest is in the JSON file" in text


@pytest.mark.parametrize("fields", [{"time_s": 0.0}, {"gb_per_s": -1.0}, {"samples_s": [-1.0, 1.0]}])
def test_an_impossible_figure_is_refused_by_its_trial(trial, written, fields):
    with pytest.raises(kd.Error, match=r"of k\.c, p on cpu, is .* no run can have measured"):
        written([trial(**fields)])


_FIGURE = st.none() | st.just(0.0) | st.floats(1e-9, 1e4)
_VALUES = st.sampled_from([0, 1, 2, 4096, -3, 0.5, "x", None, (1, 2), True])
_OBJECTIVES = st.sampled_from([[], [], ["e"], ["max:e"], ["e", "time_s"], ["time_s", "max:f", "e"]])
_TRIALS = st.fixed_dictionaries(
    {
        "time_s": st.none() | st.floats(1e-9, 1e3),
        "status": st.sampled_from(["ok", "ok", "ok", "pruned", "wrong", "unsupported"]),
        "case": st.dictionaries(st.sampled_from("nm"), st.sampled_from([1, 64]) | _VALUES),
        "config": st.dictionaries(st.sampled_from("AB"), _VALUES),
        "metrics": st.dictionaries(st.sampled_from("ef"), st.sampled_from([0.0, -1.0, 1e-9, 0.5, 3e4])),
        "order": st.none() | st.integers(0, 9),
        **dict.fromkeys(("kernel", "device"), st.sampled_from("aab")),
        **dict.fromkeys(("baseline", "finalist"), st.booleans()),
        **dict.fromkeys(("gb_per_s", "gflop_per_s", "items_per_s", "bandwidth_share", "flops_share"), _FIGURE),
    }
)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(drawn=st.lists(_TRIALS, max_size=20), one_case=st.booleans(), objectives=_OBJECTIVES)
def test_any_mix_of_trials_gets_a_report_and_fits_a_terminal(trial, written, drawn, one_case, objectives):
    same = {"objectives": objectives} | ({"case": {}, "device": "a"} if one_case else {})
    results = kd.Results([trial(**fields | same) for fields in drawn])
    assert headline(written(results))
    assert all(len(text) <= 80 for text, _ in terminal.lines(results._blocks(), 80))
