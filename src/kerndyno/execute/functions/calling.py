"""In the worker: loads functions, calls them on the guarded buffers, and takes in the outputs that they return."""

import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from kerndyno.backends import host
from kerndyno.backends.protocol import Backend, Binary, Invoke
from kerndyno.execute.functions import triton
from kerndyno.execute.functions.arrays import as_array, load_framework, poisoned_pools
from kerndyno.execute.functions.late_writes import OutputsAtReturn
from kerndyno.execute.functions.patches import active_mode
from kerndyno.execute.functions.precomputed import precomputed
from kerndyno.execute.functions.returned import by_output, take
from kerndyno.execute.functions.settings import apply_settings
from kerndyno.execute.messages import CompileAhead, FunctionJob, Outcome
from kerndyno.measuring.buffers import POISONS
from kerndyno.measuring.guarded import GuardedBuffers
from kerndyno.spec.callbacks import Callback, describe_exception
from kerndyno.spec.errors import CompileError, DeviceFault, Error, InvalidLaunch, Unsupported
from kerndyno.spec.lazy import unfinished

# Ninja's commands and the chains of includes, which would fill a message before the compiler's errors came.
_BUILD_NOISE = re.compile(r".* -DTORCH_EXTENSION_NAME=|\[\d+/\d+\] |FAILED:|ninja:|(In file included| +) from /")

Unpacked = tuple[Callback, Callback | None]


class FunctionHost:
    """At most one function is bound, from `bind` to `release`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._loaded: dict[bytes, Unpacked] = {}  # never unloaded: they hold what their frameworks compiled
        self._bound: BoundFunction | None = None
        self._config: object = None
        self._cleared: set[object] = set()  # the configs whose `setup` is known to leave the work to the function

    def bind(self, binary: Binary, job: FunctionJob, guarded: GuardedBuffers) -> Invoke:
        if binary.code not in self._loaded:
            self._loaded[binary.code] = _unpack(binary)
        self._bound = BoundFunction(self._loaded[binary.code], job, self._backend, guarded)
        self._config = binary.code, repr(job.values)
        return self._bound.invoke

    def release(self) -> None:
        self._bound = None

    @property
    def is_set_up_for_inputs(self) -> bool:
        """Whether its `setup` has seen an input, and so may hold what belongs to that input's values."""
        return not self._bound or self._bound.setup_saw_inputs

    def watch_next_call(self) -> None:
        """For `late_writes`. It adds to the time of that call."""
        if self._bound:
            self._bound.is_watched = True

    def late_writes(self, patiently: bool) -> str | None:
        """After `collect`. Says so if the outputs of a watched call have changed since it returned."""
        if not self._bound or not (watched := self._bound.at_return):
            return None
        self._bound.at_return = None
        with theirs():
            return watched.complaint(patiently)

    def poisoned_memory(self) -> AbstractContextManager[object]:
        """Inside it, what the bound function allocates holds no earlier answer."""
        if not self._bound:
            return nullcontext()
        return host.poisoned_heap() if self._backend.info.is_host else poisoned_pools()

    def collect(self) -> str | None:
        """Take in what the bound function returned. Gives what is wrong with it, if anything."""
        if not self._bound:
            return None
        complaint = self._bound.collect()
        if not complaint and self._config not in self._cleared and not (complaint := self._bound.precomputed()):
            self._cleared.add(self._config)
        return complaint

    def operators_in(self, run: Callable[[], object]) -> dict[str, float]:
        """The time that the bound function spends in each of PyTorch's operators, of those that it calls itself."""
        if not self._bound or not (torch := sys.modules.get("torch")):
            return {}
        with torch.autograd.profiler_legacy.profile() as profile:  # the newer one takes a second to start
            run()
        found: dict[str, float] = {}
        for event in (event for event in profile.function_events if not event.cpu_parent):
            found[event.name] = found.get(event.name, 0) + event.cpu_time_total / 1e6
        return found

    def compile_ahead(self, request: CompileAhead, guarded: GuardedBuffers) -> None:
        unpacked = _unpack(request.binary)  # a copy of its own, which may remember what it likes
        if triton.compiles_in_threads():

            def call(job: FunctionJob) -> None:
                BoundFunction(unpacked, job, self._backend, guarded).invoke.call()

            triton.compile_ahead(partial(call, job) for job in request.calls)
            self._backend.finish()
            self._backend.apply(guarded.restore_inputs())

    def after_failure(self, outcome: Outcome, guarded: GuardedBuffers) -> Outcome:
        """A function may have done anything before it raised, and for a cause that is gone next time."""
        try:
            self._backend.finish()
            fault = guarded.verify()
        except DeviceFault:
            return replace(outcome, needs_restart=True)
        cacheable = outcome.status in ("invalid", "compile_error")
        return replace(outcome, needs_restart=bool(fault and fault.strayed), cacheable=cacheable)


class Raised(Error):
    """The function raised an exception."""


