"""`sanitize`: many configs share a process, as starting one takes longer than their runs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import xxhash

from kerndyno.backends import host, locks
from kerndyno.backends.protocol import Binary, DeviceInfo, Unit
from kerndyno.execute.case_data import CaseData, CaseFacts
from kerndyno.execute.child import Child
from kerndyno.execute.local import LocalEvaluator
from kerndyno.execute.messages import Outcome, RunJob, TrialSpec
from kerndyno.execute.pool import EvaluatorPool
from kerndyno.execute.sanitizing import cpu, cuda
from kerndyno.execute.sanitizing.tool import Tool
from kerndyno.execute.sanitizing.watching import Task, Verdict, watch
from kerndyno.storage.keys import digest
from kerndyno.storage.store import Store

# A batch with a fault is cut into so many parts, until the fault is one job's.
_PARTS = 8
# What a watched process needs: so many times its case, and this besides.
_MEMORY_FACTOR, _PROCESS_BYTES = 4, 2**31
_MOST_FAULTS = 3


@dataclass
class SanitizerReport:
    """The tools that `passed` one config on one case, its `faults`, and in `not_run` why any tool could not tell."""

    passed: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return bool(self.passed) and not self.faults and not self.not_run

    @property
    def message(self) -> str:
        return "\n".join(self.faults[:_MOST_FAULTS])


class _Item(NamedTuple):
    task: Task
    report: SanitizerReport
    key: str | None  # under which the store keeps a pass


def find_tools(pool: EvaluatorPool, unit: Unit, is_function: bool) -> list[Tool] | str:
    """Or why there are none."""
    if not isinstance(pool.primary, LocalEvaluator):
        return "Sanitizers do not run on a cluster. Leave out --scheduler, on a machine that has the device."
    if pool.device.backend == "cuda":
        return cuda.find_tools(is_function)
    if pool.device.backend != "cpu":
        return f"There is no sanitizer for {pool.device.backend}, only for cuda and cpu."
    return "There is no sanitizer for a Python function on the CPU." if is_function else cpu.find_tools(unit)


def sanitize(
    pool: EvaluatorPool, store: Store, runs: Sequence[tuple[CaseFacts, TrialSpec]], timeout_s: float
) -> list[SanitizerReport]:
    """A report for each run. The store remembers those that passed."""
    reports, wanted = [SanitizerReport() for _ in runs], []
    for (data, spec), report in zip(runs, reports, strict=True):
        if isinstance(tools := find_tools(pool, spec.variant.unit, bool(spec.binary)), str):
            report.not_run.append(tools)
        else:
            wanted.append((data, spec, tools, report))
    if not wanted:
        return reports
    primary, batches = pool.take_turn().primary, dict[object, tuple[Tool, list[_Item]]]()
    assert isinstance(primary, LocalEvaluator)
    specs = [_instrumented(spec, tools[0].options) for _, spec, tools, _ in wanted]
    built = [binary for _, binary in primary.compile_pool.build_all(specs, lambda *_: None)]
    for (data, spec, tools, report), binary in zip(wanted, built, strict=True):
        assert isinstance(data, CaseData)
        if isinstance(binary, Outcome):
            cause = next((line for line in binary.message.splitlines() if "error" in line), binary.message)
            report.not_run.append(f"It does not compile for the sanitizer: {cause}")
            continue
        for tool in tools:
            key = None if spec.binary else _key(pool, tool, data, spec, binary)
            if key and store.recall(key):
                report.passed.append(tool.name)
                continue
            # Two builds of one library cannot be loaded side by side.
            kind = tool.identity, spec.job.env, spec.variant.unit.build, spec.variant.unit.libraries
            task = Task(data, RunJob(binary=binary, job=spec.job), spec.variant.unit)
            batches.setdefault(kind, (tool, []))[1].append(_Item(task, report, key))
    if batches:
        primary.rest()
        with locks.turn_on(pool.device):
            _run_batches(pool.device, store, list(batches.values()), timeout_s)
    return reports


def _run_batches(device: DeviceInfo, store: Store, batches: list[tuple[Tool, list[_Item]]], timeout_s: float) -> None:
    largest_bytes = max(item.task.data.footprint_bytes for _, items in batches for item in items)
    room = min(device.memory_bytes, host.memory_bytes()) // (_MEMORY_FACTOR * largest_bytes + _PROCESS_BYTES)
    running: set[Child] = set()

    def verdict_on(batch: tuple[Tool, list[_Item]]) -> Verdict:
        return watch(batch[0], device, [item.task for item in batch[1]], timeout_s, running)

    threads = ThreadPoolExecutor(max(1, min(host.cores(), _PARTS, room)), "kerndyno-sanitizer")
    try:
        while batches:
            done, batches = list(zip(batches, threads.map(verdict_on, batches), strict=True)), []
            for (tool, items), verdict in done:
                if verdict != Verdict() and verdict.started and len(items) > 1:
                    size = -(-len(items) // _PARTS)
                    batches += [(tool, items[start : start + size]) for start in range(0, len(items), size)]
                else:
                    for item in items:
                        _record(item, tool, verdict, store)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for child in list(running):
            child.kill()


def _record(item: _Item, tool: Tool, verdict: Verdict, store: Store) -> None:
    item.report.faults += verdict.faults
    if verdict.failure:
        item.report.not_run.append(f"There is no verdict from {tool.name}: {verdict.failure.rstrip('.')}.")
    elif not verdict.faults:
        item.report.passed.append(tool.name)
        if item.key:
            store.put(item.key, "sanitized", {"tool": tool.name})


def _instrumented(spec: TrialSpec, options: tuple[str, ...]) -> TrialSpec:
    def with_options(unit: Unit) -> Unit:
        sources = tuple(map(with_options, unit.sources))
        return replace(unit, options=unit.options + options, digest=digest(unit.digest, options), sources=sources)

    return spec if spec.binary else replace(spec, variant=replace(spec.variant, unit=with_options(spec.variant.unit)))


def _key(pool: EvaluatorPool, tool: Tool, data: CaseData, spec: TrialSpec, binary: Binary) -> str:
    code = xxhash.xxh3_128_hexdigest(binary.code)
    return digest("sanitized", pool.machine, tool.identity, data.digest, code, binary.libraries, spec.launch_text)
