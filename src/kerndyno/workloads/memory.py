"""Refuses a size before its arrays are made."""

import os

import kerndyno as kd


def require_room(problem: str, least_bytes: int) -> None:
    """A system that overcommits grants any allocation, and ends the process once that is filled."""
    has = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if least_bytes > has:
        raise kd.Error(
            f"{problem} needs at least {least_bytes / 2**30:,.0f} GiB of memory at this size, and the host has "
            f"{has / 2**30:,.0f} GiB. Use a smaller case."
        )
