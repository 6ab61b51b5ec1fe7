"""Chooses between CUDA 12 and 13, and finds the NVRTC, headers and CUPTI of that one.

NVIDIA's pathfinder looks for each part by itself and takes whichever is loaded or newest, so its answers depend on the
order of imports and may mix the two. Here it is only the last resort, for a toolkit in a place of its own.
"""

import ctypes
import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from cuda import pathfinder
from cuda.bindings import nvrtc

from kerndyno.backends.cuda import INSTALL_12, driver
from kerndyno.backends.protocol import Unavailable

_OLDEST_CAPABILITY_OF_13 = 75
# A file of each set of headers, by pathfinder's name for the set.
_HEADERS = {"cudart": "cuda_runtime.h", "cccl": "cuda/std/cstdint", "nvcc": "crt/mma.h"}


def load_nvrtc(arch: str) -> None:
    """Call it before `cuda.bindings.nvrtc` is used, which then takes the newest library that is loaded."""
    capability = int(re.sub(r"\D", "", arch))
    if need := _need_for_12(capability):
        if not _load("nvrtc", 12):
            raise Unavailable(f"{need}, which is not installed. {INSTALL_12}")
        if _major_of_nvrtc() != 12:
            raise Unavailable(f"{need}, but NVRTC 13 was loaded first. Use a PyTorch or CuPy built for CUDA 12.")
        return
    for major in _preferred_majors():
        if (library := _load("nvrtc", major)) and capability in _capabilities(library):
            return


def require_usable(archs: list[str]) -> None:
    """Raises Unavailable if these GPUs all need CUDA 12 and cannot have it. Otherwise it loads nothing."""
    if all(_need_for_12(int(re.sub(r"\D", "", arch))) for arch in archs):
        load_nvrtc(archs[0])


def load_cupti() -> ctypes.CDLL | None:
    for major in _preferred_majors():
        if library := _load("cupti", major):
            return library
    with suppress(RuntimeError, OSError, ValueError):
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    return None


def include_dirs() -> list[Path]:
    """The headers that go with the NVRTC in use."""
    major = _major_of_nvrtc()
    roots = [folder / "include" for part in ("runtime", "cccl", "nvcc") for folder in _wheel_folders(part, major)]
    if library := _load("nvrtc", major):
        roots.insert(0, _path_of(library.nvrtcVersion).parent.parent / "include")
    dirs = []
    for name, header in _HEADERS.items():
        holding = (folder for root in roots for folder in (root, root / "cccl") if (folder / header).is_file())
        if found := next(holding, None) or pathfinder.find_nvidia_header_directory(name):
            dirs.append(Path(found).resolve())
    return list(dict.fromkeys(dirs))


def nvrtc_files() -> list[Path]:
    """The NVRTC in use, and then the libraries beside it that NVRTC 13.0 does not find by itself."""
    major = _major_of_nvrtc()
    path = _path_of(ctypes.CDLL(f"libnvrtc.so.{major}", os.RTLD_NOLOAD).nvrtcVersion)
    return [path, *path.parent.glob(f"libnvrtc-builtins.so.{major}.{nvrtc.nvrtcVersion()[2]}")]


def wheel_folders(major: int) -> list[Path]:
    """Those of all NVIDIA's wheels for one version."""
    parents = (Path(entry, "nvidia").absolute() for entry in sys.path)
    folders = (folder for parent in parents for folder in sorted(parent.glob("*/")))
    return [one for one in folders if (one.name == f"cu{major}" if re.fullmatch(r"cu\d+", one.name) else major == 12)]


def _need_for_12(capability: int | None) -> str:
    """Why CUDA 13 will not do, if so."""
    if (version := driver.cuda_version()) and version < 13000:
        return "An NVIDIA driver older than 580 needs CUDA 12"
    if capability and capability < _OLDEST_CAPABILITY_OF_13:
        return f"A GPU of compute capability {capability / 10} needs CUDA 12"
    return ""


def _preferred_majors() -> tuple[int, int]:
    """PyTorch's comes first, as it will load its own CUPTI, and a process can use only one."""
    return (12, 13) if _major_of_torch() == 12 or _need_for_12(driver.oldest_capability()) else (13, 12)


@cache
def _major_of_torch() -> int | None:
    """Read from its files, so that a process that has not imported it, such as a worker, comes to the same choice."""
    with suppress(OSError, ValueError):
        if (spec := find_spec("torch")) and spec.origin:
            text = Path(spec.origin).with_name("version.py").read_text(encoding="utf-8")
            if found := re.search(r"""^cuda\b.*= *['"](\d+)\.""", text, re.MULTILINE):
                return int(found[1])
    return None


def _major_of_nvrtc() -> int:
    return int(nvrtc.nvrtcVersion()[1])


@cache
def _load(name: str, major: int) -> ctypes.CDLL | None:
    """The one that is loaded already, or else a wheel's, or else the system's."""
    file = f"lib{name}.so.{major}"
    with suppress(OSError):
        return ctypes.CDLL(file, os.RTLD_NOLOAD)
    for folder in _wheel_folders(name, major):
        with suppress(OSError):
            library = ctypes.CDLL(str(folder / "lib" / file))
            # NVRTC 13.0 does not look beside itself for these, and PyTorch or CuPy may go on to use it.
            for builtins in folder.glob(f"lib/lib{name}-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            return library
    with suppress(OSError):
        return ctypes.CDLL(file)
    return None


def _wheel_folders(part: str, major: int) -> list[Path]:
    """The wheels of CUDA 12 have a folder each, and later ones share one."""
    folders = (Path(entry, "nvidia", f"cuda_{part}" if major == 12 else f"cu{major}") for entry in sys.path)
    return [folder.absolute() for folder in folders if folder.is_dir()]


def _capabilities(library: ctypes.CDLL) -> list[int]:
    count = ctypes.c_int()
    library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    found = (ctypes.c_int * count.value)()
    library.nvrtcGetSupportedArchs(found)
    return list(found)


def _path_of(function: object) -> Path:
    """The file of the library that holds it."""
    found = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the path
    ctypes.CDLL("libdl.so.2").dladdr(function, found)
    return Path(os.fsdecode(found[0] or b"")).resolve()
