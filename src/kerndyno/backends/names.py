"""How a source of the C family and its headers use names, as far as their text shows. Conditions are ignored."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from kerndyno.backends.includes import without_comments
from kerndyno.backends.protocol import Unit

_WORD = re.compile(r"\w+|##")
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:if|elif)(.*)", re.MULTILINE)
_UNROLL = re.compile(r"\bGCC[ \t]+unroll\b(.*)")


@dataclass(frozen=True)
class Names:
    """Its `words`, with `##` if it pastes any. `templated` says of each template parameter whether it is a type."""

    words: frozenset[str]
    templated: Mapping[str, bool]
    in_conditions: frozenset[str]
    in_unroll_pragmas: frozenset[str]


def names_of(unit: Unit) -> Names:
    return _names_of(unit.digest, unit.text, tuple(unit.headers))


def words_in(*texts: str) -> frozenset[str]:
    return frozenset(word for text in texts for word in _WORD.findall(text))


@lru_cache(2**12)
def words_in_file(path: str, digest: str) -> frozenset[str]:
    """`digest` is that of its content."""
    return words_in(_code(_read(Path(path))))


def used_constants(constants: Mapping[str, Any], words: Iterable[str]) -> dict[str, Any]:
    """Those that text with these words could reach: by name, through another's value, or by pasting."""
    known, used = set(words), dict[str, Any]()
    while new := {name: value for name, value in constants.items() if name not in used and _is_among(name, known)}:
        used |= new
        known |= words_in(*map(str, new.values()))
    return {name: value for name, value in constants.items() if name in used}


def _is_among(name: str, words: set[str]) -> bool:
    cuts = range(1, len(name)) if "##" in words else ()
    return name in words or (any(name[:at] in words for at in cuts) and any(name[at:] in words for at in cuts))


@lru_cache(256)
def _names_of(digest: str, text: str, headers: tuple[Path, ...]) -> Names:
    code = "\n".join(map(_code, [text, *map(_read, headers)]))
    conditions, pragmas = (words_in(*pattern.findall(code)) for pattern in (_CONDITION, _UNROLL))
    return Names(words_in(code), dict(_template_parameters(code)), conditions, pragmas)


def _template_parameters(code: str) -> Iterator[tuple[str, bool]]:
    for opening in re.finditer(r"\btemplate\s*<", code):
        closers, tokens = [">"], list[str]()
        for token in (found[0] for found in re.compile(r"\w+|<<|<=|>=|->|\S").finditer(code, opening.end())):
            if len(closers) == 1 and token in (",", ">"):
                declared = tokens[: tokens.index("=")] if "=" in tokens else tokens
                if len(declared) > 1 and declared[-1].isidentifier():
                    yield declared[-1], declared[-2] in ("class", "typename")
                tokens = []
            elif len(closers) == 1:
                tokens.append(token)
            if token == closers[-1]:
                closers.pop()
            elif token == "(" or (token == "<" and closers[-1] == ">"):
                closers.append(")" if token == "(" else ">")
            if not closers or token in ";{":
                break


def _code(text: str) -> str:
    return without_comments(text.replace("\\\n", ""))


def _read(path: Path) -> str:
    with suppress(OSError):  # which the compiler reports, if it needs the file
        return path.read_text(encoding="utf-8", errors="replace")
    return ""
