import functools
import gc
import os
import tempfile
from pathlib import Path

import pytest
from kit import ROOT, is_marked, share_ceilings

import kerndyno as kd
from kerndyno import backends
from kerndyno.execute import pool
from kerndyno.execute.in_process import InProcessEvaluator
from kerndyno.execute.process import WorkerEvaluator
from kerndyno.study import environment, retries, rounds
from kerndyno.study.checks import repeats
from kerndyno.tables.sweep import check, make, sanitizing

ALL_REPEATS = repeats._REPEATS
# What deals with noise, and what stands in for it.
NOISELESS = {
    (rounds._Standings, "is_clear"): lambda *_: True,
    (retries, "_is_starved"): lambda *_: False,
    (retries, "_PAUSE_S"): 0,
}
AGAINST_NOISE = {place: getattr(*place) for place in NOISELESS}
OPENED = {}


def pytest_collection_finish():
    """What is imported by now lives to the end, so no garbage collection needs to go through it."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    """A winner's hundreds of checked runs would take much of the suite's time. Tests of them use `all_repeats`.

    Tests that run side by side are each other's noise, which must neither prolong their finals nor void them.
    """
    commit, ours = environment._commit, functools.cache(environment._commit)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repeats, "_REPEATS", 3)
        for place, value in NOISELESS.items():
            patch.setattr(*place, value)
        patch.setattr(environment, "_commit", lambda at: (ours if at.is_relative_to(ROOT) else commit)(at))
        patch.setattr(pool, "WorkerEvaluator", worker_for_functions)
        for module in (check, make):  # only tables that ask for it are sanitized
            patch.setattr(module, "to_sanitize", lambda tuners, asked: sanitizing.to_sanitize(tuners, bool(asked)))
        yield


@pytest.fixture
def all_repeats(monkeypatch):
    monkeypatch.setattr(repeats, "_REPEATS", ALL_REPEATS)


@pytest.fixture(autouse=True)
def noise_counts(request, monkeypatch):
    if is_marked(request, "noise", "alone"):
        for place, value in AGAINST_NOISE.items():
            monkeypatch.setattr(*place, value)


def in_process(device, *args, libraries):
    """On a device that stays open. One that a test has found anew or altered is opened anew."""
    if (key := (id(device), repr(device))) not in OPENED:
        OPENED[key] = backends.api(device.backend).open_device(device)
    return InProcessEvaluator(device, *args, OPENED[key])


def worker_for_functions(device, *args, libraries):
    needs_worker = libraries or device.backend == "cuda"  # a fixture of wider scope has no markers
    return (WorkerEvaluator if needs_worker else in_process)(device, *args, libraries=libraries)


@pytest.fixture(autouse=True)
def evaluators(request, monkeypatch):
    """Source kernels run in the test's own process, and functions in a worker, which traces them.

    The markers `worker` and `in_process` choose one place for both.
    """
    if is_marked(request, "worker", "gpu"):
        monkeypatch.setattr(pool, "WorkerEvaluator", WorkerEvaluator)
    elif is_marked(request, "in_process"):
        monkeypatch.setattr(pool, "WorkerEvaluator", in_process)
    if not is_marked(request, "ceilings", "gpu"):
        share_ceilings(monkeypatch, WorkerEvaluator, InProcessEvaluator)


@pytest.fixture(scope="session")
def binaries(tmp_path_factory):
    """One folder for all the processes of a run."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "binaries"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def probes(binaries):
    (folder := binaries.with_name("probes")).mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    """pytest would list all its folders to number each new one."""
    parent = tmp_path_factory.mktemp("folders")
    return lambda: Path(tempfile.mkdtemp(dir=parent))


@pytest.fixture(autouse=True)
def cache_dir(new_folder, binaries, probes, monkeypatch):
    """Each test has a store of its own, and all share the compiled binaries and what the compiler can do."""
    folder = new_folder()
    (folder / "binaries").symlink_to(binaries)
    (folder / "probes").symlink_to(probes)
    monkeypatch.setenv("KERNDYNO_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def lock_dir(new_folder, monkeypatch):
    """Tests that run side by side do not wait for each other's turns on a device."""
    folder = new_folder()
    monkeypatch.setenv("KERNDYNO_LOCK_DIR", str(folder))
    return folder


def require(name):
    """A missing device skips its tests, unless KERNDYNO_TEST_DEVICES names it."""
    try:
        found = kd.device(name)
    except kd.Error as error:
        if name in os.environ.get("KERNDYNO_TEST_DEVICES", "").split(","):
            raise
        pytest.skip(str(error))
    if found.is_software:  # it would take a tenth of a second to read through the host's cache before each cold run
        object.__setattr__(backends.find(name), "cache_bytes", 2**20)
    return found


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The name of each kind of device in turn."""
    require(request.param)
    return request.param


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    return require(request.param)
