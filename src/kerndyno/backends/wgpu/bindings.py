"""Which of a call's arguments go to which of an entry's variables, and whether they fit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerndyno.backends.protocol import Call
from kerndyno.backends.signatures import Parameter, describe, mismatch, parameter_of, require_argument_fit
from kerndyno.backends.wgpu.compiler import TYPES
from kerndyno.backends.wgpu.reflection import Layout, Variable
from kerndyno.spec.errors import ArgumentMismatch

Place = tuple[int, int]  # a group and a binding


@dataclass(frozen=True, eq=False)
class Binding:
    """A variable that an entry uses. `members` are the names in its struct, if it is one."""

    variable: Variable
    place: Place
    layout: Layout
    members: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.variable.name}, at group {self.place[0]} and binding {self.place[1]}"


# For each binding, the position of its buffer or the positions of its scalars.
Matched = dict[Binding, list[int]]


class Matcher:
    """`declared` holds the places of all the source's variables, and `known` their names."""

    def __init__(
        self, call: Call, used: Sequence[Binding], declared: Collection[Place], known: Collection[str]
    ) -> None:
        self._call, self._used, self._declared, self._known = call, used, declared, known
        self._slots = call.slots or ()
        self._buffers = [position for position, slot in enumerate(self._slots) if slot.is_buffer]
        self._scalars = [position for position, slot in enumerate(self._slots) if not slot.is_buffer]

    def match(self) -> Matched:
        """By the first way that fits. If none does, the complaint is that of the way that was most likely meant."""
        ways = {
            "name": [self._by_name],
            "any": [self._by_name, self._by_number, self._by_order],
            "order": [self._by_number, self._by_name, self._by_order],
        }[self._call.matching]
        failures = {}
        for way in ways:
            try:
                return self._fitting(way())
            except ArgumentMismatch as failure:
                failures[way] = failure
        is_named = any(self._slots[position].name in self._known for position in self._buffers)
        is_numbered = set(self._declared) == {(0, binding) for binding in range(len(self._declared))}
        meant = self._by_name if is_named else self._by_number if is_numbered else self._by_order
        raise failures.get(meant) or failures[ways[0]]

    def _by_name(self) -> Matched:
        """One variable that has no argument's name may take the scalars that are left, in order."""
        positions = {slot.name: position for position, slot in enumerate(self._slots)}
        scalars = {self._slots[position].name for position in self._scalars}
        matched: Matched = {}
        for binding in self._used:
            if binding.variable.name in positions:
                matched[binding] = [positions[binding.variable.name]]
            elif binding.members and scalars.issuperset(binding.members):
                matched[binding] = [positions[member] for member in binding.members]
        left = [position for position in self._scalars if not any(position in own for own in matched.values())]
        for binding in sorted(set(self._used) - matched.keys(), key=lambda one: (not one.layout.stride, one.place)):
            if binding.layout.stride or binding.variable.writable or not left:
                advice = f"Name one so, or give args={{{binding.variable.name!r}: ...}}"
                raise mismatch(self._call, f"no argument goes to {binding}. {advice}")
            matched[binding], left = left, []
        known = {*self._known, *(member for binding in self._used for member in binding.members)}
        if self._call.matching == "name" and (unknown := [name for name in positions if name not in known]):
            raise mismatch(self._call, f"it declares no variable {unknown[0]!r}")
        return matched

    def _by_number(self) -> Matched:
        """The buffers at bindings 0, 1, ... of group 0, and then the scalars."""
        count = len(self._buffers)
        for binding in self._used:
            if binding.place[0] or binding.place[1] >= count + bool(self._scalars):
                raise mismatch(self._call, f"no argument goes to {binding}")
        for number, position in enumerate(self._buffers):
            if (0, number) not in self._declared:
                slot = self._slots[position]
                raise mismatch(self._call, f"it declares nothing at binding {number}, for {describe(slot)}")
        for binding in self._used:
            is_early = binding.variable.space == "uniform" and (number := binding.place[1]) < count
            if is_early and self._scalars and (0, count) not in self._declared:
                raise mismatch(self._call, f"its scalars are at binding {number}, behind only {number} buffers")
        return {binding: self._buffers[binding.place[1] :][:1] or self._scalars for binding in self._used}

    def _by_order(self) -> Matched:
        """The buffers in the order of the places, wherever those are. The scalars go to the last uniform."""
        uniforms = [binding.place for binding in self._used if binding.variable.space == "uniform"]
        of_scalars = max(uniforms) if uniforms and self._scalars else None
        # With no scalars, a buffer for each used variable more likely means that the scalars were forgotten.
        used = [{binding.place for binding in self._used}] if self._scalars or not uniforms else []
        for places in (*used, set(self._declared)):
            if len(for_buffers := sorted(places - {of_scalars})) == len(self._buffers):
                given = dict(zip(for_buffers, self._buffers, strict=True))
                return {one: [given[one.place]] if one.place in given else self._scalars for one in self._used}
        listed = ", ".join(binding.variable.name for binding in sorted(self._used, key=lambda one: one.place))
        raise mismatch(self._call, f"they have neither the names nor the number of its variables, which are {listed}")

    def _fitting(self, matched: Matched) -> Matched:
        for binding, positions in matched.items():
            if positions[0] in self._buffers:
                require_argument_fit(self._call, positions[0], _element(binding.layout))
            elif binding.layout.stride:
                raise mismatch(self._call, f"{binding}, is a buffer and was given the scalars")
            else:
                wanted = [kind for _, kind in binding.layout.scalars()]
                given = [leaf for at in positions for leaf in _leaves(np.zeros((), self._slots[at].dtype)[()])]
                if len(given) != len(wanted) or not all(map(_scalar_fits, given, wanted)):
                    raise mismatch(self._call, f"its scalars, in {binding.variable.name}, are {', '.join(wanted)}")
        return matched


def _element(layout: Layout) -> Parameter:
    """Words, vectors and structs take any buffer."""
    scalar = layout.parts[0][1].scalar if layout.stride and not layout.head else layout.scalar
    names = {spelling: name for name, (spelling, _) in TYPES.items() if spelling != "u32"}
    return parameter_of(True, names.get(scalar))


def _leaves(value: Any) -> list[np.generic]:
    """A record counts as its fields."""
    if value.dtype.names:
        return [leaf for name in value.dtype.names for item in np.ravel(value[name]) for leaf in _leaves(item)]
    return [np.uint32(value) if isinstance(value, np.bool_) else value]


def _scalar_fits(value: np.generic, kind: str) -> bool:
    return TYPES.get(value.dtype.name, ("",))[0].replace("i", "u") == kind.replace("i", "u")


def packed(scalars: Sequence[Any], layout: Layout) -> bytes:
    data = bytearray(layout.size + -layout.size % 16)
    for (offset, _), leaf in zip(layout.scalars(), (leaf for value in scalars for leaf in _leaves(value)), strict=True):
        data[offset : offset + leaf.itemsize] = leaf.tobytes()
    return bytes(data)
