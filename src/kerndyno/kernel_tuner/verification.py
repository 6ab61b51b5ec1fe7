"""Checks a config's outputs against `answer`, by Kernel Tuner's rules."""

import inspect
import numbers
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.kernel_tuner.arguments import Arguments, on_host
from kerndyno.kernel_tuner.errors import BadArgument, require

_BLOCK, _CHUNK = 64, 16


class Verifier:
    """Most configs give the very bytes of one that has passed. That is quickly seen on the device."""

    def __init__(self, arguments: Arguments, answer: Any, atol: Any, verify: Any) -> None:
        count = len(arguments.values)
        fits = answer is None or (isinstance(answer, list | tuple) and len(answer) == count)
        require(fits, "answer", answer, f"a list of {count} entries, with None for each argument that is not checked")
        require(verify is None or callable(verify), "verify", verify, "a function of the answer and the results")
        require(isinstance(atol, numbers.Real) and float(atol) >= 0, "atol", atol, "a number, 0 or more")
        self._arguments, self._device, self._atol, self._verify = arguments, arguments.device, atol, verify
        self._answer = answer and [_as_array(value, f"answer[{at}]") for at, value in enumerate(answer)]
        self._checked = [at for at in arguments.arrays if answer is None or answer[at] is not None]
        self._passed: list[kd.Buffer] = []
        for at, expected in enumerate([] if verify else self._answer):
            if expected is not None and at not in arguments.arrays:
                raise BadArgument(f"answer[{at}] is for a scalar, which a kernel cannot change. Make it None.")
            if expected is not None and expected.size != (size := arguments.values[at].size):
                raise BadArgument(
                    f"answer[{at}] has {expected.size:,} values, and its argument has {size:,}. Check it."
                )

    def fault_of(self, run: Callable[[], object]) -> str | None:
        """Makes a run, with the checked arguments as the script gave them. None if it is right."""
        outputs = [self._arguments.bound[at] for at in self._checked]
        for output, initial in zip(outputs, self._initial, strict=True):
            self._apply("copy_bytes", output, initial)
        run()
        if self._verify:
            return None if self._is_accepted() else "`verify` gave False."
        if self._passed and self._are_same(outputs, self._passed):
            return None
        if fault := next(filter(None, map(self._compare, self._checked)), None):
            return fault
        self._passed = self._passed or [self._device.zeros(output.shape, output.dtype) for output in outputs]
        for passed, output in zip(self._passed, outputs, strict=True):
            self._apply("copy_bytes", passed, output)
        return None

    @cached_property
    def _initial(self) -> list[kd.Buffer]:
        return [self._arguments.upload(at) for at in self._checked]

    def _is_accepted(self) -> bool:
        arguments = self._arguments
        results = [arguments.read(at) if at in self._checked else None for at in range(len(arguments.values))]
        options = {"atol": self._atol} if "atol" in inspect.signature(self._verify).parameters else {}
        return bool(np.all(self._verify(self._answer, results, **options)))

    def _compare(self, at: int) -> str | None:
        actual, expected = self._arguments.read(at).ravel(), self._answer[at].ravel()
        wrong = actual != expected
        if wrong.any() and not actual.dtype.names:
            wrong = ~np.isclose(expected, actual, atol=self._atol, equal_nan=True)
        if not wrong.any():
            return None
        first = int(wrong.argmax())
        return (
            f"Argument {at} is wrong in {np.count_nonzero(wrong):,} of {wrong.size:,} values, with atol={self._atol}. "
            f"First, value {first:,} is {actual[first]!s}, expected {expected[first]!s}."
        )

    def _are_same(self, these: list[kd.Buffer], those: list[kd.Buffer]) -> bool:
        flag = self._device.zeros(1, np.uint8)
        for one, other in zip(these, those, strict=True):
            self._apply("flag_difference", flag, one, other)
        return not flag.read()[0]

    def _apply(self, entry: str, *buffers: kd.Buffer) -> None:
        count = buffers[-1].nbytes
        chunk = count if self._device.id == "cpu" else _CHUNK
        args = [*buffers, np.int64(count), np.int64(chunk)]
        self._device.run([(_program(self._device, entry), args, kd.Launch.cover(count, _BLOCK, _CHUNK))])


@cache
def _program(device: kd.Device, entry: str) -> kd.Program:
    return device.compile(Path(__file__).with_name("bytes.cl").read_text(encoding="utf-8"), entry)


def _as_array(value: Any, name: str) -> Any:
    return None if value is None else np.asarray(on_host(value, name) if hasattr(value, "dtype") else value)
