"""`Trial`: one kernel, config, case and device, with its outcome."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from kerndyno.spec.objectives import LEAST_TIME, TIME, Costs, Objective
from kerndyno.spec.values import Case, Config

Status = Literal["ok", "pruned", "wrong", "compile_error", "invalid", "unsupported", "crashed", "timeout"]
CORRECT: tuple[Status, ...] = ("ok", "pruned")


@dataclass(frozen=True, slots=True)
class Trial:
    """One kernel, config, case and device, with its outcome. A figure that was not measured is None, never 0.

    Attributes:
        problem, kernel, device, device_model, case, config: What was run.
        status, message: The outcome (see docs/results.md), and the cause of a failure.
        checked, reused: Whether its outputs were checked, and whether it came from the store.
        sanitized: Whether it ran under all of its device's sanitizers, and they found nothing.
        baseline, finalist: Whether its kernel is a baseline, and whether it was timed in the finals.
        median_s, min_s, mean_s, p95_s, p99_s, cv, samples_s: The time of a run, from its first work to its last.
        sustained_s: For a finalist that a GPU's power limit holds back, its time under steady load, which ranks it.
        interval: Half the width of the median's 95% confidence interval, over the median.
        busy_s, wall_s, floor_s: That time less its gaps, the host's wait, and what an empty kernel reads.
        host_s, kernels_s: For a callable on a GPU, the host's cost of a call and the time of its device work by name.
        timer, cache, statistic, stop_reason, calls_per_sample: How it was timed.
        gb_per_s, gflop_per_s, items_per_s, unit: Its rates.
        bandwidth_share, flops_share: Its rates over the measured ceilings that apply to them.
        bandwidth_ceiling, flops_ceiling: Which those are, such as "L2" and "matrix float16". See docs/measuring.md.
        metrics, objectives: Its metrics by name, and what it was tuned for. No objectives means the least time.
        inputs, speedup: A digest of its input data, and the time of the CPU's winner on that data over its own.
        order, measured_on: When the search tried it, from 0 in each case; and in a shared search, on which device.
        clock_mhz, peak_clock_mhz, throttled, served_from_cache, warnings: Reasons to doubt its time.
        resources: On CUDA, the `registers`, `spill_bytes`, `local_bytes`, `shared_bytes` and `occupancy` of its most
            demanding step. Other APIs tell less.
        same_as: The config with the same binary and launch, whose measurements these are.
        noise, tied_with: The noise of the finals; and on a winner, the `kernel` and `config` of each tie.
    """

    problem: str
    kernel: str
    device: str
    device_model: str
    case: Case
    config: Config
    status: Status
    message: str = ""
    checked: bool = False
    reused: bool = False
    baseline: bool = False
    finalist: bool = False
    timer: str | None = None
    cache: str | None = None
    statistic: str = "median"
    median_s: float | None = None
    min_s: float | None = None
    mean_s: float | None = None
    p95_s: float | None = None
    p99_s: float | None = None
    cv: float | None = None
    interval: float | None = None
    busy_s: float | None = None
    wall_s: float | None = None
    samples_s: list[float] = field(default_factory=list, repr=False)
    calls_per_sample: int | None = None
    stop_reason: str | None = None
    gb_per_s: float | None = None
    gflop_per_s: float | None = None
    bandwidth_share: float | None = None
    clock_mhz: float | None = None
    peak_clock_mhz: float | None = None
    throttled: bool = False
    served_from_cache: bool = False
    warnings: list[str] = field(default_factory=list)
    resources: dict[str, float] = field(default_factory=dict)
    same_as: Config | None = None
    noise: float | None = None
    tied_with: list[dict[str, Any]] = field(default_factory=list)
    floor_s: float | None = None
    items_per_s: float | None = None
    unit: str | None = None
    inputs: str | None = None
    speedup: float | None = None
    flops_share: float | None = None
    order: int | None = None
    host_s: float | None = None
    kernels_s: dict[str, float] = field(default_factory=dict)
    measured_on: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    objectives: list[str] = field(default_factory=list)
    sanitized: bool = False
    bandwidth_ceiling: str = "memory"
    flops_ceiling: str = "float32"
    sustained_s: float | None = None

    @property
    def time_s(self) -> float | None:
        """The statistic that ranks this trial and gives its rates."""
        return {"min": self.min_s, "mean": self.mean_s}.get(self.statistic, self.median_s)

    @property
    def costs(self) -> Costs:
        """The value of each objective, negated if it is maximised. With no `objectives`, that is the time."""
        values = {TIME: self.sustained_s or self.time_s, **self.metrics}
        return tuple(one.cost(values) for one in [*map(Objective.parse, self.objectives)] or LEAST_TIME)

    @property
    def inconclusive(self) -> bool:
        """Whether it is a finalist of finals that stayed too noisy to name a winner."""
        return self.stop_reason == "inconclusive"

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}


_FIELDS = tuple(item.name for item in fields(Trial))
