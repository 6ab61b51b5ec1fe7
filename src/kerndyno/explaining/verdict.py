"""What the rules conclude, and the rules that hold on every device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kerndyno.display.text import format_number, format_share, format_time
from kerndyno.execute.ceilings import Held
from kerndyno.explaining.facts import NEAR, Facts, Limit

EMPTY_KERNEL = "an empty kernel"


class Verdict(NamedTuple):
    limit: Limit
    evidence: str


@dataclass(frozen=True)
class NextStep:
    """`kind` names the advice for programs, and `text` gives it with the figure that it rests on."""

    kind: str
    text: str


def limit_of_level(level: str) -> Limit:
    return "memory" if level == "memory" else "cache"


def rates(facts: Facts) -> list[str]:
    """Each rate against its ceiling, in words."""
    whose = " of one thread" * (facts.device.backend == "cpu" and facts.threads == 1)
    return [
        f"{format_number(held.per_s / 1e9)} {unit} is {format_share(held.share)} of the {held.name} {noun}{whose}"
        for held, unit, noun in ((facts.moved, "GB/s", "bandwidth"), (facts.computed, "GFLOP/s", "peak"))
        if held
    ]


def near_ceiling(facts: Facts) -> Verdict | None:
    moved, computed = (held.share if held else 0.0 for held in (facts.moved, facts.computed))
    if max(moved, computed) < NEAR:
        return None
    if facts.moved and moved >= computed:
        return Verdict(limit_of_level(facts.moved.name), f"{rates(facts)[0]}.")
    return Verdict("compute", f"{rates(facts)[-1]}.")


def ceiling_time(facts: Facts) -> tuple[float, str] | None:
    """The least time that the ceilings allow for its work, and what sets that."""
    times = [
        (facts.time_s * held.share, f"the {held.name} {noun}")
        for held, noun in ((facts.moved, "bandwidth"), (facts.computed, "peak"))
        if held
    ]
    if times and facts.trial.floor_s:
        times.append((facts.trial.floor_s, EMPTY_KERNEL))
    return max(times, default=None)


def at_ceiling_steps(facts: Facts, limit: Limit) -> Iterator[NextStep]:
    """For a kernel that wastes little: only less work can help."""
    if not (near := near_ceiling(facts)) or near.limit != limit:
        return
    if limit == "compute" and facts.computed:
        yield NextStep(
            "less_arithmetic",
            f"Do less arithmetic, or do it in a narrower type: it is at {format_share(facts.computed.share)} of the "
            f"{facts.computed.name} peak already.",
        )
    elif facts.moved:
        yield fewer_bytes_step(facts.moved)


def fewer_bytes_step(moved: Held) -> NextStep:
    return NextStep(
        "fewer_bytes",
        "Move fewer bytes, with a narrower type or by fusing it with the kernel before or after: it is at "
        f"{format_share(moved.share)} of the {moved.name} bandwidth.",
    )


def batch_step(facts: Facts) -> NextStep:
    how = ", fuse it with its neighbours or replay them as a CUDA graph" * (facts.device.backend == "cuda")
    return NextStep("batch", f"Give each call more work{how}: the whole run takes {format_time(facts.time_s)}.")


def closing_steps(facts: Facts, limit: Limit) -> Iterator[NextStep]:
    """Those that need no change to the kernel."""
    for edge in facts.sweep.edges[:1] if facts.sweep else ():
        yield NextStep(
            "widen_range",
            f"Tune with {edge.beyond} values of {edge.name}: {edge.value} is the last that was tried, and "
            f"{edge.next_value} takes {edge.cost:.0%} longer.",
        )
    if facts.is_tunable and not facts.sweep:
        yield NextStep("tune", "Run `kerndyno tune`: the store holds no search of this case.")
    if limit == "unknown" and facts.trial.gb_per_s is None and facts.trial.gflop_per_s is None:
        yield NextStep("count_work", "Give the problem `bytes` and `flops`, so that it can be held against a ceiling.")
