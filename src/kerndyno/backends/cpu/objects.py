"""The object files of a kernel with several sources. Each serves all configs that agree on the constants it uses."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache

from kerndyno.backends import host
from kerndyno.backends.dependencies import digest_of
from kerndyno.backends.names import names_of, used_constants, words_in, words_in_file
from kerndyno.backends.protocol import Inputs, Variant

_KEPT = 4096


@dataclass(frozen=True)
class Object:
    """There is no `code` if it failed to compile."""

    code: bytes | None
    log: str
    inputs: Inputs


class Objects:
    """They last only as long as this object, so nothing outside a run can outdate them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slot = lru_cache(_KEPT)(lambda _: list[Future[Object]]())
        self._threads = ThreadPoolExecutor(host.cores(), "kerndyno-object")

    def of(self, variant: Variant, key: Callable[[Variant], str], make: Callable[[Variant], Object]) -> list[Object]:
        """That of the kernel's own source, which holds the calls, and then the others."""

        def start(one: Variant) -> Future[Object]:
            name = key(one)
            with self._lock:
                if not (slot := self._slot(name)):
                    slot.append(self._threads.submit(make, one))
                return slot[0]

        wholes = [variant, *(Variant(unit, variant.constants, ()) for unit in variant.unit.sources)]
        narrowed = [replace(whole, constants=used_constants(whole.constants, _words(whole))) for whole in wholes]
        built = [future.result() for future in [*map(start, narrowed)]]
        return [
            one if _lacks_nothing(one, whole.constants.keys() - narrow.constants.keys()) else start(whole).result()
            for one, whole, narrow in zip(built, wholes, narrowed, strict=True)
        ]


def _lacks_nothing(built: Object, left_out: set[str]) -> bool:
    """Only the compiler knows all the headers. One of the system's may ask for a constant, such as NDEBUG."""
    if not left_out or built.code is None:
        return not left_out
    return not any(left_out & words_in_file(path, digest_of(path)) for path in built.inputs.sources)


def _words(variant: Variant) -> frozenset[str]:
    unit = variant.unit
    return names_of(unit).words | words_in(*unit.options, *(call.entry for call in variant.calls))
