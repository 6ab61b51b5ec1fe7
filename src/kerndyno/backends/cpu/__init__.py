"""C and C++ on the host's cores."""

import platform

from kerndyno.backends import LANGUAGES, host
from kerndyno.backends.cpu.compiler import SystemCompiler
from kerndyno.backends.cpu.device import Cpu
from kerndyno.backends.cpu.toolchain import toolchain
from kerndyno.backends.protocol import DeviceInfo


def discover() -> list[DeviceInfo]:
    tools = toolchain("c")
    has = {
        "float16": "float16" in tools.halves,
        "bfloat16": "bfloat16" in tools.halves,
        "float64": True,
        "matrix": bool({"__AMX_TILE__", "__ARM_FEATURE_SME"} & tools.macros.keys()),
        "openmp": "_OPENMP" in tools.macros,
    }
    vector_bytes = 64 if "__AVX512F__" in tools.macros else 32 if "__AVX__" in tools.macros else 16
    info = DeviceInfo(
        id="cpu",
        backend="cpu",
        index=0,
        model=host.model(),
        driver=f"{platform.system()} {platform.release()}",
        arch=platform.machine(),
        is_host=True,
        languages=LANGUAGES["cpu"],
        memory_bytes=host.memory_bytes(),
        cache_bytes=host.cache_bytes(),
        limits={"threads": host.cores(), "vector_bytes": vector_bytes},
        features=tuple(name for name, present in has.items() if present),
        caches=host.caches(),
    )
    return [info]


def make_compiler(info: DeviceInfo) -> SystemCompiler:
    return SystemCompiler()


def open_device(info: DeviceInfo) -> Cpu:
    return Cpu(info)
