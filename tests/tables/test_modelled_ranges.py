"""Trees that are grown on modelled times, for a tiled product whose best config changes with every wave."""

import random
from statistics import fmean

import numpy as np
import pytest
from table_kit import kernel_at, make, section_of

import kerndyno as kd
from kerndyno.tables.model import leaves, shipped
from kerndyno.tables.sweep import modelled_ranges, points, ranges
from kerndyno.tables.sweep.cost_model import CostModel

PARAMS = {"ROWS": [16, 48, 128], "COLS": [32, 128], "SPLIT": [1, 4]}
AXES = {name: [32, 2048] for name in "MNK"}
MULTIPROCESSORS = 20


def time_of(kernel, M, N, K, ROWS, COLS, SPLIT):
    blocks = -(-M // ROWS) * -(-N // COLS) * SPLIT
    return 2000 + -(-blocks // MULTIPROCESSORS) * (ROWS * COLS / 64 + ROWS + COLS) * (-(-K // SPLIT) + 16)


def shapes(count, seed=0):
    rng = random.Random(seed)
    return [{name: int(2 ** rng.uniform(5, 11)) for name in "MNK"} for _ in range(count)]


@pytest.fixture
def tiled(model_tuner, monkeypatch):
    monkeypatch.setattr(points, "_MODELLED", 4000)

    def tuner(cost=time_of, axes=AXES, **kernel):
        made = model_tuner({"k": {"params": PARAMS, **kernel}}, axes, cost, 0.005)
        made.device.limits = {"multiprocessors": MULTIPROCESSORS}
        return made

    return tuner


def mean_loss(table, tuner):
    def loss(shape):
        times = [time_of("k", **shape, **config) for config in tuner._space(tuner.kernels[0], shape)]
        return time_of("k", **shape, **table.lookup(**shape).config) / min(times) - 1

    return fmean(map(loss, shapes(400)))


def test_a_model_finds_the_tile_and_the_steps_between_its_points():
    known, unseen = ({name: np.array([s[name] for s in shapes(80, seed)], float) for name in "MNK"} for seed in (1, 2))
    config = {"ROWS": 48, "COLS": 128, "SPLIT": 4}
    model = CostModel(known, time_of("k", **known, **config), config.values(), MULTIPROCESSORS)
    assert str(model.tiles) == "cdiv(M, 48) * cdiv(N, 128)"
    assert np.exp(model.log_times(unseen)) == pytest.approx(time_of("k", **unseen, **config), rel=0.01)


def test_models_lose_far_less_than_a_tree_of_the_measured_points(tiled, only_fitting, monkeypatch):
    modelled = mean_loss(make(tuner := tiled()), tuner)
    monkeypatch.setattr(ranges, "models_beat", lambda *_: False)
    monkeypatch.setattr(ranges, "_ROUNDS", 1)
    assert modelled < min(0.025, mean_loss(make(tiled()), tuner) / 2)


def test_modelled_ranges_keep_to_rules_and_leave_out_what_fails(tiled, tmp_path):
    def cost(kernel, M, N, K, ROWS, COLS, SPLIT):
        is_faulty = (ROWS, COLS, SPLIT) == (128, 128, 1) and M % 32 == 7
        return "wrong" if is_faulty else time_of(kernel, M, N, K, ROWS, COLS, SPLIT)

    tuner = tiled(cost, where="SPLIT == 1 or K % SPLIT == 0")
    table = make(tuner, tolerance=0.05)
    tree = section_of(table).groups[0].tree
    assert len(list(leaves(tree))) > 20 and mean_loss(table, tuner) < 0.1
    assert {"ROWS": 128, "COLS": 128, "SPLIT": 1} not in [choice.config for choice in shipped(tree)]
    assert all(shape["K"] % table.lookup(**shape).config["SPLIT"] == 0 for shape in shapes(300))
    table.save(tmp_path / "table.json")
    assert section_of(kd.Table.load(tmp_path / "table.json")).groups[0].tree == tree
    checked = [choice for _, choice, thoroughly in tuner.vetted if thoroughly]
    assert all((choice.kernel, choice.config) in checked for choice in shipped(tree))


def test_times_that_no_model_follows_keep_their_measured_tree(tiled, only_fitting, monkeypatch):
    def cost(kernel, M, N, K, ROWS, COLS, SPLIT):
        best = PARAMS["ROWS"][(M > 100) + (M > 700)], PARAMS["COLS"][N > 300], PARAMS["SPLIT"][K > 200]
        return 1 if best == (ROWS, COLS, SPLIT) else 1.5

    monkeypatch.setattr(modelled_ranges, "fit_densely", None)
    monkeypatch.setattr(ranges, "_ROUNDS", 1)
    assert make(tiled(cost)).lookup(M=2000, N=50, K=1000).config == {"ROWS": 128, "COLS": 32, "SPLIT": 4}


def test_a_fallback_with_no_model_serves_the_shapes_that_only_it_may_have(model_tuner, only_fitting, monkeypatch):
    def cost(kernel, M, N, K, **config):
        assert sum(call == "tune" for call, *_ in tuner.calls) < 36, "It searches one shape after another."
        if kernel == "tiled":
            return time_of(kernel, M, N, K, **config)
        return "invalid" if M * N * K > 2**32 else M * N * K + 1e5

    monkeypatch.setattr(points, "_MODELLED", 2000)
    tuner = model_tuner({"tiled": {"params": PARAMS, "where": "K % 2 == 0 or K > 100"}, "plain": {}}, AXES, cost, 0.005)
    tuner.device.limits = {"multiprocessors": MULTIPROCESSORS}
    table = make(tuner, tolerance=0.05)
    assert len(list(leaves(section_of(table).groups[0].tree))) > 20
    assert {kernel_at(table, **shape) for shape in shapes(1000)} == {"tiled", "plain"}


def test_each_range_that_reaches_another_kernels_corner_falls_back_on_it(model_tuner, only_fitting, monkeypatch):
    def cost(kernel, **values):
        assert sum(call == "tune" for call, *_ in tuner.calls) < 36, "It searches one shape after another."
        return time_of(kernel, **values) if kernel == "tiled" else 3000

    monkeypatch.setattr(points, "_MODELLED", 2500)
    kernels = {"tiled": {"params": PARAMS, "where": "M > 48 or K > 200"}, "small": {"where": "M <= 48 and K <= 200"}}
    tuner = model_tuner(kernels, AXES, cost, 0.005)
    tuner.device.limits = {"multiprocessors": MULTIPROCESSORS}
    table = make(tuner, tolerance=0.05)
    assert {kernel_at(table, **shape) for shape in shapes(1000)} == {"tiled", "small"}


def test_a_table_that_is_weak_for_an_unstated_limit_asks_for_its_rule(tiled, only_fitting):
    def cost(kernel, M, N, K, **config):
        return "invalid" if config["SPLIT"] * M * N > 2**22 else time_of(kernel, M, N, K, **config)

    weak, *_ = make(tiled(cost)).to_dict()["notes"]
    assert "is weak" in weak and "SPLIT=4" in weak and "(invalid: as modelled). Give its limits in a `where`" in weak
