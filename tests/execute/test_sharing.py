"""Several devices of one model in one machine, and turns on one physical device."""

import dataclasses
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kit import (
    QUICK,
    TWICE,
    at_one_size,
    children,
    cli,
    on,
    small_table,
    statuses,
    tune,
    twice,
    twice_problem,
    wait_for,
)

import kerndyno as kd
from kerndyno import backends
from kerndyno.backends import locks
from kerndyno.study import search_loop
from kerndyno.study.search_loop import SearchLoop
from kerndyno.tables.document import Contents
from kerndyno.tables.table import contents_of

LOGGING = """
import time
import kerndyno as kd

def wait(y, I):
    start = time.monotonic()
    time.sleep(0.005)
    with open({log!r}, "a") as log:
        print(start, time.monotonic(), {who!r}, file=log)
    y[:] = 1

p = kd.Problem("p", args={{"y": kd.Out(1, "int32")}}, kernels=[kd.Function(wait, params={{"I": range(20)}})])
"""


def card(backend, bus, model="X"):
    address = None if bus is None else (0, bus, 0)
    cpu = backends.find("cpu")
    return dataclasses.replace(cpu, id=f"{backend}:{bus}", model=model, is_host=False, pci_address=address)


@pytest.fixture
def three_cpus(monkeypatch):
    """Two of one model and one of another, which all run on the real one."""
    cpu = backends.find("cpu")
    found = [dataclasses.replace(cpu, id=f"cpu:{i}", index=i, model=model) for i, model in enumerate("XXY")]
    monkeypatch.setattr(backends, "_discover", lambda name: found)


@pytest.mark.worker
def test_one_model_shares_a_search_and_another_gets_its_own(three_cpus):
    problem = twice("cpu", f"if (K == 3) *(volatile int*)0 = 1; spin(100 * K); {TWICE}", params={"K": range(1, 13)})
    results = tune(problem, "cpu:all")
    shared, own = results.groups()
    for group in (shared, own):
        assert sorted(trial.config["K"] for trial in group) == list(range(1, 13))
        assert statuses(kd.Results(group), "K") == {k: "crashed" if k == 3 else "ok" for k in range(1, 13)}
    assert {(t.device, t.measured_on) for t in shared} == {("cpu:0", "cpu:0"), ("cpu:0", "cpu:1")}
    assert {t.measured_on for t in shared if t.finalist} == {"cpu:0"}
    assert {(t.device, t.device_model, t.measured_on) for t in own} == {("cpu:2", "Y", None)}
    assert all(trial.reused for trial in tune(problem, ["cpu:0", "cpu:1"]).trials)


def test_bench_times_each_device_and_a_table_has_each_model(three_cpus):
    assert [t.device for t in kd.bench(twice("cpu"), "cpu:all", timing=QUICK).trials] == ["cpu:0", "cpu:1", "cpu:2"]
    assert [one.model for one in kd.devices(["cpu:2", "cpu:all"])] == ["Y", "X", "X", "Y"]
    document = json.dumps(small_table(at_one_size(twice("cpu")), "cpu:all").to_dict())
    assert [name in document for name in ("cpu:0", "cpu:1", "cpu:2")] == [True, False, True]


def test_a_table_with_a_section_for_each_device_of_one_model_still_holds(three_cpus):
    (first,), (second,) = (contents_of(small_table(twice("cpu"), name)).sections for name in ("cpu:0", "cpu:1"))
    both = kd.Table(Contents((first, second), 0.02))
    verdict = kd.check_table(both, twice("cpu"), timing=QUICK)
    assert not verdict.stale
    assert [note.startswith("twice on cpu:0: the mean loss") for note in verdict.notes] == [True, True]


@pytest.mark.worker
def test_an_interrupt_ends_all_workers_at_once(three_cpus, tmp_path):
    def hang(K):
        (tmp_path / "hanging").touch()
        time.sleep(50)

    def interrupt():
        wait_for((tmp_path / "hanging").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before, threads, start = set(children(os.getpid())), threading.active_count(), time.monotonic()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        tune(twice_problem([kd.Function(hang, params={"K": range(8)})]), ["cpu:0", "cpu:1"])
    signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - start < 20
    assert set(children(os.getpid())) <= before
    wait_for(lambda: threading.active_count() <= threads)


@pytest.mark.in_process
def test_a_budget_in_seconds_ends_a_shared_search(three_cpus):
    problem = twice_problem([kd.Function(lambda x, K: time.sleep(0.01) or {"y": 2 * x}, params={"K": range(10**4)})])
    results = tune(problem, ["cpu:0", "cpu:1"], budget_s=0.3, strategy="exhaustive")
    assert 2 <= len({trial.config["K"] for trial in results.trials}) == len(results.trials) < 200


def test_a_search_resumes_along_its_path_with_another_number_of_devices(monkeypatch):
    cpu = backends.find("cpu")
    monkeypatch.setattr(
        backends, "_discover", lambda _: [dataclasses.replace(cpu, id=f"cpu:{i}", index=i) for i in range(3)]
    )
    problem = twice_problem([kd.Function(lambda x, A, B: {"y": 2 * x}, params={"A": range(30), "B": range(30)})])
    first = tune(problem, "cpu:all", budget=30)
    again = tune(problem, ["cpu:0", "cpu:1"], budget=30)
    assert sorted(str(trial.config) for trial in again.trials) == sorted(str(trial.config) for trial in first.trials)


@pytest.mark.in_process
def test_a_search_of_another_space_takes_its_own_course(three_cpus, monkeypatch):
    def double(x, A):
        return {"y": 2 * x}

    keys = []
    monkeypatch.setattr(search_loop, "SearchLoop", lambda *args: keys.append(args[3]) or SearchLoop(*args))
    for values, where in ((range(4), None), (range(4), None), (range(1, 5), None), (range(4), "A > 0")):
        tune(twice_problem([kd.Function(double, params={"A": values}, where=where)]), ["cpu:0", "cpu:1"], budget=1)
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]


