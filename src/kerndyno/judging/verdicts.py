"""`Verdict`, on one answer, and `Verdicts`, which `judge` returns."""

import operator
import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kerndyno.display.blocks import Block, Grid, Heading, Paragraph, excerpt, grid, notes
from kerndyno.display.displayed import Displayed
from kerndyno.display.text import count, listing, shorten
from kerndyno.reporting import DOCUMENTS, require_replaceable
from kerndyno.results.output import OutputFile
from kerndyno.spec.errors import Error
from kerndyno.spec.objectives import INFINITE
from kerndyno.spec.trial import Status

FORMAT = 1
_PS = (0.0, 0.5, 1.0, 1.5, 2.0)
_MOST_LINES, _LONGEST_NAME = 20, 48


@dataclass(frozen=True)
class Speedup:
    """The reference's time over the answer's, with the ends of its 99% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class CaseVerdict:
    """One case's figures. It has no times if it is only a test, or if the answer failed on it."""

    case: dict[str, Any]
    error: float | None
    reference_error: float | None
    weakness: str | None
    notes: list[str] = field(default_factory=list)
    time_s: float | None = None
    reference_s: float | None = None
    speedup: Speedup | None = None
    over_compiled: Speedup | None = None
    kernels_s: dict[str, float] = field(default_factory=dict)
    reference_kernels_s: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    """What came of one answer. A refused one has no speed-up.

    Attributes:
        task, answer, device, device_model: What was judged, and where.
        status, reason: A trial's status, and what the answer's author should know.
        cases: The figures of each case, up to the first that failed.
        reused: Whether it comes from an earlier run on the same folder.
    """

    task: str
    answer: str
    device: str
    device_model: str
    status: Status
    reason: str
    cases: list[CaseVerdict] = field(default_factory=list)
    reused: bool = False

    @property
    def accepted(self) -> bool:
        """Whether it passed every check on every case."""
        return self.status == "ok"

    @property
    def speedup(self) -> Speedup | None:
        """Over the eager reference, as the geometric mean of the timed cases. It has a `value`, `low` and `high`."""
        return self._mean(case.speedup for case in self.cases)

    @property
    def over_compiled(self) -> Speedup | None:
        """The same over `torch.compile`, if that was asked for."""
        return self._mean(case.over_compiled for case in self.cases)

    @property
    def error(self) -> float | None:
        """The largest relative error of a case: against float64 if there is a `reference_error`, else the reference."""
        return max((case.error for case in self.cases if case.error is not None), default=None)

    @property
    def reference_error(self) -> float | None:
        """The reference's own error against float64, where the task can run so."""
        return max((case.reference_error for case in self.cases if case.reference_error is not None), default=None)

    @property
    def weakness(self) -> str | None:
        """What the task's own check would pass, such as "zeros". The stricter check was then used too."""
        return next((case.weakness for case in self.cases if case.weakness), None)

    @property
    def kernels(self) -> list[str]:
        """The names of the kernels that it launched. On the CPU, those of the PyTorch operators that it called."""
        return list(dict.fromkeys(name for case in self.cases for name in case.kernels_s))

    @property
    def only_reference_kernels(self) -> bool:
        """Whether the reference launches all of its kernels too. On the CPU, whether both call the same operators."""
        # An answer's own native code does not show on the CPU, and may stand for an operator that it leaves out.
        holds = operator.eq if self.device.startswith("cpu") else operator.le
        return bool(self.kernels) and all(holds({*one.kernels_s}, {*one.reference_kernels_s}) for one in self.cases)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and the properties, as JSON data."""
        names = "accepted", "error", "reference_error", "weakness", "kernels", "only_reference_kernels"
        speedups = {name: (one := getattr(self, name)) and asdict(one) for name in ("speedup", "over_compiled")}
        return {**{name: getattr(self, name) for name in names}, **speedups, **asdict(self)}

    def _mean(self, speedups: Iterable[Speedup | None]) -> Speedup | None:
        rows = [(one.value, one.low, one.high) for one in speedups if one]
        return Speedup(*map(statistics.geometric_mean, zip(*rows, strict=True))) if rows and self.accepted else None


@dataclass(frozen=True, repr=False)
class Verdicts(Displayed):
    """The verdicts of a call of `judge`. It can be indexed and iterated, and `rich.print` shows its table.

    Attributes:
        verdicts: One `Verdict` for each answer, in order.
        tasks: The names of all the tasks, with or without an answer.
        notes: What was left out.
    """

    verdicts: list[Verdict]
    tasks: list[str]
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.verdicts)

    def __getitem__(self, index: int) -> Verdict:
        return self.verdicts[index]

    def __len__(self) -> int:
        return len(self.verdicts)

    def __repr__(self) -> str:
        return f"Verdicts({self._summary})"

    @property
    def accepted(self) -> bool:
        """Whether every answer was accepted."""
        return all(verdict.accepted for verdict in self)

    def fast_p(self, p: float = 1.0) -> float:
        """Return the share of the tasks that have an accepted answer with a speed-up over `p`."""
        return len({one.task for one in self if one.speedup and one.speedup.value > p}) / len(self.tasks)

    def to_dict(self) -> dict[str, Any]:
        """Return what `save` writes as JSON."""
        return {
            "format": FORMAT,
            "verdicts": [verdict.to_dict() for verdict in self],
            "fast_p": {f"{p:g}": self.fast_p(p) for p in _PS},
            "tasks": self.tasks,
            "notes": self.notes,
        }

    @staticmethod
    def check_path(path: str | os.PathLike[str]) -> None:
        """Raise the `Error` that `save` would for this `path`, before time is spent on judging."""
        suffix = Path(path).suffix.lower()
        if suffix == ".json":
            return OutputFile(path).check_json("verdicts")
        if suffix not in DOCUMENTS:
            raise Error(f"The form of {path} is not known. End its name in .json, .md or .html.")
        OutputFile(path).check()
        DOCUMENTS[suffix]([Paragraph("")])  # HTML needs an extra
        require_replaceable(Path(path), ())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON, or a report if `path` ends in .md or .html. It replaces only a file of the same kind."""
        self.check_path(path)
        write = DOCUMENTS.get(Path(path).suffix.lower())
        OutputFile(path).write(write([*self._blocks()]) if write else self.to_dict())

    @property
    def _summary(self) -> str:
        return f"{sum(verdict.accepted for verdict in self):,} of {count(len(self), 'answer')} accepted"

    def _blocks(self) -> Iterator[Block]:
        models = listing(dict.fromkeys(verdict.device_model for verdict in self if verdict.device_model))
        subject = self.tasks[0] if len(self.tasks) == 1 else count(len(self.tasks), "task")
        yield Paragraph(f"Answers to {subject}{f' on {models}' if models else ''}")
        labels = dict(zip(map(id, self), _labels([verdict.answer for verdict in self]), strict=True))
        columns = {
            "task": lambda one: one.task if len(self.tasks) > 1 else "",
            "answer": lambda one: labels[id(one)],
            "verdict": lambda one: "accepted" if one.accepted else "refused",
            "speed-up": lambda one: str(one.speedup or ""),
            "over compiled": lambda one: str(one.over_compiled or ""),
            "error": lambda one: _error(one.error),
            "reference's": lambda one: _error(one.reference_error) * (one.error is not None),
            "kernels": _kernels,
        }
        tones = ["plain" if verdict.accepted else "bad" for verdict in self]
        figures = "speed-up", "over compiled", "error", "reference's"
        yield grid(self.verdicts, columns, figures=figures, heads=["task"], details=["kernels"], tones=tones)
        for verdict in self:
            if not verdict.accepted:
                yield excerpt(f"{labels[id(verdict)]} is refused", verdict.reason, _MOST_LINES)
        of_tasks = (f"{one.task}: {note}" for one in self for case in one.cases for note in case.notes)
        yield from notes([*of_tasks, *self.notes])
        if len(self.tasks) > 1:
            scores = {"p": [f"{p:g}" for p in _PS], "fast_p": [f"{self.fast_p(p):.1%}" for p in _PS]}
            yield Grid(scores, figures=[*scores])
        yield Heading(f"{self._summary}.", tone="good" if self.accepted else "bad")


def storable(error: float | None) -> float | None:
    """JSON has no infinity."""
    return error and min(error, INFINITE)


def _labels(paths: Sequence[str]) -> list[str]:
    """Without the folders that all share."""
    shared = os.path.commonpath([Path(path).parent for path in paths])
    return [str(Path(path).relative_to(shared)) for path in paths]


def _error(error: float | None) -> str:
    if error is None:
        return ""
    return "inf" if error == INFINITE else f"{error:.1e}" if error else "0"


def _kernels(verdict: Verdict) -> str:
    if verdict.only_reference_kernels:
        return "only the reference's"
    return listing([shorten(name, _LONGEST_NAME) for name in verdict.kernels], 3) if verdict.kernels else ""
