"""Gathers the facts of configs on an NVIDIA GPU: their launches, their counters and their machine code."""

import math
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cuda.programs import nvidia_tool
from kerndyno.backends.protocol import Binary, DeviceInfo
from kerndyno.explaining import nsight
from kerndyno.explaining.facts import Facts
from kerndyno.explaining.machine_code import gpu_listing
from kerndyno.explaining.measuring import Subject
from kerndyno.explaining.occupancy import Launched, occupancy_of
from kerndyno.explaining.probe import Probe
from kerndyno.measuring.timing import for_device
from kerndyno.spec.tooling import Variables
from kerndyno.study.settings import Settings


@dataclass
class _Watching:
    """A probe, and the runs that it has made with the launches that are known of each."""

    probe: Probe
    log: Path
    runs: list[tuple[Facts, list[Launched]]] = field(default_factory=list)


class CudaGatherer:
    """Nsight Compute is slow to start, so one process serves all problems, and gives the counters as it ends."""

    def __init__(self, device: DeviceInfo, settings: Settings, counters: bool, asm: bool) -> None:
        self._device, self._settings, self._asm = device, settings, asm
        self._ncu = nvidia_tool("ncu") if counters else None
        self._is_lacking = counters and not self._ncu
        self._folder = tempfile.TemporaryDirectory(dir=cache_folder("tmp"))
        self._watching: dict[Variables, _Watching] = {}
        if self._ncu:
            self._watcher(())  # it starts while the first case is made

    def gather(self, subject: Subject, binary: Binary) -> None:
        facts, spec, launches = subject.facts, subject.spec, _launches_of(subject)
        codes = [] if spec.binary else [part.code for part in binary.parts or [binary]]
        launch_steps = [step.launch for step in spec.job.steps]
        if len({launch.stream for launch in launch_steps}) > 1:
            # They may wait for each other, and would never end if they were run one at a time.
            facts.missing.append("No counters: Nsight Compute cannot run the launches of several streams together.")
        elif self._ncu or spec.binary:
            watching = self._watcher(spec.job.env)
            if (seen := watching.probe.watch(subject.data, binary, spec.job)) is not None:
                launches, codes = launches or [launch for launch, _ in seen], codes or [code for _, code in seen]
            watching.runs.append((facts, launches))
        if self._is_lacking:
            facts.missing.append("No counters: Nsight Compute (ncu) was not found. Install it, and put it on the PATH.")
        facts.launches = max(1, len(launch_steps), len(launches))
        if launches:
            self._set_occupancy(facts, max(launches, key=lambda launch: launch.blocks * launch.threads))
        if self._asm and codes and not (listing := gpu_listing(codes)):
            facts.missing.append("No machine code: it needs cuobjdump and nvdisasm, from the CUDA toolkit.")
        elif self._asm and codes:
            facts.machine_code = listing

    def finish(self) -> None:
        for watching in self._watching.values():
            watching.probe.finish()
            if not self._ncu:
                continue
            log = watching.log.read_text("utf-8", errors="replace") if watching.log.exists() else ""
            profiles = iter(nsight.profiles(log))
            # What keeps Nsight Compute from starting goes to the process's output, and not to the log.
            failure = watching.probe.failure
            cause = nsight.complaint(f"{log}\n{failure}") or failure or "none of its launches was read"
            for facts, launches in watching.runs:
                if not (profile := next(profiles, None)):
                    facts.missing.append(f"No counters: {cause}.")
                    continue
                facts.counters, facts.launches, read = profile.counters, profile.launches, profile.launched
                same = [own for own in launches if own.name == read.name] or launches[: len(launches) == 1]
                local = {"spill_bytes": same[0].spill_bytes, "local_bytes": same[0].local_bytes} if same else {}
                if read.threads:
                    self._set_occupancy(facts, read._replace(**local))  # type: ignore[arg-type]

    def close(self) -> None:
        for watching in self._watching.values():
            watching.probe.close()
        self._folder.cleanup()

    def _watcher(self, env: Variables) -> _Watching:
        if env not in self._watching:
            settings, device = self._settings, self._device
            log = Path(self._folder.name, f"{len(self._watching)}.csv")
            is_cold = for_device(settings.timing, device).cache == "cold"
            launcher = nsight.command(self._ncu, log, is_cold) if self._ncu else []
            self._watching[env] = _Watching(Probe(device, env, settings.timeout_s, launcher), log)
        return self._watching[env]

    def _set_occupancy(self, facts: Facts, launch: Launched) -> None:
        from kerndyno.backends.cuda.driver import multiprocessor_resources  # which needs NVIDIA's packages

        facts.occupancy = occupancy_of(launch, multiprocessor_resources(facts.device.index))


def _launches_of(subject: Subject) -> list[Launched]:
    """Those of a source kernel, each with the resources of the most demanding. A host launcher tells none."""
    if "registers" not in (used := subject.facts.trial.resources):
        return []
    amounts = int(used["registers"]), int(used["shared_bytes"])
    local = [int(used[name]) if name in used else None for name in ("spill_bytes", "local_bytes")]
    return [
        Launched(step.call.entry, math.prod(step.launch.grid), math.prod(step.launch.block), *amounts, *local)
        for step in subject.spec.job.steps
    ]
