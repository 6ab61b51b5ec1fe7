"""One package per API, behind the protocol in `protocol.py`. Each is imported when it is first needed."""

import functools
from collections.abc import Iterable
from importlib import import_module
from typing import cast

from kerndyno.backends.protocol import Api, DeviceInfo, Unavailable
from kerndyno.spec.errors import Error, suggest

# In order of preference. A software device comes after them all.
LANGUAGES = {"cuda": ("cuda",), "metal": ("metal",), "wgpu": ("wgsl",), "opencl": ("opencl",), "cpu": ("c", "cpp")}
NAMES = tuple(LANGUAGES)
# Why each back end that has been asked has no device.
MISSING: dict[str, str] = {}
ASKED: set[str] = set()


def api(name: str) -> Api:
    return cast(Api, import_module(f"kerndyno.backends.{name}"))


@functools.cache
def _discover(name: str) -> list[DeviceInfo]:
    ASKED.add(name)
    try:
        return api(name).discover()
    except Unavailable as reason:
        MISSING[name] = str(reason)
        raise


def survey(names: Iterable[str] = NAMES) -> tuple[list[DeviceInfo], dict[str, str]]:
    """Every device, best first, and for each back end with none, the reason."""
    found, missing = [], {}
    for name in names:
        try:
            found += _discover(name)
        except Unavailable as reason:
            missing[name] = str(reason)
    return sorted(found, key=lambda info: info.is_software), missing


def best(names: Iterable[str] = NAMES) -> DeviceInfo | None:
    """The best real device of these back ends. Those after it are not loaded."""
    return next((info for name in names for info in survey([name])[0] if not info.is_software), None)


def find_all(name: str) -> list[DeviceInfo]:
    """As `find`, but `cuda:all` is every device of that back end: the real ones, if it has any."""
    backend, _, index = str(name).strip().lower().partition(":")
    if index != "all":
        return [find(name)]
    found = _discover(find(backend).backend)
    return [info for info in found if not info.is_software] or found


def find(name: str | None) -> DeviceInfo:
    """The device called `cpu`, `cuda` or `cuda:1`; for None, the best one."""
    if name is None:
        if info := best():
            return info
        reasons = "\n".join(f"{backend}: {why}" for backend, why in survey()[1].items())
        raise Error(f"There is no real device to run on.\n{reasons}")
    backend, colon, index = str(name).strip().lower().partition(":")
    if backend == "gpu":
        apis = ", ".join(other for other in NAMES if other != "cpu")
        raise Error(
            f"There is no device called {name!r}. Name a GPU by its API: {apis}. `kerndyno devices` lists them."
        )
    if backend not in NAMES:
        raise Error(f"There is no device called {name!r}. {suggest(backend, NAMES)}")
    try:
        found = _discover(backend)
    except Unavailable as reason:
        raise Unavailable(f"The device {name!r} cannot be used. {reason}") from reason
    for info in found:
        if not colon or index == str(info.index):
            return info
    raise Error(f"There is no device {name!r}. Choose one of: {', '.join(info.id for info in found)}.")
