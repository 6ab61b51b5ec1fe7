"""Reads clocks through NVML. It never sets any."""

from functools import cache
from typing import Any

from kerndyno.backends.protocol import Clocks

_SLOWDOWNS = {0x04: "the power cap", 0x08: "a hardware slowdown", 0x20 | 0x40: "heat", 0x80: "the power brake"}


@cache
def _nvml() -> Any:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def driver_version() -> str:
    return str(_nvml().nvmlSystemGetDriverVersion()) if _nvml() else ""


@cache
def _device(bus_id: str) -> tuple[Any, float]:
    handle = _nvml().nvmlDeviceGetHandleByPciBusId(bus_id)
    return handle, float(_nvml().nvmlDeviceGetMaxClockInfo(handle, _nvml().NVML_CLOCK_SM))


def clocks(bus_id: str) -> Clocks:
    """The multiprocessors' clock now; nothing where NVML cannot tell."""
    nvml = _nvml()
    if not nvml:
        return Clocks()
    try:
        handle, peak_mhz = _device(bus_id)
        mhz = float(nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM))
        # Asking for the reasons is slow, and at the peak there are none.
        reasons = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle) if mhz < peak_mhz else 0
    except nvml.NVMLError:
        return Clocks()
    return Clocks(mhz, peak_mhz, tuple(cause for mask, cause in _SLOWDOWNS.items() if reasons & mask))
