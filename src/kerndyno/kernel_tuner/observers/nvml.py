"""Kernel Tuner's `NVMLObserver`, on kerndyno's own measurement of energy."""

from collections.abc import Sequence

import kerndyno as kd
from kerndyno.kernel_tuner.errors import require, strings, unsupported

_SENSORS = {"core_freq": "clock_mhz", "mem_freq": "memory_clock_mhz", "temperature": "temperature_c"}
_OBSERVABLES = ("nvml_energy", "nvml_power", *_SENSORS)


class NVMLObserver:
    """It watches the device that is being tuned. The arguments for choosing one and setting clocks have no effect."""

    def __init__(
        self,
        observables: Sequence[str],
        device: int | None = 0,
        save_all: bool = False,
        nvidia_smi_fallback: str | None = None,
        use_locked_clocks: bool = False,
        continuous_duration: float = 1,
    ) -> None:
        self.observables, self.continuous_duration = strings(observables, "observables"), continuous_duration
        for name in self.observables:
            if name not in _OBSERVABLES:
                raise unsupported(f"The observable {name!r}", f"Choose from: {', '.join(_OBSERVABLES)}.")
        if save_all:
            raise unsupported("save_all", "Each observable has one value for a config. Leave it out.")
        is_span = isinstance(continuous_duration, int | float) and continuous_duration > 0
        require(is_span, "continuous_duration", continuous_duration, "a number of seconds above 0")

    def observe(
        self, program: kd.Program, args: Sequence[object], launch: kd.Launch, time_ms: float
    ) -> dict[str, float]:
        """As in Kernel Tuner, the energy is the power times the kernel's own time."""
        measured = program.device.energy(program, args, launch, self.continuous_duration)
        found = {"nvml_power": measured.power_w, "nvml_energy": measured.power_w * time_ms / 1e3}
        found |= {theirs: measured.sensors[ours] for theirs, ours in _SENSORS.items() if ours in measured.sensors}
        if lacking := [name for name in self.observables if name not in found]:
            raise unsupported(f"The observable {lacking[0]!r} on {program.device.id}", "Leave it out.")
        return {name: found[name] for name in self.observables}
