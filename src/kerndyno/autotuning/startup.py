"""Replaces Triton's autotuner once a program imports it. Every process of a pinned program loads this."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

TABLE, FROZEN, EVENTS = "KERNDYNO_TABLE", "KERNDYNO_FROZEN", "KERNDYNO_EVENTS"


def is_frozen() -> bool:
    return os.environ.get(FROZEN, "0").lower() not in ("", "0", "false", "no", "off")


@functools.cache
def install() -> None:
    when_imported("triton", lambda: import_module("kerndyno.autotuning.autotuner").replace_tritons())


def when_imported(name: str, action: Callable[[], object]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


class _Watcher:
    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action, self._is_asking = name, action, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """It stays until the module runs, since programs also ask only whether a module exists."""
        if name != self._name or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: ModuleSpec | None = import_module("importlib.util").find_spec(name)
        finally:
            self._is_asking = False
        loader: Any = spec and spec.loader
        if run := getattr(loader, "exec_module", None):

            def run_and_act(module: ModuleType) -> None:
                run(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._action()

            loader.exec_module = run_and_act
        return spec
