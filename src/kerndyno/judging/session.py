"""`Session`: judges answers on one device, and keeps what the next answer can use again."""

import atexit
import copy
import os
import random
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from kerndyno.backends import host
from kerndyno.backends.protocol import DeviceInfo
from kerndyno.comparing.rounds import shared_timing, take_turns
from kerndyno.judging.cases import ProblemCase, TaskCase
from kerndyno.judging.entrant import Entrant, Entry, Failed
from kerndyno.judging.finding import Task
from kerndyno.judging.sources import Source
from kerndyno.judging.torch_cases import TorchCase
from kerndyno.judging.verdicts import CaseVerdict, Speedup, Verdict, storable
from kerndyno.judging.weaknesses import BLIND
from kerndyno.judging.workers import Workers
from kerndyno.measuring.timing import Timing, for_device, pooled
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem
from kerndyno.spec.values import format_case

_TIMING, _THRESHOLD = Timing(max_s=0.2), 0.05
# The two sides run in different processes, with their buffers in different places. Rounds cannot show what that does.
_HOST_BIAS, _DEVICE_BIAS = 0.04, 0.02
_MOST_KEPT, _KEPT_SHARE_OF_MEMORY = 4, 1 / 16
_sessions: dict[tuple[int, str], "Session"] = {}  # by process and device
_locks: dict[tuple[int, str], threading.Lock] = {}


@dataclass(frozen=True)
class Options:
    compile: bool
    timeout_s: float


class _Prepared:
    """A task's cases, and the workers of its reference. Each is made when it is first needed."""

    def __init__(self, task: Task, workers: Workers, timeout_s: float) -> None:
        # A task holds its model on the device. A copy lets that go with the cases, while a folder's tasks stay.
        self.task = task if isinstance(task, Problem) else copy.copy(task)
        self._workers, self.timeout_s = workers, timeout_s
        self.cases = [(case, True) for case in task.cases] if isinstance(task, Problem) else task.cases
        self._made: dict[int, TaskCase] = {}
        self._references: dict[bool, Entrant] = {}  # by whether it is compiled
        self._entries: dict[tuple[int, bool], tuple[Entry, dict[str, float]]] = {}

    @property
    def footprint_bytes(self) -> int:
        return sum(case.data.footprint_bytes for case in self._made.values())

    def case(self, number: int) -> TaskCase:
        if number not in self._made:
            task, case, device = self.task, self.cases[number][0], self._workers.device
            if isinstance(task, Problem) and not (task.reference or task.check):
                raise Error(f"{task.name} has no `reference` and no `check`, so any answer would pass. Give it one.")
            self._made[number] = (
                ProblemCase(task, case, device) if isinstance(task, Problem) else TorchCase(task, case, device)
            )
        return self._made[number]

    def reference(self, number: int, compiled: bool) -> tuple[Entry, dict[str, float]]:
        """With the kernels that it launches."""
        if (number, compiled) not in self._entries:
            if compiled not in self._references:
                self._references[compiled] = Entrant(self._workers, self.timeout_s)
            case = self.case(number)
            next(case.unseen())  # now, so that a failure is the task's and not an answer's
            entry = Entry(self._references[compiled], case, partial(case.reference, compiled))
            self._entries[number, compiled] = entry, entry.kernels()
        return self._entries[number, compiled]

    def close(self) -> None:
        for entrant in self._references.values():
            entrant.close()


