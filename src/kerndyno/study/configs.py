"""Which configs a kernel has for a case, which a search starts from, and which one `bench` runs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.planner import Planner
from kerndyno.searching.space import Space
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.kernel import Tunable
from kerndyno.spec.rules import bind_rules
from kerndyno.spec.values import Case, Config, as_one_of, format_config, plain
from kerndyno.storage.store import Tuned

_NEIGHBOURS = 2


def space_of(planner: Planner, data: CaseFacts, pinned: Config | None = None) -> Space:
    """The valid configs for a case, with the `pinned` parameters held at one value each."""
    kernel = planner.kernel
    for name in (*kernel.params, *kernel.derived):
        if name in data.slots:
            raise Error(f"In {kernel.name}, {name!r} is both an argument and a parameter. Rename one.")
    planner.require_names({*data.scope, *kernel.params, *kernel.derived})
    params = {**kernel.params, **{name: (value,) for name, value in (pinned or {}).items()}}
    return Space(params, bind_rules(kernel.where, kernel.params, data.case, kernel.derived, data.scope))


def nearest(known: Iterable[tuple[Case, Config]], data: CaseFacts) -> list[Config]:
    """The configs of the cases most like this one."""
    return [config for _, config in sorted(known, key=lambda pair: case_distance(pair[0], data))]


def case_distance(other: Case, data: CaseFacts) -> tuple[int, float]:
    """First the categories that differ, and then the ratios of the sizes."""
    case = data.case
    differing = [name for name in case if other.get(name) != case[name]]
    sizes = [n for n in differing if not data.problem.axes[n].categorical and type(other.get(n)) is int]
    ratios = [abs(math.log(max(other[name], 1) / max(case[name], 1))) for name in sizes]
    return len(differing) - len(sizes), sum(ratios)


def starting_configs(planner: Planner, data: CaseFacts, winners: Iterable[tuple[Case, Config]]) -> list[Config]:
    default = space_of(planner, data, planner.kernel.default).first() if planner.kernel.default else None
    return [*nearest(winners, data)[:_NEIGHBOURS], *([default] if default else [])]


def config_to_bench(
    planner: Planner, data: CaseFacts, pinned: Config, tuned: Sequence[Tuned]
) -> tuple[Config | None, bool]:
    """None where `where` allows the kernel no config for this case. And whether a parameter was left to its default."""
    kernel, usual = planner.kernel, space_of(planner, data)
    own = {name: as_one_of(pinned[name], values) for name, values in kernel.params.items() if name in pinned}
    stored = [config for config in nearest(((one.case, one.config) for one in tuned), data) if config in usual]
    for base in (*stored[:1], kernel.default, {}):
        if (config := space_of(planner, data, {**base, **own}).first()) is not None:
            return config, not stored and own.keys() != kernel.params.keys()
    if own:
        raise Error(f"`where` of {kernel.name} forbids {format_config(own)} for {data.label}.")
    return None, False


def pinned_config(given: Mapping[str, Any] | None, kernels: Iterable[Tunable]) -> Config:
    """The user's `config=`, checked against the kernels of the run."""
    known = {name for kernel in kernels for name in kernel.params}
    if unknown := [name for name in given or () if name not in known]:
        raise Error(f"No kernel of this run has the parameter {unknown[0]!r}. {suggest(unknown[0], known)}")
    return {name: plain(value, f"The parameter {name!r}") for name, value in (given or {}).items()}
