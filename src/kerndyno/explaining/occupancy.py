"""How many blocks of a launch a multiprocessor of an NVIDIA GPU holds, and what keeps it from holding more."""

from typing import NamedTuple

from kerndyno.explaining.facts import Occupancy

# Registers go to each warp in these units, from one of four equal files. Shared memory goes in units too.
_WARP, _REGISTER_UNIT, _FILES, _SHARED_UNIT = 32, 256, 4, 128


class Launched(NamedTuple):
    """One launch of a kernel."""

    name: str
    blocks: int
    threads: int
    registers: int
    shared_bytes: int
    spill_bytes: int | None = None
    local_bytes: int | None = None


def occupancy_of(launch: Launched, has: dict[str, int]) -> Occupancy:
    """`has` is what `driver.multiprocessor_resources` gives."""
    warps = -(-launch.threads // _WARP)
    registers = _rounded_up(max(launch.registers, 1) * _WARP, _REGISTER_UNIT)
    shared_bytes = _rounded_up(launch.shared_bytes + has["reserved_shared_bytes"], _SHARED_UNIT)
    caps = {
        "threads": has["threads"] // _WARP // warps,
        "the number of blocks": has["blocks"],
        "registers": has["registers"] // _FILES // registers * _FILES // warps,
        "shared memory": has["shared_bytes"] // max(shared_bytes, 1),
    }
    capped_by = min(caps, key=caps.__getitem__)
    resident = max(1, caps[capped_by])
    return Occupancy(*launch[1:], has["count"], resident, resident * warps * _WARP / has["threads"], capped_by)


def _rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
