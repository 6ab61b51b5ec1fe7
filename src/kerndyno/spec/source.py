"""Kernel source text: its language, and reading it from a file."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kerndyno.spec.errors import Error

LANGUAGES = {
    ".c": "c",
    ".cpp": "cpp",
    ".cc": "cpp",
    ".cxx": "cpp",
    ".h": "c",
    ".hpp": "cpp",
    ".hh": "cpp",
    ".hxx": "cpp",
    ".cu": "cuda",
    ".cuh": "cuda",
    ".wgsl": "wgsl",
    ".cl": "opencl",
    ".metal": "metal",
}
C_LANGUAGES = ("c", "cpp")
HOST_LANGUAGES = (*C_LANGUAGES, "cuda")  # in which an entry may be a function of the host, and link to others


def language_of(path: Path | None, language: str | None) -> str:
    known = ", ".join(dict.fromkeys(LANGUAGES.values()))
    if language is None:
        language = LANGUAGES.get(path.suffix.lower()) if path else None
        if language is None:
            raise Error(f"The language of {path.name if path else 'the source'} is not known. Pass language=: {known}.")
    if language not in LANGUAGES.values():
        raise Error(f"{language!r} is not a kernel language. Use one of: {known}.")
    return language


def is_cpp_header(path: Path | None, sources: Sequence[Path]) -> bool:
    """A `.h` file is in the language of the sources behind it, unless those give their functions the names of C."""
    if not path or path.suffix.lower() != ".h" or {language_of(one, None) for one in sources} != {"cpp"}:
        return False
    return "__cplusplus" in read_source(path) or not any(re.search(r'extern\s*"C"', read_source(s)) for s in sources)


def find_sources(
    patterns: Iterable[str | os.PathLike[str]], folder: Path, role: str, language: str
) -> tuple[Path, ...]:
    """A kernel's further files by their paths from `folder`, in which `*` and `**` may stand for any names."""
    *suffixes, last = [".cu"] * (language == "cuda") + [".c", ".cpp", ".cc", ".cxx"]
    found: list[Path] = []
    for pattern in map(Path, patterns):
        root = folder / pattern.anchor
        try:
            names = (
                [folder / pattern] if (folder / pattern).exists() else sorted(root.glob(str(pattern).lstrip(os.sep)))
            )
        except ValueError as error:
            raise Error(f"In {role}, {str(pattern)!r} is no pattern: {error}.") from None
        if not names:
            raise Error(f"In {role}, {folder / pattern} does not exist. Its path starts at the problem file's folder.")
        for name in names:
            if name.suffix.lower() not in (*suffixes, last):
                advice = "Give a folder of headers in include_dirs=, and anything that is built in libraries=."
                raise Error(f"In {role}, {name.name} is no {', '.join(suffixes)} or {last} file. {advice}")
            found.append(name)
    return tuple({path.resolve(): path for path in found}.values())


def read_source(path: Path) -> str:
    """The text of a file. Bytes that are not UTF-8, as in an old comment, reach the compiler unchanged."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise Error(f"Cannot read the kernel file {path}: {error.strerror}. Check its path.") from None
    if "\0" in text:
        raise Error(f"{path} holds NUL bytes, as UTF-16 and binary files do. Save it as UTF-8.")
    return text
