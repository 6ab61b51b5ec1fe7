"""Puts constants into a source of the C family, as macros."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerndyno.backends.includes import locate
from kerndyno.backends.names import names_of
from kerndyno.backends.protocol import Call, Variant
from kerndyno.spec.dtypes import DType
from kerndyno.spec.errors import CompileError, Error, InvalidLaunch
from kerndyno.spec.values import require_identifier

# For a type: its name in the language, and the lines that must come before that name is used.
Spelling = Callable[[DType], tuple[str, str]]

_WITH_TEMPLATES = ("cpp", "cuda", "metal")
_BUILT_IN = re.compile(r"(?:(?:(?:un)?signed|char|short|int|long|float|double|bool|true|false|-?\d[\w.]*)(?:\s+|$))+")
# A header may be the kernel's file. Compilers warn of this line in the file that they are given.
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_BLANK = re.compile(r"(?:\s+|//(?:\\\n|[^\n])*|/\*.*?\*/)*", re.DOTALL)
_DIRECTIVE = re.compile(r"#[ \t]*(\w+)((?:\\\n|/\*.*?\*/|//(?:\\\n|[^\n])*|[^\n])*)(?:\n|\Z)", re.DOTALL)


def with_constants(variant: Variant, spell: Spelling, predefined: Sequence[str] = ()) -> str:
    """The source, with the constants after its leading system includes and its own line numbers kept.

    The command line has given those that are `predefined` already.
    """
    unit = variant.unit
    early, late = definitions_of(variant, spell)
    head = system_includes(variant)
    head, body = (_ONCE.sub("", part) for part in (head, unit.text[len(head) :]))
    parts = [line_marker(1, unit.name), head, *(f"#undef {name}" for name in predefined), *early]
    # The blank line absorbs a backslash at the very end of the source.
    return "\n".join([*parts, line_marker(head.count("\n") + 1, unit.name), body, "", *late, ""])


def definitions_of(variant: Variant, spell: Spelling) -> tuple[list[str], list[str]]:
    """The lines that give the constants: those that precede the source, and those that follow it."""
    unit = variant.unit
    needs, definitions, late = [], [], []
    for name, value in variant.constants.items():
        names = names_of(unit)
        require_identifier(name, "The constant")
        text, need = spell(value) if isinstance(value, np.dtype) else (_literal(name, value), "")
        needs += [need] * isinstance(value, np.dtype)
        if name == "elem_t" and isinstance(value, np.dtype):
            definitions.append(f"typedef {text} {name};")
        elif unit.language in _WITH_TEMPLATES and name in names.templated and name not in names.in_conditions:
            # A macro would replace the name where a template declares it. A declaration is only hidden there.
            if declaration := _declaration(name, value, text, names.templated[name], unit.language):
                definitions.append(declaration)
            else:
                late.append(f"#define {name} {text}")
        else:
            # gcc expands no macro in `#pragma GCC unroll`, but it does look names up.
            if name in names.in_unroll_pragmas and re.fullmatch(r"\d{1,9}", text):
                definitions.append(f"#ifndef {name}\nenum {{ {name} = {text} }};\n#endif")
            definitions.append(f"#define {name} {text}")
    return [*dict.fromkeys(needs), *definitions], late


def as_options(variant: Variant, spell: Spelling) -> list[str]:
    """The constants, as a command line would give them."""
    return [
        f"-D{name}={spell(value)[0] if isinstance(value, np.dtype) else _literal(name, value)}"
        for name, value in variant.constants.items()
    ]


def _declaration(name: str, value: Any, text: str, is_type: bool, language: str) -> str | None:
    """None for a value that may need the source's own declarations. That follows the source, for the entry to use."""
    if isinstance(value, tuple) or (isinstance(value, str) and not _BUILT_IN.fullmatch(value)):
        return None
    if is_type or isinstance(value, np.dtype):
        return f"using {name} = {text};"
    text = str(bool(value)).lower() if isinstance(value, bool | np.bool_) else text
    return f"[[maybe_unused]] {'constant' if language == 'metal' else 'static'} constexpr auto {name} = {text};"


def line_marker(line: int, name: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\x00-\x1f]", " ", name))
    return f'#line {line} "{escaped}"'


def checked_entries(calls: Sequence[Call]) -> list[str]:
    entries = [call.entry for call in calls]
    for entry in entries:
        if not re.fullmatch(r"[A-Za-z_:][\w:]*(\s*<[^;{}#\"\\\n]*>)?", entry) or "//" in entry or "/*" in entry:
            raise Error(f"{entry!r} is not the name of a function. Pass entry= with the one to run.")
    return entries


def refuse_redefinition(log: str, variant: Variant) -> None:
    """Compilers only warn when a source redefines a constant, and then every config is the same program."""
    for line in log.splitlines():
        for name in variant.constants:
            if "redefin" in line and re.search(rf"""["']{name}["']""", line):
                raise CompileError(
                    f"{line.strip()}\n{variant.unit.name} defines {name} itself, so the value given for it has no "
                    f"effect. Remove that #define, or put it inside #ifndef {name}."
                )


def refuse_static_shared(log: str) -> None:
    """NVIDIA's assembler, behind both CUDA and OpenCL, is the one that finds a kernel's shared memory too large."""
    if shared := re.search(r"uses too much shared data \((0x\w+) bytes, (0x\w+) max", log):
        used, limit = (int(number, 16) for number in shared.groups())
        raise InvalidLaunch(f"{used} bytes of static shared memory are past the limit of {limit}.")


def _literal(name: str, value: Any) -> str:
    if isinstance(value, bool | int | np.bool_ | np.integer):
        return str(int(value))
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return f"{float(value)!r}{'f' if isinstance(value, np.float32) else ''}"
    if isinstance(value, tuple):
        return ", ".join(_literal(name, item) for item in value)
    if isinstance(value, str) and not re.search(r"[\n\r\0]|/\*|\\\s*$", value):
        return value
    raise Error(f"The constant {name} = {value!r} cannot be a macro. Use a finite number, a type or one line of text.")


def system_includes(variant: Variant) -> str:
    """The source's opening run of system includes. It may hold defines and conditions that use no constant."""
    unit, constants = variant.unit, variant.constants
    end = position = depth = 0
    included = False
    while blank := _BLANK.match(unit.text, position):
        directive = _DIRECTIVE.match(unit.text, blank.end())
        if not directive:
            break
        word, rest = directive[1], re.sub(r"//.*|/\*.*?\*/", "", directive[2], flags=re.DOTALL).strip()
        if word == "include":
            system = re.fullmatch(r'<(.+)>|"(.+)"', rest)
            # A quoted header may be one that a build has yet to make.
            if not system or (system[2] and unit.build) or locate(system[1] or system[2], unit.include_dirs):
                break
            included = True
        elif word == "error" or set(re.findall(r"\w+", rest)) & set(constants):
            break
        depth += word.startswith("if") - (word == "endif")
        position = directive.end()
        if depth == 0 and included:
            end, included = position, False
    return unit.text[:end]