def test_two_processes_never_time_at_once_and_both_get_turns(tmp_path, lock_dir, monkeypatch):
    log = tmp_path / "log"

    def run(who):
        (tmp_path / f"{who}.py").write_text(LOGGING.format(log=str(log), who=who))
        return cli("tune", tmp_path / f"{who}.py", "--store", tmp_path / f"{who}.db", "--timeout", "5")

    with ThreadPoolExecutor() as both:
        with locks.turn_on(backends.find("cpu")):  # until both are waiting
            runs = [both.submit(run, who) for who in "ab"]
            wait_for(lambda: len(list(tmp_path.glob("?.db"))) == 2)
            time.sleep(0.3)
            assert not log.exists()
        assert [run.result().returncode for run in runs] == [0, 0]
    spans = sorted((float(start), float(end), who) for start, end, who in map(str.split, log.read_text().splitlines()))
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
    assert sum(first[2] != second[2] for first, second in itertools.pairwise(spans)) > 10
    assert list(lock_dir.iterdir()) == []


def is_free(device):
    def look():
        with locks.turn_if_free(device) as free:
            return free

    with ThreadPoolExecutor() as other:
        return other.submit(look).result()


def test_which_devices_wait_for_each_other():
    cpu = backends.find("cpu")
    others = card("opencl", 1), card("cuda", 2), card("wgpu", None), cpu, dataclasses.replace(cpu, id="opencl:9")
    with locks.turn_on(card("cuda", 1)):
        assert [*map(is_free, others)] == [False, True, False, True, True]
    with locks.turn_on(card("wgpu", None)):
        assert [*map(is_free, others)] == [False, False, False, True, True]
    with locks.while_compiling():
        assert [*map(is_free, others)] == [True, True, True, False, False]
    assert all(map(is_free, others))


@on("cuda")
@pytest.mark.parametrize("api", ["opencl", "wgpu"])
def test_one_card_is_known_through_every_api(device, api):
    cuda = backends.find(device)
    same = [info for info in backends.survey([api])[0] if info.model == cuda.model]
    if not same:
        pytest.skip(f"{api} does not reach this card")
    assert same[0].pci_address == (cuda.pci_address if api == "opencl" else None)
    with locks.turn_on(cuda):
        assert not is_free(same[0])


def test_a_killed_process_frees_its_device():
    holding = "with locks.turn_on(backends.find('cpu')): print(flush=True); time.sleep(60)"
    code = f"import time; from kerndyno import backends; from kerndyno.backends import locks\n{holding}"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert not is_free(backends.find("cpu"))
        holder.kill()
    assert is_free(backends.find("cpu"))


@pytest.mark.worker
def test_measuring_in_this_process_takes_a_turn_and_may_be_nested():
    cpu, seen = backends.find("cpu"), []

    def inner():
        with ThreadPoolExecutor() as other:
            return other.submit(kd.measure, lambda: None, "cpu", timing=kd.Timing(warmup=0, runs=1)).result()

    kd.measure(lambda: seen.append(inner() and is_free(cpu)), "cpu", timing=kd.Timing(warmup=0, runs=1))
    assert (set(seen), locks.IN_TURN in os.environ) == ({False}, False)
    problem = twice_problem([kd.Function(lambda x: inner() and {"y": 2 * x})], check=lambda: bool(inner()))
    assert [trial.status for trial in kd.bench(problem, timing=QUICK, timeout_s=20).trials] == ["ok"]


@pytest.mark.worker
def test_a_long_wait_is_explained_and_counts_against_no_limit(monkeypatch, caplog):
    monkeypatch.setattr(locks, "_PATIENCE_S", 0.05)
    problem = twice_problem([kd.Function(lambda x: {"y": 2 * x})])
    with ThreadPoolExecutor() as other:
        with locks.turn_on(backends.find("cpu")):
            results = other.submit(tune, problem, timeout_s=1)
            wait_for(lambda: "Waiting for cpu, which another kerndyno worker is using." in caplog.text)
            time.sleep(1.1)
        assert [trial.status for trial in results.result().trials] == ["ok"]


def test_a_lock_folder_that_is_missing(monkeypatch, tmp_path):
    monkeypatch.setenv("KERNDYNO_LOCK_DIR", str(tmp_path / "new/folder"))
    with locks.named("any", "it"):
        assert list((tmp_path / "new/folder").iterdir())
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNDYNO_LOCK_DIR", str(tmp_path / "file"))
    with pytest.raises(kd.Error, match="Set KERNDYNO_LOCK_DIR to a writable folder"):
        kd.measure(lambda: None, "cpu")
