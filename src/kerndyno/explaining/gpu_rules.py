"""The limit of a kernel on a GPU, and what to try: from its counters if there are any, and else from its rates."""

import math
from collections.abc import Iterator

from kerndyno.display.text import count, format_share, format_time, times
from kerndyno.explaining.facts import NEAR, Counters, Facts, Limit, Occupancy
from kerndyno.explaining.verdict import NextStep, Verdict, at_ceiling_steps, batch_step, limit_of_level, near_ceiling

# One load and one store from a cold cache already take two or three times as long as an empty kernel.
_FLOORS_PER_LAUNCH = 4.0
_FULL, _AT_BARRIERS = 0.8, 0.35
# All of the memory's traffic passes through L2, which is therefore the limit only if it is this much busier.
_L2_LEAD = 0.15
_STALLS = {
    "long_scoreboard": "global or local memory",
    "lg_throttle": "room in the queue for global memory",
    "short_scoreboard": "shared memory or special functions",
    "mio_throttle": "room in the queue for shared memory",
    "barrier": "other warps at a barrier",
    "membar": "a memory fence",
    "wait": "the result of the last instruction",
    "math_pipe_throttle": "a busy arithmetic unit",
    "gmma": "the matrix units",
    "not_selected": "their turn",
    "branch_resolving": "a branch",
    "no_instruction": "the next instruction",
    "tex_throttle": "room in the queue for textures",
    "drain": "their stores to finish",
    "sleeping": "a sleep to end",
}
STALL_CAUSES = tuple(_STALLS)


def main_stall(counters: Counters) -> str:
    """In words, or nothing."""
    cause, share = _largest(counters.stalls)
    return f"warps spend {format_share(share)} of their time waiting for {_STALLS[cause]}" if share else ""


def last_wave(occupancy: Occupancy) -> float | None:
    """How full it is, if it is mostly empty and one of only a few."""
    filled = occupancy.waves % 1
    return filled if 1 < occupancy.waves < 5 and 0 < filled < 0.5 else None


def verdict(facts: Facts) -> Verdict:
    if found := _launch(facts) or (facts.counters and _by_counters(facts, facts.counters)):
        return found
    if near := near_ceiling(facts):
        rest = " Without counters there is no telling what costs the rest." * _has_room(facts)
        return near._replace(evidence=near.evidence + rest)
    if small := _small_grid(facts):
        return Verdict("latency", f"It is near no ceiling, and {small}.")
    return Verdict("unknown", "It is near no ceiling, and without counters there is no telling why.")


def _has_room(facts: Facts) -> bool:
    return all(held.share < _FULL for held in (facts.moved, facts.computed) if held)


def _launch(facts: Facts) -> Verdict | None:
    trial = facts.trial
    if (
        trial.floor_s
        and facts.time_s <= _FLOORS_PER_LAUNCH * facts.launches * trial.floor_s
        and not near_ceiling(facts)
    ):
        each = f", and it makes {facts.launches} launches" * (facts.launches > 1)
        return Verdict("launch", f"An empty kernel takes {format_time(trial.floor_s)}{each}.")
    if trial.busy_s and trial.busy_s < 0.5 * facts.time_s:
        return Verdict(
            "launch", f"The GPU is idle between launches for {1 - trial.busy_s / facts.time_s:.0%} of the run."
        )
    return None


def _by_counters(facts: Facts, counters: Counters) -> Verdict:
    (level, traffic), (pipe, use) = _busiest_level(counters), _largest(counters.pipes)
    if traffic >= max(use, NEAR):
        name = "The memory" if level == "memory" else "L1, with shared memory," if level == "L1" else level
        return Verdict(limit_of_level(level), f"{name} is {format_share(traffic)} busy, and no pipe over {use:.0%}.")
    if use >= NEAR:
        return Verdict("compute", f"The {pipe} pipe is {format_share(use)} busy, and no memory over {traffic:.0%}.")
    # Counters are read a kernel at a time, with a start and an end that count as idle. The timing has no such bias.
    if near := near_ceiling(facts):
        return near
    causes = ", and ".join(filter(None, (_small_grid(facts), main_stall(counters))))
    busiest = f"{level}, at {format_share(traffic)}" if traffic >= use else f"the {pipe} pipe, at {format_share(use)}"
    return Verdict("latency", f"The busiest unit is {busiest}" + f": {causes}" * bool(causes) + ".")


