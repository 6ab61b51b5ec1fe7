"""A table's chosen configs as CMake variables, for a build that compiles each with its own macros and flags."""

import re

from kerndyno.tables.document import Contents
from kerndyno.tables.export.config_lists import config_lists, source_text
from kerndyno.tables.export.plan import LookupPlan
from kerndyno.tables.export.writer import heading, identifiers, one_line, plans


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$@]', r"\\\g<0>", text).replace("\r", "\\r").replace("\n", "\\n") + '"'


def _blocks(plan: LookupPlan, prefix: str) -> list[list[str]]:
    lists = config_lists(plan, prefix)
    names = identifiers(lists[0].params, lambda name: name in ("kernel", "CONFIGS"))
    blocks = [[f"set({one.name}_CONFIGS {_quoted(';'.join(map(str, one.ids.values())))})" for one in lists]]
    for one, number in plan.config_ids.items():
        values = {"kernel": one.kernel, **{names[name]: source_text(value) for name, value in one.config.items()}}
        blocks.append([f"set({prefix}_{number}_{name} {_quoted(text)})" for name, text in values.items()])
    return blocks


def write(contents: Contents) -> str:
    blocks = [[f"# {one_line(line)}".rstrip() for line in heading(contents)]]
    blocks += [block for plan, prefix in plans(contents) for block in _blocks(plan, prefix)]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"
