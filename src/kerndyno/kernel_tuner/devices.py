"""Which of kerndyno's devices a script means, and what Kernel Tuner calls it."""

import itertools
import platform as host
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import kerndyno as kd
from kerndyno.kernel_tuner.errors import require, whole

# Those that this process has used, for the metadata file.
USED: dict[str, kd.Device] = {}
_OPENCL_FACTS: dict[str, dict[str, str]] = {}


def choose(language: str, device: Any, platform: Any) -> kd.Device:
    device, platform = whole(device, "device"), whole(platform, "platform")
    if language == "opencl":
        chosen = _of_opencl(device, platform)
    else:
        require(not platform, "platform", platform, "0, as only OpenCL has platforms")
        require(language == "cuda" or not device, "device", device, "0 for C, which runs on the CPU")
        chosen = kd.device(f"cuda:{device}" if language == "cuda" else "cpu")
    return USED.setdefault(chosen.id, chosen)


def name_of(device: kd.Device) -> str:
    """As in Kernel Tuner's cache files, so that either tool can go on with the other's."""
    return host.processor() if device.id == "cpu" else device.model.removesuffix(", software")


def describe(device: kd.Device) -> dict[str, Any]:
    facts = {"device_name": name_of(device), "device_model": device.model, "driver_version": device.driver}
    if device.id.startswith("cuda"):
        facts["compute_capability"] = "".join(filter(str.isdigit, device.arch))
    return facts | _OPENCL_FACTS.get(device.id, {})


def _of_opencl(device: int, platform: int) -> kd.Device:
    """Kernel Tuner counts within a platform. kerndyno counts across them, GPUs first."""
    usable = list(_opencl_devices())
    import pyopencl

    platforms = pyopencl.get_platforms()
    require(platform < len(platforms), "platform", platform, f"an index into {[one.name for one in platforms]}")
    names = [one.name.strip() for one in platforms[platform].get_devices()]
    require(device < len(names), "device", device, f"an index into {names}")
    alike = [one for one in usable if name_of(one) == names[device] and platforms[platform].name in one.driver]
    position = names[:device].count(names[device])
    require(position < len(alike), "device", device, "one that is available and has a compiler")
    own = platforms[platform].get_devices()[device]
    _OPENCL_FACTS[alike[position].id] = {
        "platform_name": own.platform.name,
        "platform_version": own.platform.version,
        "device_version": own.version,
        "opencl_c_version": own.opencl_c_version,
    }
    return alike[position]


def _opencl_devices() -> Iterator[kd.Device]:
    """With the software devices, which "opencl:all" may leave out. If there is none, the error says what to install."""
    yield kd.device("opencl:0")
    with suppress(kd.Error):
        for index in itertools.count(1):
            yield kd.device(f"opencl:{index}")
