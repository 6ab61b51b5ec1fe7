"""Sends a function to the worker. What the worker cannot import, such as a problem file or a notebook, goes whole.

What a problem file made and pickle cannot send, the worker makes anew by running that file.
"""

import functools
import io
import linecache
import marshal
import pickle
import sys
import types
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from kerndyno.execute.functions.tracing import hooks
from kerndyno.spec.errors import Error
from kerndyno.spec.frameworks import framework_of
from kerndyno.spec.function import Function
from kerndyno.spec.problem import Problem
from kerndyno.storage.natives import extension_of
from kerndyno.storage.ownership import is_users

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline", "launch_metadata")
_LONGEST_NAME_BYTES = 1024
_LRU_CACHE = type(functools.cache(print))
# In the worker. Every copy of a function shares its Triton kernels, and so what they have compiled.
_rebuilt: dict[str, Any] = {}


class _Origin(NamedTuple):
    """A global of a module; or, with `kernel`, the `part` of that function of a global problem."""

    file: str
    module: str
    name: str
    kernel: str | None = None
    part: str = "fn"

    def find(self) -> Any:
        found = getattr(_run(self.file, self.module), self.name)
        if self.kernel is None:
            return found
        return getattr(next(kernel for kernel in found.kernels if kernel.name == self.kernel), self.part).function


def _origins_in(module: types.ModuleType) -> dict[int, _Origin]:
    """By the id of each object."""
    origins, here = dict[int, _Origin](), functools.partial(_Origin, str(module.__file__), module.__name__)
    for name, member in vars(module).items():
        for kernel in member.kernels if isinstance(member, Problem) else ():
            if isinstance(kernel, Function):
                parts = {"fn": kernel.fn, "setup": kernel.setup}
                origins |= {id(one.function): here(name, kernel.name, part) for part, one in parts.items() if one}
    return origins | {id(member): here(name) for name, member in vars(module).items()}


@functools.cache
def _run(file: str, name: str) -> types.ModuleType:
    hooks.note(hooks.Letter.RERUN, file)
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = file
    exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    return module


def pack(value: object, name: str, advice: str) -> bytes:
    """`name` and `advice` are for the message if it cannot be done."""
    modules = {key: module for key, module in list(sys.modules.items()) if key != "__main__"}
    # PyTorch alone has thousands of modules, so installed packages are ruled out first.
    lost = {top for top in {key.partition(".")[0] for key in modules} if not _is_installed(top)}
    unreachable = [module for key, module in modules.items() if key.partition(".")[0] in lost and _is_out_of_reach(key)]
    with by_value(unreachable) as sent:
        origins = {key: origin for module in sent for key, origin in _origins_in(module).items()}
        try:
            _FunctionPickler(file := io.BytesIO(), origins, {}).dump(value)
        except Exception as error:
            raise Error(f"{name} cannot be sent to the worker process: {error}. {advice}") from None
    return file.getvalue()


@contextmanager
def by_value(modules: Iterable[types.ModuleType]) -> Iterator[list[types.ModuleType]]:
    """Meanwhile, those that are Python source go whole. It gives them."""
    sources = [module for module in modules if str(getattr(module, "__file__", "")).endswith(".py")]
    with ExitStack() as stack:
        for module in sources:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield sources


def operators_beside(function: object) -> list[object]:
    """PyTorch's, where the function's own file defines them. It may call them by name, so they must go with it."""
    members = getattr(function, "__globals__", {})
    if (home := members.get("__name__", "__main__")) == "__main__" or not _is_out_of_reach(home):
        return []
    return [one for one in members.values() if type(one).__module__ in ("torch.library", "torch._library.custom_ops")]


def _is_installed(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return bool(file) and not is_users(file)


def _is_out_of_reach(name: str) -> bool:
    attributes = getattr(sys.modules.get(name), "__dict__", {})
    if attributes.get("__name__") != name or not is_users(attributes.get("__file__")):
        return False
    return PathFinder.find_spec(name.partition(".")[0]) is None


class _ShortWrites(io.BytesIO):
    """Keeps no large arrays."""

    def write(self, data: Any) -> int:
        return super().write(data if memoryview(data).nbytes < _LONGEST_NAME_BYTES else b"")


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, origins: dict[int, _Origin], sendable: dict[int, bool]) -> None:
        super().__init__(file)
        self._origins, self._sendable = origins, sendable

    def reducer_override(self, value: Any) -> Any:
        if extension := extension_of(value):
            return extension.load, () if isinstance(value, types.ModuleType) else (value.__name__,)
        name = getattr(value, "__name__", "") if isinstance(value, types.ModuleType) else ""
        if type(value) is not types.ModuleType and name and sys.modules.get(name) is value:
            return import_module, (name,)  # cloudpickle refuses a subclass, such as torch.backends
        if id(value) in self._origins and not self._can_be_sent(value):
            return self._origins[id(value)].find, ()
        return self._reduce_wrapper(value)

    def _can_be_sent(self, value: Any) -> bool:
        """Not a loaded library, a lock or a compiled object; nor one that is pickled as a name in its module."""
        if isinstance(value, types.ModuleType) or framework_of(value):
            return True
        if id(value) not in self._sendable:
            self._sendable[id(value)] = True  # meanwhile
            try:
                _FunctionPickler(trial := _ShortWrites(), self._origins, self._sendable).dump(value)
                self._sendable[id(value)] = not _is_only_a_name(trial.getvalue(), self._origins[id(value)].module)
            except Exception:
                self._sendable[id(value)] = False
        return self._sendable[id(value)]

    def _reduce_wrapper(self, value: Any) -> Any:
        """These hold locks and caches, so they are made anew from what they wrap."""
        if type(value) is types.CodeType:  # cloudpickle would drop its file's name, which errors should give
            return _code, (marshal.dumps(value),)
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


def _is_only_a_name(pickled: bytes, module: str) -> bool:
    return module.encode() in pickled and pickled.endswith(pickle.STACK_GLOBAL + pickle.MEMOIZE + pickle.STOP)


def _code(marshalled: bytes) -> types.CodeType:
    code: types.CodeType = marshal.loads(marshalled)
    hooks.note(hooks.Letter.FINGERPRINTED, code.co_filename)  # Triton and Numba look at the whole file
    return code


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
