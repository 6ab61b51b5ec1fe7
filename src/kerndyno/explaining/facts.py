"""What is known of one config on one case. The rules see nothing else."""

from dataclasses import dataclass, field
from typing import Literal

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.ceilings import Held
from kerndyno.results.effects import Edge, Effect
from kerndyno.spec.trial import Trial

Limit = Literal["memory", "cache", "compute", "latency", "launch", "unknown"]
# A unit that is this busy is the limit. Nsight Compute draws its line at the same share.
NEAR = 0.6


@dataclass(frozen=True)
class Occupancy:
    """How a launch fills a GPU. `capped_by` is what keeps a multiprocessor from holding more than `resident` blocks.

    `local_bytes` is each thread's memory off the chip, which holds its spills.
    """

    blocks: int
    threads: int
    registers: int
    shared_bytes: int
    spill_bytes: int | None
    local_bytes: int | None
    multiprocessors: int
    resident: int
    share: float
    capped_by: str

    @property
    def waves(self) -> float:
        return self.blocks / (self.resident * self.multiprocessors)


@dataclass(frozen=True)
class Counters:
    """From Nsight Compute, for the kernel that takes the longest, whose `time_share` of the run that is.

    `busy` holds the share of its peak that each level of the memory reached, and `pipes` that of each kind of
    instruction. `sector_use` is the share of the bytes that loads, and stores, moved for any purpose, where they were
    scattered. `stalls` holds the share of the warps' time that went to each cause.
    """

    kernel: str
    time_share: float
    busy: dict[str, float]
    pipes: dict[str, float]
    hit_rates: dict[str, float] = field(default_factory=dict)
    sector_use: dict[str, float] = field(default_factory=dict)
    stalls: dict[str, float] = field(default_factory=dict)
    bank_conflicts: float | None = None  # as a share of the passes over shared memory, if that is used much
    local_share: float = 0.0  # of the sectors that pass through L1
    atomic_share: float = 0.0  # likewise
    active_lanes: float | None = None
    achieved_occupancy: float | None = None
    memory_bytes: float | None = None


@dataclass(frozen=True)
class LoopCode:
    """What the machine code of an innermost loop shows.

    The cycles are rough figures for one iteration: of the longest chain of results that each need the last, and of
    issuing all its instructions. `line_use` is the least share of its cache lines that any access uses. `divides` says
    that divisions and roots take much of its time.
    """

    instructions: int
    vector_share: float
    chain_cycles: float
    issue_cycles: float
    line_use: float = 1.0
    chain_is_float: bool = False
    chases_pointers: bool = False
    is_indirect: bool = False
    branches_on_data: bool = False
    has_atomics: bool = False
    divides: bool = False

    @property
    def is_chained(self) -> bool:
        return self.chain_cycles >= max(2.0, 1.5 * self.issue_cycles)

    @property
    def is_strided(self) -> bool:
        return self.line_use <= 0.3


@dataclass(frozen=True)
class HotLoop:
    """`reason` is why it was not vectorised, if that is known."""

    place: str
    time_share: float
    is_vectorised: bool | None
    reason: str = ""
    code: LoopCode | None = None


@dataclass(frozen=True)
class Experiments:
    """Times under other conditions, each over the usual one. `cold` is always the cold time over the warm.

    `smaller` is the time for each unit of work in `smaller_case`, which fits the cache `smaller_level` and has
    `smaller_work` of the work.
    """

    cold: float | None = None
    one_thread: float | None = None
    smaller: float | None = None
    smaller_case: str = ""
    smaller_level: str = ""
    smaller_work: float = 1.0


@dataclass(frozen=True)
class Sweep:
    """What the store holds of a kernel's search on a case."""

    configs: int
    effects: list[Effect]
    edges: list[Edge]


@dataclass
class Facts:
    """`level` is where data of its size lies. `calls` holds the share of its time in each shared library.

    `starved` is the share of the time for which other programs kept one of its threads from a core.
    """

    trial: Trial
    device: DeviceInfo
    level: str = "memory"
    moved: Held | None = None
    computed: Held | None = None
    is_tunable: bool = False
    sweep: Sweep | None = None
    launches: int = 1
    occupancy: Occupancy | None = None
    counters: Counters | None = None
    threads: int = 1
    starved: float = 0.0
    loops: list[HotLoop] = field(default_factory=list)
    calls: dict[str, float] = field(default_factory=dict)
    experiments: Experiments = field(default_factory=Experiments)
    compile_command: str | None = None
    machine_code: str | None = None
    faults: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    @property
    def time_s(self) -> float:
        return self.trial.time_s or 0.0
