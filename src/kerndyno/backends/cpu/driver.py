"""Runs gcc or clang with one source's options, and learns from the compiler, linker and loader what they read."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import xxhash

from kerndyno.backends import options
from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cpu import loader, tools
from kerndyno.backends.cpu.toolchain import NO_UNDEFINED, Toolchain
from kerndyno.backends.protocol import Inputs, Unit

# These steer the linker or the loader, and show in nothing that the compiler prints.
_VARIABLES = ("LD_RUN_PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "SOURCE_DATE_EPOCH")
# A processor with two kinds of core gives the cache sizes of whichever the compiler ran on.
_CACHE_SIZE = r"l\d-cache-(?:line-)?size=\d+"
_LIBRARY_SUFFIXES = (".dylib", ".tbd", ".a") if sys.platform == "darwin" else (".so", ".a")
# The compiler looks up profiles and modules by itself, and lists none of them. -MMD shortens its list.
_UNLISTED = re.compile(r"-f(?:profile-(?:instr-)?use|auto-profile|branch-probabilities|modules)|-MMD")
_COMPILES = re.compile(r'^ .*(?:/cc1\w*"?|"-cc1") ', re.MULTILINE)
_DUPLICATE = re.compile(r"(?:multiple definition of .|duplicate symbol: )([^'\n]+)")
_LINKING_FAILED = re.compile(r"collect2: |linker command failed")


class Driver:
    """`digest` covers what steers a build before any file is read: wrappers, variables, specs and the programs."""

    def __init__(self, toolchain: Toolchain, unit: Unit, running: set[int]) -> None:
        self.toolchain, self._unit, self._running = toolchain, unit, running
        self._flags = [*toolchain.command, "-fPIC", "-fvisibility=hidden", "-pipe", "-fdiagnostics-color=never"]
        self._flags += [f"-I{directory}" for directory in unit.include_dirs]
        # gcc would list a header by its real path, and so hide a link that may later lead elsewhere.
        self._flags += [] if toolchain.is_clang else ["-fno-canonical-system-headers"]
        # Only a library that was built with -flto needs the plugin.
        self._flags += [] if toolchain.is_clang or unit.libraries or unit.build else ["-fno-use-linker-plugin"]
        self._linker_writes_list = sys.platform == "linux"
        self._resolved: dict[object, tuple[dict[str, str], set[str]] | None] = {}
        with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as scratch:
            plan = self._run([*self._link_command(Path(scratch, "kernel.so")), "-###"], "", scratch).stderr
            preprocess = self._command(*unit.options, "-E", "-v", "-MD", "-MF", f"{scratch}/unused")
            search = self._run(preprocess, "", scratch).stderr
        self.has_further_sources = len(_COMPILES.findall(plan)) > 1
        self._commands = [options.split(line) for line in plan.splitlines() if re.match(r" \S", line)]
        self.warnings = _warnings(word for command in self._commands for word in command)
        self._include_dirs = self._paths(_searched(search))
        steering = (
            toolchain.digest,
            re.sub(rf"{re.escape(scratch)}[^\s\"']*|{_CACHE_SIZE}", "", plan),
            # A folder that a build has yet to make is listed last.
            sorted(_searched(search)) if unit.build else _searched(search),
            [_release(name) for name in (*(command[0] for command in self._commands), "ld")],
            [os.environ.get(name) for name in _VARIABLES],
        )
        self.digest = xxhash.xxh3_128_hexdigest(repr(steering).encode())

    def build(
        self, text: str, library: Path, flags: Sequence[str], inputs: Inputs, links: Sequence[str] = ()
    ) -> tuple[bool, str]:
        """Whether the library was built, and the log. Its folder is for temporary files too.

        `links` are object files in that folder, and then the flags for other libraries.
        """
        compiled, linked = library.with_name("compiled.d"), library.with_name("linked.d")
        command = [*self._link_command(library, links), *flags, "-MD", "-MF", str(compiled), "-Wl,-t"]
        asked = ["-Xlinker", f"--dependency-file={linked}"] * self._linker_writes_list
        done = self._run([*command, *asked], text, library.parent)
        if done.returncode and asked and "--dependency-file" in done.stderr:  # before binutils 2.35
            self._linker_writes_list = False
            done, asked = self._run(command, text, library.parent), []
        if done.returncode and set(_DUPLICATE.findall(done.stderr)) == {"main"}:  # which nothing calls
            done = self._run([*command, *asked, "-Wl,--allow-multiple-definition"], text, library.parent)
        built = done.returncode == 0 and library.exists()
        words = self._note_options(text, inputs)
        # Each source's list replaces that of the one before, so several are listed by a pass of their own.
        rules = self._rules_of_all(text, library.parent) if self.has_further_sources else _read(compiled)
        self._note_sources(rules, inputs, flags)
        if built:
            self._note_linked(done.stdout, _read(linked), library.parent, [*words, *links], inputs)
        elif _LINKING_FAILED.search(done.stderr):
            inputs.incomplete = True  # a linker that fails lists nothing
        return built, tools.readable(done.stderr)

    def compile_object(self, text: str, flags: Sequence[str], inputs: Inputs) -> tuple[bytes | None, str]:
        """Its code, or None, and the log. From standard input, it would look for headers in another source's folder."""
        with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as scratch:
            source, built, listed = (Path(scratch, name) for name in ("source", "source.o", "source.d"))
            source.write_text(text, encoding="utf-8", errors="surrogateescape")
            command = [*self._flags, "-c", str(source), "-x", "none", "-o", str(built), *self._unit.options, *flags]
            quiet = ["-Qunused-arguments"] * self.toolchain.is_clang  # the options for the linker
            done = self._run([*command, *quiet, "-MD", "-MF", str(listed)], "", scratch)
            self._note_options(text, inputs)
            self._note_sources(_read(listed), inputs, [str(source), *flags])
            return built.read_bytes() if done.returncode == 0 and built.exists() else None, tools.readable(done.stderr)

    def diagnose(self, text: str, flags: Sequence[str]) -> str:
        """What the compiler has to say about a text, without building it."""
        with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as scratch:
            return self._run(self._command(*self._unit.options, *flags, "-fsyntax-only"), text, scratch).stderr

    def precompile(self, header: Path, inputs: Inputs) -> bool:
        kind, listed = "c++-header" if self._unit.language == "cpp" else "c-header", header.with_suffix(".d")
        command = [*self._flags, "-c", "-x", kind, str(header), "-x", "none", "-o", f"{header}.gch"]
        done = self._run([*command, *self._unit.options, "-MD", "-MF", str(listed)], "", header.parent)
        self._note_sources(_read(listed), inputs, [str(header)])
        return done.returncode == 0

    def loaded_by(self, library: Path, inputs: Inputs, links: Sequence[str] = ()) -> dict[str, str]:
        """The digests of the shared libraries that a built one will load, which need not be those that it linked."""
        return loader.note_loaded(self.resolved(library, links), inputs)

    def resolved(self, library: Path, links: Sequence[str]) -> tuple[dict[str, str], set[str]] | None:
        # The loader is asked once for all the builds that name the same libraries in the same places.
        names = _library_names(library.read_bytes()), *links
        if names not in self._resolved:
            self._resolved[names] = loader.resolve(library)
        return self._resolved[names]

    def _command(self, *flags: str) -> list[str]:
        """For a source on stdin. `-x none` lets the suffixes of any further files say what those are."""
        return [*self._flags, "-", "-x", "none", *flags]

    def _link_command(self, library: Path, links: Sequence[str] = ()) -> list[str]:
        return self._command("-o", str(library), "-shared", *links, *self._unit.options, "-lm", *NO_UNDEFINED)

    def _run(self, command: Sequence[str], text: str, scratch: Path | str) -> subprocess.CompletedProcess[str]:
        return tools.run(command, text, self._unit.folder, self._running, TMPDIR=str(scratch))

    def _rules_of_all(self, text: str, scratch: Path) -> str:
        return self._run(self._command(*self._unit.options, "-M"), text, scratch).stdout

    def _note_options(self, text: str, inputs: Inputs) -> list[str]:
        """Gives the options in full."""
        words = options.expanded([*self.toolchain.command[1:], *self._unit.options], self._unit.folder)
        named = options.named_files(words, self._unit.folder)
        inputs.text += " ".join([text, *words])
        inputs.files |= named
        inputs.sources.update(path for path in named if path.endswith(".s"))  # which is not preprocessed
        inputs.incomplete |= any(_UNLISTED.match(w) and not options.named_files([w], self._unit.folder) for w in words)
        return words

    def _note_sources(self, rules: str, inputs: Inputs, ours: Sequence[str]) -> None:
        """`ours` holds the paths of temporary files."""
        prerequisites = " ".join(re.findall(r": (.*)", rules.replace("\\\n", " ")))
        sources = _paths_in(prerequisites, self._unit.folder)
        inputs.sources |= sources.difference(ours)
        inputs.folders |= {str(self._unit.folder), *self._include_dirs}
        # gcc takes a precompiled header for the one beside it, and then lists neither.
        inputs.names.update(precompiled := [f"{route.name}.gch" for route in self._unit.routes])
        taken = any((route.parent / name).exists() for route, name in zip(self._unit.routes, precompiled, strict=True))
        inputs.incomplete |= not rules or not self._include_dirs or taken

    def _note_linked(self, trace: str, rules: str, scratch: Path, words: list[str], inputs: Inputs) -> None:
        """The trace names archives with their members, and only the rules name every script."""
        listed = [*trace.splitlines(), *(line.removesuffix(":") for line in rules.splitlines() if line.endswith(":"))]
        theirs = tuple(dict.fromkeys(line for line in listed if str(scratch) not in line))
        inputs.files |= (files := {path for path in _linked(theirs, self._unit.folder) if os.path.isfile(path)})  # noqa: PTH113
        inputs.incomplete |= not files
        words = [*words, *(word for command in self._commands[-1:] for word in command)]
        # The linker and the loader also look in /usr/local/lib, unasked.
        inputs.folders |= self._paths([*options.values_of("-L|--library-path", words), "/usr/local/lib"])
        inputs.names.update(f"lib{name}{end}" for name in options.values_of("-l", words) for end in _LIBRARY_SUFFIXES)

    def _paths(self, names: Iterable[str]) -> set[str]:
        return {str(self._unit.folder / name) for name in names}


