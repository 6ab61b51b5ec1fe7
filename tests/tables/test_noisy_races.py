"""Noise is named as noise, and no size is blamed for it."""

import re
from dataclasses import replace

import pytest
from table_kit import make, section_of

from kerndyno.tables.sweep.check import check_section
from kerndyno.tables.table import Table, contents_of


@pytest.fixture
def disturbed(model_tuner):
    """A tuner on whose first `races` at a size the better kernel reads 84% slower than the other."""

    def make(size=None, races=0, **marks):
        tuner = model_tuner({"good": {}, "bad": {}}, {"n": [8, 1024]}, lambda kernel, n: 1 + (kernel == "bad"))
        race, left = tuner.race, [races]

        def noisy(case, choices, look):
            trials = race(case, choices)
            if size not in (None, case["n"]) or not left[0]:
                return trials
            left[0] -= 1
            return [replace(t, median_s=3.68 if size and t.kernel == "good" else t.median_s, **marks) for t in trials]

        tuner.race = noisy
        return tuner

    return make


@pytest.fixture
def quiet(disturbed):
    return section_of(make(disturbed()))


INCONCLUSIVE = {"stop_reason": "inconclusive", "noise": 0.3}


@pytest.mark.parametrize("marks", [{}, INCONCLUSIVE])
def test_one_stalled_race_leaves_no_trace(disturbed, quiet, marks):
    text = make(disturbed(quiet.groups[0].unseen[3].point[0], 1, **marks)).summary()
    assert "worst loss is 0.0%" in text and "weak" not in text and "noise" not in text


@pytest.mark.parametrize("marks", [INCONCLUSIVE, {"noise": 0.9}])
def test_noise_that_lasts_is_named_and_counts_as_no_loss(disturbed, quiet, tmp_path, marks):
    table = make(disturbed(size := quiet.groups[0].unseen[3].point[0], 99, **marks))
    table.save(tmp_path / "t.json")
    text = Table.load(tmp_path / "t.json").summary()
    assert "worst loss is 0.0%" in text and "weak" not in text and f"n={size}" not in text
    assert re.search(r"at 1 of \d+ sizes are inconclusive, because of noise", text)
    check = check_section(disturbed(size, 99, **marks), quiet, 0.02)
    assert (check.stale, check.inconclusive, "still holds" in check.summary()) == (False, True, False)


def test_a_table_from_nothing_but_noise_says_so_in_its_code(disturbed, tmp_path):
    make(disturbed(None, 999, **INCONCLUSIVE)).save(tmp_path / "t.h")
    text = (tmp_path / "t.h").read_text()
    assert "inconclusive" in text and "losses are unknown" in text


def test_a_loss_that_is_real_has_one_figure(disturbed, quiet):
    table = make(disturbed(quiet.groups[0].unseen[3].point[0], 99))
    assert re.findall(r"worst loss (?:is )?([\d.]+)%", table.summary()) == ["84.0", "84.0"]
    section = section_of(table)
    (group,) = section.groups
    worse = replace(group, swept=(replace(group.swept[0], loss=2.0), *group.swept[1:]))
    assert (
        "worst loss is 200.0%"
        in Table(replace(contents_of(table), sections=(replace(section, groups=(worse,)),))).summary()
    )
