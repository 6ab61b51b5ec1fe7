"""What to run (`TrialSpec`), what came of it (`Outcome`), and the messages that carry them to a worker and back."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from kerndyno.backends.protocol import Binary, Call, Ceiling, Variant
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.measuring.sampling import Bounds
from kerndyno.measuring.timing import Measurement, Timing
from kerndyno.spec.dtypes import Array
from kerndyno.spec.launch import Launch
from kerndyno.spec.tooling import Variables, Words
from kerndyno.spec.trial import Status
from kerndyno.spec.values import Config

Check = Literal[
    "first_run",  # one run is checked before any timing
    "first_timed",  # that run and one more are timed, each alone
    "second_run",  # a second run is checked, on whatever the first left in its outputs and scratch
    "moved",  # the buffers are not where they were when the case was loaded
    "poison_after",  # the outputs are poisoned for one more run after the timed ones, not before them
    "operators",  # a function on the CPU makes one more run, in which PyTorch's operators are recorded
]


@dataclass(frozen=True)
class LoadCase:
    """The arrays travel in one file in memory. `offsets` holds where each is, by buffer name and field.

    With `has_check`, the worker sends its outputs to be judged after each checked run.
    """

    buffers: tuple[BufferPlan, ...]
    offsets: dict[tuple[str, str], int]
    nbytes: int
    has_check: bool

    def mapped(self, descriptor: int, populate: bool = False) -> list[BufferPlan]:
        """The buffers with their arrays, read-only: no kernel can spoil what the others are checked against."""
        flags = mmap.MAP_SHARED | (getattr(mmap, "MAP_POPULATE", 0) if populate else 0)
        whole = np.frombuffer(mmap.mmap(descriptor, self.nbytes, flags, mmap.PROT_READ), np.uint8)

        def part(plan: BufferPlan, name: str) -> Array | None:
            offset = self.offsets.get((plan.name, name))
            return None if offset is None else whole[offset : offset + plan.nbytes]

        return [replace(plan, initial=part(plan, "initial"), expected=part(plan, "expected")) for plan in self.buffers]


@dataclass(frozen=True)
class JobStep:
    """`index` is that of its call in the binary. A string in `args` names a buffer."""

    index: int
    call: Call
    launch: Launch
    args: tuple[str | np.generic, ...]


@dataclass(frozen=True)
class FunctionJob:
    """How to call a function: with which library's arrays, the case's scalars, and the axes and parameters."""

    arrays: str
    scalars: dict[str, np.generic]
    values: dict[str, Any]


@dataclass(frozen=True)
class Job:
    """How to run a binary on the loaded case. `symbols` holds the value for each constant symbol.

    Jobs share a worker only if they have the same `env` and `compiler`. Libraries read their variables once, and two
    compilers bring two pools of threads, each of which would spin while the other is timed.
    """

    steps: tuple[JobStep, ...]
    scratch: tuple[BufferPlan, ...]
    symbols: dict[str, str | np.generic]
    function: FunctionJob | None = None
    env: Variables = ()
    compiler: Words = ()


@dataclass(frozen=True, eq=False)
class TrialSpec:
    """What an evaluator needs to run one config of the kernel `name`.

    Kernels compete with each other, but a baseline only with its own configs: its `baseline_group` is its name. A
    function has nothing to compile, so it comes with its `binary`. Warnings about a source that `is_altered` would
    name the wrong lines.
    """

    name: str
    baseline_group: str | None
    variant: Variant
    job: Job
    binary: Binary | None
    config: Config
    is_altered: bool = False

    @property
    def launch_text(self) -> str:
        """All that tells two runs of one binary apart."""

        def exact(value: str | np.generic) -> object:
            return value if isinstance(value, str) else (value.dtype, scalar_bytes(value))

        if self.job.function:
            return repr(self.job.function.values)
        steps = [(step.index, step.launch, [exact(arg) for arg in step.args]) for step in self.job.steps]
        return repr((steps, self.job.scratch, list(self.job.symbols), *self.job.env))


@dataclass(frozen=True)
class RunOptions:
    """Make the `checks` and the checked `repeats` that fit in `repeat_s`. With a `timing`, time it and check again.

    Then the `observers` measure their metrics. With `keep_loaded`, the binary stays loaded, with whatever it
    remembers, for the next request that brings it.

    With `switched`, a function is timed on the inputs of the case that was loaded before, until they change to this
    case's; again and again for `repeat_s`. Where that can be done, it takes the place of the `checks`.
    """

    timing: Timing | None = None
    bounds: Bounds = Bounds(0.0)  # noqa: RUF009 (frozen)
    checks: tuple[Check, ...] = ("first_run",)
    observers: tuple[str, ...] = ()
    keep_loaded: bool = False
    repeats: int = 0
    repeat_s: float = 0.0
    switched: Timing | None = None


@dataclass(frozen=True, kw_only=True)
class RunJob(RunOptions):
    binary: Binary
    job: Job

    @property
    def libraries(self) -> set[str]:
        return {self.job.function.arrays} if self.job.function else set()


@dataclass(frozen=True)
class CompileAhead:
    """Let a function's framework compile for all of these calls at once, if it can."""

    binary: Binary
    calls: tuple[FunctionJob, ...]

    @property
    def libraries(self) -> set[str]:
        return {call.arrays for call in self.calls}


