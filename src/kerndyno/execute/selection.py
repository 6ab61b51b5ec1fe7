"""Which problem runs on which device, and why the rest do not."""

import copy
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from kerndyno import backends
from kerndyno.backends.protocol import DeviceInfo, Unavailable
from kerndyno.display.text import listing
from kerndyno.spec.errors import Error
from kerndyno.spec.function import Function
from kerndyno.spec.kernel import Tunable
from kerndyno.spec.problem import Problem
from kerndyno.spec.targets import load_suite

DeviceNames = Any  # a name, a kd.Device, or a list of either
Pairs = list[tuple[Problem, DeviceInfo]]


def for_tuning(problems: Sequence[Problem], device: DeviceNames) -> Pairs:
    pairs = []
    for problem in problems:
        chosen = choose(tuning_backends(problem, device), names_of(device))
        pairs += _pairs([problem], chosen) or _refuse(problem, chosen)
    return pairs


def tuning_backends(problem: Problem, device: DeviceNames) -> list[str]:
    """Best first. Unasked, none for the sake of a baseline alone."""
    competing = [kernel for kernel in problem.kernels if not kernel.baseline]
    return _able(competing if competing and not names_of(device) else problem.kernels)


def starts_a_driver(problems: Sequence[Problem], device: DeviceNames) -> bool:
    """Whether `for_tuning` will wait for a GPU's driver, to run source kernels there."""
    named = {str(name).strip().lower().partition(":")[0] for name in names_of(device)}
    kernels = [kernel for problem in problems for kernel in problem.kernels]
    wanted = {backend_of(kernel) for kernel in kernels} - {backend_of(k) for k in kernels if isinstance(k, Function)}
    return bool(wanted.intersection(named or wanted) - backends.ASKED - {"cpu"})


def choose(able: Sequence[str], names: Sequence[str]) -> list[DeviceInfo]:
    """The named devices, else the best of the `able` back ends: a software one only where there is no other."""
    if names:
        return list({info.id: info for name in names for info in backends.find_all(name)}.values())
    return [best] if (best := backends.best(able)) else backends.survey(able)[0][:1]


def model_of(device: DeviceInfo) -> tuple[str, str, int]:
    """Devices that agree in this share a search. A CPU of which fewer cores may be used is another model."""
    return device.backend, device.model, device.limits.get("threads", 0)


def for_benching(problems: Sequence[Problem] | None, device: DeviceNames) -> tuple[Pairs, list[str]]:
    """With no `device`, one of each model in each back end. What is missing is noted, while anything is left to run.

    With no problems, the built-in suite, whose large cases need a real GPU in the run.
    """
    usual, large = load_suite() if problems is None else (problems, [])
    named, missing = dict[str, DeviceInfo](), dict[str, str]()
    for name in names_of(device):
        try:
            named |= {info.id: info for info in backends.find_all(name)}
        except Unavailable as reason:
            missing[name.strip().lower().partition(":")[0]] = f"{name}: {reason.__cause__}"
    if missing and not named:
        raise Unavailable("\n".join(["No device that was asked for can be used.", *missing.values()]))
    found = list(named.values()) or _one_of_each_model(_able(k for problem in usual for k in problem.kernels))
    pairs = _pairs(usual, found) or _refuse(usual[0], list(named.values()))
    if not all(info.is_host for info in found):
        pairs += _pairs([*map(_without_cpu_baselines, large)], [info for info in found if not info.is_software])
    names = [problem.name for problem in usual]
    pairs.sort(key=lambda pair: names.index(pair[0].name))
    return pairs, [*missing.values(), *left_out(usual, pairs, missing)]


def _without_cpu_baselines(problem: Problem) -> Problem:
    """At a GPU's sizes they would take most of the suite's time."""
    lighter = copy.copy(problem)
    lighter.kernels = tuple(kernel for kernel in problem.kernels if not kernel.baseline or backend_of(kernel) != "cpu")
    return lighter


def backend_of(kernel: Tunable) -> str:
    if isinstance(kernel, Function):
        return kernel.device
    return next(name for name, languages in backends.LANGUAGES.items() if kernel.language in languages)


def names_of(device: DeviceNames) -> list[str]:
    given = [] if device is None else device if isinstance(device, list | tuple) else [device]
    return [getattr(one, "id", one) for one in given]


def _able(kernels: Iterable[Tunable]) -> list[str]:
    wanted = set(map(backend_of, kernels))
    return [name for name in backends.NAMES if name in wanted]


def _one_of_each_model(names: Sequence[str]) -> list[DeviceInfo]:
    firsts: dict[tuple[str, str], DeviceInfo] = {}
    for info in backends.survey(names)[0]:
        firsts.setdefault((info.backend, info.model), info)
    return list(firsts.values())


def _pairs(problems: Sequence[Problem], infos: Sequence[DeviceInfo]) -> Pairs:
    return [(problem, info) for problem in problems for info in infos if info.backend in _able(problem.kernels)]


def _refuse(problem: Problem, named: Sequence[DeviceInfo]) -> Pairs:
    where = f"on {' or '.join(info.id for info in named)}" if named else "here"
    able = _able(problem.kernels)
    causes = [f"{name}: {backends.MISSING[name]}" for name in able if name in backends.MISSING]
    if others := [name for name in able if name not in backends.MISSING]:
        causes.append(f"Choose the device {' or '.join(others)}.")
    raise Error(f"No kernel of {problem.name} can run {where}. {' '.join(causes)}")


def left_out(problems: Iterable[Problem], pairs: Pairs, explained: Collection[str] = ()) -> list[str]:
    """One note for all the back ends whose kernels do not run. No back end is loaded just for this."""
    running = {(problem.name, info.backend) for problem, info in pairs}
    idle = _able(k for problem in problems for k in problem.kernels if (problem.name, backend_of(k)) not in running)
    if not (idle := [name for name in idle if name not in explained]):
        return []
    advice = "`kerndyno devices` says why" if backends.MISSING.keys() >= set(idle) else "Choose a --device"
    return [f"Skipped the {listing(idle, len(idle))} kernels. {advice}."]


def libraries_for(problems: Iterable[Problem], device: DeviceInfo) -> list[str]:
    """What a GPU's worker may as well import from its start, and whether a worker will run functions at all.

    On the host, a heavier import would only take cores from the tuner.
    """
    kernels = (kernel for problem in problems for kernel in problem.kernels)
    used = {kernel.arrays for kernel in kernels if isinstance(kernel, Function) and kernel.device == device.backend}
    if device.is_host:
        return ["numpy"] if used else []
    return ["triton"] * ("torch" in used and "triton" in sys.modules) + sorted(used)
