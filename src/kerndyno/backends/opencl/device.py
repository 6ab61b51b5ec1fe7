"""An OpenCL device as a back end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyopencl as cl

from kerndyno.backends.intervals import Interval
from kerndyno.backends.limits import require_threads_within, require_within_limits
from kerndyno.backends.opencl.compiler import OpenClCompiler
from kerndyno.backends.opencl.platforms import context, devices, errors
from kerndyno.backends.protocol import Binary, DeviceInfo, Dispatch, Region, Slot
from kerndyno.backends.queued.device import QueuedDevice
from kerndyno.backends.queued.support import is_own
from kerndyno.backends.signatures import mismatch, parameter_of, require_argument_fit
from kerndyno.spec.dtypes import Array
from kerndyno.spec.errors import InvalidLaunch
from kerndyno.spec.launch import Launch

# NVIDIA's driver gives this as the limit of every kernel, runs larger blocks, and refuses those that do not fit.
_NVIDIA_ANSWER = 256


@dataclass(frozen=True)
class BuiltProgram:
    program: Any
    calls: list[dict[str, Any]]


@dataclass(frozen=True)
class OpenClLaunch:
    """A kernel with its arguments set. It does not keep them alive itself."""

    kernel: Any
    launch: Launch
    args: list[Any]


class OpenClDevice(QueuedDevice):
    """Each stream of a run has a queue of its own."""

    timer = "events"
    sees_gaps = True

    def __init__(self, info: DeviceInfo) -> None:
        self._device, self._context = devices()[info.index], context(info.index)
        self._queues: list[Any] = []
        self._main = self._queue(0)
        super().__init__(info, OpenClCompiler(info), Path(__file__).with_name("support.cl"))

    @errors()
    def new_buffer(self, nbytes: int) -> Any:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)

    @errors()
    def write(self, region: Region, data: Array) -> None:
        if region.nbytes:
            cl.enqueue_copy(self._main, region.memory, data, dst_offset=region.offset)
            self._main.finish()

    @errors()
    def read(self, region: Region) -> Array:
        data = np.empty(region.nbytes, np.uint8)
        if region.nbytes:
            cl.enqueue_copy(self._main, data, region.memory, src_offset=region.offset)
        return data

    @errors()
    def build(self, binary: Binary) -> BuiltProgram:
        program = cl._Program(self._context, [self._device], [binary.code])
        program._build(options=b"")
        return BuiltProgram(program, binary.calls)

    @errors()
    def inspect(self, dispatch: Dispatch) -> dict[str, float]:
        _require_fit(dispatch)
        launch, kernel = dispatch.launch, cl.Kernel(dispatch.module.program, dispatch.call.entry)

        def get(name: str) -> Any:
            return kernel.get_work_group_info(getattr(cl.kernel_work_group_info, name), self._device)

        given = zip(dispatch.call.slots or (), dispatch.args, strict=True)
        local_bytes = sum(int(cast(np.uint64, arg)) for slot, arg in given if slot.role == "local")
        shared_bytes = get("LOCAL_MEM_SIZE") + launch.shared_bytes + local_bytes
        most, required = get("WORK_GROUP_SIZE"), get("COMPILE_WORK_GROUP_SIZE")
        require_within_limits(launch, shared_bytes, self.info)
        if most != _NVIDIA_ANSWER or "NVIDIA" not in self._device.platform.name:
            require_threads_within(launch, most, "the driver, from its use of registers")
        if any(required) and tuple(required) != launch.block:
            raise InvalidLaunch(f"The block {launch.block} differs from the reqd_work_group_size{tuple(required)}.")
        self.prepare(dispatch)
        return {"shared_bytes": shared_bytes, "local_bytes": get("PRIVATE_MEM_SIZE")}

    @errors()
    def prepare(self, dispatch: Dispatch) -> OpenClLaunch:
        kernel = cl.Kernel(dispatch.module.program, dispatch.call.entry)
        own, given = is_own(dispatch.launch), zip(dispatch.call.slots or (), dispatch.args, strict=True)
        args = [value for slot, arg in given for value in _as_arguments(slot, arg, own)]
        args += [cl.LocalMemory(dispatch.launch.shared_bytes)] if dispatch.launch.shared_bytes else []
        for index, arg in enumerate(args):
            try:
                kernel.set_arg(index, arg)
            except cl.LogicError:
                raise mismatch(dispatch.call, f"its parameter {index + 1} has another size or kind") from None
        return OpenClLaunch(kernel, dispatch.launch, args)

    @errors()
    def submit(self, before: Sequence[Any], timed: Sequence[Any], count: int, stamped: bool) -> list[list[Interval]]:
        runs = []
        for _ in range(count):
            for prepared in before:
                _enqueue(self._main, prepared)
            runs.append(self._enqueue_gated(timed) if stamped and len(timed) > 1 else self._enqueue_run(timed))
        self._main.finish()
        for run in filter(None, runs):
            cl.wait_for_events(run)  # a launch's failure may show only in its event
        return [[(event.profile.start, event.profile.end) for event in run] for run in runs] if stamped else []

    def _enqueue_gated(self, launches: Sequence[OpenClLaunch]) -> list[Any]:
        """The run starts only when all of it is queued, so the host's pace stays out of its time."""
        gate = cl.UserEvent(self._context)
        try:
            cl.enqueue_barrier(self._main, wait_for=[gate])
            return self._enqueue_run(launches)
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)

    def _enqueue_run(self, launches: Sequence[OpenClLaunch]) -> list[Any]:
        events = [_enqueue(self._main, step) for step in launches if is_own(step.launch)]
        steps = [step for step in launches if not is_own(step.launch)]
        labels = list(dict.fromkeys(step.launch.stream for step in steps))
        sides = [self._queue(number) for number in range(1, len(labels))]
        for side in sides:
            _order(self._main, side)
        events += [_enqueue(self._queue(labels.index(step.launch.stream)), step) for step in steps]
        for side in sides:
            _order(side, self._main)
        return events

    def _queue(self, number: int) -> Any:
        while len(self._queues) <= number:
            profiled = cl.command_queue_properties.PROFILING_ENABLE
            self._queues.append(cl.CommandQueue(self._context, self._device, profiled))
        return self._queues[number]


