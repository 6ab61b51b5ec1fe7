"""Google Benchmark's JSON, which many CI dashboards read: one benchmark for each trial, in and out."""

import re
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

from kerndyno.results.files import explaining
from kerndyno.results.formats import records
from kerndyno.results.formats.records import expect, members, positive
from kerndyno.results.ranking import is_correct
from kerndyno.results.results import Results
from kerndyno.spec.errors import Error
from kerndyno.spec.trial import Status, Trial
from kerndyno.spec.values import Case, parse_value

_SKIPPED, _FAILED = ("skipped", "skip_message"), ("error_occurred", "error_message")
_STATUSES: dict[Status, tuple[str, str]] = {"crashed": _FAILED, "unsupported": _SKIPPED}
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_RATES = {"bytes_per_second": "GB/s", "flops_per_second": "GFLOP/s"}
# Any other number in a row is one of the user's counters.
_FIELDS = (
    *("family_index", "per_family_instance_index", "repetitions", "repetition_index", "threads", "iterations"),
    *("real_time", "cpu_time", "items_per_second", *_RATES),
)
_AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)")
_ARGUMENT = re.compile(r"(\w[\w ]*):([^:].*)|(-?\d+)")

Row = dict[str, Any]


def write(results: Results) -> dict[str, Any]:
    families: dict[str, int] = {}
    instances: Counter[str] = Counter()
    benchmarks = []
    for trial in results.trials:
        family = f"{trial.problem}/{trial.kernel}/{trial.device}"
        name = "/".join([family, *(f"{key}:{value}" for key, value in (*trial.case.items(), *trial.config.items()))])
        benchmarks.append(
            {
                **trial.metrics,  # as counters; first, so that none can replace a field
                "name": name,
                "family_index": families.setdefault(family, len(families)),
                "per_family_instance_index": instances[family],
                "run_name": name,
                "run_type": "iteration",
                "repetitions": 1,
                "repetition_index": 0,
                "threads": 1,
                **_outcome(trial),
                "time_unit": "ns",
                "label": trial.device_model,
            }
        )
        instances[family] += 1
    return {"context": _context(results.environment), "benchmarks": benchmarks}


def _outcome(trial: Trial) -> dict[str, Any]:
    if not is_correct(trial) or not trial.time_s:
        flag, text = _SKIPPED if trial.status == "unsupported" else _FAILED
        # The zeros are what Google Benchmark writes here, and its tools need the keys.
        zeros = {"iterations": 0, "real_time": 0.0, "cpu_time": 0.0}
        return {flag: True, text: f"{trial.status}: {trial.message}", **zeros}
    counters = {
        "bytes_per_second": trial.gb_per_s and trial.gb_per_s * 1e9,
        "items_per_second": trial.items_per_s,
        "flops_per_second": trial.gflop_per_s and trial.gflop_per_s * 1e9,
    }
    return {
        "iterations": max(len(trial.samples_s), 1) * (trial.calls_per_sample or 1),
        "real_time": trial.time_s * 1e9,
        "cpu_time": trial.time_s * 1e9,  # the host's CPU time is not measured, and tools compare this field too
        **{name: value for name, value in counters.items() if value is not None},
    }


def _context(environment: dict[str, Any]) -> dict[str, Any]:
    """Of the machine that measured, never of the one that converts. What was not recorded is null."""
    return {
        "date": environment.get("created"),
        "host_name": None,
        "executable": "kerndyno",
        "num_cpus": environment.get("cpus"),
        "mhz_per_cpu": None,
        "cpu_scaling_enabled": None,
        "caches": [],
        "load_avg": [],
        "library_version": f"kerndyno {environment.get('kerndyno', '')}".strip(),
        "library_build_type": "release",
        "json_schema_version": 1,
        **{name: environment[name] for name in ("system", "git_commit") if environment.get(name)},
    }


