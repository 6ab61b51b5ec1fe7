"""Kernel source text: its language, and reading it from a file."""

from pathlib import Path

from kerndyno.spec.errors import Error

LANGUAGES = {
    ".c": "c",
    ".cpp": "cpp",
    ".cc": "cpp",
    ".cxx": "cpp",
    ".cu": "cuda",
    ".wgsl": "wgsl",
    ".cl": "opencl",
    ".metal": "metal",
}
C_LANGUAGES = ("c", "cpp")


def language_of(path: Path | None, language: str | None) -> str:
    known = ", ".join(dict.fromkeys(LANGUAGES.values()))
    if language is None:
        language = LANGUAGES.get(path.suffix.lower()) if path else None
        if language is None:
            raise Error(f"The language of {path.name if path else 'the source'} is not known. Pass language=: {known}.")
    if language not in LANGUAGES.values():
        raise Error(f"{language!r} is not a kernel language. Use one of: {known}.")
    return language


def needs_launch(language: str) -> bool:
    return language not in C_LANGUAGES


def read_source(path: Path) -> str:
    """The text of a file. Bytes that are not UTF-8, as in an old comment, reach the compiler unchanged."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise Error(f"Cannot read the kernel file {path}: {error.strerror}. Check its path.") from None
    if "\0" in text:
        raise Error(f"{path} holds NUL bytes, as UTF-16 and binary files do. Save it as UTF-8.")
    return text
