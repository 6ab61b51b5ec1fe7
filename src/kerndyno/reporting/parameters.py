"""Which parameters matter to each kernel's time."""

from collections.abc import Sequence

from kerndyno.display.blocks import Chapter, Panel, Paragraph, chapter, grid
from kerndyno.display.text import by, count
from kerndyno.reporting import charts
from kerndyno.reporting.samples import longest_first
from kerndyno.reporting.standings import seconds
from kerndyno.results.effects import Effect, effects
from kerndyno.results.names import place
from kerndyno.results.ranking import Group
from kerndyno.spec.trial import Trial

_LEAST_CONFIGS, _MOST_VALUES, _MOST_BARS = 4, 8, 20


def parameters(groups: Sequence[Group], palette: charts.Palette) -> Chapter:
    kernels = [own for group in groups for own in by((t for t in group if t.time_s), lambda t: t.kernel).values()]
    tuned = [own for own in kernels if len(own) >= _LEAST_CONFIGS and any(t.config != own[0].config for t in own)]
    tuned = [sorted(own, key=seconds) if own[0].objectives else own for own in tuned]
    reading = (
        "A bar shows how much of the variance in log time one parameter explains alone. It describes only the configs "
        "that were tried, and a search tries good ones more often. The shares can overlap, and parameters that act "
        "together can each look small."
    )
    return chapter("Which parameters affect the time", longest_first(tuned), lambda own: _panel(own, palette), reading)


def _costs(effect: Effect) -> str:
    """The other values from best to worst, without the middle of a long list."""
    _, *others = effect.costs.items()
    said = [f"{value} ({cost:+.0%})" for value, cost in sorted(others, key=lambda item: item[1])]
    if len(said) > _MOST_VALUES:
        said[_MOST_VALUES - 2 : -1] = [f"{len(said) - _MOST_VALUES + 1:,} more"]
    return ", ".join(said)


def _panel(ranked: Sequence[Trial], palette: charts.Palette) -> Panel:
    found = effects(ranked)
    columns = {
        "parameter": lambda effect: effect.name,
        "explains": lambda effect: "" if effect.explained is None else f"{effect.explained:.0%}",
        "quickest value": lambda effect: str(next(iter(effect.costs))),
        "other values (extra time at best)": _costs,
    }
    table = grid(found, columns, figures=["explains"])
    title = place(ranked[0]) + f": {ranked[0].kernel}" * (ranked[0].kernel != ranked[0].problem)
    said = f"From {count(len(ranked), 'timed config')}."
    if any(cost <= -0.005 for effect in found for cost in effect.costs.values()):
        said += " A figure below zero is from a config that was not timed in the finals, and is less sure."
    basis = Paragraph(said, "aside")
    drawn = [effect for effect in found if effect.explained is not None][:_MOST_BARS]
    if len(drawn) < 2:
        return Panel(title, [table, basis])
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [effect.explained for effect in drawn],
        "y": list(range(len(drawn))),
        "marker": {"color": palette.colour(ranked[0])},
        "hoverinfo": "x",
    }
    x = charts.axis("variance explained", range=[0, 1], tickformat=".0%")
    chart = charts.chart([bars], x, charts.row_axis([effect.name for effect in drawn]), height=70 + 26 * len(drawn))
    return Panel(title, [chart, table, basis])
