"""Reads a file of any format, which it tells from the contents: as results, or as one search space and its times."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kerndyno.results import document as own
from kerndyno.results import files
from kerndyno.results.files import explaining
from kerndyno.results.formats import csv_space, google_benchmark, kernel_tuner, t4
from kerndyno.results.formats.csv_space import Sheet
from kerndyno.results.formats.records import labels_of
from kerndyno.results.ranking import is_correct
from kerndyno.results.results import Results
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.trial import Trial
from kerndyno.spec.values import Case, Config, as_one_of, format_case, format_value, named

_READERS: dict[str, Callable[[Any, Path], Results]] = {
    files.OWN: lambda *args: Results(*own.read(*args)),
    files.CACHE: kernel_tuner.read,
    files.T4: t4.read,
    files.BENCHMARKS: google_benchmark.read,
}
_WANTED = (
    "Give a kerndyno results file, a Kernel Tuner cache, a T4 results file, Google Benchmark's JSON or a CSV space."
)
_LISTED = 6
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read_results(path: str | os.PathLike[str]) -> Results:
    """A kerndyno results file, a Kernel Tuner cache, T4, Google Benchmark's JSON or a CSV space, gzipped or not."""
    contents = _read_contents(Path(path))
    return contents if isinstance(contents, Results) else contents.to_results()


def _read_contents(path: Path) -> Results | Sheet:
    data = files.read_bounded(path)
    # The bytes skipped are white space and byte-order marks, in any encoding that `json` reads.
    is_object = re.match(rb"[\s\0\xef\xbb\xbf\xfe\xff]*\{", data)
    if not (is_object or path.name.endswith((".json", ".json.gz"))):
        return csv_space.read(data, path)
    try:
        document = files.parse_json(data, path, "file")
    except Error:
        if not is_object and b"time_ms" in data:  # the name only picks the complaint about what is neither
            return csv_space.read(data, path)
        if (unclosed := kernel_tuner.read_unclosed(data, path)) is None:
            raise
        return unclosed
    kind = files.kind_of(document)
    if kind is None and isinstance(document, dict) and type(document.get("format")) is int:
        kind = files.OWN  # whose reader tells a newer format from a broken file
    if kind == files.T1:
        raise Error(f"{path} is {kind}. Take its space with kd.load_space. {_WANTED}")
    if kind not in _READERS:
        raise Error(f"{path} is {kind or 'JSON of a kind that kerndyno does not know'}. {_WANTED}")
    with explaining(str(path)):
        return _READERS[kind](document, path)


def read_sheet(path: Path, only: Mapping[str, Any] | None = None) -> Sheet:
    """`only` picks one space from a file that holds several."""
    contents, only = _read_contents(path), named(only, "`only`")
    if isinstance(contents, Results):
        sheet = _of_trials(_one_space(contents, only, path), path)
    elif only:
        raise Error(f"{path} is a CSV file, which holds one space. Leave out --only.")
    else:
        sheet = contents
    if all(time is None for time in sheet.times_ms.values()):
        raise Error(f"{path} has no config with a time, so there is nothing to find.")
    return sheet


class RecordedRun(NamedTuple):
    """One search in a file: each config with its time, or None where it failed."""

    path: Path
    kernel: str
    case: Case
    trials: list[tuple[Config, float | None]]


def read_runs(paths: Paths) -> list[RecordedRun]:
    """Every search in these files."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Sequence) or not all(isinstance(path, str | os.PathLike) for path in given):
        raise Error(f"priors is a file of results or a list of them, not {repr(paths)[:60]}.")
    return [
        RecordedRun(path, own[0].kernel, own[0].case, [(t.config, t.time_s if is_correct(t) else None) for t in own])
        for path in map(Path, given)
        for own in _spaces(read_results(path), path).values()
    ]


def _spaces(results: Results, path: Path) -> dict[frozenset[tuple[str, Any]], list[Trial]]:
    spaces: dict[frozenset[tuple[str, Any]], list[Trial]] = {}
    for trial in results.trials:
        if trial.config:
            spaces.setdefault(frozenset(labels_of(trial).items()), []).append(trial)
    if not spaces:
        raise Error(f"{path} has no kernel with parameters, so there is nothing to search. Give the results of `tune`.")
    return spaces


def _one_space(results: Results, only: Mapping[str, Any], path: Path) -> list[Trial]:
    spaces = _spaces(results, path)
    labels = [labels_of(trials[0]) for trials in spaces.values()]
    for name, given in only.items():
        if not (known := _values_of(name, labels)):
            raise Error(f"{path} has no {name!r} to pick a space by. {suggest(name, set().union(*labels))}")
        if (wanted := as_one_of(given, known)) not in known:
            raise Error(f"{path} has no space with {format_case(only)}. Its {name} is one of {_some(known)}.")
        labels = [each for each in labels if name in each and each[name] == wanted]
    if len(labels) > 1:
        choices = {name: _values_of(name, labels) for each in labels for name in each}
        flags = [f"--only {name}=({_some(values)})" for name, values in choices.items() if len(values) > 1]
        raise Error(f"{path} holds {len(labels)} spaces, and a replay takes one. Pick it with {' and '.join(flags)}.")
    return spaces[frozenset(labels[0].items())]


def _values_of(name: str, labels: list[dict[str, Any]]) -> list[Any]:
    return list(dict.fromkeys(each[name] for each in labels if name in each))


def _some(values: list[Any]) -> str:
    return " | ".join([*map(format_value, values[:_LISTED]), *["..."] * (len(values) > _LISTED)])


def _of_trials(trials: list[Trial], path: Path) -> Sheet:
    names = tuple(trials[0].config)
    times_ms: dict[tuple[Any, ...], float | None] = {}
    for trial in trials:
        if odd := sorted(trial.config.keys() ^ names):
            raise Error(f"In {path}, only some configs have the parameter {odd[0]!r}. Keep one search in the file.")
        key = tuple(trial.config[name] for name in names)
        if times_ms.get(key) is None:  # a search may come back to a config, and its first time stands
            times_ms[key] = trial.time_s * 1e3 if trial.time_s and is_correct(trial) else None
    return Sheet(names, times_ms)