@dataclass(frozen=True)
class Import:
    """Ahead of the function that needs these: PyTorch's import can outlast a trial's limit."""

    libraries: frozenset[str]


@dataclass(frozen=True)
class MeasureCeiling:
    wanted: Ceiling


@dataclass(frozen=True)
class Rest:
    """Free the case and stop holding the clocks up: another worker's turn has come, perhaps on the same hardware."""


class Question:
    """From the worker, in the middle of a run: something that only the problem's callbacks can answer."""


@dataclass(frozen=True)
class Judge(Question):
    """The memory of each output, for the problem's `check` and for expected values that are withheld.

    The answer is what is wrong with them, or None. They have their own strides only if they are `strided`.
    """

    raw: dict[str, Array]
    strided: bool

    def as_run(self, plan: BufferPlan) -> BufferPlan:
        return plan if self.strided else replace(plan, strides=None)

    def values(self, plans: Sequence[BufferPlan]) -> dict[str, Array]:
        return {plan.name: self.as_run(plan).values(self.raw[plan.name]) for plan in plans if plan.name in self.raw}


@dataclass(frozen=True)
class JudgeShared(Question):
    """A `Judge` on its way from a worker, with its bytes in the `SharedOutputs`."""

    sizes: dict[str, int]
    strided: bool


@dataclass(frozen=True)
class Widen(Question):
    """For an output's margins, wider with each `attempt`. The answer is their bytes, and whether that is all."""

    name: str
    attempt: int


@dataclass(frozen=True)
class Outcome:
    """`needs_restart` asks for a new worker. What is not `cacheable` could go differently next time.

    It holds only while its `dependencies` do: the digest of each file that went into it, by its path.
    """

    status: Status
    message: str = ""
    measurement: Measurement | None = None
    resources: dict[str, float] = field(default_factory=dict)
    timeout_s: float | None = None
    needs_restart: bool = False
    cacheable: bool = True
    observed: dict[str, float] = field(default_factory=dict)  # the observers' metrics
    first_and_second_s: tuple[float, float] | None = None
    operators_s: dict[str, float] = field(default_factory=dict)
    dependencies: dict[str, str] = field(default_factory=dict)

    def to_record(self) -> dict[str, Any]:
        """As the store keeps it."""
        measured = self.measurement and {f.name: getattr(self.measurement, f.name) for f in fields(Measurement)}
        kept = ("status", "message", "resources", "timeout_s", "observed", "dependencies")
        return {**{name: getattr(self, name) for name in kept}, "measurement": measured}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Outcome":
        return cls(**{**record, "measurement": record["measurement"] and Measurement(**record["measurement"])})


def scalar_bytes(value: np.generic) -> str:
    return np.array(value).tobytes().hex()
