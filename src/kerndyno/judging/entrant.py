"""`Entrant`: an answer or a reference in its own worker, where it is checked and timed like any kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.messages import Check, Outcome, TrialSpec
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.judging.cases import TaskCase
from kerndyno.judging.workers import ForkedEvaluator, Workers
from kerndyno.measuring.timing import Measurement, Timing
from kerndyno.spec.errors import Error
from kerndyno.spec.kernel import Tunable
from kerndyno.spec.trial import Status
from kerndyno.storage.store import Store
from kerndyno.study.configs import config_to_bench
from kerndyno.study.finals import verify_finalists
from kerndyno.study.settings import Settings
from kerndyno.study.study import Study
from kerndyno.study.tuner import planner_for


class Failed(Exception):
    def __init__(self, entrant: "Entrant", status: Status, message: str) -> None:
        super().__init__(message)
        self.entrant, self.status = entrant, status


class Entrant:
    def __init__(self, workers: Workers, timeout_s: float) -> None:
        self.evaluator, self.store = ForkedEvaluator(workers, timeout_s), Store(False)
        self.pool, self.settings = EvaluatorPool(workers.device, [self.evaluator]), Settings(timeout_s=timeout_s)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Whatever goes wrong meanwhile is its own failure: an answer can break its worker in any way."""
        self.evaluator.set_paused(False)
        try:
            yield
        except Error as error:
            raise Failed(self, "crashed", str(error)) from None
        finally:
            self.evaluator.set_paused(True)

    def close(self) -> None:
        self.evaluator.close()
        self.store.close()


class Entry:
    """An entrant's kernel on one case. It has passed a first check. Every method may raise Failed."""

    def __init__(self, entrant: Entrant, case: TaskCase, make_kernel: Callable[[], Tunable]) -> None:
        self._entrant, self._case = entrant, case
        self._study = Study(entrant.pool, entrant.store, entrant.settings, case.data, prune=False, all_finalists=True)
        with entrant.running():
            self._planner = planner_for(make_kernel())
            if not (spec := self._plan(case.data)):
                raise Error("`where` allows its kernel no config for this case.")
            (entered,) = self._study.enter([spec])
        self._candidate = entered.candidate
        self._require(outcome := self._candidate.outcome)
        assert outcome.measurement
        self._measurement = outcome.measurement

    @property
    def time_s(self) -> float:
        return self._measurement.time_s

    def turn(self, timing: Timing) -> Measurement:
        outcome = self._run(timing=timing, checks=())
        assert outcome.measurement
        self._measurement = outcome.measurement
        return outcome.measurement

    def kernels(self) -> dict[str, float]:
        """The time in each by name. On the CPU they are PyTorch's operators."""
        if not self._case.device.is_host:
            return {name: time_s for name, time_s in self._measurement.kernels_s.items() if name != "unrecorded"}
        return self._run(checks=("first_run", "operators")).operators_s

    def check_as_finalist(self) -> None:
        unseen = self._case.unseen()

        def fresh() -> tuple[CaseFacts, Callable[[TrialSpec], TrialSpec | None]]:
            data = next(unseen)
            return data, lambda _: self._plan(data)

        with self._entrant.running():
            verify_finalists(self._study, {self._candidate: self._measurement}, fresh)
        self._require(self._candidate.outcome)

    def _plan(self, data: CaseFacts) -> TrialSpec | None:
        config = config_to_bench(self._planner, data, {}, ())[0]
        return None if config is None else self._planner.plan(data, config)

    def _run(self, checks: tuple[Check, ...], timing: Timing | None = None) -> Outcome:
        with self._entrant.running():
            outcome = self._study.run(self._candidate.spec, self._study.options(timing, checks=checks))
        self._require(outcome)
        return outcome

    def _require(self, outcome: Outcome) -> None:
        if outcome.status != "ok":
            raise Failed(self._entrant, outcome.status, outcome.message)
