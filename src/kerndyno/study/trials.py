"""Turns a study into trials: rates, flags and ties."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kerndyno.backends.protocol import Ceiling
from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.ceilings import ceiling, held_against, levels_for, units_for
from kerndyno.measuring.host_limit import host_limit_warnings
from kerndyno.measuring.statistics import tie_factor
from kerndyno.measuring.timing import Measurement
from kerndyno.results.ranking import can_win, ranked
from kerndyno.spec.rules import with_derived
from kerndyno.spec.trial import CORRECT, Status, Trial
from kerndyno.spec.values import Config
from kerndyno.study.candidates import Entry
from kerndyno.study.study import Study

_COPIED = (
    *("timer", "cache", "statistic", "median_s", "min_s", "mean_s", "p95_s", "p99_s", "cv", "interval", "busy_s"),
    *("wall_s", "samples_s", "calls_per_sample", "stop_reason", "clock_mhz", "peak_clock_mhz", "throttled"),
    *("floor_s", "host_s", "kernels_s", "sustained_s"),
)


def trials_of(study: Study) -> list[Trial]:
    """Best first. The winner lists its ties. After inconclusive finals, or with several objectives, there are none."""
    finalists: dict[int | None, Entry] = {}

    def each() -> Iterator[Trial]:
        for order, entry in enumerate(study.candidates.entries()):
            if entry.candidate.identity in study.finals:
                finalists[order] = entry
            yield _trial(study, entry, order)

    trials = ranked(each())
    if trials and can_win(best := trials[0]) and best.time_s and not best.inconclusive and not study.scorer.is_pareto:
        factor = tie_factor(best.noise)
        tied = [
            {"kernel": t.kernel, "config": t.config}
            for t in trials[1:]
            if can_win(t) and t.finalist and t.time_s
            if study.scorer.lowest_costs(finalists[t.order], t.sustained_s or t.time_s, factor) <= best.costs
        ]
        trials[0] = replace(best, tied_with=tied)
    # Only the first, as each trial's figures would make another warning.
    if trials and (limited := host_limit_warnings(trials[0].host_s, trials[0].median_s, trials[0].busy_s)):
        trials[0] = replace(trials[0], warnings=[*trials[0].warnings, *limited])
    return trials


def bare_trial(study: Study, kernel: str, config: Config, status: Status, message: str) -> Trial:
    device, data, scorer = study.device, study.data, study.scorer
    return Trial(
        data.problem.name, kernel, device.id, device.model, data.case, config, status, message,
        baseline=any(one.baseline for one in data.problem.kernels if one.name == kernel), inputs=data.inputs_digest,
        objectives=[] if scorer.is_least_time else [*map(str, scorer.objectives)],
    )  # fmt: skip


def _trial(study: Study, entry: Entry, order: int) -> Trial:
    spec, outcome = entry.candidate.spec, entry.candidate.outcome
    final = study.finals.get(entry.candidate.identity)
    measurement, noise, evaluator = final or (outcome.measurement, None, entry.candidate.evaluator)
    is_correct = outcome.status in CORRECT
    return replace(
        bare_trial(study, spec.name, entry.config, outcome.status, outcome.message),
        checked=study.data.checked and (is_correct or outcome.status == "wrong"),
        reused=entry.reused,
        order=order,
        finalist=final is not None,
        resources=outcome.resources,
        same_as=None if entry.config == spec.config else spec.config,
        noise=noise,
        metrics=study.scorer.metrics(entry, measurement.time_s if measurement else None) if is_correct else {},
        measured_on=evaluator if evaluator and (study.pool.is_shared or evaluator != study.device.id) else None,
        **(_figures(study, entry, measurement) if measurement else {}),
    )


def timing_figures(measurement: Measurement) -> dict[str, Any]:
    return {**{name: getattr(measurement, name) for name in _COPIED}, "warnings": list(measurement.warnings)}


def work_of(data: CaseFacts, name: str, config: Config) -> tuple[float | None, float | None]:
    """The bytes and the flops of one run: those of the kernel `name`, or else the problem's."""
    kernel = next(one for one in data.problem.kernels if one.name == name)
    if not (kernel.bytes or kernel.flops):
        return data.bytes, data.flops
    asked = with_derived({**data.scope, **config}, kernel.derived), (*data.case, *config)
    return (
        kernel.bytes.amount(*asked) if kernel.bytes else data.bytes,
        kernel.flops.amount(*asked) if kernel.flops else data.flops,
    )


def _figures(study: Study, entry: Entry, measurement: Measurement) -> dict[str, Any]:
    data, time_s = study.data, measurement.time_s
    figures, (nbytes, flops) = timing_figures(measurement), work_of(data, entry.candidate.spec.name, entry.config)
    warnings, computed, moved = figures["warnings"], None, None

    def measured(name: str) -> float | None:
        return ceiling(study.pool, study.store, Ceiling(name))

    if flops is not None:
        figures["gflop_per_s"] = flops / time_s / 1e9
        computed = held_against(flops / time_s, units_for(data, flops), measured)
        if computed and computed.is_plausible:
            figures |= {"flops_share": computed.share, "flops_ceiling": computed.name}
        elif computed and not computed.is_disturbed:
            warnings.append(
                "This is far faster than any arithmetic that was measured here. Check `flops`, unless the kernel uses "
                "other units."
            )
    if data.items is not None:
        figures |= {"items_per_s": data.items / time_s, "unit": data.problem.unit}
    if nbytes is not None:
        figures["gb_per_s"] = nbytes / time_s / 1e9
        touched, memory = min(data.footprint_bytes, nbytes), measured("memory")
        moved = held_against(nbytes / time_s, levels_for(study.device, touched, measurement.cache == "warm"), measured)
        if moved and moved.is_plausible:
            figures |= {"bandwidth_share": moved.share, "bandwidth_ceiling": moved.name}
        if not memory or not moved:
            warnings.append("The device had no room to measure its memory's bandwidth.")
        elif moved.per_s > memory and touched <= 2 * study.device.cache_bytes:
            figures["served_from_cache"] = True
            how = " (a cold cache still takes in the writes)" if measurement.cache == "cold" else ""
            warnings.append(f"Served from cache{how}: this beats the memory. To measure that, use a larger case.")
        elif not moved.is_plausible and not moved.is_disturbed:
            warnings.append("This is far faster than the memory, and too large for the cache. Check `bytes`.")
    if any(held and held.is_disturbed for held in (computed, moved)):
        warnings.append("The device was busy while its ceiling was measured, so the share of that may read high.")
    return figures
