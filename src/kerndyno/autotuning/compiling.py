"""Compiles a call's configs in parallel, in forks of this process.

A fork has the kernel and all that it refers to without any pickling, holds no lock of the interpreter's against the
others, and takes only itself down if the compiler crashes. It never touches the GPU. Its results go to Triton's cache.
"""

import contextlib
import gc
import os
import re
import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from typing import Any

import triton
import xxhash

from kerndyno.autotuning.call import Call
from kerndyno.autotuning.configs import Configs
from kerndyno.autotuning.messages import Compiled
from kerndyno.backends import host
from kerndyno.execute.functions.triton import hashing
from kerndyno.execute.messages import Outcome
from kerndyno.spec.values import Config

_LIMIT_S = 600.0
# As Triton's own language spells them. TF32 rounds as float16 does.
_NARROW = {"float16": r"(?<!b)f16\b|tf32\b", "bfloat16": r"bf16\b|f8E\d"}
_forking = threading.Lock()


class CompilePool:
    def __init__(self, call: Call, configs: Configs) -> None:
        self._call, self._configs = call, configs
        self._threads = ThreadPoolExecutor(host.cores(), "kerndyno-compile")
        self._forks: dict[int, _Fork] = {}  # by thread
        self._is_closed = False
        driver = triton.runtime.driver.active
        self._device, self._target = driver.get_current_device(), driver.get_current_target()
        # Every fork would do this work again.
        _ = call.jitted.cache_key
        hashing().join()

    def submit(self, settings: Config) -> Future[Compiled | Outcome]:
        return self._threads.submit(self._in_a_fork, settings)

    def close(self) -> None:
        with _forking:
            self._is_closed = True
            for fork in self._forks.values():
                fork.kill()
        self._threads.shutdown(cancel_futures=True)
        for fork in self._forks.values():
            fork.end()

    def _in_a_fork(self, settings: Config) -> Compiled | Outcome:
        with _forking:
            if self._is_closed:
                return Outcome("compile_error", "The tuning has ended.", cacheable=False)
            if (thread := threading.get_ident()) not in self._forks:
                self._forks[thread] = _Fork(self._without_the_gpu)
            fork = self._forks[thread]
        try:
            built: Compiled | Outcome | None = fork.ask(settings)
        except (EOFError, OSError):
            with _forking:
                self._forks.pop(thread).end()
            return Outcome("compile_error", "error: Triton's compiler crashed, or did not finish.", cacheable=False)
        return built or self._compile(self._call.resolve(self._configs.find(settings)).values)

    def _without_the_gpu(self, settings: Config) -> Compiled | Outcome | None:
        """None if a heuristic needs the GPU."""
        driver = triton.runtime.driver.active
        driver = getattr(driver, "_obj", driver)  # before 3.5, it is behind a proxy
        driver.get_current_device, driver.get_current_target = lambda: self._device, lambda: self._target
        driver.get_current_stream = lambda _: 0
        try:
            values = self._call.resolve(self._configs.find(settings)).values
        except Exception:
            return None
        return self._compile(values)

    def _compile(self, values: dict[str, Any]) -> Compiled | Outcome:
        try:
            kernel = self._call.jitted.run(**values, grid=None, warmup=True)
        except Exception as error:
            cause = f"\n{error.__cause__}" if error.__cause__ else ""
            return Outcome("compile_error", f"error: {error}{cause}", cacheable=not isinstance(error, OSError))
        source, text = kernel.src, kernel.asm.get("ttir", "")
        cache = triton.runtime.cache.get_cache_manager(kernel.hash)
        return Compiled(
            kernel.hash,
            getattr(kernel, "metadata_group", None) or cache.get_group(f"{source.name[:150]}.json"),
            {name: _plain(kind) for name, kind in source.signature.items()},
            tuple(source.constants),
            tuple(name for name, pattern in _NARROW.items() if re.search(pattern, text)),
            xxhash.xxh3_128_hexdigest(kernel.kernel + repr(kernel.packed_metadata).encode()),
        )


def _plain(kind: Any) -> Any:
    """The class of a named tuple is the user's."""
    return tuple(map(_plain, kind)) if isinstance(kind, tuple) else kind


class _Fork:
    def __init__(self, answer: Callable[[Any], object]) -> None:
        self._connection, theirs = Pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # that there are other threads
            self._pid = os.fork()
        if not self._pid:
            try:
                _serve(theirs, answer)
            finally:
                os._exit(0)
        theirs.close()

    def ask(self, question: object) -> Any:
        self._connection.send(question)
        if not self._connection.poll(_LIMIT_S):
            raise TimeoutError
        return self._connection.recv()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)

    def end(self) -> None:
        self.kill()
        with contextlib.suppress(ChildProcessError):  # the program may reap its children itself
            os.waitpid(self._pid, 0)
        self._connection.close()


def _serve(connection: Connection, answer: Callable[[Any], object]) -> None:
    """It keeps none of the program's files or handlers. The files' numbers stay taken, as objects still hold them."""
    gc.freeze()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - {connection.fileno(), nothing}:  # noqa: PTH208
        os.dup2(nothing, descriptor)
    while True:
        connection.send(answer(connection.recv()))