def read(document: dict[str, Any], path: Path) -> Results:
    """The repetitions of a benchmark are the samples of one trial."""
    document = members(document, "it")
    context = members(document["context"], "'context'")
    benchmarks: dict[tuple[Any, ...], list[Row]] = {}
    for number, given in enumerate(expect(document["benchmarks"], list, "'benchmarks'"), 1):
        with explaining(f"Benchmark {number} of {path}"):
            row = _with_run_name(expect(given, dict, "it"))
            if row.get("aggregate_name") not in ("BigO", "RMS"):  # these are fits over a whole family
                key = row["run_name"], row.get("family_index"), row.get("per_family_instance_index")
                benchmarks.setdefault(key, []).append(row)
    model = {"device_model": f"{context['num_cpus']} CPUs"} if context.get("num_cpus") else {}
    trials, untimed = [], []
    for (name, *_), rows in benchmarks.items():
        with explaining(f"The benchmark {name!r} of {path}"):
            family, case = _split(name)
            trial = _trial(rows, {"problem": family, "kernel": family, "case": case, **model})
        trials += [trial] if trial else []
        untimed += [] if trial else [name]
    if not trials:
        raise Error(f"{path} is Google Benchmark's JSON with no times. Check the filter of the run that wrote it.")
    notes = [f"{name} took no time, so it is left out. Its work may have been optimised away." for name in untimed]
    if context.get("cpu_scaling_enabled"):
        notes.append(f"CPU frequency scaling was on when {path.name} was made, so its times may be noisy.")
    renamed = {"date": "created", "num_cpus": "cpus"}
    header = {renamed.get(key, key): value for key, value in context.items() if value not in (None, [])}
    return Results(trials, records.environment_from(header, "Google Benchmark"), notes)


def _with_run_name(given: Row) -> Row:
    """Fields go to lower case, and counters keep their names. Before version 1.5, only a name marks an aggregate."""
    lowered = members(given, "it")
    row = {key: value for key, value in lowered.items() if key in _FIELDS or type(value) not in (int, float)}
    name = expect(row["name"], str, "'name'")
    if "run_type" not in row and (aggregate := _AGGREGATE.fullmatch(name)):
        row |= {"run_name": aggregate[1], "aggregate_name": aggregate[2]}
    counters = {key: value for key, value in given.items() if key.lower() not in row}
    return {**row, "run_name": expect(row.get("run_name", name), str, "'run_name'"), "counters": counters}


def _split(name: str) -> tuple[str, Case]:
    """`BM_sort/1024/threads:2/real_time` is the family `BM_sort/real_time`, with arg0=1024 and threads=2."""
    first, *parts = name.split("/")
    family, case = [first], dict[str, Any]()
    for part in parts:
        argument = _ARGUMENT.fullmatch(part)
        if argument and (axis := argument[1] or f"arg{len(case)}") not in case:
            case[axis] = parse_value(argument[2] or argument[3])
        else:
            family.append(part)
    return "/".join(family), case


def _trial(rows: list[Row], fields: dict[str, Any]) -> Trial | None:
    """None if its time is 0."""
    for status, (flag, text) in _STATUSES.items():
        if row := next((row for row in rows if row.get(flag)), None):
            return records.failed({}, status, str(row.get(text) or f"The file gives {flag}."), **fields)
    by_aggregate = {row.get("aggregate_name"): [row] for row in rows}
    runs = [row for row in rows if not row.get("aggregate_name")]
    if not (chosen := runs or by_aggregate.get("median") or by_aggregate.get("mean")):
        raise ValueError("it has neither a run, a median nor a mean")
    samples_s = [_seconds(row, "real_time") for row in chosen]
    if not (time_s := statistics.median(samples_s)):
        return None
    middle = chosen[samples_s.index(statistics.median_low(samples_s))]
    measured = {**middle["counters"], **{ours: middle[key] / 1e9 for key, ours in _RATES.items() if middle.get(key)}}
    figures = records.figures_from(
        measured | {"cpu_time_s": _seconds(middle, "cpu_time") if "cpu_time" in middle else None}
    )
    if items := middle.get("items_per_second"):
        figures |= {"items_per_s": positive(items, "'items_per_second'"), "unit": "items"}
    # Where the mean and the median are equal, as with two runs, it is still the median that counts.
    statistic = "mean" if chosen[0].get("aggregate_name") == "mean" else "median"
    return records.timed({}, time_s, samples_s if runs else (), statistic=statistic, **figures, **fields)


def _seconds(row: Row, key: str) -> float:
    unit = row.get("time_unit", "ns")
    if (per_second := _PER_SECOND.get(str(unit).lower())) is None:
        raise ValueError(f"its time_unit is {unit!r}, not one of {', '.join(_PER_SECOND)}")
    return 0.0 if row[key] == 0 else positive(row[key], repr(key)) / per_second
