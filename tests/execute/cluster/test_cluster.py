"""Searches on a real Dask cluster."""

import importlib
import itertools
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest
from kit import (
    TWICE,
    at_one_size,
    by,
    is_running,
    on,
    small_table,
    statuses,
    tune,
    twice,
    twice_args,
    twice_kernel,
    twice_problem,
    wait_for,
)

import kerndyno as kd
from kerndyno.execute.cluster import connect
from kerndyno.study.study import Study
from kerndyno.tables.table import contents_of

WAITING = """
import time
import numpy as np
import kerndyno as kd

def wait(x, I):
    time.sleep(0.001 if I == 7 else 0.01)
    return {"y": 2 * x}

problem = kd.Problem(
    "waiting",
    args=lambda rng: {"x": kd.In(rng.random(8)), "y": kd.Out(8, "float64")},
    check=lambda x, y: np.array_equal(2 * x, y),
    kernels=[kd.Function(wait, params={"I": range(60)})],
)
"""


@pytest.fixture
def waiting(tmp_path):
    (tmp_path / "waiting.py").write_text(WAITING)
    return tmp_path / "waiting.py"


def stored(path):
    """When each config's record was written."""
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as store:
        rows = store.execute("SELECT record, written FROM records WHERE kind = 'trial'").fetchall()
        return sorted((json.loads(record)["config"]["I"], written) for record, written in rows)
    return []


def assert_each_once(results, store):
    assert sorted(trial.config["I"] for trial in results.trials) == list(range(60))
    assert [config for config, _ in stored(store)] == list(range(60))
    assert {trial.status for trial in results.trials} <= {"ok", "pruned"}
    assert [best.config for best in results.best] == [{"I": 7}]
    assert len({trial.measured_on for trial in results.trials if trial.finalist}) == 1


def once(condition, action):
    """A progress callback that acts the first time that its condition holds."""
    done = []
    return lambda label, count, _: done.append(action()) if not done and condition(label, count) else None


@pytest.mark.worker
def test_two_workers_share_a_search_and_leave_nothing_behind(cluster, waiting, tmp_path):
    results = tune(waiting, scheduler=cluster.client, store=tmp_path / "s.db")
    assert_each_once(results, tmp_path / "s.db")
    assert {(trial.device, trial.measured_on) for trial in results.trials} == {("cpu", "cpu@a"), ("cpu", "cpu@b")}
    assert cluster.started_by("a") + cluster.started_by("b") == []
    assert [*cluster.folder.glob("[ab]/tmp/*"), *cluster.folder.glob("[ab]/*.sqlite")] == []
    again = tune(waiting, scheduler=cluster.client, store=tmp_path / "s.db")
    assert (all(trial.reused for trial in again.trials), again.best[0].median_s) == (True, results.best[0].median_s)


@pytest.mark.parametrize(("victim", "phase", "after"), [("b", "Tuning", 25), ("a", "Finals", 1)])
@pytest.mark.worker
def test_a_worker_is_killed(cluster, waiting, tmp_path, victim, phase, after):
    orphans = []

    def kill():
        orphans.extend(cluster.started_by(victim))
        cluster.kill(victim)

    progress = once(lambda label, count: label.startswith(phase) and count >= after, kill)
    results = tune(waiting, scheduler=cluster.address, store=tmp_path / "s.db", progress=progress)
    assert_each_once(results, tmp_path / "s.db")
    assert results.best[0].measured_on != f"cpu@{victim}"
    assert any(note.startswith(f"cpu@{victim} was lost") for note in results.notes)
    assert len(orphans) == 2
    wait_for(lambda: not any(map(is_running, orphans)), 20)


