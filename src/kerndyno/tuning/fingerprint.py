"""A digest of a user's function that changes when it, or anything of theirs that it uses, is edited."""

import functools
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprint(function: Any) -> str:
    digest = xxhash.xxh3_128()
    for part in _parts(function, {}):
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, int | float | str | bytes | None):
        yield (value,)
        return
    if id(value) in seen:
        return
    seen[id(value)] = value  # held, so that its id is not used again
    yield type(value).__qualname__
    if isinstance(value, np.ndarray):
        yield from ((value.shape, value.dtype), xxhash.xxh3_128_digest(value.tobytes()))
    elif (members := _members(value)) is None:
        # Where this holds an address, the digest never repeats, and the trials are measured again.
        yield getattr(value, "__qualname__", value)
    else:
        for member in members:
            yield from _parts(member, seen)


def _members(value: Any) -> list[Any] | None:
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        if value.__code__.co_filename.startswith(_INSTALLED):
            return [value.__module__, value.__qualname__, cells]
        used = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
    if isinstance(value, types.ModuleType | type):
        file = getattr(value, "__file__", None)
        if isinstance(value, type) and not value.__flags__ & 256:  # 256 marks the immutable types of C code
            own = [item for item in vars(value).items() if not item[0].startswith("__") or callable(item[1])]
            installed = str(getattr(sys.modules.get(value.__module__), "__file__", "")).startswith(_INSTALLED)
            return [value.__qualname__] if installed else [value.__qualname__, own, value.__bases__]
        if not file or file.startswith(_INSTALLED) or not Path(file).is_file():
            return [value.__name__]
        return [
            Path(file).read_bytes(),
            *(v for v in vars(value).values() if callable(v) or isinstance(v, types.ModuleType)),
        ]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value) if isinstance(value, list | tuple) else sorted(value, key=repr)
    return [type(value), vars(value)] if getattr(value, "__dict__", None) else None


def _names(code: types.CodeType) -> list[str]:
    inner = [name for const in code.co_consts if isinstance(const, types.CodeType) for name in _names(const)]
    return [*code.co_names, *inner]
