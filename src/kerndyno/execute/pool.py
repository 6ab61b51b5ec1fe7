"""`EvaluatorPool`: the evaluators of one model, which share a search. The first, the primary, holds the finals."""

import itertools
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from queue import Empty, SimpleQueue
from typing import Protocol, TypeVar

from kerndyno import backends
from kerndyno.backends.protocol import Ceiling, DeviceInfo
from kerndyno.execute.batching import in_batches
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.compiling import CompilePool
from kerndyno.execute.evaluator import Compiling, Evaluator, Lost, Screened, Screening
from kerndyno.execute.in_process import InProcessEvaluator
from kerndyno.execute.messages import Outcome, TrialSpec
from kerndyno.execute.process import WorkerEvaluator
from kerndyno.spec.errors import Error
from kerndyno.storage.store import Store

T = TypeVar("T")
# A spec, what came of it, and the name of the evaluator.
Finished = tuple[TrialSpec, Screened, str]

NOWHERE = ""  # the evaluator of a config that no evaluator survived
_MOST_LOSSES = 3  # of evaluators, to one config or one task of the primary
_MOST_PER_CORE = 4
_POLL_S, _ENDING_S = 0.2, 1.0


class Supply(Protocol):
    """Where a pool's evaluators come from, if they can come and go."""

    def arrivals(self, needed: bool) -> list[Evaluator]:
        """The evaluators that have become ready. If one is `needed`, it waits for one, or raises."""

    def lose(self, evaluator: Evaluator, cause: str, for_good: bool) -> None: ...

    def notes(self) -> list[str]:
        """What was left out or lost."""


class EvaluatorPool:
    """`device` is the one that its results name. `peers` are all the pools of the run."""

    def __init__(
        self,
        device: DeviceInfo,
        evaluators: Sequence[Evaluator],
        supply: Supply | None = None,
        compile_pool: CompilePool | None = None,
    ) -> None:
        self.compile_pool = compile_pool  # if its evaluators are on this machine
        self.device, self.evaluators, self._supply = device, list(evaluators), supply
        self.peers: Iterable[EvaluatorPool] = ()
        self.machine, self.has_measured = self.primary.machine, False
        self.ceilings: dict[Ceiling, tuple[float | None, float]] = {}  # each with the time until which it holds
        self.is_shared = bool(supply or evaluators[1:])

    @property
    def primary(self) -> Evaluator:
        if not self.evaluators:
            self._add_arrivals()
        return self.evaluators[0]

    @property
    def notes(self) -> list[str]:
        return [note for source in (self._supply, self.compile_pool) if source for note in source.notes()]

    @property
    def label(self) -> str:
        others = len(self.evaluators) - 1
        return self.device.id + f" and {others} more" * (others > 0)

    def take_turn(self) -> "EvaluatorPool":
        """The other pools rest, as one of them may need the same memory."""
        for evaluator in (evaluator for other in self.peers if other is not self for evaluator in other.evaluators):
            evaluator.rest()
        return self

    def are_current(self, spec: TrialSpec, dependencies: Mapping[str, str], name: str) -> bool:
        """On the evaluator of that name, or on the primary if that is gone. Their variables and files may differ."""
        evaluator = next((one for one in self.evaluators if one.name == name), None) or self.primary
        try:
            return evaluator.are_current(spec, dependencies)
        except Lost:  # which the search will find out
            return False

    def on_primary(self, task: Callable[[Evaluator], T]) -> T:
        """If the primary is lost meanwhile, the task starts again on the next."""
        for _ in range(_MOST_LOSSES):
            primary = self.primary
            try:
                return task(primary)
            except Lost as lost:
                self._lose(primary, cause := str(lost))
        raise Error(f"{_MOST_LOSSES} workers in a row were lost to one task. The last was {primary.name}: {cause}")

    def screen(
        self,
        data: CaseFacts,
        waiting: deque[TrialSpec],
        screening: Screening,
        report: Compiling,
        until: float,
        alone: bool,
    ) -> Generator[Finished | None]:
        """Each once, in any order; with `alone`, on the primary. None but the first are begun after the time `until`.

        It yields None when an evaluator is idle and nothing is waiting. The caller may then add more.
        """
        if self.is_shared:
            yield from self._share_out(data, waiting, screening, until, 1 if alone else None)
            return
        with closing(in_batches(self.primary, waiting, screening.overlapped)) as batches:
            for batch in batches:
                if batch is None:
                    yield None
                    continue
                with closing(self.primary.screen(data, batch, screening, report)) as results:
                    for spec, screened in zip(batch, results, strict=True):
                        yield spec, screened, self.primary.name
                        if time.monotonic() >= until:
                            return

    def _share_out(
        self, data: CaseFacts, waiting: deque[TrialSpec], screening: Screening, until: float, most: int | None
    ) -> Generator[Finished | None]:
        """Only this thread hands out work and takes in results, so none can be counted twice."""
        losses, batch_size = Counter[TrialSpec](), len(waiting)
        busy: dict[Evaluator, _Assignment] = {}
        events: SimpleQueue[tuple[Evaluator, Screened | BaseException | None]] = SimpleQueue()
        failure: BaseException | None = None
        try:
            for turn in itertools.count():
                if failure or (turn and time.monotonic() >= until):
                    waiting.clear()
                elif not waiting and len(busy) < max(1, len(self.evaluators[:most])):
                    yield None
                    batch_size = len(waiting) or batch_size
                if not waiting and not busy:
                    break
                self._add_arrivals()
                for evaluator in self.evaluators[:most]:
                    if waiting and evaluator not in busy:
                        # Past one batch, shares would grow with every batch, and a strategy would know ever less.
                        left = min(batch_size, len(waiting) + sum(len(one.left) for one in busy.values()))
                        size = _share_size(left, len(self.evaluators[:most]), evaluator.cores, screening.hurried)
                        share = _take(waiting, size, losses)
                        results = evaluator.screen(data, list(share), screening, lambda *_: None)
                        busy[evaluator] = _Assignment(evaluator, share, results, events)
                try:
                    evaluator, event = events.get(timeout=_POLL_S)
                except Empty:
                    continue
                if isinstance(event, tuple):
                    yield busy[evaluator].left.popleft(), event, evaluator.name
                elif isinstance(event, Lost):
                    self._lose(evaluator, str(event))
                    losses.update(undone := busy.pop(evaluator).left)
                    waiting.extendleft(spec for spec in reversed(undone) if losses[spec] < _MOST_LOSSES)
                    message = f"{_MOST_LOSSES} workers were lost while they had it. The last: {event}"
                    for spec in (spec for spec in undone if losses[spec] == _MOST_LOSSES):
                        yield spec, (None, Outcome("crashed", message, cacheable=False)), NOWHERE
                elif isinstance(event, Error) and self._supply and evaluator is not self.primary:
                    # If the fault is the problem's and not this worker's, the primary will meet it too.
                    self._lose(evaluator, str(event), for_good=True)
                    waiting.extendleft(reversed(busy.pop(evaluator).left))
                else:
                    del busy[evaluator]
                    failure = failure or event
            if failure:
                raise failure
        finally:
            for assignment in busy.values():
                assignment.stopped = True
            for assignment in busy.values():
                assignment.end()

    def _add_arrivals(self) -> None:
        if self._supply:
            self.evaluators += self._supply.arrivals(needed=not self.evaluators)

    def _lose(self, evaluator: Evaluator, cause: str, for_good: bool = False) -> None:
        if evaluator in self.evaluators and self._supply:
            self.evaluators.remove(evaluator)
            self._supply.lose(evaluator, cause, for_good)