@pytest.mark.worker
def test_the_client_is_killed_and_started_again(cluster, waiting, tmp_path):
    store, out = tmp_path / "s.db", tmp_path / "r.json"
    command = [sys.executable, "-m", "kerndyno", "tune", waiting, "--scheduler", cluster.address, "--store", store]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as first:
        wait_for(lambda: len(stored(store)) >= 20)
        first.kill()
    before = stored(store)
    assert len(before) < 60
    wait_for(lambda: not cluster.started_by("a") and not cluster.started_by("b"), 20)
    bare = os.environ | {"CC": "no-such-compiler"}  # a client needs no device of its own
    subprocess.run([*command, "--json", out], check=True, capture_output=True, env=bare)
    results = kd.Results.load(out)
    assert_each_once(results, store)
    assert len(set(before) - set(stored(store))) <= 2  # what the finals measured again, having been pruned
    assert sum(trial.reused for trial in results.trials) >= len(before) - 2


def test_a_worker_joins_and_an_agent_is_replaced(cluster, without_b, waiting, tmp_path):
    def upset():
        cluster.add("c")
        os.kill(cluster.started_by("a")[0], signal.SIGKILL)
        wait_for(lambda: len(cluster.client.nthreads()) == 2)

    progress = once(lambda label, count: label.startswith("Tuning") and count >= 2, upset)
    results = tune(waiting, scheduler=cluster.client, store=tmp_path / "s.db", progress=progress)
    assert_each_once(results, tmp_path / "s.db")
    assert {trial.measured_on for trial in results.trials} == {"cpu@a", "cpu@c"}


@pytest.mark.worker
def test_no_kernel_takes_a_dask_worker_down(cluster):
    faults = "if (K == 1) *(volatile int*)0 = 1; if (K == 2) spin(2e7); if (K == 3) y[n] = 0;"
    faults += "if (K == 4) { kill(getppid(), SIGKILL); _exit(1); }"  # its agent, once: an orphan has another parent
    body = f"{faults}\n#if K == 5\nnonsense\n#endif\n{TWICE}"
    problem = twice("cpu", body, "#include <signal.h>\n#include <unistd.h>", params={"K": range(7)})
    present = set(cluster.client.nthreads())
    results = tune(problem, scheduler=cluster.client, timeout_s=1.5)
    expected = ["ok", "crashed", "timeout", "wrong", "crashed", "compile_error", "ok"]
    assert statuses(results, "K") == dict(enumerate(expected))
    assert "3 workers were lost while they had it" in by(results, "K")[4].message
    assert set(cluster.client.nthreads()) == present


@pytest.mark.worker
def test_a_slow_config_does_not_hold_up_a_learning_search(cluster, tmp_path, monkeypatch):
    """The first to run on `a`, which shares the client's machine, ends only when several more batches have run."""
    monkeypatch.setenv("KERNDYNO_LOCK_DIR", str(cluster.folder / "a"))
    marks = tmp_path / "marks"
    marks.mkdir()

    def wait(x, A, B):
        while os.environ["SLOWNESS"] == "1" and len(list(marks.iterdir())) < 25:
            time.sleep(0.01)
        (marks / f"{A} {B}").touch()
        return {"y": 2 * x}

    problem = twice_problem([kd.Function(wait, params={"A": range(30), "B": range(30)})])
    first, again = (tune(problem, scheduler=cluster.client, budget=40, timeout_s=30) for _ in range(2))
    assert {trial.status for trial in first.trials} <= {"ok", "pruned"}
    assert len({str(trial.config) for trial in first.trials}) == len(first.trials) == 40
    assert {str(trial.config) for trial in again.trials} == {str(trial.config) for trial in first.trials}


def test_a_faster_device_never_picks_the_winner(cluster):
    """Whatever `b` measures is fastest on `a`, yet looks slower in the search than all that `a` measures."""
    marks = cluster.folder / f"seen-{time.monotonic_ns()}"
    marks.mkdir()

    def wait(x, I):  # noqa: E741
        slowness = int(os.environ["SLOWNESS"])
        with suppress(FileExistsError), (marks / str(I)).open("x") as mark:
            mark.write(str(slowness))
        time.sleep(slowness * (0.004 if (marks / str(I)).read_text() == "5" else 0.007))
        return {"y": 2 * x}

    problem = twice_problem([kd.Function(wait, params={"I": range(8)})])
    results = tune(problem, scheduler=cluster.client)
    (best,) = results.best
    assert (best.measured_on, (marks / str(best.config["I"])).read_text()) == ("cpu@a", "5")
    assert best.median_s < 0.02
    for made in (results, contents_of(small_table(at_one_size(problem), scheduler=cluster.client))):
        assert any(note.startswith("cpu@b read slower than cpu@a") for note in made.notes)


