"""What a back end provides, and the plain data that passes in and out of it."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from kerndyno.spec.dtypes import Array, DType
from kerndyno.spec.errors import Error, Unsupported
from kerndyno.spec.launch import Launch


class Unavailable(Error):
    """A back end has no device here. The message says why, and what to install."""


class NeedsNewProcess(Error):
    """What this process has loaded keeps it from loading a binary."""


class CacheLevel(NamedTuple):
    """`nbytes` is what one core can use of it, and `total_bytes` what all can together."""

    name: str
    nbytes: int
    total_bytes: int


class Ceiling(NamedTuple):
    """A rate that a device cannot pass.

    For "memory" or a level of the cache, it is in bytes read plus bytes written per second. For "float32", "float64"
    or matrix units, as in "matrix float16", it is in operations per second. Only the CPU has those of `one_thread`.
    """

    name: str
    one_thread: bool = False


@dataclass(frozen=True)
class DeviceInfo:
    """A device. `is_host` says that it computes on the cores that also run compilers and callbacks.

    `is_software` says that it is a GPU's API on those cores. `caveats` is what a user should know before trusting it.
    `pci_address` is the domain, bus and slot of its card, where the API tells. `caches` are the levels that have a
    ceiling, from the first.
    """

    id: str
    backend: str
    index: int
    model: str
    driver: str
    arch: str
    is_host: bool
    languages: tuple[str, ...]
    memory_bytes: int
    cache_bytes: int
    limits: dict[str, int]
    features: tuple[str, ...]
    is_software: bool = False
    caveats: tuple[str, ...] = ()
    pci_address: tuple[int, int, int] | None = None
    caches: tuple[CacheLevel, ...] = ()


@dataclass(frozen=True)
class Slot:
    """One argument, as far as a compiler needs to know it.

    The value of a `local` one is its size in bytes. A `returned` one is a buffer that gets the function's return value.
    A `null` one is a null pointer.
    A member of a struct has the numbers of the `structs` around it, outermost first.
    """

    name: str
    dtype: DType
    is_buffer: bool
    role: Literal["argument", "local", "returned", "null"] = "argument"
    structs: tuple[int, ...] = ()


@dataclass(frozen=True)
class Call:
    """An entry and its arguments; `slots` is None while those are not known. `file` is only for messages.

    WGSL has variables, not parameters. Their `matching` says whether the user gave the arguments' order or names.
    No compiler gets a call with `constants` of its own: see `steps.split`.
    """

    entry: str
    slots: tuple[Slot, ...] | None = None
    file: str = field(default="", compare=False)
    constants: tuple[tuple[str, Any], ...] = ()
    matching: Literal["order", "name", "any"] = "order"


@dataclass(frozen=True)
class Build:
    """A project's `commands`, which run in the folder `project` and make `libraries`. `role` is only for messages.

    They make them in the folder `output`, or else `in_project`, from where they are copied to it.
    """

    commands: tuple[tuple[str, ...], ...]
    project: Path
    output: Path
    in_project: bool
    libraries: tuple[Path, ...]
    role: str = field(compare=False, repr=False)


@dataclass(frozen=True)
class Unit:
    """A source with all that it is compiled against. `includes.make_unit` builds one.

    `digest` names this version of it, in tables and for its tuned configs. It is taken before anything is compiled, so
    it cannot tell whether a binary still holds: the binary's own `dependencies` do.
    """

    name: str
    text: str
    language: str
    folder: Path
    include_dirs: tuple[Path, ...]
    options: tuple[str, ...]
    headers: Mapping[Path, int]  # the user's headers, with their modification times
    digest: str
    routes: tuple[Path, ...] = ()  # the paths by which the headers were found, links and all
    compiler: tuple[str, ...] = ()  # its command, if not the usual one
    sources: tuple["Unit", ...] = ()  # compiled apart, and linked with it
    libraries: tuple[Path | str, ...] = ()  # files, or names for the linker to look up
    build: Build | None = None  # which makes further libraries


@dataclass(frozen=True)
class Variant:
    """One thing to compile. A constant's value is a number, a piece of source text or a NumPy type."""

    unit: Unit
    constants: Mapping[str, Any]
    calls: tuple[Call, ...]


