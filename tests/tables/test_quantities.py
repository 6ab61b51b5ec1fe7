"""A range that is cut on a product or a ratio does not fill its box."""

import itertools

import pytest
from table_kit import kernel_at, make

import kerndyno as kd
from kerndyno.reporting.ranges import ranges_along
from kerndyno.spec.objectives import Objective
from kerndyno.spec.trial import Trial
from kerndyno.tables.domain import Domain, is_within
from kerndyno.tables.model import leaf_at, leaves
from kerndyno.tables.sweep.larger_sizes import extend_upwards
from kerndyno.tables.sweep.make import empty_section
from kerndyno.tables.sweep.measurements import GroupSweep, in_lockstep
from kerndyno.tables.sweep.validation import validate

CUTS = ["M * N", "M // max(N, 1)", "N // max(M, 1)", "cdiv(M, 4) * cdiv(N, 3)", "M", "N"]


def three_ranges(build, text):
    return build.split(text, (2, 12), tuple(build.leaf((name, {})) for name in "abc"))


@pytest.mark.parametrize("text", CUTS)
@pytest.mark.parametrize("N", [0, 1, 5, 30])
def test_a_chart_shows_the_ranges_that_its_line_passes_through(build, text, N):
    tree = three_ranges(build, text)
    section = build.section({name: build.rules() for name in "abc"}, [({}, tree)], sizes=("M", "N"))
    ranges = ranges_along([section], Trial("scan", "a", "cuda:0", "Model X", {"M": 8, "N": N}, {}, "ok"), "M")
    shown = [one.choice for one in ranges for _ in range(one.low or 0, one.high or 500)]
    assert shown == [leaf_at(tree, {"M": M, "N": N}).candidates[0].kernel for M in range(500)]


@pytest.mark.parametrize("text", CUTS)
@pytest.mark.parametrize("low", [(0, 0), (1, 2), (7, 4)])
@pytest.mark.parametrize("ties", [(), ((0, 1),)])
def test_the_bounds_of_a_range_hold_all_of_it(build, text, low, ties):
    tree, domain = three_ranges(build, text), Domain({"M": 1, "N": 2}, low, ((40, 30),), ties)
    points = [point for point in itertools.product(range(41), repeat=2) if point in domain]
    for box, leaf in leaves(tree):
        own = [(M, N) for M, N in points if leaf_at(tree, {"M": M, "N": N}) is leaf]
        assert all(is_within(point, *domain.bounds(box, domain.high)) for point in own)


def swept(build, tuner, text="M * N", bound=1025):
    sweep = GroupSweep(tuner, empty_section(tuner, Objective()), {}, 0.02)
    tree = build.split(text, (bound,), (build.leaf(("low", {})), build.leaf(("high", {}))))
    low, high = (tuple(end(axis.values) for axis in tuner.problem.axes.values()) for end in (min, max))
    sweep.listed = Domain(sweep.section.sizes, low, (high,))
    return sweep, tree, sweep.listed


def served_above(sweep, tree, domain):
    return in_lockstep(sweep.tuner, [extend_upwards(sweep, tree, domain)])[0]


@pytest.mark.parametrize("axes", ["MN", "MNK", "MNKL"])
@pytest.mark.parametrize("long", "MN")
@pytest.mark.parametrize("least", [0, 4])
def test_a_choice_is_checked_at_the_long_thin_ends_of_its_range(build, model_tuner, axes, long, least):
    def cost(kernel, **sizes):
        return "invalid" if kernel == "low" and sizes[long] > 60_000 and all(sizes.values()) else 1

    tuner = model_tuner({"low": {}, "high": {}}, {key: [least, 2**20] for key in axes}, cost)
    sweep, tree, domain = swept(build, tuner, bound=2**18)
    in_lockstep(tuner, [validate(sweep, tree, domain)])
    assert [candidate.kernel for candidate in sweep.banned] == ["low"]


@pytest.mark.parametrize("least", [0, 4])
def test_a_failure_at_a_product_that_a_choice_never_gets_ends_nothing(build, model_tuner, least):
    def cost(kernel, M, N):
        return "invalid" if kernel == "low" and M * N > 1024 else 1

    tuner = model_tuner({"low": {}, "high": {}}, {key: [least, 128] for key in "MN"}, cost)
    served, notes = served_above(*swept(build, tuner))
    assert (2**20, 2**20) in served and not notes


def test_a_range_that_only_both_axes_together_reach_is_checked_along_each(build, model_tuner):
    def cost(kernel, M, N):
        return "wrong" if kernel == "low" and M > 4096 and N < 4096 else 1

    tuner = model_tuner({"low": {}, "high": {}}, {key: [4, 128] for key in "MN"}, cost)
    assert (8192, 2048) not in served_above(*swept(build, tuner, "M // max(N, 1)", 5))[0]


@pytest.mark.parametrize(
    ("launch", "last"),
    [
        (lambda M, N: kd.Launch(1, M * N), None),
        (lambda M: kd.Launch(1, 4 * M), None),
        (lambda M: kd.Launch(1, 5 * M), (204, 4)),
        (lambda M, N: kd.Launch(1, M * N + M), (128, 7)),
    ],
)
def test_a_launch_limit_counts_only_within_the_range_of_a_product(build, model_tuner, launch, last):
    kernels = {"low": {"launch": launch}, "high": {"launch": lambda: kd.Launch(1, 32)}}
    tuner = model_tuner(kernels, {key: [4, 128] for key in "MN"}, lambda kernel, **_: 1)
    tuner.device.limits, tuner.device.features = {"max_threads_per_block": 1024}, ()
    served, _ = served_above(*swept(build, tuner))
    assert (last or (2**20, 2**20)) in served
    assert not last or (last[0] + 1, last[1]) not in served


@pytest.mark.parametrize(
    "axes",
    [
        {"M": [0, 2048], "N": [0, 2048]},
        {"M": [16, 2048], "N": [16, 2048], "K": [64]},
        {"M": [16, 2048], "N": [16, 2048], "max": [1, 8], "cdiv": [1, 8]},
    ],
)
def test_a_sweep_cuts_on_a_product_among_rules_zeros_and_more_axes(model_tuner, axes):
    def cost(kernel, M, N, **_):
        return {"low": 1 + (M * N > 30_000), "high": 1.5, "even": 1.4}[kernel]

    tuner = model_tuner({"low": {}, "high": {}, "even": {"where": "N % 2 == 0"}}, axes, cost)
    tuner.device.limits = {"multiprocessors": 6}
    table, rest = make(tuner), {name: values[0] for name, values in axes.items() if name not in "MN"}
    shapes = [(400, 17), (17, 400), (999, 1000)]
    assert [kernel_at(table, M=M, N=N, **rest) for M, N in shapes] == ["low", "low", "even"]
    assert kernel_at(table, M=999, N=999, **rest) in ("low", "high")
