"""The driver API, with its errors as exceptions, and what it says about the devices."""

import ctypes
from contextlib import suppress
from functools import cache, partial
from typing import Any

from cuda.bindings import driver as cu

from kerndyno.backends import LANGUAGES
from kerndyno.backends.cuda import INSTALL_12, nvml
from kerndyno.backends.protocol import CacheLevel, DeviceInfo, Unavailable
from kerndyno.spec.errors import DeviceFault, InvalidLaunch, OutOfMemory

_REFUSED_LAUNCH = ("LAUNCH_OUT_OF_RESOURCES", "COOPERATIVE_LAUNCH_TOO_LARGE", "INVALID_CLUSTER_SIZE")
_LIMITS = {
    "multiprocessors": "MULTIPROCESSOR_COUNT",
    "warp_size": "WARP_SIZE",
    "max_threads_per_block": "MAX_THREADS_PER_BLOCK",
    "max_threads_per_multiprocessor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "max_shared_bytes": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    **{f"max_{part}_{axis}": f"MAX_{part}_DIM_{axis}".upper() for part in ("block", "grid") for axis in "xyz"},
}


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, which the bindings return after its status."""
    status = result[0]
    if not status:
        return result[1] if len(result) == 2 else result[1:]
    text = f"{(cu.cuGetErrorString(status)[1] or b'unknown error').decode()} ({status.name})"
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemory("The GPU is out of memory. Use a smaller case, or end other programs that use it.")
    if status.name.removeprefix("CUDA_ERROR_") in _REFUSED_LAUNCH:
        raise InvalidLaunch(f"The driver refused the launch: {text}.")
    raise DeviceFault(f"The GPU reported: {text}.")


# The bindings call newer forms of the next two functions, which drivers before 580 and 570 lack.
def synchronize() -> None:
    """Waits for all the work in the current context."""
    checked((cu.CUresult(_library().cuCtxSynchronize()),))


def elapsed_s(start: Any, end: Any) -> float:
    """The time from one event to another."""
    ms = ctypes.c_float()
    status = _library().cuEventElapsedTime(ctypes.byref(ms), ctypes.c_void_p(int(start)), ctypes.c_void_p(int(end)))
    return float(checked((cu.CUresult(status), ms.value))) / 1e3


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def cuda_version() -> int | None:
    """The newest CUDA that the driver knows, such as 12040; None with no driver. It does not start the driver."""
    with suppress(OSError):
        version = ctypes.c_int()
        _library().cuDriverGetVersion(ctypes.byref(version))
        return version.value
    return None


def oldest_capability() -> int | None:
    """That of the oldest GPU, such as 70; None until the driver has been started."""
    with suppress(DeviceFault, RuntimeError, OSError):
        count = checked(cu.cuDeviceGetCount()) if cuda_version() else 0
        return min((_capability(checked(cu.cuDeviceGet(index))) for index in range(count)), default=None)
    return None


def describe_devices() -> list[DeviceInfo]:
    if not (version := cuda_version()):
        raise Unavailable("No NVIDIA driver was found. Install one, version 525 or later.")
    driver = f"{nvml.driver_version()} CUDA {version // 1000}.{version % 1000 // 10}".strip()
    if version < 12000:
        raise Unavailable(f"The NVIDIA driver ({driver}) is older than CUDA 12. Install version 525 or later.")
    try:
        checked(cu.cuInit(0))
    except DeviceFault as error:
        raise Unavailable(f"{error} Check nvidia-smi and CUDA_VISIBLE_DEVICES.") from None
    except (RuntimeError, OSError) as error:
        raise Unavailable(f"cuda-bindings cannot use the NVIDIA driver ({driver}): {error}. {INSTALL_12}") from None
    found = [_describe(index, driver) for index in range(checked(cu.cuDeviceGetCount()))]
    if not found:
        raise Unavailable("The NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return found


def multiprocessor_resources(index: int) -> dict[str, int]:
    """The `count` of a GPU's multiprocessors, and what each has for the blocks that it holds."""
    attribute = partial(_attribute, checked(cu.cuDeviceGet(index)))
    each = {"threads": "THREADS", "blocks": "BLOCKS", "registers": "REGISTERS", "shared_bytes": "SHARED_MEMORY"}
    return {
        "count": attribute("MULTIPROCESSOR_COUNT"),
        "reserved_shared_bytes": attribute("RESERVED_SHARED_MEMORY_PER_BLOCK"),
        **{name: attribute(f"MAX_{source}_PER_MULTIPROCESSOR") for name, source in each.items()},
    }


def _attribute(device: Any, name: str) -> int:
    return int(checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)))


def _capability(device: Any) -> int:
    return 10 * _attribute(device, "COMPUTE_CAPABILITY_MAJOR") + _attribute(device, "COMPUTE_CAPABILITY_MINOR")


def _describe(index: int, driver: str) -> DeviceInfo:
    device = checked(cu.cuDeviceGet(index))
    attribute, capability = partial(_attribute, device), _capability(device)
    since = {"float16": 53, "bfloat16": 80, "fp8": 89, "float64": 13, "matrix": 70, "cooperative": 60, "cluster": 90}
    # L1 and shared memory are one store, of which the driver tells only the part that can be shared.
    l1, l2 = attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"), attribute("L2_CACHE_SIZE")
    return DeviceInfo(
        id=f"cuda:{index}",
        backend="cuda",
        index=index,
        model=checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode().strip(),
        driver=driver,
        # The binary only ever runs on this model, so it may use what is specific to it.
        arch=f"sm_{capability}{'a' if capability >= 90 else ''}",
        is_host=False,
        languages=LANGUAGES["cuda"],
        memory_bytes=int(checked(cu.cuDeviceTotalMem(device))),
        cache_bytes=l2,
        limits={name: attribute(source) for name, source in _LIMITS.items()},
        features=tuple(name for name, first in since.items() if capability >= first),
        pci_address=(attribute("PCI_DOMAIN_ID"), attribute("PCI_BUS_ID"), attribute("PCI_DEVICE_ID")),
        caches=(CacheLevel("L1", l1, l1 * attribute("MULTIPROCESSOR_COUNT")), CacheLevel("L2", l2, l2)),
    )
