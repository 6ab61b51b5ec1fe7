"""Private databases for what would otherwise grow in memory with every trial."""

import io
import pickle
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np

from kerndyno.spec.errors import Error

T = TypeVar("T")
_CACHE_KIB = 256


class Spill:
    """For any thread. It gets a file only once it outgrows its cache, and that has no name, so no crash leaves it."""

    def __init__(self, schema: str) -> None:
        self._db, self._lock = sqlite3.connect("", isolation_level=None, check_same_thread=False), threading.Lock()
        weakref.finalize(self, self._db.close)
        self._db.executescript(f"PRAGMA cache_size = -{_CACHE_KIB}; PRAGMA journal_mode = OFF; {schema};")
        self._db.execute("BEGIN")  # and never a commit, which would write out the cache

    def run(self, statement: str, *values: object) -> Any:
        """Its first row, or None."""
        with self._using():
            return self._db.execute(statement, values).fetchone()

    def rows(self, query: str, *values: object) -> Iterator[Any]:
        with self._using():
            cursor = self._db.execute(query, values)
        while True:
            with self._using():
                if not (rows := cursor.fetchmany(64)):
                    return
            yield from rows

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.OperationalError as error:
            raise Error(
                f"Cannot write a temporary file: {error}. Set TMPDIR to a folder with room, and run again: "
                "the store keeps what was measured."
            ) from None


class Packer:
    """Pickles plain data and objects of the `written` types.

    Anything else, such as a kernel or a user's own object as a constant, is shared and may not pickle. It stays in
    memory, and is written as its number.
    """

    def __init__(self, *written: type) -> None:
        self._written = frozenset([type(None), bool, int, float, str, bytes, tuple, list, dict, *written])
        self._kept: dict[int, object] = {}

    def pack(self, value: object) -> bytes:
        pickler = _Pickler(file := io.BytesIO())
        pickler.written, pickler.kept = self._written, self._kept
        pickler.dump(value)
        return file.getvalue()

    def unpack(self, packed: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(packed))
        unpickler.kept = self._kept
        return unpickler.load()


class _Pickler(pickle.Pickler):
    written: frozenset[type]
    kept: dict[int, object]

    def persistent_id(self, part: object) -> int | None:
        if type(part) in self.written or isinstance(part, (np.generic, np.dtype)):
            return None
        self.kept[id(part)] = part
        return id(part)


class _Unpickler(pickle.Unpickler):
    kept: dict[int, object]

    def persistent_load(self, number: int) -> object:
        return self.kept[number]


class Shelf(Generic[T]):
    """Values by key. See `Packer` for the types that are `written`."""

    def __init__(self, *written: type) -> None:
        self._spill, self._packer = Spill("CREATE TABLE shelf (key PRIMARY KEY, value)"), Packer(*written)

    def get(self, key: str | int) -> T | None:
        row = self._spill.run("SELECT value FROM shelf WHERE key = ?", key)
        return self._packer.unpack(row[0]) if row else None

    def put(self, key: str | int, value: T) -> None:
        self._spill.run("REPLACE INTO shelf VALUES (?, ?)", key, self._packer.pack(value))
