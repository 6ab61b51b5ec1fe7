"""Nsight Compute's table, in the layout of `--csv --page raw`."""

from pathlib import Path

import pytest

from kerndyno.explaining import nsight


def table(*launches):
    """Each is a kernel's name, and the metrics that do not read 10, by a part of their names."""
    rows = [["ID", "Kernel Name", *nsight.METRICS], [""] * (2 + len(nsight.METRICS))]
    for number, (name, given) in enumerate(launches):
        values = [next((value for part, value in given.items() if part in metric), "10") for metric in nsight.METRICS]
        rows.append([number, name, *values])
    return "==PROF== Connected to process 1\n" + "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)


def test_each_run_is_described_by_its_longest_kernel():
    longest = {"time_duration": "3,000", "dram_throughput": "85.5", "grid_size": "1,024", "pipe_tensor": "n/a"}
    longest |= {"sectors_pipe_lsu_mem_global_op_ld": "320", "bytes_per_sector": "4", "bank_conflicts": "9"}
    end = ("kerndyno_end", {})
    log = table(("fill", {"time_duration": "1,000"}), ("gemm", longest), end, end, ("cut_short", {}))
    (counters, launched, launches), empty = nsight.profiles(log)
    assert (counters.kernel, counters.time_share, launched.blocks, launches, empty) == ("gemm", 0.75, 1024, 2, None)
    assert counters.busy["memory"] == pytest.approx(0.855) and "matrix" not in counters.pipes
    assert (counters.sector_use, counters.bank_conflicts) == ({"loads": 0.125}, 0.9)


def test_a_warp_that_reads_one_value_is_not_uncoalesced():
    (profile,) = nsight.profiles(table(("k", {"bytes_per_sector": "4"}), ("kerndyno_end", {})))
    assert profile.counters.sector_use == {"loads": 1.0, "stores": 1.0}


def test_it_never_sets_the_clocks_and_says_why_it_has_no_counters():
    assert "--config-file off --clock-control none" in " ".join(nsight.command("ncu", Path("log"), True))
    assert "administrators" in nsight.complaint("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    assert nsight.complaint("==ERROR== Failed to prepare kernel.\n") == "Nsight Compute says: Failed to prepare kernel"
