"""From `scheduler=` to the pools of a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from typing import Any

from kerndyno.execute.pool import EvaluatorPool
from kerndyno.execute.selection import DeviceNames
from kerndyno.spec.errors import Error
from kerndyno.spec.problem import Problem

_CONNECT_S = 10


@contextmanager
def cluster_pools(
    scheduler: Any,
    problems: Sequence[Problem],
    device: DeviceNames,
    timeout_s: float,
    fresh: bool,
    waiting: Callable[[], None],
) -> Iterator[list[tuple[Problem, EvaluatorPool]]]:
    """A pool for each model among the workers' devices. `waiting` is called while there is no worker."""
    with ExitStack() as stack:
        client = client_of(stack, scheduler)
        from kerndyno.execute.cluster.registry import Registry

        registry = Registry(client, problems, device, timeout_s, fresh, waiting)
        yield stack.enter_context(closing(registry)).assign()


def client_of(stack: ExitStack, scheduler: Any) -> Any:
    """One that the caller gave stays open."""
    if not find_spec("distributed"):
        raise Error(
            "A cluster needs Dask. Install the extra, from kerndyno's source folder: pip install '.[distributed]'"
        )
    from distributed import Client

    if isinstance(scheduler, Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise Error("The Dask client is closed or asynchronous. Give a running, ordinary one, or its address.")
        return scheduler
    address = getattr(scheduler, "scheduler_address", scheduler)
    if not isinstance(address, str) or not address.strip():
        raise Error(f"The scheduler {scheduler!r} is neither a Dask Client nor an address, as in tcp://host:8786.")
    try:
        client = Client(address.strip(), timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise Error(
            f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. "
            "Check that `dask scheduler` is running, and give the address that it prints."
        ) from None
    stack.callback(client.close)
    return client
