"""Reading a recorded space: the time of every valid config."""

import csv
import gzip
import io
import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

from kerndyno.searching.space import Space
from kerndyno.spec.errors import Error
from kerndyno.spec.rules import Rule
from kerndyno.spec.values import Config, parse_value

_TIME = "time_ms"
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Recording:
    """`times_ms` is keyed by the values of `names`, and holds None where a config failed."""

    names: tuple[str, ...]
    times_ms: dict[tuple[Any, ...], float | None]

    @cached_property
    def space(self) -> Space:
        # Sorted, so that the order of the rows, which may follow their times, tells a strategy nothing.
        columns = zip(self.names, zip(*self.times_ms, strict=True), strict=True)
        params = {name: sorted(set(values), key=lambda v: (isinstance(v, str), v)) for name, values in columns}
        return Space(params, [Rule(frozenset(params), lambda c: tuple(map(c.get, self.names)) in self.times_ms)])

    @cached_property
    def best_ms(self) -> float:
        return min(time for time in self.times_ms.values() if time is not None)

    def time_ms(self, config: Config) -> float | None:
        return self.times_ms[tuple(config[name] for name in self.names)]


def read_recording(path: Path) -> Recording:
    """A CSV file, gzipped or not, with a column for each parameter and then `time_ms`."""
    header, rows = _table(path, _text(path))
    at = header.index(_TIME)
    names = tuple(header[:at])
    if not names or any(header[at + 1 :]):
        raise Error(f"{path} must have a column for each parameter, and then {_TIME} as its last. Move or delete some.")
    if "" in names or len(set(names)) < len(names):
        raise Error(f"{path} has a column with no name, or two with one name. Give each its own, or delete it.")
    values: dict[str, Any] = {}
    times: dict[tuple[Any, ...], float | None] = {}
    for line, cells in rows:
        if lacking := [name for name, cell in zip_longest(names, cells[:at]) if not cell]:
            raise Error(
                f"Line {line} of {path} has no value for {lacking[0]}. Fill it in, or delete the row or column."
            )
        if any(cells[at + 1 :]):
            raise Error(f"Line {line} of {path} has more cells than the header. Write numbers without commas.")
        key = tuple(values[cell] if cell in values else values.setdefault(cell, _value(cell)) for cell in cells[:at])
        if key in times:
            raise Error(f"Line {line} of {path} repeats an earlier config. Keep one row for each.")
        times[key] = _time(cells[at] if len(cells) > at else "", f"Line {line} of {path}")
    if all(time is None for time in times.values()):
        raise Error(f"{path} has no config with a time, so there is nothing to find.")
    return Recording(names, times)


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check its path.") from None
    try:
        return (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"{path} is cut short or damaged ({error}). Copy it again.") from None
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None


def _table(path: Path, text: str) -> tuple[list[str], list[Row]]:
    """The header, which is the first row with a `time_ms` cell under some separator, and the filled rows below it."""
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        try:
            for _, cells in rows:
                header = [_TIME if cell.lower() == _TIME else cell for cell in cells]
                if _TIME in header:
                    return header, [row for row in rows if any(row[1])]
        except csv.Error as error:
            raise Error(f"Line {reader.line_num} of {path} is not CSV: {error}.") from None
    raise Error(
        f"{path} has no {_TIME} column. A recorded space is a CSV file, separated by commas, semicolons or tabs, "
        f"with a column for each parameter and then {_TIME}."
    )


def _value(cell: str) -> Any:
    value = parse_value(cell)
    return int(value) if isinstance(value, float) and value.is_integer() else value  # some tools write 32 as 32.0


def _time(cell: str, place: str) -> float | None:
    try:
        time = float(cell or "nan")
    except ValueError:
        time = 0
    if time <= 0:
        raise Error(
            f"{place} has {_TIME} {cell!r}. Write a number above 0 with a decimal point and no unit or thousands "
            "separator, or leave it empty for a config that failed."
        )
    return time if math.isfinite(time) else None
