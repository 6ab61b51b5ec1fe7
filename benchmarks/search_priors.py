"""What priors gain, what misleading ones cost, and where a search with no budget stops.

python benchmarks/search_priors.py FOLDER [SEEDS]

FOLDER holds CSV spaces named KERNEL-CARD, and its folder other-cards holds the same kernels on other cards.
"""

import random
import statistics
import sys
from pathlib import Path

from kerndyno.searching.objective import evaluate
from kerndyno.searching.protocol import Search
from kerndyno.searching.strategies import strategy_maker
from kerndyno.study.replay import read_recording
from kerndyno.study.search_loop import DEFAULT_BUDGET


def tried(recording, budget, seed, **options):
    search = Search(recording.space, budget, seed, **options)
    return list(evaluate(strategy_maker("default")(search), recording.time_ms))


def as_run(recording):
    return [(dict(zip(recording.names, key, strict=True)), time_ms) for key, time_ms in recording.times_ms.items()]


def shuffled(run, rng):
    return list(zip([config for config, _ in run], rng.sample([cost for _, cost in run], len(run)), strict=True))


def searches(recording, others, seed):
    rng, unlimited = random.Random(seed), {"budget": DEFAULT_BUDGET, "seed": seed, "may_stop": True}
    alone, misled = (
        tried(recording, **unlimited),
        tried(recording, 50, seed, priors=[shuffled(run, rng) for run in others]),
    )
    # As if the kernel had been a tenth slower before an edit, and had been timed with a noise of 1%.
    before = [(config, cost and cost * rng.gauss(1.1, 0.011)) for config, cost in alone]
    return {
        "20, no prior": alone[:20],
        "20, other cards": tried(recording, 20, seed, priors=others),
        "20, shuffled": misled[:20],
        "50, no prior": alone[:50],
        "50, shuffled": misled,
        "no budget": alone,
        "after an edit": tried(recording, **unlimited | {"seed": seed + 1000}, priors=[before]),
    }


def main(folder, seeds="20"):
    rows = {}
    for path in sorted(Path(folder).glob("*.csv*")):
        recording, kernel = read_recording(path), path.name.partition("-")[0]
        others = [as_run(read_recording(other)) for other in sorted(Path(folder, "other-cards").glob(f"{kernel}-*"))]
        runs = [searches(recording, others, seed) for seed in range(int(seeds))]
        for name in runs[0]:
            scores = [recording.best_ms / min(filter(None, (cost for _, cost in run[name]))) for run in runs]
            rows.setdefault(name, []).append((statistics.mean(scores), statistics.mean(len(run[name]) for run in runs)))
        print(path.name, flush=True)
    for name, row in rows.items():
        score, trials = map(statistics.mean, zip(*row, strict=True))
        print(f"{name:16}{score:.3f} in {trials:3.0f} trials:", *(f"{one:.3f}" for one, _ in row))


if __name__ == "__main__":
    main(*sys.argv[1:])
