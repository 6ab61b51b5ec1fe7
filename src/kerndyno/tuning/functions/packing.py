"""Sends a function to the worker. What the worker cannot import, such as a problem file or a notebook, goes whole."""

import functools
import io
import linecache
import marshal
import sys
import types
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.machinery import PathFinder
from typing import Any

import cloudpickle

from kerndyno.spec.errors import Error
from kerndyno.tuning.fingerprint import is_users

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline", "launch_metadata")
_LRU_CACHE = type(functools.cache(print))
# In the worker. Every copy of a function shares its Triton kernels, and so what they have compiled.
_rebuilt: dict[str, Any] = {}


def pack(value: object, name: str, advice: str) -> bytes:
    """`name` and `advice` are for the message if it cannot be done."""
    file = io.BytesIO()
    with ExitStack() as stack:
        for key, module in list(sys.modules.items()):
            if key != "__main__" and _is_out_of_reach(key) and key not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(file).dump(value)
        except Exception as error:
            raise Error(f"{name} cannot be sent to the worker process: {error}. {advice}") from None
    return file.getvalue()


def _is_out_of_reach(name: str) -> bool:
    attributes = getattr(sys.modules.get(name), "__dict__", {})
    if attributes.get("__name__") != name or not is_users(attributes.get("__file__")):
        return False
    return PathFinder.find_spec(name.partition(".")[0]) is None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """These wrappers hold locks and caches, so they are made anew from what they wrap."""
        if type(value) is types.CodeType:  # cloudpickle would drop its file's name, which errors should give
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is functools.cached_property:
            return _cached_property, (value.func, value.attrname)
        if type(value) is _LRU_CACHE and (
            value.__module__ == "__main__" or "<" in value.__qualname__ or _is_out_of_reach(value.__module__)
        ):
            return _lru_cached, (value.__wrapped__, value.cache_parameters())
        jit = sys.modules.get("triton.runtime.jit")
        if not jit or not isinstance(value, getattr(jit, "JITCallable", jit.JITFunction)):
            return super().reducer_override(value)
        fn, home = value.fn, value.fn.__module__
        if (
            home != "__main__"
            and not _is_out_of_reach(home)
            and getattr(sys.modules.get(home), fn.__name__, None) is value
        ):
            return getattr, (sys.modules[home], fn.__name__)
        options = {name: getattr(value, name) for name in _JIT_OPTIONS if hasattr(value, name)}
        return _rebuild, (uuid.uuid4().hex, type(value), fn, options, linecache.getlines(fn.__code__.co_filename))


def _cached_property(fn: Any, name: str) -> Any:
    made = functools.cached_property(fn)
    made.attrname = name
    return made


def _lru_cached(fn: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(fn)


def _rebuild(token: str, kind: type, fn: Any, options: dict[str, Any], lines: Sequence[str]) -> Any:
    if token not in _rebuilt:
        file = fn.__code__.co_filename
        linecache.cache[file] = (len(lines), None, list(lines), file)
        _rebuilt[token] = kind(fn, **options)
    return _rebuilt[token]
