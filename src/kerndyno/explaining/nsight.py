"""Has Nsight Compute read a GPU's counters, and turns its table into `Counters`."""

import contextlib
import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kerndyno.display.text import by
from kerndyno.explaining.facts import Counters
from kerndyno.explaining.gpu_rules import STALL_CAUSES
from kerndyno.explaining.occupancy import Launched

# It ends each run, and the other kernels with its prefix are kerndyno's own too.
_END, _OURS = "kerndyno_end", "kerndyno_"
# Each launch is replayed many times, so no more than these are read in one process.
_MOST_LAUNCHES = 200
_PEAK = "avg.pct_of_peak_sustained_elapsed"
_BUSY = {
    "memory": f"gpu__dram_throughput.{_PEAK}",
    "L2": f"lts__throughput.{_PEAK}",
    "L1": f"l1tex__throughput.{_PEAK}",
}
_PIPES = {
    "matrix": f"sm__pipe_tensor_cycles_active.{_PEAK}",
    "float32": f"sm__pipe_fma_cycles_active.{_PEAK}",
    "float64": f"sm__pipe_fp64_cycles_active.{_PEAK}",
    "integer": f"sm__pipe_alu_cycles_active.{_PEAK}",
    "special function": f"sm__inst_executed_pipe_xu.{_PEAK}",
    "issue": f"sm__issue_active.{_PEAK}",
}
_HIT_RATES = {"L1": "l1tex__t_sector_hit_rate.pct", "L2": "lts__t_sector_hit_rate.pct"}
_STALLS = {cause: f"smsp__average_warps_issue_stalled_{cause}_per_issue_active.ratio" for cause in STALL_CAUSES}
_ACCESSES = {"loads": "global_op_ld", "stores": "global_op_st"}
_SECTORS = {
    kind: f"l1tex__t_sectors_pipe_lsu_mem_{kind}.sum"
    for kind in (*_ACCESSES.values(), "local_op_ld", "local_op_st", "global_op_atom", "global_op_red")
}
_REQUESTS = {name: f"l1tex__t_requests_pipe_lsu_mem_{kind}.sum" for name, kind in _ACCESSES.items()}
_SECTOR_BYTES = {name: f"smsp__sass_average_data_bytes_per_sector_mem_{kind}.ratio" for name, kind in _ACCESSES.items()}
_OTHERS = {
    "time": "gpu__time_duration.sum",
    "all stalls": "smsp__average_warp_latency_per_inst_issued.ratio",
    "conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "shared passes": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "shared busy": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum.pct_of_peak_sustained_elapsed",
    "lanes": "smsp__thread_inst_executed_per_inst_executed.ratio",
    "warps": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "moved": "dram__bytes.sum",
    "copied": "sm__sass_data_bytes_mem_global_op_ldgsts.sum",
    "blocks": "launch__grid_size",
    "threads": "launch__block_size",
    "registers": "launch__registers_per_thread",
    "static": "launch__shared_mem_per_block_static",
    "dynamic": "launch__shared_mem_per_block_dynamic",
}
_TABLES = (_BUSY, _PIPES, _HIT_RATES, _STALLS, _SECTORS, _REQUESTS, _SECTOR_BYTES, _OTHERS)
METRICS = [metric for table in _TABLES for metric in table.values()]


class Profile(NamedTuple):
    """Of one run: its longest kernel, and how many launches it made."""

    counters: Counters
    launched: Launched
    launches: int


def command(program: str, log: Path, is_cold: bool) -> list[str]:
    """Left to itself it would lock the clocks, and a user's settings file could have it do so too."""
    return [
        *(program, "--config-file", "off", "--clock-control", "none", "--cache-control", "all" if is_cold else "none"),
        *("--profile-from-start", "off", "--target-processes", "application-only", "--metrics", ",".join(METRICS)),
        *("--launch-count", str(_MOST_LAUNCHES), "--csv", "--page", "raw", "--print-units", "base"),
        *("--print-kernel-base", "function", "--log-file", str(log).replace("%", "%%")),
    ]


