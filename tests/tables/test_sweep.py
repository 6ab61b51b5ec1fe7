"""The sweep, against a tuner whose times come from formulas."""

import random

import pytest
from table_kit import make, section_of

import kerndyno as kd
from kerndyno.tables.model import leaves
from kerndyno.tables.sweep import group as sweep_steps
from kerndyno.tables.sweep.check import check_section

WIDE = {"n": [2**10, 2**26]}
TWO = {"lean": {}, "bulk": {}}


def group_of(table):
    return section_of(table).groups[0]


def count_ranges(table):
    return len(list(leaves(group_of(table).tree)))


def crossing_at(size):
    return lambda kernel, n, **_: size + 2 * n if kernel == "lean" else 2 * size + n


@pytest.mark.parametrize("noise", [0, 0.01])
def test_two_kernels_give_two_ranges_that_meet_at_their_crossover(model_tuner, only_fitting, noise):
    for seed in range(15):
        size = int(2 ** random.Random(seed).uniform(12, 24))
        tree = group_of(make(model_tuner(TWO, WIDE, crossing_at(size), noise / 2, seed))).tree
        assert [leaf.candidates[0].kernel for _, leaf in leaves(tree)] == ["lean", "bulk"]
        assert tree.bounds[0] == pytest.approx(size, rel=0.1)


def test_a_sudden_change_is_found_too(model_tuner, only_fitting):
    for size in (1025, 5000, 65536, 65537, 3_000_000, 2**26):
        tuner = model_tuner(TWO, WIDE, lambda kernel, n, size=size: 1 if (kernel == "lean") == (n < size) else 3)
        assert group_of(make(tuner)).tree.bounds == pytest.approx((size,), rel=0.1)


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
def test_noise_makes_no_ranges(model_tuner, only_fitting, noise):
    for seed in range(15):
        tuner = model_tuner({"same": {"params": {"P": range(8)}}}, WIDE, lambda kernel, n, P: n, noise, seed)
        assert count_ranges(make(tuner)) == 1


def test_one_unlucky_race_makes_no_range(model_tuner):
    def cost(kernel, n):
        races = [call for call in tuner.calls if call[:2] == ("race", {"n": 2**18})]
        return 1.1 if kernel == "bulk" else 3 if n == 2**18 and len(races) == 1 else 1

    tuner = model_tuner(TWO, WIDE, cost)
    assert count_ranges(make(tuner)) == 1


def test_a_config_that_is_close_everywhere_replaces_the_winners(model_tuner):
    def cost(kernel, n, P):
        return 1.01 if P == 0 else 1 if (n.bit_length() - 1) // 6 == P else 1.5

    tuner = model_tuner({"k": {"params": {"P": range(5)}}}, WIDE, cost)
    assert [leaf.candidates[0].config for _, leaf in leaves(group_of(make(tuner)).tree)] == [{"P": 0}]
    assert count_ranges(make(tuner, tolerance=0)) == 4


def test_random_smooth_costs_are_followed_with_few_cases(model_tuner, only_fitting):
    for seed in range(8):
        rng = random.Random(seed)
        lines = [(1000 * 1.3**p * rng.uniform(0.8, 1.2), rng.uniform(0.8, 1.2) / 1.6**p) for p in range(12)]

        def cost(kernel, n, P, lines=lines):
            return lines[P][0] + lines[P][1] * n

        tuner = model_tuner({"k": {"params": {"P": range(12)}}}, WIDE, cost, 0.003, seed)
        table = make(tuner)
        sizes = [int(2 ** rng.uniform(10, 26)) for _ in range(100)]
        losses = [cost("k", n, **table.lookup(n=n).config) / min(cost("k", n, p) for p in range(12)) for n in sizes]
        assert sum(losses) / len(losses) < 1.02
        assert len({case["n"] for _, case, _ in tuner.calls}) < 50
        assert group_of(table).gain > 1.2


def test_the_same_times_ask_for_the_same_measurements_and_announce_them(model_tuner):
    tuners = [model_tuner(TWO, {**WIDE, "dtype": ["float32", "int8"]}, crossing_at(70_000)) for _ in range(2)]
    assert make(tuners[0]).to_dict() == make(tuners[1]).to_dict()
    assert (tuners[0].calls, tuners[0].vetted) == (tuners[1].calls, tuners[1].vetted)
    assert not tuners[0].unannounced