class WrongResult(Error):
    """Raised by a function that wraps another, where what that has returned cannot be its outputs."""


def _unpack(binary: Binary) -> Unpacked:
    try:
        fn, setup, settings, _ = pickle.loads(binary.code)
        apply_settings(settings)
    except Exception as error:
        raise Error(
            f"A function could not be loaded in the worker process: {describe_exception(error)}\n"
            "Make what it needs in setup=, or in a module that it imports."
        ) from None
    return fn, setup


def _bound(callback: Callback, scope: Mapping[str, Any], job: FunctionJob) -> Callable[[], Any]:
    function, given = callback.function, callback.arguments(scope, job.values)

    def call() -> Any:
        try:
            return function(**given)
        except (Exception, SystemExit) as error:
            raise _as_ours(error) from None

    return call


class BoundFunction:
    """`setup` has run, and `invoke` makes one call."""

    def __init__(self, unpacked: Unpacked, job: FunctionJob, backend: Backend, guarded: GuardedBuffers) -> None:
        (fn, setup), self._framework = unpacked, load_framework(job.arrays, backend)
        self._guarded, self._backend, self._returned = guarded, backend, None
        self._arrays = {
            name: as_array(self._framework, backend, buffer.data, buffer.plan)
            for name, buffer in guarded.buffers.items()
        }
        # PyTorch and Triton take Python's numbers, and CuPy's kernels need NumPy's widths.
        scalars = {name: value.item() if job.arrays == "torch" else value for name, value in job.scalars.items()}
        scope = {**scalars, **self._arrays, **job.values, "device": backend.info}
        self._added: Mapping[str, Any] = {}
        self.setup_saw_inputs = bool(setup and self._with_role("in", "inout").keys() & setup.names)
        self._outputs, self.is_watched = self._with_role("out", "inout"), False
        self.at_return: OutputsAtReturn | None = None
        if setup:
            backend.apply(guarded.poison(POISONS[0]))  # it must not find the last kernel's answer either
            added = _bound(setup, scope, job)()
            if not isinstance(added, Mapping | None):
                raise Error(f"{setup.role} must return a dict of further names for the function, or nothing.")
            self._added = added or {}
        self._call = _bound(fn, {**scope, **self._added}, job)
        self.invoke = Invoke(self._run, self._forget)

    def _run(self) -> None:
        self._returned = self._call()
        if self.is_watched:
            self.is_watched = False
            given = self._outputs | by_output(self._returned, list(self._outputs))
            with theirs():
                self.at_return = OutputsAtReturn(given.values(), self._backend)

    def _forget(self) -> None:
        self._returned = self.at_return = None

    def collect(self) -> str | None:
        """Copy what the last call returned into the outputs. Gives what is wrong with it, if anything."""
        outputs, inputs = list(self._with_role("out", "inout")), list(self._with_role("in"))
        returned: Any = self._returned
        self._returned = None
        if complaint := unfinished(returned) or active_mode():
            return complaint
        returned = by_output(returned, outputs)
        with theirs():
            for name, value in returned.items():
                if name not in outputs:
                    return f"It returned {name!r}, which is no output. The outputs are: {', '.join(outputs)}."
                if complaint := take(name, value, self._arrays, inputs):
                    return complaint
            self._backend.finish()
        return None

    def precomputed(self) -> str | None:
        """After `collect`. Says so if `setup` did the work."""

        def call_again() -> None:
            self.at_return = None  # what it returned may be written again
            self._backend.finish()
            self._backend.apply(self._guarded.restore())
            self._backend.finish()
            self._run()
            self._backend.finish()
            self.collect()

        with theirs():
            complaint = precomputed(self._added, self._with_role("in"), self._with_role("out", "inout"), call_again)
            self._backend.finish()
        return complaint

    def _with_role(self, *roles: str) -> dict[str, Any]:
        return {name: array for name, array in self._arrays.items() if self._guarded.buffers[name].plan.role in roles}


@contextmanager
def theirs() -> Iterator[None]:
    """A framework may report a kernel's fault only at its next call."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise _as_ours(error) from None


def _as_ours(error: BaseException) -> Error:
    """By the names of the classes, so that no framework has to be imported."""
    if isinstance(error, WrongResult):
        return error
    if str(error).startswith("Error building extension"):  # PyTorch's is a plain RuntimeError
        lines = (line for line in str(error).splitlines() if not _BUILD_NOISE.match(line))
        return CompileError("\n".join(["Its extension did not build.", *lines]))
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "OutOfResources" in kinds:
        return InvalidLaunch(f"It is past a limit of the device: {error}")
    if kinds & {"CompilationError", "PTXASError", "CompileException"} or triton.is_from_the_compiler(error):
        cause = f"\n{error.__cause__}" if error.__cause__ and "triton" in sys.modules else ""
        return CompileError(f"error: {error}{cause}")
    if isinstance(error, NotImplementedError):
        return Unsupported(f"It raised {describe_exception(error)}")
    return Raised(f"It raised {describe_exception(error)}")
