"""`OutputFile`: a file that is checked before the measuring, written whole, and replaced only by its own kind."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kerndyno.spec.errors import Error, suggest

_SOURCE_SUFFIXES = (".py", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".rs", ".ipynb")
# The members that every release has written. Other programs' files have a `format` and `tables` too.
_MEMBERS = {
    "results": {"format", "environment", "trials"},
    "table": {"format", "command", "tolerance", "tables"},
    "table check": {"format", "stale", "reasons"},
    "comparison": {"format", "passed", "rows"},
    "explanation": {"format", "environment", "explanations"},
    "replay": {"format", "space", "strategy", "runs"},
    "devices": {"format", "devices", "missing"},
    "verdicts": {"format", "verdicts", "fast_p"},
    "selftest": {"format", "checks"},
}


class OutputFile:
    """The file at `path`, for a run's output. Check it first, so that a bad path costs no measurements."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)

    def check(self) -> None:
        """Raise `Error` now if it cannot be written."""
        path = self._path
        needed = [path] if path.exists() else []
        if path.is_file() or not needed:  # a file is replaced by a draft that is written beside it
            needed.append(Path(os.path.realpath(path)).parent)
        if path.is_dir() or not all(os.access(each, os.W_OK) for each in needed):
            raise Error(f"Cannot write {path}. Name a file in a folder that exists and can be written to.")

    def check_json(self, kind: str | None = None) -> None:
        """As `check`; and raise if it holds something other than JSON, or than a `kind` such as "results"."""
        self.check()
        path = self._path
        if kind is not None:
            if kind not in _MEMBERS:
                raise Error(f"There is no kind of file {kind!r}. {suggest(kind, _MEMBERS)}")
            held(path, kind)
        elif path.suffix in _SOURCE_SUFFIXES and path.exists():
            raise Error(f"{path} is source code, so it was left alone. Give --json a name that ends in .json.")
        elif path.resolve().suffix.lower() != ".json":
            start = first_bytes(path).lstrip()
            if start and not re.match(rb'\{\s*"', start):
                raise Error(f"{path} exists and is not JSON, so it was left alone. Give --json another name.")

    def is_same(self, other: str | os.PathLike[str]) -> bool:
        """Whether `other` is this file, through any link, and whether or not it exists yet."""
        try:
            return self._path.samefile(other)
        except OSError:
            return os.path.realpath(self._path) == os.path.realpath(other)

    def write(self, contents: str | Mapping[str, Any]) -> None:
        """Write `contents`, which is text or a dict for JSON, in one step, so that a failure leaves the file as it was.

        One of kerndyno's own documents replaces only a file of its kind.
        """
        path, text = self._path, contents if isinstance(contents, str) else json.dumps(contents) + "\n"
        data = text.encode(errors="backslashreplace")  # a name from a JSON file may hold half a surrogate pair
        if first_bytes(path).startswith(b"SQLite format 3\0"):  # the default store may be newer than the check
            raise Error(f"{path} is a database, such as the store, so it was left alone. Choose another name.")
        if not isinstance(contents, str):
            require_replaceable(path, contents)
        with _writing(path):
            if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
                path.write_bytes(data)
                return
            target = Path(os.path.realpath(path))
            draft = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}")
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())  # a full disk or a crash may show only now
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)


def require_replaceable(path: Path, document: Mapping[str, Any]) -> None:
    kind = _own_kind(document)
    old = held(path, kind) if kind else None
    if old and kind == "table" and old["tables"]:
        require_no_worse_table(path, bool(old.get("failures")), bool(document["failures"]), not document["tables"])
    elif old and kind == "results" and old["trials"] and not document["trials"]:
        raise Error(f"These results hold no trial, so those in {path} were kept. Choose another name, or delete it.")


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell whether it may be replaced. Nothing, where there is no regular file."""
    with _writing(path):
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(1024)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Choose another place for it.") from None


def _own_kind(document: Any) -> str | None:
    """Which of kerndyno's own it surely is. `files.kind_of` guesses more freely, as it only chooses a reader."""
    match document:
        case {"format": int()}:
            return next((kind for kind, members in _MEMBERS.items() if members <= document.keys()), None)
        case {"schema_version": _, "metadata": {"kerndyno": _}} | {"context": {"executable": "kerndyno"}}:
            return "report"
    return None


def held(path: Path, kind: str) -> dict[str, Any] | None:
    """The document in a file that is about to be replaced, which must be of this kind. None if there is none."""
    start = first_bytes(path)
    with _writing(path):
        if not start.strip() and not (path.is_file() and path.stat().st_size > len(start)):
            return None
        try:
            # Only what may be a JSON object is read whole.
            document = json.loads(path.read_bytes()) if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") else None
        except (ValueError, RecursionError):
            document = None
    if (found := _own_kind(document)) != kind:
        what = f"is a kerndyno {found} file, not a {kind} file" if found else f"exists and is no kerndyno {kind} file"
        raise Error(f"{path} {what}, so it was left alone. Choose another name, or delete it.")
    return document


def require_no_worse_table(path: Path, had_failures: bool, has_failures: bool, is_empty: bool) -> None:
    """A run that went wrong must not cost the table that is being shipped. The file holds one with choices."""
    if is_empty or (has_failures and not had_failures):
        what = "is empty" if is_empty else "lacks cases that had no valid config"
        raise Error(f"The new table {what}, so the one in {path} was kept. Fix what failed, or delete that file.")
