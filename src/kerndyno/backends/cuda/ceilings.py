"""For each ceiling of a GPU, the loop of ceilings.cu that reaches it."""

import re
from dataclasses import dataclass
from pathlib import Path

from kerndyno.backends.cache import compile_cached
from kerndyno.backends.cuda.compiler import Nvrtc
from kerndyno.backends.includes import own_unit
from kerndyno.backends.protocol import Binary, DeviceInfo, Variant
from kerndyno.spec.errors import CompileError

_LEAST_BYTES = 2**15
# The sums' and the factors' types in PTX, how many terms each sum gets, and the first GPUs that have the instruction.
_PRODUCTS = {
    "matrix float16": ("f32", "f16", 16, 80),
    "matrix bfloat16": ("f32", "bf16", 16, 80),
    "matrix tf32": ("f32", "tf32", 8, 80),
    "matrix fp8": ("f32", "e4m3", 32, 89),
    "matrix int8": ("s32", "s8", 32, 80),
    "matrix float64": ("f64", "f64", 8, 90),
}
_IN_C = {"f32": ("float", "f"), "s32": ("int", "r"), "f64": ("double", "d")}
# These reach their best only with instructions that are not here, so what these loops read would be no ceiling.
_WITH_TENSOR_MEMORY = range(100, 120)


@dataclass(frozen=True)
class Loop:
    """`work` is the bytes or operations of one thread in one step. It needs a buffer of `nbytes` zeros."""

    constants: dict[str, str]
    work: float
    steps: int
    nbytes: int = _LEAST_BYTES

    def compile(self, arch: str) -> Binary | None:
        """None if NVRTC is older than the instruction. A run loses no more than one share by that."""
        unit = own_unit(Path(__file__).with_name("ceilings.cu"), "cuda")
        try:
            return compile_cached(Nvrtc(arch), Variant(unit, self.constants, ()))
        except CompileError:
            return None


def loop_for(name: str, info: DeviceInfo) -> Loop | None:
    if name == "L1":
        return Loop({"LOAD": '"ld.global.ca.v4.u32"'}, 128, 400)
    if name == "L2":
        # A large L2 is in two halves, each of which may hold its own copy of the data.
        nbytes = max(_LEAST_BYTES, 1 << ((info.cache_bytes // 3).bit_length() - 1))
        return Loop({"LOAD": '"ld.global.cg.v4.u32"'}, 128, 100, nbytes)
    if name in ("float32", "float64"):
        return Loop({"REAL": "float"}, 256, 500) if name == "float32" else Loop({"REAL": "double"}, 256, 100)
    return _product(*_PRODUCTS[name], int(re.sub(r"\D", "", info.arch))) if name in _PRODUCTS else None


def _product(sums: str, factors: str, terms: int, since: int, capability: int) -> Loop | None:
    if capability < since or capability in _WITH_TENSOR_MEMORY:
        return None
    types, (sum_type, sum_is) = f"{sums}.{factors}.{factors}", _IN_C[sums]
    constants = {"SUM": sum_type, "SUM_IS": f'"+{sum_is}"'}
    if capability == 90 and sums != "f64":
        # Floats can be negated, and those of 16 bits transposed too.
        flags = "1" + ", 1, 1" * (sums == "f32") + ", 0, 0" * (terms == 16)
        held = ", ".join(f"%{number}" for number in range(128))
        product = f'"wgmma.mma_async.sync.aligned.m64n256k{terms}.{types} {{{held}}}, %128, %128, {flags};"'
        return Loop({**constants, "GROUP_PRODUCT": product}, 8 * 2 * 64 * 256 * terms / 128, 100)
    factor_type, factor_is = _IN_C["f64" if sums == "f64" else "s32"]
    held = "{%0, %1, %2, %3}"
    product = f'"mma.sync.aligned.m16n8k{terms}.row.col.{types}.{sums} {held}, {{%4, %4, %4, %4}}, {{%4, %4}}, {held};"'
    constants |= {"WARP_PRODUCT": product, "FACTOR": factor_type, "FACTOR_IS": f'"{factor_is}"'}
    return Loop(constants, 8 * 2 * 16 * 8 * terms / 32, 300)
