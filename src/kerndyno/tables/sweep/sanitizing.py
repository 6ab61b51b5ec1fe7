"""Runs a table's choices under the sanitizers, all in one go, at a few small sizes at which they have passed."""

import math
from collections.abc import Mapping, Sequence

from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec.trial import Trial
from kerndyno.study.session import require_sanitizer
from kerndyno.study.tuner import Tuner
from kerndyno.tables.model import KernelConfig, Point, TableGroup, shipped
from kerndyno.tables.sweep.measurements import GroupSweep
from kerndyno.tables.sweep.points import by_volume

# A sanitizer makes a kernel up to a hundred times slower.
_CHEAP_BYTES = 2**20
_ROUND = 8

Run = tuple[GroupSweep, KernelConfig, Point]


def to_sanitize(tuners: Sequence[Tuner], sanitize: bool | None) -> Sequence[Tuner]:
    """For None, those whose tools are installed."""
    if sanitize is None:
        return [tuner for tuner in tuners if not tuner.why_no_sanitizer()]
    if sanitize:
        require_sanitizer(tuners)
    return tuners if sanitize else []


def sanitize_choices(groups: Mapping[GroupSweep, TableGroup]) -> tuple[dict[Run, Trial], list[str]]:
    """The groups are of one tuner. Gives the first failure of each choice, and notes on what could not be run."""
    runs = [
        (sweep, candidate, point)
        for sweep, group in groups.items()
        for candidate in shipped(group.tree)
        for point in _sizes(sweep, group, candidate)
    ]
    return _sanitize(runs)


def ban_faulty(failures: Mapping[Run, Trial]) -> None:
    """A fault is seldom one config's alone, so the others of its kernel are tried at the same size."""
    for (sweep, candidate, _), trial in failures.items():
        sweep.banned.setdefault(candidate, trial)
    places = {(sweep, candidate.kernel): point for sweep, candidate, point in failures}
    others = [
        (sweep, candidate, point)
        for (sweep, kernel), point in places.items()
        for candidate in dict.fromkeys(one for searched in sweep.searches for one in sweep.ranking(searched))
        if candidate.kernel == kernel and sweep.allows(candidate, point)
    ]
    for (sweep, candidate, _), trial in _sanitize(others)[0].items():
        sweep.banned.setdefault(candidate, trial)


def _sanitize(runs: Sequence[Run]) -> tuple[dict[Run, Trial], list[str]]:
    if not runs:
        return {}, []
    tuner, section = runs[0][0].tuner, runs[0][0].section
    reports = tuner.sanitize([(sweep.case(point), c.kernel, c.config) for sweep, c, point in runs])
    failures, notes = dict[tuple[GroupSweep, KernelConfig], tuple[Run, Trial]](), []
    for (sweep, candidate, point), report in zip(runs, reports, strict=True):
        notes += [f"{candidate.kernel} on {section.device} was not sanitized. {why}" for why in report.not_run]
        if report.faults:
            ran = section.problem, candidate.kernel, section.device, section.device_model, sweep.case(point)
            trial = Trial(*ran, candidate.config, "wrong", report.message)
            failures.setdefault((sweep, candidate), ((sweep, candidate, point), trial))
    return dict(failures.values()), list(dict.fromkeys(notes))


def _sizes(sweep: GroupSweep, group: TableGroup, candidate: KernelConfig) -> list[Point]:
    """The largest cheap one for each power of two that divides its sizes, as a stray read is mostly at a remainder."""

    def is_cheap(point: Point) -> bool:
        buffers = [slot for slot in sweep.slots[point].values() if isinstance(slot, BufferPlan)]
        return sum(buffer.memory_bytes for buffer in buffers) <= _CHEAP_BYTES

    def alignment(point: Point) -> int:
        return max((math.gcd(size // step, _ROUND) for size, step in zip(point, sweep.steps, strict=True)), default=1)

    passed = by_volume([p for p in sweep.passed.get(candidate, ()) if not group.checked or p in group.checked])
    return list({alignment(point): point for point in filter(is_cheap, passed)}.values()) or passed[:1]
