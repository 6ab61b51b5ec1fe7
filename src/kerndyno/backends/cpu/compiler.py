"""Compiles C and C++ with the system's compiler, for this processor."""

import contextlib
import dataclasses
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import xxhash

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cpu import calls
from kerndyno.backends.cpu.precompiled import PrecompiledHeaders
from kerndyno.backends.macros import refuse_redefinition, with_constants
from kerndyno.backends.protocol import Binary, Unavailable, Unit, Variant
from kerndyno.spec.dtypes import PACKED, DType
from kerndyno.spec.errors import CompileError, Error, Unsupported

TIMEOUT_S = 600
_CANDIDATES = {"c": ("CC", "cc", "gcc", "clang"), "cpp": ("CXX", "c++", "g++", "clang++")}


@dataclass(frozen=True)
class Toolchain:
    """A compiler's command, with the flags for this machine, and the macros that it then defines."""

    command: tuple[str, ...]
    language: str
    macros: dict[str, str]

    @property
    def name(self) -> str:
        version = self.macros.get("__VERSION__", "").strip('"')
        return version if "__clang__" in self.macros else f"gcc {version}"

    @property
    def has_float16(self) -> bool:
        return "__FLT16_MAX__" in self.macros

    @property
    def has_bfloat16(self) -> bool:
        return "__BFLT16_MAX__" in self.macros

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(repr((self.command, sorted(self.macros.items()))).encode())

    @property
    def spellings(self) -> dict[str, str]:
        """The types that it can compute with."""
        return {
            **calls.SCALAR_TYPES,
            **dict.fromkeys(PACKED, "unsigned char"),
            "bool": "bool" if self.language == "cpp" else "_Bool",
            **({"float16": "_Float16"} if self.has_float16 else {}),
            **({"bfloat16": "__bf16"} if self.has_bfloat16 else {}),
        }

    def spell(self, dtype: DType) -> tuple[str, str]:
        if dtype.name in self.spellings:
            return self.spellings[dtype.name], ""
        if dtype.names:
            raise Unsupported("A record type has no name in C. Declare the struct in the source instead.")
        # A struct can be moved about, but arithmetic on it fails to compile instead of giving nonsense.
        name = f"kerndyno_{dtype.name}"
        return name, f"typedef struct {{ __UINT{8 * dtype.itemsize}_TYPE__ bits; }} {name};"


@cache
def toolchain(language: str) -> Toolchain:
    variable, *names = _CANDIDATES[language]
    command = shlex.split(os.environ.get(variable, "")) or [name for name in names if shutil.which(name)][:1]
    if not command or not shutil.which(command[0]):
        cause = f"{variable} names {command[0]!r}, which" if command else f"A compiler ({', '.join(names)})"
        raise Unavailable(
            f"{cause} was not found. Install one (Debian and Ubuntu: apt install build-essential), "
            f"or set {variable} to its path."
        )
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    command += ["-O3", native, "-x", "c++" if language == "cpp" else "c"]
    for flags, probe in ((["-fopenmp"], "#include <omp.h>\n"), ([], "")):
        done = _run([*command, *flags, "-dM", "-E", "-"], probe, None)
        if done.returncode == 0:
            macros = dict(re.findall(r"#define (\S+) ?(.*)", done.stdout))
            return Toolchain((*command, *flags), language, macros)
    raise Unavailable(f"{shlex.join(command)} fails: {done.stderr.strip()}\nSet {variable} to gcc or clang.")


