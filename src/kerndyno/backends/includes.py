"""Finds the headers that a source names, before it is compiled or where its compiler will not list them."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import xxhash

from kerndyno.backends.protocol import Build, Inputs, Unit
from kerndyno.spec.errors import Error
from kerndyno.spec.source import read_source

_INCLUDE = re.compile(r'#[ \t]*(?:include(?:_next)?|import|embed)\b[ \t]*(?:["<]([^">\n]+)[">]|(\S))')
_QUOTED = re.compile(r'"([^"\n]+)"|<([^<>\n]+)>')
_SEARCH_PATH = re.compile(r"(?:-I|-isystem|-iquote|--include-path=?)(.*)")
_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_NAMED_FILE = re.compile(r"^(?:-include|-imacros|--pre-include=|-D\w+=)")
_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
# Every way to open a file, and the name if that is written out.
_OPENING = re.compile(
    r"(?:(?:#|%:|\?\?=)[^\S\n]*(?:include(?:_next)?|import|embed)\b|__has_(?:include|embed)\w*\s*\()"
    r'\s*(?:"([^"\n]+)"|<([^>\n]+)>)?'
)
_PLAIN_OPTIONS = re.compile(r"(?:\s*(?:-[DU]\s*\S+|-(?:W|O|cl-|std=|f(?:no-)?fast-math)[\w.=-]*|-[wg])(?!\S))*\s*")


def make_unit(
    name: str,
    text: str,
    language: str,
    folder: Path,
    include_dirs: Sequence[Path] = (),
    options: Sequence[str] = (),
    strings: Iterable[str] = (),
    compiler: tuple[str, ...] = (),
    build: Build | None = None,
) -> Unit:
    """`strings` are the values of constants, any of which `#include SOME_MACRO` could name."""
    for directory in include_dirs:
        if not directory.is_dir():
            raise Error(f"The include folder {directory} of {name} does not exist. Correct include_dirs.")
    search, other_options = _split_search_path(options, folder)
    dirs = (folder, *include_dirs, *search)
    named = [_NAMED_FILE.sub("", item).strip('"<>') for item in (*other_options, *strings)]
    existing = [folder / path for path in further_folders(other_options) if (folder / path).is_dir()]
    routes = _scan(text, named, (*dirs, *existing))
    # Whether the build has yet made its own headers must not change the digest.
    routes = {route: found for route, found in routes.items() if not (build and route.is_relative_to(build.output))}
    headers = dict(routes.values())
    digest = xxhash.xxh3_128(repr((name, text, language, other_options, *compiler)).encode())
    for header in headers:
        digest.update(repr((header.name, xxhash.xxh3_128_hexdigest(header.read_bytes()))).encode())
    found = headers, digest.hexdigest(), tuple(routes)
    return Unit(name, text, language, folder, dirs, other_options, *found, compiler, build=build)


def with_parts(unit: Unit, sources: Sequence[Unit], libraries: Sequence[Path | str]) -> Unit:
    if not sources and not libraries:
        return unit
    parts = unit.digest, [source.digest for source in sources], [Path(one).name for one in libraries]
    digest = xxhash.xxh3_128_hexdigest(repr(parts).encode())
    return replace(unit, digest=digest, sources=tuple(sources), libraries=tuple(libraries))


def further_folders(options: Sequence[str]) -> list[Path]:
    """The compiler finds these by itself, but they may hold the user's headers too."""
    further = [path for variable in _PATH_VARIABLES for path in os.environ.get(variable, "").split(os.pathsep)]
    further += [item.removeprefix("-idirafter") for item in options]
    return [Path(path) for path in further if path and not path.startswith("-")]


def own_unit(path: Path, language: str, options: Sequence[str] = ()) -> Unit:
    """A source file that a back end ships."""
    return make_unit(path.name, read_source(path), language, path.parent, options=options)


def locate(name: str, dirs: Iterable[Path]) -> Path | None:
    for directory in dirs:
        try:
            if (directory / name).is_file():
                return (directory / name).resolve()
        except OSError:  # such as a string too long to be a file's name
            return None
    return None


def is_current(unit: Unit) -> bool:
    """Whether the headers are still as they were when the digest was taken. A build may write them anew."""
    headers = [] if unit.build else [item for one in (unit, *unit.sources) for item in one.headers.items()]
    return all(path.exists() and path.stat().st_mtime_ns == mtime for path, mtime in headers)


def without_comments(text: str) -> str:
    """Everything else keeps its place. A comment's line ends become blanks too, as they do not end a directive."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[1] else " " * len(match[0])

    return re.sub(f"({_LITERAL})|{_COMMENT}", blank, text, flags=re.DOTALL)


def note_possible_includes(text: str, unit: Unit, inputs: Inputs) -> None:
    """For a driver's compiler, which lists nothing: every file that `text` could open, whichever way conditions go.

    That is certain only while each name is written out. A macro for one, or an option that could bring a file, leaves
    the inputs incomplete.
    """
    folders = [*map(str, (*unit.include_dirs, *further_folders(()))), "."]
    inputs.folders.update(folders)
    inputs.incomplete |= not _PLAIN_OPTIONS.fullmatch(" ".join(unit.options))
    pending = [(unit.folder, "\n".join([text, *unit.options]))]
    seen = set()
    while pending:
        beside, content = pending.pop()
        for quoted, angled in _OPENING.findall(without_comments(re.sub(r"\\[ \t]*\r?\n", "", content))):
            inputs.incomplete |= not (name := quoted or angled)
            inputs.names.add(name)
            for folder in (beside, *map(Path, folders)):
                if real := locate(name, [folder]):
                    inputs.sources.add(str(path := folder / name))
                    if (place := (path.parent.resolve(), real)) not in seen:
                        seen.add(place)
                        pending.append((path.parent, real.read_text(encoding="utf-8", errors="replace")))


def _split_search_path(options: Sequence[str], folder: Path) -> tuple[list[Path], tuple[str, ...]]:
    dirs, others = [], []
    remaining = iter(options)
    for option in remaining:
        if match := _SEARCH_PATH.fullmatch(option):
            dirs.append(folder / (match[1].strip() or next(remaining, "")))
        else:
            others.append(option)
    return dirs, tuple(others)


def _scan(text: str, named: list[str], dirs: Sequence[Path]) -> dict[Path, tuple[Path, int]]:
    """Every file that could be included, with its modification time, by each path that leads to it.

    Conditions are ignored: a file too many only costs a recompile.
    """
    found: dict[Path, int] = {}
    routes = {}
    pending = [(dirs[0], name) for name in named]
    quoted: list[tuple[Path, str]] = []
    computed = False

    def note(beside: Path, content: str) -> None:
        nonlocal computed
        includes = _INCLUDE.findall(content)
        pending.extend((beside, name) for name, _ in includes if name)
        quoted.extend((beside, a or b) for a, b in _QUOTED.findall(content))
        computed = computed or any(macro for _, macro in includes)
        if computed:
            pending.extend(quoted)
            quoted.clear()

    note(dirs[0], text)
    tried = set()
    while pending:
        beside, name = candidate = pending.pop()
        if candidate in tried:
            continue
        tried.add(candidate)
        for directory in (beside, *dirs):
            if (path := locate(name, [directory])) and path not in found:
                found[path] = path.stat().st_mtime_ns
                note(path.parent, path.read_text(encoding="utf-8", errors="replace"))
            if path:
                routes[directory / name] = path, found[path]
    return routes
