"""A script's `kernel_source`: its language, and the text that is compiled for a config."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kerndyno as kd
from kerndyno.kernel_tuner.errors import BadArgument, mapping, require, unsupported
from kerndyno.kernel_tuner.expressions import Config, names_in, with_values
from kerndyno.kernel_tuner.grid import Grid

# Kernel Tuner compiles what it calls C as C++.
_LANGUAGES = {**dict.fromkeys(("cuda", "cupy", "nvcuda", "pycuda"), "cuda"), "opencl": "opencl", "c": "cpp"}
_FILE_NAME = re.compile(r"[^\n;{}]+\.\w+")
_HIDES_NAMES = re.compile(r"include|imacros|##|@|\w\\\r?\n")
_DEVICE_CODE = re.compile(r"__global__|<<<|\bcudaMemcpy|#\s*include\s*<cuda")


class Source:
    def __init__(self, name: Any, given: Any, lang: Any, defines: Any) -> None:
        require(isinstance(name, str) and name, "kernel_name", name, "the name of the function to run")
        self.name, self._defines = name, None if defines is None else mapping(defines, "defines")
        first, *others = given if isinstance(given, list | tuple) and given else [given]
        self._path = Path(first) if _is_file_name(first) else None
        self._given = _read(self._path) if self._path else first
        require(isinstance(self._given, str) or callable(first), "kernel_source", first, "text, a file or a function")
        for other in others:
            require(_is_file_name(other), "An entry of kernel_source", other, "a file's name, as it is not the first")
        self._others = [Path(other) for other in others]
        self.language = self._language(lang)
        files = [self._path, *self._others] if self._path else self._others
        self.folders = list(dict.fromkeys([*(path.absolute().parent for path in files), Path.cwd()]))

    def entry(self, config: Config) -> str:
        return with_values(self.name, config)

    def text(self, config: Config, grid: Grid, launch: kd.Launch, command: Sequence[str]) -> str:
        """The macros come before all else, and the source may define them again. `command` is the compiler's."""
        text = self._given(dict(config)) if callable(self._given) else self._given
        require(isinstance(text, str), "What the function in kernel_source gave", text, "the source's text")
        self._require_supported(text)
        defines = self._defines
        if defines is None:
            defines = {f"grid_size_{axis}": size for axis, size in zip("xyz", launch.grid, strict=True)}
            defines |= {**dict(zip(grid.block_names, launch.block, strict=True)), **config, "kernel_tuner": 1}
        values = {
            name: str(given(dict(config))) if callable(given) else with_values(str(given), config)
            for name, given in defines.items()
        }
        # Configs that differ only in macros that nothing names, as the block's size often is, then share a binary.
        everything = " ".join([text, *command, *values.values()])
        named = set(values if _HIDES_NAMES.search(everything) else names_in(everything))
        lines = []
        for name, value in values.items():
            require(name.isidentifier(), "A name in tune_params or defines", name, "a valid name for a macro")
            if name not in named:
                continue
            if "loop_unroll_factor" in name and value == "0":  # which leaves the choice to the compiler
                text = re.sub(rf"#[ \t]*pragma[ \t]+unroll[ \t]+{name}\b", "", text)
            elif "loop_unroll_factor" in name and self.language == "cuda":  # a pragma need not expand macros
                lines.append(f"constexpr int {name} = {value};")
            lines.append(f"#define {name} " + value.replace("\n", "\\\n"))
        file = re.sub(r'["\\]', "_", self._path.name if self._path else "kernel_source")
        return "\n".join([*lines, f'#line 1 "{file}"', text.removeprefix("\ufeff"), ""])

    def _language(self, lang: Any) -> str:
        if lang is not None:
            if str(lang).lower() not in _LANGUAGES:
                raise unsupported(f"lang={lang!r}", "Use 'CUDA', 'OpenCL' or 'C'.")
            return _LANGUAGES[str(lang).lower()]
        if callable(self._given):
            raise BadArgument("kernel_source is a function, so its language is not known. Pass lang=.")
        if "__global__" in self._given:
            return "cuda"
        return "opencl" if "__kernel" in self._given or (self._path and self._path.suffix == ".cl") else "cpp"

    def _require_supported(self, text: str) -> None:
        suffix = self._path.suffix.lower() if self._path else ""
        if re.fullmatch(r"\.(f\d*|jl)", suffix):
            raise unsupported(f"The language of {self._path}", "Give a kernel_source in C, C++, CUDA or OpenCL.")
        if self.language == "cpp" and (suffix == ".cu" or _DEVICE_CODE.search(re.sub(r"//.*", "", text))):
            advice = "Tune the kernel itself, or give a launcher that takes device pointers to kd.Kernel."
            raise unsupported("lang='C' for CUDA host code", advice)
        for path in self._others:
            _read(path)
            if not re.search(rf'#\s*include\s*["<].*{re.escape(path.name)}[">]', text):
                raise unsupported(
                    f"A further file in kernel_source that the first does not include, as with {path},",
                    "It would not see the parameters. Include it, or leave it out of the list.",
                )


def _is_file_name(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (isinstance(given, str) and bool(_FILE_NAME.fullmatch(given)))


def _read(path: Path) -> str:
    return kd.Kernel(path.absolute(), language="c").read()
