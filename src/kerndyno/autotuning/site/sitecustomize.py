"""`kerndyno run` puts this folder on the path of every Python that its program starts."""

import contextlib
import importlib
import os
import sys

_here = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
sys.path[:] = [folder for folder in sys.path if folder != _here]
with contextlib.suppress(ImportError):  # it may be the Python of another environment
    importlib.import_module("kerndyno.autotuning.startup").install()

# The one that this hides.
_self = sys.modules.pop("sitecustomize")
try:
    importlib.import_module("sitecustomize")
except ModuleNotFoundError as _error:
    if _error.name != "sitecustomize":
        raise
    sys.modules["sitecustomize"] = _self
