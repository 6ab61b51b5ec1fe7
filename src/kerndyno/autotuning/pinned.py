"""The table of pinned configs: for each kernel and model of GPU, one line for each key."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from kerndyno.backends import locks
from kerndyno.display.text import by
from kerndyno.results.files import read_versioned
from kerndyno.results.output import OutputFile, first_bytes
from kerndyno.spec.errors import Error
from kerndyno.storage.keys import digest

FORMAT = 1
_Values = dict[str, bool | int | float | str | None]


class Pin(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """`types` are those of the tensors, in the kernel's order. One that is not `checked` holds only when frozen."""

    key: _Values
    types: str
    config: _Values
    checked: bool = True

    def is_for(self, other: "Pin") -> bool:
        return (self.key, self.types) == (other.key, other.types)


class Section(msgspec.Struct, forbid_unknown_fields=True):
    """`source` is the digest of the kernel that was tuned."""

    kernel: str
    device: str
    source: str
    configs: list[Pin]


def read(path: Path) -> list[Section]:
    """Where two branches have each added a kernel, a merge leaves it two sections. They count as one."""
    document = read_versioned(path, "table of pinned configs", "pinned", FORMAT)
    try:
        sections = msgspec.convert(document["pinned"], list[Section])
    except msgspec.ValidationError as error:
        raise Error(f"{path} is malformed: {error}. Mend it, or make it again.") from None
    return [
        msgspec.structs.replace(same[0], configs=[pin for one in same for pin in one.configs])
        for same in by(sections, lambda one: repr((one.kernel, one.device, one.source))).values()
    ]


def read_if_begun(path: Path) -> list[Section]:
    return read(path) if first_bytes(path).strip() else []


def add(path: Path, new: Section) -> None:
    """Many processes may do so at once. The entries of an earlier version of the kernel go."""
    with locks.named(f"table-{digest(os.path.realpath(path))}", str(path)):
        held = read_if_begun(path)
        own = [one for one in held if (one.kernel, one.device) == (new.kernel, new.device)]
        kept = [pin for one in own if one.source == new.source for pin in one.configs]
        pins = [*(pin for pin in kept if not any(map(pin.is_for, new.configs))), *new.configs]
        sections = [
            *(one for one in held if one not in own),
            msgspec.structs.replace(new, configs=sorted(pins, key=_order)),
        ]
        OutputFile(path).write("\n".join(_lines(sorted(sections, key=lambda one: (one.kernel, one.device)))) + "\n")


def nearest(pins: Iterable[Pin], wanted: Pin) -> list[Pin]:
    """By the types and flags that differ, and then by the ratios of the sizes. Ties go to the smaller."""

    def distance(pin: Pin) -> tuple[int, float]:
        pairs = [(value, pin.key.get(name)) for name, value in wanted.key.items()]
        sizes = [(one, other) for one, other in pairs if _is_size(one) and _is_size(other)]
        differing = sum(one != other for one, other in pairs if (one, other) not in sizes) + (pin.types != wanted.types)
        return differing, round(sum(abs(_log(one) - _log(other)) for one, other in sizes), 9)

    return sorted(pins, key=lambda pin: (distance(pin), _order(pin)))


def _is_size(value: object) -> bool:
    return type(value) in (int, float)


def _log(size: Any) -> float:
    return math.log(max(abs(size), 0.5))


def _order(pin: Pin) -> tuple[Any, ...]:
    return pin.types, [(0, value) if _is_size(value) else (1, str(value)) for value in pin.key.values()]


def _lines(sections: list[Section]) -> Iterator[str]:
    yield f'{{"format": {FORMAT}, "pinned": ['
    for section in sections:
        head = json.dumps({"kernel": section.kernel, "device": section.device, "source": section.source})
        yield f'  {head[:-1]}, "configs": ['
        yield ",\n".join(f"    {json.dumps(msgspec.to_builtins(pin))}" for pin in section.configs)
        yield "  ]}" + "," * (section is not sections[-1])
    yield "]}"
