"""CUDA C++ on NVIDIA GPUs, through NVIDIA's Python bindings and NVRTC, or nvcc for host code."""

from importlib.util import find_spec

from kerndyno.backends.protocol import Backend, Compiler, DeviceInfo, Unavailable

INSTALL = "Install the extra, from kerndyno's source folder: pip install '.[cuda]'"
INSTALL_12 = INSTALL.replace("[cuda]", "[cuda12]")


def discover() -> list[DeviceInfo]:
    if not (find_spec("cuda") and find_spec("cuda.bindings") and find_spec("cuda.pathfinder")):
        raise Unavailable(f"NVIDIA's Python packages are not installed. {INSTALL}")
    from kerndyno.backends.cuda import driver, toolkit

    found = driver.describe_devices()
    toolkit.require_usable([info.arch for info in found])
    return found


def make_compiler(info: DeviceInfo) -> Compiler:
    from kerndyno.backends.cuda.choice import NvrtcOrNvcc

    return NvrtcOrNvcc(info.arch)


def open_device(info: DeviceInfo) -> Backend:
    from kerndyno.backends.cuda.device import Gpu

    return Gpu(info)
