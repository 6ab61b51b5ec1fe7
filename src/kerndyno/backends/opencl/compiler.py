"""Compiles OpenCL C with the device's driver, to the binary that the driver gives back."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from kerndyno.backends.dependencies import digests_of
from kerndyno.backends.diagnostics import warnings_in
from kerndyno.backends.includes import note_possible_includes
from kerndyno.backends.macros import checked_entries, refuse_redefinition, refuse_static_shared, with_constants
from kerndyno.backends.opencl.platforms import context, devices, errors
from kerndyno.backends.protocol import Binary, Compiler, DeviceInfo, Inputs, Variant
from kerndyno.spec.dtypes import DType
from kerndyno.spec.errors import CompileError, Unsupported, suggest

_INTEGERS = {"8": "char", "16": "short", "32": "int", "64": "long"}
_NUMBERS = {
    **{f"{sign}int{bits}": f"{sign}{name}" for sign in ("", "u") for bits, name in _INTEGERS.items()},
    **{"float16": "half", "float32": "float", "float64": "double"},
}
_SPELLINGS = {
    **_NUMBERS,
    "bool": "uchar",
    "int4": "uchar",
    "uint4": "uchar",
    "complex64": "float2",
    "complex128": "double2",
}
_EXTENSIONS = {"float16": "cl_khr_fp16", "float64": "cl_khr_fp64", "complex128": "cl_khr_fp64"}
# What a compiler's log says when a kernel needs the type.
_SIGNS = {"float16": r"cl_khr_fp16|\bhalf\d*'", "float64": r"cl_khr_fp64|\bdouble\d*'"}
# The variables through which drivers take further options.
_STEERING = ("POCL_EXTRA_BUILD_FLAGS", "AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND", "CPATH")


class OpenClCompiler(Compiler):
    """For each call it notes the parameters: where each points (`global`, `local` or nowhere), and its NumPy type."""

    def __init__(self, info: DeviceInfo) -> None:
        self._info = info
        self.name = info.driver
        steering = [os.environ.get(name) for name in _STEERING]
        self.identity = repr((info.model, info.driver, devices()[info.index].platform.version, steering))

    def translate(self, variant: Variant) -> str:
        entries = " ".join(checked_entries(variant.calls))
        return f"{with_constants(variant, self._spell)}// {entries}\n"

    def compile(self, variant: Variant, inputs: Inputs | None = None) -> Binary:
        text = self.translate(variant).encode(errors="surrogateescape").decode(errors="replace")
        unit, device = variant.unit, devices()[self._info.index]
        note_possible_includes(text, unit, inputs := inputs or Inputs())
        # Drivers have caches too, which go by the text alone.
        text += f"// {uuid.uuid4() if inputs.incomplete else [*digests_of(sorted(inputs.sources)).values()]}\n"
        # pyopencl.Program would add a cache, warnings and temporary files of its own.
        program, failure = cl._Program(context(self._info.index), text), None
        with _plainly_named(unit.include_dirs) as folders:
            try:
                options = ["-cl-kernel-arg-info", *(f"-I {folder}" for folder in folders), *unit.options]
                program._build(options=os.fsencode(" ".join(options)))
            except cl.Error as error:
                failure = f"error: {error}"
        with errors():
            log = _at_marked_lines(program.get_build_info(device, cl.program_build_info.LOG).strip(), text)
            refuse_redefinition(log, variant)
            if failure:
                raise self._explain(log or failure)
            kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
            for call in variant.calls:
                if call.entry not in kernels:
                    raise CompileError(
                        f"error: there is no kernel {call.entry}. Set entry=. {suggest(call.entry, kernels)}"
                    )
            noted = [{"parameters": _parameters(kernels[call.entry], variant)} for call in variant.calls]
            return Binary(bytes(program.get_info(cl.program_info.BINARIES)[0]), noted, warnings=warnings_in(log))

    def _spell(self, dtype: DType) -> tuple[str, str]:
        if dtype.names:
            raise Unsupported("A record type has no name in OpenCL C. Declare the struct in the source instead.")
        if dtype.name not in _SPELLINGS:
            # A struct can be moved about, but arithmetic on it fails to compile instead of giving nonsense.
            name = f"kerndyno_{dtype.name}"
            return name, f"typedef struct {{ u{_INTEGERS[str(8 * dtype.itemsize)]} bits; }} {name};"
        extension = _EXTENSIONS.get(dtype.name)
        enable = f"#ifdef {extension}\n#pragma OPENCL EXTENSION {extension} : enable\n#endif" if extension else ""
        return _SPELLINGS[dtype.name], enable

    def _explain(self, log: str) -> Exception:
        refuse_static_shared(log)
        lacking = [name for name, sign in _SIGNS.items() if name not in self._info.features and re.search(sign, log)]
        if lacking := lacking + re.findall(r"error.*\bkerndyno_(\w+)", log):
            return Unsupported(f"{self._info.id} has no arithmetic in {lacking[0]}.\n{log}")
        return CompileError(log)


@contextmanager
def _plainly_named(folders: Sequence[Path]) -> Iterator[list[Path]]:
    """Options are one string, and drivers disagree on quoting, so a folder with an awkward name goes by a link."""
    with tempfile.TemporaryDirectory() as links:
        named = list(folders)
        for index, folder in enumerate(folders):
            if re.search(r"[^\w/.-]", str(folder), re.ASCII):
                named[index] = Path(links, str(index))
                named[index].symlink_to(folder)
        yield named


def _at_marked_lines(log: str, text: str) -> str:
    """NVIDIA's compiler ignores #line, and counts the lines of the whole text."""
    marks = [(number, re.fullmatch(r'#line (\d+) "(.*)"', line)) for number, line in enumerate(text.split("\n"), 1)]

    def place(found: re.Match[str]) -> str:
        line = int(found[1])
        before = [f"{mark[2]}:{int(mark[1]) + line - number - 1}:" for number, mark in marks if mark and number < line]
        return before[-1] if before else found[0]

    return re.sub(r"<kernel>:(\d+):", place, log)


def _parameters(kernel: Any, variant: Variant) -> list[tuple[str, str | None]]:
    known = {spelling: name for name, spelling in _NUMBERS.items()}
    if isinstance(element := variant.constants.get("elem_t"), np.dtype) and element.name in _NUMBERS:
        known["elem_t"] = element.name
    qualifiers = cl.kernel_arg_address_qualifier
    spaces = {qualifiers.GLOBAL: "global", qualifiers.CONSTANT: "global", qualifiers.LOCAL: "local"}
    return [
        (
            spaces.get(kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER), ""),
            known.get(kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME).rstrip("*\0 ")),
        )
        for index in range(kernel.num_args)
    ]
