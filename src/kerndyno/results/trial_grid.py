"""The table of leading trials, which the terminal, a notebook and a report all show."""

from collections.abc import Callable, Mapping, Sequence

from kerndyno.display.blocks import Grid, grid
from kerndyno.display.text import by, format_number, format_share, format_time, times
from kerndyno.results import findings
from kerndyno.results.names import format_metric, objectives_of, telling, varied_axes
from kerndyno.results.ranking import Group, can_win, work
from kerndyno.results.rates import natural_unit, rates_of
from kerndyno.spec.trial import Trial
from kerndyno.spec.values import format_config

_LONG_CONFIG = 44

Columns = dict[str, Callable[[Trial], str]]


def trial_grid(groups: Sequence[Group], shown: Sequence[Group], more: Mapping[str, Callable[[Trial], str]]) -> Grid:
    """`shown` holds the rows of each group, and `more` adds columns. Only what differs between rows gets a column."""
    works = by((trial for rows in shown for trial in rows), work)
    trials = [trial for same in works.values() for trial in same]
    group_of = {id(trial): group for group, rows in zip(groups, shown, strict=True) for trial in rows}
    searched = {id(group) for group in groups if findings.is_search(group)}
    # Where each case has one row, or no kernel had a choice, the word "best" would stand on nearly every row.
    labelled = {id(t) for rows in shown for t in rows if len(groups) == 1 or (searched and len(rows) > 1)}
    varied = varied_axes(trials)
    problems, devices, kernels = (len({getattr(t, name) for t in trials}) for name in ("problem", "device", "kernel"))
    is_named = kernels > 1 or not searched or any(len(format_config(t.config)) > _LONG_CONFIG for t in trials)

    def case(trial: Trial) -> str:
        if len(works) == 1 or works[work(trial)][0] is not trial:
            return ""
        return work(trial) if problems > 1 else telling(trial, varied)

    def config(trial: Trial) -> str:
        """Across problems, a config that had no rival only makes the rows long."""
        group = group_of[id(trial)]
        if not trial.time_s or (problems > 1 and id(group) not in searched):
            return ""
        return _config(trial, group[0])

    def standing(trial: Trial) -> str:
        return findings.label(trial, group_of[id(trial)]) if id(trial) in labelled else ""

    names: Columns = {
        "case": case,
        "device": lambda t: t.device * (devices > 1),
        "kernel": lambda t: t.kernel * (is_named or not t.config) + " (baseline)" * t.baseline,
        "config": config,
    }
    statistic = next((trial.statistic for trial in trials if trial.time_s), "median")
    timing: Columns = {
        statistic: lambda t: format_time(t.time_s) if t.time_s else t.status,
        "±": lambda t: "" if t.interval is None else f"{t.interval:.1%}" if t.interval < 1 else ">100%",
        "sustained": lambda t: format_time(t.sustained_s) if t.sustained_s else "",
        "vs best": _against_best(trials),
        "wall": _wall,
    }
    rate, other_rates = _rates(trials)
    ratios: Columns = {
        "of ceiling": _of_ceiling,
        "of baseline": lambda t: _of_baseline(t, group_of[id(t)]),
        "over cpu": lambda t: times(t.speedup) if t.speedup else "",
    }
    taken = {*names, *timing, *rate, *other_rates, *ratios, *more, ""}
    objectives, metrics = _metrics(trials, taken)
    figures = objectives | timing | metrics | rate | other_rates | ratios
    order = (
        ["of baseline", "of ceiling", "vs best"]
        if searched
        else ["vs best", "of baseline", *reversed(metrics), "config"]
    )
    return grid(
        trials,
        {**names, **figures, **more, "": standing},
        figures=[title for title in figures if title != "unit"],
        optional=[*other_rates, "wall", *(["over cpu", *order, "±"] if searched else ["±", *order, "of ceiling"])],
        heads=["case", "unit"],
        details=["config"] if searched else [],
        tones=["good" if standing(t) == "best" else "plain" if t.time_s else "warning" for t in trials],
    )


def _config(trial: Trial, best: Trial) -> str:
    """Of a long one, only what differs from the first row's."""
    text = format_config(trial.config)
    if trial is best or trial.kernel != best.kernel or len(text) <= _LONG_CONFIG:
        return text
    changed = {name: value for name, value in trial.config.items() if value != best.config.get(name)}
    return min(text, f"as the first, but {format_config(changed)}", key=len)


def _against_best(trials: Sequence[Trial]) -> Callable[[Trial], str]:
    """Its time over that of the fastest winner on the same inputs. A winner by another metric is no yardstick."""
    ratios: dict[int, str] = {}
    for race in by((t for t in trials if t.time_s and not t.objectives), lambda t: (work(t), t.inputs)).values():
        winners_s = [own[0].time_s or 0 for own in by(race, lambda t: t.device).values() if can_win(own[0])]
        if len(race) > 1 and winners_s:
            ratios |= {id(trial): times((trial.time_s or 0) / min(winners_s)) for trial in race}
    return lambda trial: ratios.get(id(trial), "")


def _wall(trial: Trial) -> str:
    """It shows what a launch adds. It comes from other runs, so on the CPU, or below the time, it shows only drift."""
    return format_time(trial.wall_s) if trial.device != "cpu" and (trial.wall_s or 0) > (trial.time_s or 0) else ""


def _rates(trials: Sequence[Trial]) -> tuple[Columns, Columns]:
    """A column of each problem's natural rate; and where there is only one problem, columns of its other rates."""
    units = {problem: natural_unit(own) or "" for problem, own in by(trials, lambda trial: trial.problem).items()}
    first, *others = dict.fromkeys(filter(None, units.values())) or [""]

    def natural(trial: Trial) -> str:
        rate = format_number(rates_of(trial).get(units[trial.problem]))
        return rate and f"{findings.CACHED} " * trial.served_from_cache + rate

    def column(unit: str) -> Callable[[Trial], str]:
        return lambda trial: format_number(rates_of(trial).get(unit))

    if others or not first:
        return {"rate": natural, "unit": lambda trial: units[trial.problem]}, {}
    rest = [unit for unit in ("GB/s", "GFLOP/s") if unit != first and len(units) == 1]
    return {first: natural}, {unit: column(unit) for unit in rest}


def _metrics(trials: Sequence[Trial], taken: set[str]) -> tuple[Columns, Columns]:
    """The columns of those that are objectives, and of the others."""

    def column(name: str) -> Callable[[Trial], str]:
        return lambda trial: format_metric(trial, name)

    wanted = {objective.name for trial in trials for objective in objectives_of(trial)}
    objectives, others = Columns(), Columns()
    for name in dict.fromkeys(name for trial in trials for name in trial.metrics):
        (objectives if name in wanted else others)[name + " (metric)" * (name in taken)] = column(name)
    return objectives, others


def _of_ceiling(trial: Trial) -> str:
    """The nearer of the two that apply to it: that of a level of the memory, and that of a kind of arithmetic."""
    share, name = max(
        (trial.bandwidth_share or 0, trial.bandwidth_ceiling), (trial.flops_share or 0, trial.flops_ceiling)
    )
    return f"{format_share(share)} {name.replace('bfloat', 'bf').replace('float', 'fp')}" if share else ""


def _of_baseline(trial: Trial, group: Group) -> str:
    baseline = findings.baseline_of(group)
    return f"{baseline.time_s / trial.time_s:.0%}" if baseline and baseline.time_s and trial.time_s else ""
