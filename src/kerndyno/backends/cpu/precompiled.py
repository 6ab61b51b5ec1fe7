"""Precompiles a source's leading system includes. With <immintrin.h>, parsing them is most of gcc's time."""

import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.macros import system_includes
from kerndyno.backends.protocol import Unit, Variant

# Vector intrinsics, and the C++ library's headers, which have no suffix.
_HEAVY = re.compile(r"intrin\.h|arm_neon\.h|include\s*<\w+>")


class PrecompiledHeaders:
    """They take tens of megabytes, so they last only as long as this object."""

    def __init__(self, precompile: Callable[[Unit, Path], bool]) -> None:
        self._precompile = precompile
        self._lock = threading.Lock()
        self._flags: dict[object, list[str] | None] = {}

    def flags(self, variant: Variant) -> list[str]:
        """What lets this variant use one. The first variant of a source goes without: it may be the only one."""
        unit, head = variant.unit, system_includes(variant)
        if not _HEAVY.search(head):
            return []
        key = head, unit.language, unit.options, unit.include_dirs
        with self._lock:
            if key not in self._flags:
                self._flags[key] = None
            elif self._flags[key] is None:
                header = Path(tempfile.mkdtemp(dir=cache_folder("tmp"))) / "system.h"
                weakref.finalize(self, shutil.rmtree, header.parent, ignore_errors=True)
                header.write_text(head, encoding="utf-8", errors="surrogateescape")
                # The source's own includes then find their guards already set.
                self._flags[key] = ["-include", str(header)] if self._precompile(unit, header) else []
            return self._flags[key] or []
