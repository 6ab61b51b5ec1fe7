"""Runs nvcc with one source's options, and learns from the host's compiler and linker what they read.

nvcc splits its arguments at commas, and hands them to a shell. So the user's paths and macros go past it, in response
files for the host's compiler, which preprocesses the device code too.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from kerndyno.backends import options
from kerndyno.backends.cpu import loader, tools
from kerndyno.backends.cpu.driver import _linked, _paths_in, _searched
from kerndyno.backends.cuda.installation import Installation
from kerndyno.backends.protocol import Inputs, Unit
from kerndyno.spec.errors import CompileError, Error

_SUFFIXES = {"cuda": "cu", "cpp": "cpp", "c": "c"}
_PREPROCESSING = {"-D": "-D", "--define-macro": "-D", "-U": "-U", "-include": "-include", "--pre-include": "-include"}
_LINKING = {"-L": "-L", "--library-path": "-L", "-l": "-l", "--library": "-l"}
_NO_LIBRARIES = ("-lineinfo", "-link", "-lib", "-ldir", "-lto", "-ltoir")
_FOR_THE_HOST = re.compile(f"({'|'.join([*_PREPROCESSING, *_LINKING])})=?(.*)", re.DOTALL)
_BUILT_FILE = re.compile(r"[^-].*\.(o|a|so[.\d]*)")
_SHELL_SYNTAX = re.compile(r"[$`;&|<>()\n]")
_NAMES_TARGET = re.compile(r"-arch|--gpu-architecture|-gencode|--generate-code")
_LINKS_DEVICE_CODE = re.compile(r"-(rdc|-relocatable-device-code)[= ]true|-dlto")
_SEARCH_LIST = re.compile(
    r"^ignoring \w+ directory.*\n(  as it .*\n)?|^#include .* search starts here:\n( .*\n)*|^End of search list.\n",
    re.MULTILINE,
)
# Only the glue is exported. So the linker drops host code that the entries do not use, such as a `main` and its needs.
_EXPORTS = "{ global: kerndyno_*; local: *; };"
_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )(.*?)'?$", re.MULTILINE)
_OF_THE_DRIVER = re.compile(r"cu[A-Z]\w*")
# The runtime is linked statically, and the driver is in the process before the library is.
_PRESENT = ("cuda", "cudart")


class Commands:
    """For one compile or link, whose files are in `scratch`. `running` holds the process groups that are at work."""

    def __init__(self, nvcc: Installation, arch: str, unit: Unit, scratch: Path, running: set[int]) -> None:
        self._nvcc, self._unit, self._scratch, self._running = nvcc, unit, scratch, running
        self._preprocessing, self._linking, self._options = _split(unit)
        if not any(map(_NAMES_TARGET.match, self._options)):
            # `-arch` would add a build for later GPUs, in which this one's own instructions are errors.
            self._options.append(f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}")

    @property
    def options(self) -> list[str]:
        """Those that bear on the code."""
        return [*self._preprocessing, *self._options]

    def compile(self, text: str, inputs: Inputs) -> tuple[bytes | None, str]:
        """The object code if there is any, and the log."""
        folder = self._scratch
        source, compiled = folder / f"source.{_SUFFIXES[self._unit.language]}", folder / "source.o"
        source.write_text(text, encoding="utf-8", errors="surrogateescape")
        flags = ["-O3", "-fPIC", "-ffunction-sections", "-fdata-sections", "-fdiagnostics-color=never", "-MD", "-Wp,-v"]
        flags += [f"-I{directory}" for directory in self._unit.include_dirs]
        flags += [f"-idirafter{directory}" for directory in self._nvcc.folders("include")]
        host = _response("-Xcompiler", folder, [*flags, *self._preprocessing])
        # It would delete the lists of headers with its other temporary files.
        done = self._run(
            *host, "--keep", "--keep-dir", str(folder), "-Xptxas=-v", "-c", str(source), "-o", str(compiled)
        )
        self._note_sources(text, done.stderr, inputs)
        log = tools.readable(_SEARCH_LIST.sub("", done.stderr) + done.stdout).replace(str(source), self._unit.name)
        return compiled.read_bytes() if done.returncode == 0 and compiled.exists() else None, log

    def link(
        self, objects: Sequence[bytes], libraries: Sequence[Path | str], inputs: Inputs
    ) -> tuple[bytes, dict[str, str]]:
        """The shared library, and the digests of those that it loads."""
        folder = self._scratch
        paths = [folder / f"{number}.o" for number in range(len(objects))]
        for path, code in zip(paths, objects, strict=True):
            path.write_bytes(code)
        library, exports = folder / "kernel.so", folder / "exports"
        exports.write_text(_EXPORTS)
        wanted = [*(str(one) if isinstance(one, Path) else f"-l{one}" for one in libraries), *self._linking]
        theirs = [word for given in wanted for word in self._linked_as(given)]
        flags = [f"--version-script={exports}", "--gc-sections", "--no-undefined", "--warn-unresolved-symbols", "-t"]
        flags += [*theirs, *(f"-L{directory}" for directory in self._nvcc.folders("lib"))]
        plain = [] if _LINKS_DEVICE_CODE.search(" ".join(self._options)) else ["--no-device-link"]
        # The host's compiler opens the file, so each word but the first needs an -Xlinker of its own.
        linker = _response("-Xlinker", folder, [word for flag in flags for word in ("-Xlinker", flag)][1:])
        done = self._run(*plain, *linker, "-shared", *map(str, paths), "-o", str(library))
        missing = [name for name in _UNDEFINED.findall(done.stderr) if not _OF_THE_DRIVER.fullmatch(name)]
        if done.returncode or missing:
            inputs.incomplete = True  # a linker that fails may list nothing
            if done.returncode:
                raise CompileError(f"error: {self._unit.name} does not link.\n{tools.readable(done.stderr).strip()}")
            raise CompileError(
                f"error: {self._unit.name} uses what nothing defines: {', '.join(dict.fromkeys(missing))}. Add its "
                "file to sources=, or its library to libraries=."
            )
        self._note_linked(done.stdout, flags, inputs)
        return library.read_bytes(), loader.note_loaded(loader.resolve(library), inputs)

    def _linked_as(self, word: str) -> list[str]:
        """The linker's words for one of the user's. A shared library is loaded from where it was linked."""
        if word.startswith("-L"):
            directory = self._unit.folder / word[2:]
            return [f"-L{directory}", f"-rpath={directory}"]
        if word[2:] in _PRESENT and word.startswith("-l"):
            return []
        path = self._nvcc.library(word[2:]) if word.startswith("-l") else self._unit.folder / word
        return [str(path), f"-rpath={path.parent}"] if path else [word]

    def _run(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [self._nvcc.program, *words, *self._options]
        return tools.run(command, "", self._unit.folder, self._running, TMPDIR=str(self._scratch))

    def _note_sources(self, text: str, log: str, inputs: Inputs) -> None:
        """Each pass of the host's compiler leaves a list: over the device's code, the host's and what nvcc made."""
        rules = "".join(os.fsdecode(path.read_bytes()) for path in self._scratch.glob("*.d"))
        listed = _paths_in(" ".join(re.findall(r": (.*)", rules.replace("\\\n", " "))), self._unit.folder)
        searched = _searched(log)
        inputs.text += " ".join([text, *self._unit.options])
        inputs.sources.update(path for path in listed if not path.startswith(str(self._scratch)))
        inputs.files |= options.named_files(re.split(r"[,\0]", "\0".join(self._unit.options)), self._unit.folder)
        inputs.folders.update(str(self._unit.folder / directory) for directory in searched)
        inputs.incomplete |= not rules or not searched

    def _note_linked(self, trace: str, words: list[str], inputs: Inputs) -> None:
        theirs = tuple(line for line in trace.splitlines() if str(self._scratch) not in line)
        inputs.files |= (files := {path for path in _linked(theirs, self._unit.folder) if Path(path).is_file()})
        inputs.incomplete |= not files
        inputs.folders.update(options.values_of("-L", words), ["/usr/local/lib"])
        inputs.names.update(f"lib{name}{end}" for name in options.values_of("-l", words) for end in (".so", ".a"))


