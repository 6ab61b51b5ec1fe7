"""What differs between two configs of a kernel on one case."""

from kerndyno.display.blocks import Block, Heading, Paragraph, grid
from kerndyno.display.text import format_time, times
from kerndyno.explaining.explanation import Explanation
from kerndyno.explaining.gpu_rules import main_stall
from kerndyno.measuring.statistics import tie_factor

# Two figures that are closer than this, as a share of the larger, do not differ. Shares must be this far apart too.
_SAME = 0.05

Figure = tuple[float | str, str]


def differences(first: Explanation, second: Explanation) -> list[Block]:
    ours, theirs = _figures(first), _figures(second)
    names = [name for name in ours if name in theirs and _differ(ours[name][0], theirs[name][0])]
    columns = {"figure": str, "first": lambda name: ours[name][1], "second": lambda name: theirs[name][1]}
    ratio = (second.time_s or 0) / (first.time_s or 1)
    tied = max(ratio, 1 / ratio) <= tie_factor(first.trial.noise)
    said = f"The second takes {times(ratio)} as long as the first" + ", which is within the noise" * tied
    return [Heading("What differs"), Paragraph(f"{said}."), grid(names, columns)]


def _differ(ours: float | str, theirs: float | str) -> bool:
    if isinstance(ours, str) or isinstance(theirs, str):
        return ours != theirs
    return abs(ours - theirs) > _SAME * max(ours, theirs, 1)


def _figures(one: Explanation) -> dict[str, Figure]:
    words = {f"{name} (parameter)": str(value) for name, value in one.config.items()}
    words |= {"time": format_time(one.time_s), "limit": one.limit}
    counts: dict[str, float | None] = {"threads": one.threads}
    shares: dict[str, float | None] = {}
    if launch := one.occupancy:
        counts |= {"registers": launch.registers, "local bytes": launch.local_bytes, "blocks": launch.blocks}
        counts |= {"shared bytes": launch.shared_bytes}
        shares["occupancy"] = launch.share
    if counters := one.counters:
        for values, noun in (
            *((counters.busy, "busy"), (counters.pipes, "pipe")),
            *((counters.hit_rates, "hit rate"), (counters.sector_use, "coalesced")),
        ):
            shares |= {f"{name} {noun}": share for name, share in values.items()}
        shares["bank conflicts"] = counters.bank_conflicts or 0
        words["main stall"] = main_stall(counters).rpartition("waiting for ")[2]
    for loop in one.loops[:1]:
        words |= {"hottest loop": loop.place, "vectorised": {True: "yes", False: "no", None: "?"}[loop.is_vectorised]}
        if loop.code:
            counts |= {"its instructions": loop.code.instructions, "its chain, in cycles": loop.code.chain_cycles}
            shares["its use of cache lines"] = loop.code.line_use
    return {
        **{name: (text, text) for name, text in words.items()},
        **{name: (value, f"{value:,.0f}") for name, value in counts.items() if value is not None},
        **{name: (value, f"{value:.0%}") for name, value in shares.items() if value is not None},
    }
