"""`Verdict`: what tuning one key came to, as the store keeps it."""

from dataclasses import dataclass, field

from kerndyno.spec.values import Config, format_config

# A config that does not compile or fit is passed over in silence, as Triton does.
ALARMING = ("wrong", "crashed", "timeout")


@dataclass(frozen=True)
class Verdict:
    """With no `winner`, the `note` says why. `timings` has the median, 20th and 80th percentile in milliseconds.

    `refused` has each config's status and message. `gain` is the first config's time over the winner's.
    """

    winner: Config | None
    timings: list[tuple[Config, list[float]]] = field(default_factory=list)
    refused: list[tuple[Config, str, str]] = field(default_factory=list)
    gain: float | None = None
    note: str = ""
    is_lasting: bool = True

    def complaints(self) -> list[str]:
        return [
            f"{format_config(settings)} was refused ({status}). {message}"
            for settings, status, message in self.refused
            if status in ALARMING
        ]
