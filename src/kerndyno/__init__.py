"""Check, time and tune compute kernels, and turn sweeps into dispatch tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from kerndyno.callables import do_bench, measure
    from kerndyno.conformance import selftest
    from kerndyno.dispatching import dispatcher
    from kerndyno.measuring.timing import Measurement, Timing
    from kerndyno.results.comparison.model import Comparison
    from kerndyno.results.formats import load_space
    from kerndyno.results.output import OutputFile
    from kerndyno.results.report import report
    from kerndyno.results.results import Results
    from kerndyno.results.tables.table import Table
    from kerndyno.results.trial import Trial
    from kerndyno.runner import Buffer, Device, Program, device, devices
    from kerndyno.searching.objective import search
    from kerndyno.spec.arguments import In, InOut, Out, Scratch
    from kerndyno.spec.errors import CompileError, Error, Unsupported
    from kerndyno.spec.function import Function
    from kerndyno.spec.kernel import Kernel
    from kerndyno.spec.launch import Launch, Step
    from kerndyno.spec.problem import Axis, Problem
    from kerndyno.tuning.api import bench, tune
    from kerndyno.tuning.compare import compare
    from kerndyno.tuning.replay import replay
    from kerndyno.tuning.sweep import check_table, make_table
    from kerndyno.tuning.targets import load_problems

# Names load on first use, so that `kerndyno --help` does not wait for NumPy.
_HOMES = {
    "callables": ("do_bench", "measure"),
    "conformance": ("selftest",),
    "dispatching": ("dispatcher",),
    "measuring.timing": ("Measurement", "Timing"),
    "results.comparison.model": ("Comparison",),
    "results.formats": ("load_space",),
    "results.output": ("OutputFile",),
    "results.report": ("report",),
    "results.results": ("Results",),
    "results.tables.table": ("Table",),
    "results.trial": ("Trial",),
    "runner": ("Buffer", "Device", "Program", "device", "devices"),
    "searching.objective": ("search",),
    "spec.arguments": ("In", "InOut", "Out", "Scratch"),
    "spec.errors": ("CompileError", "Error", "Unsupported"),
    "spec.function": ("Function",),
    "spec.kernel": ("Kernel",),
    "spec.launch": ("Launch", "Step"),
    "spec.problem": ("Axis", "Problem"),
    "tuning.api": ("bench", "tune"),
    "tuning.compare": ("compare",),
    "tuning.replay": ("replay",),
    "tuning.sweep": ("check_table", "make_table"),
    "tuning.targets": ("load_problems",),
}

__all__ = [
    "Axis",
    "Buffer",
    "Comparison",
    "CompileError",
    "Device",
    "Error",
    "Function",
    "In",
    "InOut",
    "Kernel",
    "Launch",
    "Measurement",
    "Out",
    "OutputFile",
    "Problem",
    "Program",
    "Results",
    "Scratch",
    "Step",
    "Table",
    "Timing",
    "Trial",
    "Unsupported",
    "bench",
    "check_table",
    "compare",
    "device",
    "devices",
    "dispatcher",
    "do_bench",
    "load_problems",
    "load_space",
    "make_table",
    "measure",
    "replay",
    "report",
    "search",
    "selftest",
    "tune",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"kerndyno.{home}"), name)
            return value
    raise AttributeError(f"module 'kerndyno' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
