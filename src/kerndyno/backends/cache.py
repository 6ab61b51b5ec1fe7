"""The compile cache on disk."""

import contextlib
import dataclasses
import json
import os
import shutil
import time
import uuid
from pathlib import Path

import platformdirs
import xxhash

from kerndyno.backends.includes import is_current
from kerndyno.backends.manifests import Checker
from kerndyno.backends.protocol import Binary, Compiler, Inputs, Variant
from kerndyno.spec.errors import Error, Unsupported

LIMIT_BYTES = 2**30
_ABANDONED_S = 30 * 86400
_LAYOUT = 2  # part of every key, so raising it retires all older entries


def cache_folder(name: str = "") -> Path:
    folder = Path(os.environ.get("KERNDYNO_CACHE_DIR") or platformdirs.user_cache_dir("kerndyno")).absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"Cannot make {folder}: {error.strerror}. Set KERNDYNO_CACHE_DIR to a writable folder.") from None
    return folder


def build_folder(project: Path, *details: object) -> Path:
    """For a project's own build. Whoever makes it puts a link named `project` in it, by which `trim` goes."""
    return cache_folder("builds") / xxhash.xxh3_64_hexdigest(repr((project, details)).encode())


def variant_key(compiler: Compiler, variant: Variant) -> str:
    """All that is known before compiling. The same text in another folder may find other files."""
    unit = variant.unit
    parts = (_LAYOUT, compiler.identity, unit.digest, unit.folder, unit.include_dirs, compiler.translate(variant))
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def compile_cached(compiler: Compiler, variant: Variant) -> Binary:
    if any(call.constants for call in variant.calls):
        raise Unsupported(f"The steps of {variant.unit.name} have constants of their own, so only a trial can run it.")
    compiler.prepare(variant)
    checker, binary = Checker(), read(variant_key(compiler, variant))
    if binary and checker.are_current(binary.dependencies):
        return binary
    return compile_anew(compiler, variant, Inputs(), checker)


def compile_anew(compiler: Compiler, variant: Variant, inputs: Inputs, checker: Checker) -> Binary:
    """It replaces the cache's entry. After a failure, `inputs` holds what that depends on."""
    binary = dataclasses.replace(compiler.compile(variant, inputs), dependencies=checker.dependencies(inputs))
    if not is_current(variant.unit):
        raise Error(f"A header of {variant.unit.name} was edited while it was in use. Run again.")
    _write(cache_folder("binaries") / variant_key(compiler, variant), binary)
    return binary


def trim(limit_bytes: int = LIMIT_BYTES) -> None:
    """Remove the binaries that were used longest ago, down to the limit, and builds and files that were abandoned."""
    with contextlib.suppress(OSError):  # another process is trimming
        for left in cache_folder("tmp").iterdir():
            if time.time() - left.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(left) if left.is_dir() else left.unlink()
        for build in cache_folder("builds").iterdir():
            is_gone = (build / "project").is_symlink() and not (build / "project").exists()
            if is_gone or time.time() - build.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(build)
        entries = [(entry.stat(), entry.path) for entry in os.scandir(cache_folder("binaries"))]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            limit_bytes -= status.st_size
            if limit_bytes < 0:
                Path(path).unlink()


def read(key: str) -> Binary | None:
    """None for a missing or damaged entry, which is then built again. Its dependencies are yet to be checked."""
    path = cache_folder("binaries") / key
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
        os.utime(path)
    except OSError:
        return None
    if checksum != xxhash.xxh3_128_hexdigest(body).encode():
        return None
    notes, _, code = body.partition(b"\n")
    return Binary(code, *json.loads(notes))


def _write(path: Path, binary: Binary) -> None:
    notes = binary.calls, binary.libraries, binary.dependencies, binary.warnings
    body = json.dumps(notes).encode() + b"\n" + binary.code
    draft = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
    try:
        draft.write_bytes(xxhash.xxh3_128_hexdigest(body).encode() + b"\n" + body)
        draft.replace(path)
    except OSError as error:
        raise Error(f"Cannot write to {path.parent}: {error.strerror}. Set KERNDYNO_CACHE_DIR elsewhere.") from None
