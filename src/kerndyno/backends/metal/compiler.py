"""Compiles Metal source. Metal gives no binary back, so ours is the recipe, tried out and ready to be built again."""

import dataclasses
import json
import platform
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import objc

from kerndyno.backends.diagnostics import warnings_in
from kerndyno.backends.includes import note_possible_includes, without_comments
from kerndyno.backends.macros import checked_entries, line_marker, refuse_redefinition, with_constants
from kerndyno.backends.metal.gpus import gpus
from kerndyno.backends.metal.headers import read_header, with_headers
from kerndyno.backends.metal.pipelines import NUMBERS, MetalLibrary, Recipe
from kerndyno.backends.protocol import Binary, Compiler, DeviceInfo, Inputs, Unit, Variant
from kerndyno.spec.dtypes import DType
from kerndyno.spec.errors import CompileError, Error, Unsupported
from kerndyno.spec.values import require_identifier

# Each version of the language, and the macOS that brought it. Left alone, Metal goes by the SDK that built Python.
_VERSIONS = {"3.0": 13, "3.1": 14, "3.2": 15, "4.0": 26}
_LATEST_DEFAULT = "3.2"
_SPELLINGS = {
    **{name: spelling.lower() for name, spelling in NUMBERS.items()},
    **{"int4": "uchar", "uint4": "uchar", "complex64": "float2"},
}
_DOUBLES = ("float64", "complex128")
_ATTRIBUTE = r"\[\[\s*function_constant\s*\([^;\]]*\)\s*\]\]"
_FUNCTION_CONSTANT = re.compile(
    rf"\bconstant\s[\w\s:]*?(\w+)\s*{_ATTRIBUTE}\s*;|{_ATTRIBUTE}\s*constant\s[\w\s:]*?(\w+)\s*;"
)
_DEFINE = re.compile(r"-D\s*([A-Za-z_]\w*)(?:=(.*))?")
_MATH = ("-ffast-math", "-fno-fast-math")


