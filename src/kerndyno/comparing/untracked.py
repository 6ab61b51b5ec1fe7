"""Tells a revision that is broken from one that only lacks a file which git does not track.

The first is repaired once. The second would fail in every comparison, and so let every change through.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from kerndyno.comparing.revision import untracked_files
from kerndyno.comparing.rows import Row
from kerndyno.comparing.sides import Side
from kerndyno.comparing.version import Version

_MISSING = re.compile(r"No (such file|module|rule to)|not (found|exist|find|open|import|read)|unable to find", re.I)
_MOST_NAMED = 3


def obstacles(old: Side, rows: Sequence[Row], versions: Sequence[Version]) -> list[str]:
    """Why some of the old side could not be compared, if that is for want of such files."""
    fixed = [row for row in rows if row.verdict == "fixed" and row.old]
    if not old.snapshot or not (fixed or old.warnings):
        return []
    names = _missing_names([*(row.old.message for row in fixed if row.old), *old.warnings])
    suspects = [path for path in untracked_files(old.snapshot) if _names_of(path) & names] if names else []
    unbuilt = {(row.problem, row.kernel) for row in fixed if row.old and row.old.status == "compile_error"}
    for version in (one for one in versions if one.side is not old):
        suspects += [p for k, paths in version.inputs.items() if (version.problem.name, k) in unbuilt for p in paths]
    tree, tracks = old.snapshot.tree, old.snapshot.tracks
    users = (path for path in suspects if path.is_relative_to(tree) and old.imports.owner.users(str(path)))
    if not (lacking := sorted({str(path.relative_to(tree)) for path in users if not tracks(path)})):
        return []
    more = f" and {len(lacking) - _MOST_NAMED:,} more" * (len(lacking) > _MOST_NAMED)
    return [
        f"The old side cannot run without {', '.join(lacking[:_MOST_NAMED])}{more}, which git does not track. Commit "
        "such files or make them with build=; or build a second checkout, and compare the two problem files."
    ]


def _missing_names(messages: Sequence[str]) -> set[str]:
    # CMake puts the name on a line of its own.
    whole = (re.sub(r":\n\s*\n", ": ", message) for message in messages)
    lines = (line for message in whole for line in message.splitlines() if _MISSING.search(line))
    # Not the place of the error, as in `k.c:1:10`.
    words = (word for line in lines for word in re.findall(r"[\w.+-]+", re.sub(r"\S+:\d+:\S*", "", line)))
    modules = (name for message in messages for name in re.findall(r"(?:module named|import name) '([\w.]+)'", message))
    files = {word.rstrip(".") for word in words if "." in word.strip(".") or word.startswith("-l")}
    return files | {f"import {name.rpartition('.')[2]}" for name in modules}


def _names_of(path: Path) -> set[str]:
    """As a message could give it: as a file, to the linker, or as a module or package."""
    stem = path.name.partition(".")[0]
    module = path.parent.name if stem == "__init__" else stem
    is_library, is_module = re.search(r"\.(a|so|dylib)\b", path.name), path.suffix in (".py", ".so")
    return {path.name, *[f"-l{stem.removeprefix('lib')}"] * bool(is_library), *[f"import {module}"] * is_module}