def complaint(log: str) -> str:
    """Why the log holds no counters, if it says."""
    if "ERR_NVGPUCTRPERM" in log:
        return "the driver lets only administrators read them (NVreg_RestrictProfilingToAdminUsers)"
    found = re.search(r"^==ERROR== (?!The application returned)(.+)", log, re.MULTILINE)
    return f"Nsight Compute says: {found[1].strip().rstrip('.')}" if found else ""


def profiles(log: str) -> list[Profile | None]:
    """One for each run that ended. None if it launched no kernel, or its counters could not be read."""
    runs: list[Profile | None] = []
    rows: list[dict[str, str]] = []
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        if (name := row.get("Kernel Name") or "") == _END:
            runs.append(profile_of(rows))
            rows = []
        elif name and not name.startswith(_OURS):
            rows.append(row)
    return runs


def profile_of(rows: Sequence[dict[str, str]]) -> Profile | None:
    def time_of(some: Sequence[dict[str, str]]) -> float:
        return sum(_values(row, _OTHERS).get("time", 0) for row in some)

    if not time_of(rows):
        return None
    longest = max(by(rows, lambda row: row["Kernel Name"]).values(), key=time_of)
    row = max(longest, key=lambda row: time_of([row]))
    others, sectors = _values(row, _OTHERS), _values(row, _SECTORS)
    busy, pipes = _values(row, _BUSY, 100), _values(row, _PIPES, 100)
    if not busy or not pipes:
        return None
    all_sectors = sum(sectors.values()) or 1
    uses_shared = others.get("shared busy", 0) >= 5 and "conflicts" in others
    counters = Counters(
        row["Kernel Name"],
        time_of(longest) / time_of(rows),
        busy,
        pipes,
        _values(row, _HIT_RATES, 100),
        _sector_use(row, sectors, others.get("copied", 0)),
        _values(row, _STALLS, others["all stalls"]) if others.get("all stalls") else {},
        bank_conflicts=min(1.0, others["conflicts"] / others["shared passes"]) if uses_shared else None,
        local_share=(sectors.get("local_op_ld", 0) + sectors.get("local_op_st", 0)) / all_sectors,
        atomic_share=(sectors.get("global_op_atom", 0) + sectors.get("global_op_red", 0)) / all_sectors,
        active_lanes=others.get("lanes"),
        achieved_occupancy=others["warps"] / 100 if "warps" in others else None,
        memory_bytes=others.get("moved"),
    )
    blocks, threads, registers, static, dynamic = (
        int(others.get(name, 0)) for name in ("blocks", "threads", "registers", "static", "dynamic")
    )
    return Profile(counters, Launched(counters.kernel, blocks, threads, registers, static + dynamic), len(rows))


def _sector_use(row: dict[str, str], sectors: dict[str, float], copied_bytes: float) -> dict[str, float]:
    """A warp that reads one value uses little of its sector too, but could not move any less.

    Asynchronous copies to shared memory count among the sectors of loads, but their bytes are counted apart.
    """
    requests, used = _values(row, _REQUESTS), _values(row, _SECTOR_BYTES, 32)
    if used.get("loads") and (loaded := sectors.get(_ACCESSES["loads"])):
        used["loads"] += copied_bytes / (32 * loaded)
    return {
        name: min(1.0, used[name]) if sectors[kind] > 2 * requests[name] else 1.0
        for name, kind in _ACCESSES.items()
        if used.get(name) and requests.get(name) and sectors.get(kind, 0) >= 0.1 * sum(sectors.values())
    }


def _values(row: dict[str, str], metrics: dict[str, str], whole: float = 1.0) -> dict[str, float]:
    """Without those that this GPU lacks."""
    values = {}
    for name, metric in metrics.items():
        with contextlib.suppress(ValueError):
            if math.isfinite(value := float((row.get(metric) or "").replace(",", ""))):
                values[name] = value / whole
    return values