def test_the_choice_at_each_listed_size_gets_a_winners_checks_there(model_tuner):
    tuner = model_tuner(TWO, {"n": [2**10, 2**12, 2**26]}, crossing_at(70_000))
    make(tuner)
    checked = {(case["n"], kernel) for case, (kernel, _), thoroughly in tuner.vetted if thoroughly}
    assert checked >= {(2**10, "lean"), (2**12, "lean"), (2**26, "bulk")}


def test_unseen_sizes_are_new_odd_and_legal(model_tuner):
    tuner = model_tuner(TWO, {"n": kd.Axis([48 * 2**4, 48 * 2**12], multiple_of=48)}, crossing_at(10_000))
    group = group_of(make(tuner))
    assert all(case["n"] % 48 == 0 and 48 * 2**4 <= case["n"] <= 48 * 2**12 for _, case, _ in tuner.calls)
    assert group.tree.bounds[0] % 48 == 0
    assert len(group.unseen) >= 5
    for score in group.unseen:
        assert score.point[0] // 48 % 2 == 1
        assert sum(case["n"] == score.point[0] for _, case, _ in tuner.calls) == 1


def test_a_size_rule_gets_fallbacks_instead_of_ranges(model_tuner):
    kernels = {"k": {"params": {"V": [1, 2, 4]}, "where": "n % V == 0"}}
    table = make(model_tuner(kernels, WIDE, lambda kernel, n, V: n / V))
    assert count_ranges(table) == 1
    assert [table.lookup(n=n).config["V"] for n in (4000, 4001, 4002)] == [4, 1, 2]


def test_a_kernel_that_only_odd_sizes_allow_is_found(model_tuner):
    kernels = {"even": {"where": "n % 2 == 0"}, "odd": {"where": "n % 2 == 1"}}
    table = make(model_tuner(kernels, WIDE, lambda kernel, n: n))
    assert [table.lookup(n=n).kernel for n in (4000, 4001)] == ["even", "odd"]


def test_sizes_that_nothing_allows_are_noted_and_refused(model_tuner):
    table = make(model_tuner({"k": {"where": "n % 4 == 0"}}, WIDE, lambda kernel, n: n))
    assert "There is no choice for" in table.summary()
    assert len(group_of(table).unseen) >= 5 and not table.failures
    with pytest.raises(kd.Error, match="forbids"):
        table.lookup(n=4001)


def test_lookups_obey_random_rules(model_tuner):
    rules = ["n % P == 0", "n <= 4096 * P", "n >= 512 * P", "P < 4 or n % 3 != 0", "TILES < 2000"]
    for seed in range(10):
        rng = random.Random(seed)
        kernel = {"params": {"P": [1, 2, 4, 8]}, "where": rng.sample(rules, 2), "derived": {"TILES": "cdiv(n, P)"}}
        costs = {"k": lambda n, P: 300 * P + n / P, "plain": lambda n: 2000 + 2 * n}
        tuner = model_tuner({"k": kernel, "plain": {}}, {"n": [2**8, 2**20]}, lambda k, c=costs, **v: c[k](**v))
        table = make(tuner)
        for n in (int(2 ** rng.uniform(0, 24)) for _ in range(100)):
            choice = table.lookup(n=n)
            assert choice.kernel == "plain" or choice.config in tuner._space(tuner.kernels[0], {"n": n})


@pytest.mark.parametrize("status", ["wrong", "crashed", "timeout", "invalid"])
def test_a_choice_that_fails_at_odd_sizes_does_not_ship(model_tuner, status):
    kernels = {"fast": {"params": {"P": range(6)}}, "safe": {}}
    axes = {"n": [2**10, 2**14]}
    table = make(
        model_tuner(kernels, axes, lambda kernel, n, P=0: 9 if kernel == "safe" else status if n % 2 else 1 + P)
    )
    assert {table.lookup(n=2**shift).kernel for shift in range(30)} == {"safe"}
    assert "6 configs work only at some sizes" in table.summary()


def test_a_choice_behind_a_rule_is_tested_where_the_rule_lets_it_through(model_tuner):
    kernels = {"fast": {"where": "n % 4 == 0"}, "safe": {}}
    table = make(model_tuner(kernels, WIDE, lambda kernel, n: 9 if kernel == "safe" else "wrong" if n % 16 else 1))
    assert table.lookup(n=4100).kernel == "safe"


