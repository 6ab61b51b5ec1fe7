"""`kd.explain`."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from kerndyno.backends import steps
from kerndyno.display.text import listing
from kerndyno.execute import selection
from kerndyno.execute.sanitizing.batches import find_tools, sanitize
from kerndyno.execute.selection import DeviceNames
from kerndyno.explaining import on_cpu
from kerndyno.explaining.explanation import explanation_of
from kerndyno.explaining.facts import Facts
from kerndyno.explaining.measuring import Examiner, Subject, Work
from kerndyno.explaining.model import Explanations
from kerndyno.explaining.on_cuda import CudaGatherer
from kerndyno.measuring.timing import Timing
from kerndyno.results.ranking import work
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.targets import Targets, load_problems
from kerndyno.spec.trial import CORRECT
from kerndyno.spec.values import Config
from kerndyno.storage.store import Store, StoreChoice, existing_store
from kerndyno.study import environment
from kerndyno.study.configs import pinned_config
from kerndyno.study.session import left_out, local_pools
from kerndyno.study.settings import Progress, Settings

# Sanitizers are slow. They get the cases up to this size, or else the smallest, for at most so long.
_SANITIZED_BYTES, _SANITIZING_S = 2**24, 10.0


def explain(
    problem: Targets,
    device: DeviceNames = None,
    *,
    kernel: str | None = None,
    config: Mapping[str, Any] | None = None,
    against: Mapping[str, Any] | None = None,
    asm: bool = False,
    counters: bool = True,
    sanitize: bool = True,
    timeout_s: float = 60.0,
    timing: Timing | None = None,
    store: StoreChoice = None,
    progress: Progress | None = None,
) -> Explanations:
    """Say what limits each kernel on each case, and what to try next. See docs/explain.md.

    Args:
        problem, device, timeout_s, timing, progress: As for `tune`.
        kernel: The name of the only kernel to explain. Otherwise a baseline is only held against the ceilings.
        config: Parameter values. The others come from the nearest tuned case, or else from the kernel's `default`.
        against: The values in which a second config differs. The two are timed in turn, and their figures compared.
        asm: Whether to add the compile command and the machine code.
        counters: Whether to read an NVIDIA GPU's counters, where Nsight Compute is installed and allowed to.
        sanitize: Whether to run the small cases under the sanitizers, where those are installed.
        store: The file that holds the tuned configs and their searches. One that you name must exist.
    """
    settings = Settings(timeout_s=timeout_s, timing=timing, progress=progress)
    pairs = selection.for_tuning(load_problems(problem), device)
    with ExitStack() as stack:
        tuned, own = stack.enter_context(closing(existing_store(store))), stack.enter_context(closing(Store(False)))
        pools = local_pools(stack, pairs, own, settings, lambda info: info.id)
        examiners = [stack.enter_context(closing(Examiner(*pair, own, settings, tuned))) for pair in pools]
        for _, pool in pools:
            pool.peers = list(dict.fromkeys(pool for _, pool in pools))
        kernels = [one for examiner in examiners for one in examiner.kernels]
        if not (chosen := [one for one in kernels if kernel in (None, one.name)]):
            raise Error(f"No kernel of this run is named {kernel!r}. {suggest(str(kernel), {k.name for k in kernels})}")
        pins = [pinned_config(config, chosen)]
        pins += [{**pins[0], **pinned_config(against, chosen)}] if against else []
        busy = [one for one in examiners if any(kernel in chosen for kernel in one.kernels)]
        gpus = {
            id: stack.enter_context(closing(CudaGatherer(info, settings, counters, asm)))
            for id, info in {one.device.id: one.device for one in busy if one.device.backend == "cuda"}.items()
        }
        examined, notes = list[tuple[Examiner, Facts, Work]](), left_out(examiners)
        for examiner in busy:
            names = [one.name for one in examiner.kernels if one in chosen]
            found, small = _gathered(examiner, names, pins, gpus.get(examiner.device.id), asm)
            notes += _sanitize(examiner, tuned, small) if sanitize else []
            examined += [(examiner, *pair) for pair in found]
            examiner.close()
        for gatherer in gpus.values():
            gatherer.finish()
        for examiner, one, done in examined:
            if one.time_s:
                examiner.hold_against_ceilings(one, done)  # only now, as the counters say which apply
        facts = [one for _, one, _ in examined]
        if not facts:
            raise Error("There is nothing to explain: `where` allows no config for any case. Loosen a rule.")
        if against and len({(one.trial.kernel, work(one.trial), one.device.id) for one in facts}) == len(facts):
            notes.append("The second config is the same as the first, so nothing was compared.")
        notes += [note for examiner in examiners for note in examiner.notes]
        return Explanations([*map(explanation_of, facts)], environment.describe(examiners), list(dict.fromkeys(notes)))


def _gathered(
    examiner: Examiner, names: Sequence[str], pins: Sequence[Config], gpu: CudaGatherer | None, asm: bool
) -> tuple[list[tuple[Facts, Work]], list[Subject]]:
    """All the facts, and the subjects that are small enough for the sanitizers. The data of the others is freed."""
    backend, found, small = examiner.device.backend, list[tuple[Facts, Work]](), list[Subject]()
    has_rivals = any(one.name in names and not one.baseline for one in examiner.kernels)
    examiner.prefetch(examiner.problem.cases)
    for case in examiner.problem.cases:
        for subject in examiner.subjects(case, names, pins):
            found.append((facts := subject.facts, Work.of(subject.data, subject.spec)))
            small.append(subject)
            if not facts.time_s or (facts.trial.baseline and has_rivals):
                facts.threads = facts.device.limits.get("threads", 1)
                continue
            examiner.settings.report(f"Examining {subject.spec.name} for {subject.data.label}")
            if gpu and (binary := examiner.binary(subject.spec)):
                gpu.gather(subject, binary)
            elif backend == "cpu":
                on_cpu.gather(examiner, subject, asm)
            else:
                facts.missing.append(f"No counters: none are read on {backend}, so only the ceilings can tell.")
            if asm:
                _add_command(examiner, subject)
        most_bytes = max(_SANITIZED_BYTES, min((one.data.footprint_bytes for one in small), default=0))
        small = [one for one in small if one.data.footprint_bytes <= most_bytes]
    return found, small


def _add_command(examiner: Examiner, subject: Subject) -> None:
    facts, spec, binary = subject.facts, subject.spec, examiner.binary(subject.spec)
    if binary and not spec.binary:
        parts = zip(steps.split(spec.variant), binary.parts or [binary], strict=True)
        commands = [examiner.compile_pool.compiler.command(*part) for part in parts]
        facts.compile_command = "\n".join(map(shlex.join, filter(None, commands))) or None
    if not facts.machine_code and not any("machine code" in text for text in facts.missing):
        facts.missing.append("No machine code: it is shown only for C, C++, CUDA and Triton.")


def _sanitize(examiner: Examiner, store: Store, subjects: Sequence[Subject]) -> list[str]:
    """Gives the notes. A wrong config is run too, as a sanitizer may find its cause."""
    chosen, notes = [], []
    for one in subjects:
        tools = find_tools(examiner.pool, one.spec.variant.unit, bool(one.spec.binary))
        if one.facts.trial.status in (*CORRECT, "wrong") and not one.facts.trial.baseline and isinstance(tools, list):
            chosen.append(one)
    examiner.settings.report(f"Sanitizing {examiner.problem.name} on {examiner.device.id}")
    timeout_s = min(examiner.settings.timeout_s, _SANITIZING_S)
    reports = sanitize(examiner.pool, store, [(one.data, one.spec) for one in chosen], timeout_s)
    passed: dict[tuple[str, str], list[str]] = {}
    for subject, report in zip(chosen, reports, strict=True):
        subject.facts.faults, name = report.faults, subject.spec.name
        notes += [f"{name} was not sanitized for {subject.data.label}. {reason}" for reason in report.not_run]
        if report.is_clean:
            passed.setdefault((name, listing(sorted(report.passed))), []).append(subject.data.label)
    return [*notes, *(f"{name} passed {tools} for {listing(cases)}." for (name, tools), cases in passed.items())]
