"""Compiles C and C++ with the system's compiler, for this processor."""

import dataclasses
import os
import re
import shlex
import tempfile
import threading
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import xxhash

from kerndyno.backends.cache import cache_folder, compile_cached
from kerndyno.backends.cpu import calls, symbols, tools
from kerndyno.backends.cpu.builds import Builder
from kerndyno.backends.cpu.driver import Driver
from kerndyno.backends.cpu.libraries import link_flags, with_advice
from kerndyno.backends.cpu.objects import Object, Objects
from kerndyno.backends.cpu.precompiled import PrecompiledHeaders
from kerndyno.backends.cpu.toolchain import toolchain
from kerndyno.backends.diagnostics import warnings_in
from kerndyno.backends.includes import make_unit, own_unit
from kerndyno.backends.macros import as_options, definitions_of, refuse_redefinition, with_constants
from kerndyno.backends.names import names_of, used_constants, words_in
from kerndyno.backends.options import values_of
from kerndyno.backends.protocol import Binary, Compiler, Inputs, Unit, Variant
from kerndyno.spec.errors import CompileError, Error, Unsupported

Styles = tuple[calls.Style, ...]

# The source of a build that only links. An empty one is an error in strict C.
_NOTHING = "typedef int kerndyno_nothing;\n"
# Older versions of objdump misread the file names of DWARF 5.
_GCC_REMARKS = ("-g", "-gdwarf-4", "-fopt-info-vec-optimized-missed")
_CLANG_REMARKS = ("-g", "-gdwarf-4", *(f"-Rpass{kind}=loop-vectorize" for kind in ("", "-missed", "-analysis")))


