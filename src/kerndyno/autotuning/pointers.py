"""Tensors that a kernel reaches through a tensor of their addresses, as a grouped matmul does."""

import gc
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

_MOST_ADDRESSES = 2**16
# The heap of a Python that was built for a fixed address starts low.
_LOWEST_ON_HOST, _LOWEST_ON_GPU = 2**22, 2**32


class Pointer(NamedTuple):
    """Element `place` of the `table` holds an `address` in the storage of `target`."""

    name: str
    table: Any
    place: int
    address: int
    target: Any


def pointers_in(tensors: Iterable[tuple[str, Any]]) -> Iterator[Pointer]:
    """The program's objects are gone through only if all the numbers of some tensor could be addresses."""
    tables = [
        (name, one, addresses)
        for name, one in tensors
        if one.dtype in (torch.int64, torch.uint64) and one.numel() <= _MOST_ADDRESSES and one.is_contiguous()
        if any(addresses := one.reshape(-1).tolist())
        if min(filter(None, addresses)) >= (_LOWEST_ON_HOST if one.is_cpu else _LOWEST_ON_GPU)
    ]
    live = _by_storage() if tables else {}
    starts = sorted(live)
    for name, table, addresses in tables if live else ():
        found = []
        for place, address in enumerate(addresses):
            target = live[start := starts[bisect_right(starts, address) - 1]]
            if start <= address < start + target.untyped_storage().nbytes():
                found.append(Pointer(f"{name}[{place}]", table, place, address, target))
        # Among numbers as low as that heap, a few of any data lie in a tensor by chance.
        if len(found) == len(given := [*filter(None, addresses)]) or min(given) >= _LOWEST_ON_GPU:
            yield from found


def _by_storage() -> dict[int, Any]:
    """The largest tensor over each."""
    plain = [one for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter)]
    held = [
        one for one in plain if torch._C._has_storage(one) and not torch._is_functional_tensor(one) and not one.is_meta
    ]
    return {one.untyped_storage().data_ptr(): one for one in sorted(held, key=torch.Tensor.numel)}
