"""Finds the system's compiler, and what it can do."""

import os
import platform
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import xxhash

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cpu import calls
from kerndyno.backends.cpu.tools import run
from kerndyno.backends.dependencies import digest_of
from kerndyno.backends.protocol import Unavailable
from kerndyno.spec.dtypes import PACKED, DType
from kerndyno.spec.errors import Error, Unsupported

NO_UNDEFINED = ["-Wl,--no-undefined"] if sys.platform == "linux" else []
_HALVES = {"float16": "_Float16", "bfloat16": "__bf16"}
_CANDIDATES = {"c": ("CC", "cc", "gcc", "clang"), "cpp": ("CXX", "c++", "g++", "clang++")}


@dataclass(frozen=True)
class Toolchain:
    """A compiler's command, with the flags for this machine, and the macros that it then defines.

    `programs` holds the digests of the files that the command names: the compiler, and any wrapper around it.
    """

    command: tuple[str, ...]
    programs: tuple[str, ...]
    language: str
    macros: dict[str, str]

    @property
    def name(self) -> str:
        version = self.macros.get("__VERSION__", "").strip('"')
        return version if self.is_clang else f"gcc {version}"

    @property
    def is_clang(self) -> bool:
        return "__clang__" in self.macros

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(repr((self.command, self.programs, sorted(self.macros.items()))).encode())

    @cached_property
    def halves(self) -> dict[str, str]:
        """The 16-bit floats that it can compute with, and their names."""
        return {name: spelling for name, spelling in _HALVES.items() if self._computes_with(spelling)}

    @property
    def spellings(self) -> dict[str, str]:
        """The types that it can compute with."""
        return {
            **calls.SCALAR_TYPES,
            **dict.fromkeys(PACKED, "unsigned char"),
            "bool": "bool" if self.language == "cpp" else "_Bool",
            **self.halves,
        }

    def _computes_with(self, spelling: str) -> bool:
        """No macro tells: a compiler may have the type for storage alone, or lack the library that rounds to it."""
        passed = None
        with suppress(Error):  # a device can be listed without a cache
            passed = cache_folder("probes") / f"{self.digest}{spelling}"
        if passed and passed.exists():
            return True
        text = f"void k({spelling}* x, float y) {{ x[0] = x[1] * x[2] + ({spelling})y; }}"
        with tempfile.TemporaryDirectory() as folder:
            command = [*self.command, "-", "-w", "-fPIC", "-shared", "-o", f"{folder}/probe.so", *NO_UNDEFINED]
            works = run(command, text, None).returncode == 0
        if works and passed:
            with suppress(OSError):
                passed.touch()
        return works

    def spell(self, dtype: DType) -> tuple[str, str]:
        if dtype.name in self.spellings:
            return self.spellings[dtype.name], ""
        if dtype.names:
            raise Unsupported("A record type has no name in C. Declare the struct in the source instead.")
        # A struct can be moved about, but arithmetic on it fails to compile instead of giving nonsense.
        name = f"kerndyno_{dtype.name}"
        return name, f"typedef struct {{ __UINT{8 * dtype.itemsize}_TYPE__ bits; }} {name};"


def toolchain(language: str, chosen: tuple[str, ...] = ()) -> Toolchain:
    """As it is now: a long-lived process may outlast a compiler, or choose another. `chosen` is a kernel's own."""
    variable, *names = _CANDIDATES[language]
    if chosen and not shutil.which(chosen[0]):
        raise Error(f"`compiler` names {chosen[0]!r}, which was not found. Install it, or give its path.")
    command = [*chosen] or shlex.split(os.environ.get(variable, "")) or [n for n in names if shutil.which(n)][:1]
    if not command or not shutil.which(command[0]):
        cause = f"{variable} names {command[0]!r}, which" if command else f"A compiler ({', '.join(names)})"
        raise Unavailable(
            f"{cause} was not found. Install one (Debian and Ubuntu: apt install build-essential), "
            f"or set {variable} to its path."
        )
    command[0] = os.path.abspath(command[0]) if os.sep in command[0] else command[0]  # noqa: PTH100 (links are kept)
    programs = tuple(digest_of(shutil.which(word) or word) for word in command)
    return _probe(tuple(command), programs, language, "`compiler`" if chosen else variable)


@cache
def _probe(words: tuple[str, ...], programs: tuple[str, ...], language: str, setting: str) -> Toolchain:
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    command = [*words, "-O3", native, "-x", "c++" if language == "cpp" else "c"]
    for flags, probe in ((["-fopenmp"], "#include <omp.h>\n"), ([], "")):
        done = run([*command, *flags, "-dM", "-E", "-"], probe, None)
        if done.returncode == 0:
            macros = dict(re.findall(r"#define (\S+) ?(.*)", done.stdout))
            return Toolchain((*command, *flags), programs, language, macros)
    raise Unavailable(f"{shlex.join(command)} fails: {done.stderr.strip()}\nSet {setting} to gcc or clang.")
