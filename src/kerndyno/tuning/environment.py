"""What a results file says about where it was made."""

import contextlib
import platform
import subprocess
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

import kerndyno
from kerndyno.tuning.tuner import Tuner


def describe(tuners: Sequence[Tuner]) -> dict[str, Any]:
    described = ("model", "driver", "arch", "memory_bytes", "cache_bytes")
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "kerndyno": kerndyno.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "git_commit": _commit(tuners[0].kernels[0].folder),
        "devices": {
            tuner.device.id: {
                **{name: getattr(tuner.device, name) for name in described},
                "compiler": tuner.compiler.name,
            }
            for tuner in tuners
        },
    }


def _commit(folder: Path) -> str | None:
    """That of the repository around the problem file, ending in -dirty if it has changes."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5).stdout.strip() or None
    return None
