"""`kd.export`: a table in the form that vLLM and SGLang read, which maps each batch size to a config."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kerndyno.autotuning import pinned
from kerndyno.display.text import by
from kerndyno.results.files import parse_json, read_bounded
from kerndyno.results.output import OutputFile, first_bytes
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.values import Case, Config, format_case
from kerndyno.tables.table import Table, contents_of

_FORMS = ("vllm", "sglang")
# As their files name the type of the activations.
_TYPES = {"float16": None, "bfloat16": None, "float8_e4m3fn": "fp8_w8a8", "int8": "int8_w8a8"}


class _Row(NamedTuple):
    kernel: str
    device: str
    case: Case
    config: Config


def export(
    table: Table | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    form: str = "vllm",
    *,
    batch: str = "M",
    kernel: str | None = None,
) -> list[Path]:
    """Write a table as the files from which vLLM and SGLang take their configs, and give their paths.

    A file is named `E=…,N=…,device_name=….json`, from the axes or keys `E` and `N`, or `N` and `K` where there is no
    `E`. Those called `dtype` and `block_shape` go into the name too.

    Args:
        table: A `Table` or its JSON file, or a table of pinned configs.
        folder: Where to write. A file there is replaced only if it holds such configs.
        form: "vllm" or "sglang". They differ only in the names of the files.
        batch: The axis or key that is the batch size.
        kernel: The problem or kernel, if the table holds several.
    """
    if form not in _FORMS:
        raise Error(f"There is no form {form!r}. {suggest(form, _FORMS)}")
    kernels = by(_rows(table), lambda row: row.kernel)
    chosen = [name for name in kernels if kernel in (None, name, name.rpartition(".")[2])]
    if len(chosen) != 1:
        raise Error(f"Name one kernel to export. The table holds: {', '.join(kernels) or 'none'}.")
    files: dict[Path, dict[int, _Row]] = {}
    for row in kernels[chosen[0]]:
        if type(size := row.case.get(batch)) is not int:
            raise Error(f"{row.kernel} has no size {batch!r}. Name its batch size. {suggest(batch, row.case)}")
        path = Path(folder, _file_name(row, form))
        if (other := files.setdefault(path, {}).setdefault(size, row)).config != row.config:
            cases = " and ".join(format_case(one.case) for one in (other, row))
            raise Error(f"{path.name} would need two configs for {batch}={size}, for {cases}. Make a table of one.")
    for path in files:
        _require_replaceable(path)
    for path, rows in files.items():
        OutputFile(path).write(json.dumps({size: rows[size].config for size in sorted(rows)}, indent=4) + "\n")
    return list(files)


def _rows(table: Table | str | os.PathLike[str]) -> Iterator[_Row]:
    if not isinstance(table, Table):
        document = parse_json(read_bounded(path := Path(table)), path, "table")
        if isinstance(document, dict) and "pinned" in document:
            for part in pinned.read(path):
                for pin in part.configs:
                    dtype: dict[str, Any] = {"dtype": pin.types.partition(" ")[0]}
                    yield _Row(part.kernel, part.device, dtype | pin.key, pin.config)
            return
        table = Table.load(path)
    for section in contents_of(table).sections:
        for group in section.groups:
            for point in [score.point for score in group.swept] if section.sizes else [()]:
                case = section.case(group.categories, point)
                choice = table.lookup(problem=section.problem, device=section.device, **case)
                yield _Row(section.problem, section.device_model, case, choice.config | choice.derived)


def _file_name(row: _Row, form: str) -> str:
    case, device = row.case, row.device.replace(" ", "_")
    if not case.keys() >= set(sizes := ("E", "N") if "E" in case else ("N", "K")):
        raise Error(
            f"The files are named by E and N, or by N and K, and {row.kernel} has {', '.join(case)}. Rename them."
        )
    if form == "vllm" and "H200" in device.split("_"):  # it takes all of that family for one
        device = "NVIDIA_H200"
    parts = {**{name: case[name] for name in sizes}, "device_name": device}
    if dtype := _TYPES.get(str(case.get("dtype")), case.get("dtype")):
        parts["dtype"] = dtype
    if block := re.findall(r"\d+", str(case.get("block_shape"))):
        parts["block_shape"] = f"[{(',' if form == 'vllm' else ', ').join(block)}]"
    return ",".join(f"{name}={value}" for name, value in parts.items()).replace("/", "_") + ".json"


def _require_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise Error(f"Cannot write {path.name}: there is no folder {path.parent}. Make it first.")
    if first_bytes(path).strip():
        held = parse_json(read_bounded(path), path, "configs")
        if not isinstance(held, dict) or not all(key.isdecimal() for key in held.keys() - {"triton_version"}):
            raise Error(
                f"{path} exists and holds no configs by batch size, so it was left alone. Choose another folder."
            )