@pytest.mark.parametrize(("factors", "readings"), [([4], 1), ([1, 4, 4], 99)])
def test_a_disturbed_reading_on_the_lead_keeps_no_winner_out(cluster, monkeypatch, factors, readings):
    """`b`'s first config is the fastest. The lead holds up one whole reading of it, or most runs of every reading."""
    marks = cluster.folder / f"seen-{time.monotonic_ns()}"
    marks.mkdir()

    def wait(x, K):
        if (slowness := int(os.environ["SLOWNESS"])) == 5:
            with suppress(FileExistsError), (marks / "first").open("x") as mark:
                mark.write(str(K))
        wins = (marks / "first").exists() and (marks / "first").read_text() == str(K)
        time.sleep(slowness * (0.003 if wins else 0.006))
        return {"y": 2 * x}

    screen, taken = Study.screen, itertools.count()

    def disturbed(field, *candidates):
        for outcome in screen(field, *candidates):
            samples_s = [factor * outcome.measurement.min_s for factor in factors]
            held_up = replace(outcome, measurement=replace(outcome.measurement, samples_s=samples_s))
            yield held_up if next(taken) < readings else outcome

    monkeypatch.setattr(Study, "screen", disturbed)
    (best,) = tune(twice_problem([kd.Function(wait, params={"K": range(30)})]), scheduler=cluster.client).best
    assert best.config == {"K": int((marks / "first").read_text())}


def test_a_best_that_fails_on_the_lead_gives_way_to_the_next(cluster):
    marks = cluster.folder / f"seen-{time.monotonic_ns()}"
    marks.mkdir()

    def double(x, K):
        """`b`'s first config is its fastest, and is wrong on `a`."""
        if on_b := os.environ["SLOWNESS"] == "5":
            with suppress(FileExistsError), (marks / "first").open("x") as mark:
                mark.write(str(K))
        odd = (marks / "first").exists() and (marks / "first").read_text() == str(K)
        time.sleep(0.004 if odd else 0.01)
        return {"y": x if odd and not on_b else 2 * x}

    results = tune(twice_problem([kd.Function(double, params={"K": range(8)})]), scheduler=cluster.client)
    odd = int((marks / "first").read_text())
    assert statuses(results, "K") == {k: "wrong" if k == odd else "ok" for k in range(8)}
    assert by(results, "K")[odd].measured_on == "cpu@a"


def test_sources_headers_and_modules_travel_and_inputs_are_made_there(cluster, without_b, tmp_path, monkeypatch):
    home, makers = tmp_path / "home", tmp_path / "makers"
    for name, text in {
        "real/factor.h": '#include "../two.h"\n#define FACTOR TWO\n#if K == 2\n#error no\n#endif\n',
        "two.h": "#define TWO 2\n",
        "k.c": '#include "linked/factor.h"\n'
        "void k(float* x, float* y) { for (int i = 0; i < 8; i++) y[i] = FACTOR * x[i]; }",
        "travelling_answer.py": "def double(x):\n    return 2 * x\n",
        "problem.py": f"""
import os
import numpy as np
import kerndyno as kd

def args(rng):
    with open({str(makers)!r}, "a") as file:
        print(os.environ.get("SLOWNESS", "client"), file=file)
    return {{"x": kd.In(rng.random(8, np.float32)), "y": kd.Out(8, "float32")}}

def reference(x):
    from travelling_answer import double
    return double(x)

kernel = kd.Kernel("k.c", params={{"K": [0, 1, 2]}}, where=lambda x: x.nbytes == 4 * len(x))
problem = kd.Problem("p", args=args, reference=reference, kernels=[kernel])
""",
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "linked").symlink_to("real")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    # The worker is on this machine, so the files are taken away before it compiles.
    hide = once(lambda label, _: label.startswith("Tuning"), lambda: home.rename(tmp_path / "gone"))
    results = tune(home / "problem.py", scheduler=cluster.client, progress=hide)
    assert statuses(results, "K") == {0: "ok", 1: "ok", 2: "compile_error"}
    assert "\nlinked/factor.h:4" in by(results, "K")[2].message
    assert str(cluster.folder) not in by(results, "K")[2].message
    assert set(makers.read_text().split()) == {"1"}


