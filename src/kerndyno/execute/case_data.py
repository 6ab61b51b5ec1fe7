"""One case's inputs and expected outputs, made by the problem's callbacks and shared with the worker."""

import copy
import mmap
import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from kerndyno.backends import host
from kerndyno.backends.protocol import DeviceInfo
from kerndyno.execute.messages import Judge, LoadCase, Question, Widen, scalar_bytes
from kerndyno.execute.reference import Reference
from kerndyno.execute.shared_outputs import unnamed_file
from kerndyno.execute.withheld import WithheldOutputs
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.measuring.margins import Margins, Output, start_of
from kerndyno.measuring.observers.error import relative_error
from kerndyno.spec import dtypes, frameworks
from kerndyno.spec.arguments import Argument, BufferArgument, In, InOut, Out, Return, Scratch, as_argument
from kerndyno.spec.dtypes import Array
from kerndyno.spec.errors import Error, OutOfMemory
from kerndyno.spec.function import Function
from kerndyno.spec.passing import Local, Struct
from kerndyno.spec.problem import RESERVED, Problem
from kerndyno.spec.torch_callbacks import TorchCallback
from kerndyno.spec.values import Case, format_case
from kerndyno.storage.fingerprint import fingerprint

# Larger outputs take so long to fetch from a GPU after each checked run that they would slow a search down.
_MOST_FETCHED_BYTES = 4 * 2**20


class CaseFacts:
    """What a search knows of a case, wherever its arrays are.

    `scope` holds what callbacks can name, with the arguments first and in order. `slots` holds each argument's scalar
    value or buffer; local memory has neither.
    """

    problem: Problem
    case: Case
    seed: int
    label: str
    scope: dict[str, Any]
    slots: dict[str, BufferPlan | np.generic]
    layout: LoadCase
    footprint_bytes: int
    bytes: float | None
    flops: float | None
    items: float | None
    digest: str
    inputs_digest: str
    check_error: Error | None = None
    made_in_s = 0.0

    @property
    def checked(self) -> bool:
        return bool(self.problem.reference or self.problem.check)

    def for_device(self, device: DeviceInfo) -> "CaseFacts | None":
        """The same data for another device. None if it must be made anew."""
        return None


