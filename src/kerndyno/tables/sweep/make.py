"""`make_table`: sweep every problem on every device, once it is sure that a table can hold them."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from kerndyno.execute.selection import DeviceNames, backend_of
from kerndyno.measuring.timing import Timing
from kerndyno.spec.errors import Error
from kerndyno.spec.expressions import Expression
from kerndyno.spec.function import Function
from kerndyno.spec.kernel import Tunable
from kerndyno.spec.objectives import Objective, parse_objectives
from kerndyno.spec.problem import Problem
from kerndyno.spec.rules import reach
from kerndyno.spec.targets import Targets, load_problems
from kerndyno.spec.values import Case
from kerndyno.study.session import left_out, open_tuners
from kerndyno.study.settings import Settings
from kerndyno.study.tuner import Tuner
from kerndyno.tables.document import Contents
from kerndyno.tables.export.plan import fields_for, possible_values
from kerndyno.tables.model import KernelRules, Point, Section
from kerndyno.tables.sweep.group import Swept, sweep_group
from kerndyno.tables.sweep.measurements import GroupSweep, in_lockstep
from kerndyno.tables.sweep.notes import unused_kernels
from kerndyno.tables.sweep.sanitizing import ban_faulty, sanitize_choices, to_sanitize
from kerndyno.tables.table import Table

_RECORDED = ("budget", "budget_s", "strategy", "seed", "timeout_s", "timing")


def make_table(
    problem: Targets,
    device: DeviceNames = None,
    *,
    objective: str | Sequence[str] | None = None,
    tolerance: float = 0.02,
    seed: int = 0,
    command: str = "",
    sanitize: bool | None = None,
    **tuning: Any,
) -> Table:
    """Measure which kernel and config is best at each size, and give the answer as a `Table`.

    It fits the fewest ranges whose choices stay within `tolerance` of the best, tests them on sizes that it did not
    fit, and checks each choice at the sizes where kernels go wrong.

    Args:
        problem: A `Problem`, a problem file, a built-in's name, or a list of them. Axes of integers are its sizes.
        device: A name such as "cpu" or "cuda:1", or a list. By default, the best device that has a kernel.
        objective: One metric to minimise, or "max:NAME" to maximise one. By default, the time. Ties go to the faster.
        tolerance: How much worse than the best a choice may be before another gets a range: 0.02 is 2%.
        seed: Seeds the searches and the choice of sizes, not the data.
        command: How to make the table again. It is recorded for those who read the table.
        sanitize: Whether each choice must also pass the sanitizers. By default it must, where they are installed.
        **tuning: The other keywords of `tune`. `budget` and `budget_s` apply to each size that is searched.
    """
    require_tolerance(tolerance)
    chosen, *others = parse_objectives(objective)
    if others:
        raise Error(
            "A table holds one choice for each size, so it takes one objective. Keep one, or combine them in a "
            "metric with kd.Problem(metrics=...). To see their trade-off first, give both to `tune`."
        )
    with open_tuners(
        [*map(without_idle_baselines, load_problems(problem))], device, objective=str(chosen), seed=seed, **tuning
    ) as tuners:
        contents = sweep_all(tuners, tolerance, seed, chosen, to_sanitize(tuners, sanitize))
        notes = [*contents.notes, *left_out(tuners), *dict.fromkeys(n for tuner in tuners for n in tuner.pool_notes)]
    targets = tuple(dict.fromkeys(origin for tuner in tuners if (origin := tuner.problem._origin)))
    settings = chosen_settings({**tuning, "seed": seed})
    if not isinstance(settings.get("strategy", ""), str):
        del settings["strategy"]
        notes.append("Your own strategy cannot be recorded, so a check uses the default one unless it is given yours.")
    return Table(replace(contents, command=command, targets=targets, notes=tuple(notes), settings=settings))


def without_idle_baselines(problem: Problem) -> Problem:
    """No table holds a baseline, and a function's library takes seconds to import."""
    contested, lighter = {backend_of(kernel) for kernel in problem.kernels if not kernel.baseline}, copy.copy(problem)
    lighter.kernels = tuple(
        kernel
        for kernel in problem.kernels
        if not (kernel.baseline and isinstance(kernel, Function) and backend_of(kernel) in contested)
    )
    return lighter