@dataclass(frozen=True)
class Binary:
    """Machine code, and for each call what the back end noted about it (JSON data).

    `libraries` holds the digest of each shared library that it loads, by the name under which it asks for that.
    """

    code: bytes = field(repr=False)
    calls: list[dict[str, Any]]
    libraries: dict[str, str] = field(default_factory=dict)
    dependencies: dict[str, str] = field(default_factory=dict, repr=False)  # see manifests.py
    warnings: list[str] = field(default_factory=list)  # the compiler's
    parts: tuple["Binary", ...] = field(default=(), repr=False)  # see steps.py


@dataclass
class Inputs:
    """What a compile used, as the compiler notes it, whether that ends well or not.

    It read the `text`, the `sources` and other `files`, such as libraries, since `started_ns`. It searched the
    `folders` for those and for the `names`. If it may have read more than it can tell, they are `incomplete`.
    """

    text: str = ""
    sources: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    incomplete: bool = False
    started_ns: int = field(default_factory=time.time_ns)

    def add(self, part: "Inputs") -> None:
        """Those of something that was compiled earlier, and goes into this."""
        self.text += f" {part.text}"
        self.sources |= part.sources
        self.files |= part.files
        self.folders |= part.folders
        self.names |= part.names
        self.incomplete |= part.incomplete
        self.started_ns = min(self.started_ns, part.started_ns)


class Compiler(Protocol):
    """Needs no open device, and may be used from many threads at once."""

    name: str  # with its version, for people

    @cached_property
    def identity(self) -> str:
        """Changes whenever the same text could compile differently."""
        return self.name

    def caveats(self, unit: Unit) -> list[str]:
        """What the user should know about how this source will be compiled."""
        return []

    def cancel(self) -> None:
        """End the compiles under way, or by default leave them to be waited for. The compiler is not used again."""
        return

    def prepare(self, variant: Variant, fresh: bool = False) -> None:
        """Run the project's own build, before any binary or trial is taken to hold. Raises CompileError."""
        return

    def command(self, variant: Variant, binary: Binary) -> list[str]:
        """For people: the command that makes the same code as it did. Empty if there is no such program."""
        return []

    def translate(self, variant: Variant) -> str:
        """The whole text that `compile` compiles."""

    def compile(self, variant: Variant, inputs: Inputs | None = None) -> Binary:
        """Raises CompileError, ArgumentMismatch, InvalidLaunch or Unsupported."""


@dataclass(frozen=True, eq=False)
class Region:
    """Bytes on a device. The memory is freed when the last region over it is dropped."""

    memory: Any
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> "Region":
        return Region(self.memory, self.offset + offset, nbytes)


@dataclass(frozen=True)
class Fill:
    target: Region
    byte: int


@dataclass(frozen=True)
class Copy:
    target: Region
    source: Region


@dataclass(frozen=True)
class Dispatch:
    """A launch of call number `index` of a loaded binary."""

    module: Any
    index: int
    call: Call
    launch: Launch
    args: tuple[Region | np.generic, ...]


@dataclass(frozen=True)
class Invoke:
    """A call of a Python function, which is the whole of a run. `prepare` comes before each call, untimed."""

    call: Callable[[], object]
    prepare: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Run:
    """What one sample does: `before` is not timed, and `timed` is."""

    before: tuple[Fill | Copy, ...]
    timed: tuple[Fill | Dispatch, ...] | tuple[Invoke]
    cold: bool = False
    once: bool = False  # a sample must be exactly one run, which is never repeated

    @property
    def invoke(self) -> Invoke | None:
        return next((step for step in self.timed if isinstance(step, Invoke)), None)

    @property
    def steps(self) -> list[Fill | Dispatch]:
        return [step for step in self.timed if not isinstance(step, Invoke)]


@dataclass(frozen=True)
class Batch:
    """Samples of a run. `note` says why the timer is not the back end's best, if so.

    `kernels_s` holds, for each run of a callable, the time of its device work by name.
    """

    spans_s: list[float]
    busy_s: list[float] | None
    timer: str
    calls_per_sample: int = 1
    note: str = ""
    kernels_s: Sequence[dict[str, float]] = ()


