"""The symbols through which the loader would tie a kernel to what is not its own, as no linked program is tied.

gcc marks the statics of inline functions and templates as unique, and the loader gives every library the first that it
met under that name. It also looks each name up in Python and its libraries before it looks in the kernel's.
"""

import mmap
import re
import struct
import sys
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from kerndyno.backends.cpu import loader
from kerndyno.backends.dependencies import digest_of

_SHT_DYNSYM, _STB_WEAK, _STB_GNU_UNIQUE = 11, 2, 10  # of <elf.h>
_RUNTIME = re.compile(r"ld(64)?[-.]|lib(c|m|mvec|dl|rt|pthread|gcc_s|(std)?c\+\+|[gi]?omp5?|\w+san|clang_rt\..*)\.so")
# What the standard library's headers define is the same in every config.
_STANDARD = re.compile(r"_Z(GV|T[VIST])?Z?N?K?(S[tabsiod]|9__gnu_cxx)")
# The whole process must agree on one allocator, and each library has its own start and end.
_NOT_SHADOWED = re.compile(
    r"(__libc_)?((m|c|re|v|pv|aligned_)alloc|(posix_)?memalign|c?free|reallocarray|mall(oc_|info|opt)\w*)"
    r"|_init|_fini|_end|_edata|__bss_start"
)


class _Symbol(NamedTuple):
    name: str
    is_defined: bool
    is_unique: bool
    info_at: int  # where the byte that holds its binding is


def without_unique(code: bytes) -> bytes:
    """The same library with those symbols weak, as clang makes them."""
    changed = bytearray(code)
    for symbol in _symbols(code):
        if symbol.is_unique:
            changed[symbol.info_at] = _STB_WEAK << 4 | code[symbol.info_at] & 15
    return bytes(changed)


def bindings(code: bytes, paths: Mapping[str, str]) -> dict[str, Any]:
    """The further arguments of `loader.load` for a kernel, given the path of each library that it loads, by name."""
    own = {symbol.name for symbol in _symbols(code) if symbol.is_defined}
    defined, settled = set(own), dict[str, tuple[str, str]]()
    for name, path in paths.items():
        if _RUNTIME.match(Path(name).name) or name in _of_python()[0]:
            continue
        digest = digest_of(path)
        for symbol in _symbols_of(path, digest):
            if symbol.is_defined:
                defined.add(symbol.name)
            if (symbol.is_unique or symbol.name in own) and not _STANDARD.match(symbol.name):
                owner = xxhash.xxh3_64_hexdigest(code if symbol.name in own else f"{name} {digest}".encode())
                settled.setdefault(symbol.name, (name, owner))
    names = (name for name in defined if not name.startswith("kerndyno_") and not _NOT_SHADOWED.fullmatch(name))
    shadowed = sorted(name for name in names if name in _of_python()[1])
    settled = {name: owner for name, owner in settled.items() if not _NOT_SHADOWED.fullmatch(name)}
    return {"settled": settled, "shadowed": shadowed[:1]}


@cache
def _of_python() -> tuple[frozenset[str], frozenset[str]]:
    """The names of its libraries, and all that it and those define. What is preloaded is meant to come first."""
    paths, _ = loader.resolve(Path(sys.executable).resolve(), LD_PRELOAD="") or ({}, None)
    symbols = (symbol for path in (sys.executable, *paths.values()) for symbol in _symbols_of(path, ""))
    return frozenset(paths), frozenset(symbol.name for symbol in symbols if symbol.is_defined)


@lru_cache(32)
def _symbols_of(path: str, digest: str) -> list[_Symbol]:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as code:
        return list(_symbols(code))


def _symbols(code: bytes | mmap.mmap) -> Iterator[_Symbol]:
    """Those that the loader sees, but for the names of versions. There are none but in 64-bit little-endian ELF."""
    if code[:6] != b"\x7fELF\2\1":
        return
    first, size, count = struct.unpack_from("<Q10xHH", code, 40)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + at * size) for at in range(count)]
    for kind, start, length, link in sections:
        for at in range(start, start + length, 24) if kind == _SHT_DYNSYM else ():
            offset, info, section = struct.unpack_from("<IBxH", code, at)
            if info >> 4 and section != 0xFFF1:
                offset += sections[link][1]
                name = code[offset : code.find(b"\0", offset)].decode(errors="replace")
                yield _Symbol(name, bool(section), info >> 4 == _STB_GNU_UNIQUE, at + 4)
