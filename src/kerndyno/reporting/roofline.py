"""Each device's roofline (Williams, Waterman and Patterson 2009), on the ceilings that were measured on it."""

import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from kerndyno.display.blocks import Chapter, Panel, Paragraph, chapter
from kerndyno.display.text import by, format_number, listing
from kerndyno.reporting import charts
from kerndyno.results.names import device
from kerndyno.results.ranking import Group
from kerndyno.spec.trial import Trial

_MOST_POINTS, _MOST_KERNELS = 300, 14


def roofline(groups: Sequence[Group], palette: charts.Palette) -> Chapter:
    bests = [trials[0] for group in groups for trials in by(filter(_has_place, group), lambda t: t.kernel).values()]
    reading = (
        "Each point is a kernel's best config in one case. A slope is the bandwidth of the memory or of a cache, and a "
        "flat line is the peak of one kind of arithmetic. A hollow point had its data in a cache."
    )
    return chapter("Roofline", by(bests, device).values(), lambda own: _panel(own, palette), reading)


def _has_place(trial: Trial) -> bool:
    return all((trial.time_s, trial.gb_per_s, trial.bandwidth_share, trial.gflop_per_s, trial.flops_share))


def _intensity(trial: Trial) -> float:
    return (trial.gflop_per_s or 0) / (trial.gb_per_s or 1)


def _ceilings(readings: Iterable[tuple[str, float]]) -> dict[str, float]:
    """By name, from the lowest."""
    found = {name: median(rate for _, rate in own) for name, own in by(readings, lambda pair: pair[0]).items()}
    return dict(sorted(found.items(), key=lambda pair: pair[1]))


def _panel(trials: Sequence[Trial], palette: charts.Palette) -> Panel:
    slopes = _ceilings((t.bandwidth_ceiling, (t.gb_per_s or 0) / (t.bandwidth_share or 1)) for t in trials)
    peaks = _ceilings((t.flops_ceiling, (t.gflop_per_s or 0) / (t.flops_share or 1)) for t in trials)
    slowest, fastest, lowest, highest = (pick(own.values()) for own in (slopes, peaks) for pick in (min, max))
    intensities = [_intensity(trial) for trial in trials]
    left, right = min(*intensities, lowest / fastest / 4) / 2, max(*intensities, highest / slowest * 4) * 2
    bottom = min(left * slowest, *((trial.gflop_per_s or lowest) / 2 for trial in trials))
    top = 2.5 * max(highest, *(trial.gflop_per_s or 0 for trial in trials))
    line = {"type": "scatter", "mode": "lines", "line": {"color": charts.GREY, "width": 2}, "hoverinfo": "skip"}
    roofs = [([left, highest / rate], [left * rate, highest]) for rate in slopes.values()]
    roofs += [([peak / fastest, right], [peak, peak]) for peak in peaks.values()]
    traces: list[dict[str, Any]] = [{**line, "x": x, "y": y, "showlegend": False} for x, y in roofs]
    several = len({trial.problem for trial in trials}) > 1
    kernels = by(trials, lambda trial: f"{trial.problem}: {trial.kernel}" if several else trial.kernel)
    for name, own in list(kernels.items())[:_MOST_KERNELS]:
        points = charts.spaced(own, _MOST_POINTS)
        marker = palette.marker(own[0], size=9, line={"width": 2, "color": palette.colour(own[0])})
        in_cache = (trial.served_from_cache or trial.bandwidth_ceiling != "memory" for trial in points)
        marker["symbol"] = [marker["symbol"] + "-open" * is_hollow for is_hollow in in_cache]
        heights = [trial.gflop_per_s or 0 for trial in points]
        traces.append(charts.scatter(name, points, [*map(_intensity, points)], heights, marker=marker))
    places = [(lowest / 2 / rate, lowest / 2, name, f"{format_number(rate)} GB/s") for name, rate in slopes.items()]
    places += [(right, peak, name, f"{format_number(peak)} GFLOP/s") for name, peak in peaks.items()]
    note = {"showarrow": False, "xanchor": "right", "yanchor": "bottom", "yshift": 3}
    labels = [
        {**note, "x": math.log10(x), "y": math.log10(y), "text": charts.label(f"{name}, {rate}")}
        for x, y, name, rate in places
    ]
    x = charts.log_axis("flops per byte", left, right, range=[math.log10(left), math.log10(right)])
    y = charts.log_axis("GFLOP/s", bottom, top, range=[math.log10(bottom), math.log10(top)])
    said = f"Measured ceilings: {listing((f'{rate} for {name}' for *_, name, rate in places), len(places))}."
    said += f" {'They' if len(places) == 2 else 'The lowest two'} meet at {lowest / slowest:.3g} flops per byte."
    if len(kernels) > _MOST_KERNELS:
        said += f" The chart holds {_MOST_KERNELS} of {len(kernels):,} kernels."
    return Panel(device(trials[0]), [charts.chart(traces, x, y, annotations=labels, showlegend=True), Paragraph(said)])
