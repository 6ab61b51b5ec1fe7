"""CUDA C++ on NVIDIA GPUs, through NVIDIA's Python bindings and NVRTC."""

from importlib.util import find_spec

from kerndyno.backends.protocol import Backend, Compiler, DeviceInfo, Unavailable

INSTALL = "Install the extra, from kerndyno's source folder: pip install '.[cuda]'"


def discover() -> list[DeviceInfo]:
    if not (find_spec("cuda") and find_spec("cuda.bindings") and find_spec("cuda.pathfinder")):
        raise Unavailable(f"NVIDIA's Python packages are not installed. {INSTALL}")
    from kerndyno.backends.cuda.driver import describe_devices

    return describe_devices()


def make_compiler(info: DeviceInfo) -> Compiler:
    from kerndyno.backends.cuda.compiler import Nvrtc

    return Nvrtc(info.arch)


def open_device(info: DeviceInfo) -> Backend:
    from kerndyno.backends.cuda.device import Gpu

    return Gpu(info)
