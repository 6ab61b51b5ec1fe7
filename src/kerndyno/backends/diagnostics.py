"""Picks the warnings out of the log of a compile that ended well."""

import re

_MOST, _LONGEST = 8, 240
# As gcc and clang write them, and then as NVIDIA's front end does.
_AT_A_LINE = re.compile(r"^(?:(.+?):(\d+):(?:\d+:)?|(.+?)\((\d+)\):) warning(?: #[\w-]+)?: (.+)", re.MULTILINE)
_OF_PTXAS = re.compile(r"^ptxas (?:warning *:|info *:(?= \(C\d+\))) (.+)", re.MULTILINE)


def warnings_in(log: str) -> list[str]:
    """Each as `file:line: text`. Those about kerndyno's own glue, whose file names are in brackets, are left out."""
    found = [
        f"{file or other_file}:{line or other_line}: {text}"
        for file, line, other_file, other_line, text in _AT_A_LINE.findall(log)
    ]
    found += [f"the assembler: {text}" for text in _OF_PTXAS.findall(log)]
    return [text.strip()[:_LONGEST] for text in dict.fromkeys(found) if not text.startswith("<")][:_MOST]
