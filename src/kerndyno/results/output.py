"""`OutputFile`: a file that is checked before the measuring, and written whole or not at all."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kerndyno.spec.errors import Error

_SOURCE_SUFFIXES = (".py", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".rs")


class OutputFile:
    """Where a run's output will go. Check it first, so that a bad path costs no measurements."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)

    def check(self) -> None:
        """Raise now if it cannot be written."""
        path = self._path
        needed = [path] if path.exists() else []
        if path.is_file() or not needed:  # a file is replaced by a draft that is written beside it
            needed.append(Path(os.path.realpath(path)).parent)
        if path.is_dir() or not all(os.access(each, os.W_OK) for each in needed):
            raise Error(f"Cannot write {path}. Name a file in a folder that exists and can be written to.")

    def check_json(self) -> None:
        """As `check`; and raise if JSON would replace a file of another kind, as when a flag took a target's name."""
        self.check()
        path = self._path
        if path.suffix in _SOURCE_SUFFIXES and path.exists():
            raise Error(f"{path} is source code, so it was left alone. Give --json a name that ends in .json.")
        if path.resolve().suffix.lower() != ".json":
            start = first_bytes(path).lstrip()
            if start and not re.match(rb'\{\s*"', start):
                raise Error(f"{path} exists and is not JSON, so it was left alone. Give --json another name.")

    def is_same(self, other: str | os.PathLike[str]) -> bool:
        """Through any link, and whether or not the file exists yet."""
        try:
            return self._path.samefile(other)
        except OSError:
            return os.path.realpath(self._path) == os.path.realpath(other)

    def write(self, contents: str | Mapping[str, Any]) -> None:
        """Text, or a dict as JSON. The file is replaced in one step, so that a failure leaves it as it was."""
        path, text = self._path, contents if isinstance(contents, str) else json.dumps(contents) + "\n"
        data = text.encode(errors="backslashreplace")  # a name from a JSON file may hold half a surrogate pair
        if first_bytes(path).startswith(b"SQLite format 3\0"):  # the default store may be newer than the check
            raise Error(f"{path} is a database, such as the store, so it was left alone. Choose another name.")
        with _writing(path):
            if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
                path.write_bytes(data)
                return
            target = Path(os.path.realpath(path))
            draft = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}")
            try:
                draft.write_bytes(data)
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)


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
