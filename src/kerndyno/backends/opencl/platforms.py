"""OpenCL's devices, and its errors as ours."""

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import pyopencl as cl

from kerndyno.backends import LANGUAGES, host
from kerndyno.backends.limits import per_axis
from kerndyno.backends.protocol import DeviceInfo, Unavailable
from kerndyno.backends.queued.device import ASSUMED_CACHE_BYTES
from kerndyno.spec.errors import DeviceFault, InvalidLaunch, OutOfMemory

_FEATURES = {"cl_khr_fp16": "float16", "cl_khr_fp64": "float64", "cl_khr_subgroups": "subgroups"}
_NO_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY")
_REFUSED_LAUNCH = ("INVALID_WORK_GROUP_SIZE", "INVALID_WORK_ITEM_SIZE", "INVALID_GLOBAL_WORK_SIZE")


@cache
def devices() -> list[Any]:
    """Those that can compile, GPUs first. A broken driver hides no other, and one registered twice counts once."""
    found = []
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += [device for device in platform.get_devices() if device.available and device.compiler_available]
    return sorted(dict.fromkeys(found), key=_is_software)


@cache
def context(index: int) -> Any:
    with errors():
        return cl.Context([devices()[index]])


def describe_devices() -> list[DeviceInfo]:
    if not devices():
        raise Unavailable(
            "OpenCL finds no device. Install your GPU's OpenCL driver, or one for the CPU (pocl-opencl-icd)."
        )
    return [_describe(index, device) for index, device in enumerate(devices())]


@contextlib.contextmanager
def errors() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        name = cl.status_code.to_string(error.code, "error %d")
        if name in _NO_MEMORY:
            raise OutOfMemory(
                "The device is out of memory. Use a smaller case, or end other programs that use it."
            ) from None
        if name in _REFUSED_LAUNCH:
            raise InvalidLaunch(
                f"The driver refused the launch: {name}. Check it against reqd_work_group_size."
            ) from None
        raise DeviceFault(f"The device reported {name} in {error.routine}.") from None


def _is_software(device: Any) -> bool:
    return bool(device.type & cl.device_type.CPU)


def _describe(index: int, device: Any) -> DeviceInfo:
    software, extensions = _is_software(device), device.extensions.split()
    return DeviceInfo(
        id=f"opencl:{index}",
        backend="opencl",
        index=index,
        model=device.name.strip() + (", software" if software else ""),
        driver=f"{device.platform.name} {device.driver_version}",
        arch=" ".join(device.version.split()[:2]),
        is_host=software,
        languages=LANGUAGES["opencl"],
        memory_bytes=device.global_mem_size,
        # GPUs tend to report their first cache, not their last.
        cache_bytes=host.cache_bytes() if software else max(device.global_mem_cache_size, ASSUMED_CACHE_BYTES),
        limits={
            "multiprocessors": device.max_compute_units,
            "max_threads_per_block": device.max_work_group_size,
            "max_shared_bytes": device.local_mem_size,
            **per_axis("block", device.max_work_item_sizes),
            "max_buffer_bytes": device.max_mem_alloc_size,
            "max_allocation_bytes": device.max_mem_alloc_size,
        },
        features=tuple(ours for theirs, ours in _FEATURES.items() if theirs in extensions),
        is_software=software,
        pci_address=_pci_address(device) if "cl_nv_device_attribute_query" in extensions else None,
    )


def _pci_address(device: Any) -> tuple[int, int, int] | None:
    try:
        return device.pci_domain_id_nv, device.pci_bus_id_nv, device.pci_slot_id_nv
    except cl.Error:
        return None
