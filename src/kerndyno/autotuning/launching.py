"""In the worker: launches Triton's binaries on guarded buffers. PyTorch is imported only if a launch needs it."""

import pickle
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from kerndyno.autotuning.messages import Compiled, Launch
from kerndyno.autotuning.tensors import View, replaced
from kerndyno.backends.protocol import Backend, Binary, Invoke, Region
from kerndyno.execute.functions.calling import FunctionHost, theirs
from kerndyno.execute.messages import FunctionJob
from kerndyno.measuring.buffers import GuardedBuffer
from kerndyno.measuring.guarded import GuardedBuffers


class Launcher(FunctionHost):
    """A binary's code is a pickled `Launch`."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._kernels: dict[object, Any] = {}
        self._scratch = backend.allocate(0)

    def bind(self, binary: Binary, job: FunctionJob | None, guarded: GuardedBuffers) -> Invoke:
        launch: Launch = pickle.loads(binary.code)
        with theirs():
            steps = [self._launching(launch, guarded.buffers)]
            if launch.hook:
                hook, values = pickle.loads(launch.hook)
                steps.insert(0, partial(hook, replaced(values, View, partial(self._tensor, guarded.buffers))))

        def call() -> None:
            with theirs():
                for step in steps:
                    step()

        return Invoke(call)

    def forget(self) -> None:
        self._kernels.clear()
        self._scratch = self._backend.allocate(0)

    def _launching(self, launch: Launch, buffers: Mapping[str, GuardedBuffer]) -> Callable[[], object]:
        kernel = launch.kernel
        if (key := kernel if isinstance(kernel, bytes) else kernel.hash) not in self._kernels:
            loaded = pickle.loads(kernel) if isinstance(kernel, bytes) else self._load(kernel, [*launch.arguments])
            self._kernels[key] = loaded
        arguments = replaced(
            launch.arguments, View, partial(self._pointer if isinstance(kernel, Compiled) else self._tensor, buffers)
        )
        if isinstance(kernel, Compiled) and _takes_no_constants():
            arguments = {name: value for name, value in arguments.items() if name in kernel.signature}
        return partial(self._kernels[key][launch.grid], *arguments.values())

    def _load(self, compiled: Compiled, names: list[str]) -> Any:
        triton = _triton_on(self._backend.info.index, self._backend.info.arch)
        if hasattr(triton, "set_allocator"):
            triton.set_allocator(self._allocate)
        function = SimpleNamespace(arg_names=names, constexprs=(), launch_metadata=None)
        source = SimpleNamespace(fn=function, signature=compiled.signature, constants=dict.fromkeys(compiled.constants))
        return triton.compiler.CompiledKernel(source, compiled.files, compiled.hash)

    def _allocate(self, nbytes: int, alignment: int, stream: object) -> "_Pointer":
        """For the descriptors that a kernel makes."""
        if nbytes > self._scratch.nbytes:
            self._scratch = self._backend.allocate(nbytes)
        return _Pointer(self._backend, self._scratch)

    def _pointer(self, buffers: Mapping[str, GuardedBuffer], view: View) -> "_Pointer":
        return _Pointer(self._backend, buffers[view.buffer].data.part(view.offset, 0))

    def _tensor(self, buffers: Mapping[str, GuardedBuffer], view: View) -> Any:
        torch, data = import_module("torch"), buffers[view.buffer].data
        dtype = getattr(torch, view.dtype)
        place = "cpu" if self._backend.info.is_host else f"cuda:{self._backend.info.index}"
        if not (nbytes := (data.nbytes - view.offset) // dtype.itemsize * dtype.itemsize):
            return torch.empty(view.shape, dtype=dtype, device=place)
        raw = torch.as_tensor(self._backend.share(data.part(view.offset, nbytes)), device=place)
        return raw.view(dtype).as_strided(view.shape, view.strides)


class _Pointer:
    """All that Triton's launchers ask of a tensor."""

    def __init__(self, backend: Backend, region: Region) -> None:
        self._address = address_of(backend, region)

    def data_ptr(self) -> int:
        return self._address


def address_of(backend: Backend, region: Region) -> int:
    shared = backend.share(region)
    return int((shared.__array_interface__ if backend.info.is_host else shared.__cuda_array_interface__)["data"][0])


@cache
def _triton_on(index: int, arch: str) -> Any:
    """With a driver that does not ask PyTorch for the device and the stream."""
    triton, nvidia = import_module("triton"), import_module("triton.backends.nvidia.driver")
    driver = nvidia.CudaDriver.__new__(nvidia.CudaDriver)
    driver.utils, driver.launcher_cls = nvidia.CudaUtils(), nvidia.CudaLauncher
    driver.get_current_device, driver.get_current_stream = lambda: index, lambda _: 0
    driver.get_device_capability = lambda _: divmod(int(arch.strip("sm_a")), 10)
    triton.runtime.driver.set_active(driver)
    return triton


def _takes_no_constants() -> bool:
    return bool(import_module("triton").__version__.startswith("3.2."))
