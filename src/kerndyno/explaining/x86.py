"""Reads an innermost loop of x86-64 code, by stepping through it with the registers of a sample.

Only whole numbers are computed, and only for the addresses. What is loaded stays unknown. Both sides of a branch count.
"""

import operator
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kerndyno.explaining.facts import LoopCode

# In the order in which Linux hands them to a signal handler.
REGISTERS = (*(f"r{number}" for number in range(8, 16)), "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp")
_ITERATIONS, _LINE_BYTES, _LOAD_CYCLES, _ISSUED_PER_CYCLE = 48, 64, 5, 4
_DIVISION_CYCLES = 4.0  # from the start of one to that of the next
_WIDTHS = {"BYTE": 1, "WORD": 2, "DWORD": 4, "QWORD": 8, "XMMWORD": 16, "YMMWORD": 32, "ZMMWORD": 64}
_FLOAT = r"v?(add|sub|mul|div|sqrt|min|max|fn?m(add|sub)\d+|round|rndscale)"
_CYCLES = (
    (re.compile(r"v?(div|sqrt)[sp][sd]|i?div"), 13),
    (re.compile(r"vfn?m(add|sub)\w+"), 4),
    (re.compile(r"v?(add|sub|mul|cvt\w+)[sp][sdi]|v?pmul\w+|imul|mulx?|crc32"), 3),
    (re.compile(r"v?mov\w*"), 0),
)
_ONLY_WRITES = re.compile(r"mov\w*|lea|set\w+|cvt\w+|pop(cnt)?|[lt]zcnt|andn|s[ah][lr]x|rorx|pshufd|v(?!fn?m|pdp)\w+")
_ONLY_READS = re.compile(r"cmp|test|bt|v?u?comis[sd]|v?ptest|push|call|j\w+|prefetch\w*|i?div")
_SETS_FLAGS = re.compile(r"cmp|test|bt|v?u?comis[sd]|v?ptest|add|sub|and|x?or|inc|dec|neg|s[ah][lr]")
_WHOLE: dict[str, Callable[[int, int], int]] = {
    **{"add": operator.add, "sub": operator.sub, "imul": operator.mul},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
    **dict.fromkeys(("shl", "sal", "shlx"), lambda value, bits: value << (bits & 63)),
    **dict.fromkeys(("shr", "sar", "shrx", "sarx"), lambda value, bits: value >> (bits & 63)),
}


@dataclass(frozen=True)
class _Value:
    """When it is ready, the loads that it came from, and whether float arithmetic made it wait."""

    number: int | None = None
    ready: float = 0.0
    loads: frozenset[int] = frozenset()
    is_float: bool = False


class _Parsed(NamedTuple):
    name: str
    operands: list[str]
    is_locked: bool


def read_loop(texts: Sequence[str], start: int, registers: Sequence[int]) -> LoopCode:
    """`registers` are those at the instruction number `start`."""
    parsed = [*map(_parse, texts)]
    machine = _Machine(parsed, registers)
    order = [number for number in (*range(start, len(texts)), *range(start)) if "nop" not in texts[number]]
    latest = []
    for _ in range(_ITERATIONS):
        for number in order:
            machine.step(number)
        latest.append(max(machine.values.values(), key=lambda value: value.ready))
    names = [parsed[number].name for number in order]
    divisions = sum(bool(_CYCLES[0][0].fullmatch(name)) for name in names)
    half = _ITERATIONS // 2
    return LoopCode(
        instructions=len(order),
        vector_share=_vector_share(parsed),
        chain_cycles=(latest[-1].ready - latest[-1 - half].ready) / half,
        issue_cycles=max(len(order) / _ISSUED_PER_CYCLE, _DIVISION_CYCLES * divisions),
        line_use=machine.line_use(),
        chain_is_float=latest[-1].is_float,
        chases_pointers=machine.chases_pointers,
        is_indirect=machine.is_indirect,
        branches_on_data=machine.branches_on_data,
        has_atomics=any(one.is_locked for one in parsed),
        divides=_DIVISION_CYCLES * divisions >= len(order) / _ISSUED_PER_CYCLE / 2,
    )


def _parse(text: str) -> _Parsed:
    words = re.sub(r"\{\w+\}|#.*|<.*", "", text).split()
    is_locked = words[:1] == ["lock"]
    name, *rest = words[words[:1] in (["lock"], ["rep"], ["notrack"]) :] or ["nop"]
    return _Parsed(name, [part.strip() for part in " ".join(rest).split(",") if part.strip()], is_locked)


def _vector_share(parsed: Sequence[_Parsed]) -> float:
    """Of its arithmetic. A loop with none on floats counts if it works on whole vectors at all."""
    kinds = [found["kind"] for one in parsed if (found := re.fullmatch(rf"{_FLOAT}(?P<kind>[sp])[sdh]", one.name))]
    if kinds:
        return kinds.count("p") / len(kinds)
    return float(any(re.search(r"[yz]mm\d|[XYZ]MMWORD", operand) for one in parsed for operand in one.operands))


def _register(name: str) -> str | None:
    """Its widest form."""
    if found := re.fullmatch(r"[xyz](mm\d+)|(r\d+)[dwb]?|(k\d)", name):
        return found[1] or found[2] or found[3]
    if found := re.fullmatch(r"[re]?([abcd])[xlh]|[re]?([sd]i|[sb]p)l?", name):
        return f"r{found[1]}x" if found[1] else f"r{found[2]}"
    return None


