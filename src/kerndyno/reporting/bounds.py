"""Which ceiling a trial is near, if its figures can tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kerndyno.display.text import format_share, format_time
from kerndyno.spec.trial import Trial

_NEAR = 0.6
# Past this, a rate is not one that the ceiling describes.
_PAST = 1.25
_MOSTLY_OVERHEAD = 0.5


_VERDICTS = {
    "memory": "Bound by memory",
    "cache": "Bound by the cache",
    "arithmetic": "Bound by arithmetic",
    "overhead": "Bound by the cost of a launch",
    "no ceiling": "It is near no ceiling",
    "unknown": "The bound is unknown",
}


@dataclass(frozen=True)
class Bound:
    """`kind` is a key of `_VERDICTS`. `wanted` are the arguments of the problem that would help to tell it."""

    kind: str
    reason: str
    wanted: str = ""

    def __str__(self) -> str:
        advice = " `kerndyno explain` looks for the cause." * (self.kind == "no ceiling")
        advice += f" Give the problem {self.wanted}." * bool(self.wanted)
        return f"{_VERDICTS[self.kind]}: {self.reason}.{advice}"


def verdict(trial: Trial, environment: Mapping[str, Any]) -> str:
    """Its bound in a word or two, for a table."""
    bound = bound_of(trial, environment)
    return (f"needs {bound.wanted}" if bound.wanted else bound.kind) if trial.time_s else ""


def bound_of(trial: Trial, environment: Mapping[str, Any]) -> Bound:
    """A trial is bound by a ceiling that it comes near. A low share rules nothing out: it counts only useful work."""
    if trial.floor_s and trial.time_s and trial.floor_s >= _MOSTLY_OVERHEAD * trial.time_s:
        return Bound("overhead", f"an empty kernel takes {format_time(trial.floor_s)}")
    rates = {"bytes=": trial.gb_per_s or trial.bandwidth_share, "flops=": trial.gflop_per_s or trial.flops_share}
    wanted = " and ".join(name for name, rate in rates.items() if rate is None)
    if trial.bandwidth_share is None and trial.flops_share is None:
        if trial.gb_per_s is None and trial.gflop_per_s is None:
            return Bound("unknown", "the results count neither bytes nor flops", wanted)
        return Bound("unknown", "the results hold no measured ceiling")
    (memory, on_memory), (arithmetic, on_arithmetic) = _memory(trial, environment), _arithmetic(trial)
    if max(memory or 0, arithmetic or 0) >= _NEAR:
        if (memory or 0) >= (arithmetic or 0):
            kind = "memory" if trial.bandwidth_ceiling == "memory" else "cache"
            return Bound(kind, f"{on_memory}, and {on_arithmetic}" if trial.flops_share else on_memory)
        return Bound("arithmetic", f"{on_arithmetic}, and {on_memory}" if trial.bandwidth_share else on_arithmetic)
    if memory is None:
        return Bound("unknown", f"{on_arithmetic}, and {on_memory}", wanted)
    if arithmetic is None:
        return Bound("unknown", f"{on_memory}, and {on_arithmetic}", wanted)
    return Bound("no ceiling", f"{on_memory}, and {on_arithmetic}")


def _fits_cache(trial: Trial, environment: Mapping[str, Any]) -> bool:
    """Whether its bytes may never have come from the memory. Another tool's file may say nothing of the device."""
    devices = environment.get("devices")
    described = devices.get(trial.device) if isinstance(devices, dict) else None
    cache_bytes = described.get("cache_bytes") if isinstance(described, dict) else None
    if trial.cache == "warm" and trial.gb_per_s and trial.time_s and isinstance(cache_bytes, int):
        return trial.served_from_cache or trial.gb_per_s * 1e9 * trial.time_s <= cache_bytes
    return trial.served_from_cache


def _memory(trial: Trial, environment: Mapping[str, Any]) -> tuple[float | None, str]:
    """The share of the ceiling that counts as evidence, or None where there is no telling; and that in words."""
    if trial.bandwidth_share is None:
        return None, "its bytes are not counted" if trial.gb_per_s is None else "no measured bandwidth applies"
    reached = f"{format_share(trial.bandwidth_share)} of the {trial.bandwidth_ceiling} bandwidth"
    if trial.bandwidth_ceiling == "memory" and _fits_cache(trial, environment):
        return None, f"its data fits the cache, whose bandwidth was not measured ({reached})"
    if trial.bandwidth_share > _PAST:
        return None, f"{reached} is too fast to be true (check `bytes`)"
    return trial.bandwidth_share, f"it reaches {reached}"


def _arithmetic(trial: Trial) -> tuple[float | None, str]:
    if trial.flops_share is None:
        return None, "its flops are not counted" if trial.gflop_per_s is None else "no measured peak applies"
    reached = f"{format_share(trial.flops_share)} of the {trial.flops_ceiling} peak"
    if (dtype := trial.case.get("dtype", "float32")) != "float32" and trial.flops_ceiling == "float32":
        return None, f"it computes at {reached}, which may not be the ceiling for {dtype}"
    if trial.flops_share > _PAST:
        return None, f"{reached} means other units, such as tensor cores, or a wrong `flops`"
    return trial.flops_share, f"it computes at {reached}"
