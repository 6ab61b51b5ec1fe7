"""A kernel's files as a `Unit`, with the options, compiler and build of each config."""

import functools
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kerndyno.backends.cache import build_folder
from kerndyno.backends.includes import make_unit, with_parts
from kerndyno.backends.protocol import Build, Unit
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error
from kerndyno.spec.kernel import Kernel
from kerndyno.spec.source import language_of, read_source
from kerndyno.spec.tooling import BUILD_DIR, Words, as_command, as_commands, as_options

_KEPT_UNITS = 64
# CMake reads these only when it first sets a folder up.
_BUILD_VARIABLES = ("CC", "CXX", "FC", "CFLAGS", "CXXFLAGS", "FFLAGS", "CPPFLAGS", "LDFLAGS", "CMAKE_GENERATOR")


class Units:
    """The sources are read once, so that every config of a run comes from the same text.

    `common` stands for all configs, so it lacks what differs between them.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._text = kernel, kernel.read()
        self._sources = {path: read_source(path) for path in kernel.sources}
        self._known: dict[object, Unit] = {}
        self._unit = functools.lru_cache(_KEPT_UNITS)(self._read_unit)
        self._strings = frozenset(v for values in kernel.params.values() for v in values if isinstance(v, str))
        self._files = tuple(one for one in kernel.libraries if isinstance(one, Path))
        for path in () if kernel.build else self._files:
            if not (kernel.folder / path).is_file():
                advice = "Build it, give build=, or correct its path, which starts at the problem file's folder."
                raise Error(f"In `libraries` of {kernel.name}, {kernel.folder / path} does not exist. {advice}")
        options, compiler = _fixed(kernel.options, as_options), _fixed(kernel.compiler, as_command)
        self.common = self._unit(self._strings, options, compiler, None)

    def of(self, scope: Mapping[str, Any], rest: Collection[str], strings: Collection[str]) -> Unit:
        """`strings` are the values of further constants."""
        kernel, build = self._kernel, self._build(scope, rest)
        options = as_options(kernel.options({BUILD_DIR: build and build.output, **scope}, rest), kernel.options.role)
        compiler = as_command(kernel.compiler(scope, rest), kernel.compiler.role)
        return self._unit(self._strings.union(strings), options, compiler, build)

    def _build(self, scope: Mapping[str, Any], rest: Collection[str]) -> Build | None:
        """Its folder is named after its commands, so those are first made with a stand-in for it."""
        if not (callback := self._kernel.build):
            return None

        def commands(folder: Path) -> tuple[Words, ...]:
            return as_commands(callback({BUILD_DIR: folder, **scope}, rest), callback.role)

        project, variables = self._kernel.folder, [os.environ.get(name) for name in _BUILD_VARIABLES]
        output = build_folder(project, commands(Path(BUILD_DIR)), variables) / "build"
        return Build(commands(output), project, output, BUILD_DIR not in callback.names, self._files, callback.role)

    def _read_unit(self, strings: frozenset[str], options: Words, compiler: Words, build: Build | None) -> Unit:
        """Strings matter only if they name headers, so most give a unit that is known."""
        kernel = self._kernel
        name, folder = (kernel.path.name, kernel.path.parent) if kernel.path else (kernel.name, kernel.folder)
        if compiler and os.sep in compiler[0]:
            compiler = (str(kernel.folder / compiler[0]), *compiler[1:])
        # A build may be yet to make a folder of headers. As an option, that need not exist.
        dirs, flags = ((), tuple(f"-I{d}" for d in kernel.include_dirs)) if kernel.build else (kernel.include_dirs, ())
        languages = {kernel.language, *(language_of(path, None) for path in self._sources)}

        def read(name: str, text: str, language: str, folder: Path, dirs: Any, flags: Words) -> Unit:
            own = [flag for flag in flags if len(languages) == 1 or _suits(flag, language)]
            return make_unit(name, text, language, folder, dirs, own, sorted(strings), compiler, build)

        unit = read(name, self._text, kernel.language, folder, dirs, (*flags, *options))
        # These come first, as the relative folders among the options start at the kernel's own folder.
        flags = (*(f"-I{directory}" for directory in unit.include_dirs), *options)
        sources = [
            read(os.path.relpath(path, kernel.folder), text, language_of(path, None), path.parent, (), flags)
            for path, text in self._sources.items()
        ]
        linked = [one for one in kernel.libraries if not (kernel.build and isinstance(one, Path))]
        libraries = [kernel.folder / one if isinstance(one, Path) else one for one in linked]
        unit = with_parts(unit, [replace(source, folder=folder) for source in sources], libraries)
        return self._known.setdefault((unit.digest, unit.routes, unit.include_dirs, build), unit)


def _fixed(callback: Callback, checked: Callable[[Any, str], Words]) -> Words:
    return () if callback.names or callback.takes_rest else checked(callback({}), callback.role)


def _suits(flag: str, language: str) -> bool:
    """Among sources in both C and C++, each gets the standard of its own language."""
    return not flag.startswith("-std=") or ("++" in flag) == (language != "c")