class Session:
    def __init__(self, device: DeviceInfo) -> None:
        self._device, self._workers = device, Workers(device)
        self._kept: list[_Prepared] = []  # the latest last

    def judge(self, task: Task, answer: Source, options: Options) -> Verdict:
        """Raises Error if the task itself cannot be run."""
        prepared, done = self._prepared(task, options.timeout_s), list[CaseVerdict]()
        verdict = partial(Verdict, task.name, str(answer.path), self._device.id, self._device.model)
        prepared.case(0)  # while the fork server imports PyTorch
        with closing(Entrant(self._workers, options.timeout_s)) as entrant:
            for number, (case, _) in enumerate(prepared.cases):
                try:
                    self._judge_case(prepared, number, entrant, answer, options, done)
                except Failed as failure:
                    reason = f"For {format_case(case)}: " * bool(case) + _plain(str(failure), task)
                    if failure.entrant is not entrant:
                        self._kept.pop().close()
                        raise Error(f"The reference of {task.name} failed. {reason}") from None
                    notes = done[-1].notes if failure.status == "wrong" else []  # they say which tolerance held
                    return verdict(failure.status, "\n".join([reason, *notes]), done)
        return verdict("ok", "It is right in every check.", done)

    def close(self) -> None:
        while self._kept:
            self._kept.pop().close()
        self._workers.close()

    def _judge_case(
        self,
        prepared: _Prepared,
        number: int,
        entrant: Entrant,
        answer: Source,
        options: Options,
        done: list[CaseVerdict],
    ) -> None:
        """Its figures go to `done` as they come, since a refused answer's error is worth knowing too."""
        (values, is_timed), case = prepared.cases[number], prepared.case(number)
        reference, reference_kernels = prepared.reference(number, False) if is_timed else (None, {})
        try:
            entry = Entry(entrant, case, partial(case.kernel, answer))
        except Failed as failure:
            if not (retyped := case.retyped_for(str(failure))):
                raise
            case = retyped
            entry = Entry(entrant, case, partial(case.kernel, answer))
        finally:
            outputs = entrant.evaluator.outputs
            error = case.error_of(outputs) if outputs else None
            errors = storable(error), storable(case.reference_error)
            done.append(CaseVerdict(dict(values), *errors, case.weakness, case.notes()))
        if not reference:
            return
        kernels = entry.kernels()
        speedup, time_s, reference_s = self._race(entry, reference)
        over_compiled = None
        try:
            if options.compile:
                over_compiled = self._race(entry, prepared.reference(number, True)[0])[0]
        except Failed as failure:
            if failure.entrant is entrant:
                raise
            done[-1].notes.append(f"Its reference failed under torch.compile. {_plain(str(failure), prepared.task)}")
        entry.check_as_finalist()
        done[-1] = replace(
            done[-1],
            time_s=time_s,
            reference_s=reference_s,
            speedup=speedup,
            over_compiled=over_compiled,
            kernels_s=kernels,
            reference_kernels_s=reference_kernels,
        )

    def _race(self, entry: Entry, reference: Entry) -> tuple[Speedup, float, float]:
        timing = shared_timing(for_device(_TIMING, self._device), max(entry.time_s, reference.time_s))
        # With the answer as the old side, the ratio is its speed-up.
        rounds = take_turns([entry.turn, reference.turn], timing, _THRESHOLD, random.SystemRandom())
        assert rounds.ratio
        ratio, bias = rounds.ratio, 1 + (_HOST_BIAS if self._device.is_host else _DEVICE_BIAS)
        own_s, reference_s = (pooled(turns, rounds.stop_reason).time_s for turns in rounds.turns)
        return Speedup(ratio.value, ratio.low / bias, ratio.high * bias), own_s, reference_s

    def _prepared(self, task: Task, timeout_s: float) -> _Prepared:
        known = next((one for one in self._kept if (one.task, one.timeout_s) == (task, timeout_s)), None)
        others = [one for one in self._kept if one is not known]
        room_bytes = _KEPT_SHARE_OF_MEMORY * min(host.memory_bytes(), self._device.memory_bytes)
        while len(others) >= _MOST_KEPT or sum(one.footprint_bytes for one in others) > room_bytes:
            others.pop(0).close()
        self._kept = [*others, known or _Prepared(task, self._workers, timeout_s)]
        return self._kept[-1]


@contextmanager
def session_on(device: DeviceInfo) -> Iterator[Session]:
    """One thread has it at a time. After an interruption its workers may be in any state, so it is made anew."""
    key = os.getpid(), device.id
    with _locks.setdefault(key, threading.Lock()):
        session = _sessions.pop(key, None) or Session(device)
        try:
            yield session
        except Error:
            if session._workers.is_sound:
                _sessions[key] = session
            raise
        else:
            _sessions[key] = session
        finally:
            if key not in _sessions:
                session.close()


@atexit.register
def close_sessions() -> None:
    for key in [key for key in _sessions if key[0] == os.getpid()]:
        _sessions.pop(key).close()


def _plain(message: str, task: Task) -> str:
    """Without the advice that is meant for a problem's author: an answer cannot change its task."""
    for pattern, instead in {
        r" ?It would pass with .*\d\.": "",
        r"If it is meant to, make it kd\.InOut\..*": "Leave it as it is, as the reference does.",
        r'To time it on the host, use device="cpu"\.': "Every call must do the work there.",
        r"Pass language=.*": "Give it the suffix of its language.",
        r"^It raised Error: (?=custom_kernel names)": "",
        re.escape(f"In `check` of {task.name}: {BLIND}"): BLIND,
        re.escape(f"In `check` of {task.name}: "): "The task's own check refuses it: ",
    }.items():
        message = re.sub(pattern, instead, message)
    return message
