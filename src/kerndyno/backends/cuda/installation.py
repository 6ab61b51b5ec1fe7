"""Finds an nvcc that suits the GPU and its driver, and the NVIDIA libraries that go with it."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kerndyno.backends.cpu import tools
from kerndyno.backends.cuda import INSTALL, driver, toolkit

_HOST_PROGRAMS = ("gcc", "g++", "ld")
_VARIABLES = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
    *("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
)


@dataclass(frozen=True)
class Installation:
    """`root` is the folder of the toolkit, to which `program` may be only a wrapper."""

    program: str
    root: Path
    version: tuple[int, ...]
    archs: tuple[str, ...]

    @property
    def name(self) -> str:
        return "nvcc {}.{}".format(*self.version)

    @property
    def identity(self) -> str:
        """The compilers are too large to read in each run, and are replaced only by installing others."""
        own = [self.program, *(str(self.root / part) for part in ("bin/nvcc", "bin/ptxas", "nvvm/bin/cicc"))]
        found = [path for name in (*own, *_HOST_PROGRAMS, os.environ.get("NVCC_CCBIN", "")) if (path := _which(name))]
        releases = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in found]
        return repr((self.version, releases, [os.environ.get(name) for name in _VARIABLES]))

    def folders(self, kind: str) -> list[Path]:
        """Those of the `kind` "include" or "lib": the toolkit's, and then those of wheels such as PyTorch's cuBLAS."""
        own = [self.root / kind, self.root / f"{kind}64", *self.root.glob(f"targets/*/{kind}")]
        wheels = [folder / kind for folder in toolkit.wheel_folders(self.version[0])]
        return list(dict.fromkeys(folder.resolve() for folder in (*own, *wheels) if folder.is_dir()))

    def library(self, name: str) -> Path | None:
        """A wheel has only `libcublas.so.13`, which the linker would not take for `-lcublas`."""
        for folder in self.folders("lib"):
            if versioned := [
                path for path in folder.iterdir() if re.fullmatch(rf"lib{re.escape(name)}\.so\.\d+", path.name)
            ]:
                return max(versioned)
        return None


def find_nvcc(arch: str) -> Installation | str:
    """The first that will do, or else why there is none."""
    newest_major = (driver.cuda_version() or 99000) // 1000
    reasons = []
    for program in dict.fromkeys(_candidates()):
        if not (found := _describe(program)):
            reasons.append(f"{program} does not run as nvcc.")
        elif found.version[0] > newest_major:
            reasons.append(f"{program} is {found.name}, which is too new for the driver.")
        elif arch.rstrip("a") not in found.archs:
            reasons.append(f"{program} is {found.name}, which cannot compile for {arch}.")
        else:
            return found
    if os.environ.get("CUDACXX"):
        return f"{reasons[0]} Correct or unset CUDACXX."
    if reasons:
        return f"{' '.join(reasons)} Install a CUDA toolkit that suits, and set CUDACXX to its nvcc."
    return f"nvcc was not found. Put a CUDA toolkit's on the PATH, or use NVIDIA's wheel for CUDA 13. {INSTALL}"


def _candidates() -> Iterator[str]:
    """The wheel comes before a toolkit, because its version is that of NVRTC and CUPTI."""
    if chosen := os.environ.get("CUDACXX"):
        yield chosen
        return
    roots = [*toolkit.wheel_folders(13), *(os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH"))]
    for name in (*(f"{root}/bin/nvcc" for root in roots if root), "nvcc", "/usr/local/cuda/bin/nvcc"):
        if path := shutil.which(name):
            yield os.path.abspath(path)  # noqa: PTH100


def _which(name: str) -> Path | None:
    return Path(path).resolve() if (path := shutil.which(name)) else None


@cache
def _describe(program: str) -> Installation | None:
    with suppress(OSError):
        version = re.search(r"release .*, V([\d.]+)", tools.run([program, "--version"], "", None).stdout)
        # It prints its own folder as it starts, before it looks for a host compiler or an input.
        here = re.search(r"^#\$ _HERE_=(.*)", tools.run([program, "-v", "_"], "", None).stderr, re.MULTILINE)
        if version and here:
            archs = tuple(tools.run([program, "--list-gpu-code"], "", None).stdout.split())
            return Installation(program, Path(here[1]).resolve().parent, tuple(map(int, version[1].split("."))), archs)
    return None
