"""`kd.tune` and `kd.bench`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.selection import DeviceNames, for_benching
from kerndyno.measuring.timing import Timing
from kerndyno.results.formats.reading import Paths
from kerndyno.results.results import Results, with_speedups
from kerndyno.spec.errors import Uncheckable
from kerndyno.spec.targets import Targets, load_problems
from kerndyno.spec.trial import Trial
from kerndyno.spec.values import Case
from kerndyno.storage.store import Store, StoreChoice, existing_store
from kerndyno.storage.temporary import DiskDict
from kerndyno.study import environment
from kerndyno.study.configs import pinned_config
from kerndyno.study.session import left_out, open_pairs, open_tuners, require_sanitizer
from kerndyno.study.settings import Progress, Settings
from kerndyno.study.tuner import Tuner


def tune(
    problem: Targets,
    device: DeviceNames = None,
    *,
    budget: int | None = None,
    budget_s: float | None = None,
    objective: str | Sequence[str] | None = None,
    strategy: Any = "default",
    priors: Paths = (),
    seed: int = 0,
    timeout_s: float = 60.0,
    timing: Timing | None = None,
    store: StoreChoice = None,
    fresh: bool = False,
    sanitize: bool = False,
    progress: Progress | None = None,
    scheduler: Any = None,
) -> Results:
    """Find the best correct config for each case: the fastest, unless `objective` says otherwise.

    Args:
        problem: A `Problem`, a problem file, a built-in's name, or a list of them.
        device: A name such as "cpu", "cuda:1" or "cuda:all", or a list. By default, the best device that has a kernel.
            Devices of one model share a search, and others take turns.
        budget: The most configs to try for a case, shared among its kernels. By default a larger space than
            500 is searched until more trials are unlikely to gain, and there is no limit with `budget_s` or the
            exhaustive strategy.
        budget_s: How long to search each case. The finals come on top.
        objective: A metric to minimise, such as "error", or "max:NAME" to maximise one. A list gives a Pareto front.
        strategy: "default", "exhaustive", "random", or your own: an object with `ask()` and `tell(config, cost)`, or a
            class or function that makes one. See docs/objectives.md.
        priors: Files of earlier searches to learn from, beside those in the store: results, Kernel Tuner caches, T4
            files or CSV spaces. They only choose what to try.
        seed: Seeds the search, not the data.
        timeout_s: The limit for one trial. The worker's import of PyTorch or CuPy does not count.
        timing: A `Timing`, to set the cache mode or when sampling stops.
        store: The file that keeps trials between runs, or False for none. By default it is in the cache folder.
        fresh: Whether to compile and measure everything again.
        sanitize: Whether the winners must also pass the sanitizers: compute-sanitizer on CUDA, and ASan and UBSan on
            the CPU. Those that did have `sanitized` set. See docs/checking.md.
        progress: Called with a label, the count done, and the total or None.
        scheduler: A Dask scheduler's address or a `Client`, whose workers then run the trials.
    """
    with open_tuners(
        problem,
        device,
        store=store,
        scheduler=scheduler,
        budget=budget,
        budget_s=budget_s,
        objective=objective,
        strategy=strategy,
        priors=priors,
        seed=seed,
        timeout_s=timeout_s,
        timing=timing,
        fresh=fresh,
        sanitize=sanitize,
        progress=progress,
    ) as tuners:
        if sanitize:
            require_sanitizer(tuners)
        trials = _gathered(tuners[0].store, (group for tuner in tuners for group in _over_cases([tuner], Tuner.tune)))
        return _results(tuners, trials, left_out(tuners))


def bench(
    problem: Targets | None = None,
    device: DeviceNames = None,
    *,
    config: Mapping[str, Any] | None = None,
    timeout_s: float = 60.0,
    timing: Timing | None = None,
    store: StoreChoice = None,
    once: bool = False,
    sanitize: bool = False,
    progress: Progress | None = None,
) -> Results:
    """Check and time one config of each kernel. It always measures: the store only supplies tuned configs.

    Args:
        problem: As for `tune`. By default, the built-in suite.
        device: As for `tune`, but each is measured apart. By default, one device of each model and back end.
        config: Parameter values. The others come from the nearest tuned case, or else from the kernel's `default`.
        once: Whether to make one checked, untimed run in this process, for a profiler or `printf`.
        timeout_s, timing, store, sanitize, progress: As for `tune`. A store that you name must exist.
    """
    settings = Settings(timeout_s=timeout_s, timing=timing, once=once, sanitize=sanitize, progress=progress)
    pairs, notes = for_benching(None if problem is None else load_problems(problem), device)
    with closing(existing_store(store)) as tuned, open_pairs(pairs, settings) as tuners:
        if sanitize:
            require_sanitizer(tuners)
        pinned = pinned_config(config, (kernel for tuner in tuners for kernel in tuner.kernels))
        trials = []
        for _, same_problem in groupby(tuners, lambda tuner: id(tuner.problem)):
            for group in _over_cases(
                list(same_problem), lambda tuner, case: tuner.bench(case, pinned, tuner.tuned_in(tuned))[1]
            ):
                trials += group
        return _results(tuners, trials, notes)


def _over_cases(tuners: Sequence[Tuner], measure: Callable[[Tuner, Case], list[Trial]]) -> Iterator[list[Trial]]:
    """The tuners of one problem. Several take each case in turn, so that its data is made once."""
    cases, shared = tuners[0].problem.cases, dict[bool, CaseFacts]()
    for tuner in tuners:
        if len(tuners) > 1:
            tuner.share_cases(shared)
        else:
            tuner.prefetch(cases)
    for case in cases:
        for tuner in tuners:
            try:
                yield measure(tuner, case)
            except Uncheckable as refusal:
                yield tuner.refuse(case, refusal)
        shared.clear()
    for tuner in tuners:
        tuner.close()


def _gathered(store: Store, groups: Iterable[list[Trial]]) -> list[Trial]:
    """Those of finished cases wait on disk, and leave the memory to the cases that follow."""
    waiting, count, last = DiskDict[list[Trial]](store.temporary, Trial), 0, list[Trial]()
    for count, group in enumerate(groups, 1):
        waiting.put(count, last)
        last = group
    return [*(trial for number in range(count + 1) for trial in waiting.get(number) or ()), *last]


def _results(tuners: Sequence[Tuner], trials: Sequence[Trial], left: Sequence[str]) -> Results:
    refusals = [refusal for tuner in tuners for refusal in tuner.refusals]
    if refusals and len(refusals) == sum(len(tuner.problem.cases) for tuner in tuners):
        raise refusals[0]
    notes = [*left, *(note for tuner in tuners for note in tuner.notes)]
    if untuned := list(dict.fromkeys(name for tuner in tuners for name in tuner.untuned)):
        tunable = {kernel.name for tuner in tuners for kernel in tuner.kernels if kernel.params}
        ran = tunable & {trial.kernel for trial in trials}
        which = "all of them" if len(untuned) > 3 and ran <= set(untuned) else ", ".join(untuned)
        notes.append(f"Kernels that have not been tuned ran with their default configs: {which}.")
    return Results(with_speedups(trials), environment.describe(tuners), list(dict.fromkeys(notes)))
