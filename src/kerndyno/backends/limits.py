"""Checks a launch against a GPU's limits. Every API's limits go by the same names."""

import math
from collections.abc import Sequence

from kerndyno.backends.protocol import DeviceInfo
from kerndyno.spec.errors import InvalidLaunch
from kerndyno.spec.launch import Launch


def per_axis(part: str, limits: Sequence[int]) -> dict[str, int]:
    return {f"max_{part}_{axis}": int(limit) for axis, limit in zip("xyz", limits, strict=False)}


def require_within_limits(launch: Launch, shared_bytes: int, info: DeviceInfo) -> None:
    threads = math.prod(launch.block)
    amounts = {
        "max_threads_per_block": (threads, f"The block {launch.block} has {threads} threads, which"),
        "max_shared_bytes": (shared_bytes, f"A block takes {shared_bytes} bytes of shared memory, which"),
    }
    for part, extent in (("block", launch.block), ("grid", launch.grid)):
        if 0 in extent:
            raise InvalidLaunch(f"The {part} {extent} is empty. kd.Launch.cover rounds up.")
        amounts |= {limit: (side, f"In the {part} {extent}, {side}") for limit, side in per_axis(part, extent).items()}
    for limit, (amount, subject) in amounts.items():
        if amount > info.limits.get(limit, amount):
            advice = " Launch.folded spreads a long grid over two dimensions." if limit == "max_grid_x" else ""
            raise InvalidLaunch(f"{subject} is past the limit {limit} = {info.limits[limit]}.{advice}")
    if launch.cluster and "cluster" not in info.features:
        raise InvalidLaunch(f"{info.id} has no thread block clusters.")
    if launch.cooperative and "cooperative" not in info.features:
        raise InvalidLaunch(f"{info.id} has no cooperative launches, so it cannot keep all blocks resident.")


def require_threads_within(launch: Launch, most: int, cause: str) -> None:
    """`most` is the limit of one compiled kernel, which may be below the device's."""
    if (threads := math.prod(launch.block)) > most:
        raise InvalidLaunch(
            f"The block {launch.block} has {threads} threads, past this kernel's limit of {most}, set by {cause}."
        )


def require_resident_together(launches: Sequence[Launch], resources: Sequence[dict[str, float]]) -> None:
    """Cooperative launches on different streams may wait for each other, so they must all fit at once."""
    shares: dict[object, float] = {}
    for launch, used in zip(launches, resources, strict=True):
        shares[launch.stream] = max(shares.get(launch.stream, 0), used.get("resident_share", 0))
    if (total := sum(shares.values())) > 1:
        raise InvalidLaunch(
            f"The cooperative launches of different streams take {total:.0%} of the blocks that can be resident "
            "together, past the limit of 100%."
        )