@contextmanager
def local_pool(
    devices: Sequence[DeviceInfo],
    store: Store,
    timeout_s: float,
    in_process: bool = False,
    libraries: Sequence[str] = (),
) -> Iterator[EvaluatorPool]:
    """An evaluator for each of these devices, which are of one model, and one compile pool for all."""
    first = devices[0]
    with ExitStack() as stack:
        compile_pool = CompilePool(backends.api(first.backend).make_compiler(first), first.is_host, store)
        stack.callback(compile_pool.close)
        kind = InProcessEvaluator if in_process else partial(WorkerEvaluator, libraries=libraries)
        evaluators = [stack.enter_context(closing(kind(one, compile_pool, timeout_s))) for one in devices]
        yield EvaluatorPool(first, evaluators, compile_pool=compile_pool)


def _share_size(left: int, evaluators: int, cores: int, hurried: bool) -> int:
    """Enough to keep an evaluator's compilers busy, and less towards the end, so that all finish together."""
    fair = math.ceil(left / evaluators)
    return min(fair, cores if hurried else max(cores, min(_MOST_PER_CORE * cores, fair // 2)))


def _take(waiting: deque[TrialSpec], size: int, losses: Counter[TrialSpec]) -> deque[TrialSpec]:
    """What a lost evaluator held goes singly, so that a config that takes machines down shows itself."""
    share = deque([waiting.popleft()])
    while waiting and len(share) < size and not losses[share[0]]:
        share.append(waiting.popleft())
    return share


class _Assignment:
    """An evaluator at work on its share, in a thread. Its last event is None, or what it raised."""

    def __init__(
        self,
        evaluator: Evaluator,
        share: deque[TrialSpec],
        results: Generator[Screened],
        events: SimpleQueue[tuple[Evaluator, Screened | BaseException | None]],
    ) -> None:
        self._evaluator, self.left, self.stopped = evaluator, share, False

        def work() -> None:
            try:
                with closing(results):
                    for screened in results:
                        if self.stopped:
                            return
                        events.put((evaluator, screened))
                events.put((evaluator, None))
            except BaseException as error:
                events.put((evaluator, error))

        self._thread = threading.Thread(target=work, name="kerndyno-evaluator", daemon=True)
        self._thread.start()

    def end(self) -> None:
        """One that is still waiting for its device is left to it: it will run nothing."""
        self._evaluator.interrupt()
        self._thread.join(_ENDING_S)