@dataclass(frozen=True)
class Clocks:
    mhz: float | None = None
    peak_mhz: float | None = None
    slowed_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class BufferCheck:
    """Elements match when their bits do, when both are NaN, or within `atol + rtol * abs(expected) + margin`.

    `margins` holds one for each element, in its type. A back end that only confirms matches may leave them out.
    """

    actual: Region
    expected: Region
    dtype: DType
    rtol: float = 0.0
    atol: float = 0.0
    margins: Region | None = None


@dataclass(frozen=True)
class Mismatches:
    count: int
    first: int = -1


class Sampler(Protocol):
    """A run that is ready to be timed. One of a callable on a GPU also has `host_s`: how soon a call has returned."""

    def take(self, count: int) -> Batch: ...

    def wall(self) -> float:
        """Make exactly one run, with no timer. The seconds that the host waits for it, launching included."""

    def repeat(self, count: int) -> None:
        """Make `count` runs back to back, with no timer, and wait for the last."""


class Launcher(Protocol):
    """Launches on memory and a stream that are not the back end's. It does not wait for a GPU.

    `cells` holds, for each launch, an array of no dimensions for each argument: a scalar, or a buffer's address.
    """

    cells: list[list[Array]]

    def __call__(self, stream: int) -> None: ...


class Backend(Protocol):
    """An open device. Every method waits until its work is done. A subclass gets the defaults that are here."""

    info: DeviceInfo

    def allocate(self, nbytes: int) -> Region: ...

    def mirror(self, data: Array) -> Region:
        """A region that holds these bytes and will only be read. It may share their memory."""
        region = self.allocate(data.nbytes)
        self.write(region, data)
        return region

    def write(self, region: Region, data: Array) -> None: ...

    def read(self, region: Region) -> Array:
        """The bytes of a region, possibly as a view that later runs change."""

    def read_into(self, region: Region, data: Array) -> None:
        data[:] = self.read(region)

    def share(self, region: Region) -> Any:
        """The bytes of a region, in place, as something that an array library can wrap."""
        raise Unsupported(f"No array library can use the memory of {self.info.id}.")

    def finish(self) -> None:
        """Wait for the work that other libraries have started on the device, if any can. Raises DeviceFault."""
        return

    def apply(self, operations: Sequence[Fill | Copy]) -> None: ...

    def load(self, binary: Binary) -> Any:
        """A module, which is unloaded when it is dropped."""

    def symbol(self, module: Any, name: str) -> Region:
        """The memory of a global variable."""
        raise Unsupported(f"{self.info.id} has no constant memory to set. Pass {name} as an argument.")

    def inspect(self, dispatch: Dispatch) -> dict[str, float]:
        """The resources that a launch would use. Raises InvalidLaunch or ArgumentMismatch.

        For a cooperative launch, `resident_share` is the part of the device that its blocks take.
        """

    def empty_launch(self) -> Dispatch | None:
        """A launch that does nothing, whose time is the timer's floor. None where the timer has none to speak of."""
        return None

    def sampler(self, run: Run) -> AbstractContextManager[Sampler]: ...

    def launcher(self, dispatches: Sequence[Dispatch]) -> Launcher:
        """Their regions only mark which arguments are buffers."""
        raise Unsupported(f"No array library's memory can be used on {self.info.id}.")

    def compare(self, comparisons: Sequence[BufferCheck]) -> list[Mismatches | None]:
        """None for each comparison that is left to the host."""

    def evict(self) -> None: ...

    def keep_busy(self) -> None:
        """About a millisecond of whatever holds the clocks up."""

    def clocks(self) -> Clocks:
        return Clocks()

    def power_share(self) -> float | None:
        """What the device drew in the last tenth of a second, over its power limit, where it tells."""
        return None

    def ceiling(self, wanted: Ceiling) -> float:
        """Measure it. 0 where the device has no such part, or the back end cannot measure it."""


class Api(Protocol):
    """The functions of a back end's package."""

    def discover(self) -> list[DeviceInfo]:
        """At least one device, without opening any. Raises Unavailable."""

    def make_compiler(self, info: DeviceInfo) -> Compiler: ...

    def open_device(self, info: DeviceInfo) -> Backend: ...
