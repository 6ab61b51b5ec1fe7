"""From one call's arguments to a launch that can be repeated on others like them."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from kerndyno import backends
from kerndyno.backends.cache import compile_cached, variant_key
from kerndyno.backends.limits import require_resident_together
from kerndyno.backends.protocol import Backend, Compiler, Dispatch, Region, Variant
from kerndyno.execute import runner
from kerndyno.execute.executor import require_variables
from kerndyno.execute.planner import KernelPlanner
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec import dtypes, layouts
from kerndyno.spec.arguments import BufferArgument, In, InOut, Return, Scratch
from kerndyno.spec.errors import Error, Unsupported, suggest
from kerndyno.spec.frameworks import framework_of, is_dense
from kerndyno.spec.function import Function
from kerndyno.spec.kernel import Kernel, Tunable
from kerndyno.spec.layouts import Strides
from kerndyno.spec.problem import Problem
from kerndyno.spec.rules import bind_rules
from kerndyno.spec.values import Config, format_config
from kerndyno.tables.dispatch.arguments import LIBRARIES, ArrayLibrary, Call, CallArguments, as_scalar, library_of
from kerndyno.tables.dispatch.functions import bind_function
from kerndyno.tables.dispatch.signature import Signature
from kerndyno.tables.model import Section, closest
from kerndyno.tables.table import Table, contents_of

# Kernels are tuned and checked on aligned buffers, and may load this many bytes at once.
_ALIGNMENT = 16


class Binder:
    def __init__(self, problem: Problem, table: Table) -> None:
        self.problem, self.signature, self._table = problem, Signature(problem), table
        self._kernels = {kernel.name: kernel for kernel in problem.kernels}
        self._planners = {k.name: KernelPlanner(k) for k in problem.kernels if isinstance(k, Kernel)}
        self._compilers: dict[str, Compiler] = {}
        self._modules: dict[str, Any] = {}
        self._lock = threading.Lock()
        kernels = [planner.kernel for planner in self._planners.values()]
        named = [name for k in kernels for callback in k.callbacks for name in callback.names]
        # The scalars whose values can change the plan. Any other may differ from call to call at no cost.
        self.deciding = frozenset([*problem.axes, *named, *filter(self.signature.axis_in, self.signature.names)])
        self._deciding_scalars = self.deciding - self.signature.buffers

    def bind(self, names: Sequence[str], values: Sequence[Any]) -> tuple[Call, bool]:
        """The call, and whether it serves all others with the same key: not if an array's class is new."""
        cacheable = all(type(value) in LIBRARIES or not framework_of(value) for value in values)
        # An array's value is not in the key.
        cacheable &= not any(
            name in self._deciding_scalars and framework_of(v) for name, v in zip(names, values, strict=False)
        )
        with self._lock, ExitStack() as stack:
            arguments = self._arguments(names, values)
            if arguments.gpu >= 0:
                stack.enter_context(_beside_a_capture())
            section = self._section(arguments)
            kernel, config = self._choose(section, arguments)
            if isinstance(kernel, Function):
                strides = self._checked_strides(section, arguments)
                return bind_function(kernel, config, arguments, values, strides), cacheable
            for name in arguments.shapes:
                if not is_dense(values[arguments.positions[name]]):
                    raise Error(f"{name} is not contiguous, and {kernel.name} is row-major. Pass a contiguous copy.")
            return self._bind_kernel(self._planners[kernel.name], config, arguments), cacheable

    def _arguments(self, names: Sequence[str], values: Sequence[Any]) -> CallArguments:
        signature, title = self.signature, self.problem.name
        if len(set(names)) != len(values):
            raise Error(f"{title} takes each of these once: {', '.join(signature.names)}. It was given {len(values)}.")
        given = dict(zip(names, values, strict=True))
        for name in given:
            if name not in (known := (*signature.names, *self.problem.axes)):
                raise Error(f"{title} takes no {name!r}. {suggest(name, known)}")
        arrays: dict[str, Any] = {name: given.get(name) for name in signature.names if name in signature.buffers}
        library, gpu = _common_place(arrays)
        case = signature.case_of(given)
        signature.require_shapes(case, {name: tuple(array.shape) for name, array in arrays.items()})
        arguments = CallArguments(case, {}, {}, {name: at for at, name in enumerate(names)}, library, gpu)
        for name, model in signature.model(case).items():
            if isinstance(model, Scratch):
                raise Unsupported(f"The size of {name} is not known for this call. Move it to the kernel's scratch=.")
            if isinstance(model, BufferArgument):
                slot = arguments.slots[name] = _buffer(name, given[name], model, library)
                arguments.scope[name] = np.broadcast_to(np.zeros((), slot.dtype), slot.shape)
            else:
                axis = signature.axis_in(name)
                if name not in given and not axis:
                    raise Error(f"{title} needs its argument {name}. Pass {name}= too.")
                value = given[name] if name in given else case[axis or ""]
                arguments.slots[name] = arguments.scope[name] = as_scalar(name, value, model.dtype)
        arguments.scope |= {**case, "device": backends.find("cpu" if gpu < 0 else f"cuda:{gpu}")}
        return arguments

    def _section(self, arguments: CallArguments) -> Section:
        """The table's part for this model of device, or else for this id, or else for any of this back end."""
        info, title = arguments.scope["device"], self.problem.name
        sections = [section for section in contents_of(self._table).sections if section.problem == title]
        fitting = [section for section in sections if section.backend == info.backend]
        if not (section := closest(fitting, info.id, info.model)):
            known = ", ".join(section.device for section in sections)
            raise Error(f"These arrays are on {info.id}, and the table of {title} is for {known}. Make one there too.")
        return section

    def _checked_strides(self, section: Section, arguments: CallArguments) -> dict[str, Strides]:
        """A table that does not record where it was checked dates from when every function got row-major arrays."""
        if all(group.checked is None for group in section.groups):
            return {name: layouts.dense(shape) for name, shape in arguments.shapes.items()}
        return self.signature.strides(arguments.case, arguments.shapes)

    def _choose(self, section: Section, arguments: CallArguments) -> tuple[Tunable, Config]:
        title = self.problem.name
        choice = self._table.lookup(problem=title, device=section.device, **arguments.case)
        kernel = self._kernels.get(choice.kernel)
        if not kernel or kernel.params.keys() != choice.config.keys():
            raise Error(f"{title} no longer has {choice.kernel} with the table's parameters. Make the table again.")
        rules = bind_rules(kernel.where, kernel.params, arguments.case, kernel.derived, arguments.scope)
        is_listed = all(value in kernel.params[name] for name, value in choice.config.items())
        if not (is_listed and all(rule.allows(choice.config) for rule in rules)):
            raise Error(
                f"The table chooses {format_config(choice.config)}, which the `params` or `where` of {kernel.name} "
                "no longer allow. Make the table again."
            )
        return kernel, choice.config

    def _bind_kernel(self, planner: KernelPlanner, config: Config, arguments: CallArguments) -> Call:
        plan, library, gpu = planner.plan(arguments, config), arguments.library, arguments.gpu
        if plan.job.symbols:
            raise Unsupported(f"A dispatcher cannot set the symbols of {planner.kernel.name}. Pass them as arguments.")
        require_variables(plan.job)
        backend = runner.device(arguments.scope["device"].id)._open()
        module, nowhere = self._module(backend, plan.variant), Region(None, 0, 0)
        steps = [
            Dispatch(module, s.index, s.call, s.launch, tuple(nowhere if isinstance(a, str) else a for a in s.args))
            for s in plan.job.steps
        ]
        require_resident_together([step.launch for step in steps], [backend.inspect(step) for step in steps])
        launcher = backend.launcher(steps)
        # Scratch comes behind the call's own values.
        scratch = [(max(one.nbytes, 1), gpu, one.zero) for one in plan.job.scratch]
        places = arguments.positions | {
            one.name: len(arguments.positions) + i for i, one in enumerate(plan.job.scratch)
        }
        slots = [
            pair
            for step, cells in zip(steps, launcher.cells, strict=True)
            for pair in zip(step.call.slots or (), cells, strict=True)
        ]
        pointers = [(cell, places[slot.name], slot.name) for slot, cell in slots if slot.is_buffer]
        varying = arguments.positions.keys() - self.deciding
        scalars = [
            (cell, places[slot.name], slot.name) for slot, cell in slots if not slot.is_buffer and slot.name in varying
        ]
        address_of, allocate, stream_of = library.address, library.allocate, library.stream

        def call(values: Sequence[Any]) -> None:
            if scratch:
                values = [*values, *(allocate(*one) for one in scratch)]
            for cell, place, name in pointers:
                cell[()] = address = address_of(values[place])
                if address % _ALIGNMENT:
                    raise Error(f"{name} does not start at a multiple of {_ALIGNMENT} bytes. Pass a copy, not a slice.")
            for cell, place, name in scalars:
                value = values[place]
                cell[()] = (
                    value if type(value) is float and cell.dtype.kind == "f" else as_scalar(name, value, cell.dtype)
                )
            launcher(stream_of(gpu))

        return call

    def _module(self, backend: Backend, variant: Variant) -> Any:
        info = backend.info
        compiler = self._compilers.get(info.id) or backends.api(info.backend).make_compiler(info)
        self._compilers[info.id], key = compiler, f"{info.id} {variant_key(compiler, variant)}"
        if key not in self._modules:
            self._modules[key] = backend.load(compile_cached(compiler, variant))
        return self._modules[key]


