"""What Kernel Tuner's JSON files share."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from kerndyno.kernel_tuner.errors import BadArgument, require


def json_path(given: Any, name: str) -> Path:
    require(isinstance(given, str | os.PathLike) and os.fspath(given), name, given, "the name of a file")
    return Path(str(os.fspath(given)).removesuffix(".json") + ".json").absolute()


def contents_of(path: Path) -> bytes:
    """Nothing, if there is no such file."""
    try:
        return path.read_bytes().strip()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise BadArgument(f"Cannot read {path}: {error.strerror}. Choose another name.") from None


def as_json(value: Any) -> str:
    return json.dumps(value, default=lambda one: one.tolist() if isinstance(one, np.generic | np.ndarray) else str(one))
