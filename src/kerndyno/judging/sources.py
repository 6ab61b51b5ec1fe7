"""Python files as values. They are read before any answer runs, and can be run on a machine that lacks them."""

import importlib.util
import linecache
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import xxhash

from kerndyno.spec.errors import Error


@dataclass(frozen=True)
class Source:
    path: Path
    content: bytes

    def __repr__(self) -> str:
        """Part of a stored verdict's key."""
        return f"Source({self.path!r}, {xxhash.xxh3_128_hexdigest(self.content)})"

    @classmethod
    def read(cls, path: Path) -> "Source":
        try:
            return cls(path.absolute(), path.read_bytes())
        except OSError as error:
            raise Error(f"Cannot read {path}: {error.strerror}. Check its path.") from None

    def run(self, name: str, given: Mapping[str, Any] | None = None) -> types.ModuleType:
        """As the module `name`, which starts with the names in `given`."""
        module = sys.modules[name] = types.ModuleType(name)
        vars(module).update({key: value for key, value in (given or {}).items() if not key.startswith("__")})
        self.exec_module(module)
        return module

    def create_module(self, spec: ModuleSpec) -> None:
        """With `exec_module`, this makes it a loader."""

    def exec_module(self, module: types.ModuleType) -> None:
        file = module.__file__ = str(self.path)
        code = compile(self.content, file, "exec", dont_inherit=True)
        lines = importlib.util.decode_source(self.content).splitlines(keepends=True)
        linecache.cache[file] = (len(self.content), None, lines, file)  # Triton reads a kernel's source
        exec(code, vars(module))


class Modules:
    """Finds sources by the names under which they import each other."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self._sources[name]) if name in self._sources else None  # type: ignore[arg-type]

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Every task has a `utils` of its own, and so may the user's program."""
        hidden = {name: sys.modules.pop(name) for name in self._sources if name in sys.modules}
        self.install()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in self._sources:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)
