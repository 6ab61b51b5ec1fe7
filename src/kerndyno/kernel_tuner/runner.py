"""Compiles, verifies and times the configs of one kernel on one device."""

import os
import re
import statistics
import time
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kerndyno as kd
from kerndyno.kernel_tuner.arguments import Arguments, in_memory_order, on_host
from kerndyno.kernel_tuner.errors import WrongAnswer, mapping, require, strings
from kerndyno.kernel_tuner.expressions import Config
from kerndyno.kernel_tuner.grid import Grid
from kerndyno.kernel_tuner.observers.nvml import NVMLObserver
from kerndyno.kernel_tuner.source import Source
from kerndyno.kernel_tuner.util import CompilationFailedConfig, ErrorConfig, RuntimeFailedConfig, get_config_string
from kerndyno.kernel_tuner.verification import Verifier

_BURST_PER_CORE = 8
_WITH_PATH = re.compile(r"(-I|-L|-isystem|--include-path=|--pre-include=|)([^-].*)")


class Measured(NamedTuple):
    """`figures` are those of a result. `cause` says why a config was skipped."""

    figures: dict[str, Any]
    cause: str = ""


class _Plan(NamedTuple):
    text: str
    entry: str
    args: list[Any]
    launch: kd.Launch


class _Step(NamedTuple):
    program: kd.Program
    args: list[Any]
    launch: kd.Launch


class Runner:
    def __init__(
        self,
        source: Source,
        grid: Grid,
        arguments: Arguments,
        cmem_args: Any,
        compiler: Any,
        options: Any,
        observers: Sequence[NVMLObserver] = (),
    ) -> None:
        require(isinstance(compiler, str | os.PathLike | None), "compiler", compiler, "a command, such as 'clang++'")
        self._source, self._grid, self._arguments, self._device = source, grid, arguments, arguments.device
        self._options = [_from_working_folder(option) for option in strings(options, "compiler_options")]
        self._observers = observers
        self._compiler = compiler and _from_working_folder(str(compiler))
        given = mapping(cmem_args, "cmem_args")
        self._symbols = {name: on_host(value, f"cmem_args[{name!r}]") for name, value in given.items()}

    def run(self, config: Config) -> None:
        """Once, untimed."""
        step = self._build(*self._plan(config))
        self._set_symbols(step.program)
        self._device.run([step])

    def measure_all(
        self, configs: Iterable[Config], iterations: int, verifier: Verifier | None, hurried: bool
    ) -> Generator[Measured]:
        """In order. Nothing compiles while a kernel is timed, even on a GPU, since compiling also loads the binary."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        remaining, count = iter(configs), cores  # few at first, so that a slip shows soon
        with ThreadPoolExecutor(cores, "kerndyno-compile") as threads:
            while burst := list(islice(remaining, count)):
                plans, built = [*map(self._plan, burst)], dict[int, tuple[_Step | kd.Error, float]]()
                # One of each text goes first, so that the others find its binary in the cache.
                distinct = {(plan.text, plan.entry): at for at, plan in enumerate(plans)}.values()
                for wave in (sorted(distinct), sorted(set(range(len(plans))).difference(distinct))):
                    built.update(zip(wave, threads.map(self._attempt, [plans[at] for at in wave]), strict=True))
                for at, config in enumerate(burst):
                    yield self._measure(config, *built.pop(at), iterations, verifier)
                count = cores * (1 if hurried else _BURST_PER_CORE)

    def _plan(self, config: Config) -> _Plan:
        """This calls the script's own functions, which need not be safe for threads."""
        launch = self._grid.launch(config)
        text = self._source.text(config, self._grid, launch, [self._compiler or "", *self._options])
        return _Plan(text, self._source.entry(config), self._arguments.bound, launch)

    def _attempt(self, plan: _Plan) -> tuple[_Step | kd.Error, float]:
        """With the milliseconds that it took."""
        start = time.perf_counter()
        try:
            return self._build(*plan), _ms_since(start)
        except kd.Error as error:
            return error, _ms_since(start)

    def _build(self, text: str, entry: str, args: list[Any], launch: kd.Launch) -> _Step:
        language, folders = self._source.language, self._source.folders
        program = self._device.compile(
            text, entry, language=language, include_dirs=folders, options=self._options, compiler=self._compiler
        )
        if language == "cpp":
            # A function that returns a float times itself. A run of no calls compiles the call, and so tells.
            if not re.search(rf"\bvoid\s+{re.escape(entry)}\b", text):
                with suppress(kd.Error):
                    self._device.run([step := _Step(program, [*args, kd.Return(np.float32)], launch)], times=0)
                    return step
            self._device.run([_Step(program, args, launch)], times=0)
        return _Step(program, args, launch)

    def _measure(
        self, config: Config, step: _Step | kd.Error, compile_ms: float, iterations: int, verifier: Verifier | None
    ) -> Measured:
        spent = {"compile_time": compile_ms, "verification_time": 0.0, "benchmark_time": 0.0}
        if isinstance(step, kd.Error):
            return _skipped(config, step, CompilationFailedConfig(), spent)
        try:
            self._set_symbols(step.program)
            start = time.perf_counter()
            fault = verifier and verifier.fault_of(partial(self._device.run, [step]))
            spent["verification_time"] = _ms_since(start) if verifier else 0.0
            start = time.perf_counter()
            times_ms = [] if fault else self._times_ms(step, iterations, warmup=0 if verifier else 1)
            spent["benchmark_time"] = _ms_since(start)
        except kd.Error as error:
            return _skipped(config, error, RuntimeFailedConfig(), spent)
        if fault:
            raise WrongAnswer(f"Kernel result verification failed for: {get_config_string(config)}\n{fault}")
        if not all(time_ms >= 0 for time_ms in times_ms):
            return Measured({"__error__": RuntimeFailedConfig(), **spent}, "the function returned no valid time")
        figures: dict[str, Any] = {"time": statistics.fmean(times_ms), "times": times_ms}
        for observer in self._observers:
            figures |= observer.observe(*step, figures["time"])
        return Measured({**figures, **spent, "benchmark_time": _ms_since(start)})

    def _set_symbols(self, program: kd.Program) -> None:
        for name, value in self._symbols.items():
            program.set_symbol(name, in_memory_order(value) if np.ndim(value) else value)

    def _times_ms(self, step: _Step, iterations: int, warmup: int) -> list[float]:
        if self._source.language != "cpp":
            timing = kd.Timing(warmup=warmup, runs=iterations, cache="warm")
            return [sample_s * 1e3 for sample_s in self._device.time(*step, timing).samples_s]
        calls = [self._device.launch(*step) for _ in range(warmup + iterations)][warmup:]
        return [call.elapsed_s * 1e3 if call.returned is None else float(call.returned.item()) for call in calls]


def _skipped(config: Config, error: kd.Error, mark: ErrorConfig, spent: dict[str, float]) -> Measured:
    """Only a config that is past a limit of the device is skipped. Any other failure ends the tuning."""
    if not isinstance(error, kd.InvalidLaunch):
        raise type(error)(f"With {get_config_string(config)}:\n{error}") from None
    return Measured({"__error__": mark, **spent}, str(error))


def _from_working_folder(option: str) -> str:
    """Kernel Tuner compiles there, so that is where a relative path starts."""
    parts = _WITH_PATH.fullmatch(option)
    return f"{parts[1]}{Path(parts[2]).absolute()}" if parts and os.path.exists(parts[2]) else option  # noqa: PTH110


def _ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e3
