"""`Verdict`: what tuning one key came to, as the store keeps it."""

from dataclasses import dataclass, field

from kerndyno.spec.values import Config, format_config

# A config that does not compile or fit is passed over in silence, as Triton does.
ALARMING = ("wrong", "crashed", "timeout")
_MOST_EXPLAINED = 3


@dataclass(frozen=True)
class Verdict:
    """With no `winner`, the `note` says why. `timings` has the median, 20th and 80th percentile in milliseconds.

    `refused` has each config's status and message. `gain` is the first config's time over the winner's.
    `grids` has the name and the digest of the function that gave the grid.
    """

    winner: Config | None
    timings: list[tuple[Config, list[float]]] = field(default_factory=list)
    refused: list[tuple[Config, str, str]] = field(default_factory=list)
    gain: float | None = None
    note: str = ""
    is_lasting: bool = True
    grids: dict[str, str] = field(default_factory=dict)

    def complaints(self) -> list[str]:
        alarming = [
            (format_config(one), status, message) for one, status, message in self.refused if status in ALARMING
        ]
        lines = [
            f"{config} was refused ({status}). {message}" for config, status, message in alarming[:_MOST_EXPLAINED]
        ]
        rest = "; ".join(f"{config} ({status})" for config, status, _ in alarming[_MOST_EXPLAINED:])
        return lines + [f"So were: {rest}."] * bool(rest)
