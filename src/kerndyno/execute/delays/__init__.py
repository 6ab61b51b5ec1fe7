"""Builds of a kernel whose threads wait at random, at its start and after each barrier.

A kernel that lacks a barrier is nearly always right, because its threads keep pace. These delays make them drift apart.
"""

import re
from dataclasses import replace
from pathlib import Path

from kerndyno.backends.macros import system_includes
from kerndyno.backends.protocol import Variant
from kerndyno.storage.keys import digest

# In steps of some tens of cycles. The longest outlasts a few reads of global memory.
_LONGEST_DELAY, _SHORTEST_DELAY = 256, 32
_FULL_DELAY_UP_TO_S = 0.004
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_OPENMP = r"^[ \t]*#[ \t]*pragma[ \t]+omp[ \t]+"
_WGSL_POSITION = r"@builtin\(\s*(?:workgroup_id|global_invocation_id)\s*\)\s*(\w+)\s*:"
_UP_TO_BODY = r"[^;{}*]*\{"  # a star is the end of a nested comment
_PRELUDES = {"cuda": "delay.cuh", "opencl": "delay_opencl.h", "c": "delay.h", "cpp": "delay.h", "wgsl": "delay.wgsl"}


def with_delays(variant: Variant, time_s: float) -> Variant | None:
    """None if it has no threads that could wait for each other. A kernel that takes long gets shorter delays."""
    unit = variant.unit
    if unit.language not in _PRELUDES:
        return None
    head = "" if unit.language == "wgsl" else system_includes(variant)
    body = unit.text[len(head) :]
    call = "kerndyno_delay(__LINE__);" if unit.language == "opencl" else "kerndyno_delay();"
    delayed = _insert(body, _places(variant), call)
    if delayed == body and unit.language not in ("cuda", "opencl"):  # whose headers may hold the kernel
        return None
    if unit.language == "wgsl":
        delayed = _with_position(delayed)
    length = max(_SHORTEST_DELAY, _LONGEST_DELAY >> int(time_s / _FULL_DELAY_UP_TO_S).bit_length())
    prelude = Path(__file__).with_name(_PRELUDES[unit.language]).read_text(encoding="utf-8")
    prelude = prelude.replace("KERNDYNO_DELAY", f"{length}u")
    text = "\n".join([delayed, prelude] if unit.language == "wgsl" else [head, prelude, delayed])
    return replace(variant, unit=replace(unit, text=text, digest=digest(unit.digest, text)))


def _places(variant: Variant) -> list[str]:
    """Patterns that a delay is to follow. The preludes' macros see to CUDA's and OpenCL's usual barriers."""
    if variant.unit.language in ("c", "cpp"):
        line = r"(?:\\\n|[^\n])*\n"
        return [rf"{_OPENMP}parallel\b(?![ \t]+(?:for|sections|loop)){line}\s*\{{", rf"{_OPENMP}barrier\b{line}"]
    names = {re.split(r"\s*<", call.entry)[0].rpartition(":")[2] for call in variant.calls}
    starts = [rf"\b(?:void|fn)\b[^;{{}}]*?\b{name}\s*\([^;{{}}]*\{{" for name in sorted(names)]
    starts.append(r"\b__global__\b[^;{}#]*\{")  # the kernels behind a host launcher
    barrier = r"(?:(?:\w+(?:\(\))?(?:\.|::))+sync|(?:workgroup|storage|work_group_)[bB]arrier)"
    # Only a whole statement of a block: after an `if` with no braces, the delay would part it from its `else`.
    return [*starts, rf"(?<=[;{{}}])\s*{barrier}\s*\([^;{{}}]*\)\s*;"]


def _with_position(text: str) -> str:
    """WGSL tells only an entry point which workgroup it is in: by a parameter, or by a member of one."""
    for struct, member in re.findall(rf"\bstruct\s+(\w+)\s*\{{[^}}]*?{_WGSL_POSITION}", _bare(text)):
        text = _insert(text, [rf"[(,]\s*(\w+)\s*:\s*{struct}\b{_UP_TO_BODY}"], rf"kerndyno_position = \1.{member};")
    return _insert(text, [_WGSL_POSITION + _UP_TO_BODY], r"kerndyno_position = \1;")


def _bare(text: str) -> str:
    return re.sub(_COMMENT, lambda comment: re.sub(r"[^\n]", " ", comment[0]), text, flags=re.DOTALL)


def _insert(text: str, places: list[str], call: str) -> str:
    """A call at the start of a line gets that line to itself, since a directive may follow."""
    bare = _bare(text)
    calls = {found.end(): found.expand(call) for place in places for found in re.finditer(place, bare, re.MULTILINE)}
    for end in sorted(calls, reverse=True):
        text = f"{text[:end]} {calls[end]} " + "\n" * (text[end - 1] == "\n") + text[end:]
    return text