class _Machine:
    """A place in memory whose address never changes, such as a slot of the stack, is treated as a register."""

    def __init__(self, parsed: Sequence[_Parsed], registers: Sequence[int]) -> None:
        self._parsed = parsed
        self._written = {
            _register(one.operands[0]) for one in parsed if one.operands and not _ONLY_READS.fullmatch(one.name)
        }
        self.values = {name: _Value(number) for name, number in zip(REGISTERS, registers, strict=True)}
        self._touched: dict[int, set[int]] = defaultdict(set)  # the lines, by instruction
        self._used: dict[int, int] = defaultdict(int)  # a bit for each byte, by line
        self.chases_pointers = self.is_indirect = self.branches_on_data = False

    def line_use(self) -> float:
        uses = (
            sum(self._used[line].bit_count() for line in lines) / len(lines)
            for lines in self._touched.values()
            if len(lines) > 8
        )
        return min(uses, default=_LINE_BYTES) / _LINE_BYTES

    def step(self, number: int) -> None:
        name, operands, _ = self._parsed[number]
        if name.startswith("j"):
            self.branches_on_data |= name != "jmp" and bool(self.values.get("flags", _Value()).loads)
            return
        if name in ("cdq", "cqo", "div", "idiv", "mul") or (name == "imul" and len(operands) == 1):
            given = [self.values["rax"], *(self._read(number, one) for one in operands)]
            self.values["rdx"] = self._result(name, given, None)
            self.values["rax"] = self.values["rdx" if operands else "rax"]
            return
        if not operands:
            return
        is_pure = _ONLY_WRITES.fullmatch(name) or (name == "imul" and len(operands) == 3)
        if name == "lea":
            given = [self._address(operands[1])]
        elif "xor" in name and len(set(operands[-2:])) == 1:
            given, name = [_Value(0)], "mov"
        else:
            given = [self._read(number, one) for one in operands[bool(is_pure) :]]
        if name.startswith(("cmov", "set", "adc", "sbb")):
            given.append(self.values.get("flags", _Value()))
        result = self._result(name, given, _computed(name, [value.number for value in given]))
        if _SETS_FLAGS.fullmatch(name):
            self.values["flags"] = result
        if not _ONLY_READS.fullmatch(name):
            self._write(number, operands[0], result)

    def _result(self, name: str, given: Sequence[_Value], number: int | None) -> _Value:
        last = max(given, key=lambda value: value.ready, default=_Value())
        cycles = next((cycles for pattern, cycles in _CYCLES if pattern.fullmatch(name)), 1)
        is_float = last.is_float or bool(re.match(rf"{_FLOAT}[sp][sd]", name))
        return _Value(number, last.ready + cycles, frozenset().union(*(value.loads for value in given)), is_float)

    def _read(self, number: int, operand: str) -> _Value:
        if "[" not in operand:
            if register := _register(operand):
                return self.values.get(register, _Value())
            return _Value(int(operand, 0) if re.fullmatch(r"-?(0x[0-9a-f]+|[1-9]\d*|0)", operand) else None)
        if slot := self._slot(operand):
            # Whether it holds a pointer or a stride, any large number serves.
            return self.values.get(slot, _Value(zlib.crc32(slot.encode()) << 8))
        address = self._access(number, operand)
        self.chases_pointers |= number in address.loads
        return _Value(None, address.ready + _LOAD_CYCLES, address.loads | {number})

    def _write(self, number: int, operand: str, value: _Value) -> None:
        if "[" not in operand:
            self.values[_register(operand) or operand] = value
        elif slot := self._slot(operand):
            self.values[slot] = _Value(value.number, value.ready + _LOAD_CYCLES, value.loads, value.is_float)
        else:
            self._access(number, operand)

    def _slot(self, operand: str) -> str | None:
        place = operand[operand.index("[") :]
        return None if self._written & {*filter(None, map(_register, re.findall(r"\w+", place)))} else place

    def _access(self, number: int, operand: str) -> _Value:
        address = self._address(operand)
        self.is_indirect |= bool(address.loads)
        if address.number is not None:
            line, offset = divmod(address.number, _LINE_BYTES)
            mask = (1 << _WIDTHS.get(operand.split()[0], 8)) - 1 << offset
            self._touched[number].add(line)
            self._used[line] |= mask & (1 << _LINE_BYTES) - 1
            self._used[line + 1] |= mask >> _LINE_BYTES
        return address

    def _address(self, operand: str) -> _Value:
        total: int | None = 0
        parts = []
        for sign, term, scale in re.findall(r"([-+]?)\s*(\w+)(?:\*(\d))?", operand[operand.find("[") :]):
            parts.append(value := self._read(-1, term))
            factor = int(scale or 1) * (-1 if sign == "-" else 1)
            total = None if total is None or value.number is None else (total + factor * value.number) % 2**64
        return self._result("mov", parts, total)


def _computed(name: str, given: Sequence[int | None]) -> int | None:
    numbers = [number for number in given if number is not None]
    if len(numbers) < len(given):
        return None
    if name in ("mov", "movsxd", "movabs", "lea", "inc", "dec") and len(numbers) == 1:
        return numbers[0] + (name == "inc") - (name == "dec")
    return _WHOLE[name](*numbers) % 2**64 if name in _WHOLE and len(numbers) == 2 else None
