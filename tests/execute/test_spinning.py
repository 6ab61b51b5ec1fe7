"""A reference's threads must be asleep before a kernel is timed on the same cores."""

import ctypes
import subprocess
import time

import pytest
from kit import twice

import kerndyno as kd
from kerndyno.execute import process, spinning

SPIN = """
#include <pthread.h>
#include <time.h>
static volatile int is_spinning;
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
static void* spin(void* ms) {
  for (double end = now() + (long)ms / 1e3; now() < end && is_spinning;) {}
  is_spinning = 0;
  return 0;
}
void start(long ms) { pthread_t t; is_spinning = 1; pthread_create(&t, 0, spin, (void*)ms); pthread_detach(t); }
int spins(void) { return is_spinning; }
void stop(void) { is_spinning = 0; }
"""


@pytest.fixture
def thread(tmp_path):
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "s.so"], input=SPIN.encode(), check=True)
    yield (library := ctypes.CDLL(tmp_path / "s.so"))
    library.stop()


@pytest.mark.worker
def test_nothing_is_timed_beside_a_thread_that_still_spins(thread, monkeypatch):
    seen, ask = [], process.ask

    def watched(child, request, *rest):
        if request.timing:
            seen.append(thread.spins())
        outcome = ask(child, request, *rest)
        if len(seen) == 1 and not thread.spins():
            thread.start(200)
            time.sleep(0.05)
        return outcome

    monkeypatch.setattr(process, "ask", watched)
    kd.tune(twice("cpu", "FOR(i, n) y[i] = 2 * x[i] + A;", params={"A": [0, 1]}), "cpu", timing=kd.Timing(runs=2))
    assert len(seen) > 1 and not any(seen)


def test_a_thread_that_never_rests_is_waited_for_once(thread, monkeypatch):
    monkeypatch.setattr(spinning, "_PATIENCE_S", 0.05)
    threads, pauses, sleep = spinning.SpinningThreads(), [], time.sleep
    monkeypatch.setattr(spinning.time, "sleep", lambda s: pauses.append(sleep(s)))
    thread.start(60_000)
    for is_first in (True, False):
        pauses.clear()
        threads.wait()
        assert bool(pauses) == is_first and thread.spins()
