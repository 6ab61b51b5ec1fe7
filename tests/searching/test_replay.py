import gzip
import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from kerndyno.cli.replay import replay as command
from kerndyno.searching.recorded import read_recording
from kerndyno.searching.replay import replay
from kerndyno.spec.errors import Error

TEXT = "block,mode,time_ms\n32,row,4.0\n32,tile,\n64,row,2.5\n128,tile,2.0\n"
TIMES = {(32, "row"): 4.0, (32, "tile"): None, (64, "row"): 2.5, (128, "tile"): 2.0}
SPACES = Path(__file__).parents[3] / "shared" / "spaces"


def saved(tmp_path, content):
    path = tmp_path / "space.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        gzip.compress(TEXT.encode(), mtime=0),
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        "sep=;\n" + TEXT.replace(",", ";"),
        TEXT.replace(",", "\t"),
        "Timings,,\n\n" + TEXT.replace(",", ", ") + ",,\n",
        TEXT.replace("\n", ",,\n"),
    ],
)
def test_a_space_reads_the_same_however_it_was_saved(tmp_path, content):
    recording = read_recording(saved(tmp_path, content))
    assert (recording.names, recording.times_ms) == (("block", "mode"), TIMES)
    assert [tuple(config.values()) for config in recording.space] == list(TIMES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no time_ms column"),
        ("a,time_ms\n1,\n", "no config with a time"),
        ("a,a,time_ms\n1,2,3\n", "two with one name"),
        ("a,time_ms,energy\n1,2,3\n", "as its last"),
        (TEXT + "64,row,1\n", "Line 6 .* repeats"),
        (TEXT + "64\n", "Line 6 .* no value for mode"),
        (TEXT + "16,row,2,5\n", "Line 6 .* more cells"),
        ("a;time_ms\n1;2,5\n", "Line 2 .* '2,5'.* decimal point"),
        ("a,time_ms\n1,0\n", "above 0"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "cut short"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    with pytest.raises(Error, match=message):
        replay(saved(tmp_path, content))


def test_whole_numbers_written_with_a_point_are_integers(tmp_path):
    assert repr(read_recording(saved(tmp_path, "a,time_ms\n32.0,1\n0.5,2\n")).space.params) == "{'a': (0.5, 32)}"


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(Error, match=r"Cannot read .*absent\.csv"):
        replay(tmp_path / "absent.csv")


def test_a_failure_costs_an_evaluation_and_a_missing_row_none(tmp_path):
    result = replay(saved(tmp_path, TEXT), strategy="exhaustive", budget=3, seed=7, seeds=2)
    assert (result.score, result.standard_error, result.configs) == (pytest.approx(2.0 / 2.5), 0, 4)
    assert [(run.seed, run.evaluations, run.time_ms) for run in result.runs] == [(7, 3, 2.5), (8, 3, 2.5)]


def test_the_command_prints_a_score_or_json_alone(tmp_path):
    app = typer.Typer()
    app.command()(command)
    path = str(saved(tmp_path, TEXT))
    assert "score      1.000" in CliRunner().invoke(app, [path]).stdout
    document = json.loads(CliRunner().invoke(app, [path, "--seeds", "1", "--json", "-"]).stdout)
    assert (document["score"], document["runs"][0]["config"]) == (1, {"block": 128, "mode": "tile"})


@pytest.mark.skipif(not SPACES.is_dir(), reason="the recorded spaces are not beside the checkout")
def test_the_default_beats_random_search_on_a_real_space():
    path = SPACES / "convolution-mi250x.csv.gz"
    assert replay(path, seeds=2).score > replay(path, strategy="random", seeds=2).score + 0.1
