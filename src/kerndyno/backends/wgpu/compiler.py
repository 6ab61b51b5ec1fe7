"""Puts the constants into a WGSL source. wgpu compiles only on an open device, so the rest happens on loading."""

import json
import math
import re
from typing import Any

import numpy as np

from kerndyno.backends.protocol import Binary, Compiler, DeviceInfo, Inputs, Unit, Variant
from kerndyno.backends.wgpu.reflection import without_comments
from kerndyno.spec.errors import CompileError, Error, Unsupported
from kerndyno.spec.values import require_identifier

# Each type's name, and the feature that it needs.
TYPES = {
    "float32": ("f32", None),
    "int32": ("i32", None),
    "uint32": ("u32", None),
    "float16": ("f16", "float16"),
    "float64": ("f64", "float64"),
    "int64": ("i64", "int64"),
    "uint64": ("u64", "int64"),
}
_NEEDS = {
    "float16": r"\benable\b[^;]*\bf16\b",
    "float64": r"\bf64\b",
    "int64": r"\b[iu]64\b",
    "subgroups": r"\bsubgroup[A-Z]\w*\s*\(|\(\s*subgroup_\w+\s*\)|\benable\b[^;]*\bsubgroups\b",
}
_ENABLE = re.compile(r"\benable\s+(\w+(?:\s*,\s*\w+)*)[\s,]*;")
_TYPE_NAME = re.compile(r"[fiu](16|32|64)|bool|(vec[234]|mat[234]x[234])([fhiu]|<.*>)|(array|atomic)<.*>")


class WgslCompiler(Compiler):
    """A binary is JSON: the source's name, its text, its overrides, and why it cannot run here, if so."""

    name = "naga"

    def __init__(self, info: DeviceInfo) -> None:
        self._info = info
        self.identity = repr((info.driver, info.features))

    def caveats(self, unit: Unit) -> list[str]:
        return [f"WGSL takes no compiler options, so those of {unit.name} are ignored."] if unit.options else []

    def translate(self, variant: Variant) -> str:
        """Declarations go behind the source, which WGSL allows, so that its line numbers hold."""
        text = variant.unit.text.encode(errors="surrogateescape").decode("utf-8-sig", errors="replace")
        code, text = without_comments(text), _ENABLE.sub(_without_subgroups, text)
        declared = dict(map(reversed, re.findall(r"\b(override|const|alias)\s+(\w+)", _outside_braces(code))))
        # One string may name another constant. Any other that is not used is left out, so equal binaries show.
        words = set(
            re.findall(r"\w+", " ".join([code, *(v for v in variant.constants.values() if isinstance(v, str))]))
        )
        lines, overrides, lacking, clashes = [], {}, [], []
        for name, value in variant.constants.items():
            require_identifier(name, "The constant")
            if declared.get(name) == "override":
                overrides[name] = _number(name, value)
            elif name in declared:
                clashes.append(name)
            elif name in words and isinstance(value, np.dtype):
                lacking += [] if value.name in TYPES else [f"WGSL has no type {value.name}. Store it packed in u32."]
                lines.append(f"alias {name} = {TYPES.get(value.name, ('u32',))[0]};")
            elif name in words:
                is_type = isinstance(value, str) and _TYPE_NAME.fullmatch(value)
                lines.append(f"{'alias' if is_type else 'const'} {name} = {_literal(name, value)};")
        added = "\n".join(lines)
        if re.search(r"\bf16\b|\bvec[234]h\b", added) and not re.search(_NEEDS["float16"], code):
            text, code = f"enable f16; {text}", f"enable f16; {code}"
        for feature, sign in _NEEDS.items():
            if feature not in self._info.features and re.search(sign, f"{code}\n{added}"):
                lacking.append(f"This adapter lacks {feature}.")
        parts = {"name": variant.unit.name, "text": f"{text}\n{added}\n", "overrides": overrides}
        # The names decide what is bound where, so they must be in every key.
        calls = [
            {"entry": call.entry, "names": [slot.name for slot in call.slots or ()], "matching": call.matching}
            for call in variant.calls
        ]
        return json.dumps({**parts, "calls": calls, "lacking": lacking, "clashes": clashes})

    def compile(self, variant: Variant, inputs: Inputs | None = None) -> Binary:
        """WGSL has no includes, so there are no inputs to note."""
        parts = json.loads(self.translate(variant))
        if parts["lacking"]:
            raise Unsupported(" ".join(parts["lacking"]))
        for name in parts["clashes"]:
            raise CompileError(
                f"error: {variant.unit.name} declares {name} itself, so the value given for it has no effect. "
                "Remove that declaration, or make it an override."
            )
        calls = parts.pop("calls")
        return Binary(json.dumps({**parts, "entries": [call["entry"] for call in calls]}).encode(), calls)


def _without_subgroups(directive: re.Match[str]) -> str:
    """naga has subgroups, but refuses the directive that the standard requires. Blanks keep lines and columns."""
    dropped = r"(?s).+" if directive[1] == "subgroups" else r"\bsubgroups\b\s*,?"
    return re.sub(dropped, lambda found: re.sub(r"\S", " ", found[0]), directive[0])


def _outside_braces(code: str) -> str:
    while (shorter := re.sub(r"\{[^{}]*\}", " ", code)) != code:
        code = shorter
    return code


def _number(name: str, value: Any) -> float:
    if isinstance(value, bool | int | float | np.bool_ | np.number) and math.isfinite(value):
        return float(value)
    raise Error(f"The override {name} cannot be {value!r}. Give a number or a boolean, or remove the override.")


def _literal(name: str, value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        return f"{int(value)}{'u' if isinstance(value, np.uint32) else ''}"
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return f"{float(value)!r}{'f' if isinstance(value, np.float32) else ''}"
    if isinstance(value, tuple) and value:
        return f"array({', '.join(_literal(name, item) for item in value)})"
    if isinstance(value, str) and not re.search(r"[\n\r\0;]|/\*|//", value):
        return value
    raise Error(f"The constant {name} = {value!r} cannot be WGSL. Use a finite number, a type or one expression.")
