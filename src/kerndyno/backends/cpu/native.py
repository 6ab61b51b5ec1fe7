"""Native resources of the CPU back end: fenced memory, loaded libraries, and calls into those."""

import contextlib
import ctypes
import mmap
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cpu import loader
from kerndyno.backends.protocol import Binary, Dispatch, Region
from kerndyno.spec.dtypes import Array
from kerndyno.spec.errors import Error, OutOfMemory

_FENCE_BYTES = 2**20
_process = ctypes.CDLL(None)
_mprotect = _process.mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def allocate(nbytes: int) -> Array:
    """Page-aligned zeros between two stretches that fault, so a long overrun crashes and corrupts nothing."""
    padded = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        mapping = mmap.mmap(-1, padded + 2 * _FENCE_BYTES, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise OutOfMemory(f"The host cannot allocate {nbytes:,} bytes. Use a smaller case.") from None
    # NumPy asks for huge pages too, so kernels are timed on the kind of memory that they will be given.
    if nbytes >= 2**22 and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(mapping, np.uint8)
    for offset in (0, _FENCE_BYTES + padded):
        _mprotect(whole.ctypes.data + offset, _FENCE_BYTES, 0)
    return whole[_FENCE_BYTES : _FENCE_BYTES + nbytes]


def address(region: Region) -> int:
    return int(region.memory.ctypes.data) + region.offset


def bindings_of(binary: Binary) -> dict[str, Any]:
    """What `symbols.bindings` gave when it was built."""
    return dict(binary.calls[0].get("bindings", {})) if binary.calls else {}


class Library:
    """A shared library, loaded from bytes."""

    def __init__(self, binary: Binary, unload: bool = True) -> None:
        with tempfile.NamedTemporaryFile(dir=cache_folder("tmp"), suffix=".so") as file:
            file.write(binary.code)
            file.flush()
            # A library built with -ffast-math turns subnormals off for the whole thread as it loads.
            floating_point = ctypes.create_string_buffer(256)
            _process.fegetenv(floating_point)
            try:
                self._dll = loader.load(file.name, binary.libraries, **bindings_of(binary))
                _process.fesetenv(floating_point)
            except OSError as error:
                raise Error(
                    f"The compiled kernel does not load: {error}. If it links to a library, set LD_LIBRARY_PATH; "
                    "if this disk forbids running code, set KERNDYNO_CACHE_DIR to another."
                ) from None
        if unload:
            weakref.finalize(self, loader.unload, self._dll._handle).atexit = False

    def function(self, name: str) -> "ctypes._NamedFuncPointer":
        function: ctypes._NamedFuncPointer = getattr(self._dll, name)
        return function

    def address(self, name: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self._dll, name))


class CpuLauncher:
    """Calls compiled C on a caller's own memory."""

    def __init__(self, dispatches: Sequence[Dispatch]) -> None:
        self.cells, self._calls = [], []
        for step in dispatches:
            words = np.zeros(len(step.args), np.uint64)
            cells = [words[i, ...] if isinstance(arg, Region) else np.array(arg) for i, arg in enumerate(step.args)]
            words[:] = [0 if isinstance(arg, Region) else cells[i].ctypes.data for i, arg in enumerate(step.args)]
            entry = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(step.module.address(f"kerndyno_call_{step.index}"))
            self.cells.append(cells)
            self._calls.append((entry, words.ctypes.data, words, step.module))

    def __call__(self, stream: int) -> None:
        for entry, address, _, _ in self._calls:
            entry(address)
