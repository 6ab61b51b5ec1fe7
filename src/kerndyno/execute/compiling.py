"""Compiles configs in parallel, ahead of the measuring."""

import functools
import re
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from weakref import WeakKeyDictionary

from kerndyno.backends import cache, host, locks, steps
from kerndyno.backends.manifests import Checker
from kerndyno.backends.protocol import Binary, Compiler, Inputs, Variant
from kerndyno.execute.evaluator import Builds
from kerndyno.execute.messages import Outcome, TrialSpec
from kerndyno.spec.errors import CompileError, InvalidLaunch, Unsupported
from kerndyno.storage.store import Store
from kerndyno.storage.temporary import DiskDict

# Causes that lie outside the source, and may be gone next time: a missing header or library, a full disk, a kill.
_PASSING = re.compile(r"No such file|not open|not found|cannot find|No space|Killed|signal|did not finish")
_KEPT, _MOST_WARNINGS = 32, 12


class CompilePool:
    """Threads are enough: the system's compiler, nvcc and NVRTC each run in a process of their own.

    With a fresh store, it takes from the cache only what it has put there.
    """

    def __init__(self, compiler: Compiler, shares_cores: bool, store: Store) -> None:
        self.compiler, self._shares_cores, self._fresh = compiler, shares_cores, store.fresh
        self.checker = Checker()
        self._built = DiskDict[dict[str, str]](store.temporary)  # the dependencies of each
        self._threads = ThreadPoolExecutor(host.cores(), "kerndyno-compile")
        self._failures = DiskDict[Outcome](store.temporary, Outcome)
        self._under_way: dict[str, threading.Lock] = {}
        self._begun = WeakKeyDictionary[TrialSpec, Future[Binary | Outcome]]()
        self._warnings: dict[str, str] = {}
        self.rebuild = functools.lru_cache(_KEPT)(self.build)  # for finalists, which run many times

    def notes(self) -> list[str]:
        """The compiler's warnings about all that this run has built or taken from the cache, each once."""
        texts = sorted(self._warnings.copy().values())
        more = [f"The compiler has {len(texts) - _MOST_WARNINGS:,} more warnings."] * (len(texts) > _MOST_WARNINGS)
        return [*(f"The compiler warns at {text}" for text in texts[:_MOST_WARNINGS]), *more]

    def key(self, spec: TrialSpec) -> str:
        if spec.binary:
            return spec.variant.unit.digest
        return " ".join(cache.variant_key(self.compiler, part) for part in steps.split(spec.variant))

    def are_current(self, spec: TrialSpec, dependencies: Mapping[str, str]) -> bool:
        if not spec.variant.unit.build:
            return self.checker.are_current(dependencies)
        with locks.while_compiling():
            return not self._prepare(spec) and self.checker.are_current(dependencies)

    def build(self, spec: TrialSpec) -> Binary | Outcome:
        """The binary, or why there is none. A failure is remembered for the other cases."""
        if ready := spec.binary or self._prepare(spec):
            return ready
        parts = []
        for variant in steps.split(spec.variant):
            key = cache.variant_key(self.compiler, variant)
            with self._under_way.setdefault(key, threading.Lock()):  # configs may share a binary
                built = self._build(key, variant)
            self._under_way.pop(key, None)
            if isinstance(built, Outcome):
                return built
            parts.append(built)
            for text in () if spec.is_altered else built.warnings:  # two configs' may differ in their numbers alone
                place, _, words = text.partition(": ")
                self._warnings.setdefault(place + re.sub(r"\d+", "", words), text)
        return steps.joined(spec.variant, parts)

    def start(self, specs: Iterable[TrialSpec]) -> Builds:
        """In the background, so that `build` finds them done or under way. Not where that would disturb a timing."""
        begun = {s: self._threads.submit(self.build, s) for s in specs if not (self._shares_cores or s.binary)}
        self._begun.update(begun)
        return begun

    def _prepare(self, spec: TrialSpec) -> Outcome | None:
        """Nothing tells what a project's own build read, so its failure holds for this run only."""
        try:
            self.compiler.prepare(spec.variant, self._fresh)
        except CompileError as error:
            return Outcome("compile_error", str(error), cacheable=False)
        return None

    def _build(self, key: str, variant: Variant) -> Binary | Outcome:
        if known := self._failures.get(key):
            return known
        if (binary := cache.read(key)) and self._holds(key, binary):
            return binary
        inputs = Inputs()
        try:
            binary = cache.compile_anew(self.compiler, variant, inputs, self.checker)
            self._built.put(key, binary.dependencies)
            return binary
        except CompileError as error:
            failure = Outcome("compile_error", str(error), cacheable=not _PASSING.search(str(error)))
        except InvalidLaunch as error:
            failure = Outcome("invalid", str(error))
        except Unsupported as error:
            failure = Outcome("unsupported", str(error))
        self._failures.put(key, failure := replace(failure, dependencies=self.checker.dependencies(inputs)))
        return failure

    def _holds(self, key: str, binary: Binary) -> bool:
        """What this run has built serves it to its end, even if no later run can tell what went into that."""
        is_own = self._built.get(key) == binary.dependencies
        return is_own or (not self._fresh and self.checker.are_current(binary.dependencies))

    def build_all(
        self, specs: Iterable[TrialSpec], report: Callable[[int, int], None], hurried: bool = False
    ) -> Generator[tuple[TrialSpec, Binary | Outcome]]:
        """In order. Where the kernels run on the compiler's cores, nothing compiles while the caller has control.

        There they compile in long bursts, because cores stand idle at the end of each, and `report` follows those.
        """
        ahead = host.cores() * (2 if hurried else 64 if self._shares_cores else 12)
        remaining = iter(specs)
        pending: deque[tuple[TrialSpec, Future[Binary | Outcome]]] = deque()
        try:
            while True:
                if not (self._shares_cores and pending) and (more := list(islice(remaining, ahead - len(pending)))):
                    with locks.while_compiling() if self._shares_cores else nullcontext():
                        pending.extend(
                            (
                                spec,
                                self._begun.pop(spec)
                                if spec in self._begun
                                else self._threads.submit(self.build, spec),
                            )
                            for spec in more
                        )
                        burst = [future for _, future in pending] if self._shares_cores else []
                        for done, future in enumerate(as_completed(burst), 1):
                            future.result()
                            report(done, len(burst))
                if not pending:
                    return
                spec, future = pending.popleft()
                yield spec, future.result()
        finally:
            for _, future in pending:
                future.cancel()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.compiler.cancel()
        self._threads.shutdown()
        self.rebuild.cache_clear()
        cache.trim()
