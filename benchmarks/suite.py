"""How long a bare `kerndyno bench` takes, from the command's start to its end: from empty caches, then once compiled.

python benchmarks/suite.py [FLAGS OF BENCH]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import kerndyno as kd

# The drivers keep compiled kernels too: NVIDIA's where the second says, and Mesa and PoCL under the third.
CACHES = ("KERNDYNO_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")


def main(flags):
    with tempfile.TemporaryDirectory() as empty:
        saved, environment = Path(empty) / "results.json", os.environ | dict.fromkeys(CACHES, empty)
        for state in ("from empty caches", "once compiled"):
            command, start = [sys.executable, "-m", "kerndyno", "bench", *flags, "--json", saved], time.perf_counter()
            if status := subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode:
                sys.exit(f"kerndyno bench ended with status {status}.")
            elapsed_s, trials = time.perf_counter() - start, kd.Results.load(saved).trials
            print(f"{state}: {elapsed_s:.0f} s; {dict(Counter(trial.status for trial in trials))}", flush=True)
    devices = dict.fromkeys(f"{trial.device} ({trial.device_model})" for trial in trials)
    print(f"{len(trials)} trials, with {kd.device('cpu').limits['threads']} cores, on {', '.join(devices)}")


if __name__ == "__main__":
    main(sys.argv[1:])
