"""Has make build a project again with other flags, which make does not notice by itself.

`make -B` would also run the rules for files that are the user's, such as `config.h: ; cp config.def.h config.h`.
So compiled files are made to look old, and sources that kerndyno's own builds generated are set aside.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cpu import tools
from kerndyno.backends.protocol import Build
from kerndyno.spec.errors import Error
from kerndyno.spec.source import LANGUAGES

# The time of a file's last change, and its size.
Stamps = dict[Path, tuple[int, int]]

SOURCE_SUFFIXES = (*LANGUAGES, ".inc", ".inl", ".def")
_COMPILED = re.compile(r"\.(o|obj|lo|a|so(\.\d+)*|dylib|gch|pch|d)$")
_FOREIGN = re.compile(r"\.(git|hg|svn|jj|kerndyno|local|\w*cache)|__pycache__|node_modules")
_ASIDE = ".kerndyno-aside"
_LONG_AGO_NS = 10**9
# These tools notice other flags by themselves.
_TRACKED = ("CMakeCache.txt", "build.ninja")
_RULE = re.compile(r"^([^#\s][^:=\n]*)::?(?!=).*\n(?:#.*\n)*((?:\t.*\n)+)", re.MULTILINE)
_VARIABLE = re.compile(r"^([^#\s]+) [:+]?= (.*)", re.MULTILINE)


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


def is_compiled(path: Path) -> bool:
    if _COMPILED.search(path.name):
        return True
    with suppress(OSError):
        if not path.suffix and path.is_file() and os.access(path, os.X_OK):
            with path.open("rb") as file:
                return file.read(4) in (b"\x7fELF", b"\xcf\xfa\xed\xfe")
    return False


class Generated:
    """The files that builds in a project have created, and that nobody has edited since. The `note` outlasts a run."""

    def __init__(self, note: Path) -> None:
        self._note = note
        noted = {Path(name): tuple(stamp) for name, stamp in (json.loads(note.read_bytes()) if note.exists() else ())}
        _put_back(noted)  # after a run that was killed
        self.files = {path: stamp for path, stamp in _stamps_of(noted).items() if noted[path] == stamp}

    def add(self, before: Stamps, after: Stamps, started_ns: int) -> None:
        """What a build unpacked or cloned has no rule of its own, so it does not count."""
        tracked = _tracked(after)
        for path in rewritten(before, after):
            is_new = path not in before and after[path][0] >= started_ns and tracked.isdisjoint(path.parents)
            if path in self.files or (is_new and not is_compiled(path) and not _was_cloned(path, started_ns)):
                self.files[path] = after[path]
        draft = self._note.with_suffix(".draft")
        draft.write_text(json.dumps([(str(path), stamp) for path, stamp in self.files.items()]), encoding="utf-8")
        draft.replace(self._note)


@contextmanager
def outdated(build: Build, files: Stamps, generated: Generated, running: set[int]) -> Iterator[None]:
    """Whatever the build does not make anew is afterwards as it was."""
    tracked = _tracked(files)
    steered = _stamps_of(path for command in build.commands for path in _steered(command, build.project, running))
    candidates = {path: stamp for path, stamp in (files | steered).items() if tracked.isdisjoint(path.parents)}
    aged = {path: stamp for path, stamp in candidates.items() if is_compiled(path) and not path.is_symlink()}
    # A rule without prerequisites runs only if its file is missing.
    aside = [path for path in generated.files if path in steered or path.suffix.lower() in SOURCE_SUFFIXES]
    aside += [path for path in aged if path in steered and path not in aside]
    try:
        for path in aged.keys() - aside:
            with suppress(OSError):  # it is someone else's, and no build of this user's makes it
                os.utime(path, ns=(_LONG_AGO_NS, _LONG_AGO_NS))
        for path in aside:
            path.rename(f"{path}{_ASIDE}")
        yield
    finally:
        _put_back(aside)
        for path, (now_ns, _) in _stamps_of(aged).items():
            if now_ns == _LONG_AGO_NS:
                os.utime(path, ns=(aged[path][0], aged[path][0]))
    for path, stamp in _stamps_of(steered).items():
        if stamp == steered[path] and path in candidates and path not in generated.files and not is_compiled(path):
            raise Error(
                f"{build.role} sets a variable in the rule for {os.path.relpath(path, build.project)}, but make kept "
                "the file that was there. kerndyno does not replace what may be your work. Delete or move that file."
            )


def _steered(command: Sequence[str], project: Path, running: set[int]) -> Iterator[Path]:
    """The targets whose recipes use a variable that this command gives to make, by make's own list of its rules."""
    given = {found[1] for word in command if (found := re.match(r"(\w+)[:+]?=", word))}
    if not given or {"make", "gmake"}.isdisjoint(Path(word).name for word in command):
        return
    listed = ""
    with suppress(OSError):  # which the build itself reports
        listed = tools.run([*command, "--question", "--print-data-base"], "", project, running).stdout
    for rules in listed.split("# Make data base")[1:]:
        values, names = dict(_VARIABLE.findall(rules)), set(given)
        while more := {name for name, value in values.items() if name not in names and names & _used(value)}:
            names |= more
        for target, recipe in _RULE.findall(rules):
            if names & _used(recipe) and "$(MAKE)" not in recipe and Path(values.get("CURDIR", ""), target).is_file():
                yield Path(os.path.normpath(Path(values.get("CURDIR", ""), target)))


def _used(text: str) -> set[str]:
    return set(re.findall(r"\$[({]?([\w.]+)", text))


def _was_cloned(path: Path, started_ns: int) -> bool:
    repositories = _stamps_of(folder / ".git" / "config" for folder in path.parents)
    return any(changed_ns >= started_ns for changed_ns, _ in repositories.values())


def _tracked(files: Stamps) -> set[Path]:
    return {path.parent for path in files if path.name in _TRACKED}


def _put_back(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(aside := Path(f"{path}{_ASIDE}")):
            aside.unlink() if os.path.lexists(path) else aside.rename(path)


def _stamps_of(paths: Iterable[Path]) -> Stamps:
    found = {}
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            found[path] = status.st_mtime_ns, status.st_size
    return found
