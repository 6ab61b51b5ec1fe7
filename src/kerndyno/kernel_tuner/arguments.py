"""A script's `arguments`, on the host and on a device."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kerndyno as kd
from kerndyno.kernel_tuner.errors import BadArgument, require


def on_host(value: Any, name: str) -> Any:
    """A NumPy scalar, or an array of any library as NumPy's."""
    if isinstance(value, np.generic):
        return value
    require(hasattr(value, "dtype"), name, value, "an array, or a NumPy scalar such as np.int32(1)")
    try:
        return kd.In(value).array
    except kd.Error as error:
        raise BadArgument(f"In {name}: {error}") from None


def _argument(value: Any, name: str) -> Any:
    return kd.Local(value.size) if type(value).__name__ == "LocalMemory" else on_host(value, name)  # PyOpenCL's


class Arguments:
    def __init__(self, given: Any, device: kd.Device) -> None:
        require(isinstance(given, list | tuple), "arguments", given, "a list of arrays and NumPy scalars")
        self.device, self.values = device, [_argument(value, f"arguments[{at}]") for at, value in enumerate(given)]
        self.arrays = [at for at, value in enumerate(self.values) if isinstance(value, np.ndarray)]

    @cached_property
    def bound(self) -> list[Any]:
        """What a launch takes."""
        self.device.zeros(1)  # which opens the device even if there is no array, before several threads would
        return [self.upload(at) if at in self.arrays else value for at, value in enumerate(self.values)]

    def upload(self, at: int) -> kd.Buffer:
        """A new buffer with the values that the script gave."""
        return self.device.buffer(in_memory_order(self.values[at]))

    def read(self, at: int) -> Any:
        """As the kernel has left it."""
        if at not in self.arrays:
            return self.values[at]
        array = self.bound[at].read()
        return array.T if np.isfortran(self.values[at]) else array


def in_memory_order(array: NDArray[Any]) -> NDArray[Any]:
    """Kernel Tuner copies memory, so a kernel sees a column-major array as column-major."""
    return array.T if np.isfortran(array) else array
