"""`kd.device`: compile, launch and time kernels in this process, with no problem file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kerndyno import backends
from kerndyno.backends import locks
from kerndyno.backends.cache import compile_cached
from kerndyno.backends.includes import make_unit
from kerndyno.backends.limits import require_resident_together
from kerndyno.backends.protocol import Backend, Call, Compiler, DeviceInfo, Dispatch, Fill, Region, Run, Slot, Variant
from kerndyno.backends.signatures import write_symbol
from kerndyno.measuring.energy import Energy, measure_energy
from kerndyno.measuring.timer import Timer
from kerndyno.measuring.timing import Measurement, Timing, for_device, require_positive
from kerndyno.spec import dtypes, frameworks
from kerndyno.spec.arguments import Return, Shape, as_scalar, as_shape
from kerndyno.spec.dtypes import Array, DType
from kerndyno.spec.errors import Error, Unsupported
from kerndyno.spec.kernel import Command, StrPath, calling_folder, listed
from kerndyno.spec.launch import Launch, Triple, default_launch
from kerndyno.spec.passing import Local
from kerndyno.spec.source import C_LANGUAGES, LANGUAGES, language_of, read_source
from kerndyno.spec.tooling import as_command, as_options


@dataclass(frozen=True)
class Launched:
    """What one launch did: its `name`, `elapsed_s`, `grid`, `block`, `timer`, `resources` and what it `returned`."""

    name: str
    elapsed_s: float
    grid: Triple
    block: Triple
    timer: str
    resources: dict[str, float]
    returned: np.generic | None = None


class Buffer:
    """An array in a device's memory, freed when it is dropped. `Device.buffer` and `Device.zeros` give one."""

    def __init__(self, owner: "Device", shape: tuple[int, ...], dtype: DType) -> None:
        self.device, self.shape, self.dtype = owner, shape, dtype
        self.nbytes = dtypes.stored_bytes(shape, dtype)
        self._region = owner._open().allocate(self.nbytes)

    def read(self) -> Array:
        """A copy of its values, as a NumPy array."""
        return dtypes.from_bytes(self.device._open().read(self._region).copy(), self.shape, self.dtype)

    def read_bytes(self) -> bytes:
        """As the device holds them: 4-bit values are two to a byte."""
        return self.device._open().read(self._region).tobytes()

    def __repr__(self) -> str:
        return f"Buffer({self.shape}, {str(self.dtype)!r}, on {self.device.id})"


class Program:
    """A compiled entry. `Device.compile` gives one."""

    def __init__(self, owner: "Device", compiler: Compiler, variant: Variant) -> None:
        self.device, self.name = owner, variant.calls[0].entry
        self._compiler, self._variant = compiler, variant
        self._by_code: dict[bytes, Any] = {}
        self._by_call: dict[Call, Any] = {}
        self._module(variant.calls[0])

    def set_symbol(self, name: str, value: ArrayLike) -> None:
        """Copy `value`, an array or a NumPy scalar, to the `__constant__` variable called `name`."""
        data = dtypes.to_bytes(_as_array(value if np.ndim(value) else as_scalar(value, f"The value for {name}")))
        write_symbol(self.device._open(), self._module(self._variant.calls[0]), name, data)

    def _module(self, call: Call) -> Any:
        """On the CPU, each list of argument types needs its own glue; on a GPU they share one binary."""
        if call not in self._by_call:
            binary = compile_cached(self._compiler, Variant(self._variant.unit, self._variant.constants, (call,)))
            if binary.code not in self._by_code:
                self._by_code[binary.code] = self.device._open().load(binary)
            self._by_call[call] = self._by_code[binary.code]
        return self._by_call[call]

    def __repr__(self) -> str:
        return f"Program({self.name!r}, on {self.device.id})"


