"""Makes the dispatch table for `scan` over 2^10 to 2^26 and three types, from an empty cache, and then again.

python benchmarks/table_speed.py cuda
"""

import os
import sys
import tempfile
import time

import kerndyno as kd


def main(device="cuda"):
    (scan,) = kd.load_problems("scan")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["KERNDYNO_CACHE_DIR"] = empty
        elapsed_s = []
        for _ in range(2):
            start = time.perf_counter()
            table = kd.make_table(scan.with_axes(n=[2**10, 2**26]), device)
            elapsed_s.append(time.perf_counter() - start)
    print(table.summary())
    print(f"Made in {elapsed_s[0]:.1f} s; again, from the store, in {elapsed_s[1]:.1f} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
