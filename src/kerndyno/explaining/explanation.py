"""`Explanation`: what the rules make of the facts of one config on one case."""

from dataclasses import dataclass

from kerndyno.explaining import cpu_rules, gpu_rules
from kerndyno.explaining.facts import Counters, Experiments, Facts, HotLoop, Limit, Occupancy, Sweep
from kerndyno.explaining.verdict import NextStep, Verdict, ceiling_time, closing_steps, rates
from kerndyno.spec.trial import Trial
from kerndyno.spec.values import Case, Config

_MOST_STEPS = 3


@dataclass(frozen=True)
class Explanation:
    """`ceiling_time_s` is the least time that its work could take, and `ceiling` is what sets that."""

    problem: str
    kernel: str
    device: str
    case: Case
    config: Config
    limit: Limit
    evidence: str
    time_s: float | None
    ceiling_time_s: float | None
    ceiling: str | None
    rates: list[str]
    steps: list[NextStep]
    occupancy: Occupancy | None
    counters: Counters | None
    threads: int | None
    loops: list[HotLoop]
    calls: dict[str, float]
    experiments: Experiments
    sweep: Sweep | None
    faults: list[str]
    missing: list[str]
    compile_command: str | None
    machine_code: str | None
    trial: Trial


def explanation_of(facts: Facts) -> Explanation:
    trial, is_cpu = facts.trial, facts.device.backend == "cpu"
    rules = cpu_rules if is_cpu else gpu_rules
    limit, evidence = rules.verdict(facts) if trial.time_s else Verdict("unknown", f"Its status is {trial.status}.")
    found = [*rules.steps(facts, limit)] if trial.time_s else []
    closing = [*closing_steps(facts, limit)] if trial.time_s else []
    if facts.faults:
        found.insert(0, NextStep("fix_fault", "Fix what the sanitizer found, before anything else."))
    firsts = {step.kind: step for step in reversed(found)}
    # Tuning costs no change to the kernel, so it keeps a place.
    steps = [step for step in found if firsts[step.kind] is step][: _MOST_STEPS - bool(closing)] + closing
    missing = list(dict.fromkeys(facts.missing))
    least_s, ceiling = ceiling_time(facts) or (None, None)
    return Explanation(
        trial.problem, trial.kernel, trial.device, trial.case, trial.config, limit, evidence, trial.time_s, least_s,
        ceiling, rates(facts), steps[:_MOST_STEPS], facts.occupancy, facts.counters, facts.threads if is_cpu else None,
        facts.loops, facts.calls, facts.experiments, facts.sweep, facts.faults, missing, facts.compile_command,
        facts.machine_code, trial,
    )  # fmt: skip