class Device:
    """A device, opened when it is first used. `device` gives one. A kernel that crashes here ends this process.

    Attributes:
        id, model, driver, arch, is_software: What it is. A software device runs a GPU's API on the host's cores.
        languages, features, limits, memory_bytes, cache_bytes: What it can run.
        caveats: What to know before you trust it.
    """

    def __init__(self, info: DeviceInfo) -> None:
        self.id, self.model, self.driver, self.arch = info.id, info.model, info.driver, info.arch
        self.memory_bytes, self.cache_bytes = info.memory_bytes, info.cache_bytes
        self.languages, self.limits, self.features = info.languages, info.limits, info.features
        self.is_software, self.caveats = info.is_software, info.caveats
        self._info = info
        self._backend: Backend | None = None
        self._compiler: Compiler | None = None

    def compile(
        self,
        source: StrPath,
        entry: str | None = None,
        *,
        constants: Mapping[str, Any] | None = None,
        language: str | None = None,
        include_dirs: Sequence[StrPath] = (),
        options: Sequence[str] = (),
        compiler: Command | None = None,
    ) -> Program:
        """Compile a kernel, or raise `CompileError` or `Unsupported`.

        Args:
            source: Source text, or a path.
            entry, constants, language, include_dirs, options, compiler: As for a `Kernel`.
        """
        is_path = isinstance(source, os.PathLike) or ("\n" not in source and Path(source).suffix in LANGUAGES)
        path = Path(source).absolute() if is_path else None
        language = language_of(path, language if path else language or self.languages[0])
        if language not in self.languages:
            raise Unsupported(f"{self.id} runs {' and '.join(self.languages)}, not {language}. Choose another device.")
        if not (entry := entry or (path.stem if path else None)):
            raise Error("Source text needs entry=, the name of the function to run.")
        if compiler is not None and language not in C_LANGUAGES:
            raise Error(f"`compiler` is for C and C++, and this source is {language}. Leave it out.")
        values = {name: dtypes.as_constant(value) for name, value in (constants or {}).items()}
        unit = make_unit(
            path.name if path else "source",
            read_source(path) if path else str(source).removeprefix("\ufeff"),
            language,
            path.parent if path else calling_folder(),
            [Path(folder).absolute() for folder in listed(include_dirs, "`include_dirs`")],
            as_options(options, "`options`"),
            [value for value in values.values() if isinstance(value, str)],
            as_command(compiler or (), "`compiler`"),
        )
        variant = Variant(unit, values, (Call(entry),))
        # Making one for CUDA takes milliseconds. One for C follows $CC, and remembers what it has built.
        if not self._compiler or language in C_LANGUAGES:
            self._compiler = backends.api(self._info.backend).make_compiler(self._info)
        return Program(self, self._compiler, variant)

    def buffer(self, data: ArrayLike | bytes | bytearray | memoryview, dtype: DTypeLike | None = None) -> Buffer:
        """A copy of `data`: an array, which is converted to `dtype`, or bytes, which are values of `dtype`."""
        if isinstance(data, bytes | bytearray | memoryview):
            raw, kind = np.frombuffer(data, np.uint8), dtypes.resolve("uint8" if dtype is None else dtype)
            if raw.size % kind.itemsize:
                raise Error(f"{raw.size} bytes are not a whole number of {kind} values. Check the data and dtype.")
            buffer = Buffer(self, (raw.size * 2 if dtypes.is_packed(kind) else raw.size // kind.itemsize,), kind)
        else:
            array = _as_array(data, dtype)
            raw, buffer = dtypes.to_bytes(array), Buffer(self, array.shape, array.dtype)
        self._open().write(buffer._region, raw)
        return buffer

    def zeros(self, shape: Shape, dtype: DTypeLike = "float32") -> Buffer:
        """A buffer of zeros with this `shape` and `dtype`."""
        buffer = Buffer(self, as_shape(shape), dtypes.resolve(dtype))
        self._open().apply([Fill(buffer._region, 0)])
        return buffer

    def launch(self, program: Program, args: Sequence[Any] = (), launch: Launch | None = None) -> Launched:
        """Run `program` once on the grid `launch`, and wait.

        `args` holds buffers, NumPy scalars and `Local`s, in order. With a `Return`, the result has what it `returned`.
        """
        dispatch, resources = self._dispatch(program, args, launch)
        with self._open().sampler(Run((), (dispatch,), once=True)) as sampler:
            batch = sampler.take(1)
        grid, block = dispatch.launch.grid, dispatch.launch.block
        returned: Any = None
        for slot, arg in zip(dispatch.call.slots or (), dispatch.args, strict=True):
            if slot.role == "returned" and isinstance(arg, Region):
                returned = dtypes.from_bytes(self._open().read(arg).copy(), (), slot.dtype)[()]
        return Launched(program.name, batch.spans_s[0], grid, block, batch.timer, resources, returned)

    def run(self, steps: Sequence[tuple[Program, Sequence[Any], Launch | None]], times: int = 1) -> None:
        """Make the `steps`, each a (program, args, launch), `times` over, with no timer and one wait at the end."""
        if not all(isinstance(step, list | tuple) and len(step) == 3 for step in steps):
            raise Error("Each step of a run is a tuple: (program, args, launch).")
        if not isinstance(times, int | np.integer) or times < 0:
            raise Error(f"times={times!r} must be an integer, 0 or more.")
        bound = [self._dispatch(*step) for step in steps]
        require_resident_together([dispatch.launch for dispatch, _ in bound], [resources for _, resources in bound])
        with self._open().sampler(Run((), tuple(dispatch for dispatch, _ in bound))) as sampler:
            sampler.repeat(int(times) if bound else 0)

    def time(
        self, program: Program, args: Sequence[Any] = (), launch: Launch | None = None, timing: Timing | None = None
    ) -> Measurement:
        """Time `program` with `args` and `launch` as `timing` says. Nothing is restored between runs, or checked."""
        dispatch, _ = self._dispatch(program, args, launch)
        timing = for_device(timing, self._info)
        with locks.turn_on(self._info):
            return self._timer.with_floor(self._timer.time(Run((), (dispatch,), timing.cache == "cold"), timing))

    def energy(
        self, program: Program, args: Sequence[Any] = (), launch: Launch | None = None, span_s: float = 1.0
    ) -> Energy:
        """Run `program` with `args` and `launch` over and over, and read the device's energy counter over `span_s`.

        The result has the `energy_j` of one run and the mean `power_w`. On an NVIDIA card, its `sensors` hold
        `clock_mhz`, `memory_clock_mhz` and `temperature_c`.
        """
        require_positive("span_s", span_s)
        dispatch, _ = self._dispatch(program, args, launch)
        with locks.turn_on(self._info):
            return measure_energy(self._open(), Run((), (dispatch,)), span_s)

    def evict(self) -> None:
        """Push everything out of the device's caches."""
        self._open().evict()

    def _open(self) -> Backend:
        if self._backend is None:
            self._backend = backends.api(self._info.backend).open_device(self._info)
            self._timer = Timer(self._backend)
        return self._backend

    def _dispatch(
        self, program: Program, args: Sequence[Any], launch: Launch | None
    ) -> tuple[Dispatch, dict[str, float]]:
        if not (isinstance(program, Program) and isinstance(args, list | tuple) and isinstance(launch, Launch | None)):
            raise Error("Pass a compiled program, a list of its arguments and a kd.Launch, in that order.")
        if (launch := launch or default_launch(self.languages[0])) is None:
            raise Error(f"On {self.id} a launch needs its grid, such as kd.Launch.cover(n, block=256).")
        if foreign := [x for x in (program, *args) if isinstance(x, Buffer | Program) and x.device is not self]:
            raise Error(f"{foreign[0]} cannot be used on {self.id}. Make it on this device.")
        if sum(isinstance(arg, Return) for arg in args) > 1:
            raise Error(f"{program.name} has one return value. Give one kd.Return.")
        bound = [self._bind(arg, number) for number, arg in enumerate(args, 1)]
        call = Call(program.name, tuple(slot for slot, _ in bound), program._variant.unit.name)
        dispatch = Dispatch(program._module(call), 0, call, launch, tuple(value for _, value in bound))
        return dispatch, self._open().inspect(dispatch)

    def _bind(self, arg: object, number: int) -> tuple[Slot, Region | np.generic]:
        name = f"argument {number}"
        if isinstance(arg, Buffer):
            return Slot(name, arg.dtype, True), arg._region
        if isinstance(arg, Return) and self.languages[0] in C_LANGUAGES:
            return Slot(name, arg.dtype, True, "returned"), self._open().allocate(arg.nbytes)
        if isinstance(arg, Local) and self.languages[0] == "opencl":
            return Slot(name, np.dtype(np.uint8), False, "local"), np.uint64(arg._bytes_for({}))
        if isinstance(arg, Return | Local):
            raise Error(f"Argument {number} is a kd.{type(arg).__name__}, which no kernel on {self.id} takes.")
        value = as_scalar(arg, f"Argument {number}")
        return Slot(name, value.dtype, False), value

    def __repr__(self) -> str:
        return f"Device({self.id!r}, {self.model!r})"


def _as_array(data: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    array = frameworks.to_numpy(data)
    return array.astype(dtypes.resolve(array.dtype if dtype is None else dtype), copy=False)


@cache
def _device(name: str) -> Device:
    return Device(backends.find(name))


def device(name: str | None = None) -> Device:
    """The device with this `name`, such as "cpu", "cuda" or "cuda:1". By default, the best one."""
    return _device(backends.find(name).id)


class Devices(list[Device]):
    """`missing` says, for each back end with no device, why and what to install."""

    missing: dict[str, str]


def devices(names: Sequence[str] | None = None) -> Devices:
    """Every device that can be used, best first; or those in `names`, such as `["cuda:all"]`."""
    found, missing = (
        ([info for name in listed(names, "`names`") for info in backends.find_all(name)], {})
        if names
        else backends.survey()
    )
    result = Devices(_device(info.id) for info in found)
    result.missing = missing
    return result