class CaseData(CaseFacts):
    """With the arrays, in a file that the workers of this machine map.

    A function could find expected outputs in its process, so they are `withheld` from the file and compared here.
    `always_withheld` asks for that whatever it costs.
    """

    def __init__(
        self, problem: Problem, case: Case, device: DeviceInfo, seed: int, always_withheld: bool = False
    ) -> None:
        self.problem, self.case, self.seed = problem, case, seed
        self.label = f"{problem.name} {format_case(case)}".strip()
        self._original: CaseData | None = None
        base = {**case, "rng": np.random.default_rng(seed), "device": device}
        in_order = self._arguments(base)
        arguments = {name: argument for name, argument in in_order.items() if not isinstance(argument, Local)}
        buffers = [a for a in arguments.values() if isinstance(a, BufferArgument)]
        self._copied_bytes = sum(b.nbytes for b in buffers if isinstance(b, In | InOut))
        self._copied_bytes += sum(b.nbytes for b in buffers if isinstance(b, Out | InOut) and problem.reference)
        self.footprint_bytes = sum(buffer.nbytes for buffer in buffers)
        self._require_room(device)
        given = {name: _as_value(argument) for name, argument in in_order.items()}
        self._reference = problem.reference and Reference(problem, case, arguments, base["rng"])
        self._tolerances = {name: (a.rtol, a.atol) for name, a in arguments.items() if isinstance(a, Out | InOut)}
        outputs = self._outputs(arguments, {**given, **base})
        plans = [_plan(name, a, outputs.get(name)) for name, a in arguments.items() if isinstance(a, BufferArgument)]
        scalars = {name: value for name, value in arguments.items() if isinstance(value, np.generic)}
        self._output_bytes = sum(b.nbytes for b in buffers if isinstance(b, Out | InOut))
        self.withheld = self.checked and (always_withheld or self._withholds_on(device))
        self._passed: set[bytes] = set()  # the digests of withheld outputs
        self._share(plans, scalars)
        by_name = {plan.name: plan for plan in self.layout.buffers}
        self.slots = {name: (by_name | scalars)[name] for name in arguments}
        # From here on the shared copy stands in for the user's arrays, which can then be freed.
        for plan in self.plans:
            if plan.initial is not None:
                given[plan.name] = dtypes.from_bytes(plan.initial, plan.shape, plan.dtype)
        self.scope = {**given, **base}
        counts = problem.bytes, problem.flops, problem.items
        self.bytes, self.flops, self.items = (one.amount(self.scope, tuple(case)) for one in counts)
        if problem.check:
            problem.check.require({*self.scope, "initial"})

    def for_device(self, device: DeviceInfo) -> "CaseData | None":
        """None if the callbacks that made it can tell devices apart."""
        problem = self.problem
        makers = problem.args, problem.reference, problem.bytes, problem.flops, problem.items
        if any(maker and "device" in maker.names for maker in makers):
            return None
        if self.withheld != (self.checked and self._withholds_on(device)):
            return None
        self._require_room(device)
        other = copy.copy(self)
        other.scope, other.check_error = {**self.scope, "device": device}, None
        other._original = self._original or self  # which owns the file
        return other

    def answer(self, question: Question) -> Any:
        if isinstance(question, Judge):
            return self._judge(question)
        assert isinstance(question, Widen)
        margins, is_widest = (self._original or self)._margins.of(question.name, question.attempt)
        return dtypes.to_bytes(margins), is_widest

    def error_of(self, outputs: Judge) -> float | None:
        """The metric `error`, which a worker cannot work out where the expected outputs are withheld."""
        values = outputs.values(self.plans)
        return max((relative_error(values[name], array) for name, array in self._expected.items()), default=None)

    def _withholds_on(self, device: DeviceInfo) -> bool:
        is_worth_it = device.is_host or self._output_bytes <= _MOST_FETCHED_BYTES or self.seed != self.problem.data_seed
        return is_worth_it and any(isinstance(one, Function) and not one.baseline for one in self.problem.kernels)

    def _judge(self, outputs: Judge) -> str | None:
        if not self.withheld:
            return self._check(outputs)
        digest = b"".join([bytes([outputs.strided]), *(xxhash.xxh3_128_digest(r.data) for r in outputs.raw.values())])
        if digest not in self._passed:
            if complaint := (self._original or self)._withheld.complaint(outputs) or self._check(outputs):
                return complaint
            self._passed.add(digest)
        return None

    @cached_property
    def _withheld(self) -> WithheldOutputs:
        answer = weakref.WeakMethod(self.answer)  # a cycle would keep the case's memory until a collection
        return WithheldOutputs(self.plans, lambda question: answer()(question))  # type: ignore[misc]

    @property
    def _expected(self) -> dict[str, Array]:
        return {p.name: dtypes.from_bytes(p.expected, p.shape, p.dtype) for p in self.plans if p.expected is not None}

    def _check(self, judged: Judge) -> str | None:
        """What the problem's `check` has against these outputs. Garbage may make it raise, which is a refusal."""
        if not self.problem.check:
            return None
        own = np.asarray if isinstance(self.problem.check, TorchCallback) else np.array  # tensors are copies anyway
        outputs = {name: own(values) for name, values in judged.values(self.plans).items()}
        initial = {name: self.scope[name] for name in self.slots}
        try:
            verdict = self.problem.check({"initial": initial, **self.scope, **outputs}, tuple(self.case))
        except Error as error:
            if not isinstance(error.__cause__, AssertionError):
                self.check_error = Error(str(error))
            return str(error)
        role, verdicts = self.problem.check.role, frameworks.to_numpy(verdict)
        if verdicts.dtype != bool:
            raise Error(f"{role} returned {verdicts[()]!r}. It must return True or False.")
        if verdicts.all():
            return None
        if not verdicts.ndim:
            return f"{role} returned False."
        first = ", ".join(map(str, np.unravel_index(verdicts.argmin(), verdicts.shape)))
        count = np.count_nonzero(~verdicts)
        return f"{role} returned False for {count:,} of {verdicts.size:,} values, first at [{first}]."

    def _arguments(self, scope: Mapping[str, Any]) -> dict[str, Argument | Local]:
        role = self.problem.args.role
        given = self.problem.args(scope, tuple(self.case))
        if not isinstance(given, Mapping):
            raise Error(f"{role} gave a {type(given).__name__}. It must give a dict, in the kernel's argument order.")
        if structs := [name for name, value in given.items() if isinstance(value, Struct)]:
            raise Error(f"In {role}, {structs[0]!r} is a kd.Struct. Move it to the kernel: kd.Kernel(args=[...]).")
        arguments = {
            name: value if isinstance(value, Local) else as_argument(value, f"In {role}, {name!r}")
            for name, value in given.items()
        }
        for name, argument in arguments.items():
            is_taken = name in RESERVED or (name in self.case and isinstance(argument, BufferArgument | Local))
            if is_taken or not isinstance(name, str):
                raise Error(f"In {role}, {name!r} cannot name this argument: it is taken, or no string. Rename it.")
        return arguments

    def _require_room(self, device: DeviceInfo) -> None:
        live, copies = self.footprint_bytes, self._copied_bytes
        # While they are being shared, the host holds the copies twice.
        for place, needed, has in (
            (device.id, live + copies, device.memory_bytes),
            ("the host", 2 * copies, host.memory_bytes()),
        ):
            if needed > has:
                raise OutOfMemory(
                    f"{self.label} needs {needed / 2**30:,.1f} GiB of memory, with the copies that checking takes, "
                    f"and {place} has {has / 2**30:,.1f} GiB. Use a smaller case."
                )

    def _outputs(self, arguments: Mapping[str, Argument], scope: Mapping[str, Any]) -> dict[str, Output]:
        if not self._reference:
            return {}
        expected = self._reference.rounded(given := self._reference(scope))
        if self.seed == self.problem.data_seed:  # a case that has been tuned is not refused for a draw of fresh inputs
            self._reference.require_telling(self.label, arguments, given, expected)
        initial = {name: a.array for name, a in arguments.items() if isinstance(a, In | InOut)}
        return self._with_tolerances(expected, initial)

    def _with_tolerances(self, expected: Mapping[str, Array], initial: Mapping[str, Array]) -> dict[str, Output]:
        def start(name: str) -> Array | None:
            return initial[name] if name in initial else start_of(expected[name], initial.values())

        return {name: Output(array, start(name), *self._tolerances[name]) for name, array in expected.items()}

    @cached_property
    def _margins(self) -> Margins:
        reference, scope, plans = self._reference, self.scope, self.plans
        assert reference
        initial = {p.name: dtypes.from_bytes(p.initial, p.shape, p.dtype) for p in plans if p.initial is not None}
        expected = self._expected
        inputs = {name: array for name, array in initial.items() if name in reference.names}
        return Margins(self._with_tolerances(expected, initial), inputs, lambda moved: reference({**scope, **moved}))

    def _share(self, plans: list[BufferPlan], scalars: Mapping[str, np.generic]) -> None:
        self.descriptor = unnamed_file(self)
        bare = tuple(replace(plan, initial=None, expected=None) for plan in plans)
        values = [(name, value.dtype, scalar_bytes(value)) for name, value in scalars.items()]
        check = self.problem.check and fingerprint(self.problem.check.function)
        digest = xxhash.xxh3_128(repr((bare, values, check, self.case, self._tolerances)).encode())
        inputs, offsets, end = xxhash.xxh3_64(repr(values).encode()), {}, 0
        with open(self.descriptor, "wb", closefd=False) as file:
            for plan in plans:
                for part, array in (("initial", plan.initial), ("expected", plan.expected)):
                    if array is not None and self.withheld and part == "expected":
                        digest.update(array.data)
                    elif array is not None:
                        offsets[plan.name, part] = file.seek(end)
                        file.write(array.data)
                        digest.update(array.data)
                        inputs.update(array.data if part == "initial" else b"")
                        end += -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
            file.truncate(end + 1)
        self.layout = LoadCase(bare, offsets, end + 1, self.withheld or self.problem.check is not None)
        self.plans = self.layout.mapped(self.descriptor)
        if self.withheld:  # copies, as the reference may write to the same array the next time
            expected = (None if plan.expected is None else np.array(plan.expected) for plan in plans)
            self.plans = [replace(plan, expected=raw) for plan, raw in zip(self.plans, expected, strict=True)]
        digest.update(repr(offsets).encode())
        self.digest, self.inputs_digest = digest.hexdigest(), inputs.hexdigest()


def _as_value(argument: Argument | Local) -> Any:
    """What a callback sees. For an output that is its shape and type, at no cost in memory."""
    if isinstance(argument, In | InOut):
        return np.broadcast_to(argument.array, argument.shape)  # a read-only view
    if isinstance(argument, Out | Scratch):
        return np.broadcast_to(np.zeros((), argument.dtype), argument.shape)
    return argument


def _plan(name: str, argument: BufferArgument, output: Output | None) -> BufferPlan:
    shape, dtype = argument.shape, argument.dtype
    if isinstance(argument, In | InOut):
        role: Any = "in" if isinstance(argument, In) else "inout"
        plan = BufferPlan(name, role, shape, dtype, initial=dtypes.to_bytes(argument.array), strides=argument.strides)
    elif isinstance(argument, Scratch):
        plan = BufferPlan(name, "scratch", shape, dtype, argument.zero)
    else:
        plan = BufferPlan(name, "out", shape, dtype, is_returned=isinstance(argument, Return))
    if output is None:
        return plan
    rtol, atol = output.least
    return replace(plan, expected=dtypes.to_bytes(output.expected), rtol=rtol, atol=atol, adapts=output.adapts)
