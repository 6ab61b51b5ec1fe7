"""Loads what nvcc has built, which is a shared library with its own CUDA runtime, and calls its host functions."""

import ctypes
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from kerndyno.backends.cpu.native import Library
from kerndyno.backends.cuda.driver import checked, cuda_version, synchronize
from kerndyno.backends.cuda.launches import PackedLaunch, cells_of, release_with
from kerndyno.backends.cuda.queues import order
from kerndyno.backends.protocol import Binary, Dispatch, Region
from kerndyno.spec.errors import CompileError, InvalidLaunch, OutOfMemory

# As in host_calls.cuh.
_STREAM, _MESSAGE_BYTES = -1, 512
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_NAMES_SINCE = 12030
_NVIDIA_LIBRARY = re.compile(r"lib(cu(blas|dnn|fft|rand|solver|sparse|tensor|dart)|nccl|npp|nvJitLink|nvrtc)")
_pointer = ctypes.c_void_p


class Entry(ctypes.Structure):
    _fields_ = (
        ("function", _pointer),
        ("call", ctypes.CFUNCTYPE(ctypes.c_int, _pointer, _pointer, ctypes.c_char_p)),
        ("codes", ctypes.POINTER(ctypes.c_int)),
        ("count", ctypes.c_int),
    )

    @classmethod
    def of(cls, library: Library, index: int) -> "Entry":
        """That of a call. Reading it needs no driver."""
        entry = cls()
        library.function(f"kerndyno_entry_{index}")(ctypes.byref(entry))
        return entry

    @property
    def parameters(self) -> list[int]:
        """The codes of those that the user gives arguments for."""
        return [code for code in self.codes[: self.count] if code != _STREAM]

    @property
    def stream_places(self) -> list[int]:
        return [place for place in range(self.count) if self.codes[place] == _STREAM]


class HostModule:
    """It serves as a `Module` does. It is made with the context current, which its runtime then adopts."""

    address = 0

    def __init__(self, binary: Binary) -> None:
        # The library was linked without the driver, which a machine that only compiles lacks.
        ctypes.CDLL("libcuda.so.1", os.RTLD_GLOBAL)
        self._library = Library(binary)
        # These take up to seconds to start, so they stay when the config that loaded them goes.
        for name in filter(_NVIDIA_LIBRARY.match, binary.libraries):
            with suppress(OSError):
                ctypes.CDLL(name, os.RTLD_NOLOAD)
        anchor, failure = self._find_kernel(None)
        if anchor is None:
            synchronize()  # raises if the GPU has failed
            raise CompileError(
                f"error: the GPU cannot open what nvcc built: {failure}. Leave -arch and -gencode out of the options, "
                "and use an nvcc that is no newer than the driver."
            )
        self.handle = checked(cu.cuFuncGetModule(anchor))
        self.entries = [Entry.of(self._library, index) for index in range(len(binary.calls))]
        self._kernels = [self._find_kernel(entry.function)[0] for entry in self.entries]
        self.calls = [
            {"parameters": entry.parameters, "spill_bytes": _spill_bytes(kernel, noted)}
            for entry, kernel, noted in zip(self.entries, self._kernels, binary.calls, strict=True)
        ]

    def kernel(self, index: int) -> Any:
        """None if the call's entry is a host function."""
        return self._kernels[index]

    def _find_kernel(self, function: int | None) -> tuple[Any, str]:
        found, message = _pointer(), ctypes.create_string_buffer(_MESSAGE_BYTES)
        failed = self._library.function("kerndyno_find_kernel")(_pointer(function), ctypes.byref(found), message)
        return None if failed else cu.CUfunction(found.value), message.value.decode()


def _spill_bytes(kernel: Any, noted: dict[str, Any]) -> int | None:
    if kernel is None or (cuda_version() or 0) < _NAMES_SINCE:
        return None
    return int(noted["spills"].get(checked(cu.cuFuncGetName(kernel)).decode(), 0))


class HostCall:
    """A host launcher with its arguments. `values` may be changed between calls."""

    def __init__(self, dispatch: Dispatch, args: Sequence[Region | np.generic]) -> None:
        self._name, self._module = dispatch.call.entry, dispatch.module
        self._entry: Entry = dispatch.module.entries[dispatch.index]
        self.values, self._stream = cells_of(args), np.zeros((), np.uint64)
        addresses = [value.ctypes.data for value in self.values]
        for place in self._entry.stream_places:
            addresses.insert(place, self._stream.ctypes.data)
        self._addresses = (_pointer * len(addresses))(*addresses)
        self._message = ctypes.create_string_buffer(_MESSAGE_BYTES)
        self._event = None
        if not self._entry.stream_places:
            self._event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            release_with(self, cu.cuEventDestroy, self._event)

    def __call__(self, stream: Any) -> None:
        """One that takes no stream works on the default one, which is then put in order with `stream`."""
        self._stream[()] = int(stream)
        is_elsewhere = self._event is not None and int(stream) != 0
        if is_elsewhere:
            order(stream, 0, self._event)
        if error := self._entry.call(self._entry.function, self._addresses, self._message):
            synchronize()  # raises if the GPU has failed, which is more than a launch that was refused
            failure = f"{self._name} failed: {self._message.value.decode(errors='replace')}."
            raise OutOfMemory(failure) if error == _OUT_OF_MEMORY else InvalidLaunch(failure)
        if is_elsewhere:
            order(0, stream, self._event)


def is_launcher(dispatch: Dispatch) -> bool:
    return isinstance(dispatch.module, HostModule) and dispatch.module.kernel(dispatch.index) is None


def takes_stream(dispatch: Dispatch) -> bool:
    return bool(dispatch.module.entries[dispatch.index].stream_places)


def packed(dispatch: Dispatch, args: Sequence[Region | np.generic]) -> PackedLaunch | HostCall:
    """What makes a step on a stream."""
    if is_launcher(dispatch):
        return HostCall(dispatch, args)
    return PackedLaunch(dispatch.module.kernel(dispatch.index), dispatch.launch, args)
