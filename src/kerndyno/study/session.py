"""Opens what a run needs, a tuner for each problem and device, and closes it all however the run ends."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute import selection
from kerndyno.execute.cluster.connect import cluster_pools
from kerndyno.execute.pool import EvaluatorPool, local_pool
from kerndyno.execute.process import head_start
from kerndyno.execute.selection import DeviceNames
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem
from kerndyno.spec.targets import Targets, load_problems
from kerndyno.storage.store import Store, StoreChoice
from kerndyno.study.priors import require_useful
from kerndyno.study.settings import Settings
from kerndyno.study.tuner import Tuner


@contextmanager
def open_tuners(
    problem: Targets, device: DeviceNames = None, *, store: StoreChoice = None, scheduler: Any = None, **options: Any
) -> Iterator[list[Tuner]]:
    """Devices of one model share a tuner."""
    settings, problems = Settings(**options), load_problems(problem)
    with ExitStack() as stack:
        if scheduler is None and selection.starts_a_driver(problems, device):
            stack.enter_context(head_start())
        pairs = selection.for_tuning(problems, device) if scheduler is None else []
        opened = stack.enter_context(closing(Store(store, settings.fresh)))
        if scheduler is None:
            searches = local_pools(stack, pairs, opened, settings, selection.model_of)
        else:
            waiting = partial(settings.report, "Waiting for the cluster's workers")
            cluster = cluster_pools(scheduler, problems, device, settings.timeout_s, settings.fresh, waiting)
            searches = stack.enter_context(cluster)
        tuners = _tuners(stack, searches, opened, settings)
        require_useful(settings.prior_runs, [kernel.params for one in tuners for kernel in one.kernels])
        yield tuners


@contextmanager
def open_pairs(pairs: selection.Pairs, settings: Settings) -> Iterator[list[Tuner]]:
    """Each device has its own tuner, and nothing is stored."""
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(False)))
        yield _tuners(stack, local_pools(stack, pairs, store, settings, lambda info: info.id), store, settings)


def local_pools(
    stack: ExitStack,
    pairs: selection.Pairs,
    store: Store,
    settings: Settings,
    kind_of: Callable[[DeviceInfo], Hashable],
) -> list[tuple[Problem, EvaluatorPool]]:
    """One pool for the devices of each kind."""
    kinds: dict[Hashable, dict[str, DeviceInfo]] = {}
    for _, info in pairs:
        kinds.setdefault(kind_of(info), {})[info.id] = info
    pools = {}
    for primary, *others in (kind.values() for kind in kinds.values()):
        libraries = selection.libraries_for((problem for problem, info in pairs if info is primary), primary)
        pool = local_pool([primary, *others], store, settings.timeout_s, settings.once, libraries)
        pools[primary.id] = stack.enter_context(pool)
    return [(problem, pools[info.id]) for problem, info in pairs if info.id in pools]


def _tuners(
    stack: ExitStack, searches: Sequence[tuple[Problem, EvaluatorPool]], store: Store, settings: Settings
) -> list[Tuner]:
    pools = list(dict.fromkeys(pool for _, pool in searches))
    for pool in pools:
        pool.peers = pools
    return [stack.enter_context(closing(Tuner(problem, pool, store, settings))) for problem, pool in searches]


def require_sanitizer(tuners: Sequence[Tuner]) -> None:
    """Before any time is spent. If only some kernels have none, the results say so."""
    if all(reasons := [tuner.why_no_sanitizer() for tuner in tuners]):
        raise Error(f"No kernel here can be sanitized. {' '.join(dict.fromkeys(filter(None, reasons)))}")


def left_out(tuners: Sequence[Tuner]) -> list[str]:
    return selection.left_out((tuner.problem for tuner in tuners), [(tuner.problem, tuner.device) for tuner in tuners])
