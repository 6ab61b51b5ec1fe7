"""The arguments of one call of a dispatcher, and the quickest way to read each library's arrays."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec.dtypes import DType
from kerndyno.spec.errors import Error
from kerndyno.spec.frameworks import framework_of
from kerndyno.spec.values import Case

Call = Callable[[Sequence[Any]], None]


@dataclass(frozen=True)
class ArrayLibrary:
    """`describe` gives an array's shape, its GPU's number (-1 on the host), whether its memory holds its values, its
    type, and whatever else could change a call. `stream` and `allocate` take such a number.
    """

    name: str
    describe: Callable[[Any], tuple[Any, ...]]
    address: Callable[[Any], int]
    stream: Callable[[int], int]
    allocate: Callable[[int, int, bool], Any]


# By the names under which compiled graphs call them.
DISPATCHERS: WeakValueDictionary[str, Callable[..., None]] = WeakValueDictionary()
# By the arrays' classes, as they turn up.
LIBRARIES: dict[type, ArrayLibrary] = {}


def library_of(value: object) -> ArrayLibrary | None:
    if type(value) not in LIBRARIES and (name := framework_of(value)):
        LIBRARIES[type(value)] = {"numpy": _numpy, "torch": _torch, "cupy": _cupy}[name](sys.modules[name])
    return LIBRARIES.get(type(value))


def _numpy(_: Any) -> ArrayLibrary:
    return ArrayLibrary(
        "numpy",
        lambda a: (a.shape, -1, a.dtype.isnative, a.dtype, a.strides, a.flags.writeable),
        lambda array: array.ctypes.data,
        lambda _: 0,
        lambda nbytes, _, zero: (np.zeros if zero else np.empty)(nbytes, np.uint8),
    )


def _torch(torch: Any) -> ArrayLibrary:
    def allocate(nbytes: int, gpu: int, zero: bool) -> Any:
        return (torch.zeros if zero else torch.empty)(nbytes, dtype=torch.uint8, device="cpu" if gpu < 0 else gpu)

    strided = torch.strided
    return ArrayLibrary(
        "torch",
        lambda t: (
            t.shape,
            t.get_device(),
            (plain := (t.is_cuda or t.is_cpu) and t.layout is strided and not t.is_conj() and not t.is_neg()),
            t.dtype,
            plain and t.stride(),
        ),
        torch.Tensor.data_ptr,
        # As Triton gets it. The public call takes as long as the launch.
        lambda gpu: 0 if gpu < 0 else torch._C._cuda_getCurrentRawStream(gpu),
        allocate,
    )


def _cupy(cupy: Any) -> ArrayLibrary:
    def allocate(nbytes: int, gpu: int, zero: bool) -> Any:
        with cupy.cuda.Device(gpu):
            return (cupy.zeros if zero else cupy.empty)(nbytes, np.uint8)

    return ArrayLibrary(
        "cupy",
        lambda array: (array.shape, array.data.device_id, True, array.dtype, array.strides),
        lambda array: array.data.ptr,
        lambda gpu: cupy.cuda.get_current_stream(gpu).ptr,
        allocate,
    )


@dataclass
class CallArguments:
    """One call, as a planner takes it. `positions` says where in the call's values each argument is."""

    case: Case
    scope: dict[str, Any]
    slots: dict[str, BufferPlan | np.generic]
    positions: dict[str, int]
    library: ArrayLibrary
    gpu: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: slot.shape for name, slot in self.slots.items() if isinstance(slot, BufferPlan)}


def as_scalar(name: str, value: Any, dtype: DType) -> np.generic:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        scalar: Any = np.array(value, dtype)[()]
        if isinstance(scalar, np.generic) and value is not None and (dtype.kind not in "iub" or scalar == value):
            return scalar
    raise Error(f"{name}={value!r} cannot be held as {dtype}, which the kernel takes.")