def _split(unit: Unit) -> tuple[list[str], list[str], list[str]]:
    """The options for the preprocessor, for the linker and for nvcc."""
    preprocessing, linking, others = [], [], list[str]()
    remaining = iter(unit.options)
    for option in remaining:
        is_value = bool(others) and re.fullmatch(r"-X\w+|--\w+-options", others[-1])
        if not is_value and option not in _NO_LIBRARIES and (found := _FOR_THE_HOST.fullmatch(option)):
            flag, value = found[1], found[2] or next(remaining, "")
            if flag in _PREPROCESSING:
                preprocessing += [_PREPROCESSING[flag], value]
            else:
                linking += [_LINKING[flag] + part for part in value.split(",")]
        elif not is_value and _BUILT_FILE.fullmatch(option):
            linking.append(option)
        elif syntax := _SHELL_SYNTAX.search(option):
            raise Error(
                f"The option {option!r} of {unit.name} holds {syntax[0]!r}, which nvcc would hand to a shell. "
                "Write it without that."
            )
        else:
            others.append(option)
    return preprocessing, linking, others


def _response(flag: str, folder: Path, words: Iterable[str]) -> list[str]:
    (path := folder / "options").write_bytes(
        os.fsencode("\n".join(re.sub(r"""[\s\\'"]""", r"\\\g<0>", w) for w in words))
    )
    return [flag, f'"@{path}"']
