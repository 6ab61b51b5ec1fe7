"""The store: every finished trial, in SQLite, so that no work is done twice and none is lost."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kerndyno.backends.cache import cache_folder
from kerndyno.spec.errors import Error
from kerndyno.spec.values import Case, Config, plain
from kerndyno.storage.database import Database
from kerndyno.storage.temporary import DiskDict, TemporaryTables

StoreChoice = str | os.PathLike[str] | Literal[False] | None

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"kdyn")
_SCHEMA = (
    # `key` is a digest of all that could change the outcome. `kind`: trial, asking, finals and so on.
    "CREATE TABLE records (key TEXT PRIMARY KEY, kind TEXT NOT NULL, written REAL NOT NULL, record TEXT NOT NULL)",
    # `kernel` is a digest of the problem's name, the kernel's source and the device's model.
    "CREATE TABLE tuned (kernel TEXT, axes TEXT, config TEXT, time_s REAL, conditions TEXT, "
    "PRIMARY KEY (kernel, axes))",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass(frozen=True)
class Tuned:
    """A kernel's best config for a case, and its first objective's cost. Costs compare under equal `conditions`."""

    case: Case
    config: Config
    cost: float
    conditions: str


class Store:
    """None chooses the default file, and False a private one that ends with the run.

    A `fresh` store recalls only what this run has put in it.
    """

    def __init__(self, choice: StoreChoice, fresh: bool = False) -> None:
        path = None if choice is False else cache_folder() / "store.sqlite" if choice is None else Path(choice)
        self._path, self.fresh = path or "in TMPDIR", fresh
        if path and path.is_file() and path.stat().st_size % 512:  # SQLite would take some such files for empty
            raise self._damaged("it is cut short, or is no database")
        with self._reporting():
            self._database = Database(path, self._is_new)
            self.temporary = TemporaryTables()
            self._written = DiskDict[bool](self.temporary)
            try:
                self._prepare()
            except BaseException:
                self.close()
                raise

    def get(self, key: str) -> Any:
        with self._reporting(), self._database.connection() as db:
            row = db.execute("SELECT record FROM records WHERE key = ?", (key,)).fetchone()
            return json.loads(row[0]) if row else None

    def recall(self, key: str, afresh: bool = False) -> Any:
        """As `get`. When measuring afresh, in this case or in the whole run, only what this run wrote."""
        return self.get(key) if not (afresh or self.fresh) or self.has_written(key) else None

    def has_written(self, key: str) -> bool:
        """In this run."""
        return bool(self._written.get(key))

    def put(self, key: str, kind: str, record: Mapping[str, Any]) -> None:
        """Committed before it returns."""
        with self._reporting(), self._database.connection() as db:
            db.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", (key, kind, time.time(), json.dumps(record)))
        self._written.put(key, True)

    def set_tuned(self, kernel: str, tuned: Tuned) -> None:
        row = kernel, json.dumps(tuned.case), json.dumps(tuned.config), tuned.cost, tuned.conditions
        with self._reporting(), self._database.connection() as db:
            db.execute("REPLACE INTO tuned VALUES (?, ?, ?, ?, ?)", row)

    def tuned(self, kernel: str) -> list[Tuned]:
        with self._reporting(), self._database.connection() as db:
            rows = db.execute("SELECT * FROM tuned WHERE kernel = ? ORDER BY axes", (kernel,))
            return [Tuned(_values(case), _values(config), *rest) for _, case, config, *rest in rows]

    def tried(self, problem: str, kernel: str, case: Case) -> list[Config]:
        """The configs that have a trial, whether or not that still holds."""
        with self._reporting(), self._database.connection() as db:
            rows = db.execute(
                "SELECT DISTINCT json_extract(record, '$.case'), json_extract(record, '$.config') FROM records WHERE "
                "kind = 'trial' AND json_extract(record, '$.problem') = ? AND json_extract(record, '$.kernel') = ?",
                (problem, kernel),
            )
            return [_values(config) for axes, config in rows if _values(axes) == case]

    def close(self) -> None:
        self._database.close()
        self.temporary.close()

    def _prepare(self) -> None:
        with self._database.connection() as db:
            if self._is_new(db):
                db.execute("BEGIN IMMEDIATE")
                for statement in _SCHEMA if self._is_new(db) else ():  # unless another process was quicker
                    db.execute(statement)
                db.execute("COMMIT")

    def _is_new(self, db: sqlite3.Connection) -> bool:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not application and not tables:
            return True
        if application != _APPLICATION_ID:
            raise Error(f"{self._path} is some other program's database. Choose another file for the store.")
        if version > FORMAT:
            raise Error(f"The store {self._path} has format {version}; this version reads {FORMAT}. Upgrade kerndyno.")
        return False

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise Error(f"Cannot use the store {self._path}: {error}. Check its folder, or choose another.") from None
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise self._damaged(str(error)) from None

    def _damaged(self, cause: str) -> Error:
        return Error(f"The store {self._path} is damaged ({cause}), and was left as it is. Move it, or choose another.")


def _values(text: str) -> dict[str, Any]:
    return {name: plain(value, f"In the store, {name!r}") for name, value in json.loads(text).items()}


def existing_store(choice: StoreChoice) -> Store:
    """For a run that only reads tuned configs, to which a mistyped path would give none."""
    if choice and not Path(choice).exists():
        raise Error(f"The store {choice} does not exist. Check its path, or tune with it first.")
    return Store(choice)
