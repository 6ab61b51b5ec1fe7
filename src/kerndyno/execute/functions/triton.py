"""What differs between Triton's versions, from 3.2 on; and having it compile for many configs at once."""

import contextlib
import functools
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from kerndyno.backends import host
from kerndyno.spec.errors import Error


def allocator() -> Any:
    """What `triton.set_allocator` was given, if anything. Before 3.5 it is held bare, and 3.2 has none."""
    held = getattr(sys.modules.get("triton.runtime._allocation"), "_allocator", None)
    given = held.get() if isinstance(held, ContextVar) else held
    if str(getattr(given, "__module__", "")).startswith("torch._inductor"):
        return _allocate  # each launch under `torch.compile` sets one like it, which holds the compiled kernel
    return None if type(given).__name__ == "NullAllocator" else given


def _allocate(size: int, alignment: int, stream: int | None) -> Any:
    return (torch := import_module("torch")).empty(size, dtype=torch.int8, device="cuda")


def is_from_the_compiler(error: BaseException) -> bool:
    """A failed pass has no class of its own, and in 3.2 a failure of ptxas has none either."""
    frames = traceback.walk_tb(error.__traceback__)
    places = {(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in frames}
    return type(error) is RuntimeError and ("triton.compiler.compiler", "compile") in places


def compiles_in_threads() -> bool:
    """Whether the function has brought Triton along, in version 3.5 or later."""
    return hasattr(sys.modules.get("triton"), "AsyncCompileMode")


@functools.cache
def hashing() -> threading.Thread:
    """Before its first compile Triton hashes itself. That is slow, and lets other threads run."""

    def work() -> None:
        for home in ("triton.runtime.cache", "triton.compiler.compiler"):
            with contextlib.suppress(Exception):
                import_module(home).triton_key()

    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread


def start_up(pool: Executor) -> None:
    """It also builds a helper, which is as slow."""
    pool.submit(hashing().join)
    pool.submit(lambda: import_module("triton.backends.nvidia.driver").CudaUtils())


def compile_ahead(calls: Iterable[Callable[[], object]]) -> None:
    """Make each call with its Triton launches turned into compiles. What fails here fails again in its own trial."""
    from unittest import mock  # slow to import, and every worker loads this module

    triton = sys.modules["triton"]
    launch, started = triton.JITFunction.run, []
    lenient = (
        {"ignore_errors": True} if "ignore_errors" in inspect.signature(triton.AsyncCompileMode).parameters else {}
    )

    def compile_only(kernel: Any, *args: Any, **options: Any) -> Any:
        started.append(launch(kernel, *args, **{**options, "warmup": True}))
        return started[-1]

    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        # An autotuner inside the function would time launches that were never made, and remember the winner.
        mock.patch.object(triton.runtime.Autotuner, "run", side_effect=Error),
        ThreadPoolExecutor(host.cores()) as pool,
        triton.AsyncCompileMode(pool, **lenient) as mode,
    ):
        for call in calls:
            with contextlib.suppress(Error):
                call()
        # While the rest compile: a kernel's launcher is built on first use, and serves them all.
        with contextlib.suppress(Exception):
            _ = started[0].result().run
        if not lenient:  # 3.5 would raise the first failure as it leaves, and then stay in this mode for good
            for kernel in mode.future_kernels.values():
                with contextlib.suppress(Exception):
                    kernel.result()
            mode.raw_futures.clear()