class SystemCompiler(Compiler):
    """It keeps the toolchain that it first found for each language."""

    def __init__(self) -> None:
        self._toolchain = cache(toolchain)
        self._drivers: dict[object, Driver] = {}
        self._lock = threading.Lock()
        self._headers = PrecompiledHeaders()
        self._used: dict[tuple[str, tuple[str, ...]], str] = {}  # the name of each toolchain
        self._running: set[int] = set()
        self._cancelled = False
        self._builder = Builder(self._running)
        self._objects = Objects()

    @property
    def name(self) -> str:  # type: ignore[override]
        return (
            " and ".join(dict.fromkeys(name for _, name in sorted(self._used.items()))) or self._toolchain("c", ()).name
        )

    @cached_property
    def identity(self) -> str:
        return self._toolchain("c", ()).digest

    def caveats(self, unit: Unit) -> list[str]:
        chain = self._toolchain(unit.language, unit.compiler)
        if "_OPENMP" in chain.macros or not any(re.search(r"[Pp]ragma\W+omp", u.text) for u in (unit, *unit.sources)):
            return []
        return [f"{chain.name} has no OpenMP, so {unit.name} ran on one core. For clang, install libomp-dev."]

    def cancel(self) -> None:
        self._cancelled = True
        for group in list(self._running):
            tools.kill(group)

    def prepare(self, variant: Variant, fresh: bool = False) -> None:
        if build := variant.unit.build:
            self._require_running()
            self._builder.libraries(build, fresh)

    def translate(self, variant: Variant) -> str:
        unit = variant.unit
        linked = [self._driver(source).digest for source in unit.sources], unit.libraries, unit.build
        note = f"/* {xxhash.xxh3_128_hexdigest(repr(linked).encode())} */\n" * any(linked)
        return note + self._text(variant, {})

    def compile(self, variant: Variant, inputs: Inputs | None = None) -> Binary:
        inputs = inputs or Inputs()
        built, log = self._build_in_any_style(variant, inputs)
        refuse_redefinition(log, variant)
        named = [dataclasses.replace(call, file=variant.unit.name) for call in variant.calls]
        if built is None:
            self._refuse_missing_arithmetic(variant, inputs)
            # An unclosed brace shows only in the glue that follows, so the source gets to speak for itself.
            alone, own_log = self._build(dataclasses.replace(variant, calls=()), inputs)
            if alone is None:
                raise CompileError(with_advice(own_log))
            failure = calls.explain_failure(log, named)
            if variant.unit.name.endswith(".h") and _lacks_own_function(log, variant.unit):
                read, other, name = ("C", "C++", "cpp") if variant.unit.language == "c" else ("C++", "C", "c")
                advice = f'{variant.unit.name} was read as {read}. If it is {other}, give language="{name}".'
                raise CompileError(f"{failure}\n{advice}")
            raise failure
        calls.require_fit(log, named)
        return dataclasses.replace(built, warnings=warnings_in(log))

    def command(self, variant: Variant, binary: Binary) -> list[str]:
        """Several commands are given to a shell, to be run in the problem file's folder if there is a build."""
        unit = variant.unit
        if not unit.sources and not unit.build:
            return self._command(variant, unit.name)
        steps = [("cd", str(unit.build.project)), *unit.build.commands] if unit.build else []
        steps.append(("cd", str(unit.folder)))
        for one in (unit, *unit.sources):
            path = os.path.relpath(_path_of(one), unit.folder)
            steps.append(tuple(self._command(Variant(one, variant.constants, ()), path)))
        return ["sh", "-c", " && ".join(map(shlex.join, steps))]

    def _command(self, variant: Variant, path: str) -> list[str]:
        """A constant that is more than a macro, as for a template or an unroll pragma, comes from a header."""
        unit, chain = variant.unit, self._driver(variant.unit).toolchain
        flags, lines = ["-fPIC", "-fvisibility=hidden", *(f"-I{folder}" for folder in unit.include_dirs)], []
        for name, value in variant.constants.items():
            alone = dataclasses.replace(variant, constants={name: value})
            early = [line for line in definitions_of(alone, chain.spell)[0] if line]
            if len(early) == 1 and early[0].startswith("#define"):
                flags += as_options(alone, chain.spell)
            else:
                lines += early
        if text := "".join(f"{line}\n" for line in dict.fromkeys(lines)):
            header = cache_folder("tmp") / f"constants-{xxhash.xxh3_64_hexdigest(text.encode())}.h"
            header.write_text(text, encoding="utf-8")
            flags += ["-include", str(header)]
        return [*chain.command, *flags, *unit.options, "-c", path]

    def compile_with_remarks(self, variant: Variant) -> tuple[Binary, str]:
        """The same code with its line numbers, and a log that says which loops were vectorised. Raises CompileError."""

        def asking(unit: Unit) -> Unit:
            is_clang = self._driver(unit).toolchain.is_clang
            flags = _CLANG_REMARKS if is_clang else _GCC_REMARKS
            sources = tuple(map(asking, unit.sources))
            return dataclasses.replace(unit, options=(*unit.options, *flags), sources=sources)

        built, log = self._build_in_any_style(dataclasses.replace(variant, unit=asking(variant.unit)), Inputs())
        if built is None:
            raise CompileError(next((line for line in log.splitlines() if "error" in line), log))
        return built, log

    def _text(self, variant: Variant, types: calls.StructTypes, styles: Styles = ()) -> str:
        driver = self._driver(variant.unit)
        chain = driver.toolchain
        glue = ""
        if variant.calls:
            glue = calls.glue(variant.calls, chain.language, chain.spellings, types, driver.warnings, styles)
        return f"/* {driver.digest} */\n{with_constants(variant, chain.spell, list(_forced(variant).constants))}{glue}"

    def _struct_types(self, variant: Variant, driver: Driver) -> calls.StructTypes:
        """In rounds, as clang names only the first type that a call gets wrong."""
        types: calls.StructTypes = {}
        while calls.lacks_types(text := self._text(variant, types)):
            if not (
                named := calls.struct_types(driver.diagnose(text, as_options(_forced(variant), driver.toolchain.spell)))
            ):
                break
            types |= named
        return types

    def _driver(self, unit: Unit) -> Driver:
        key = (
            unit.language,
            unit.compiler,
            unit.folder,
            unit.include_dirs,
            unit.options,
            bool(unit.libraries),
            bool(unit.build),
        )
        with self._lock:
            if key not in self._drivers:
                self._drivers[key] = Driver(self._toolchain(unit.language, unit.compiler), unit, self._running)
                self._used[unit.language, unit.compiler] = self._drivers[key].toolchain.name
            return self._drivers[key]

    def _build_in_any_style(self, variant: Variant, inputs: Inputs) -> tuple[Binary | None, str]:
        built, log = self._build(variant, inputs)
        if not built and variant.unit.language == "cpp" and (styles := calls.styles_after(log, variant.calls)):
            built, second = self._build(variant, inputs, styles)
            if built or calls.is_clearer(second, styles):
                return built, second
        return built, log

    def _build(self, variant: Variant, inputs: Inputs, styles: Styles = ()) -> tuple[Binary | None, str]:
        self._require_running()
        unit = variant.unit
        with self._builder.reading(unit.build, inputs, map(_path_of, (unit, *unit.sources))):
            return self._compile_and_link(variant, inputs, styles)

    def _compile_and_link(self, variant: Variant, inputs: Inputs, styles: Styles) -> tuple[Binary | None, str]:
        unit, driver = variant.unit, self._driver(variant.unit)
        key, make = partial(self._object_key, styles), partial(self._compile_object, styles)
        objects = self._objects.of(variant, key, make) if unit.sources else []
        for one in objects:
            inputs.add(one.inputs)
        if failed := [one.log for one in objects if one.code is None]:
            return None, "".join(failed)
        text, flags = (_NOTHING, []) if objects else self._source(variant, driver, inputs, styles)
        libraries = [*(self._builder.libraries(unit.build) if unit.build else ()), *unit.libraries]
        # Only a C++ compiler's own name makes it link that language's library.
        has_cpp = any(one.language == "cpp" for one in (unit, *unit.sources))
        runtime = ["stdc++"] * (has_cpp and (unit.language == "c" or bool(unit.compiler)))
        links = link_flags([*libraries, *runtime], unit.build.output if unit.build and unit.build.in_project else None)
        with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as folder:
            library, paths = Path(folder, "kernel.so"), [Path(folder, f"{at}.o") for at in range(len(objects))]
            for path, one in zip(paths, objects, strict=True):
                path.write_bytes(one.code or b"")
            built, log = driver.build(text, library, flags, inputs, [*map(str, paths), *links])
            log = "".join([*(one.log for one in objects), log])
            if not built:
                for path, source in zip(paths, (unit, *unit.sources), strict=False):
                    log = log.replace(str(path), source.name)
                return None, log
            code = library.read_bytes()
            # No list names the libraries that a kernel opens for itself.
            inputs.incomplete |= bool(variant.calls) and b"\0dlopen\0" in code
            notes = {}
            if variant.calls and (has_cpp or objects or libraries or unit.options):
                paths_by_name, _ = driver.resolved(library, links) or ({}, None)
                if unit.build:
                    self._builder.require_copies(unit.build, paths_by_name.values())
                code = symbols.without_unique(code)
                notes = {"bindings": symbols.bindings(code, paths_by_name)}
            return Binary(code, [notes for _ in variant.calls], driver.loaded_by(library, inputs, links)), log

    def _source(self, variant: Variant, driver: Driver, inputs: Inputs, styles: Styles) -> tuple[str, list[str]]:
        """The text to compile, and the flags that it needs."""
        text = self._text(variant, self._struct_types(variant, driver), styles)
        if flags := as_options(_forced(variant), driver.toolchain.spell):
            return text, flags
        return text, [] if driver.toolchain.is_clang else self._headers.flags(variant, driver, inputs)

    def _object_key(self, styles: Styles, variant: Variant) -> str:
        unit = variant.unit
        return xxhash.xxh3_128_hexdigest(repr((unit.digest, unit.folder, self._text(variant, {}, styles))).encode())

    def _compile_object(self, styles: Styles, variant: Variant) -> Object:
        self._require_running()
        driver, inputs = self._driver(variant.unit), Inputs()
        text, flags = self._source(variant, driver, inputs, styles)
        return Object(*driver.compile_object(text, flags, inputs), inputs)

    def _require_running(self) -> None:
        if self._cancelled:
            raise Error("The run has ended.")

    def _refuse_missing_arithmetic(self, variant: Variant, inputs: Inputs) -> None:
        """A source that compiles once its storage-only types are `float` failed only for want of them."""
        chain = self._driver(variant.unit).toolchain
        known = chain.spellings
        lacking = {k: v for k, v in variant.constants.items() if isinstance(v, np.dtype) and v.name not in known}
        if not lacking:
            return
        constants = {**variant.constants, **dict.fromkeys(lacking, np.dtype("float32"))}
        if self._build(dataclasses.replace(variant, constants=constants, calls=()), inputs)[0]:
            name, dtype = next(iter(lacking.items()))
            raise Unsupported(
                f"{chain.name} has no {dtype.name} arithmetic, so {name} is a struct with one member, `bits`. "
                "Convert from those bits in the kernel, or set CC to a compiler that has the type."
            )


def _lacks_own_function(log: str, unit: Unit) -> bool:
    return not words_in(unit.text).isdisjoint(re.findall(r"undefined reference to `(\w+)", log))


def _forced(variant: Variant) -> Variant:
    """With only the constants that a header of -include names. It is read before the source, which defines them."""
    unit = variant.unit
    if not (names := values_of("--?include|--?imacros", list(unit.options))):
        return dataclasses.replace(variant, constants={})
    text = "".join(f'#include "{name}"\n' for name in names)
    folders = [f"-I{folder}" for folder in unit.include_dirs]
    words = names_of(make_unit(unit.name, text, unit.language, unit.folder, (), folders)).words
    return dataclasses.replace(variant, constants=used_constants(variant.constants, words))


def _path_of(unit: Unit) -> Path:
    """A further source is compiled in the kernel's folder, but its own comes first among those of its headers."""
    return unit.include_dirs[0] / Path(unit.name).name


def compile_own(path: Path, *options: str) -> Binary:
    """A C source that kerndyno ships."""
    return compile_cached(SystemCompiler(), Variant(own_unit(path, "c", options), {}, ()))
