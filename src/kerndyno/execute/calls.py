"""From the arguments that a step lists to the slots of its call and their values."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from kerndyno.backends.protocol import Call, Slot
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.kernel import Kernel
from kerndyno.spec.launch import Step
from kerndyno.spec.passing import Local, Passed, Struct, as_passing
from kerndyno.spec.source import C_LANGUAGES

# A string names a buffer.
Bound = tuple[Slot, str | np.generic]


class CallPlanner:
    """For one config. `slots` holds the case's arguments and the kernel's scratch, and `scope` what callbacks name."""

    def __init__(
        self,
        kernel: Kernel,
        slots: Mapping[str, BufferPlan | np.generic],
        scope: Mapping[str, Any],
        rest: Collection[str],
    ) -> None:
        self._kernel, self._slots, self._scope, self._rest = kernel, slots, scope, rest
        self._returns = [name for name, slot in slots.items() if isinstance(slot, BufferPlan) and slot.is_returned]

    def calls(self, steps: Sequence[Step], file: str) -> Iterator[tuple[Call, tuple[str | np.generic, ...]]]:
        """Each step's, with its values. A return value that no step names is that of the last."""
        own = self._kernel.args(self._scope, self._rest)
        usual = None if own is None else as_passing(own, self._kernel.args.role)
        given = [usual if step.args is None else step.args for step in steps]
        lists = [
            self._all_names() if one is None else one.values() if isinstance(one, Mapping) else one for one in given
        ]
        for name in self._returns:
            if not any(isinstance(arg, str) and arg == name for args in lists for arg in args):
                self._require(C_LANGUAGES, f"The kd.Return {name!r}", "Name it in args= to get it as a buffer.")
                lists[-1] = (*lists[-1], name)
        for step, passing, args in zip(steps, given, lists, strict=True):
            bound = self._bind_step(step.entry, args)
            slots, matching = tuple(slot for slot, _ in bound), cast(Any, "any" if passing is None else "order")
            if isinstance(passing, Mapping):
                self._require(("wgsl",), "A dict as `args`", "Give a list, in the order of its parameters.")
                slots, matching = tuple(replace(s, name=key) for s, key in zip(slots, passing, strict=True)), "name"
            yield Call(step.entry, slots, file, step.constants, matching), tuple(value for _, value in bound)

    def value_of(self, name: str) -> str | np.generic:
        if name not in self._slots:
            raise Error(f"{self._kernel.name} takes {name!r}, which is no argument. {suggest(name, self._slots)}")
        value = self._slots[name]
        return value if isinstance(value, np.generic) else name

    def _all_names(self) -> tuple[str, ...]:
        """The scope has the problem's arguments in their order, with its local memory among them."""
        given = [name for name, value in self._scope.items() if name in self._slots or isinstance(value, Local)]
        left_out = {*self._kernel.symbols, *self._returns}
        return tuple(name for name in dict.fromkeys([*given, *self._slots]) if name not in left_out)

    def _bind_step(self, entry: str, args: Collection[Passed]) -> list[Bound]:
        numbers = itertools.count()
        bound = [one for arg in args for one in self._bind(arg, (), numbers)]
        if len(returned := [slot.name for slot, _ in bound if slot.role == "returned"]) > 1:
            raise Error(
                f"{entry} has one return value, and {' and '.join(map(repr, returned))} are each a kd.Return. "
                "Make one a kd.Out, or name each in the args of its own kd.Step."
            )
        return bound

    def _bind(self, arg: Passed, structs: tuple[int, ...], numbers: Iterator[int]) -> Iterator[Bound]:
        if isinstance(arg, Struct):
            self._require(C_LANGUAGES, "A kd.Struct", "Pass a NumPy record, or each buffer by itself.")
            within = (*structs, next(numbers))
            for member in arg.members:
                yield from self._bind(member, within, numbers)
        elif isinstance(arg, Local):
            yield self._local("a kd.Local", arg)
        elif arg is None:
            self._require((*C_LANGUAGES, "opencl"), "None, as a null pointer,", "Give a buffer, or leave it out.")
            yield Slot("None", np.dtype(np.uint64), False, "null", structs), np.uint64(0)
        elif not isinstance(arg, str):
            # It is named by its type alone, so that its value does not make a new binary.
            yield Slot("a literal", arg.dtype, False, structs=structs), arg
        elif isinstance(local := self._scope.get(arg), Local):
            yield self._local(arg, local)
        else:
            value = self.value_of(arg)
            is_returned = arg in self._returns and not structs and self._kernel.language in C_LANGUAGES
            role: Any = "returned" if is_returned else "argument"
            yield Slot(arg, self._slots[arg].dtype, isinstance(value, str), role, structs), value

    def _local(self, name: str, local: Local) -> Bound:
        advice = "Leave it out with args=, and give dynamic shared memory as kd.Launch(shared_bytes=...)."
        self._require(("opencl",), f"The kd.Local {name!r}" if name.isidentifier() else "A kd.Local", advice)
        return Slot(name, np.dtype(np.uint8), False, "local"), np.uint64(local._bytes_for(self._scope, self._rest))

    def _require(self, languages: Sequence[str], what: str, advice: str) -> None:
        if (kernel := self._kernel).language not in languages:
            raise Error(f"{what} is for {', '.join(languages)}, and {kernel.name} is {kernel.language}. {advice}")
