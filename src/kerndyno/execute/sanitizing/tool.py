"""`Tool`: one sanitizer, and the faults that it reports."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol


class Place(NamedTuple):
    file: str
    line: int


class Finding(NamedTuple):
    """`stacks` holds the calls behind each access, innermost first. A race has two accesses or more."""

    what: str
    stacks: tuple[tuple[Place, ...], ...]
    address: int | None = None


class Tool(Protocol):
    name: str
    identity: str  # changes with its version
    options: tuple[str, ...]  # for the compiler

    def launcher(self, log: Path) -> list[str]:
        """What comes before a program's own command."""
        return []

    def environment(self, given: Mapping[str, str]) -> dict[str, str]: ...

    def findings(self, log: str) -> list[Finding]: ...

    def failure(self, log: str) -> str | None:
        """Why this log, in which there are no findings, does not show a clean run. None if it does."""
        return None
