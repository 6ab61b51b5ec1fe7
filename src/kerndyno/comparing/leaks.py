"""Finds where a side uses the other's files, so that an edit would be compared with itself."""

import functools
import re
import types
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from kerndyno.backends.protocol import Build
from kerndyno.comparing.sides import Side
from kerndyno.comparing.version import Version
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error
from kerndyno.spec.function import Function
from kerndyno.storage.fingerprint import closed_over, imports_in, names_in

_MOST_WARNINGS = 5


def check(side: Side, versions: Sequence[Version]) -> list[str]:
    """Raises for a file that differs between the sides. Gives a warning for one of which that cannot be known."""
    if not side.mirror or not side.problems:
        return []
    theirs, ours = side.mirror
    own = [version for version in versions if version.side is side]
    used = dict.fromkeys(side.imports.places, "Reach it by a path relative to the problem file.")
    for version in own:
        used |= dict.fromkeys(version.sources, "Reach it by a path relative to the problem file.")
        for build in version.builds:
            _require_own_checkout(side, build, theirs, ours)
        for function in (kernel for kernel in version.kernels if isinstance(kernel, Function)):
            for name in sorted(_late_imports([function.fn, function.setup], side)):
                advice = f"Import {name} at the top of the file, not inside {function.name} or what it calls."
                used |= dict.fromkeys(side.imports.files_in_worker(name), advice)
    warnings = []
    for path, advice in sorted(used.items()):
        is_ours = path.is_relative_to(ours) and not theirs.is_relative_to(ours)
        if is_ours or not path.is_relative_to(theirs) or not path.is_file() or not side.imports.owner.users(str(path)):
            continue
        relative = path.relative_to(theirs)
        whose = "the working tree" if side.snapshot else theirs
        found = f"The {side.role} side uses {relative} as it is in {whose}"
        if (twin := ours / relative).is_file():
            if path.read_bytes() != twin.read_bytes():
                raise Error(f"{found}, so that edit cannot be compared. {advice}")
        elif side.snapshot and side.snapshot.tracks(path):
            raise Error(f"{found}, though the revision lacks it. {advice}")
        elif side.snapshot and path.name.endswith(tuple(EXTENSION_SUFFIXES)):
            raise Error(f"{found}, and was not built from the revision. Build both versions, and compare saved runs.")
        elif side.snapshot:
            warnings.append(f"{found}. Git does not track it, so a change to it is not compared.")
    more = len(warnings) - _MOST_WARNINGS
    return [*warnings[:_MOST_WARNINGS], *[f"So it is with {more:,} more untracked files."] * (more > 0)]


def _require_own_checkout(side: Side, build: Build, theirs: Path, ours: Path) -> None:
    """What a build reads is not known, but its folder and its commands show where it would."""
    named = (found[0] for command in build.commands for word in command if (found := re.search(r"(?<![\w.])/.*", word)))
    for path in (Path(name).resolve() for name in (str(build.project), *named)):
        is_ours = path.is_relative_to(ours) and not theirs.is_relative_to(ours)
        if not is_ours and path.is_relative_to(theirs) and (ours / path.relative_to(theirs)).exists():
            raise Error(
                f"On the {side.role} side, {build.role} names {path}, so it would build the other side's code. "
                "Use paths relative to the problem file."
            )


def _late_imports(pending: list[Any], side: Side) -> set[str]:
    """The packages that these functions import as they run, with those of the user's functions that they name."""
    found: set[str] = set()
    seen: dict[int, Any] = {}
    owner = side.imports.owner
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Callback):
            pending.append(value.function)
        elif isinstance(value, functools.partial):
            pending += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, types.MethodType | staticmethod | classmethod):
            pending += [value.__func__, getattr(value, "__self__", None)]
        elif isinstance(value, type):
            pending += [*vars(value).values(), *value.__bases__] if value.__module__ in side.imports.modules else []
        elif callable(value) and not isinstance(value, types.FunctionType):
            pending += [type(value), getattr(value, "__dict__", {}).get("__wrapped__")]
        elif isinstance(value, types.FunctionType) and owner.users(value.__code__.co_filename):
            imported = imports_in(value.__code__, value.__globals__.get("__package__"))
            found.update(name.partition(".")[0] for name in imported)
            names = set(names_in(value.__code__))
            spaces = [value.__globals__]
            for space in spaces:  # it grows by the modules that are named, as in `package.module.function`
                named = [space[name] for name in names & space.keys()]
                modules = [m for m in named if isinstance(m, types.ModuleType)]
                spaces += [vars(m) for m in modules if not any(vars(m) is known for known in spaces)]
                pending += named
            pending += [*(value.__defaults__ or ()), *closed_over(value)]
    return found
