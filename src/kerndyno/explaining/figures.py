"""The figures of an explanation in words, by topic."""

import math
from collections.abc import Iterator

from kerndyno.display.text import count, format_share, format_time, listing, times
from kerndyno.explaining.explanation import Explanation
from kerndyno.explaining.facts import Counters, HotLoop, Occupancy, Sweep
from kerndyno.explaining.gpu_rules import last_wave, main_stall

_MATTERS = 0.05


def topics(one: Explanation) -> dict[str, str]:
    """Without those of which nothing is known."""
    found = {"Time": _time(one), "Rates": ", and ".join(one.rates)}
    if one.occupancy:
        found |= {"Resources": _resources(one.occupancy), "Occupancy": _occupancy(one.occupancy, one.counters)}
    if one.counters:
        found |= _counters(one.counters)
    calls = [f"{name} takes {format_share(share)} of the time" for name, share in one.calls.items()]
    found |= {
        "Hot loops": ". ".join([*map(_loop, one.loops), *calls]),
        "Experiments": "; ".join(_experiments(one)),
        "Sweep": _sweep(one.sweep) if one.sweep else "",
    }
    return {topic: text for topic, text in found.items() if text}


def _time(one: Explanation) -> str:
    threads = f" on {count(one.threads, 'thread')}" if one.threads else ""
    text = f"{format_time(one.time_s)}{threads}, with a {one.trial.cache} cache"
    return text + f", where {one.ceiling} would allow {format_time(one.ceiling_time_s)}" * bool(one.ceiling)


def _resources(launch: Occupancy) -> str:
    parts = [count(launch.registers, "register"), f"{launch.shared_bytes / 1024:.3g} KiB of shared memory"]
    if launch.spill_bytes:
        parts.append(f"{launch.spill_bytes:,} bytes of spills")
    elif launch.local_bytes:
        parts.append(f"{launch.local_bytes:,} bytes of local memory")
    elif launch.local_bytes == 0:
        parts.append("no spills")
    return listing(parts)


def _occupancy(launch: Occupancy, counters: Counters | None) -> str:
    text = f"{launch.share:.0%}" + f", capped by {launch.capped_by}" * (launch.share < 1)
    if counters and counters.achieved_occupancy is not None:
        text += f", and {format_share(counters.achieved_occupancy)} was reached"
    text += f". The grid is {count(launch.blocks, 'block')} of {count(launch.threads, 'thread')}"
    if filled := last_wave(launch):
        return f"{text}, and the last of its {math.ceil(launch.waves)} waves is {format_share(filled)} full"
    return f"{text}, or {launch.waves:,.{2 if launch.waves < 10 else 0}f} waves"


def _counters(counters: Counters) -> dict[str, str]:
    def shares(values: dict[str, float]) -> str:
        return ", ".join(f"{name} {share:.0%}" for name, share in values.items())

    pipes = dict(sorted(counters.pipes.items(), key=lambda item: -item[1])[:3])
    access = [f"hit rates are {shares(counters.hit_rates)}"] * bool(counters.hit_rates)
    access += [f"{name} are {use:.0%} coalesced" for name, use in counters.sector_use.items()]
    if counters.bank_conflicts is not None:
        access.append(f"bank conflicts cause {counters.bank_conflicts:.0%} of the passes over shared memory")
    return {
        "Counters": f"those of {counters.kernel}, {counters.time_share:.0%} of the time" * (counters.time_share < 1),
        "Busy": f"{shares(counters.busy)}; pipes: {shares(pipes)}",
        "Accesses": "; ".join(access),
        "Main stall": main_stall(counters),
    }


def _loop(loop: HotLoop) -> str:
    state = {True: " and is vectorised", False: " and is not vectorised", None: ""}[loop.is_vectorised]
    return f"{loop.place} takes {format_share(loop.time_share)} of the time{state}" + f" ({loop.reason})" * bool(
        loop.reason
    )


def _experiments(one: Explanation) -> Iterator[str]:
    tried = one.experiments
    if tried.cold:
        yield f"a cold cache takes {times(tried.cold)} as long"
    if tried.one_thread:
        yield f"one thread takes {times(tried.one_thread)} as long"
    if tried.smaller:
        yield f"at {tried.smaller_case}, the same work takes {times(tried.smaller)} as long"


def _sweep(sweep: Sweep) -> str:
    spreads = {effect.name: max(effect.costs.values()) for effect in sweep.effects}
    matter = sorted((name for name in spreads if spreads[name] > _MATTERS), key=lambda name: -spreads[name])
    costs = [f"{spreads[name]:.0%} for {name}" for name in matter[:4]]
    text = f"{count(sweep.configs, 'config')} tried"
    if costs:
        text += f". A poor value costs up to {listing(costs)}"
    if idle := [name for name in spreads if name not in matter]:
        text += f". {listing(idle)} hardly matter{'s' * (len(idle) == 1)}"
    return ". ".join([text, *map(str, sweep.edges)])
