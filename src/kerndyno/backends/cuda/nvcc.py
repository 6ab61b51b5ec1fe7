"""Compiles CUDA C++ that has host code to a shared library, with nvcc. It needs neither a GPU nor a driver."""

import dataclasses
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import xxhash

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cpu import tools
from kerndyno.backends.cpu.objects import Object, Objects
from kerndyno.backends.cuda import headers
from kerndyno.backends.cuda.compiler import without_statistics
from kerndyno.backends.cuda.installation import Installation
from kerndyno.backends.cuda.nvcc_commands import Commands
from kerndyno.backends.diagnostics import warnings_in
from kerndyno.backends.macros import (
    as_options,
    checked_entries,
    line_marker,
    refuse_redefinition,
    refuse_static_shared,
    with_constants,
)
from kerndyno.backends.protocol import Binary, Compiler, Inputs, Unit, Variant
from kerndyno.spec.errors import CompileError, Error

_GLUE = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("describe.cuh", "host_calls.cuh"))
_SPILLS = re.compile(r"properties for (\S+)\s+\d+ bytes stack frame, ([1-9]\d*) bytes spill stores")


class Nvcc(Compiler):
    def __init__(self, installation: Installation, arch: str) -> None:
        self.name, self._installation, self._arch = installation.name, installation, arch
        self._running: set[int] = set()
        self._cancelled = False
        self._objects = Objects()

    @cached_property
    def identity(self) -> str:
        return repr((self._installation.identity, self._arch, xxhash.xxh3_128_hexdigest(_GLUE.encode())))

    def cancel(self) -> None:
        self._cancelled = True
        for group in list(self._running):
            tools.kill(group)

    def translate(self, variant: Variant) -> str:
        exports = [
            f'{line_marker(1, "<entry>")}\nextern "C" void kerndyno_entry_{index}(kerndyno_entry* kerndyno_found) '
            f"{{ *kerndyno_found = kerndyno_entry_of(&{entry}); }}\n"
            for index, entry in enumerate(checked_entries(variant.calls))
        ]
        glue = f"{line_marker(1, '<kerndyno>')}\n{_GLUE}" if exports else ""
        return "".join([glue, with_constants(variant, headers.spell), *exports])

    def compile(self, variant: Variant, inputs: Inputs | None = None) -> Binary:
        inputs, unit = inputs or Inputs(), variant.unit
        objects = self._objects.of(variant, self._object_key, self._compile_object)
        for one in objects:
            inputs.add(one.inputs)
        log = "".join(one.log for one in objects)
        refuse_redefinition(log, variant)
        if failed := [one for one in objects if one.code is None]:
            raise self._explain_failure(failed[0].log, variant)
        with self._commands(unit) as commands:
            code, loaded = commands.link([one.code or b"" for one in objects], unit.libraries, inputs)
        spills = {symbol: int(count) for symbol, count in _SPILLS.findall(log)}
        calls = [{"host_code": True, "spills": spills} for _ in variant.calls]
        return Binary(code, calls, loaded, warnings=warnings_in(log))

    def command(self, variant: Variant, binary: Binary) -> list[str]:
        unit = variant.unit
        flags = *(f"-I{folder}" for folder in unit.include_dirs), *as_options(variant, headers.spell)
        with self._commands(unit) as commands:
            return [self._installation.program, "-O3", *flags, *commands.options, "-c", unit.name]

    def _object_key(self, variant: Variant) -> str:
        unit = variant.unit
        parts = unit.digest, unit.folder, unit.include_dirs, self.translate(variant)
        return xxhash.xxh3_128_hexdigest(repr(parts).encode())

    def _compile_object(self, variant: Variant) -> Object:
        inputs = Inputs()
        with self._commands(variant.unit) as commands:
            return Object(*commands.compile(self.translate(variant), inputs), inputs)

    @contextmanager
    def _commands(self, unit: Unit) -> Iterator[Commands]:
        if self._cancelled:
            raise Error("The run has ended.")
        with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as scratch:
            yield Commands(self._installation, self._arch, unit, Path(scratch), self._running)

    def _explain_failure(self, log: str, variant: Variant) -> CompileError:
        refuse_static_shared(log)
        theirs = re.split(r"^<entry>", log, maxsplit=1, flags=re.MULTILINE)[0]
        cause = re.search(r"^<entry>.*?error: (.*)", log, re.MULTILINE)
        if not cause or re.search(r"\berror\b", theirs):
            return CompileError(without_statistics(theirs) or f"error: {self.name} was ended by a signal")
        # An unclosed brace shows only in what follows, so the source gets to speak for itself.
        if (alone := self._compile_object(dataclasses.replace(variant, calls=()))).code is None:
            return CompileError(without_statistics(alone.log))
        entries = " or ".join(dict.fromkeys(call.entry for call in variant.calls))
        return CompileError(
            f"error: there is no single function {entries} ({cause[1]}). Set entry= to the kernel or the host "
            "launcher to run."
        )
