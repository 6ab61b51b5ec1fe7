"""Lets one of a user's processes at a time use a physical device, whichever API reaches it.

The locks are the system's, on files that exist only while they are held, so no crash leaves a device locked.
"""

import fcntl
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.spec.errors import Error

# Set where code runs only in another's turn, as a worker's does: it would wait for that turn to end for ever.
IN_TURN = "KERNDYNO_IN_TURN"
_PATIENCE_S = 5.0
_this_thread = threading.local()

Claims = Sequence[tuple[str, int]]


def turn_on(device: DeviceInfo) -> AbstractContextManager[None]:
    """Wait until no other thread or process has the device, and keep them out."""
    return _holding(_claims(device), device.id)


@contextmanager
def turn_for_users_code(device: DeviceInfo) -> Iterator[None]:
    """A turn that the threads and processes started meanwhile share, for they could not wait for its end."""
    with turn_on(device):
        outermost = IN_TURN not in os.environ
        os.environ[IN_TURN] = "1"
        try:
            yield
        finally:
            if outermost:
                os.environ.pop(IN_TURN, None)


def while_compiling() -> AbstractContextManager[None]:
    """Keep out those that would time on the host's cores, but not other compilers."""
    return _holding([("host", fcntl.LOCK_SH)], "cpu")


def named(name: str, what: str) -> AbstractContextManager[None]:
    """Keep the user's other processes from the same work. `what` is for the notice of a long wait."""
    return _locked(f"{name}.lock", fcntl.LOCK_EX, what)


@contextmanager
def turn_if_free(device: DeviceInfo) -> Iterator[bool]:
    """Whether the device was free and unwanted, and is now held."""
    with ExitStack() as held:
        try:
            _take(held, [(name, mode | fcntl.LOCK_NB) for name, mode in _claims(device)], device.id)
        except BlockingIOError:
            held.close()
            free = False
        else:
            free = True
        yield free


def _claims(device: DeviceInfo) -> Claims:
    """A GPU whose API does not say which card it is could be any of them."""
    if device.is_host:
        return [("host", fcntl.LOCK_EX)]
    if device.pci_address is None:
        return [("gpus", fcntl.LOCK_EX)]
    return [("gpus", fcntl.LOCK_SH), ("pci-{:x}-{:x}-{:x}".format(*device.pci_address), fcntl.LOCK_EX)]


@contextmanager
def _holding(claims: Claims, what: str) -> Iterator[None]:
    """A thread may ask again for what it has, as a progress callback that measures would."""
    own: set[str] = vars(_this_thread).setdefault("names", set())
    new = [] if IN_TURN in os.environ else [claim for claim in claims if claim[0] not in own]
    with ExitStack() as held:
        _take(held, new, what)
        held.callback(own.difference_update, dict(new))
        own.update(dict(new))
        yield


def _take(held: ExitStack, claims: Claims, what: str) -> None:
    """Whoever waits holds the gate, so that one who has just had a turn cannot take the next as well."""
    for name, mode in claims:
        if not os.path.lexists(_path(f"{name}.gate")):  # nobody waits
            with suppress(BlockingIOError):
                held.enter_context(_locked(f"{name}.lock", mode | fcntl.LOCK_NB, what))
                continue
        with _locked(f"{name}.gate", fcntl.LOCK_EX | mode & fcntl.LOCK_NB, what):
            held.enter_context(_locked(f"{name}.lock", mode, what))


def _path(name: str) -> Path:
    """Not in TMPDIR or the cache folder: they differ between one user's jobs, or are shared between machines."""
    return Path(os.environ.get("KERNDYNO_LOCK_DIR") or "/tmp", f"kerndyno-{os.getuid()}-{name}")


@contextmanager
def _locked(name: str, mode: int, what: str) -> Iterator[None]:
    path = _path(name)
    while True:
        try:
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            raise Error(f"Cannot lock {path}: {error.strerror}. Set KERNDYNO_LOCK_DIR to a writable folder.") from None
        with os.fdopen(descriptor, "rb", buffering=0):
            _wait_for(descriptor, mode, what)
            if not _is_at(descriptor, path):  # its last holder removed it
                continue
            try:
                yield
            finally:
                with suppress(OSError):  # others share it, and the last of them removes it
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if _is_at(descriptor, path):
                        path.unlink()
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a callback has forked
            return


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _wait_for(descriptor: int, mode: int, what: str) -> None:
    try:
        return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        if mode & fcntl.LOCK_NB:
            raise
    message = f"Waiting for {what}, which another kerndyno worker is using."
    notice = threading.Timer(_PATIENCE_S, logging.getLogger("kerndyno").warning, [message])
    notice.daemon = True
    notice.start()
    try:
        fcntl.flock(descriptor, mode)
    finally:
        notice.cancel()
