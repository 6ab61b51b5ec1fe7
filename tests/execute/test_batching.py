"""An overlapped search keeps the cores compiling while the device waits for them, and only then."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from threading import Event
from types import SimpleNamespace

from kerndyno.execute.batching import in_batches


def search(build, count, measuring_s=0.0, overlapped=True, on_batch=lambda done: None):
    """Configs are numbers, given two at a time. The order they finish in, and how many were running at each asking."""
    with ThreadPoolExecutor(8) as cores:
        evaluator = SimpleNamespace(cores=8, start_compiling=lambda specs: {s: cores.submit(build, s) for s in specs})
        waiting, given, done, running = deque([0, 1]), 2, [], []
        for batch in in_batches(evaluator, waiting, overlapped):
            if batch:
                time.sleep(measuring_s * len(batch))
                done += batch
                on_batch(done)
            elif given < count:
                running.append(given - len(done))
                waiting += [given, given + 1]
                given += 2
    return done, running


def test_a_slow_compile_holds_up_no_other_config():
    others_done = Event()
    done, _ = search(
        lambda spec: others_done.wait(10) if spec == 0 else time.sleep(0.01),
        20,
        on_batch=lambda done: len(done) == 19 and others_done.set(),
    )
    assert (sorted(done), done[-1]) == (list(range(20)), 0)


def test_a_busy_device_gets_few_configs_ahead():
    done, running = search(lambda _: None, 30, measuring_s=0.02)
    assert sorted(done) == list(range(30))
    assert max(running[-4:]) <= 2


def test_without_overlap_each_batch_ends_before_the_next_is_asked_for():
    assert search(None, 8, overlapped=False) == (list(range(8)), [0, 0, 0])


def test_builds_that_nobody_waits_for_are_cancelled():
    builds = {0: Future(), 1: Future()}
    evaluator = SimpleNamespace(cores=8, start_compiling=lambda _: builds)
    with closing(in_batches(evaluator, deque(builds), True)) as batches:
        assert next(batches) is None
    assert all(build.cancelled() for build in builds.values())