def chosen_settings(tuning: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that decide what is measured and differ from their defaults, with `timing` as a dict."""
    given, usual = Settings(**{name: tuning[name] for name in _RECORDED if name in tuning}), Settings()
    chosen = {name: getattr(given, name) for name in _RECORDED if getattr(given, name) != getattr(usual, name)}
    if (timing := chosen.pop("timing", Timing())) != Timing():
        chosen["timing"] = {name: value for name, value in asdict(timing).items() if value != getattr(Timing(), name)}
    return chosen


def require_tolerance(tolerance: float) -> None:
    if not (isinstance(tolerance, int | float) and math.isfinite(tolerance) and 0 <= tolerance < 1):
        raise Error(f"The tolerance {tolerance!r} must be a share from 0 to below 1. Write 0.02 for 2%.")


def sweep_all(
    tuners: Sequence[Tuner], tolerance: float, seed: int, objective: Objective, sanitized: Collection[Tuner] = ()
) -> Contents:
    empty = [empty_section(tuner, objective) for tuner in tuners]  # so that a refusal comes before any measurement
    for section in empty:
        if not any(other.kernels for other in empty if other.problem == section.problem):
            raise Error(f"{section.problem} has only baselines here, and they never enter a table. Add a kernel.")
    sections, notes, failures = [], [], []
    for tuner, section in zip(tuners, empty, strict=True):
        if not section.kernels:
            notes.append(f"{section.problem} on {section.device} is left out: it has only baselines there.")
            continue
        listed = listed_points(tuner.problem, section)
        sweeps = {GroupSweep(tuner, section, categories, tolerance): points for categories, points in listed}
        results, not_run = _sweep_groups(tuner, sweeps, seed, tuner in sanitized)
        notes += [*(note for _, own, _ in results for note in own), *not_run]
        failures += [failure for *_, own in results for failure in own]
        if groups := tuple(group for group, *_ in results if group):
            sections.append(replace(section, groups=groups))
            notes += unused_kernels(sections[-1], list(sweeps))
            notes += [kernel.note for kernel in tuner.kernels if kernel.note and not kernel.baseline]
    return Contents(tuple(sections), tolerance, notes=tuple(dict.fromkeys(notes)), failures=tuple(failures))


def _sweep_groups(
    tuner: Tuner, sweeps: Mapping[GroupSweep, list[Point]], seed: int, sanitize: bool
) -> tuple[list[Swept], list[str]]:
    """A group in which a sanitizer fails a choice is swept again without it. Also gives what was not sanitized."""
    results, notes, pending = dict[GroupSweep, Swept](), [], list(sweeps)
    while pending:
        swept = in_lockstep(tuner, [sweep_group(sweep, sweeps[sweep], seed) for sweep in pending])
        results.update(zip(pending, swept, strict=True))
        groups = {sweep: group for sweep in pending if sanitize and (group := results[sweep][0])}
        failures, not_run = sanitize_choices(groups)
        ban_faulty(failures)
        notes += not_run
        pending = list(dict.fromkeys(sweep for sweep, *_ in failures))
    tuner.prefetch([])  # frees the cases that it kept, as the next problem's need that memory
    return list(results.values()), notes


def empty_section(tuner: Tuner, objective: Objective) -> Section:
    """A section with no groups yet."""
    problem = tuner.problem
    sizes = {name: axis.multiple_of for name, axis in problem.axes.items() if not axis.categorical}
    if "problem" in problem.axes:
        raise Error(f"{problem.name} has an axis named 'problem', which a table's lookup keeps for itself. Rename it.")
    for name in sizes:
        if min(problem.axes[name].values) < 0:
            raise Error(f"The axis {name!r} has negative values, so it is no size. Use kd.Axis(..., categorical=True).")
    for name, axis in problem.axes.items():
        if len(set(map(str, axis.values))) < len(axis.values):
            raise Error(f"The axis {name!r} has values that read alike as text, such as 1 and '1'. Keep one of each.")
    section = Section(
        problem=problem.name,
        device=tuner.device.id,
        device_model=tuner.device.model,
        driver=tuner.device.driver,
        source_hash=tuner.source_hash,
        axes=tuple(problem.axes),
        sizes=sizes,
        kernels={kernel.name: _rules(kernel, problem, sizes) for kernel in tuner.kernels if not kernel.baseline},
        given=problem._changed_axes,
        objective=objective,
    )
    # Translating every expression now refuses one that no export could hold, before any time is spent.
    fields_for([possible_values(section, [categories for categories, _ in listed_points(problem, section)])])
    return section


def listed_points(problem: Problem, section: Section) -> list[tuple[Case, list[Point]]]:
    """The problem's cases, as the sizes under each combination of categorical values."""
    groups: dict[tuple[Any, ...], list[Point]] = {}
    for case in problem.cases:
        key = tuple(case[name] for name in section.categorical)
        groups.setdefault(key, []).append(tuple(case[name] for name in section.sizes))
    return [(dict(zip(section.categorical, key, strict=True)), points) for key, points in groups.items()]


def _rules(kernel: Tunable, problem: Problem, sizes: Collection[str]) -> KernelRules:
    """A callback that sees no size needs no export: a config that it allowed at one size is allowed at all."""
    known = {*problem.axes, *kernel.params, *kernel.derived}
    for condition in kernel.where:
        if isinstance(condition, Expression):
            condition.require(known)
            continue
        named = reach(condition.names, kernel.derived)
        seen = [f"the size {name!r}" for name in sizes if name in named]
        seen += [f"the size {name!r} through its **keywords" for name in sizes if condition.takes_rest]
        seen += [
            f"{name!r}, which is no axis or parameter" for name in condition.required if name not in {*known, "device"}
        ]
        if seen:
            raise Error(
                f"{condition.role} is a function that gets {seen[0]}, and a table cannot export a function. "
                'Write the rule as a string over the axes and parameters, such as where="n % ITEMS == 0".'
            )
    strings = tuple(condition for condition in kernel.where if isinstance(condition, Expression))
    return KernelRules(kernel.params, strings, kernel.derived)
