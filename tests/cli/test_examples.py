import json
import subprocess
import sys

import pytest
from kit import ROOT, cli

import kerndyno as kd


@pytest.mark.parametrize(("name", "flags", "cases"), [("saxpy", ["--axis", "n=100003"], 2), ("reduce", [], 1)])
def test_a_problem_example_tunes(device, name, flags, cases):
    done = cli("tune", ROOT / "examples" / name / "problem.py", *flags, "--device", device, "--json", "-")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert {trial["status"] for trial in results["trials"]} <= {"ok", "pruned", "unsupported"}
    assert len({str(trial["case"]) for trial in results["trials"]}) == cases
    assert all(best["checked"] for best in results["best"])


def test_the_runner_example(device):
    done = subprocess.run([sys.executable, ROOT / "examples/runner/square.py", device], capture_output=True, text=True)
    assert done.stdout.startswith("[0. 1. 4. 9.]"), done.stderr


def test_the_example_for_kernel_tuners_users(device):
    results = kd.tune(ROOT / "examples/moving_over/from_kernel_tuner.py", device, timing=kd.Timing(runs=2))
    assert {trial.status for trial in results.trials} <= {"ok", "pruned"}
    assert results.best[0].checked
