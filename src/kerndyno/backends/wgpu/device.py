"""A wgpu adapter as a back end."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from wgpu.backends.wgpu_native._api import ffi, libf

from kerndyno.backends.intervals import Interval
from kerndyno.backends.protocol import Binary, DeviceInfo, Dispatch, Region
from kerndyno.backends.queued.device import QueuedDevice
from kerndyno.backends.queued.sampler import MOST_RUNS
from kerndyno.backends.wgpu.adapters import FEATURES, adapters, refused_as
from kerndyno.backends.wgpu.compiler import WgslCompiler
from kerndyno.backends.wgpu.shaders import Shader
from kerndyno.spec.dtypes import Array
from kerndyno.spec.errors import DeviceFault, InvalidLaunch, OutOfMemory
from kerndyno.spec.launch import Triple

# Transfers pass through staging memory, which is kept this small.
_TRANSFER_BYTES = 2**26

WgpuLaunch = tuple[Any, list[Any], Triple]


class WgpuDevice(QueuedDevice):
    """It has one queue, so steps run in the order of their list, whatever their streams."""

    timer = "timestamps"

    def __init__(self, info: DeviceInfo) -> None:
        adapter = adapters()[info.index]
        features = [feature for feature in FEATURES if feature in adapter.features]
        self._device = adapter.request_device_sync(required_features=features, required_limits=adapter.limits)
        if "timestamps" in info.features:
            self._queries = self._device.create_query_set(type="timestamp", count=2 * MOST_RUNS)
            self._stamps = self._device.create_buffer(size=16 * MOST_RUNS, usage="QUERY_RESOLVE|COPY_SRC")
            # Timestamps are ticks, and wgpu-py has no call for their length.
            self._tick_ns = float(libf.wgpuQueueGetTimestampPeriod(self._device.queue._internal))
        else:
            self.distrust = "this adapter has no timestamp queries"
        super().__init__(info, WgslCompiler(info), Path(__file__).with_name("support.wgsl"))

    def new_buffer(self, nbytes: int) -> Any:
        with refused_as(OutOfMemory):
            return self._device.create_buffer(size=nbytes, usage="STORAGE|UNIFORM|COPY_SRC|COPY_DST")

    def write(self, region: Region, data: Array) -> None:
        for done in range(0, region.nbytes, _TRANSFER_BYTES):
            piece = data[done : done + _TRANSFER_BYTES]
            start = region.offset + done
            # Transfers are of whole words, so the neighbouring bytes go along.
            head = self.read(Region(region.memory, start - start % 4, start % 4))
            tail = self.read(Region(region.memory, start + piece.size, -(start + piece.size) % 4))
            words = np.concatenate([head, piece, tail]) if head.size or tail.size else piece
            with refused_as(DeviceFault):
                self._device.queue.write_buffer(region.memory, start - head.size, words)
                self._finish(self._device.create_command_encoder())

    def read(self, region: Region) -> Array:
        data = np.empty(region.nbytes, np.uint8)
        for done in range(0, region.nbytes, _TRANSFER_BYTES):
            piece, start = data[done : done + _TRANSFER_BYTES], region.offset + done
            skipped = start % 4
            with refused_as(DeviceFault):
                words = self._device.queue.read_buffer(region.memory, start - skipped, (skipped + piece.size + 3) & ~3)
            piece[:] = np.frombuffer(words, np.uint8, piece.size, skipped)
        return data

    def build(self, binary: Binary) -> Shader:
        return Shader(self._device, binary)

    def inspect(self, dispatch: Dispatch) -> dict[str, float]:
        shader: Shader = dispatch.module
        return shader.inspect(dispatch, self.info)

    def prepare(self, dispatch: Dispatch) -> WgpuLaunch:
        shader: Shader = dispatch.module
        return shader.pipeline(dispatch.call.entry).handle, shader.bind(dispatch), dispatch.launch.grid

    def submit(self, before: Sequence[Any], timed: Sequence[Any], count: int, stamped: bool) -> list[list[Interval]]:
        with refused_as(InvalidLaunch):
            encoder = self._device.create_command_encoder()
            for run in range(count):
                marks = {"beginning_of_pass_write_index": 2 * run, "end_of_pass_write_index": 2 * run + 1}
                _encode(encoder, before, None)
                _encode(encoder, timed, {"query_set": self._queries, **marks} if stamped else None)
            if stamped:
                encoder.resolve_query_set(self._queries, 0, 2 * count, self._stamps, 0)
            self._finish(encoder)
        if not stamped:
            return []
        ticks = self.read(Region(self._stamps, 0, 16 * count)).view(np.uint64).reshape(-1, 2).tolist()
        # The start stays whole: a float would lose the low bits of a clock that has run for long.
        return [[(start, start + round((end - start) * self._tick_ns))] for start, end in ticks]

    def _finish(self, encoder: Any) -> None:
        self._device.queue.submit([encoder.finish()])
        libf.wgpuDevicePoll(self._device._internal, True, ffi.NULL)


def _encode(encoder: Any, launches: Sequence[WgpuLaunch], marks: dict[str, Any] | None) -> None:
    if launches:
        compute = encoder.begin_compute_pass(timestamp_writes=marks)
        for pipeline, groups, grid in launches:
            compute.set_pipeline(pipeline)
            for number, group in enumerate(groups):
                compute.set_bind_group(number, group)
            compute.dispatch_workgroups(*grid)
        compute.end()
