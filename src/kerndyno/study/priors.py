"""The earlier searches that a new one learns from: those in the user's files, and those that the store remembers."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kerndyno.execute.planner import Planner
from kerndyno.results.formats.reading import RecordedRun
from kerndyno.searching.priors import MOST_PRIORS, Run
from kerndyno.spec.errors import Error
from kerndyno.spec.values import Config, plain
from kerndyno.storage.keys import digest
from kerndyno.study.configs import case_distance
from kerndyno.study.study import Study

_MOST_SEARCHES, _MOST_TRIALS = 200, 1000
# A search of this many trials is as good a guide as any longer one.
_THOROUGH = 60


class History:
    """The searches of one kernel in one problem, whatever their case, device and version. The store lists them."""

    def __init__(self, study: Study, planner: Planner) -> None:
        self._study, self._planner = study, planner
        self._key = digest("searches", study.data.problem.name, planner.kernel.name, study.scorer.goal)
        self._trials: list[tuple[Config, float | None]] = []

    def priors(self, search_key: str) -> list[Run]:
        """The most alike first. A search keeps those that it began with, so that it resumes along its path."""
        study, key = self._study, digest(search_key, "priors", self._planner.kernel.name)
        if not (chosen := study.store.recall(key)):
            listed = [one for one in self._listed() if study.store.has_written(one["run"]) or not study.store.fresh]
            chosen = {"runs": [one["run"] for one in sorted(listed, key=self._distance)[:MOST_PRIORS]]}
            study.store.put(key, "priors", chosen)
        stored = ((study.store.get(run) or {}).get("trials", ()) for run in chosen["runs"])
        return [*self._given(), *([(_plain(config), cost) for config, cost in trials] for trials in stored)]

    def add(self, config: Config, cost: float | None) -> None:
        self._trials.append((config, cost))
        if len(self._trials) > 2 * _MOST_TRIALS:
            self._trials.sort(key=lambda trial: math.inf if trial[1] is None else trial[1])
            del self._trials[_MOST_TRIALS:]

    def save(self) -> None:
        """In place of the last search of this case, device and version, unless that was longer."""
        study, run = self._study, digest("run", self._trials)
        own = {"case": study.data.case, "device": study.device.model, "source": self._planner.unit.digest}
        earlier = self._listed()
        same = [one for one in earlier if all(one[name] == value for name, value in own.items())]
        if len(self._trials) < max([2, *(min(one["trials"], _MOST_TRIALS) for one in same)]):
            return
        study.store.put(run, "run", {"trials": self._trials})
        listed = [{**own, "run": run, "trials": len(self._trials)}, *(one for one in earlier if one not in same)]
        study.store.put(self._key, "searches", {"searches": listed[:_MOST_SEARCHES]})

    def _listed(self) -> list[dict[str, Any]]:
        """Newest first."""
        listed = (self._study.store.get(self._key) or {}).get("searches", ())
        return [{**one, "case": _plain(one["case"])} for one in listed]

    def _distance(self, search: dict[str, Any]) -> tuple[Any, ...]:
        is_elsewhere = search["device"] != self._study.device.model
        return case_distance(search["case"], self._study.data), is_elsewhere, -min(search["trials"], _THOROUGH)

    def _given(self) -> list[Run]:
        kernel, data = self._planner.kernel, self._study.data
        runs = sorted(
            self._study.settings.prior_runs, key=lambda run: (run.kernel != kernel.name, case_distance(run.case, data))
        )
        return [run.trials for run in runs]


def require_useful(runs: Sequence[RecordedRun], spaces: Collection[Mapping[str, Collection[Any]]]) -> None:
    """Each of the `spaces` has the values of one kernel's parameters."""

    def fits(config: Config) -> bool:
        shared = ([value in params[name] for name, value in config.items() if name in params] for params in spaces)
        return any(found and all(found) for found in shared)

    useful = {run.path for run in runs if any(cost is not None and fits(config) for config, cost in run.trials)}
    for run in (run for run in runs if run.path not in useful):
        theirs, ours = run.trials[0][0], sorted({name for params in spaces for name in params})
        cause = "none of the configs that worked in it has values that this search can try"
        if theirs.keys().isdisjoint(ours):
            cause = f"it has the parameters {', '.join(theirs)}, and this search has {', '.join(ours) or 'none'}"
        raise Error(f"{run.path} is no prior here: {cause}. Check its path, or leave it out.")


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {name: plain(value, f"In the store, {name!r}") for name, value in values.items()}
