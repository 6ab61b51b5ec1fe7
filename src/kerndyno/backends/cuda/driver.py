"""The driver API, with its errors as exceptions, and what it says about the devices."""

from typing import Any

from cuda.bindings import driver as cu

from kerndyno.backends import LANGUAGES
from kerndyno.backends.cuda import nvml
from kerndyno.backends.protocol import DeviceInfo, Unavailable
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


def describe_devices() -> list[DeviceInfo]:
    try:
        checked(cu.cuInit(0))
    except DeviceFault as error:
        raise Unavailable(f"{error} Check nvidia-smi and CUDA_VISIBLE_DEVICES.") from None
    except (RuntimeError, OSError):
        raise Unavailable("No NVIDIA driver was found. Install one, version 580 or later.") from None
    version = checked(cu.cuDriverGetVersion())
    driver = f"{nvml.driver_version()} CUDA {version // 1000}.{version % 1000 // 10}".strip()
    if version < 13000:
        raise Unavailable(f"The NVIDIA driver ({driver}) is older than CUDA 13. Install version 580 or later.")
    found = [_describe(index, driver) for index in range(checked(cu.cuDeviceGetCount()))]
    if not found:
        raise Unavailable("The NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return found


def _describe(index: int, driver: str) -> DeviceInfo:
    device = checked(cu.cuDeviceGet(index))

    def attribute(name: str) -> int:
        return int(
            checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device))
        )

    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    since = {"float16": 53, "bfloat16": 80, "fp8": 89, "float64": 13, "matrix": 70, "cooperative": 60, "cluster": 90}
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
        cache_bytes=attribute("L2_CACHE_SIZE"),
        limits={name: attribute(source) for name, source in _LIMITS.items()},
        features=tuple(name for name, first in since.items() if capability >= first),
        pci_address=(attribute("PCI_DOMAIN_ID"), attribute("PCI_BUS_ID"), attribute("PCI_DEVICE_ID")),
    )
