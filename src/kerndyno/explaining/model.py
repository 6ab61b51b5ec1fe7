"""`Explanations`, which `kd.explain` returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from kerndyno.display import terminal
from kerndyno.display.blocks import Block
from kerndyno.display.displayed import Displayed
from kerndyno.explaining import screen
from kerndyno.explaining.explanation import Explanation

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Explanations(Displayed):
    """What `explain` returns. `print` gives the text that the command prints.

    Attributes:
        explanations: One for each kernel, config and case. Each has `problem`, `kernel`, `case`, `config`, `limit`,
            `evidence`, `time_s`, `ceiling_time_s` and `steps`. See docs/explain.md for the rest.
        environment, notes: As for `Results`.
    """

    explanations: list[Explanation]
    environment: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        """Whether every config that its device supports was correct, and no sanitizer found a fault."""
        return all(one.trial.status in ("ok", "pruned", "unsupported") and not one.faults for one in self.explanations)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` writes: `format`, `environment`, `notes` and `explanations`."""
        explanations = [asdict(one, dict_factory=_for_json) for one in self.explanations]
        return {"format": FORMAT, "environment": self.environment, "notes": self.notes, "explanations": explanations}

    def _blocks(self) -> Iterable[Block]:
        return screen.blocks(self.explanations, self.notes)

    def __repr__(self) -> str:
        return terminal.write(self._blocks())


def _for_json(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """A parameter's values, such as tuples, cannot all be keys."""
    return {name: [*map(list, value.items())] if name == "costs" else value for name, value in items}
