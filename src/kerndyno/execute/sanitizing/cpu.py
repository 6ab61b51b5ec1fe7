"""The address and undefined-behaviour sanitizers of gcc and clang: how they are loaded, and what their reports say."""

import platform
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from kerndyno.backends.cpu import tools
from kerndyno.backends.cpu.toolchain import toolchain
from kerndyno.backends.protocol import Unit
from kerndyno.execute.sanitizing.tool import Finding, Place, Tool

# Higher levels of optimisation take several times as long to compile, and find nothing more.
_OPTIONS = ("-O1", "-g", "-fno-omit-frame-pointer", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Python leaks by design, and noting where each of its blocks was allocated would only slow it down.
_SETTINGS = "detect_leaks=0:malloc_context_size=0:detect_odr_violation=0:allocator_may_return_null=1:allow_addr2line=1"
_FRAME = re.compile(r"^ +#\d+ 0x\w+ in (?:.*\)(?: const)?|\S+) (.+?):(\d+)(?::\d+)?$", re.MULTILINE)


class CompilerSanitizers(Tool):
    """Python was not built with them, so their `libraries` must be loaded before it."""

    def __init__(self, libraries: list[str], options: tuple[str, ...], name: str) -> None:
        self.name, self._libraries, self.options = name, libraries, (*_OPTIONS, *options)
        self.identity = repr((name, libraries))

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        preload = " ".join([*self._libraries, given.get("LD_PRELOAD", "")]).strip()
        return {**given, "LD_PRELOAD": preload, "ASAN_OPTIONS": _SETTINGS, "UBSAN_OPTIONS": "print_stacktrace=1"}

    def findings(self, log: str) -> list[Finding]:
        """The process ends at its first."""
        if undefined := re.search(r"^(.+?):(\d+):\d+: runtime error: (.*)", log, re.MULTILINE):
            stack = Place(undefined[1], int(undefined[2])), *_stack(log[undefined.end() :])
            return [Finding(f"Undefined behaviour: {undefined[3]}", (stack,))]
        if not (error := re.search(r"ERROR: AddressSanitizer: ([\w-]+)", log)):
            return []
        report = log[error.end() :]
        access = re.search(r"^(READ|WRITE) of size (\d+) at (0x\w+)", report, re.MULTILINE)
        if not access:
            return [Finding("Invalid access" if error[1] == "SEGV" else error[1], (_stack(report),))]
        kind = "" if error[1] in ("heap-buffer-overflow", "unknown-crash") else f" ({error[1]})"
        return [
            Finding(f"Invalid {access[1].lower()} of {access[2]} bytes{kind}", (_stack(report),), int(access[3], 16))
        ]


def find_tools(unit: Unit) -> list[Tool] | str:
    """Or why there are none."""
    if sys.platform != "linux":
        return "The compiler's sanitizers can be loaded only on Linux."
    chain = toolchain(unit.language, unit.compiler)
    names = [f"libclang_rt.asan-{platform.machine()}.so", "libclang_rt.asan.so"] if chain.is_clang else ["libasan.so"]
    if not (runtime := next(filter(None, (_library(chain.command, name) for name in names)), None)):
        package = "libclang-rt-dev" if chain.is_clang else "libasan and libubsan"
        return f"{chain.name} lacks its sanitizers' library. Install {package}."
    # ASan looks for C++'s `throw` as it starts.
    libraries = [runtime, *filter(None, [_library(chain.command, "libstdc++.so.6")])]
    options = ("-shared-libasan", f"-Wl,-rpath,{Path(runtime).parent}") if chain.is_clang else ()
    # They see only what is compiled for them, so a pass must not seem to speak for the user's libraries.
    has_libraries = bool(unit.build) or any(isinstance(library, Path) for library in unit.libraries)
    return [CompilerSanitizers(libraries, options, "ASan and UBSan" + " outside its libraries" * has_libraries)]


@cache
def _library(command: tuple[str, ...], name: str) -> str | None:
    """Some distributions have a linker script under that name, and the library with a version after it."""
    path = Path(tools.run([*command, f"-print-file-name={name}"], "", None).stdout.strip())
    if not (path.is_absolute() and path.is_file()):
        return None
    with path.open("rb") as file:
        named = re.search(rb"INPUT *\( *(/\S+)", file.read(256))
    return named[1].decode() if named else str(path.resolve())


def _stack(report: str) -> tuple[Place, ...]:
    """The first. Those after it say where the memory was allocated."""
    frames = re.search(r"(?:^ +#\d+ .*\n)+", report, re.MULTILINE)
    return tuple(Place(file, int(line)) for file, line in _FRAME.findall(frames[0] if frames else ""))
