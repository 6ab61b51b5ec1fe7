"""Reads clocks and energy through NVML. It never sets anything."""

from contextlib import suppress
from functools import cache
from typing import Any

from kerndyno.backends.protocol import Clocks
from kerndyno.spec.errors import Error

POWER_CAP = "the power cap"
_INSTANT_POWER = 186  # NVML_FI_DEV_POWER_INSTANT. The usual reading is the mean of a whole second.
_SLOWDOWNS = {0x04: POWER_CAP, 0x08: "a hardware slowdown", 0x20 | 0x40: "heat", 0x80: "the power brake"}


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


def power_share(bus_id: str) -> float | None:
    if not (nvml := _nvml()):
        return None
    try:
        handle = _device(bus_id)[0]
        (drawn,) = nvml.nvmlDeviceGetFieldValues(handle, [_INSTANT_POWER])
        limit = nvml.nvmlDeviceGetEnforcedPowerLimit(handle)
    except nvml.NVMLError:
        return None
    return float(drawn.value.uiVal / limit) if limit and not drawn.nvmlReturn else None


class EnergyCounter:
    """Of the whole card, with its memory."""

    def __init__(self, bus_id: str) -> None:
        if not _nvml():
            raise Error("NVML did not start. Install nvidia-ml-py, and check that nvidia-smi works.")
        self._bus_id = bus_id
        self.joules()

    def joules(self) -> float:
        try:
            return float(_nvml().nvmlDeviceGetTotalEnergyConsumption(_device(self._bus_id)[0])) / 1e3
        except _nvml().NVMLError as error:
            raise Error(f"NVML cannot read its energy ({error}). That takes a whole GPU, Volta or newer.") from None

    def sensors(self) -> dict[str, float]:
        nvml, found = _nvml(), {}
        for name, read, kind in (
            ("clock_mhz", nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM),
            ("memory_clock_mhz", nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_MEM),
            ("temperature_c", nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU),
        ):
            with suppress(nvml.NVMLError):
                found[name] = float(read(_device(self._bus_id)[0], kind))
        return found
