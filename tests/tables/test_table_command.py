"""`kerndyno table` on the real CPU device."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cli_kit import cli_here

import kerndyno as kd
from kerndyno.cli import options
from kerndyno.study.tuner import Tuner

EXAMPLE = Path(__file__).parents[2] / "examples" / "dispatch_table"
CROSSOVER = 3000

# The kernels wait on the clock, so their times hold on a busy machine. One falls as the other rises, which keeps
# the crossover sharp.
SPIN = """
#include <stdint.h>
#include <time.h>

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

void spin(int64_t *out, int64_t n) {
    double share = (double)n / (n + CROSSOVER), end = now_us() + 300 * (RISING ? share : 1 - share);
    while (now_us() < end) {}
    out[0] = n;
}
"""
PROBLEM = """
import numpy as np
import kerndyno as kd

spin = kd.Problem(
    "spin",
    axes={{"n": [1024, 8192]}},
    args=lambda n: {{"out": kd.Out(1, np.int64), "n": np.int64(n)}},
    reference=lambda n: {{"out": np.array([n])}},
    kernels=[
        kd.Kernel("spin.c", name=name, constants={{"CROSSOVER": {crossover}, "RISING": rising}}, where={where})
        for name, rising in [("small", 1), ("large", 0)]
    ],
)
"""


def write_problem(folder, crossover=CROSSOVER, where=None, source=SPIN):
    (folder / "spin.c").write_text(source)
    (folder / "spin.py").write_text(PROBLEM.format(crossover=crossover, where=where))


def table_command(folder, *arguments):
    environment = {**os.environ, "KERNDYNO_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-m", "kerndyno", "table", "--no-sanitize", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spin")
    write_problem(folder)
    run = table_command(folder, "spin.py", "--device", "cpu", "--out", "table.json", "--out", "table.h")
    assert (run.returncode, "Wrote table.json, table.h.\n" in run.stderr) == (0, True), run.stderr
    return folder, run.stdout


@pytest.mark.alone
def test_two_kernels_give_two_ranges_that_meet_at_their_crossover(made):
    folder, printed = made
    ranges = json.loads((folder / "table.json").read_text())["tables"][0]["groups"][0]["tree"]["ranges"]
    assert [part["choices"][0]["kernel"] for part in ranges] == ["small", "large"]
    assert ranges[0]["below"] == pytest.approx(CROSSOVER, rel=0.1)
    assert kd.Table.load(folder / "table.json").lookup(n=10**9).kernel == "large"
    assert "mean loss" in printed and "worst loss" in printed and "over the best single config" in printed


@pytest.mark.alone
def test_the_header_gives_the_command_as_it_was_typed(made):
    header = (made[0] / "table.h").read_text()
    assert "Command: kerndyno table --no-sanitize spin.py --device cpu --out table.json --out table.h\n" in header
    assert str(made[0]) not in header


@pytest.mark.alone
def test_a_repeated_run_gives_the_same_figures_from_the_store(made):
    run = table_command(made[0], "spin.py", "--device", "cpu", "--json", "-")
    assert json.loads(run.stdout)["tables"] == json.loads((made[0] / "table.json").read_text())["tables"]


@pytest.mark.alone
def test_check_passes_until_the_kernels_change(made, tmp_path):
    shutil.copytree(made[0], tmp_path, dirs_exist_ok=True)
    run = table_command(tmp_path, "--check", "table.json")
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, "The table still holds."), run.stdout + run.stderr
    write_problem(tmp_path, crossover=CROSSOVER * 8)
    run = table_command(tmp_path, "spin.py", "--check", "table.json", "--json", "-")
    assert run.returncode == 1
    assert any("slower than small" in reason for reason in json.loads(run.stdout)["reasons"])


def test_no_valid_config_exits_1_and_keeps_the_old_file(tmp_path, capfd):
    write_problem(tmp_path, source=SPIN.replace("out[0] = n", "out[0] = -n"))
    (tmp_path / "table.json").write_text(old := (EXAMPLE.parents[1] / "tests/formats/table-1.json").read_text())
    run = cli_here(capfd, "table", "spin.py", "--device", "cpu", "--out", "table.json", cwd=tmp_path)
    assert run.returncode == 1 and "has no valid config" in run.stdout
    assert (tmp_path / "table.json").read_text() == old


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["spin.py", "--out", "table.txt"], "suffix"),
        (["spin.py", "--out", "table.json"], "as a string"),
        (["spin.py", "--tolerance", "2"], "Write 0.02"),
        (["--out", "table.json"], "TARGET"),
        (["--check", "table.json", "--out", "table.h"], "--check"),
        (["--check", "missing.json"], "Cannot read"),
    ],
)
def test_bad_usage_exits_2(tmp_path, capfd, arguments, message):
    write_problem(tmp_path, where="lambda n: n > 0")
    run = cli_here(capfd, "table", *arguments, cwd=tmp_path)
    assert run.returncode == 2 and message in " ".join(run.stderr.split())


def test_the_example_builds_and_sorts(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(options, "timing", lambda cache: kd.Timing(runs=5, statistic="min"))
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    run = cli_here(capfd, "table", "problem.py", "--out", "sort_table.h", cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    subprocess.run(["cc", "-O2", "-Wall", "-Werror", "main.c", "-o", "sort"], cwd=tmp_path, check=True)
    lines = subprocess.run([tmp_path / "sort"], capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0].endswith("insertion.c") and lines[-1].endswith("radix.c")


@pytest.mark.parametrize("flag", ["--out", "--json"])
def test_the_problem_file_is_never_written_over(tmp_path, capfd, flag):
    write_problem(tmp_path)
    before = (tmp_path / "spin.py").read_text()
    run = cli_here(capfd, "table", "spin.py", flag, "spin.py", cwd=tmp_path)
    assert (run.returncode, "left alone" in run.stderr, (tmp_path / "spin.py").read_text()) == (2, True, before)


def test_check_finds_its_own_problem_and_measures_as_the_table_was_measured(tmp_path, monkeypatch):
    for name in ("mine", "other", "tables"):
        (tmp_path / name).mkdir()
        write_problem(tmp_path / name)
    monkeypatch.chdir(tmp_path / "mine")
    problem = kd.load_problems("spin.py")[0].with_axes(n=[100])
    kd.make_table(problem, timing=kd.Timing(runs=2, statistic="min")).save("../tables/t.json")
    assert json.loads((tmp_path / "tables/t.json").read_text())["targets"] == ["../mine/spin.py"]

    monkeypatch.chdir(tmp_path / "other")
    asked, tune = [], Tuner.tune
    monkeypatch.setattr(Tuner, "tune", lambda *args: asked.extend(trials := tune(*args)) or trials)
    assert not kd.check_table("../tables/t.json").stale
    assert {(trial.case["n"], trial.statistic) for trial in asked} == {(100, "min")}
    write_problem(tmp_path / "mine", source=SPIN.replace("out[0] = n", "out[0] = -n"))
    assert kd.check_table("../tables/t.json").stale