def _require_fit(dispatch: Dispatch) -> None:
    call, noted = dispatch.call, dispatch.module.calls[dispatch.index]["parameters"]
    slots, spaces = call.slots or (), [space for space, _ in noted]
    if dispatch.launch.shared_bytes:
        if spaces[-1:] != ["local"]:
            raise mismatch(call, "a launch's shared_bytes and a last parameter that is a local pointer go together")
        spaces.pop()
    for position, space in enumerate(spaces):
        is_local = position < len(slots) and slots[position].role == "local"
        if space == "local" and not is_local:
            raise mismatch(call, f"its parameter {position + 1} is a local pointer, which takes a kd.Local(bytes)")
        if space != "local" and is_local:
            raise mismatch(call, f"its parameter {position + 1} is no local pointer, and was given a kd.Local")
    if len(slots) != len(spaces):
        raise mismatch(call, f"it takes {len(spaces)} arguments and was given {len(slots)}")
    for position, (slot, (space, kind)) in enumerate(zip(slots, noted, strict=False)):
        if space != "local":
            # The size of a struct or a vector is not told, so that is left to the driver.
            require_argument_fit(call, position, parameter_of(bool(space), kind, slot.dtype.itemsize))


def _as_arguments(slot: Slot, arg: Region | np.generic, with_offset: bool) -> list[Any]:
    if slot.role == "null":
        return [None]
    if slot.role == "local":  # drivers refuse a size of 0, which suits a config that leaves the memory unused
        return [cl.LocalMemory(max(1, int(cast(np.uint64, arg))))]
    if not isinstance(arg, Region):
        return [np.array(arg).tobytes()]
    if with_offset:
        return [arg.memory, np.uint64(arg.offset)]
    return [arg.memory.get_sub_region(arg.offset, max(arg.nbytes, 1)) if arg.offset else arg.memory]


def _enqueue(queue: Any, prepared: OpenClLaunch) -> Any:
    launch = prepared.launch
    threads = [blocks * size for blocks, size in zip(launch.grid, launch.block, strict=True)]
    try:
        return cl.enqueue_nd_range_kernel(queue, prepared.kernel, threads, launch.block)
    except cl.Error as error:
        if error.code == cl.status_code.OUT_OF_RESOURCES and math.prod(launch.block) > _NVIDIA_ANSWER:
            queue.finish()  # the same code tells of an earlier fault, which would show here again
            raise InvalidLaunch(
                f"{math.prod(launch.block)} threads per block are past this kernel's limit: the driver refused them."
            ) from None
        raise


def _order(first: Any, then: Any) -> None:
    marker = cl.enqueue_marker(first)
    first.flush()  # another queue may wait only for what has been flushed
    cl.enqueue_barrier(then, wait_for=[marker])
