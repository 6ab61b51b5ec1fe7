"""The lists of chosen configs that a program compiles, under the same names in a header and in its build file."""

import re
from dataclasses import dataclass
from typing import Any

from kerndyno.tables.export.plan import LookupPlan
from kerndyno.tables.export.writer import unused
from kerndyno.tables.model import KernelConfig


@dataclass(frozen=True)
class ConfigList:
    name: str
    params: tuple[str, ...]
    ids: dict[KernelConfig, int]


def config_lists(plan: LookupPlan, prefix: str) -> list[ConfigList]:
    """All of them; then those of each kernel, of each type, and of each pair, where the problem has several.

    Kernels differ in their arguments, and a config that was chosen for one type may not compile for another.
    """
    kernels = [plan.kernels, *[(name,) for name in plan.kernels] * (len(plan.kernels) > 1)]
    types = {(): set(plan.config_ids), **(plan.chosen if len(plan.chosen) > 1 else {})}
    lists: list[ConfigList] = []
    for values, chosen in types.items():
        for some in kernels:
            labels = [*(some if some != plan.kernels else ()), *values]
            name = "_".join([prefix, *(re.sub(r"[^A-Za-z0-9_]+", "_", str(label)) for label in labels)])
            params = tuple(dict.fromkeys(param for kernel in some for param in plan.params[kernel]))
            ids = {one: number for one, number in plan.config_ids.items() if one.kernel in some and one in chosen}
            lists.append(ConfigList(unused(name, [other.name for other in lists]), params, ids))
    return lists


def source_text(value: Any) -> str:
    """A parameter's value as the text of its macro."""
    if isinstance(value, tuple | list):
        return ", ".join(map(source_text, value))
    return str(int(value) if isinstance(value, bool) else value)
