"""Private databases for what would otherwise grow in memory with every trial."""

import pickle
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from kerndyno.spec.errors import Error

T = TypeVar("T")
_CACHE_KIB = 256


class Spill:
    """For any thread. It gets a file only once it outgrows its cache, and that has no name, so no crash leaves it."""

    def __init__(self, schema: str) -> None:
        self._db, self._lock = sqlite3.connect("", isolation_level=None, check_same_thread=False), threading.Lock()
        weakref.finalize(self, self._db.close)
        self._db.executescript(f"PRAGMA cache_size = -{_CACHE_KIB}; PRAGMA journal_mode = OFF; {schema}")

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


class Shelf(Generic[T]):
    """Values by key."""

    def __init__(self) -> None:
        self._spill = Spill("CREATE TABLE shelf (key TEXT PRIMARY KEY, value BLOB)")

    def get(self, key: str) -> T | None:
        row = self._spill.run("SELECT value FROM shelf WHERE key = ?", key)
        return pickle.loads(row[0]) if row else None

    def put(self, key: str, value: T) -> None:
        self._spill.run("REPLACE INTO shelf VALUES (?, ?)", key, pickle.dumps(value))
