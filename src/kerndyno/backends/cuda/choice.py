"""Compiles with NVRTC where it can, and with nvcc, which is many times slower, where a source has host code."""

import re
from functools import cached_property

from kerndyno.backends.cuda.compiler import Nvrtc
from kerndyno.backends.cuda.installation import find_nvcc
from kerndyno.backends.cuda.nvcc import Nvcc
from kerndyno.backends.includes import without_comments
from kerndyno.backends.protocol import Binary, Compiler, Inputs, Unit, Variant
from kerndyno.spec.errors import CompileError

_ERROR = re.compile(r"\berror: (.*)")
_SAME_UNDER_NVCC = re.compile(r"static assertion failed|NVRTC did not finish")
_WANTS_HOST = re.compile(r"in JIT mode|open source file|compiling with NVRTC|unrecognized option")


class NvrtcOrNvcc(Compiler):
    """Only a compiler can tell whether a source's headers need the host, so nvcc gets what NVRTC has refused."""

    def __init__(self, arch: str) -> None:
        self._nvrtc = Nvrtc(arch)
        found = find_nvcc(arch)
        self._nvcc = None if isinstance(found, str) else Nvcc(found, arch)
        self._why_no_nvcc = found if isinstance(found, str) else ""
        self.name = self._nvrtc.name + (f", with {self._nvcc.name} for host code" if self._nvcc else "")

    @cached_property
    def identity(self) -> str:
        return repr((self._nvrtc.identity, self._nvcc and self._nvcc.identity))

    def cancel(self) -> None:
        for compiler in filter(None, (self._nvrtc, self._nvcc)):
            compiler.cancel()

    def translate(self, variant: Variant) -> str:
        """What nvcc gets differs only in glue, which `identity` covers."""
        unit = variant.unit
        linked = [source.include_dirs for source in unit.sources], unit.libraries
        return f"// {linked!r}\n" * any(linked) + self._nvrtc.translate(variant)

    def command(self, variant: Variant, binary: Binary) -> list[str]:
        has_host_code = any(noted.get("host_code") for noted in binary.calls)
        return (self._nvcc if self._nvcc and has_host_code else self._nvrtc).command(variant, binary)

    def compile(self, variant: Variant, inputs: Inputs | None = None) -> Binary:
        inputs, first = inputs or Inputs(), Inputs()
        if _plainly_needs_host(variant.unit):
            if not self._nvcc:
                raise CompileError(
                    f"error: {variant.unit.name} has host code or links to some, which needs nvcc. {self._why_no_nvcc}"
                )
            return self._nvcc.compile(variant, inputs)
        try:
            return self._nvrtc.compile(variant, first)
        except CompileError as error:
            refusal = str(error)
            if not self._nvcc and _WANTS_HOST.search(refusal):
                raise CompileError(f"{refusal}\nHost code and its headers need nvcc. {self._why_no_nvcc}") from None
            if not self._nvcc or all(map(_SAME_UNDER_NVCC.match, _ERROR.findall(refusal) or [""])):
                raise
            first = Inputs()  # only what nvcc reads will count
        finally:
            inputs.add(first)
        try:
            return self._nvcc.compile(variant, inputs)
        except CompileError as error:
            # The options may be NVRTC's own, and then its errors are the ones that matter.
            if "Unknown option" in str(error) and not _WANTS_HOST.search(refusal):
                raise CompileError(refusal) from None
            raise


def _plainly_needs_host(unit: Unit) -> bool:
    """Whether it links, or launches a kernel outside any `#if`. NVRTC may read headers for seconds before that."""
    if unit.sources or unit.libraries:
        return True
    depth = 0
    code = re.sub(r'"(?:\\.|[^"\\\n])*"', "", without_comments(unit.text)) if "<<<" in unit.text else ""
    for directive, launch in re.findall(r"^[ \t]*#[ \t]*(\w+)(?:\\\n|.)*|(<<<)", code, re.MULTILINE):
        depth += directive.startswith("if") - (directive == "endif")
        if launch and not depth:
            return True
    return False
