"""Connections to a SQLite file that are safe on any file system.

A write-ahead log makes a commit cheap, but it shares memory among its users, so they must be on one machine
(sqlite.org/wal.html). A file therefore gets one only if it is created on a local disk, and loses it for good as soon
as it is opened over a network.
"""

import errno
import fcntl
import os
import re
import socket
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

_WAIT_S = 60.0
_ABANDONED_S = 20.0  # a lock is held for one statement
_MOUNTS = Path("/proc/self/mounts")
# Any other type may be shared: there are too many network and cluster file systems to name.
_LOCAL_TYPES = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "tmpfs", "ramfs", "overlay"}


class Database:
    """`is_new` says whether a file is empty, and raises if it is one that must not be changed."""

    def __init__(self, path: Path | None, is_new: Callable[[sqlite3.Connection], bool]) -> None:
        self._path, self._is_new = Path(os.path.realpath(path or ".")), is_new
        self._kept: sqlite3.Connection | None = None
        if path is None:
            self._kept = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        elif is_local(self._path):
            self._kept = self._with_log()

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """For one transaction."""
        if self._kept:
            yield self._kept
            return
        # Opening the file anew is what makes a network file system show another machine's writes.
        with (
            _locked(self._path),
            closing(_connect(self._path, "unix" if _has_locks(self._path) else "unix-none")) as db,
        ):
            db.execute("PRAGMA locking_mode = EXCLUSIVE")  # so that a log is read without shared memory
            self._is_new(db)
            db.execute("PRAGMA journal_mode = DELETE")
            yield db

    def close(self) -> None:
        if self._kept:
            self._kept.close()

    def _with_log(self) -> sqlite3.Connection | None:
        """None if the file has no log, since a machine that this disk is exported to may be using it."""
        db, deadline = _connect(self._path, "unix"), time.monotonic() + _WAIT_S
        try:
            while True:
                try:
                    (mode,) = db.execute(f"PRAGMA journal_mode{' = WAL' * self._is_new(db)}").fetchone()
                    break
                except sqlite3.OperationalError as error:  # switching to a log ignores the busy timeout
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)
            db.execute("PRAGMA synchronous = NORMAL")  # a commit survives a kill without waiting for the disk
        except BaseException:
            db.close()
            raise
        if mode == "wal":
            return db
        db.close()
        return None


def is_local(path: Path) -> bool:
    """Whether a resolved path is known to be on a disk of this machine."""
    try:
        mounts = [line.split(b" ")[1:3] for line in _MOUNTS.read_bytes().splitlines()]
    except OSError:
        return False
    # Of two mounts at one place, the later hides the earlier.
    types = {re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), place): kind for place, kind in mounts}
    nearest = next((types[name] for place in (path, *path.parents) if (name := os.fsencode(place)) in types), b"")
    return nearest.decode(errors="replace") in _LOCAL_TYPES


def _connect(path: Path, vfs: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?vfs={vfs}", _WAIT_S, isolation_level=None, uri=True)


def _has_locks(path: Path) -> bool:
    """Lustre without `flock`, or NFS without its lock service, refuses the locks that SQLite would take."""
    with Path(f"{path}-lock").open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
    return True


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """By creating a file. Many mounts keep SQLite's own locks within one machine, and say nothing of it."""
    lock, own = Path(f"{path}-lock"), f"{socket.gethostname()} {os.getpid()} {uuid.uuid4().hex}"
    seen, since = None, time.monotonic()
    while not _create(lock, own):
        # Timed on this machine's clock alone, which may differ from the server's.
        if (holder := _holder(lock)) != seen:
            seen, since = holder, time.monotonic()
        if holder is not None and (_has_died(holder) or time.monotonic() - since > _ABANDONED_S):
            _release(lock, holder)
        time.sleep(0.005)
    try:
        yield
    finally:
        _release(lock, own)


def _create(lock: Path, holder: str) -> bool:
    try:
        file = lock.open("x")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(holder)
    except BaseException:
        lock.unlink(missing_ok=True)
        raise
    return True


def _holder(lock: Path) -> str | None:
    try:
        return lock.read_text(errors="replace")
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return None


def _release(lock: Path, holder: str) -> None:
    if _holder(lock) == holder:
        lock.unlink(missing_ok=True)


def _has_died(holder: str) -> bool:
    if found := re.fullmatch(rf"{re.escape(socket.gethostname())} (\d{{1,9}}) \w+", holder):
        try:
            with suppress(PermissionError):
                os.kill(int(found[1]), 0)
        except ProcessLookupError:
            return True
    return False
