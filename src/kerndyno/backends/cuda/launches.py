"""Modules and memory on the GPU, and launches that are checked and packed once and then made many times."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from kerndyno.backends.cuda.compiler import parameters
from kerndyno.backends.cuda.driver import checked
from kerndyno.backends.limits import require_threads_within, require_within_limits
from kerndyno.backends.protocol import Binary, DeviceInfo, Dispatch, Region
from kerndyno.backends.signatures import require_fit
from kerndyno.spec.dtypes import Array
from kerndyno.spec.errors import CompileError, DeviceFault, Error, InvalidLaunch
from kerndyno.spec.launch import Launch, NoGrid

_PORTABLE_CLUSTER, _LARGEST_CLUSTER = 8, 16


def _release(context: Any, free: Any, handle: Any) -> None:
    # The collector may run in any thread. After a fault these calls fail, and there is nothing left to free.
    if not cu.cuCtxPushCurrent(context)[0]:
        free(handle)
        cu.cuCtxPopCurrent()


def release_with(owner: object, free: Any, handle: Any) -> None:
    weakref.finalize(owner, _release, checked(cu.cuCtxGetCurrent()), free, handle).atexit = False


class Memory:
    def __init__(self, nbytes: int) -> None:
        self.address = int(checked(cu.cuMemAlloc(max(nbytes, 1))))
        release_with(self, cu.cuMemFree, self.address)


def address(region: Region) -> int:
    return int(region.memory.address) + region.offset


class Module:
    """As the `memory` of a region it starts at address 0, so that a region over a symbol keeps it loaded."""

    address = 0

    def __init__(self, binary: Binary) -> None:
        status, self.handle = cu.cuModuleLoadData(binary.code)
        if status == cu.CUresult.CUDA_ERROR_NO_BINARY_FOR_GPU:
            raise CompileError("error: the binary is for another GPU. Leave -arch out of the options.")
        checked((status,))
        release_with(self, cu.cuModuleUnload, self.handle)
        self.calls = binary.calls

    def function(self, symbol: str) -> Any:
        return checked(cu.cuModuleGetFunction(self.handle, symbol.encode()))

    def kernel(self, index: int) -> Any:
        """That of a call."""
        return self.function(self.calls[index]["symbol"])


def cells_of(args: Sequence[Region | np.generic]) -> list[Array]:
    return [np.array(np.uint64(address(a)) if isinstance(a, Region) else a) for a in args]


class PackedLaunch:
    """A kernel with its arguments. `values` may be changed between launches."""

    def __init__(self, function: Any, launch: Launch, args: Sequence[Region | np.generic]) -> None:
        self.values = cells_of(args)
        self._pointers = np.array([value.ctypes.data for value in self.values], np.uint64)
        self._parameters = self._pointers.ctypes.data if args else 0
        self._function = function
        self._config = cu.CUlaunchConfig()
        self._config.gridDimX, self._config.gridDimY, self._config.gridDimZ = launch.grid
        self._config.blockDimX, self._config.blockDimY, self._config.blockDimZ = launch.block
        self._config.sharedMemBytes = launch.shared_bytes
        attributes = []
        if launch.cluster:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = launch.cluster
        if launch.cooperative:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
        if attributes:
            self._config.attrs, self._config.numAttrs = attributes, len(attributes)

    def __call__(self, stream: Any) -> None:
        self._config.hStream = stream
        result = cu.cuLaunchKernelEx(self._config, self._function, self._parameters, 0)
        if result[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise InvalidLaunch("The driver refused the launch. Check it against the kernel's launch attributes.")
        checked(result)


def inspect(dispatch: Dispatch, info: DeviceInfo) -> dict[str, float]:
    """Check a launch against the limits, give the kernel the permissions that it needs, and count its resources."""
    noted, launch = dispatch.module.calls[dispatch.index], dispatch.launch
    require_fit(dispatch.call, parameters(noted))
    if (function := dispatch.module.kernel(dispatch.index)) is None:
        if replace(launch, stream=None) not in (Launch(), NoGrid()):
            raise Error(
                f"{dispatch.call.entry} is a host function, which chooses its own grid. Leave the grid out of its "
                "launch, or set entry= to a __global__ function."
            )
        return {}
    if isinstance(launch, NoGrid):
        raise Error(f"{dispatch.call.entry} is a kernel, so it needs a launch, such as kd.Launch.cover(n, block=256).")

    def attribute(name: str) -> Any:
        return getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")

    def get(name: str) -> int:
        return int(checked(cu.cuFuncGetAttribute(attribute(name), function)))

    threads, registers = math.prod(launch.block), get("NUM_REGS")
    shared_bytes = get("SHARED_SIZE_BYTES") + launch.shared_bytes
    require_within_limits(launch, shared_bytes, info)
    require_legal_cluster(launch)
    cause = f"its {registers} registers per thread or its __launch_bounds__"
    require_threads_within(launch, get("MAX_THREADS_PER_BLOCK"), cause)
    if launch.shared_bytes > get("MAX_DYNAMIC_SHARED_SIZE_BYTES"):
        checked(cu.cuFuncSetAttribute(function, attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"), launch.shared_bytes))
    if launch.cluster and math.prod(launch.cluster) > _PORTABLE_CLUSTER:
        try:
            checked(cu.cuFuncSetAttribute(function, attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED"), 1))
        except DeviceFault:
            raise InvalidLaunch(f"The cluster is past the limit of {_PORTABLE_CLUSTER} blocks.") from None
    resident = checked(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, launch.shared_bytes))
    most = resident * info.limits["multiprocessors"]
    if launch.cooperative and math.prod(launch.grid) > most:
        raise InvalidLaunch(f"{math.prod(launch.grid)} cooperative blocks are past the limit of {most} resident ones.")
    warp = info.limits["warp_size"]
    resources = {
        "registers": registers,
        "spill_bytes": noted["spill_bytes"],
        "local_bytes": get("LOCAL_SIZE_BYTES"),
        "shared_bytes": shared_bytes,
        "occupancy": resident * -(-threads // warp) * warp / info.limits["max_threads_per_multiprocessor"],
        "resident_share": math.prod(launch.grid) / most if launch.cooperative else None,
    }
    return {name: value for name, value in resources.items() if value is not None}


def require_legal_cluster(launch: Launch) -> None:
    if launch.cluster:
        if math.prod(launch.cluster) > _LARGEST_CLUSTER:
            raise InvalidLaunch(f"The cluster {launch.cluster} is past the limit of {_LARGEST_CLUSTER} blocks.")
        if any(size == 0 or blocks % size for blocks, size in zip(launch.grid, launch.cluster, strict=True)):
            raise InvalidLaunch(f"The grid {launch.grid} is not a multiple of the cluster {launch.cluster}.")
