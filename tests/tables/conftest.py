"""Tables built by hand, and a tuner whose times come from a formula."""

import itertools
import random
from types import SimpleNamespace

import pytest

import kerndyno as kd
from kerndyno.spec.expressions import Expression
from kerndyno.spec.rules import bind_rules
from kerndyno.spec.trial import Trial
from kerndyno.tables.document import Contents
from kerndyno.tables.model import KernelConfig, KernelRules, Leaf, Section, Split, TableGroup
from kerndyno.tables.sweep import group as sweep_steps
from kerndyno.tables.table import Table


class Build:
    """Short ways to write a table's parts."""

    split = Split

    @staticmethod
    def leaf(*choices):
        return Leaf(tuple(KernelConfig(kernel, config) for kernel, config in choices))

    @staticmethod
    def rules(params=None, where=(), derived=None):
        return KernelRules(
            {name: tuple(values) for name, values in (params or {}).items()},
            tuple(Expression(text, "`where`") for text in where),
            {name: Expression(text, "`derived`") for name, text in (derived or {}).items()},
        )

    @staticmethod
    def section(kernels, groups, sizes=("n",), problem="scan", device="cuda:0", model="Model X"):
        groups = tuple(TableGroup(categories, tree) for categories, tree in groups)
        axes = (*sizes, *groups[0].categories)
        return Section(problem, device, model, "580.1", "abc123", axes, dict.fromkeys(sizes, 1), kernels, groups)

    @staticmethod
    def table(*sections, **facts):
        return Table(Contents(sections, **facts))


@pytest.fixture
def build():
    return Build


@pytest.fixture
def scan_section(build):
    kernels = {
        "small.cu": build.rules({"BLOCK": [128, 256]}),
        "wide.cu": build.rules(
            {"BLOCK": [256, 512], "ITEMS": [1, 4]},
            ["n % ITEMS == 0", "dtype != 'float16' or BLOCK < 512"],
            {"TILES": "cdiv(n, BLOCK * ITEMS)", "GRID": "clamp(TILES, 4, 32)"},
        ),
    }
    small = build.leaf(("small.cu", {"BLOCK": 128}))
    wide = build.leaf(("wide.cu", {"BLOCK": 256, "ITEMS": 4}), ("small.cu", {"BLOCK": 256}))
    huge = build.leaf(("wide.cu", {"BLOCK": 512, "ITEMS": 4}))
    groups = [
        ({"dtype": "float32"}, Split("n", (48 * 1024, 5 * 2**30), (small, wide, huge))),
        ({"dtype": "float16"}, Split("n", (1000,), (small, wide))),
    ]
    return build.section(kernels, groups)


class ModelTuner:
    """`cost(kernel, **case, **config)` gives a time, or the status of a failure. Times get a relative `noise`.

    `metric` is called likewise for the metric `m`, which the problem declares as `timed` or not.
    """

    def __init__(
        self,
        kernels,
        axes,
        cost,
        noise=0.0,
        seed=0,
        cases=None,
        source_hash="abc123",
        objective="time_s",
        metric=None,
        timed=False,
    ):
        built = [kd.Kernel(source="", language="c", name=name, **more) for name, more in kernels.items()]
        metrics = {"ms": lambda time_s: 1000 * time_s, "m": (lambda ms: ms) if timed else (lambda: 0)}
        self.problem = kd.Problem("model", args={}, kernels=built, axes=axes, cases=cases, metrics=metrics)
        self.objective, self.metric = objective, metric
        self.device = SimpleNamespace(id="cpu", model="Model CPU", driver=None, limits={}, memory_bytes=2**40)
        self.kernels, self.source_hash = self.problem.kernels, source_hash
        self.cost, self.noise, self.rng = cost, noise, random.Random(seed)
        self.announced, self.unannounced, self.calls, self.vetted = [], [], [], []

    def prefetch(self, cases, recurring=False):
        self.announced = list(cases)

    def compile_ahead(self, case):
        pass

    def _take(self, case):
        if case != (self.announced and self.announced.pop(0)):
            self.unannounced.append(case)

    def survey(self, case, in_part):
        return self.tune(case)

    def tune(self, case):
        self.calls.append(("tune", case, None))
        self._take(case)
        trials = [self._run(kernel, config, case) for kernel in self.kernels for config in self._space(kernel, case)]
        if not trials:
            raise kd.Error("The space is empty.")
        return sorted(trials, key=lambda trial: (trial.baseline, trial.status != "ok", trial.costs, trial.time_s or 0))

    def race(self, case, choices, look=None):
        self.calls.append(("race", case, choices))
        self._take(case)
        kernels = {kernel.name: kernel for kernel in self.kernels}
        assert all(self._space(kernels[name], case, config) for name, config in choices)
        # As on a device, this is how far apart identical code could come out, and is itself a rough estimate.
        noise = 4 * self.noise * self.rng.lognormvariate(0, 0.3)
        return [self._run(kernels[name], config, case, noise) for name, config in choices]

    def vet(self, case, choices, thoroughly=False):
        self.vetted += [(case, choice, thoroughly) for choice in choices]
        kernels, rng = {kernel.name: kernel for kernel in self.kernels}, self.rng.getstate()
        assert all(self._space(kernels[name], case, config) for name, config in choices)
        trials = [self._run(kernels[name], config, case) for name, config in choices]
        self.rng.setstate(rng)
        return trials

    def keep_checked(self, case, kernel, config, banned):
        pass

    def made_in_s(self, case):
        return 0.0

    def slots(self, case):
        return {}

    def _space(self, kernel, case, only=None):
        rules = bind_rules(kernel.where, kernel.params, case, kernel.derived, {})
        configs = [dict(zip(kernel.params, row, strict=True)) for row in itertools.product(*kernel.params.values())]
        configs = [config for config in configs if only in (None, config)]
        return [config for config in configs if all(rule.allows(config) for rule in rules)]

    def _run(self, kernel, config, case, noise=None):
        cost, place = self.cost(kernel.name, **case, **config), ("model", kernel.name, "cpu", "Model CPU", case, config)
        if isinstance(cost, str):
            return Trial(*place, cost, "as modelled", baseline=kernel.baseline, noise=noise)
        value = self.metric(kernel.name, **case, **config) if self.metric else None
        return Trial(
            *place,
            "ok",
            baseline=kernel.baseline,
            noise=noise,
            median_s=cost * self.rng.lognormvariate(0, self.noise),
            metrics={} if value is None else {"m": value},
            objectives=[self.objective] if self.metric else [],
        )


@pytest.fixture
def model_tuner():
    return ModelTuner


@pytest.fixture
def only_fitting(monkeypatch):
    """Tests that fit dozens of tables leave out the checks of correctness, which all the others run."""

    def at_once(result):
        yield []
        return result

    monkeypatch.setattr(sweep_steps, "validate", lambda *_: iter(()))
    monkeypatch.setattr(sweep_steps, "extend_downwards", lambda sweep, tree, checked: at_once(checked))
    monkeypatch.setattr(sweep_steps, "extend_upwards", lambda sweep, tree, checked: at_once((checked, [])))
