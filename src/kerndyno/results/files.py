"""Reading files of a bounded size, the versioned JSON among them."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from kerndyno.spec.errors import Error

_MIB = 2**20
_LIMIT_MIB = 1024
_LIMIT_VARIABLE = "KERNDYNO_MAX_FILE_MIB"


def read_bounded(path: Path) -> bytes:
    """The contents of a file or a pipe, unpacked if gzipped. Neither form may pass the size limit."""
    limit_mib = _limit_mib()
    limit = limit_mib * _MIB
    too_large = f"larger than the limit of {limit_mib:,} MiB. If you trust it, set {_LIMIT_VARIABLE} higher."
    try:
        if path.stat().st_size > limit:
            raise Error(f"{path} is {too_large}")
        with path.open("rb") as stream:
            data = b"".join(islice(iter(lambda: stream.read(_MIB), b""), limit_mib + 1))
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check its path.") from None
    if len(data) > limit:
        raise Error(f"{path} is {too_large}")
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as packed:
            if packed.seek(limit + 1) > limit:  # seeking keeps nothing, so a refusal costs no memory
                raise Error(f"{path}, unpacked, is {too_large}")
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def _limit_mib() -> int:
    given = os.environ.get(_LIMIT_VARIABLE) or str(_LIMIT_MIB)
    if not (given.isdecimal() and len(given) < 10 and int(given)):
        raise Error(f"{_LIMIT_VARIABLE} is {given!r}. Set it to a whole number of MiB, such as 4096.")
    return int(given)


def parse_json(data: bytes, path: Path, kind: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is cut short or is not JSON ({error}). Write the {kind} again.") from None


def read_versioned(path: Path, kind: str, key: str, newest: int) -> dict[str, Any]:
    """A JSON object with a `format` up to `newest`. `key` is the member that tells this `kind` of file from others."""
    return versioned(parse_json(read_bounded(path), path, kind), path, kind, key, newest)


def versioned(document: Any, path: Path, kind: str, key: str, newest: int) -> dict[str, Any]:
    other = kind_of(document)
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is int and version > newest and (key in document or not other):  # it may have other members
        raise Error(f"{path} has format {version}, and this version reads up to {newest}. Upgrade kerndyno.")
    if not isinstance(document, dict) or key not in document or type(version) is not int:
        why = f"it is {other}" if other and "kerndyno" not in other else f"it lacks 'format' or {key!r}"
        raise Error(f"{path} is not a kerndyno {kind}: {why}. Check its path.")
    return document


@contextmanager
def explaining(place: str) -> Iterator[None]:
    """Turns what a malformed record raises into a message that says where it is."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Error(f"{place} is malformed: {why}. Mend it, or write the file again.") from None


OWN, TABLE = "a kerndyno results file", "a kerndyno dispatch table"
CACHE, T4, T1 = "a Kernel Tuner cache", "a T4 results file", "a T1 file, which describes a search and holds no times"
BENCHMARKS = "Google Benchmark's JSON"
_MEMBERS = {
    OWN: {"format", "trials"},
    TABLE: {"format", "tables"},
    CACHE: {"cache", "tune_params"},
    T4: {"results", "schema_version"},
    T1: {"configurationspace"},
    BENCHMARKS: {"context", "benchmarks"},
}


def kind_of(document: Any) -> str | None:
    """What a JSON document is, in words."""
    members = caseless(document) if isinstance(document, dict) else {}
    if kind := next((kind for kind, needed in _MEMBERS.items() if needed <= members.keys()), None):
        return kind
    match members.get("results"):
        case [dict(first), *_] if {"configuration", "invalidity"} <= caseless(first).keys():
            return T4  # the schema does not require its version
    return None


def caseless(record: dict[str, Any]) -> dict[str, Any]:
    """With its keys in lower case, since tools differ in that. Of two that then clash, one in lower case wins."""
    lowered = {key.lower(): value for key, value in record.items()}
    return lowered | {key: record[key] for key in lowered if key in record}
