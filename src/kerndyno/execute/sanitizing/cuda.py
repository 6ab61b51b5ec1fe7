"""NVIDIA's compute-sanitizer: where it is, how it is started, and what its log says."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kerndyno.backends.cuda.programs import nvidia_tool
from kerndyno.execute.sanitizing.tool import Finding, Place, Tool

_PREFIX = "========="
# Without padding, an overrun that lands in the next buffer is a valid access. The driver's errors reach us anyway.
_ARGUMENTS = {"memcheck": ["--padding", "16384", "--report-api-errors", "no"], "racecheck": [], "initcheck": []}
_IN_CODE = re.compile(r"\bat (?:.*[+:])?0x[0-9a-f]+")
_PLACE = re.compile(r"\bin (.+?):(\d+)(?=$|:| \[)", re.MULTILINE)
_SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: (\d+)")


class ComputeSanitizer(Tool):
    def __init__(self, program: str, name: str) -> None:
        self.name, self._program, self.options = name, program, ("-lineinfo",)
        self.identity = repr((name, program, Path(program).stat().st_mtime_ns))

    def launcher(self, log: Path) -> list[str]:
        printing = ["--log-file", str(log).replace("%", "%%"), "--print-limit", "20", "--show-backtrace", "device"]
        own_process = ["--target-processes", "application-only"]  # and not the compilers that it starts
        side_by_side = ["--max-connections", "256"]  # by default, only ten can run on a machine at once
        return [self._program, "--tool", self.name, *_ARGUMENTS[self.name], *printing, *own_process, *side_by_side]

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """PyTorch would cut its tensors from one large allocation, within which no access is out of bounds."""
        return {**given, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}

    def findings(self, log: str) -> list[Finding]:
        return [_finding(record) for record in _records(log) if _IN_CODE.search(record)]

    def failure(self, log: str) -> str | None:
        if remarks := [record for record in _records(log) if not _SUMMARY.match(record)]:
            return f'it said "{" ".join(remarks[0].split()).rstrip(".")}"'
        if not (summary := _SUMMARY.search(log)):
            return "it ended without its summary"
        return f"it counted {summary[1]} errors, and described none" if int(summary[1]) else None


def find_tools(is_function: bool) -> list[Tool] | str:
    """Or why there are none. A function's libraries have races and unset padding by design, so it gets memcheck."""
    if program := nvidia_tool("compute-sanitizer"):
        return [ComputeSanitizer(program, tool) for tool in (["memcheck"] if is_function else _ARGUMENTS)]
    return "compute-sanitizer was not found. It is part of the CUDA toolkit: put that on the PATH, or set CUDA_HOME."


def _records(log: str) -> Iterator[str]:
    """Each is a line and the indented ones after it."""
    lines = [line[len(_PREFIX) + 1 :].rstrip() for line in log.splitlines() if line.startswith(_PREFIX)]
    for record in re.split(r"\n(?=\S)", "\n".join(filter(None, lines))):
        if record and record != "COMPUTE-SANITIZER":
            yield record


def _finding(record: str) -> Finding:
    def stack(text: str) -> tuple[Place, ...]:
        return tuple(Place(file, int(line)) for file, line in _PLACE.findall(text))

    if "Race reported" in record:
        first, second = re.findall(r"(Read|Write) access", record)[:2]
        what = f"A {first.lower()} of shared memory races with a {second.lower()}. Look for a missing barrier"
        return Finding(what, tuple(map(stack, record.splitlines()[:2])))
    what = record.splitlines()[0] + ", misaligned" * ("is misaligned" in record)
    address = re.search(r"(?:Address|Access (?:at|to)) (0x[0-9a-f]+)", record) if "__global__" in what else None
    return Finding(what, (stack(record),), int(address[1], 16) if address else None)
