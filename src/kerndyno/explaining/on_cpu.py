"""Gathers the facts of a config on the CPU, which has no counters to offer: its hot loops, and experiments."""

import contextlib
import math
import re
import sys
from dataclasses import replace

from kerndyno.backends import locks, steps
from kerndyno.backends.cpu.compiler import SystemCompiler
from kerndyno.backends.protocol import Binary
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.messages import TrialSpec
from kerndyno.explaining.cpu_rules import RULES_OUT, SHOWS, is_in_order
from kerndyno.explaining.facts import Experiments
from kerndyno.explaining.hot_loops import hot_loops
from kerndyno.explaining.machine_code import host_instructions, listing
from kerndyno.explaining.measuring import Examiner, Subject, Work
from kerndyno.explaining.probe import Probe
from kerndyno.explaining.sampling import Samples
from kerndyno.explaining.verdict import near_ceiling
from kerndyno.spec.errors import CompileError, Error
from kerndyno.spec.values import Case, format_case
from kerndyno.study.trials import work_of

_THREAD_COUNTS = ("MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_CHOOSES_ITS_THREADS = re.compile(r"num_threads|pthread_create|std::(j?thread|async)")
_LEAST_CALL_SHARE, _SMALLEST_SIZE, _MOST_SHRINKINGS = 0.1, 16, 6


def gather(examiner: Examiner, subject: Subject, asm: bool) -> None:
    _watch(examiner, subject, asm)
    examiner.hold_against_ceilings(subject.facts, Work.of(subject.data, subject.spec))
    subject.facts.experiments = _experiments(examiner, subject)


def _watch(examiner: Examiner, subject: Subject, asm: bool) -> None:
    facts, spec = subject.facts, subject.spec
    with contextlib.closing(Probe(examiner.device, spec.job.env, examiner.settings.timeout_s)) as probe:
        try:
            parts, log = ([], "") if spec.binary else _with_remarks(examiner, spec)
        except CompileError as error:
            facts.missing.append(f"No hot loops: it does not compile with -g and the vectoriser's remarks: {error}")
            return
        samples: Samples | None = probe.watch(subject.data, spec.binary or steps.joined(spec.variant, parts), spec.job)
    code = [host_instructions(part.code) for part in parts]
    if asm and code and all(code):
        facts.machine_code = "\n".join(listing(one or []) for one in code)
    if not samples:
        facts.missing.append(f"No hot loops: {probe.failure}.")
        return
    facts.threads, facts.starved = samples.threads, samples.starved
    total = samples.hits.total() + samples.others.total()
    # The rest are the harness, which has a temporary name, and the clock.
    libraries = {name: count / total for name, count in samples.others.most_common() if name.startswith("lib")}
    facts.calls = {name: share for name, share in libraries.items() if share >= _LEAST_CALL_SHARE}
    if spec.binary or sys.platform != "linux":
        facts.missing.append("No hot loops: they are found only for C and C++, on Linux.")
    elif None in code:
        facts.missing.append("No hot loops or machine code: objdump was not found. Install binutils.")
    else:
        facts.loops = hot_loops(samples, [one or [] for one in code], log)


def _with_remarks(examiner: Examiner, spec: TrialSpec) -> tuple[list[Binary], str]:
    compiler = examiner.compile_pool.compiler
    assert isinstance(compiler, SystemCompiler)
    with locks.while_compiling():
        built = [compiler.compile_with_remarks(variant) for variant in steps.split(spec.variant)]
    return [binary for binary, _ in built], "".join(log for _, log in built)


def _experiments(examiner: Examiner, subject: Subject) -> Experiments:
    """They go by the fastest samples, as other programs only ever add time."""
    facts, data, spec = subject.facts, subject.data, subject.spec
    usual_s, found = facts.trial.min_s or facts.time_s, Experiments()
    if facts.trial.cache == "cold":
        if data.footprint_bytes <= examiner.device.cache_bytes and (warm := examiner.time(data, spec, "warm")):
            found = replace(found, cold=usual_s / warm.min_s)
    elif facts.level != "memory" and (cold := examiner.time(data, spec, "cold")):
        found = replace(found, cold=cold.min_s / usual_s)
    can_choose = facts.threads > 1 and not _CHOOSES_ITS_THREADS.search(spec.variant.unit.text)
    alone = examiner.time(data, _on_one_thread(spec)) if can_choose else None
    if alone:
        found = replace(found, one_thread=alone.min_s / usual_s)
    if near_ceiling(facts) or not (smaller := _smaller(examiner, subject)):
        return found
    other, level = smaller

    def per_work_s(case: CaseData) -> float | None:
        """On one thread, or a small case would show only the cost of starting them."""
        planned = examiner.plan(case, spec)
        timed = planned and examiner.time(case, _on_one_thread(planned) if alone else planned, "warm")
        return timed.min_s / _work(case, spec) if timed and _work(case, spec) else None

    if not (small_s := per_work_s(other)) or not _work(data, spec):
        return found
    ratio = small_s * _work(data, spec) / (alone.min_s if alone else usual_s)
    if ratio < 1 / RULES_OUT:
        if not (any(work_of(data, spec.name, spec.config)) or data.items):
            return found  # the work may grow faster than the data, and no count tells
        # Within one level of the cache, a loop that goes through its data in order gains nothing from a smaller case.
        least = _half_of(examiner, other) if is_in_order(facts) else None
        if least and (least_s := per_work_s(least)) and small_s / least_s >= SHOWS:
            facts.missing.append(
                "No smaller case: its time grows faster than the work that is counted for it. Give the kernel `flops` "
                "of its own."
            )
            return found
    work = _work(other, spec) / _work(data, spec)
    return replace(found, smaller=ratio, smaller_case=format_case(other.case), smaller_level=level, smaller_work=work)


def _half_of(examiner: Examiner, data: CaseData) -> CaseData | None:
    with contextlib.suppress(Error):
        if (case := _halved(data, data.case, 1)) != data.case:
            return CaseData(data.problem, case, examiner.device, data.seed)
    return None


def _on_one_thread(spec: TrialSpec) -> TrialSpec:
    env = {**dict(spec.job.env), **dict.fromkeys(_THREAD_COUNTS, "1")}
    return replace(spec, job=replace(spec.job, env=tuple(sorted(env.items()))))


def _work(data: CaseData, spec: TrialSpec) -> float:
    nbytes, flops = work_of(data, spec.name, spec.config)
    return flops or data.items or nbytes or data.footprint_bytes


def _smaller(examiner: Examiner, subject: Subject) -> tuple[CaseData, str] | None:
    """A case that fits the second level of the cache, or the first if this one is no further out than the second."""
    data, caches = subject.data, examiner.device.caches[:2]
    if not (levels := [level for level in caches if level.nbytes < data.footprint_bytes]):
        return None
    level, case = levels[-1], data.case
    # Until there are two cases to go by, the size is taken to be the side of a cube.
    nbytes, per_halving = data.footprint_bytes, 8.0
    sizes = sum(not axis.categorical for axis in data.problem.axes.values())
    with contextlib.suppress(Error):  # the problem need not hold for a size that it does not list
        for _ in range(_MOST_SHRINKINGS):
            halvings = max(1, math.ceil(math.log(2 * nbytes / level.nbytes, per_halving)))
            if (halved := _halved(data, case, halvings)) == case:
                return None
            other = CaseData(data.problem, case := halved, examiner.device, data.seed)
            if other.footprint_bytes <= level.nbytes / 2:
                return other, level.name
            if (per_halving := (nbytes / other.footprint_bytes) ** (1 / halvings)) < 1.2:
                return None
            nbytes, per_halving = other.footprint_bytes, max(per_halving, 2.0**sizes)  # more of them may shrink next
    return None


def _halved(data: CaseData, case: Case, halvings: int) -> Case:
    """Only the largest sizes shrink, as a small one is often a stride or a width that sets the kernel's nature."""
    axes, case = data.problem.axes, dict(case)
    for _ in range(halvings):
        sizes = {name: value for name, value in case.items() if not axes[name].categorical}
        for name, value in sizes.items():
            step = axes[name].multiple_of
            if 2 * value > max(sizes.values()) and (half := value // 2 // step * step) >= _SMALLEST_SIZE:
                case[name] = half
    return case
