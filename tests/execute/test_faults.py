"""Crashes, hangs and interruptions cost one trial at most."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from kit import ROOT, TWICE, by, children, is_running, statuses, tune, twice, wait_for

from kerndyno.execute import process

pytestmark = pytest.mark.worker
FAULT = "ONCE *(volatile int*)8 = 1;"
# So that it neither takes a core from other tests nor depends on having one.
SLEEPS = "#include <unistd.h>\n#define spin(us) usleep(us)"


def test_two_crashing_configs_of_ten(device):
    body = f"if (ID == 3 || (ID == 6 && calls == 2)) {{ {FAULT} }} {TWICE} ONCE calls += 1 + 0 * (id = ID);"
    results = tune(twice(device, body, "STATE int calls; STATE volatile int id;", params={"ID": range(10)}))
    assert statuses(results, "ID") == {i: "crashed" if i in (3, 6) else "ok" for i in range(10)}
    assert sum(trial.median_s is not None for trial in results.trials) == 8
    assert {"cpu": "Segmentation fault", "cuda": "CUDA_ERROR"}[device] in by(results, "ID")[3].message


def test_a_crash_keeps_the_kernels_last_words():
    results = tune(twice("cpu", "assert(n < 0); ", "#include <assert.h>"))
    assert "n < 0" in results.trials[0].message
    assert not results.complete


def test_a_kernel_that_exits_or_overruns_far_is_a_crash():
    bodies = ["exit(0)", "FOR(i, 100000000) y[i] = 0", "(void)0"]
    results = tune(twice("cpu", f"BODY; {TWICE}", "#include <stdlib.h>", params={"BODY": bodies}))
    assert list(map(statuses(results, "BODY").get, bodies)) == ["crashed", "crashed", "ok"]


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.alone])], indirect=True
)
def test_a_hang_times_out_and_leaves_no_process(device):
    before = set(children(os.getpid()))
    waits = SLEEPS if device == "cpu" else ""
    results = tune(twice(device, f"spin(US); {TWICE}", waits, params={"US": [1, 15_000_000, 2]}), timeout_s=2)
    assert statuses(results, "US") == {1: "ok", 15_000_000: "timeout", 2: "ok"}
    new = set(children(os.getpid())) - before
    assert all(b"nvrtc_server" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in new)  # these end when idle


def test_a_worker_with_a_head_start_is_taken_over_or_ended():
    before = set(children(os.getpid()))
    with process.head_start():
        (early,) = set(children(os.getpid())) - before
        results = tune(twice("cpu", f"{TWICE} if (getpid() != {early}) y[0] = -1;", "#include <unistd.h>"))
    with process.head_start():
        assert len(set(children(os.getpid())) - before) == 1
    assert [trial.status for trial in results.trials] == ["ok"]
    assert set(children(os.getpid())) == before


def test_a_slow_config_within_the_limit_is_measured():
    results = tune(twice("cpu", f"spin(3e5); {TWICE}", SLEEPS), timeout_s=1.2)
    assert results.best[0].median_s >= 0.3


def test_only_the_config_with_the_error_fails_to_compile(device):
    results = tune(twice(device, before="#if V == 2\n#error two is out\n#endif", params={"V": [1, 2, 3]}))
    assert statuses(results, "V") == {1: "ok", 2: "compile_error", 3: "ok"}
    assert "two is out" in by(results, "V")[2].message


SCRIPT = """
import sys
sys.path.insert(0, {tests!r})
import kit
results = kit.tune(kit.twice({device!r}, "spin(US); " + kit.TWICE, params={{"US": [1, 2, 3, {last}]}}), store={store!r})
print(sum(trial.reused for trial in results.trials), len(results.trials))
"""


def stored_trials(store):
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as db,
    ):
        return db.execute("SELECT count(*) FROM records WHERE kind = 'trial'").fetchone()[0]
    return 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_ends_its_worker_and_keeps_its_trials(device, how, tmp_path):
    """The script has no __main__ guard."""
    store, script = tmp_path / "store.db", tmp_path / "script.py"
    script.write_text(SCRIPT.format(tests=str(ROOT / "tests"), device=device, store=str(store), last=15_000_000))
    with subprocess.Popen(
        [sys.executable, script],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            wait_for(lambda: stored_trials(store) == 3)
            workers = children(run.pid)
            run.send_signal(how)
            run.wait(10)
        finally:
            run.kill()
    assert workers
    wait_for(lambda: not any(map(is_running, workers)), 10)

    text = SCRIPT.format(tests=str(ROOT / "tests"), device=device, store=str(store), last=4)
    # From standard input, as in a notebook, there is no main file to import again.
    again = subprocess.run([sys.executable, "-"], input=text, capture_output=True, text=True, timeout=120)
    assert again.stdout.split() == ["3", "4"], again.stderr
