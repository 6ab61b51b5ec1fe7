"""The dynamic loader: which shared libraries it gives a kernel, and loading the kernel with just those."""

import _ctypes
import ctypes
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from kerndyno.backends.cpu.tools import run
from kerndyno.backends.dependencies import digest_of
from kerndyno.backends.protocol import Inputs, NeedsNewProcess
from kerndyno.spec.errors import Error

# Their threads outlive the kernel that started them, and would run on in code that is gone.
_THREAD_POOLS = (
    ("libgomp.1.dylib", "libomp.dylib")
    if sys.platform == "darwin"
    else ("libgomp.so.1", "libomp.so", "libomp.so.5", "libiomp5.so", "libtbb.so.12", "libtbb.so.2")
)
_MAIN, _NEW, _RTLD_DI_LMID = 0, -1, 1  # of <dlfcn.h>
# The subfolders for kinds of processor, which the loader tries in each folder first.
_FOR_PROCESSORS = re.compile(r"/(glibc-hwcaps|tls|x86_64|aarch64|haswell|avx512_1|atomics)(/|$)")

_process = ctypes.CDLL(None)
_lock = threading.RLock()
# For each of the loader's namespaces, the digest of what was last loaded under each name.
_namespaces: dict[int, dict[str, str]] = {_MAIN: {}}
# By namespace and symbol: a library that has settled on a definition of it, and whose that is.
_settled: dict[tuple[int, str], Sequence[str]] = {}


def resolve(library: Path, **variables: str) -> tuple[dict[str, str], set[str]] | None:
    """The path of each library that loading this one brings in, by name, and the folders that are searched for them.

    None if the loader does not find them all. A relative path starts at the working folder.
    """
    if not (program := _program()):
        return {}, set()  # macOS, where a library is loaded from the path at which it was linked
    done = run([program, "--list", str(library)], "", None, None, LD_DEBUG="libs", **variables)
    if done.returncode or "=> not found" in done.stdout:
        return None
    found = re.findall(r"^\t(.+?)(?: => (.+))? \(0x\w+\)$", done.stdout, re.MULTILINE)
    searched = {folder for path in re.findall(r"search path=(.*?)\t", done.stderr) for folder in path.split(":")}
    paths = {name: path or name for name, path in found if "/" in (path or name)}
    return paths, {folder or "." for folder in searched if not _FOR_PROCESSORS.search(folder)}


def note_loaded(resolved: tuple[dict[str, str], set[str]] | None, inputs: Inputs) -> dict[str, str]:
    """Adds what `resolve` found to a build's inputs, and gives the digest of each library by name."""
    if not resolved:
        inputs.incomplete = True
        return {}
    paths, folders = resolved
    inputs.files.update(paths.values())
    inputs.folders |= folders
    inputs.names.update(paths)
    return dict(zip(paths, map(digest_of, paths.values()), strict=True))


@cache
def _program() -> str | None:
    maps = Path("/proc/self/maps")
    found = maps.exists() and re.search(rb" (/\S*/ld(?:64)?[-.][^/\s]*)", maps.read_bytes())
    return os.fsdecode(found[1]) if found else None


def load(
    path: str,
    libraries: Mapping[str, str],
    settled: Mapping[str, Sequence[str]] | None = None,
    shadowed: Sequence[str] = (),
) -> ctypes.CDLL:
    """Raises OSError. `libraries` holds the digest of each that it needs.

    The loader takes a name that it has loaded for that same library, though the file was rebuilt or is another
    project's. While such a one is in use, this one goes into another namespace, where the name is free. The same
    goes for the `settled` symbols, each of which keeps one definition while the library given for it is loaded.

    If the process has names that are `shadowed`, the kernel and its libraries look in themselves first.
    """
    settled = settled or {}
    with _lock:
        free = (space for space in _namespaces if not _clashes(space, libraries, settled))
        if (space := next(free, None)) is None:
            space = _new_namespace(_clashes(_MAIN, libraries, settled))
        if shadowed:
            _share_environment()
        try:
            handle = _open(space, path, os.RTLD_DEEPBIND if shadowed else 0)
        except OSError as error:
            if space == _MAIN or "TLS" not in str(error):
                raise
            # Namespaces share little thread-local storage.
            raise _still_loaded(_clashes(_MAIN, libraries, settled)) from None
        _namespaces[space] |= libraries
        _settled.update({(space, symbol): owner for symbol, owner in settled.items()})
        for name in _THREAD_POOLS:
            _if_loaded(space, name)  # and never closed
    loaded = ctypes.CDLL(path, handle=handle)
    if shadowed and space == _MAIN and _allocator(loaded) not in (None, _allocator(_process)):
        unload(handle)
        raise Error(
            f"The kernel or a library of it defines {shadowed[0]}, as the C library or Python does. It cannot have its "
            f"own while LD_PRELOAD or a library replaces malloc. Rename {shadowed[0]}, or give it hidden visibility."
        )
    return loaded


def _share_environment() -> None:
    """A Python may hold `environ` itself. Deep binding then finds the C library's, which nothing has set."""
    with suppress(OSError):  # it is not glibc
        own, used = (ctypes.c_void_p.in_dll(scope, "environ") for scope in (ctypes.CDLL("libc.so.6"), _process))
        own.value = used.value


def _allocator(scope: ctypes.CDLL) -> int | None:
    """Not by malloc itself, for which a program may have an address of its own."""
    return ctypes.cast(getattr(scope, "posix_memalign", 0), ctypes.c_void_p).value


def unload(handle: int) -> None:
    _ctypes.dlclose(handle)


def _clashes(space: int, libraries: Mapping[str, str], settled: Mapping[str, Sequence[str]]) -> list[str]:
    others = [name for name, digest in libraries.items() if _namespaces[space].get(name, digest) != digest]
    for symbol, (_, owner) in settled.items():
        name, earlier = _settled.get((space, symbol), ("", owner))
        others += [name] * (earlier != owner)
    clashes = []
    for name in dict.fromkeys(others):
        if handle := _if_loaded(space, name):
            unload(handle)
            clashes.append(name)
    return clashes


def _new_namespace(clashes: list[str]) -> int:
    """It lasts as long as its C library, which is never closed."""
    try:
        handle, space = _open(_NEW, "libc.so.6"), ctypes.c_long()
    except (OSError, AttributeError):  # there are only a few, and only in glibc
        raise _still_loaded(clashes) from None
    _process.dlinfo(ctypes.c_void_p(handle), _RTLD_DI_LMID, ctypes.byref(space))
    _namespaces[space.value] = {}
    return space.value


def _still_loaded(clashes: list[str]) -> NeedsNewProcess:
    return NeedsNewProcess(
        f"An older {clashes[0]} is still loaded in this process. Drop the programs that use it, or restart Python."
    )


def _if_loaded(space: int, name: str) -> int | None:
    try:
        return _open(space, name, os.RTLD_NOLOAD)
    except OSError:
        return None


def _open(space: int, name: str, flags: int = 0) -> int:
    # A sanitizer's dlopen refuses deep binding, lest malloc escape it. A sanitized kernel links it first, so none does.
    if space == _MAIN and not flags & getattr(os, "RTLD_DEEPBIND", 0):
        return _ctypes.dlopen(name, flags)
    _process.dlmopen.restype, _process.dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    handle: int | None = _process.dlmopen(ctypes.c_long(space), os.fsencode(name), os.RTLD_NOW | flags)
    if not handle:
        raise OSError(os.fsdecode(_process.dlerror() or name))
    return handle
