"""Finds the CUDA toolkit's programs for looking into a kernel."""

import importlib.util
import os
import shutil
from pathlib import Path


def nvidia_tool(name: str) -> str | None:
    """Triton brings some of them along."""
    roots = [*filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))), "/usr/local/cuda"]
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        roots.append(str(Path(triton.origin).parent / "backends" / "nvidia"))
    return next(filter(None, map(shutil.which, (name, *(f"{root}/bin/{name}" for root in roots)))), None)
