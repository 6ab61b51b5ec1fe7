"""Disassembles binaries, with the tools of binutils and of the CUDA toolkit."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kerndyno.backends.cache import cache_folder
from kerndyno.backends.cpu import tools
from kerndyno.backends.cuda.programs import nvidia_tool

IS_X86 = platform.machine() in ("x86_64", "AMD64")
_START_UP_CODE = re.compile(r"(de)?register_tm_clones|__do_global_dtors_aux|frame_dummy|call_weak_fn")


class Instruction(NamedTuple):
    address: int
    text: str
    function: str
    file: str
    line: int


def host_instructions(library: bytes) -> list[Instruction] | None:
    """None without objdump."""
    if not (objdump := shutil.which("objdump")):
        return None
    flags = ["-d", "-l", "-C", "--no-show-raw-insn", *["-M", "intel"] * IS_X86, "--section=.text"]
    found, function, file, line = [], "", "", 0
    for text in _output([objdump, *flags], library).splitlines():
        if named := re.fullmatch(r"[0-9a-f]+ <(.+)>:", text):
            function, file, line = named[1], "", 0
        elif instruction := re.fullmatch(r" *([0-9a-f]+):\s+(.+)", text):
            if not _START_UP_CODE.fullmatch(function):
                found.append(
                    Instruction(int(instruction[1], 16), " ".join(instruction[2].split()), function, file, line)
                )
        elif place := re.fullmatch(r"(?:; )?(.+):(\d+)(?: \(discriminator \d+\))?", text):
            file, line = Path(place[1]).name, int(place[2])
    return found


def listing(instructions: Sequence[Instruction]) -> str:
    """With the name of each function, and the line of the source wherever that changes."""
    lines, function, place = [], "", ("", 0)
    for one in instructions:
        lines += [f"{one.function}:"] * (one.function != function)
        source = f"  ; {one.file}:{one.line}" * (bool(one.line) and (one.file, one.line) != place)
        lines.append(f"{one.address:6x}  {one.text}{source}")
        function, place = one.function, (one.file, one.line)
    return "\n".join(lines)


def gpu_listing(binaries: Sequence[bytes]) -> str | None:
    """Of cubins, or libraries that hold some. None without cuobjdump."""
    if not (program := nvidia_tool("cuobjdump")):
        return None
    path = os.pathsep.join([str(Path(program).parent), os.environ.get("PATH", "")])  # it runs nvdisasm
    text = "".join(_output([program, "-sass"], code, PATH=path) for code in dict.fromkeys(binaries))
    lines, is_ours = [], False
    for function, address, instruction in re.findall(r"Function : (\S+)|/\*([0-9a-f]{4,})\*/\s+(.+?) ?;", text):
        is_ours = "kerndyno_" in function if function else is_ours
        if not is_ours and instruction != "NOP":
            lines.append(f"{function}:" if function else f"{address:>6}  {' '.join(instruction.split())}")
    return "\n".join(lines)


def _output(command: Sequence[str], code: bytes, **variables: str) -> str:
    with tempfile.NamedTemporaryFile(dir=cache_folder("tmp")) as file:
        file.write(code)
        file.flush()
        return tools.readable(tools.run([*command, file.name], "", None, None, **variables).stdout)
