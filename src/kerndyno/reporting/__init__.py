"""`report`: results as HTML, Markdown, CSV or another tool's JSON."""

import os
import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from kerndyno.reporting import page, spreadsheet
from kerndyno.reporting.document import document
from kerndyno.results import formats
from kerndyno.results.output import OutputFile, first_bytes
from kerndyno.results.results import Results
from kerndyno.spec.errors import Error, suggest
from kerndyno.tables.table import Table

DOCUMENTS = {".html": page.as_html, ".htm": page.as_html, ".md": page.as_markdown}
# How what we write begins, with the white space taken out.
_OUR_START = {
    ".csv": re.compile(rb"problem,kernel,device,device_model,"),
    ".json": re.compile(
        rb'\{"schema_version":"[\d.]+","metadata":\{"timeunit":"\w+","kerndyno":'
        rb'|\{"context":\{[^{}]*"executable":"kerndyno"'
    ),
}


def report(
    results: Results | str | os.PathLike[str],
    out: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    table: Table | str | os.PathLike[str] | None = None,
    format: str | None = None,
) -> None:
    """Write results as a report with charts, as a table, or in another tool's format.

    A report replaces only an earlier report. If any file in `out` is refused, nothing is written.

    Args:
        results: `Results`, or the path of a results file, a Kernel Tuner cache, T4 results or a CSV space.
        out: The file to write, or a list of files. Its suffix names the form: .html is one page that works offline
            and needs the `report` extra, .md has the same text and tables without the charts, .csv has a row for
            each trial, and .json needs a `format`.
        table: A `Table`, or the path of its JSON. The HTML and Markdown forms then show its ranges too.
        format: "google-benchmark" or "t4", for a .json file.
    """
    if not isinstance(results, Results | str | os.PathLike):
        raise Error(f"A report needs Results or the path of a file of them, not a {type(results).__name__}.")
    paths = [Path(one) for one in ([out] if isinstance(out, str | os.PathLike) else out)]
    _require_forms(paths, format, has_table=table is not None)
    for path in paths:
        require_replaceable(path, [Path(given) for given in (results, table) if isinstance(given, str | os.PathLike)])
    file_name = "" if isinstance(results, Results) else Path(results).name
    if not isinstance(results, Results):
        results = formats.read_results(Path(results))
    suffixes = {path.suffix.lower() for path in paths}
    contents: dict[str, str | dict[str, Any]] = {}
    if format is not None:
        contents[".json"] = formats.WRITERS[format](results)
    if ".csv" in suffixes:
        contents[".csv"] = spreadsheet.write(results)
    if documents := suffixes & DOCUMENTS.keys():
        made = document(results, table if isinstance(table, Table | None) else Table.load(table), file_name)
        contents |= {suffix: DOCUMENTS[suffix](made) for suffix in documents}
    for path in paths:
        OutputFile(path).write(contents[path.suffix.lower()])


def _require_forms(paths: Sequence[Path], format: str | None, has_table: bool) -> None:
    if not paths:
        raise Error("A report needs a file to go to. Give at least one.")
    suffixes = {path.suffix.lower() for path in paths}
    if format is not None and format not in formats.WRITERS:
        raise Error(f"There is no format {format!r}. {suggest(format, formats.WRITERS)}")
    if format is not None and ".json" not in suffixes:
        raise Error(f"The format {format} is JSON, and {paths[0]} is not named so. Give it a name that ends in .json.")
    for path in paths:
        if path.suffix.lower() not in (*DOCUMENTS, ".csv", *[".json"] * (format is not None)):
            raise Error(
                f"The suffix of {path} names no form of report. Use .html, .md or .csv; "
                f"or .json with a format, which is one of: {', '.join(formats.WRITERS)}."
            )
    if has_table and not suffixes & DOCUMENTS.keys():
        raise Error(f"Only HTML and Markdown show a dispatch table, and {paths[0]} is neither. Leave the table out.")
    for first, second in combinations(paths, 2):
        if first.suffix.lower() != second.suffix.lower() and OutputFile(first).is_same(second):
            raise Error(f"{first} and {second} are one file. Give each its own place.")


def require_replaceable(path: Path, inputs: Sequence[Path]) -> None:
    """A report can be made again. Measurements, and what people wrote, cannot."""
    start, suffix = first_bytes(path), path.suffix.lower()
    if not path.is_file():
        return
    dense = b"".join(start.split())
    is_ours = page.MARK.encode() in start[:200] if suffix in DOCUMENTS else _OUR_START[suffix].match(dense)
    if any(map(OutputFile(path).is_same, inputs)):
        reason = "is what the report is made from"
    elif path.resolve().suffix.lower() != suffix:
        reason = f"is a link to {path.resolve()}"
    elif dense.startswith(b'{"format":'):
        reason = "holds kerndyno's results or a table"
    elif start and not is_ours:
        reason = "exists and is not a kerndyno report"
    else:
        return
    raise Error(f"{path} {reason}, so it was left alone. Choose another name.")
