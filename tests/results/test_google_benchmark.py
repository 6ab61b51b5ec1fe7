"""Google Benchmark's JSON as an input."""

import json

import pytest

import kerndyno as kd
from kerndyno.results.formats import read_results


def run(name, time, **fields):
    usual = {"name": name, "run_name": name, "run_type": "iteration", "iterations": 9, "time_unit": "us"}
    return {**usual, "real_time": time, "cpu_time": time / 2, **fields}


def aggregate(name, kind, time):
    return run(f"{name}_{kind}", time, run_name=name, run_type="aggregate", aggregate_name=kind)


@pytest.fixture
def file(tmp_path):
    def write(*rows, name="benchmarks.json", **context):
        (tmp_path / name).write_text(json.dumps({"context": {"num_cpus": 8, **context}, "benchmarks": rows}))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "problem", "case"),
    [
        ("BM_copy", "BM_copy", {}),
        ("BM_copy/4096/-8", "BM_copy", {"arg0": 4096, "arg1": -8}),
        ("Fixture/sum<a::b>/rows:8/real_time/threads:2", "Fixture/sum<a::b>/real_time", {"rows": 8, "threads": 2}),
        ("BM_sort/std::vector/min_time:0.5", "BM_sort/std::vector", {"min_time": 0.5}),
    ],
)
def test_a_name_gives_the_problem_and_the_case(file, name, problem, case):
    (trial,) = read_results(file(run(name, 1))).trials
    assert (trial.problem, trial.case, trial.device_model) == (problem, case, "8 CPUs")


def test_repetitions_are_samples_and_their_median_counts(file):
    rows = [run("a", time, bytes_per_second=8e9 / time, items_per_second=4 / time, Misses=time) for time in (1, 9, 2)]
    fit = {"name": "a_BigO", "run_name": "a", "run_type": "aggregate", "aggregate_name": "BigO", "big_o": "N"}
    (trial,) = read_results(file(*rows, aggregate("a", "mean", 4), aggregate("a", "stddev", 0), fit)).trials
    assert (trial.time_s, trial.samples_s, trial.gb_per_s, trial.items_per_s) == (2e-6, [1e-6, 9e-6, 2e-6], 4, 2)
    assert trial.resources == {"Misses": 2, "cpu_time_s": 1e-6}


def test_aggregates_alone_and_old_files(file):
    old = [{"name": f"b/8_{kind}", "real_time": time} for kind, time in (("mean", 5), ("stddev", 1))]
    trials = read_results(file(aggregate("a", "mean", 4), aggregate("a", "median", 2), *old)).trials
    assert [(t.problem, t.statistic, t.time_s) for t in trials] == [("a", "median", 2e-6), ("b", "mean", 5e-9)]


def test_failures_and_doubts(file):
    rows = run("a", 0, error_occurred=True, error_message="no disk"), run("b", 0, skipped=True, skip_message="no AVX")
    results = read_results(file(*rows, run("c", 0), cpu_scaling_enabled=True))
    assert [(t.status, t.message) for t in results.trials] == [("crashed", "no disk"), ("unsupported", "no AVX")]
    assert "c took no time" in results.notes[0] and "frequency scaling" in results.notes[1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (run("a", 1, time_unit="min"), "'a' .* time_unit is 'min'"),
        (run("a", -1), "'real_time' is -1"),
        ({"name": "a"}, "lacks 'real_time'"),
        (aggregate("a", "cv", 1), "neither a run, a median nor a mean"),
        (3, "Benchmark 1 .* not an object"),
    ],
)
def test_a_malformed_benchmark_is_named(file, row, cause):
    with pytest.raises(kd.Error, match=cause):
        read_results(file(row))


def test_compare_pairs_benchmarks_by_name_and_report_shows_them(file, tmp_path):
    old = file(run("a/1", 1), run("a/2", 2), run("b", 1), name="old.json")
    new = file(run("b", 0, error_occurred=True), run("a/2", 3), run("a/1", 1000, time_unit="ns"))
    verdicts = {(row.problem, *row.case.values()): row.verdict for row in kd.compare(old, new).rows}
    assert verdicts == {("a", 1): "same", ("a", 2): "slower", ("b",): "broken"}
    kd.report(new, tmp_path / "report.md")
    assert "3.000 µs" in (tmp_path / "report.md").read_text("utf-8")
