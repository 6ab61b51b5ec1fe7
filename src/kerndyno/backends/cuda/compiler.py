"""Compiles CUDA C++ to a cubin with NVRTC. It needs neither a GPU nor a driver."""

import dataclasses
import os
import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cuda import INSTALL, headers, toolkit
from kerndyno.backends.cuda.nvrtc_pool import Servers
from kerndyno.backends.diagnostics import warnings_in
from kerndyno.backends.macros import (
    as_options,
    checked_entries,
    line_marker,
    refuse_redefinition,
    refuse_static_shared,
    with_constants,
)
from kerndyno.backends.options import named_files
from kerndyno.backends.protocol import Binary, Compiler, Inputs, Unavailable, Variant
from kerndyno.backends.signatures import Kind, Parameter
from kerndyno.spec.errors import CompileError

_DESCRIBE = Path(__file__).with_name("describe.cuh").read_text(encoding="utf-8")
_KINDS: tuple[Kind, ...] = ("other", "int", "uint", "float", "bfloat")
# The versions of NVRTC that brought these. Older ones refuse the options.
_MINIMAL_SINCE, _CACHE_SINCE = (12, 4), (12, 9)
_NOT_FOR_WANT_OF_BUILT_INS = re.compile(
    r"not supported when compiling with NVRTC|open source file|in JIT mode|did not finish"
)
# NVRTC has no option for a list of headers, but its front end writes a listing, with this line as it enters each.
_LISTING, _ENTERED = "-Xcudafe=--list=", re.compile(rb'\nL \d+ "(.*)" 1\b')


def parameters(noted: dict[str, Any]) -> list[Parameter]:
    """The parameters of a call in a `Binary`; describe.cuh gives the code."""
    return [Parameter(bool(code & 1), _KINDS[code >> 1 & 7], code >> 4) for code in noted["parameters"]]


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise CompileError(f"error: NVRTC failed with {result[0].name}")
    return result[1] if len(result) == 2 else result[1:]


