"""The digests under which the store files its records."""

import os
import re
from typing import Any

import xxhash

from kerndyno.backends.protocol import DeviceInfo

# Raise it when a change to checking or timing means that stored trials must not be reused.
_METHOD = 7
# Variables that steer the loader, a driver or a library that a kernel may link to. A function's are traced besides.
_EVERYWHERE = r"(DY)?LD_(PRELOAD|(FALLBACK_)?LIBRARY_PATH|INSERT_LIBRARIES|BIND_NOW)$"
_ON_THE_HOST = (
    r"G?OMP_|KMP_|LIBOMP_|OPENBLAS_|GOTO|MKL_|BLIS_|VECLIB_|FLEXIBLAS|ARMPL_|AOCL_|LIBXSMM_|(ONE)?DNNL?_|TBB_|FFTW_|NPY_"
    r"|NUMEXPR_|ATEN_|MALLOC_|MIMALLOC_|TCMALLOC_|GLIBC_TUNABLES|HUGETLB_|\w+_(NUM|MAX)_THREADS$"
)
_BY_BACKEND = {
    "cuda": r"CUDA_(?!VISIBLE_DEVICES|DEVICE_ORDER|CACHE_|HOME|PATH|ROOT|VERSION)|CUBLAS|CUDNN_(?!VERSION)|NVIDIA_TF32",
    "opencl": r"POCL_(?!CACHE_DIR)|RUSTICL_|AMD_OCL_|GPU_|HSA_|CL_CONFIG_|IGC_|LP_",
    "wgpu": r"WGPU_|VK_|LP_|GALLIUM_|GALLIVM_|MESA_(?!SHADER_CACHE)|RADV_|ACO_|ANV_|__GL_|MTL_",
    "metal": r"MTL_|METAL_",
}


def digest(*parts: Any) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def method_key() -> str:
    """For what is stored before any device is opened."""
    return digest(_METHOD, _steering("cuda", is_host=False))


def machine_key(device: DeviceInfo) -> str:
    """All that a time depends on besides the kernel and the case."""
    return digest(
        _METHOD, device.id, device.model, device.driver, device.limits, _steering(device.backend, device.is_host)
    )


def _steering(backend: str, is_host: bool) -> list[tuple[str, str]]:
    steers = re.compile(
        "|".join(filter(None, (_EVERYWHERE, _BY_BACKEND.get(backend), _ON_THE_HOST if is_host else None)))
    ).match
    return sorted(item for item in os.environ.items() if steers(item[0]))