def _small_grid(facts: Facts) -> str:
    if not (launch := facts.occupancy) or launch.blocks >= 0.75 * launch.multiprocessors:
        return ""
    return f"it has {count(launch.blocks, 'block')} for {launch.multiprocessors} multiprocessors"


def steps(facts: Facts, limit: Limit) -> Iterator[NextStep]:
    """The most promising first: idle parts of the GPU, then waste, and then the limit itself."""
    if limit == "launch":
        yield batch_step(facts)
        return
    if small := _small_grid(facts):
        yield NextStep("more_blocks", f"Split the work among more blocks: {small}.")
    if _has_room(facts):  # or else waste costs nothing
        yield from _waste(facts)
    if facts.counters:
        yield from _for_limit(facts, facts.counters, limit)
    yield from at_ceiling_steps(facts, limit)
    if (launch := facts.occupancy) and not small and not near_ceiling(facts):
        yield from _for_occupancy(facts, launch)
    if facts.trial.host_s and facts.trial.host_s > facts.time_s:
        host = format_time(facts.trial.host_s)
        yield NextStep("graph", f"Replay it in a CUDA graph: a call costs the host {host}, which is more than its run.")


def _waste(facts: Facts) -> Iterator[NextStep]:
    launch, counters = facts.occupancy, facts.counters
    if counters.local_share >= 0.1 if counters else launch and (launch.spill_bytes or launch.local_bytes):
        size = f"{launch.local_bytes:,} bytes of each thread are" if launch and launch.local_bytes else "values are"
        traffic = f", and make {format_share(counters.local_share)} of its traffic" if counters else ""
        if launch and launch.spill_bytes == 0:
            advice = "Index local arrays only with constants, so that they can stay in registers"
        else:
            advice = "Stop the spills, with fewer live values for each thread or a looser limit on registers"
        yield NextStep("spills", f"{advice}: {size} in local memory{traffic}.")
    if not counters:
        return
    if counters.atomic_share >= 0.3:
        yield NextStep(
            "fewer_atomics",
            "Combine values within a warp or a block before each atomic update: atomics make "
            f"{format_share(counters.atomic_share)} of its traffic.",
        )
    for access, use in sorted(counters.sector_use.items(), key=lambda item: item[1])[:1]:
        if use <= 0.55:
            yield NextStep(
                "coalesce",
                f"Coalesce its {access}, so that neighbouring threads touch neighbouring addresses: they use "
                f"{format_share(use)} of the bytes that they move.",
            )
    if (counters.bank_conflicts or 0) >= 0.3:
        yield NextStep(
            "bank_conflicts",
            f"Pad or swizzle its shared arrays: bank conflicts cause {format_share(counters.bank_conflicts)} of the "
            "passes over shared memory.",
        )
    if counters.active_lanes and counters.active_lanes < 20 and launch and launch.threads >= 32:
        yield NextStep(
            "divergence",
            f"Have the threads of a warp take the same branches: {counters.active_lanes:.0f} of 32 are active.",
        )