def _warnings(words: Iterable[str]) -> list[str]:
    """The warnings that these words of the compiler proper turn on, in each form that a pragma might know them by."""
    asked = [re.sub("^-Werror=", "-W", word) for word in words if re.match(r"-W(?!no-|[lap],)|-pedantic", word)]
    forms = (form for word in asked for form in (word, word.partition("=")[0]) if re.fullmatch(r"-W[\w+=-]+", form))
    return sorted({*forms, "-Weverything"} - {"-Werror", "-Wfatal-errors"}) if asked else []


def _library_names(code: bytes) -> frozenset[bytes]:
    """Each string in a binary that could name a shared library."""
    ends = (found.end() for found in re.finditer(rb"\.so[\d.]*\0", code))
    return frozenset(code[code.rfind(b"\0", 0, end - 1) + 1 : end] for end in ends)


def _searched(log: str) -> list[str]:
    """The include path as `-v` shows it, with the folders that do not exist yet."""
    listed = re.search(r"search starts here:\n(.*)End of search list", log, re.DOTALL)
    folders = re.findall(r"^ (.+?)(?: \(framework directory\))?$", listed[1], re.MULTILINE) if listed else []
    return folders + re.findall(r'ignoring nonexistent directory "(.*)"', log)


def _release(program: str) -> tuple[str, int, int] | None:
    """A compiler proper is too large to read in each run, and is replaced only by installing another."""
    if not (path := shutil.which(program)):
        return None
    status = Path(path).stat()
    return path, status.st_size, status.st_mtime_ns


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.exists() else ""


@lru_cache(64)
def _paths_in(words: str, folder: Path) -> frozenset[str]:
    """As a makefile writes them."""
    names = (re.sub(r"\\([ \t#:])|\$(\$)", r"\1\2", word) for word in re.findall(r"(?:\\[ \t]|\S)+", words))
    return frozenset(str(folder / name) for name in names if name not in ("-", "<stdin>"))


@lru_cache(64)
def _linked(lines: tuple[str, ...], folder: Path) -> frozenset[str]:
    """Every path that these lines could mean. A thin archive's member is a file, which may be named from beside it."""
    paths = set()
    for line in lines:
        paths.add(folder / line)
        if parts := re.fullmatch(r"(.*?) ?\((.*)\)(.*)", line):
            archive = folder / parts[1]
            paths |= {archive, folder / parts[2], archive.parent / parts[2]}
    return frozenset(map(str, paths))
