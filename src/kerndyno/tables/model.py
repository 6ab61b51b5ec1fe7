"""What a table holds: a section per problem and device, and in it a tree of ranges per group of categorical values."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kerndyno.spec.errors import Error
from kerndyno.spec.expressions import Expression
from kerndyno.spec.objectives import LEAST_TIME, Objective
from kerndyno.spec.rules import with_derived
from kerndyno.spec.values import Case, Config, format_config
from kerndyno.tables.domain import Box as Box
from kerndyno.tables.domain import Domain
from kerndyno.tables.domain import Point as Point
from kerndyno.tables.quantities import quantity


@dataclass(frozen=True)
class KernelConfig:
    """A candidate for a range, or its choice."""

    kernel: str
    config: Config

    def __hash__(self) -> int:
        return hash((self.kernel, frozenset(self.config.items())))

    def __str__(self) -> str:
        return f"{self.kernel} {format_config(self.config)}".rstrip()


@dataclass(frozen=True)
class Leaf:
    """A range. A lookup takes the first of its candidates that `where` allows."""

    candidates: tuple[KernelConfig, ...]


@dataclass(frozen=True)
class Split:
    """`branches[i]` takes the values from `bounds[i - 1]` up to, but without, `bounds[i]`.

    `axis` is the name of a size, or the text of another `Quantity`.
    """

    axis: str
    bounds: tuple[int, ...]
    branches: tuple["Leaf | Split", ...]


Node = Leaf | Split


@dataclass(frozen=True)
class KernelRules:
    """The part of a kernel that a lookup needs."""

    params: Mapping[str, tuple[Any, ...]]
    where: tuple[Expression, ...]
    derived: Mapping[str, Expression]

    @cached_property
    def names(self) -> frozenset[str]:
        """All that the rules read."""
        return frozenset(name for rule in (*self.where, *self.derived.values()) for name in rule.names)

    def admit(self, case: Case, config: Config) -> dict[str, Any] | None:
        """The derived values, or None where a rule forbids the config or cannot be computed."""
        try:
            values = with_derived({**case, **config}, self.derived)
            allowed = all(condition(values) for condition in self.where)
        except Error:
            return None
        return {name: values[name] for name in self.derived} if allowed else None


@dataclass(frozen=True)
class Score:
    """How much worse the table's choice was than the best one at a size: 0.02 is 2%.

    `noise` is set where it was too high for the loss to mean anything.
    """

    point: Point
    loss: float
    noise: float | None = None


@dataclass(frozen=True)
class TableGroup:
    """The ranges for one value of each categorical axis, and how well they did."""

    categories: Case
    tree: Node
    swept: tuple[Score, ...] = ()
    unseen: tuple[Score, ...] = ()
    best_single: KernelConfig | None = None
    gain: float | None = None
    checked: Domain | None = None  # None in a table that records only its scores
    served: Domain | None = None  # the same, with higher tops


@dataclass(frozen=True)
class Section:
    """One problem on one device. `sizes` gives each size axis its `multiple_of`."""

    problem: str
    device: str
    device_model: str
    driver: str | None
    source_hash: str
    axes: tuple[str, ...]
    sizes: Mapping[str, int]
    kernels: Mapping[str, KernelRules]
    groups: tuple[TableGroup, ...] = ()
    given: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # axis values that replaced the problem's own
    objective: Objective = LEAST_TIME[0]

    @property
    def worse(self) -> str:
        """The word for a config that is behind another."""
        return "slower" if self.objective == Objective() else f"worse in {self.objective.name}"

    @property
    def device_id(self) -> str:
        """`device` without the worker that tells two models on a cluster apart: `cuda:0` for `cuda:0@node7`."""
        return self.device.partition("@")[0]

    @property
    def backend(self) -> str:
        return self.device_id.partition(":")[0]

    @property
    def categorical(self) -> tuple[str, ...]:
        return tuple(name for name in self.axes if name not in self.sizes)

    def case(self, categories: Case, point: Point) -> Case:
        values = {**categories, **dict(zip(self.sizes, point, strict=True))}
        return {name: values[name] for name in self.axes}

    def checked(self, group: TableGroup) -> Domain | None:
        points = [score.point for score in (*group.swept, *group.unseen)]
        return group.checked or (Domain.around(points, self.sizes) if points else None)

    def served(self, group: TableGroup) -> Domain:
        """The sizes at which a lookup gives a choice."""
        if group.served or not (swept := self.checked(group)):
            return group.served or Domain.unlimited(self.sizes)
        # Such a table was made for every size. But no remainder was ever tried on an axis that had one value.
        fixed = [low if low == high else 0 for low, high in zip(swept.low, swept.high, strict=True)]
        steps = {name: size or step for (name, step), size in zip(self.sizes.items(), fixed, strict=True)}
        ties = tuple((a, b) for a, b in swept.ties if not fixed[a])
        return replace(Domain.unlimited(steps), ties=ties)


def leaf_at(node: Node, case: Case) -> Leaf:
    while isinstance(node, Split):
        node = node.branches[bisect_right(node.bounds, quantity(node.axis)(case))]
    return node


def leaves(node: Node, box: Box | None = None) -> Iterator[tuple[Box, Leaf]]:
    """Every range, in rising order."""
    box = box or {}
    if isinstance(node, Leaf):
        yield box, node
        return
    low, high = box.get(node.axis, (None, None))
    edges = (low, *node.bounds, high)
    for index, branch in enumerate(node.branches):
        yield from leaves(branch, {**box, node.axis: (edges[index], edges[index + 1])})


def shipped(node: Node) -> list[KernelConfig]:
    return list(dict.fromkeys(candidate for _, leaf in leaves(node) for candidate in leaf.candidates))


def trimmed(node: Node, domain: Domain) -> Node:
    """Without the ranges that lie beyond the domain."""
    if isinstance(node, Leaf):
        return node
    first, last = 0, len(node.bounds)
    if node.axis in domain.steps:
        axis = list(domain.steps).index(node.axis)
        first, last = (bisect_right(node.bounds, end[axis]) for end in (domain.low, domain.high))
    branches = tuple(trimmed(branch, domain) for branch in node.branches[first : last + 1])
    return Split(node.axis, node.bounds[first:last], branches) if last > first else branches[0]


def by_problem(sections: Iterable[Section]) -> dict[str, list[Section]]:
    problems: dict[str, list[Section]] = {}
    for section in sections:
        problems.setdefault(section.problem, []).append(section)
    return problems


def by_device(sections: list[Section]) -> dict[str, Section]:
    """One problem's sections under each name of their device: `cuda:0@node7`, its model, `cuda:0` and `cuda`."""
    named = {section.device: section for section in sections}
    for section in sections:
        for name in (section.device_model, section.device_id, section.backend):
            named.setdefault(name, section)
    return named


def closest(sections: Iterable[Section], device: str, model: str) -> Section | None:
    """The section that is most like a device. Its model counts first: an id says only where a device was plugged in."""
    own = device.partition("@")[0]
    backend = own.partition(":")[0]

    def likeness(one: Section) -> tuple[bool, ...]:
        return one.device_model == model, one.backend == backend, one.device_id == own, one.device == device

    return max(sections, key=likeness, default=None)
