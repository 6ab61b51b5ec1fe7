"""`tune_kernel` and `run_kernel`."""

import logging
import math
import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import kerndyno as kd
from kerndyno.kernel_tuner import devices
from kerndyno.kernel_tuner.arguments import Arguments
from kerndyno.kernel_tuner.cache import Cache
from kerndyno.kernel_tuner.errors import BadArgument, mapping, require, unsupported, whole
from kerndyno.kernel_tuner.grid import Grid
from kerndyno.kernel_tuner.json_files import json_path
from kerndyno.kernel_tuner.objectives import Objectives
from kerndyno.kernel_tuner.observers.nvml import NVMLObserver
from kerndyno.kernel_tuner.runner import Runner
from kerndyno.kernel_tuner.source import Source
from kerndyno.kernel_tuner.space import Rule, Space, parameters, rules
from kerndyno.kernel_tuner.strategies import Strategy
from kerndyno.kernel_tuner.tuning import LOG, SPENT, Tuning
from kerndyno.kernel_tuner.util import Result, get_config_string
from kerndyno.kernel_tuner.verification import Verifier

# What Kernel Tuner takes the limit of a block to be where there is none, as in C.
_USUAL_THREADS = 1024


def tune_kernel(
    kernel_name: str,
    kernel_source: Any,
    problem_size: Any,
    arguments: Sequence[Any],
    tune_params: Mapping[str, Any],
    grid_div_x: Any = None,
    grid_div_y: Any = None,
    grid_div_z: Any = None,
    restrictions: Any = None,
    answer: Sequence[Any] | None = None,
    atol: float = 1e-6,
    verify: Callable[..., Any] | None = None,
    verbose: bool = False,
    lang: str | None = None,
    device: int = 0,
    platform: int = 0,
    smem_args: Mapping[str, Any] | None = None,
    cmem_args: Mapping[str, Any] | None = None,
    texmem_args: Any = None,
    compiler: str | None = None,
    compiler_options: Sequence[str] | None = None,
    defines: Mapping[str, Any] | None = None,
    log: int | None = None,
    iterations: int = 7,
    block_size_names: Sequence[str] | None = None,
    quiet: bool = False,
    strategy: str | None = None,
    strategy_options: Mapping[str, Any] | None = None,
    cache: str | os.PathLike[str] | None = None,
    metrics: Mapping[str, Any] | None = None,
    simulation_mode: bool | None = None,
    parallel: bool | int | None = None,
    observers: Any = None,
    objective: str | Sequence[str] | None = None,
    objective_higher_is_better: bool | Sequence[bool] | None = None,
    objectives: Mapping[str, bool] | None = None,
    seed: int | None = None,
    **unknown: Any,
) -> tuple[list[Result], dict[str, Any]]:
    """Tune a kernel, with the arguments of Kernel Tuner's function. docs/kernel-tuner.md lists the differences.

    Returns:
        A dict for each config, with its parameters, its `time` in ms and its metrics; and a dict about the run, with
        the winner as `best_config`.
    """
    start = time.perf_counter()
    _refuse(unknown, texmem_args=texmem_args)
    watching = _observers(observers)
    if parallel not in (None, False, True):
        raise unsupported(f"parallel={parallel!r}", "All cores compile, and one device measures. Leave it out.")
    params, iterations = parameters(tune_params), whole(iterations, "iterations", 1)
    grid = Grid(problem_size, (grid_div_x, grid_div_y, grid_div_z), block_size_names, params, smem_args)
    observed = [name for observer in watching for name in observer.observables]
    goal = Objectives(metrics, objective, objective_higher_is_better, objectives)
    search, restricting = (
        Strategy(strategy, strategy_options, seed, len(goal.higher_is_better)),
        rules(restrictions, [*params]),
    )
    _start_log(log, kernel_name)
    measure, most_threads = None, _USUAL_THREADS
    env: dict[str, Any] = {"device_name": None, "simulation": True}
    if not simulation_mode:
        goal.require_known(["time", *params, *SPENT, *observed])
        source = Source(kernel_name, kernel_source, lang, defines)
        held = Arguments(arguments, chosen := _device_for(source, device, platform, smem_args, cmem_args, compiler))
        verifier = None if answer is None and verify is None else Verifier(held, answer, atol, verify)
        runner = Runner(source, grid, held, cmem_args, compiler, compiler_options, watching)
        measure = partial(runner.measure_all, iterations=iterations, verifier=verifier, hurried=bool(search.limit_s))
        most_threads = chosen.limits.get("max_threads_per_block", most_threads)
        env = {**devices.describe(chosen), "iterations": iterations, "compiler_options": compiler_options}
        if source.language != "cpp" and params.keys().isdisjoint(grid.block_names):
            warnings.warn("None of the tunable parameters specify thread block dimensions!", stacklevel=2)
        if parallel and len(kd.devices([f"{chosen.id.partition(':')[0]}:all"])) > 1:
            warnings.warn(f"parallel=True compiles on all cores, but measures only on {chosen.id}.", stacklevel=2)
    header = {
        "device_name": env["device_name"],
        "kernel_name": kernel_name,
        "problem_size": "callable" if callable(problem_size) else problem_size,
        "tune_params_keys": list(params),
        "tune_params": params,
        "objective": list(goal.higher_is_better),
    }
    known = _open_cache(cache, header, bool(simulation_mode))
    env["device_name"] = known.header.get("device_name") if known else env["device_name"]
    tuning = Tuning(measure, known, goal, start + (search.limit_s or math.inf), quiet, verbose, observed)
    tuning.say(f"Simulating: {env['device_name']}" if simulation_mode else _using(env))
    if known and simulation_mode:
        most_threads = max(most_threads, *map(grid.threads, known.entries.values()))
    block = [name for name in params if name in grid.block_names]
    space = Space(params, [Rule(block, lambda config: grid.threads(config) <= most_threads), *restricting])
    if verbose:
        print(f"Searchspace has {space.size} configurations after restrictions.")
    search.search(space, tuning.try_configs)
    if tuning.results:
        env["best_config"] = tuning.best(params)
    else:
        tuning.say("no results to report")
    totals = {f"total_{name}": sum(result[name] for result in tuning.results) for name in SPENT}
    env |= {"simulated_time": tuning.simulated_ms} if simulation_mode else {}
    # Configs compile side by side, so their times can add up to more than the whole.
    overhead_ms = (time.perf_counter() - start) * 1e3 + tuning.simulated_ms - sum(totals.values())
    return tuning.results, {**env, **totals, "overhead_time": max(overhead_ms, 0.0)}


