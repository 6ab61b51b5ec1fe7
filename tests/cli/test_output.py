"""What `--json FILE` may replace."""

import json

import pytest
from typer.testing import CliRunner

import kerndyno as kd
from kerndyno.cli import app


@pytest.mark.parametrize(
    "command", ["devices", "selftest", "bench copy", "tune copy", "table copy", "replay a.csv", "compare a.py b.py"]
)
def test_no_command_writes_json_over_a_kernel(tmp_path, command):
    (kernel := tmp_path / "k.cl").write_text("kernel void k() {}")
    done = CliRunner().invoke(app, [*command.split(), "--json", str(kernel)])
    assert ("left alone" in str(done.exception), kernel.read_text()) == (True, "kernel void k() {}")


def test_a_json_file_is_replaced_whoever_wrote_it(tmp_path):
    (path := tmp_path / "theirs.json").write_text("[1]")
    file = kd.OutputFile(path)
    file.check_json()
    file.write({"format": 1})
    assert json.loads(path.read_text()) == {"format": 1}
