"""Kernel Tuner's `tune_kernel` and `run_kernel`, on kerndyno's devices. See docs/kernel-tuner.md."""

from kerndyno.kernel_tuner import file_utils, strategies, util
from kerndyno.kernel_tuner.interface import run_kernel, tune_kernel

__all__ = ["file_utils", "run_kernel", "strategies", "tune_kernel", "util"]