def test_further_sources_and_libraries_travel(cluster, without_b, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "one.h").write_text("#define ONE 1\n")
    (home / "one.c").write_text('#include "one.h"\nint one(void) { return ONE; }\n')
    linking = ["cc", "-shared", "-fPIC", "-Wl,-soname,libtwo.so.1", "-o", home / "libtwo.so.1", "-xc", "-"]
    subprocess.run(linking, input=b"int two(void) { return 2; }", check=True)
    (home / "libtwo.so").symlink_to("libtwo.so.1")
    more = {"sources": [home / "one.c"], "libraries": [home / "libtwo.so"], "args": ["x", "y", "n"]}
    kernel = twice_kernel("cpu", "FOR(i, n) y[i] = one() * two() * x[i];", "int one(void), two(void);", **more)
    problem = twice_problem([kernel], args=lambda n, rng: {"tile": kd.Local(lambda n: n), **twice_args(n, rng)})
    hide = once(lambda label, _: label.startswith("Tuning"), lambda: home.rename(tmp_path / "gone"))
    assert tune(problem, scheduler=cluster.client, progress=hide).trials[0].status == "ok"
    with pytest.raises(kd.Error, match="`build` of k cannot run on a cluster"):
        tune(twice("cpu", build="make", libraries=["libk.a"]), scheduler=cluster.client)


def test_a_rule_may_read_an_input_and_unseeded_inputs_are_then_refused(cluster, without_b):
    problem = twice(
        "cpu", params={"K": [1, 2]}, where=lambda x, K: (x + 0)[0] >= K and x.min() >= K and np.all(np.sort(x)[:1] >= K)
    )
    assert statuses(tune(problem, scheduler=cluster.client), "K") == {1: "ok"}
    unseeded = twice_problem(problem.kernels, args=lambda n: twice_args(n, np.random.default_rng()))
    with pytest.raises(kd.Error, match=r"On the worker .: `args` of twice gives other arguments.*from `rng`"):
        tune(unseeded, scheduler=cluster.client)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.worker
def test_another_model_gets_its_own_table_and_dasks_single_thread_is_not_imposed(cluster, without_b):
    cluster.add("c", "--nanny", before=["taskset", "-c", str(min(os.sched_getaffinity(0)))])
    wait_for(lambda: len(cluster.client.nthreads()) == 2)
    problem = twice("cpu", f'if (getenv("OMP_NUM_THREADS")) return; {TWICE}', "#include <stdlib.h>")
    table = small_table(at_one_size(problem), scheduler=cluster.client)
    assert [table.lookup(n=1000, device=name).kernel for name in ("cpu@a", "cpu@c")] == ["k", "k"]
    assert table.failures == ()


@on("cuda")
def test_workers_with_a_gpu(cluster, device):
    results = tune(twice(device, f"spin(20 * K); {TWICE}", params={"K": range(1, 13)}), scheduler=cluster.client)
    assert Counter(trial.config["K"] for trial in results.trials) == Counter(range(1, 13))
    assert {trial.measured_on for trial in results.trials} == {"cuda:0@a", "cuda:0@b"}
    assert [(best.device, best.config) for best in results.best] == [("cuda:0", {"K": 1})]


