"""How a search scales over Dask workers whose devices are SIMULATED: each run only waits, for 4 to 400 ms.

python benchmarks/cluster.py [WORKERS] [CONFIGS] [STRATEGY...]

Needs the `distributed` extra. It shows what sharing a search costs, and nothing about real devices or a network. The
scheduler and the workers are real, on 127.0.0.1. The times are those of the whole `kd.tune`, finals included.
A strategy other than `exhaustive` gets a budget of half the configs.
"""

import logging
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from distributed import Client, LocalCluster

import kerndyno as kd


def problem(configs):
    def wait(y, A, B):
        time.sleep(0.004 * 100 ** random.Random(f"{A} {B}").random() ** 0.5)
        y[:] = A + B > -1

    simulated = kd.Function(wait, name="simulated", params={"A": range(configs // 50), "B": range(50)})
    return kd.Problem("simulated", args={"y": kd.Out(1, "int32")}, reference=lambda: [1], kernels=[simulated])


def own_device(folder):
    """With locks of its own, a worker takes its CPU for another machine's."""
    os.environ["KERNDYNO_LOCK_DIR"] = os.environ["KERNDYNO_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)


def seconds(workers, configs, strategy):
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        client.run(own_device, folder)
        start, budget = time.monotonic(), configs if strategy == "exhaustive" else configs // 2
        options = {"strategy": strategy, "budget": budget, "store": Path(folder, "store.sqlite")}
        results = kd.tune(problem(configs), scheduler=client, **options)
        elapsed = time.monotonic() - start
    assert len({tuple(trial.config.values()) for trial in results.trials}) == len(results.trials) == budget
    assert all(trial.checked and trial.status in ("ok", "pruned") for trial in results.trials)
    (best,) = results.best
    print(
        f"{strategy}, {budget:,} configs, {workers} simulated devices: {elapsed:.1f} s; {best.config} wins", flush=True
    )
    return elapsed


if __name__ == "__main__":
    given = [int(word) for word in sys.argv[1:3]]
    workers, configs = given + [16, 3000][len(given) :]
    for strategy in sys.argv[3:] or ["exhaustive"]:
        many = seconds(workers, configs, strategy)
        print(f"{workers} simulated devices are {seconds(1, configs, strategy) / many:.1f} times as fast as one.")
