"""The loops in which a C or C++ kernel spends its time, with what the compiler said about vectorising each."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kerndyno.display.text import by
from kerndyno.explaining.facts import HotLoop, LoopCode
from kerndyno.explaining.machine_code import IS_X86, Instruction
from kerndyno.explaining.sampling import Samples
from kerndyno.explaining.x86 import read_loop

_LEAST_SHARE, _MOST_LOOPS, _MOST_INSTRUCTIONS = 0.1, 3, 1500
_BRANCH = re.compile(r"(?:j\w+|b|b\.\w+|[ct]bn?z) (?:.*, )?(?:0x)?([0-9a-f]+) <")
_REMARK = re.compile(r"^(.+?):(\d+):\d+: (?:missed|optimized|remark): +(.*?)(?: \[-Rpass.*\])?$", re.MULTILINE)
_VECTORISED = re.compile(r"loop vectorized|vectorized loop")
_CAUSE = re.compile(r"(?:loop )?not vectorized[:,] (.*)|(.*(?:clobbers memory|not beneficial).*)")
_SAYS_LITTLE = re.compile(r"no vectype|unsupported use")

Place = tuple[str, int]
Span = tuple[int, int]


def remarks_in(log: str) -> dict[Place, str | None]:
    """For each place, why its loop was not vectorised, or None if it was.

    gcc names a loop, and then gives the cause at the line of the statement to blame. clang gives it first.
    """
    found: dict[Place, str | None] = {}
    named: Place | None = None
    for file, line, text in _REMARK.findall(log):
        place = Path(file).name, int(line)
        if _VECTORISED.match(text):
            found[place], named = None, None
        elif text == "couldn't vectorize loop":
            named = place
        elif (cause := _CAUSE.fullmatch(text)) and (named or text.startswith(("loop", "the cost"))):
            # What follows a colon is in the compiler's own inner language.
            words = re.split(r"[:;]|\. | \S*_\d", cause[1] or cause[2])[0].strip(" .")
            found.setdefault(named or place, words)
            named = None
    return found


def hot_loops(samples: Samples, code: Sequence[Sequence[Instruction]], log: str) -> list[HotLoop]:
    """`code` is that of each of the kernel's libraries. The hottest comes first."""
    remarks, total, found = remarks_in(log), samples.hits.total() + samples.others.total(), []
    for part, instructions in enumerate(code):
        spans, hits = _spans(instructions), Counter[Span]()
        for (own, address), count in samples.hits.items():
            if own == part and (around := [span for span in spans if span[0] <= address <= span[1]]):
                hits[min(around, key=lambda span: span[1] - span[0])] += count
        for span, count in hits.items():
            if count >= _LEAST_SHARE / 10 * total:
                inner = [other for other in spans if other != span and span[0] <= other[0] and other[1] <= span[1]]
                body = [one for one in instructions if span[0] <= one.address <= span[1]]
                seen = {n: samples.registers.get((part, one.address)) for n, one in enumerate(body)}
                start = next(((number, held) for number, held in seen.items() if held and not inner), None)
                found.append(_described(body, count / total, start, remarks))
    # A compiler may make several copies of one loop. The hottest speaks for them all.
    copies = by(sorted(found, key=lambda loop: -loop.time_share), lambda loop: loop.place).values()
    loops = [replace(own[0], time_share=sum(loop.time_share for loop in own)) for own in copies]
    return sorted((one for one in loops if one.time_share >= _LEAST_SHARE), key=lambda one: -one.time_share)[
        :_MOST_LOOPS
    ]


def _spans(instructions: Sequence[Instruction]) -> list[Span]:
    """From the target of each backward branch to that branch. The paths of one loop overlap, and are joined."""
    merged: list[Span] = []
    for first, last in sorted(_backward_branches(instructions), key=lambda span: span[1] - span[0]):
        for other in list(merged):
            if first == other[0] or first < other[0] <= last < other[1] or other[0] < first <= other[1] < last:
                merged.remove(other)
                first, last = min(first, other[0]), max(last, other[1])
        merged.append((first, last))
    return merged


def _backward_branches(instructions: Sequence[Instruction]) -> Iterator[Span]:
    """Those that can be reached again from their targets. The others only lead back from code that was put aside."""
    numbers = {one.address: number for number, one in enumerate(instructions)}
    targets = {n: numbers.get(int(to[1], 16)) for n, one in enumerate(instructions) if (to := _BRANCH.match(one.text))}
    for last, first in targets.items():
        if first is None or first > last:
            continue
        reached = {first}
        for number in range(first, last):
            if number in reached:
                goes_on = instructions[number].text.split()[0] not in ("jmp", "ret", "b")
                reached |= {targets.get(number) or first, *[number + 1] * goes_on}
        if last in reached:
            yield instructions[first].address, instructions[last].address


def _described(
    body: Sequence[Instruction], share: float, start: tuple[int, list[int]] | None, remarks: dict[Place, str | None]
) -> HotLoop:
    places = [(one.file, one.line) for one in reversed(body) if one.line]
    place = next((place for place in places if place in remarks), places[0] if places else None)
    can_read = IS_X86 and len(body) <= _MOST_INSTRUCTIONS
    code = read_loop([one.text for one in body], *start) if start and can_read else None
    reason = remarks.get(place, "") if place else ""
    # The code has the last word: gcc calls a sum vectorised that it still adds up one value at a time.
    is_vectorised = code.vector_share >= 0.5 if code else None if reason == "" else reason is None
    if code and (not reason or _SAYS_LITTLE.match(reason)):
        reason = _reason_in(code) or reason
    name = f"{place[0]}:{place[1]}" if place else body[0].function
    return HotLoop(name, share, is_vectorised, "" if is_vectorised else reason or "", code)


def _reason_in(code: LoopCode) -> str:
    reasons = {
        "each load needs the last": code.chases_pointers,
        "it loads the addresses that it uses": code.is_indirect,
        "its floating-point operations may not be reordered": code.is_chained and code.chain_is_float,
        "its accesses are strided": code.is_strided,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")
