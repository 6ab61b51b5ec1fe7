"""The search of one case: when its strategies are asked for configs, and what they have been told by then."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext

from kerndyno.backends import locks
from kerndyno.execute.messages import TrialSpec
from kerndyno.execute.planner import Planner
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.searching.protocol import Cost, Search, Strategy
from kerndyno.searching.space import Space
from kerndyno.spec.errors import Error
from kerndyno.spec.values import Config
from kerndyno.storage.keys import digest
from kerndyno.storage.store import Store
from kerndyno.study.candidates import Entry
from kerndyno.study.priors import History
from kerndyno.study.study import Study

# A kernel's name and one of its configs.
Choice = tuple[str, Config]

DEFAULT_BUDGET = 500
_UNLIMITED = 10**9


def search(
    study: Study,
    planners: Mapping[str, Planner],
    spaces: Mapping[str, Space],
    starts: Mapping[str, Sequence[Config]],
    on_measured: Callable[[], None],
) -> str | None:
    """Try configs of these kernels until the budget is spent. Gives a note if part of the space was left out."""
    settings, data = study.settings, study.data
    is_timed = settings.budget_s is not None
    budget = settings.budget or (_UNLIMITED if is_timed or settings.strategy == "exhaustive" else DEFAULT_BUDGET)
    sizes = {name: space.count(_UNLIMITED, quick=True) for name, space in spaces.items()}
    budgets = _share_out(budget, {name: size for name, size in sizes.items() if not planners[name].kernel.baseline})
    budgets |= {name: min(budget, size or budget) for name, size in sizes.items() if name not in budgets}
    total = sum(budgets.values()) if max(budgets.values()) < _UNLIMITED // len(budgets) else None
    sources = [(planners[name].unit.digest, space.params) for name, space in spaces.items()]
    key = digest(study.context, sources, settings.strategy, study.scorer.goal, settings.seed, sizes, starts)
    histories = {} if study.scorer.is_pareto else {name: History(study, planners[name]) for name in spaces}
    learning = {
        name: history.priors(key)
        for name, history in histories.items()
        if settings.strategy == "default" and (is_timed or (sizes[name] or math.inf) > budgets[name])
    }
    may_stop = bool(learning) and not settings.budget and not is_timed
    searches = {
        name: settings.strategy_maker(
            Search(
                space,
                budgets[name],
                settings.seed,
                starts[name],
                is_timed,
                name,
                data.case,
                learning.get(name, ()),
                may_stop,
            )
        )
        for name, space in spaces.items()
    }
    deadline = time.monotonic() + (settings.budget_s or math.inf)
    key = digest(key, [run.path for run in settings.prior_runs])
    # With no limit on the trials it is time that counts, so no core should wait for a batch's slowest compile.
    overlapped = bool(learning) and not settings.budget and not study.device.is_host
    loop = SearchLoop(study.pool, study.store, searches, key, deadline, overlapped)

    def more() -> list[TrialSpec]:
        return [planners[name].plan(data, config) for name, config in loop.next_batch()]

    study.report("Tuning", 0, total)
    with closing(study.enter(more(), more, deadline, overlapped)) as entries:
        for entry in entries:
            loop.finish((name := entry.candidate.spec.name, entry.config), cost := _cost(study, entry))
            if name in histories:
                histories[name].add(entry.config, cost)
            study.report("Tuning", study.candidates.count, total)
            if not entry.reused:
                on_measured()
    for history in histories.values():
        history.save()
    size = None if None in sizes.values() else sum(size or 0 for size in sizes.values())
    if not (tried := study.candidates.count):
        raise Error(f"The strategy gave no valid config for {data.label}. Check what its `ask` returns.")
    has_stopped = may_stop and tried < sum(budgets.values())
    if tried < size if size else has_stopped or tried >= budget or time.monotonic() >= deadline:
        of = f"{size:,}" if size else "a larger space of"
        why = "as more were unlikely to gain 1%. To go on, give a budget" if has_stopped else "within the budget"
        return f"{data.label} on {study.device.id}: tried {tried:,} of {of} configs, {why}."
    return None


def _cost(study: Study, entry: Entry) -> Cost:
    if entry.candidate.cost_s is None or math.inf in (costs := study.scorer.costs(entry, entry.candidate.cost_s)):
        return None
    return costs if study.scorer.is_pareto else costs[0]


def _share_out(budget: int, sizes: Mapping[str, int | None]) -> dict[str, int]:
    """Equal shares, but what a small space cannot use goes to the others."""
    shares = {}
    for done, name in enumerate(sorted(sizes, key=lambda name: sizes[name] or math.inf)):
        shares[name] = max(1, min(sizes[name] or budget, budget // (len(sizes) - done)))
        budget -= shares[name]
    return shares


class SearchLoop:
    """A shared search asks as soon as a device is idle, and an `overlapped` one as soon as a core is.

    So no slow config holds up the others. What the strategies know at that time is a matter of chance, and so it is
    stored under `key`: a resumed search tells them the same at each asking, and is given the same configs. Each
    kernel's configs are numbered as given.
    """

    def __init__(
        self,
        pool: EvaluatorPool,
        store: Store,
        searches: Mapping[str, Strategy],
        key: str,
        until: float,
        overlapped: bool = False,
    ) -> None:
        self._pool, self._store, self._searches, self._key, self._until = pool, store, searches, key, until
        self._overlapped, self._askings, self._given = overlapped, 0, Counter[str]()
        self._running: dict[str, str] = {}
        self._untold: dict[str, tuple[Choice, Cost]] = {}
        self._ran_dry, self._is_here = False, pool.primary.is_here

    def next_batch(self) -> list[Choice]:
        """Empty if there is nothing to try until more have finished. With none running, that is the end."""
        while (not self._askings or time.monotonic() < self._until) and not (self._ran_dry and self._running):
            width, unknown = self._asking()
            if not unknown.issuperset(self._running.values()):
                break
            for number in sorted(self._untold.keys() - unknown):
                (name, config), cost = self._untold.pop(number)
                self._searches[name].tell(config, cost)
            batch = self._ask(width)
            self._askings, self._ran_dry = self._askings + 1, not batch
            if batch or not self._untold:
                return batch
        return []

    def finish(self, choice: Choice, cost: Cost) -> None:
        self._untold[self._running.pop(repr(choice))] = choice, cost

    def _asking(self) -> tuple[int, set[str]]:
        """How many devices the next batch is for, and the configs whose costs play no part in it."""
        if not self._pool.is_shared and not self._overlapped:
            return 1, set()
        if not (record := self._store.recall(key := digest(self._key, "asking", self._askings))):
            record = {"devices": max(1, len(self._pool.evaluators)), "unknown": list(self._running.values())}
            self._store.put(key, "asking", record)
        return record["devices"], set(record["unknown"])

    def _ask(self, width: int) -> list[Choice]:
        """Kernels take turns, so that a budget in seconds reaches all of them."""
        # A strategy's sums must not disturb a kernel on the same cores. A cluster cannot wait for one such worker.
        same_cores = self._running and self._pool.device.is_host and self._is_here
        with locks.while_compiling() if same_cores else nullcontext():
            asked = [[(name, config) for config in search.ask(width)] for name, search in self._searches.items()]
        in_turn = sorted((pair for choices in asked for pair in enumerate(choices)), key=lambda pair: pair[0])
        for _, (name, config) in in_turn:
            self._given[name] += 1
            self._running[repr((name, config))] = f"{name} {self._given[name]}"
        return [choice for _, choice in in_turn]