def test_errors_name_the_worker_and_the_cause(cluster, without_b, monkeypatch):
    with pytest.raises(kd.Error, match=r"On the worker a: `reference` of twice .*raised ZeroDivisionError"):
        tune(twice_problem(twice("cpu").kernels, reference=lambda x: 1 // 0), scheduler=cluster.client)
    with pytest.raises(kd.Error, match=r"(?s)No worker of the cluster can run this.*There is no device 'cpu:3'"):
        tune(twice("cpu"), "cpu:3", scheduler=cluster.client)
    with pytest.raises(kd.Error, match=r"No worker has the device 'cdua'.*Did you mean 'cuda'"):
        tune(twice("cpu"), ["cpu", "cdua"], scheduler=cluster.client)
    monkeypatch.setattr(kd, "__version__", "99")
    with pytest.raises(kd.Error, match=r"It has kerndyno .*\. Install kerndyno 99 on Python"):
        tune(twice("cpu"), scheduler=cluster.client)


def test_a_cluster_with_no_worker(cluster, monkeypatch):
    from kerndyno.execute.cluster import registry

    monkeypatch.setattr(registry, "PATIENCE_S", 0.2)
    monkeypatch.setattr(cluster.client, "nthreads", dict)
    with pytest.raises(kd.Error, match=f"no worker for this in 0.2 s. Start one with `dask worker {cluster.address}`"):
        tune(twice("cpu"), scheduler=cluster.client)


def test_a_scheduler_that_is_not_there_or_no_dask(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(connect, "_CONNECT_S", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(kd.Error, match=r"Cannot reach a Dask scheduler at tcp://127\.0\.0\.1"):
            tune(twice("cpu"), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    for bad in ("", 8786):
        with pytest.raises(kd.Error, match="neither a Dask Client nor an address"):
            tune(twice("cpu"), scheduler=bad)
    monkeypatch.setattr(connect, "find_spec", lambda name: None)
    with pytest.raises(kd.Error, match=r"pip install '\.\[distributed\]'"):
        tune(twice("cpu"), scheduler="")


def test_a_worker_that_freezes_is_given_up(cluster, waiting, tmp_path, monkeypatch):
    from kerndyno.execute.cluster import link, registry

    monkeypatch.setattr(registry, "SILENCE_S", 2.5)
    monkeypatch.setattr(link, "_CLOSING_S", 0.5)
    freeze = once(lambda label, count: count >= 20, lambda: cluster.workers["b"].send_signal(signal.SIGSTOP))
    try:
        results = tune(waiting, scheduler=cluster.client, store=tmp_path / "s.db", progress=freeze)
    finally:
        cluster.kill("b")
    assert_each_once(results, tmp_path / "s.db")
    assert "cpu@b was lost, and its trials were run again. It gave no answer in 2.5 s." in results.notes


def test_what_fails_on_one_worker_alone_costs_no_config(cluster):
    def double(x, K):
        assert os.environ["SLOWNESS"] == "1", "b lacks something"
        return {"y": 2 * x if K else x}

    def args(n, rng):
        assert os.environ["SLOWNESS"] == "1", "b lacks the data"
        return twice_args(n, rng)

    for options, words in (({}, "failed on cpu@b and passed on cpu@a"), ({"args": args}, "left out. On the worker b")):
        problem = twice_problem([kd.Function(double, params={"K": range(8)})], **options)
        results = tune(problem, scheduler=cluster.client, store=False)
        assert statuses(results, "K") == {k: "ok" if k else "wrong" for k in range(8)}
        assert [words in note for note in results.notes if "b lacks" in note] == [True]


def test_a_module_that_the_worker_can_see_finds_the_data_beside_it(cluster, without_b, tmp_path, monkeypatch):
    (tmp_path / "factor.txt").write_text("2")
    (tmp_path / "reader_of_factors.py").write_text(
        "import pathlib\ndef answer(x):\n    return x * int(pathlib.Path(__file__).with_name('factor.txt').read_text())"
    )
    monkeypatch.syspath_prepend(tmp_path)
    problem = twice_problem(twice("cpu").kernels, reference=importlib.import_module("reader_of_factors").answer)
    assert tune(problem, scheduler=cluster.client).complete