def run_kernel(
    kernel_name: str,
    kernel_source: Any,
    problem_size: Any,
    arguments: Sequence[Any],
    params: Mapping[str, Any],
    grid_div_x: Any = None,
    grid_div_y: Any = None,
    grid_div_z: Any = None,
    lang: str | None = None,
    device: int = 0,
    platform: int = 0,
    smem_args: Mapping[str, Any] | None = None,
    cmem_args: Mapping[str, Any] | None = None,
    texmem_args: Any = None,
    compiler: str | None = None,
    compiler_options: Sequence[str] | None = None,
    defines: Mapping[str, Any] | None = None,
    block_size_names: Sequence[str] | None = None,
    quiet: bool = False,
    log: int | None = None,
    **unknown: Any,
) -> list[Any]:
    """Run one config of a kernel once, with the arguments of Kernel Tuner's function.

    Returns:
        Every argument as it is after the run. The arrays are new NumPy arrays.
    """
    _refuse(unknown, texmem_args=texmem_args)
    config, source = mapping(params, "params"), Source(kernel_name, kernel_source, lang, defines)
    grid = Grid(problem_size, (grid_div_x, grid_div_y, grid_div_z), block_size_names, config, smem_args)
    held = Arguments(arguments, chosen := _device_for(source, device, platform, smem_args, cmem_args, compiler))
    _start_log(log, kernel_name)
    LOG.info("Running %s with %s", kernel_name, get_config_string(config))
    if not quiet:
        print(_using(devices.describe(chosen)))
    Runner(source, grid, held, cmem_args, compiler, compiler_options).run(config)
    return [held.read(at) for at in range(len(held.values))]


def _refuse(unknown: Mapping[str, Any], texmem_args: Any) -> None:
    if unknown:
        raise BadArgument(f"There is no argument {min(unknown)!r}, here or in Kernel Tuner 1.5. Check its spelling.")
    if texmem_args:
        raise unsupported("texmem_args", "CUDA 12 removed texture references. Pass the array as an argument.")


def _observers(given: Any) -> list[NVMLObserver]:
    require(isinstance(given, list | tuple | None), "observers", given, "a list")
    if others := [type(one).__name__ for one in given or () if not isinstance(one, NVMLObserver)]:
        advice = "Use NVMLObserver from kerndyno.kernel_tuner.observers.nvml, or work it out in the metrics."
        raise unsupported(f"{others[0]} among the observers", advice)
    return list(given or ())


def _device_for(source: Source, device: Any, platform: Any, smem_args: Any, cmem_args: Any, compiler: Any) -> kd.Device:
    for name, value in {"smem_args": smem_args, "cmem_args": cmem_args}.items():
        if value and source.language != "cuda":
            raise unsupported(f"{name} outside CUDA", "Leave it out.")
    if compiler is not None and source.language != "cpp":
        raise unsupported("compiler outside lang='C'", "Leave it out.")
    return devices.choose(source.language, device, platform)


def _open_cache(given: Any, header: dict[str, Any], is_simulated: bool) -> Cache | None:
    cache = Cache(json_path(given, "cache"), header) if given else None
    if is_simulated:
        require(cache and cache.entries, "cache", given, "an existing cache with entries, for simulation_mode")
    elif cache:
        kd.OutputFile(cache.path).check()
    return cache


def _using(env: Mapping[str, Any]) -> str:
    return f"Using: {env['device_name'] or env['device_model']}"


def _start_log(level: Any, kernel_name: str) -> None:
    if level:
        is_level = isinstance(level, int) or (isinstance(level, str) and level in logging.getLevelNamesMapping())
        require(is_level, "log", level, "a level, such as logging.DEBUG")
        logging.basicConfig(filename=f"{kernel_name}{datetime.now():%Y%m%d-%H:%M:%S}.log", level=level)
