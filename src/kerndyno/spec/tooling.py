"""Checks what a kernel says about its tools: the options, the compiler, the build and the environment."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path

from kerndyno.spec.errors import Error

# What `build` and `options` name to get a folder that only this build uses.
BUILD_DIR = "build_dir"
_OF_A_SHELL = ("&&", "||", "|", ";", ">", ">>", "<", "&", "2>&1")

Words = tuple[str, ...]
# Sorted by name. None unsets a variable.
Variables = tuple[tuple[str, str | None], ...]


def as_options(given: object, role: str) -> Words:
    """Lists within the list are flattened and empty strings dropped, so that a parameter can hold several or none."""
    if isinstance(given, str) and re.match(r"\s*(-\S.*\s-|-[DIL]\s)", given):  # not "-DT=unsigned int"
        return tuple(given.split())
    return tuple(filter(None, _words(given, role, "a list of flags, such as ['-O2', '-ffast-math']")))


def as_command(given: object, role: str) -> Words:
    """A string is split as a shell would split it, and no shell runs it."""
    if not isinstance(given, str):
        return _words(given, role, "a command, as a string or a list of its words")
    try:
        return tuple(shlex.split(given))
    except ValueError as error:
        raise Error(f"{role} is {given!r}, which cannot be split into words: {error}. Give a list of them.") from None


def as_commands(given: object, role: str) -> tuple[Words, ...]:
    """One command, or a list of them if any of its items is itself a list."""
    is_several = isinstance(given, list | tuple) and any(isinstance(item, list | tuple) for item in given)
    commands = tuple(as_command(one, role) for one in (given if is_several else [given]))  # type: ignore[attr-defined]
    for command in commands:
        if not command:
            raise Error(f"{role} has an empty command. Give one such as 'make' or ['make', 'lib'].")
        if operators := [word for word in command if word in _OF_A_SHELL]:
            raise Error(f"{role} has {operators[0]!r}, and no shell runs it. Give several commands as a list of lists.")
    return commands


def as_library(given: str | os.PathLike[str], role: str) -> Path | str:
    """A file's path, or else a name for the linker to look up."""
    if not isinstance(given, str) or re.search(r"/|\.(a|o|dylib|so(\.\d+)*)$", given):
        return Path(given)
    if not re.fullmatch(r"\w[\w.+-]*", given):
        raise Error(
            f"In {role}, {given!r} is no file such as 'libblur.a', and no name such as 'm'. Flags go in options=."
        )
    return given


def as_variables(given: object, role: str) -> Variables:
    if not isinstance(given, Mapping):
        raise Error(f"{role} must be a dict, such as {{'OMP_NUM_THREADS': 4}}, not {given!r}.")
    for name, value in given.items():
        if not isinstance(name, str) or not re.fullmatch(r"[^=\0]+", name):
            raise Error(f"In {role}, {name!r} cannot be the name of an environment variable.")
        if value is not None and not _is_word(value):
            raise Error(f"In {role}, {name} is {value!r}. Give a string or a number, or None to unset it.")
    return tuple((name, None if given[name] is None else str(given[name])) for name in sorted(given))


def _words(given: object, role: str, wanted: str) -> Words:
    def flattened(item: object, is_inner: bool) -> Words:
        if _is_word(item) and (is_inner or not isinstance(item, Real)):
            return (str(item),)
        if not isinstance(item, Iterable) or isinstance(item, str | bytes | Mapping):
            raise Error(f"{role} must be {wanted}, and {'holds' if is_inner else 'is'} {item!r}.")
        return tuple(word for inner in item for word in flattened(inner, True))

    return flattened(given, False)


def _is_word(value: object) -> bool:
    return isinstance(value, str | os.PathLike | Real) and not isinstance(value, bool) and "\0" not in str(value)