def _for_limit(facts: Facts, counters: Counters, limit: Limit) -> Iterator[NextStep]:
    (level, traffic), (pipe, use) = _busiest_level(counters), _largest(counters.pipes)
    is_at_ceiling, busy = near_ceiling(facts) is not None, f"{level} is {format_share(traffic)} busy"
    if facts.computed and facts.computed.name.startswith("matrix") and counters.pipes.get("matrix", 0) < 0.01:
        yield NextStep("matrix_units", "If it multiplies matrices, use the matrix units: their pipe is idle.")
    # A busy unit makes warps wait for it, but not for each other.
    at_barriers = _has_room(facts) and max(traffic, use) < _FULL and counters.stalls.get("barrier", 0) >= _AT_BARRIERS
    if limit == "latency" or at_barriers:
        yield from _for_latency(counters)
    if is_at_ceiling:
        return
    if limit == "memory":
        needed = facts.moved and facts.moved.per_s * facts.time_s
        if needed and counters.memory_bytes and counters.memory_bytes > 1.5 * needed:
            extra = times(counters.memory_bytes / needed)
            yield NextStep("reuse", f"Use data while it is in the cache: it moves {extra} the bytes that it needs.")
        else:
            yield NextStep("fewer_bytes", f"Move fewer bytes, with a narrower type or by fusing kernels: {busy}.")
    elif limit == "cache" and level == "L2":
        yield NextStep("reuse", f"Have each block use what it loads more often, with larger tiles: {busy}.")
    elif limit == "cache":
        yield NextStep("reuse", f"Keep values in registers for several results, and load 16 bytes at a time: {busy}.")
    elif limit == "compute":
        advice = {
            "float64": "Compute in float32 where you can, and look for literals such as 0.5 in place of 0.5f",
            "special function": "Use fewer divisions, roots, exponentials and conversions",
            "integer": "Hoist or simplify its index arithmetic",
            "issue": "Run fewer instructions, by unrolling and with wider loads",
        }.get(pipe, "Do less arithmetic, or do it in a narrower type")
        yield NextStep("less_arithmetic", f"{advice}: the {pipe} pipe is {format_share(use)} busy.")


def _for_latency(counters: Counters) -> Iterator[NextStep]:
    cause, stall = _largest(counters.stalls)[0], main_stall(counters)
    if cause in ("long_scoreboard", "short_scoreboard"):
        yield NextStep("overlap_loads", f"Start several independent loads before using any of them: {stall}.")
    elif cause in ("barrier", "membar"):
        yield NextStep("fewer_barriers", f"Do more between barriers, and share it evenly among the warps: {stall}.")
    elif cause in ("wait", "math_pipe_throttle"):
        yield NextStep("independent_chains", f"Give each thread several independent results to work on: {stall}.")
    elif cause in ("lg_throttle", "mio_throttle"):
        yield NextStep("wider_loads", f"Make fewer and wider loads and stores: {stall}.")


def _for_occupancy(facts: Facts, launch: Occupancy) -> Iterator[NextStep]:
    counters = facts.counters
    if filled := last_wave(launch):
        yield NextStep(
            "last_wave",
            f"Choose a tile size that fills whole waves: the last of {math.ceil(launch.waves)} is "
            f"{format_share(filled)} full.",
        )
    if counters and max(*counters.busy.values(), *counters.pipes.values()) >= _FULL:
        return
    if launch.share <= 0.5 and launch.waves > 1:
        advice = {
            "registers": f"Use fewer than {launch.registers} registers",
            "shared memory": f"Use less than {launch.shared_bytes / 1024:.0f} KiB of shared memory",
        }.get(launch.capped_by, f"Change the block's size from {launch.threads} threads")
        yield NextStep("occupancy", f"{advice}, so that more warps hide the waits: occupancy is {launch.share:.0%}.")
    elif (filled := launch.share * launch.waves) <= 0.25 and launch.waves <= 1:
        yield NextStep(
            "more_blocks", f"Use more threads: the grid has {format_share(filled)} of those that the GPU holds."
        )


def _busiest_level(counters: Counters) -> tuple[str, float]:
    (level, traffic), memory = _largest(counters.busy), counters.busy.get("memory", 0.0)
    return ("memory", memory) if level == "L2" and memory >= max(NEAR, traffic - _L2_LEAD) else (level, traffic)


def _largest(shares: dict[str, float]) -> tuple[str, float]:
    return max(shares.items(), key=lambda item: item[1], default=("", 0.0))
