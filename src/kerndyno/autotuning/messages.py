"""What the worker that runs Triton's binaries is sent, beside the usual requests."""

from dataclasses import dataclass
from typing import Any

from kerndyno.autotuning.tensors import View
from kerndyno.execute.messages import LoadCase
from kerndyno.spec.dtypes import Array


@dataclass(frozen=True)
class Compiled:
    """What Triton needs to load a kernel from its cache, with none of the user's code.

    `floats` are the narrow types that it computes in. `digest` is that of its machine code.
    """

    hash: str
    files: dict[str, str]
    signature: dict[Any, Any]
    constants: tuple[Any, ...]
    floats: tuple[str, ...]
    digest: str


@dataclass(frozen=True)
class Launch:
    """One config's launch, with a `View` for each tensor.

    For the interpreter, `kernel` is the packed function. `hook` is packed too, with the values that it is given.
    """

    kernel: Compiled | bytes
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    hook: bytes | None


@dataclass(frozen=True)
class Relocation:
    """At this offset, a buffer holds the address of a place in the `target` buffer."""

    buffer: str
    offset: int
    target: str
    target_offset: int


@dataclass(frozen=True)
class Load:
    """The file of the `layout` follows it."""

    layout: LoadCase
    relocations: tuple[Relocation, ...]


@dataclass(frozen=True)
class Prepare:
    """Ahead of a launch's first run: building its launcher, or importing PyTorch, can outlast a trial's limit."""

    launch: bytes


@dataclass(frozen=True)
class Answer:
    """What a reference gave, for whichever of these arguments the kernel writes."""

    values: dict[View, Array]


@dataclass(frozen=True)
class Expect:
    """Check the runs that follow against this launch's results, or against the `answers` where there are some.

    Only the `poisonable` buffers may prove to be pure outputs.
    """

    launch: bytes
    answers: tuple[Answer, ...]
    poisonable: frozenset[str]
