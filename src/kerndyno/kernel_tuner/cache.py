"""Kernel Tuner's cache file. Either tool can go on with the other's."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.kernel_tuner.errors import BadArgument
from kerndyno.kernel_tuner.expressions import Config
from kerndyno.kernel_tuner.json_files import as_json, contents_of
from kerndyno.kernel_tuner.util import ErrorConfig, Result

# Kernel Tuner reopens a cache by cutting off exactly this.
_END = "}\n}"
_ERRORS = {kind.__name__: kind for kind in ErrorConfig.__subclasses__()} | {"ErrorConfig": ErrorConfig}


class Cache:
    """The file is whole JSON after every entry, and is not touched until there is a new one.

    `header` says what is being tuned. A `device_name` of None takes the file's.
    """

    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        self.path, self._wanted = path, json.loads(as_json(header))
        document = self._load()
        self.header, self.entries = document, document.pop("cache")
        self._left_as: tuple[int, ...] | None = None

    def __contains__(self, config: Config) -> bool:
        return _key(config) in self.entries

    def __getitem__(self, config: Config) -> Result:
        """Older caches name a failure in place of the time."""
        entry = self.entries[_key(config)]
        result = {**config, **{name: value for name, value in entry.items() if name not in config}}
        named = [_ERRORS[value] for value in entry.values() if isinstance(value, str) and value in _ERRORS]
        if named or "__error__" in entry:
            result["__error__"] = (named or [ErrorConfig])[0]()
        elif not isinstance(entry.get("time"), int | float):
            raise BadArgument(f"The entry {_key(config)!r} of the cache {self.path} has no time. Delete that entry.")
        return result

    def add(self, config: Config, result: Result) -> None:
        with _locked(self.path.resolve().parent):
            if self._left_as and self._left_as == self._state():
                self._append(f",\n{_line(_key(config), result)}{_END}".encode())
            else:  # at first, and whenever another run has written to it
                document = self._load()
                entries = {**document.pop("cache"), _key(config): result}
                lines = [*(_line(*pair) for pair in document.items()), '"cache": {']
                body = ",\n".join(_line(*pair) for pair in entries.items())
                kd.OutputFile(self.path).write("{\n" + ",\n".join(lines) + "\n" + body + _END)
            self._left_as = self._state()

    def _state(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def _append(self, data: bytes) -> None:
        try:
            with self.path.open("r+b", buffering=0) as file:
                end = file.seek(-len(_END), os.SEEK_END)
                if file.write(data) != len(data):
                    file.truncate(file.seek(end))
                    file.write(_END.encode())
                    raise OSError(None, "there is no room")
        except OSError as error:
            raise kd.Error(f"Cannot add to the cache {self.path}: {error.strerror}. Its entries are kept.") from None

    def _load(self) -> dict[str, Any]:
        if not (data := contents_of(self.path)):
            return {**self._wanted, "cache": {}}
        document = _parsed(data)
        entries = document.get("cache") if isinstance(document, dict) and "tune_params_keys" in document else None
        if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
            raise BadArgument(
                f"{self.path} is no Kernel Tuner cache, or is damaged, so it was left alone. Give cache= another name."
            )
        for key, what in (
            ("device_name", "device"),
            ("kernel_name", "kernel"),
            ("problem_size", "problem_size"),
            ("tune_params_keys", "tunable parameters, or their order"),
        ):
            wanted = self._wanted[key]
            if wanted not in (None, "callable") and _flat(document.get(key, wanted)) != _flat(wanted):
                raise BadArgument(
                    f"Cannot load cache which contains results for different {what}: {self.path} has "
                    f"{document[key]!r}, and this call has {wanted!r}. Give cache= another name."
                )
        return dict(document)


def _key(config: Mapping[str, Any]) -> str:
    return ",".join(map(str, config.values()))


def _line(key: str, value: Any) -> str:
    return as_json({key: value})[1:-1]


def _flat(value: Any) -> list[Any]:
    return list(np.array(value, object).flat)


def _parsed(data: bytes) -> Any:
    """A run of Kernel Tuner leaves off the last two braces until it ends, and may be killed within its last line."""
    whole_lines = b"" if data.endswith(b"\n}") else data.rpartition(b"\n")[0].rstrip()
    for text in (data, *(part.removesuffix(b",") + b"}}" for part in (data, whole_lines))):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder, since the file may be replaced. Where it cannot be locked, only one run should use the cache."""
    descriptor = None
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)