def _run(
    command: list[str], text: str, folder: Path | None, running: set[int] | None = None
) -> subprocess.CompletedProcess[str]:
    """`running` holds the id of its process group meanwhile."""
    running = set() if running is None else running
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="surrogateescape",
        cwd=folder,
        env={**os.environ, "LC_ALL": "C"},
        # Ctrl-C must not reach the compiler: its death would pass for a compile error of the config.
        start_new_session=True,
    ) as process:
        running.add(process.pid)
        try:
            output, log = process.communicate(text, TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise CompileError(f"error: the compiler did not finish within {TIMEOUT_S} s") from None
        finally:
            running.discard(process.pid)
            if process.returncode is None:
                _kill(process.pid)
    return subprocess.CompletedProcess(command, process.returncode, output, log)


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _command(unit: Unit) -> list[str]:
    flags = ["-fPIC", "-fvisibility=hidden", "-pipe", "-fdiagnostics-color=never"]
    return [*toolchain(unit.language).command, *flags, *(f"-I{directory}" for directory in unit.include_dirs)]


def _precompile(unit: Unit, header: Path) -> bool:
    kind = "c++-header" if unit.language == "cpp" else "c-header"
    command = [*_command(unit), "-c", "-x", kind, str(header), "-x", "none", "-o", f"{header}.gch", *unit.options]
    return _run(command, "", unit.folder).returncode == 0


class SystemCompiler:
    def __init__(self) -> None:
        self._headers = PrecompiledHeaders(_precompile)
        self._used: set[str] = set()
        self._running: set[int] = set()
        self._cancelled = False

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(toolchain(language).name for language in sorted(self._used) or ["c"]))

    @property
    def identity(self) -> str:
        return toolchain("c").digest

    def caveats(self, unit: Unit) -> list[str]:
        tools = toolchain(unit.language)
        if "_OPENMP" in tools.macros or not re.search(r"[Pp]ragma\W+omp", unit.text):
            return []
        return [f"{tools.name} has no OpenMP, so {unit.name} ran on one core. For clang, install libomp-dev."]

    def cancel(self) -> None:
        self._cancelled = True
        for group in list(self._running):
            _kill(group)

    def translate(self, variant: Variant) -> str:
        self._used.add(variant.unit.language)
        tools = toolchain(variant.unit.language)
        glue = calls.glue(variant.calls, tools.language, tools.spellings)
        return f"/* {tools.digest} */\n{with_constants(variant, tools.spell)}{glue}"

    def compile(self, variant: Variant) -> Binary:
        code, log = self._build(variant)
        refuse_redefinition(log, variant)
        named = [dataclasses.replace(call, file=variant.unit.name) for call in variant.calls]
        if code is None:
            self._refuse_missing_arithmetic(variant)
            # An unclosed brace shows only in the glue that follows, so the source gets to speak for itself.
            alone, own_log = self._build(dataclasses.replace(variant, calls=()))
            if alone is None:
                raise CompileError(own_log.strip())
            raise calls.explain_failure(log, named)
        calls.require_pointer_fit(log, named)
        return Binary(code, [{} for _ in variant.calls])

    def _build(self, variant: Variant) -> tuple[bytes | None, str]:
        if self._cancelled:
            raise Error("The run has ended.")
        unit = variant.unit
        with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as folder:
            library = Path(folder) / "kernel.so"
            command = [*_command(unit), "-", "-x", "none", "-o", str(library), "-shared", *unit.options, "-lm"]
            command += ["-Wl,--no-undefined"] if sys.platform == "linux" else []
            if "__clang__" not in toolchain(unit.language).macros:
                command += ["-fno-use-linker-plugin", *self._headers.flags(variant)]
            done = _run(command, self.translate(variant), unit.folder, self._running)
            log = done.stderr.encode(errors="surrogateescape").decode(errors="replace")
            return library.read_bytes() if done.returncode == 0 and library.exists() else None, log

    def _refuse_missing_arithmetic(self, variant: Variant) -> None:
        """A source that compiles once its storage-only types are `float` failed only for want of them."""
        known = toolchain(variant.unit.language).spellings
        lacking = {k: v for k, v in variant.constants.items() if isinstance(v, np.dtype) and v.name not in known}
        if not lacking:
            return
        constants = {**variant.constants, **dict.fromkeys(lacking, np.dtype("float32"))}
        if self._build(dataclasses.replace(variant, constants=constants, calls=()))[0]:
            name, dtype = next(iter(lacking.items()))
            raise Unsupported(
                f"{self.name} has no {dtype.name} arithmetic, so {name} is a struct with one member, `bits`. "
                "Convert from those bits in the kernel, or set CC to a compiler that has the type."
            )