@contextmanager
def _beside_a_capture() -> Iterator[None]:
    """Opening a GPU allocates memory, which would end the capture of a CUDA graph unless this thread says otherwise."""
    from cuda.bindings import driver as cu

    _, usual = cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        cu.cuThreadExchangeStreamCaptureMode(usual)


def _common_place(arrays: Mapping[str, Any]) -> tuple[ArrayLibrary, int]:
    places = {}
    for name, array in arrays.items():
        if not (library := library_of(array)):
            what = "missing" if array is None else f"a {type(array).__name__}"
            raise Error(f"The argument {name} is {what}. Pass a NumPy, PyTorch or CuPy array.")
        places[name] = library, library.describe(array)[1]
    if len({(library.name, gpu) for library, gpu in places.values()}) != 1:
        told = ", ".join(
            f"{name} is {lib.name}'s on {'cpu' if gpu < 0 else f'cuda:{gpu}'}" for name, (lib, gpu) in places.items()
        )
        raise Error(f"The arrays must be of one library and on one device: {told or 'there are none'}.")
    return next(iter(places.values()))


def _buffer(name: str, array: Any, model: BufferArgument, library: ArrayLibrary) -> BufferPlan:
    shape, _, usable, dtype, *_ = library.describe(array)
    if not usable:
        raise Error(f"{name} is not contiguous or strided memory of its values on the CPU or CUDA. Pass a copy.")
    if dtypes.resolve(dtype) != model.dtype or dtypes.is_packed(model.dtype):
        raise Error(f"{name} is {dtype}, and the kernel takes {model.dtype} as the device stores it. Convert it.")
    if not isinstance(model, In) and isinstance(array, np.ndarray) and not array.flags.writeable:
        raise Error(f"{name} is an output, and this array is read-only. Pass a copy.")
    if not isinstance(model, In) and layouts.may_repeat(shape, layouts.strides_of(array)):
        raise Error(f"{name} is an output, and elements of this array share their memory. Pass a copy.")
    role: Any = "in" if isinstance(model, In) else "inout" if isinstance(model, InOut) else "out"
    return BufferPlan(name, role, tuple(shape), model.dtype, is_returned=isinstance(model, Return))
