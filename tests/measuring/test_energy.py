"""Energy, from counters of the tests' own making; and the sustained time, on a CPU that stands in for a hot GPU."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from kit import TWICE, by, tune, twice, twice_kernel, twice_problem

import kerndyno as kd
from kerndyno import backends
from kerndyno.backends.cuda import nvml
from kerndyno.backends.protocol import Batch, Clocks
from kerndyno.kernel_tuner import tune_kernel
from kerndyno.kernel_tuner.observers.nvml import NVMLObserver
from kerndyno.measuring import counters, energy
from kerndyno.measuring.observers import OBSERVERS, SUSTAINED, sustained
from kerndyno.study import finals

WATTS = 200


class Stepping(counters.Counter):
    """It moves every 50 ms, so a window of 275 ms that was not aligned to its steps would be off by 9%."""

    def joules(self):
        return WATTS * 0.05 * (time.perf_counter() // 0.05)


@pytest.fixture
def counter(monkeypatch):
    opened = []
    monkeypatch.setattr(energy, "open_counter", lambda _: opened.append(1) or Stepping())
    monkeypatch.setattr(energy, "SETTLING_S", 0.01)
    monkeypatch.setattr(energy, "WINDOW_S", 0.03)
    return opened


def spinning(values, **options):
    return twice_problem([twice_kernel("cpu", f"{TWICE} spin(US);", params={"US": values})], **options)


@pytest.mark.alone
def test_energy_is_the_power_times_the_time_of_a_run(counter):
    due = [time.perf_counter()]

    def repeat(count):
        due[0] += count * 2e-3
        time.sleep(max(0, due[0] - time.perf_counter()))

    backend = SimpleNamespace(info=None, sampler=lambda _: nullcontext(SimpleNamespace(repeat=repeat)))
    measured = energy.measure_energy(backend, None, 0.275)
    assert (measured.power_w, measured.energy_j) == pytest.approx((WATTS, WATTS * 2e-3), rel=0.07)


def test_the_least_energy_wins_and_one_pass_gives_both_metrics(counter):
    results = tune(spinning([3000, 30], metrics={"watts": lambda power_w: power_w}), "cpu", objective="energy_j")
    assert results.best[0].config == {"US": 30} and len(counter) == 2
    for us, trial in by(results, "US").items():
        assert trial.metrics["energy_j"] > 0.8 * trial.metrics["watts"] * us * 1e-6 > 0


@pytest.mark.parametrize("metrics", [{"energy_j": lambda time_s: 3.0}, {"energy_j": lambda power_w=3.0: power_w}])
def test_names_of_the_users_own_start_no_pass(counter, metrics):
    assert tune(spinning([1], metrics=metrics), "cpu", objective="energy_j").best[0].metrics == {"energy_j": 3.0}
    assert not counter


def test_kernel_tuners_observer_gives_the_objective(counter):
    source = 'extern "C" void k(float* y) { for (volatile int i = 0; i < STEPS; i++) {} }'
    options = {"lang": "C", "quiet": True, "objective": "nvml_energy", "objective_higher_is_better": False}
    observers = [NVMLObserver(["nvml_energy", "nvml_power"], continuous_duration=0.03)]
    results, env = tune_kernel(
        "k", source, 1, [np.zeros(1, "f")], {"STEPS": [10**6, 10]}, observers=observers, **options
    )
    assert env["best_config"]["STEPS"] == 10
    assert all(one["nvml_energy"] == pytest.approx(one["nvml_power"] * one["time"] / 1e3) for one in results)


def test_rapl_sums_the_packages_across_a_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "POWERCAP", tmp_path)
    zones = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:1": "package-1", "intel-rapl:2": "psys"}
    zones["intel-rapl-mmio:0"] = "package-0"
    for zone, name in zones.items():
        (tmp_path / zone).mkdir()
        for file, text in {"name": name, "max_energy_range_uj": 10_000_000, "energy_uj": 9_000_000}.items():
            (tmp_path / zone / file).write_text(f"{text}\n")
    counter = counters.open_counter(backends.find("cpu"))
    for zone in zones:
        (tmp_path / zone / "energy_uj").write_text("500000\n" if zone.endswith("1") else "9250000\n")
    assert counter.joules() == 1.5 + 0.25
    monkeypatch.setattr(energy, "SETTLING_S", 0)
    monkeypatch.setattr(energy, "_LONGEST_STEP_S", 0.02)
    with pytest.raises(kd.Error, match="does not move"):
        tune(twice("cpu"), "cpu", objective="energy_j")


def test_a_machine_without_a_counter_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "POWERCAP", tmp_path)
    with pytest.raises(kd.Error, match=r"Energy cannot be measured on cpu.*no RAPL counter"):
        tune(twice("cpu"), "cpu", objective="energy_j")


@pytest.mark.alone
def test_a_cards_energy_is_in_reason(gpu):
    body = f"{TWICE} spin(200);"
    best = tune(
        twice_problem([twice_kernel("cuda", body)], metrics={"w": lambda power_w: power_w}),
        "cuda",
        objective="energy_j",
    ).best[0]
    assert 5 < best.metrics["w"] < 1500
    assert best.metrics["energy_j"] == pytest.approx(best.metrics["w"] * best.time_s, rel=0.15)


@pytest.mark.parametrize(("cause", "expected_s"), [((nvml.POWER_CAP,), 1.2e-3), (("heat",), None), ((), None)])
def test_only_a_power_cap_gives_a_sustained_time(monkeypatch, cause, expected_s):
    for name in ("_PROBE_S", "_SETTLING_S", "_MEASURING_S"):
        monkeypatch.setattr(sustained, name, 0)
    batches = []

    def take(count):
        batches.append(count)
        return Batch([1.2e-3 if cause and len(batches) > 1 else 1e-3] * count, None, "cupti")

    backend = SimpleNamespace(
        sampler=lambda _: nullcontext(SimpleNamespace(take=take)), clocks=lambda: Clocks(slowed_by=cause)
    )
    assert sustained.observe(SimpleNamespace(backend=backend, repeatable=None, repeated_s=0)) == expected_s
    assert len(batches) == (4 if cause else 2)


@pytest.mark.parametrize(
    ("repeated_s", "busy_s", "share", "cause", "is_probed"),
    [
        (0.3, 0.25, 0.6, (), False),
        (0.3, 0.15, 0.6, (), True),  # without its pauses it would be past the limit
        (0.1, 0.1, 0.3, (), True),  # the reading is still of what came before
        (0.3, 0.25, None, (), True),
        (0.3, 0.25, 0.6, (nvml.POWER_CAP,), True),
    ],
)
def test_repeats_far_below_the_power_limit_spare_the_probe(monkeypatch, repeated_s, busy_s, share, cause, is_probed):
    for name in ("_PROBE_S", "_SETTLING_S", "_MEASURING_S"):
        monkeypatch.setattr(sustained, name, 0)
    batches = []
    sampler = SimpleNamespace(take=lambda count: batches.append(count) or Batch([1e-3] * count, None, "cupti"))
    backend = SimpleNamespace(
        sampler=lambda _: nullcontext(sampler), clocks=lambda: Clocks(slowed_by=cause), power_share=lambda: share
    )
    sustained.observe(SimpleNamespace(backend=backend, repeatable=None, repeated_s=repeated_s, busy_s=busy_s))
    assert bool(batches) == is_probed


@pytest.mark.parametrize(("held", "winner", "passes"), [([None], 300, 1), ([2e-3, 1.5e-3], 450, 2)])
def test_finalists_are_chosen_by_the_sustained_time(monkeypatch, held, winner, passes):
    asked = []
    monkeypatch.setattr(finals, "can_be_held_back", lambda _: True)
    monkeypatch.setitem(OBSERVERS, SUSTAINED, lambda _: asked.append(1) or held[len(asked) - 1])
    for _ in range(2):  # the second time from the store
        results = tune(spinning([300, 450]), "cpu")
        best = results.best[0]
        assert (best.config["US"], best.sustained_s, len(asked)) == (winner, held[-1], passes)
    assert not best.tied_with or not best.sustained_s
    assert ("sustained" in results._repr_html_()) == bool(best.sustained_s)