def test_a_range_ends_where_its_choice_was_last_seen_to_launch(model_tuner):
    table = make(model_tuner(TWO, WIDE, lambda kernel, n: 2 if kernel == "bulk" else "invalid" if n > 100_000 else 1))
    assert [table.lookup(n=n).kernel for n in (90_000, 100_001)] == ["lean", "bulk"]


def test_unsupported_types_are_noted_and_failed_cases_reported(model_tuner):
    def cost(kernel, n, dtype):
        return {"float16": "unsupported", "int8": "compile_error"}.get(dtype, "invalid" if n > 2**25 else n)

    table = make(model_tuner({"k": {}}, {**WIDE, "dtype": ["float32", "float16", "int8"]}, cost))
    assert "dtype=float16 on cpu is left out" in table.summary()
    assert [failure.split(" on ")[0] for failure in table.failures] == [
        *("model n=64M dtype=float32", "model n=1K dtype=int8", "model n=64M dtype=int8")
    ]
    with pytest.raises(kd.Error, match=r"Use one of: float32\."):
        table.lookup(n=5, dtype="float16")


def test_a_kernel_that_is_wrong_at_every_odd_size_leaves_no_table(model_tuner, tmp_path):
    table = make(model_tuner({"k": {}}, WIDE, lambda kernel, n: "wrong" if n % 2 else n))
    assert not table.problems and "wrong: as modelled" in table.failures[0]
    with pytest.raises(kd.Error, match="empty"):
        table.save(tmp_path / "table.json")


def test_baselines_never_enter(model_tuner):
    kernels = {"vendor": {"baseline": True, "where": lambda n: n > 0}, "mine": {}}
    assert make(model_tuner(kernels, WIDE, lambda kernel, n: 1 + (kernel == "mine"))).lookup(n=5000).kernel == "mine"


@pytest.mark.parametrize(
    ("loser", "cost", "cause"),
    [
        ({}, 2, "It was slower"),
        ({}, "invalid", "failed, such as loser at n=1K (invalid: as modelled)"),
        ({"where": "n < 10"}, 0.5, "never tried"),
    ],
)
def test_a_kernel_that_wins_nowhere_is_named_with_the_cause(model_tuner, loser, cost, cause):
    table = make(model_tuner({"winner": {}, "loser": loser}, WIDE, lambda kernel, n: cost if kernel == "loser" else 1))
    (note,) = table.to_dict()["notes"]
    assert note.startswith("model on cpu: loser wins nowhere") and cause in note
    assert f"Note: {note}" in table.summary()


def test_one_range_one_type_or_a_place_as_a_fallback_is_a_win(model_tuner):
    by_type = model_tuner(TWO, {"dtype": ["int8", "int16"]}, lambda k, dtype: 1 + ((k == "lean") == (dtype == "int8")))
    fallback = model_tuner({"even": {"where": "n % 2 == 0"}, "any": {}}, WIDE, lambda k, n: 1 + (k == "any"))
    for tuner in (model_tuner(TWO, WIDE, crossing_at(70_000)), by_type, fallback):
        assert make(tuner).to_dict()["notes"] == []


@pytest.mark.parametrize("suffix", [".json", ".py", ".h", ".rs"])
def test_kernels_notes_reach_every_form_of_a_table_once(model_tuner, tmp_path, suffix):
    kernels = {name: {"note": "One card."} for name in TWO} | {"vendor": {"baseline": True, "note": "Not shipped."}}
    table = make(model_tuner(kernels, {**WIDE, "dtype": ["int8", "int16"]}, crossing_at(70_000)))
    assert table.to_dict()["notes"] == ["One card."]
    table.save(tmp_path / f"table{suffix}")
    assert (tmp_path / f"table{suffix}").read_text().count("One card.") == 1


@pytest.mark.parametrize("axes", [{}, {"n": [4096]}, {"n": [0, 1, 2]}, {"mode": kd.Axis([1, 2], categorical=True)}])
def test_problems_with_no_sizes_in_between(model_tuner, axes):
    tuner = model_tuner(TWO, axes, lambda kernel, **_: 1 + (kernel == "lean"))
    assert make(tuner).lookup(**tuner.problem.cases[0]).kernel == "bulk"
    assert all(case in tuner.problem.cases for _, case, _ in tuner.calls)


