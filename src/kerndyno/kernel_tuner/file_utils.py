"""Writes a script's results and its machine's description in the T4 format."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import kerndyno as kd
from kerndyno.kernel_tuner import devices
from kerndyno.kernel_tuner.errors import BadArgument, mapping, require
from kerndyno.kernel_tuner.json_files import as_json, contents_of, json_path
from kerndyno.kernel_tuner.util import Result

_VERSION = "1.0.0"
_SPENT = {
    "compile_time": "compilation",
    "benchmark_time": "benchmark",
    "framework_time": "framework",
    "strategy_time": "search_algorithm",
    "verification_time": "validation",
}
_INVALIDITY = {"None": "correct", "CompilationFailedConfig": "compile", "InvalidConfig": "constraints"}


def store_output_file(
    output_filename: str | os.PathLike[str],
    results: Sequence[Result],
    tune_params: Mapping[str, Any],
    objective: str = "time",
) -> None:
    """Write the `results` of `tune_kernel` as T4, which `kerndyno report` reads."""
    is_list = isinstance(results, list | tuple) and all(isinstance(result, dict) for result in results)
    require(is_list, "results", results, "the list that tune_kernel returns first")
    require(isinstance(objective, str), "objective", objective, "one name")
    rows = [_row(result, mapping(tune_params, "tune_params"), objective) for result in results]
    document = {"results": rows, "schema_version": _VERSION, "metadata": {"timeunit": "milliseconds"}}
    _store(output_filename, "output_filename", document)


def store_metadata_file(metadata_filename: str | os.PathLike[str]) -> None:
    """Write T4's description of this machine, and of the devices that this process has used."""
    metadata = {
        "operating_system": platform.system(),
        "hardware": {"hardware_description": [{"machine": platform.machine(), "cpus": os.cpu_count()}]},
        "environment": {
            "device_query": {name: devices.describe(device) for name, device in devices.USED.items()},
            "requirements": [f"kerndyno=={kd.__version__}", f"numpy=={np.__version__}"],
        },
    }
    _store(metadata_filename, "metadata_filename", {"metadata": metadata, "schema_version": _VERSION})


def _row(result: Result, params: Mapping[str, Any], objective: str) -> dict[str, Any]:
    spent = {theirs: result[ours] for ours, theirs in _SPENT.items() if ours in result}
    measured = [name for name in result if name not in (*params, *_SPENT, "timestamp", "times")]
    return {
        **({"timestamp": result["timestamp"]} if "timestamp" in result else {}),
        "configuration": {name: value for name, value in result.items() if name in params},
        "times": {**spent, "runtimes": result.get("times", [])},
        "invalidity": _INVALIDITY.get(str(result.get("__error__")), "runtime"),
        "correctness": 1,  # a wrong config ends the tuning
        "measurements": [{"name": name, "value": result[name], "unit": "ms" * (name == "time")} for name in measured],
        "objectives": [objective],
    }


def _store(given: Any, name: str, document: dict[str, Any]) -> None:
    path = json_path(given, name)
    if (data := contents_of(path)) and not _is_like(data, document):
        raise BadArgument(f"{path} is a file of another kind, so it was left alone. Give {name} another name.")
    with suppress(OSError):  # which the writing reports
        path.parent.mkdir(parents=True, exist_ok=True)
    kd.OutputFile(path).write(as_json(document) + "\n")


def _is_like(data: bytes, document: dict[str, Any]) -> bool:
    """Scripts also save their results with `json.dump`, as the list or the pair that `tune_kernel` returned."""
    with suppress(ValueError, RecursionError):
        match json.loads(data):
            case {"schema_version": _} as old:
                return bool(old.keys() | {"metadata"} == document.keys())
            case [{"compile_time": _}, *_] | [[{"compile_time": _}, *_], dict()]:
                return "results" in document
    return False
