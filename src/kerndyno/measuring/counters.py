"""The counters of the energy that a device has used: NVML's for an NVIDIA card, and RAPL's for the processor."""

from pathlib import Path
from typing import Protocol

from kerndyno.backends.cuda.nvml import EnergyCounter
from kerndyno.backends.protocol import DeviceInfo
from kerndyno.spec.errors import Error

POWERCAP = Path("/sys/class/powercap")


class Counter(Protocol):
    def joules(self) -> float:
        """Since some moment. It rises in steps."""

    def sensors(self) -> dict[str, float]:
        """Those of `clock_mhz`, `memory_clock_mhz` and `temperature_c` that it has."""
        return {}


def open_counter(device: DeviceInfo) -> Counter:
    """Raises Error if there is none, or it cannot be read."""
    try:
        if device.is_host:
            return _Rapl()
        if not device.pci_address:
            raise Error("Only NVIDIA's cards have a counter that kerndyno reads, under cuda or opencl.")
        return EnergyCounter("{:08x}:{:02x}:{:02x}.0".format(*device.pci_address))
    except Error as reason:
        raise Error(f"Energy cannot be measured on {device.id}. {reason}") from None


class _Rapl(Counter):
    """The sum over the packages. Their other zones are parts of those, or the memory, or the whole machine."""

    def __init__(self) -> None:
        try:
            zones = sorted(POWERCAP.glob("intel-rapl:*"))  # on AMD's processors too
            self._zones = [zone for zone in zones if (zone / "name").read_text().startswith("package")]
            self._ranges_uj = [int((zone / "max_energy_range_uj").read_text()) for zone in self._zones]
            self._last_uj, self._total_uj = self._read(), 0
        except OSError as error:
            advice = "Linux lets only root read it: ask for read access to that file."
            raise Error(f"Cannot read {error.filename}: {error.strerror}. {advice}") from None
        if not self._zones:
            raise Error(f"{POWERCAP} has no RAPL counter, as in most virtual machines. Use Linux on a real one.")

    def joules(self) -> float:
        """Each counter wraps round, every few minutes under load."""
        before_uj, self._last_uj = self._last_uj, self._read()
        steps = zip(self._last_uj, before_uj, self._ranges_uj, strict=True)
        self._total_uj += sum((now - before) % whole for now, before, whole in steps)
        return self._total_uj / 1e6

    def _read(self) -> list[int]:
        return [int((zone / "energy_uj").read_text()) for zone in self._zones]