def test_several_sizes_get_a_small_tree(model_tuner):
    def best(M, N, K):
        return "thin" if M < 200 else "split" if K >= 1500 else "tiled"

    axes = {name: [64, 512, 4096] for name in "MNK"}
    table = make(model_tuner({"thin": {}, "split": {}, "tiled": {}}, axes, lambda k, **s: 1 + (k != best(**s)), 0.01))
    assert count_ranges(table) == 3
    for M, K in [(180, 64), (220, 1350), (220, 1650), (180, 4096), (9999, 9999)]:
        assert table.lookup(M=M, N=777, K=K).kernel == best(M, 777, K)


@pytest.mark.parametrize(
    ("axis", "is_small"),
    [
        ("M * N", lambda M, N: M * N < 300_000),
        ("M // max(N, 1)", lambda M, N: M < 5 * N),
        ("cdiv(M, 128) * cdiv(N, 64)", lambda M, N: -(-M // 128) * -(-N // 64) <= 132),
    ],
)
def test_a_tree_cuts_on_what_decides(model_tuner, only_fitting, axis, is_small):
    def cost(kernel, M, N):
        return 1 + (kernel != ("lean" if is_small(M, N) else "bulk"))

    tuner, rng = model_tuner(TWO, {"M": [64, 8192], "N": [64, 8192]}, cost, 0.005), random.Random(0)
    tuner.device.limits = {"multiprocessors": 132} if "cdiv" in axis else {}
    table = make(tuner)
    shapes = [{name: int(2 ** rng.uniform(6, 13)) for name in "MN"} for _ in range(300)]
    assert count_ranges(table) == 2
    assert sum(cost(table.lookup(**shape).kernel, **shape) > 1 for shape in shapes) <= 6
    assert group_of(table).tree.axis == axis or "cdiv" in axis  # several tiles give nearly the same count


def test_a_choice_that_fails_only_inside_a_range_of_a_product_does_not_ship(model_tuner):
    def cost(kernel, M, N):
        if kernel == "lean":
            return "wrong" if M % 32 == 7 else 1 + (M * N >= 300_000)
        return 1.5

    assert (
        group_of(make(model_tuner(TWO, {"M": [64, 8192], "N": [64, 8192]}, cost))).tree.candidates[0].kernel == "bulk"
    )


def test_a_list_of_shapes_is_swept_along_its_own_line(model_tuner):
    cases = [{"M": size, "N": size} for size in (64, 512, 4096)]
    tuner = model_tuner(TWO, None, lambda kernel, M, N: crossing_at(1000)(kernel, M), cases=cases)
    assert group_of(make(tuner)).tree.bounds == pytest.approx((1000,), rel=0.1)
    assert all(case["M"] == case["N"] for _, case, _ in tuner.calls)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ({"where": lambda n: n > 4}, "Write the rule as a string"),
        ({"where": lambda **values: True}, "through its"),
        ({"where": lambda TILES: TILES > 1, "derived": {"TILES": "n // 4"}}, "gets the size 'n'"),
        ({"where": lambda x: x.size > 4}, "gets 'x'.*as a string"),
        ({"where": "n ** 0.5 > 2"}, "cannot be exported"),
        ({"where": "m > 2"}, "names 'm'"),
        ({"params": {"P": [1, 2.5]}, "derived": {"V": "n // P"}}, "cannot be exported"),
        ({"baseline": True}, "only baselines"),
    ],
)
def test_what_cannot_be_exported_is_refused_before_measuring(model_tuner, kernel, message):
    tuner = model_tuner({"k": kernel}, WIDE, lambda kernel, **_: 1)
    with pytest.raises(kd.Error, match=message):
        make(tuner)
    assert not tuner.calls


def test_a_callback_that_sees_no_size_is_fine(model_tuner):
    kernels = {"k": {"params": {"P": [1, 2, 3]}, "where": lambda P, dtype: P < 3}}
    table = make(model_tuner(kernels, {**WIDE, "dtype": ["int8"]}, lambda kernel, n, dtype, P: 1 / P))
    assert table.lookup(n=77, dtype="int8").config == {"P": 2}


def test_an_illegal_size_in_between_comes_with_advice(model_tuner):
    def cost(kernel, n):
        if n & (n - 1):
            raise kd.Error("`args` raised ValueError")
        return n

    with pytest.raises(kd.Error, match=r"(?s)`args` raised.*between the listed sizes.*categorical=True"):
        make(model_tuner(TWO, WIDE, cost))