class MetalCompiler(Compiler):
    """Metal caches what it has compiled, so compiling here, in parallel, also shortens the loading in the worker."""

    def __init__(self, info: DeviceInfo) -> None:
        self._info = info
        self._versions = [version for version, macos in _VERSIONS.items() if objc.macos_available(macos, 0)]
        self._default = min(self._versions[-1], _LATEST_DEFAULT)
        self.name = f"Metal {self._default} of {info.driver}"
        self.identity = repr((info.model, info.driver, info.features, platform.version()))

    def translate(self, variant: Variant) -> str:
        return json.dumps(dataclasses.asdict(self._recipe(variant)))

    def compile(self, variant: Variant, inputs: Inputs | None = None) -> Binary:
        self._require_known_options(variant.unit)
        recipe = self._recipe(variant)
        # The headers that were found are in the text, and so in every key. These are the ones that are left.
        note_possible_includes(recipe.text, variant.unit, inputs or Inputs())
        if recipe.lacking:
            raise Unsupported(recipe.lacking)
        try:
            library = MetalLibrary(gpus()[self._info.index], recipe)
        except CompileError as error:
            refuse_redefinition(str(error), variant)
            raise self._explain(str(error)) from None
        refuse_redefinition(library.warnings, variant)
        code = json.dumps(dataclasses.asdict(recipe)).encode()
        return Binary(code, [{} for _ in variant.calls], warnings=warnings_in(library.warnings))

    def _recipe(self, variant: Variant) -> Recipe:
        unit, entries = variant.unit, checked_entries(variant.calls)
        for name in variant.constants:
            require_identifier(name, "The constant")
        defines = {found[1]: found[2] or "1" for found in map(_DEFINE.fullmatch, unit.options) if found}
        asked = [option.removeprefix("-std=metal") for option in unit.options if option.startswith("-std=metal")]
        version = [self._default, *asked][-1]
        fast_math = [_MATH[1], *(option for option in unit.options if option in _MATH)][-1] == _MATH[0]

        code = without_comments("\n".join([unit.text, *map(read_header, unit.headers)]))
        declared = {before or after for before, after in _FUNCTION_CONSTANT.findall(code)}
        late = {name: _numbers(name, value) for name, value in variant.constants.items() if name in declared}
        macros = {name: value for name, value in variant.constants.items() if name not in declared}
        macros = _used(macros, " ".join([code, *entries, *defines.values()]))

        text = with_constants(dataclasses.replace(variant, constants=macros), lambda dtype: self._spell(dtype, version))
        text = "".join(f"#define {name} {value}\n" for name, value in defines.items()) + text
        text = with_headers(text, unit, {**defines, **macros})
        instances = {entry: f"kerndyno_entry_{n}" for n, entry in enumerate(dict.fromkeys(entries)) if "<" in entry}
        for entry, name in instances.items():
            text += line_marker(1, f"the entry {entry}")
            text += f'\ntemplate [[host_name("{name}")]] [[kernel]] decltype({entry}) {entry};\n'
        text = text.encode(errors="surrogateescape").decode(errors="replace")
        functions = [instances.get(entry, entry) for entry in entries]
        return Recipe(text, functions, late, version, fast_math, _lacking(macros))

    def _spell(self, dtype: DType, version: str) -> tuple[str, str]:
        has_bfloat = "bfloat16" in self._info.features and version >= "3.1"
        if dtype.name in _SPELLINGS and (has_bfloat or dtype.name != "bfloat16"):
            return _SPELLINGS[dtype.name], ""
        # A struct can be moved about, but arithmetic on it fails to compile instead of giving nonsense.
        name = f"kerndyno_{dtype.name}"
        return name, f"struct {name} {{ {'uchar' if dtype.itemsize == 1 else 'ushort'} bits; }};"

    def _require_known_options(self, unit: Unit) -> None:
        known = [*_MATH, *(f"-std=metal{version}" for version in self._versions)]
        for option in unit.options:
            if option not in known and not _DEFINE.fullmatch(option):
                raise CompileError(
                    f"error: Metal's run-time compiler does not take the option {option!r} on {self._info.driver}. "
                    f"It takes -I, -DNAME=VALUE, {', '.join(known)}."
                )

    def _explain(self, log: str) -> Error:
        lacking = re.findall(r"error:.*?\bkerndyno_((?:bfloat|float)\w+)", log)
        if re.search(r"error:.*('double' is not supported|Do_not_use_double)", log):
            lacking.append("float64")
        if "bfloat16" not in self._info.features and re.search(r"error:.*'bfloat\d?'", log):
            lacking.append("bfloat16")
        return (
            Unsupported(f"{self._info.id} has no arithmetic in {lacking[0]}.\n{log}") if lacking else CompileError(log)
        )


def _used(macros: Mapping[str, Any], code: str) -> dict[str, Any]:
    """The rest are left out, so that configs which differ only in those are seen to be one program."""
    code = " ".join([code, *(str(value) for value in macros.values() if isinstance(value, str | tuple))])
    words = set(re.findall(r"\w+", code))
    return {name: value for name, value in macros.items() if name in words or "##" in code}


def _lacking(macros: Mapping[str, Any]) -> str:
    for name, value in macros.items():
        if isinstance(value, np.dtype) and value.names:
            return "A record type has no name in Metal. Declare the struct in the source instead."
        if isinstance(value, np.dtype) and value.name in _DOUBLES:
            return f"Metal has no float64, so {name} cannot be {value.name}. Use float32, or another device."
    return ""


def _numbers(name: str, value: Any) -> list[float]:
    """A tuple is the value of a vector."""
    items = [
        item.item() if isinstance(item, np.generic) else item
        for item in (value if isinstance(value, tuple) else [value])
    ]
    if not all(isinstance(item, int | float) for item in items):
        raise Error(
            f"The function constant {name} cannot be {value!r}. Give a number or a boolean, or remove its declaration."
        )
    return items
