"""The example with a CMake library, from its table to its gate."""

import shutil
import subprocess

import pytest
from kit import ROOT, small_table

import kerndyno as kd


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
@pytest.mark.worker
def test_a_program_calls_the_winners_and_the_gate_sees_into_the_library(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    home = shutil.copytree(ROOT / "examples/cmake_library", tmp_path / "blur")
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], ["commit", "-m", "A version"]):
        run("git", *identity, *words)

    (problem,) = kd.load_problems(home / "problem.py")
    table = small_table(problem.with_axes(rows=[4]), "cpu")
    for suffix in ("h", "cmake"):
        table.save(home / f"program/blur_table.{suffix}")
    run("cmake", "-S", "program", "-B", "build")
    run("cmake", "--build", "build")
    chosen = {rows: table.lookup(rows=rows).config for rows in (4, 64, 1024)}
    lines = [f"{rows:4} rows: {one['FLAGS']}, THREADS={one['THREADS']}, peak 4" for rows, one in chosen.items()]
    assert run("build/program").splitlines() == lines

    inner = home / "library/src/down.c"
    inner.write_text(inner.read_text().replace("for (", "for (volatile int again = 0; again < 50; again++) for ("))
    options = {"axes": {"rows": [4]}, "config": {"THREADS": 1}, "timing": kd.Timing(max_s=0.2)}
    (row,) = kd.compare(home / "problem.py", against="HEAD", **options).rows
    assert (row.verdict, row.regression) == ("slower", True)