@pytest.fixture
def recheck(model_tuner):
    section = section_of(make(model_tuner(TWO, WIDE, crossing_at(70_000))))
    return lambda kernels, cost, **more: check_section(model_tuner(kernels, WIDE, cost, **more), section, 0.02)


def test_a_table_holds_through_noise_and_harmless_edits(recheck):
    for seed in range(10):
        check = recheck(TWO, crossing_at(70_000), noise=0.05, seed=seed, source_hash="edited")
        assert not check.stale and "source hash was abc123 and is edited" in check.summary()


@pytest.mark.parametrize(
    ("kernels", "cost", "reason"),
    [
        (TWO, crossing_at(700_000), "slower than lean"),
        ({**TWO, "new": {}}, lambda kernel, n: crossing_at(70_000)(kernel, n) / (1 + (kernel == "new")), "than new"),
        (TWO, lambda kernel, n: "wrong" if n % 2 else crossing_at(70_000)(kernel, n), "wrong: as modelled"),
        ({"lean": {}}, crossing_at(70_000), "bulk is gone"),
        ({**TWO, "bulk": {"where": "n % 2 == 0"}}, crossing_at(70_000), "`where` or `derived` of bulk has changed"),
        ({**TWO, "bulk": {"params": {"P": [1]}}}, crossing_at(70_000), "no longer a config"),
    ],
)
def test_a_stale_table_is_caught(recheck, kernels, cost, reason):
    check = recheck(kernels, cost)
    assert check.stale and reason in check.summary()


@pytest.mark.parametrize("capacity", [2**10, 2**13, 3 * 2**14, 50_000])
def test_no_size_past_a_cliff_gets_the_config_that_fell_off_it(model_tuner, capacity):
    def cost(kernel, n):
        return 1.07 if kernel == "bulk" else 1 if n <= capacity else 2.2

    table = make(model_tuner(TWO, WIDE, cost))
    assert 0.9 * capacity < group_of(table).tree.bounds[0] <= capacity + 1
    assert table.lookup(n=capacity + 1).kernel == "bulk"


def test_kernels_that_compete_only_between_the_swept_sizes_are_searched_there(model_tuner):
    overlapping = {"tiny": {"where": "n <= 400"}, "tiled": {"where": "n >= 128"}}
    costs = {"tiny": 1, "tiled": 20, "window": 1, "odd": 2, "any": 20}
    table = make(model_tuner(overlapping, {"n": [64, 4096]}, lambda kernel, n: costs[kernel]))
    assert [table.lookup(n=n).kernel for n in (64, 130, 300, 401)] == ["tiny", "tiny", "tiny", "tiled"]
    hidden = {"any": {}, "window": {"where": "100 <= n <= 400"}, "odd": {"where": "n % 2 == 1"}}
    table = make(model_tuner(hidden, {"n": [64, 4096]}, lambda kernel, n: costs[kernel]))
    assert [table.lookup(n=n).kernel for n in (64, 200, 201, 1001, 1000)] == ["any", "window", "window", "odd", "any"]


def test_a_table_is_stale_once_it_serves_a_new_case_badly_or_not_at_all(model_tuner):
    def tuner(sizes, types):
        return model_tuner(TWO, {"n": sizes, "dtype": types}, crossing_at(70_000))

    section = section_of(make(tuner([64, 512], ["int8"])))
    assert not check_section(tuner([64, 512, 1024], ["int8"]), section, 0.02).stale
    assert "n=16M" in check_section(tuner([64, 512, 2**24], ["int8"]), section, 0.02).reasons[0]
    assert "int16 on cpu is not in the table" in check_section(tuner([64], ["int8", "int16"]), section, 0.02).reasons[0]


def test_a_size_at_which_nothing_launches_ends_the_sweep_at_once(model_tuner, monkeypatch):
    def cost(kernel, M, N, P):
        return "invalid" if M == 4095 and N > 4000 else 1 + P

    attempts, attempt = [], sweep_steps._attempt
    monkeypatch.setattr(sweep_steps, "_attempt", lambda *given: attempts.append(1) or attempt(*given))
    table = make(model_tuner({"k": {"params": {"P": range(6)}}}, {"M": [64, 4096], "N": [64, 4096]}, cost))
    assert not table.problems and "6 configs work only at some sizes" in table.summary()
    assert len(attempts) == 1
