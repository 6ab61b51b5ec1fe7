"""Nsight Compute's table, in the layout of `--csv --page raw`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import kerndyno as kd
from kerndyno import backends
from kerndyno.backends.protocol import Binary, Call
from kerndyno.execute.messages import Job, JobStep
from kerndyno.explaining import nsight, on_cuda
from kerndyno.explaining.facts import Facts
from kerndyno.explaining.measuring import Subject
from kerndyno.study.settings import Settings


def table(*launches):
    """Each is a kernel's name, and the metrics that do not read 10, by a part of their names."""
    rows = [["ID", "Kernel Name", *nsight.METRICS], [""] * (2 + len(nsight.METRICS))]
    for number, (name, given) in enumerate(launches):
        values = [next((value for part, value in given.items() if part in metric), "10") for metric in nsight.METRICS]
        rows.append([number, name, *values])
    return "==PROF== Connected to process 1\n" + "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)


def test_each_run_is_described_by_its_longest_kernel():
    longest = {"time_duration": "3,000", "dram_throughput": "85.5", "grid_size": "1,024", "pipe_tensor": "n/a"}
    longest |= {
        "sectors_pipe_lsu_mem_global_op_ld": "320",
        "bytes_per_sector": "4",
        "bank_conflicts": "9",
        "ldgsts": "0",
    }
    end = ("kerndyno_end", {})
    log = table(("fill", {"time_duration": "1,000"}), ("gemm", longest), end, end, ("cut_short", {}))
    (counters, launched, launches), empty = nsight.profiles(log)
    assert (counters.kernel, counters.time_share, launched.blocks, launches, empty) == ("gemm", 0.75, 1024, 2, None)
    assert counters.busy["memory"] == pytest.approx(0.855) and "matrix" not in counters.pipes
    assert (counters.sector_use, counters.bank_conflicts) == ({"loads": 0.125}, 0.9)


def test_a_warp_that_reads_one_value_is_not_uncoalesced():
    (profile,) = nsight.profiles(table(("k", {"bytes_per_sector": "4"}), ("kerndyno_end", {})))
    assert profile.counters.sector_use == {"loads": 1.0, "stores": 1.0}


def test_loads_beside_asynchronous_copies_are_not_uncoalesced():
    half_each = {"sectors_pipe_lsu_mem_global_op_ld": "320", "bytes_per_sector": "16", "ldgsts": "5,120"}
    (profile,) = nsight.profiles(table(("k", half_each), ("kerndyno_end", {})))
    assert profile.counters.sector_use == {"loads": 1.0}


def test_it_never_sets_the_clocks_and_says_why_it_has_no_counters():
    assert "--config-file off --clock-control none" in " ".join(nsight.command("ncu", Path("log"), True))
    assert "administrators" in nsight.complaint("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    assert nsight.complaint("==ERROR== Failed to prepare kernel.\n") == "Nsight Compute says: Failed to prepare kernel"
    assert not nsight.complaint("==ERROR== The application returned an error code (1).")  # the probe knows more


@pytest.mark.parametrize("refused_in", [None, "log", "output"])
def test_counters_reach_their_configs_or_else_the_reason_does(monkeypatch, refused_in):
    """With a stand-in for the process that Nsight Compute watches."""
    pytest.importorskip("cuda.bindings")
    end, is_allowed = ("kerndyno_end", {}), not refused_in
    text = table(("k", {"dram_throughput": "90"}), end, ("k", {"block_size": "64"}), end) * is_allowed
    log, output = ("==ERROR== ERR_NVGPUCTRPERM" * (refused_in == place) for place in ("log", "output"))

    def probe(device, env, timeout_s, launcher):
        finish = partial(Path(launcher[-1]).write_text, text + log)
        return SimpleNamespace(watch=lambda *_: [], finish=finish, close=lambda: None, failure=output)

    has = {"count": 2, "threads": 2048, "blocks": 32, "registers": 2**16, "shared_bytes": 2**16}
    monkeypatch.setattr(on_cuda, "Probe", probe)
    monkeypatch.setattr(on_cuda, "nvidia_tool", str)
    monkeypatch.setattr(
        "kerndyno.backends.cuda.driver.multiprocessor_resources", lambda _: {**has, "reserved_shared_bytes": 0}
    )
    device, used = backends.find("cpu"), {"registers": 40, "shared_bytes": 0, "spill_bytes": 8, "local_bytes": 8}
    spec = SimpleNamespace(binary=None, job=Job((JobStep(0, Call("k"), kd.Launch(4, 128), ()),), (), {}))
    first, second = (Facts(kd.Trial("p", "k", "cuda:0", "", {}, {}, "ok", resources=used), device) for _ in range(2))
    with closing(on_cuda.CudaGatherer(device, Settings(), counters=True, asm=False)) as gatherer:
        for facts in (first, second):
            gatherer.gather(Subject(None, spec, facts), Binary(b"", []))
        gatherer.finish()
    assert (second.occupancy.threads, second.occupancy.spill_bytes) == (64 if is_allowed else 128, 8)
    if is_allowed:
        assert [facts.counters.busy["memory"] for facts in (first, second)] == [0.9, 0.1]
    else:
        assert not first.counters and "administrators" in first.missing[0]
