"""Has make build a project again with other flags, which make does not notice by itself.

`make -B` also runs the rules that only give the user a file to edit, such as `config.h: ; cp config.def.h config.h`.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cpu import tools
from kerndyno.backends.dependencies import digest_of
from kerndyno.backends.protocol import Build
from kerndyno.spec.errors import Error
from kerndyno.spec.source import LANGUAGES

# The time of a file's last change, and its size.
Stamps = dict[Path, tuple[int, int]]

_EDITABLE = (*LANGUAGES, ".inc", ".inl", ".def", ".mk")
_FOREIGN = re.compile(r"\.(git|hg|svn|jj|kerndyno|local|\w*cache)|__pycache__|node_modules")
_RULE = re.compile(r"^([^#\s][^:=\n]*)::?(?!=)(.*)\n(?:#.*\n)*((?:\t.*\n)+)", re.MULTILINE)
# A line of a recipe that no variable steers.
_FIXED_LINE = re.compile(r"\t[\s@-]*(?:\$\(Q\))?(cp|\$[({]CP[)}]|echo|printf|touch) (?:[^$`]|\$[@<^])*")


@dataclass(frozen=True)
class _Rule:
    target: str
    folder: Path
    prerequisites: list[str]
    recipe: list[str]

    @property
    def path(self) -> Path:
        return (self.folder / self.target).resolve()


def stamps(build: Build) -> Stamps:
    """Of the files in the project and beside its libraries, but for those of version control, caches and Python."""
    found, cache = Stamps(), str(cache_folder())
    tops = {build.project.resolve(), *((build.project / name).parent.resolve() for name in build.libraries)}
    # A library at an absolute path may be the system's.
    tops -= {name.parent.resolve() for name in build.libraries if name.is_absolute()} - {build.project.resolve()}
    for top in (one for one in tops if tops.isdisjoint(one.parents)):
        for folder, inner, names in os.walk(top):
            is_foreign = folder == cache or (folder != str(top) and ("pyvenv.cfg" in names or "conda-meta" in inner))
            inner[:] = [name for name in inner if not (is_foreign or _FOREIGN.fullmatch(name))]
            found |= _stamps_of(Path(folder, name) for name in names if not is_foreign)
    return found


def rewritten(before: Stamps, after: Stamps) -> set[Path]:
    return {path for path, stamp in after.items() if before.get(path) != stamp}


@contextmanager
def sparing_edits(build: Build, files: Stamps, copies: Path, running: set[int]) -> Iterator[list[Sequence[str]]]:
    """Gives the commands to run under -B. Each source that those may replace is first copied into `copies`."""
    commands, edited = list[Sequence[str]](), dict[Path, Path]()
    copies.mkdir(exist_ok=True)
    for command in build.commands:
        is_make = not {"make", "gmake"}.isdisjoint(Path(word).name for word in command)
        spared = []
        # A script may run make. With a goal that does not exist, make reads its rules and starts nothing.
        for rule in _rules_of_sources(command if is_make else ["make", ".kerndyno"], build.project, running):
            copy = copies / f"{rule.path.stem}.{digest_of(str(rule.path))[:8]}{rule.path.suffix}"
            shutil.copy2(rule.path, copy)
            if _is_edited(rule, files):
                edited[rule.path] = copy
                spared.append(f"--old-file={rule.target}")
        commands.append([*command, *spared * is_make])
    try:
        yield commands
    finally:
        # make passes no --old-file on to the makes that it starts.
        replaced = [path for path, copy in edited.items() if digest_of(str(path)) != digest_of(str(copy))]
        for path in replaced:
            shutil.copy2(edited[path], path)
    if replaced:
        raise Error(
            f"{build.role} replaced your {os.path.relpath(replaced[0], build.project)} when told to remake everything. "
            "It has been put back. Run the make of that folder directly, or have the build name build_dir."
        )


def _rules_of_sources(command: Sequence[str], project: Path, running: set[int]) -> Iterator[_Rule]:
    """For the sources that exist, by make's own list of its rules."""
    listed = ""
    with suppress(OSError):  # which the build itself reports
        listed = tools.run([*command, "--question", "--print-data-base"], "", project, running).stdout
    for rules in listed.split("# Make data base")[1:]:
        folder = Path(found[1]) if (found := re.search(r"^CURDIR := (.*)", rules, re.MULTILINE)) else project
        for target, prerequisites, recipe in _RULE.findall(rules):
            rule = _Rule(target, folder, prerequisites.split(), [line for line in recipe.splitlines() if line.strip()])
            if target.lower().endswith(_EDITABLE) and rule.path.is_file():
                yield rule


def _is_edited(rule: _Rule, files: Stamps) -> bool:
    """Whether it began as a template, is no longer a copy of any file, and would be left alone by a plain make."""
    lines = [_FIXED_LINE.fullmatch(line) for line in rule.recipe]
    programs = {line[1] for line in lines if line}
    if not all(lines) or (rule.prerequisites and programs <= {"echo", "printf", "touch"}):
        return False
    status, needed = rule.path.stat(), _stamps_of(rule.folder / name for name in rule.prerequisites)
    if len(needed) < len(rule.prerequisites) or any(changed > status.st_mtime_ns for changed, _ in needed.values()):
        return False
    alike = (path for path, (_, size) in files.items() if size == status.st_size and path != rule.path)
    return digest_of(str(rule.path)) not in (digest_of(str(path)) for path in alike)


def _stamps_of(paths: Iterable[Path]) -> Stamps:
    found = {}
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            found[path] = status.st_mtime_ns, status.st_size
    return found
