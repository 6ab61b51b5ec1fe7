"""A sanitizer's finding in the user's terms: their line of source, and the element of their buffer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kerndyno.backends.protocol import Unit
from kerndyno.display.text import shorten
from kerndyno.execute.sanitizing.tool import Finding, Place
from kerndyno.measuring.buffers import GUARD_BYTES, BufferPlan

_LONGEST_LINE = 120


def describe(finding: Finding, tool: str, unit: Unit, buffers: Mapping[int, BufferPlan]) -> str:
    """`buffers` are by their addresses."""
    places = list(dict.fromkeys(_own_place(stack, unit) for stack in finding.stacks if stack))
    where = " and ".join(f"{Path(file).name}:{line}" for file, line in places)
    quoted = [f"{place.line:>5} | {text}" for place in places if (text := _line_at(place, unit))]
    element = "" if finding.address is None else _element(finding.address, buffers)
    return "\n".join([f"{where or unit.name}: {finding.what}{element}. Found by {tool}.", *quoted])


def _own_place(stack: Sequence[Place], unit: Unit) -> Place:
    """The innermost may be in the header of an intrinsic."""
    return next((place for place in stack if _text_of(place.file, unit) is not None), stack[0])


def _text_of(file: str, unit: Unit) -> str | None:
    """None unless it is the user's. The tools give a path, or only a name."""
    name, units = Path(file).name, (unit, *unit.sources)
    for one in units:
        if Path(one.name).name == name and one.text:
            return one.text
    for path in (*(header for one in units for header in one.headers), unit.folder / name):
        if path.name == name:
            with suppress(OSError):
                return path.read_text(encoding="utf-8", errors="replace")
    return None


def _line_at(place: Place, unit: Unit) -> str:
    text = "".join((_text_of(place.file, unit) or "").split("\n")[place.line - 1 : place.line]).strip()
    return shorten(text, _LONGEST_LINE)


def _element(address: int, buffers: Mapping[int, BufferPlan]) -> str:
    def distance(start: int) -> int:
        return max(start - address, address - start - buffers[start].memory_bytes, 0)

    if (start := min(buffers, key=distance, default=None)) is None or distance(start) > GUARD_BYTES:
        return ""
    plan = buffers[start]
    index = (address - start) * plan.slots // plan.memory_bytes if plan.slots else 0
    return f" at element {index:,} of {plan.name}, which has {plan.slots:,}"