class Nvrtc(Compiler):
    def __init__(self, arch: str) -> None:
        toolkit.load_nvrtc(arch)
        self._arch = arch
        try:
            self._version: tuple[int, int] = tuple(_checked(nvrtc.nvrtcVersion()))
        except (RuntimeError, OSError):
            raise Unavailable(f"NVRTC was not found. {INSTALL}") from None
        self.name = "NVRTC {}.{}".format(*self._version)
        if int(re.sub(r"\D", "", arch)) not in _checked(nvrtc.nvrtcGetSupportedArchs()):
            raise Unavailable(f"{self.name} cannot compile for this GPU ({arch}). Use a GPU that it supports.")
        self._include_dirs = toolkit.include_dirs()
        self._servers = Servers()

    @cached_property
    def identity(self) -> str:
        versions = [folder / "cuda_runtime_api.h" for folder in self._include_dirs]
        sizes = [path.stat().st_size for path in versions if path.exists()]
        # Its version leaves out the patch level, which the size of its library shows.
        mapped = re.findall(
            rb" (/.*/libnvrtc\.so\.%d[.\d]*)\n" % self._version[0], Path("/proc/self/maps").read_bytes()
        )
        release = sorted({Path(os.fsdecode(path)).stat().st_size for path in mapped})
        return repr((self.name, release, self._arch, self._include_dirs, sizes, headers.STAND_INS))

    def cancel(self) -> None:
        self._servers.cancel()

    def translate(self, variant: Variant) -> str:
        entries = " ".join(checked_entries(variant.calls))
        glue = f"{line_marker(1, '<entry>')}\n{_DESCRIBE}// {entries}\n" if entries else ""
        return with_constants(variant, headers.spell) + glue

    def compile(self, variant: Variant, inputs: Inputs | None = None) -> Binary:
        inputs, given = inputs or Inputs(), variant.unit
        inputs.text = " ".join([self.translate(variant), *given.options])
        inputs.folders.update(map(str, (*given.include_dirs, *self._include_dirs)))
        inputs.files |= named_files(given.options, Path())
        # What is in a precompiled header is not entered again.
        inputs.incomplete |= any(re.match(r"--?(use-)?pch\b", option) for option in given.options)
        with (
            headers.without_byte_order_marks(given) as (unit, root),
            tempfile.NamedTemporaryFile(dir=cache_folder("tmp")) as listing,
        ):
            variant = dataclasses.replace(variant, unit=unit)

            def attempt(*flags: str) -> Binary:
                try:
                    built = self._attempt(variant, _LISTING + listing.name, *flags)
                    return dataclasses.replace(built, warnings=[text.replace(root, "") for text in built.warnings])
                finally:
                    _note_headers(Path(listing.name).read_bytes(), root, inputs)

            try:
                # Without the built-in textures and device runtime, which few kernels use, it is a seventh faster.
                if self._version >= _MINIMAL_SINCE:
                    try:
                        return attempt("--minimal")
                    except CompileError as error:
                        if _NOT_FOR_WANT_OF_BUILT_INS.search(str(error)):
                            raise
                return attempt()
            except CompileError as error:
                raise CompileError(str(error).replace(root, "")) from None

    def command(self, variant: Variant, binary: Binary) -> list[str]:
        """NVRTC is a library, and these are the options that it gets."""
        return ["nvrtc", *self._options(variant), *as_options(variant, headers.spell), variant.unit.name]

    def _attempt(self, variant: Variant, *flags: str) -> Binary:
        asked = [
            expression.encode()
            for entry in (call.entry for call in variant.calls)
            for expression in (entry, f"&kerndyno_describe<kerndyno_signature<decltype({entry})>::kerndyno_is>")
        ]
        failed, raw_log, code, mangled = self._servers.build(
            self.translate(variant).encode(errors="surrogateescape"),
            os.fsencode(variant.unit.folder / "kernel.cu"),  # which decides where quoted includes are looked for first
            {name.encode(): text.encode() for name, text in headers.STAND_INS.items()},
            asked,
            [os.fsencode(option) for option in (*flags, *self._options(variant))],
        )
        log = raw_log.rstrip(b"\0").decode(errors="replace")
        refuse_redefinition(log, variant)
        if failed:
            if variant.calls and "<entry>" in log:
                # An unclosed brace shows only in what follows, so the source gets to speak for itself.
                self._attempt(dataclasses.replace(variant, calls=()), *flags)
            raise _explain_failure(log or failed, variant)
        if not code:
            raise CompileError("error: the options ask for no machine code. Use -arch=sm_NN, or leave -arch out.")
        calls = []
        names = [name.decode() for name in mangled]
        for symbol, described in zip(names[::2], names[1::2], strict=True):
            spills = re.search(rf"properties for {re.escape(symbol)}\s.*?(\d+) bytes spill stores", log, re.DOTALL)
            codes = [int(number) for number in re.findall(r"Li(\d+)E", described)]
            calls.append({"symbol": symbol, "parameters": codes, "spill_bytes": int(spills[1]) if spills else None})
        return Binary(code, calls, warnings=warnings_in(log))

    def _options(self, variant: Variant) -> list[str]:
        given = variant.unit.options
        # NVRTC's own cache would start the driver, and its hits lack the log that holds the spills.
        options = [*["--no-cache"] * (self._version >= _CACHE_SINCE), "--ptxas-options=-v", *given]
        if not any(option.startswith(("-arch", "--gpu-architecture")) for option in given):
            options.append(f"-arch={self._arch}")
        return options + [f"-I{folder}" for folder in (*variant.unit.include_dirs, *self._include_dirs)]


def _note_headers(listing: bytes, root: str, inputs: Inputs) -> None:
    """`root` is the prefix of those that are copies."""
    entered = {os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in _ENTERED.findall(listing)}
    on_disk = {name for name in entered - headers.STAND_INS.keys() if not name.startswith("__nv_")}
    inputs.sources.update(name.removeprefix(root) for name in on_disk)
    inputs.incomplete |= not entered  # its built-in header is always among them


def without_statistics(log: str) -> str:
    return re.sub(r"^(ptxas (info|  )|\d+ .*errors? detected in).*\n", "", log, flags=re.MULTILINE).strip()


def _explain_failure(log: str, variant: Variant) -> Exception:
    refuse_static_shared(log)
    theirs = re.split(r"^(?:__nv_name_map|<entry>)", log, maxsplit=1, flags=re.MULTILINE)[0]
    theirs = without_statistics(theirs)
    cause = re.search(r"^(?:__nv_name_map|<entry>).*?error: (.*)", log, re.MULTILINE)
    if cause and not re.search(r"\berror\b", theirs):
        entries = " or ".join(dict.fromkeys(call.entry for call in variant.calls))
        return CompileError(
            f"error: there is no single __global__ function {entries} ({cause[1]}). Set entry= to the one to run."
        )
    if "cannot open source file" in theirs or "could not open source file" in theirs:
        theirs += "\nNVRTC has CUDA's headers and your own, but not the host's: for C++, use those in <cuda/std/...>."
    return CompileError(theirs or log)
