"""Triton's interpreter stands in for the GPU. The same tests run on one where it is there."""

import importlib.util
import itertools
import textwrap

import pytest

HEAD = """
import os, sys, time, torch, triton, triton.language as tl
from triton import Config
import kerndyno as kd
from kerndyno import autotune
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"

def configs(*ways, **fixed):
    return [Config({"WAY": way, **fixed}) for way in ways]

@triton.jit
def slowed(value, n, WAY: tl.constexpr):
    # Way 1 is the fastest, and so are those below it. A step costs the interpreter about what 2,000 cost a GPU.
    for _ in range((WAY - 1) * STEPS if WAY > 1 else 0):
        value = tl.where(value > n * 1e30, value * 0.5, value)
    return value

STEPS = tl.constexpr(12 if DEVICE == "cpu" else 2000)
"""
_numbers = itertools.count()


@pytest.fixture
def place(device, monkeypatch):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    from kerndyno.autotuning import choosing, process

    monkeypatch.setenv("TRITON_INTERPRET", "1" if device == "cpu" else "0")
    monkeypatch.setattr(choosing, "_said", set())
    monkeypatch.setattr(choosing, "_tuned", {})
    monkeypatch.setattr(process, "_IDLE_S", 30)  # the tests share a worker, whose imports take seconds
    for name in ("KERNDYNO_TABLE", "KERNDYNO_FROZEN"):
        monkeypatch.setenv(name, "")
    return device


@pytest.fixture
def script(place, tmp_path):
    """Writes a program's file."""

    def write(text, name="program.py"):
        (path := tmp_path / name).write_text(HEAD + textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def load(script):
    """Runs a program's text in this process, and gives its globals."""

    def run(text):
        spec = importlib.util.spec_from_file_location("program", script(text, f"program{next(_numbers)}.py"))
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    return run


@pytest.fixture
def no_tuning(monkeypatch):
    """From its call on, tuning fails the test."""
    return lambda: monkeypatch.setattr("kerndyno.autotuning.tuning.tune", lambda *_: pytest.fail("It was tuned."))
