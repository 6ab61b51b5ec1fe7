"""Check, time and tune compute kernels, and turn sweeps into dispatch tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from kerndyno.spec.arguments import In, InOut, Out, Scratch
    from kerndyno.spec.errors import CompileError, Error
    from kerndyno.spec.kernel import Kernel
    from kerndyno.spec.launch import Launch, Step
    from kerndyno.spec.problem import Axis, Problem

# Names load on first use, so that `kerndyno --help` does not wait for NumPy.
_HOMES = {
    "spec.arguments": ("In", "InOut", "Out", "Scratch"),
    "spec.errors": ("CompileError", "Error"),
    "spec.kernel": ("Kernel",),
    "spec.launch": ("Launch", "Step"),
    "spec.problem": ("Axis", "Problem"),
}

__all__ = ["Axis", "CompileError", "Error", "In", "InOut", "Kernel", "Launch", "Out", "Problem", "Scratch", "Step"]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"kerndyno.{home}"), name)
            return value
    raise AttributeError(f"module 'kerndyno' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
