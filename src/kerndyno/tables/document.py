"""The JSON form of a table. The structs are its schema, for both reading and writing."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from kerndyno.spec.errors import Error
from kerndyno.spec.expressions import Expression
from kerndyno.spec.objectives import TIME, Objective
from kerndyno.spec.values import plain, require_identifier
from kerndyno.tables.domain import UNLIMITED, Domain, Point
from kerndyno.tables.model import (
    KernelConfig,
    KernelRules,
    Leaf,
    Node,
    Score,
    Section,
    Split,
    TableGroup,
    by_problem,
    leaves,
)
from kerndyno.tables.quantities import quantity

FORMAT = 2  # only for a table that cuts on more than its axes, so that older readers can open the others
_WIDTH = 120
_FILLED = Meta(min_length=1)
_Sizes = dict[str, Annotated[int, Meta(ge=0, le=UNLIMITED)]]
_Positive = Annotated[int, Meta(ge=1, le=UNLIMITED)]


@dataclass(frozen=True)
class Contents:
    """Everything in a table. `targets` are the built-ins and problem files (absolute) that it was made from.

    `settings` are the keywords of `tune` that were given, with `timing` as a dict.
    """

    sections: tuple[Section, ...]
    tolerance: float = 0.02
    command: str = ""
    targets: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)


class _Node(Struct, omit_defaults=True):
    below: _Positive | UnsetType | None = UNSET
    axis: str | None = None
    ranges: "list[_Node]" = []
    choices: list[KernelConfig] = []


class _Score(Struct, omit_defaults=True):
    sizes: _Sizes
    loss: float
    noise: float | None = None


class _Checked(Struct, rename={"low": "from"}):
    low: _Sizes
    up_to: Annotated[list[_Sizes], _FILLED]
    equal: list[Annotated[list[str], Meta(min_length=2, max_length=2)]]


class _Group(Struct, kw_only=True, omit_defaults=True):
    categories: dict[str, Any]
    checked: _Checked | None = None
    served_up_to: list[_Sizes] = []
    tree: _Node
    swept: list[_Score]
    unseen: list[_Score]
    best_single: KernelConfig | None
    gain: float | None


class _Axis(Struct):
    name: str
    categorical: bool
    multiple_of: _Positive | None
    given: tuple[Any, ...] | None


class _Derived(Struct):
    name: str
    expression: str


class _Kernel(Struct):
    params: dict[str, Annotated[tuple[Any, ...], _FILLED]]
    where: list[str]
    derived: list[_Derived]


class _Section(Struct):
    problem: str
    device: str
    device_model: str
    driver: str | None
    source_hash: str
    axes: list[_Axis]
    kernels: dict[str, _Kernel]
    groups: Annotated[list[_Group], _FILLED]


class _Document(Struct, kw_only=True, omit_defaults=True):
    format: int
    command: str
    targets: list[str]
    settings: dict[str, Any]
    objective: str = TIME
    tolerance: float
    notes: list[str]
    failures: list[str]
    tables: list[_Section]


def build(contents: Contents, folder: Path = Path()) -> dict[str, Any]:
    """Problem files are named from `folder`, where the document will be, so that the two can move together."""
    boxes = ((one, box) for one in contents.sections for group in one.groups for box, _ in leaves(group.tree))
    document = _Document(
        format=1 if all(box.keys() <= section.sizes.keys() for section, box in boxes) else FORMAT,
        command=contents.command,
        targets=[os.path.relpath(t, folder) if Path(t).is_absolute() else t for t in contents.targets],
        settings=contents.settings,
        objective=str(contents.sections[0].objective) if contents.sections else TIME,
        tolerance=contents.tolerance,
        notes=list(contents.notes),
        failures=list(contents.failures),
        tables=[_build_section(section) for section in contents.sections],
    )
    return dict(msgspec.to_builtins(document, enc_hook=lambda number: plain(number, "A setting")))


def write(contents: Contents, folder: Path) -> str:
    return _lay_out(build(contents, folder), "", 0) + "\n"


def _lay_out(value: Any, indent: str, taken: int) -> str:
    """JSON with whatever fits on one line kept there, so that a range reads, and diffs, as a line or two."""
    flat = json.dumps(value)
    if not isinstance(value, dict | list) or len(indent) + taken + len(flat) < _WIDTH:
        return flat
    inner = indent + "  "
    keys = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    items = value.values() if isinstance(value, dict) else value
    lines = [inner + key + _lay_out(item, inner, len(key)) for key, item in zip(keys, items, strict=True)]
    return flat[0] + "\n" + ",\n".join(lines) + "\n" + indent + flat[-1]


def _build_section(section: Section) -> _Section:
    axes = [_Axis(n, n not in section.sizes, section.sizes.get(n), section.given.get(n)) for n in section.axes]
    kernels = {
        name: _Kernel(dict(k.params), [w.text for w in k.where], [_Derived(n, e.text) for n, e in k.derived.items()])
        for name, k in section.kernels.items()
    }
    facts = section.problem, section.device, section.device_model, section.driver, section.source_hash
    return _Section(*facts, axes, kernels, [_build_group(group, section) for group in section.groups])


def _build_group(group: TableGroup, section: Section) -> _Group:
    def named(point: Point) -> _Sizes:
        return dict(zip(section.sizes, point, strict=True))

    swept, unseen = ([_Score(named(s.point), s.loss, s.noise) for s in own] for own in (group.swept, group.unseen))
    tree, single, gain = _build_node(group.tree), group.best_single, group.gain
    built = _Group(categories=group.categories, tree=tree, swept=swept, unseen=unseen, best_single=single, gain=gain)
    if domain := group.checked:
        ties = [[list(section.sizes)[axis] for axis in pair] for pair in domain.ties]
        built.checked = _Checked(named(domain.low), list(map(named, domain.tops)), ties)
        built.served_up_to = list(map(named, section.served(group).tops))
    return built


def _build_node(node: Node, below: int | UnsetType | None = UNSET) -> _Node:
    if isinstance(node, Leaf):
        return _Node(below, choices=list(node.candidates))
    return _Node(below, node.axis, list(map(_build_node, node.branches, (*node.bounds, None))))


def parse(record: dict[str, Any], path: Path) -> Contents:
    """The inverse of `build`. People edit and merge these files, so whatever a lookup relies on is checked."""
    try:
        found = msgspec.convert(record, _Document)
        with _at("$.objective"):
            objective = Objective.parse(found.objective)
        sections = tuple(_parse_section(one, objective, f"$.tables[{i}]") for i, one in enumerate(found.tables))
        with _at("$.tables"):
            for name, own in by_problem(sections).items():
                _require(len({section.device for section in own}) == len(own), f"{name} has one device twice")
                _require(len({(s.axes, *s.sizes) for s in own}) == 1, f"the devices of {name} differ in their axes")
    except (msgspec.ValidationError, RecursionError) as error:
        raise Error(
            f"{path} is not a valid table: {error}. Correct that, or make it again with `kerndyno table`."
        ) from None
    targets = tuple(os.path.normpath(path.absolute().parent / t) if t.endswith(".py") else t for t in found.targets)
    notes, failures = tuple(found.notes), tuple(found.failures)
    return Contents(sections, found.tolerance, found.command, targets, notes, failures, found.settings)


@contextmanager
def _at(place: str) -> Iterator[None]:
    """Says where a fault is, as msgspec does for those that the schema finds."""
    try:
        yield
    except (Error, KeyError) as error:
        cause = f"the axis {error} is missing or unknown" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise msgspec.ValidationError(f"{cause} - at `{place}`") from None


def _parse_section(record: _Section, objective: Objective, place: str) -> Section:
    with _at(place):
        axes = tuple(axis.name for axis in record.axes)
        sizes = {axis.name: axis.multiple_of or 0 for axis in record.axes if not axis.categorical}
        _require(all(sizes.values()), "a size axis has no 'multiple_of'")
        kernels = {name: _parse_rules(name, rules, axes) for name, rules in record.kernels.items()}
        given = {axis.name: plain(axis.given, "An axis") for axis in record.axes if axis.given}
    facts = record.problem, record.device, record.device_model, record.driver, record.source_hash
    section = Section(*facts, axes, sizes, kernels, (), given, objective)
    groups = (_parse_group(group, section, f"{place}.groups[{i}]") for i, group in enumerate(record.groups))
    return replace(section, groups=tuple(groups))


def _parse_rules(kernel: str, record: _Kernel, axes: tuple[str, ...]) -> KernelRules:
    where = tuple(Expression(text, f"`where` of {kernel}") for text in record.where)
    derived = {item.name: Expression(item.expression, f"`derived` of {kernel}") for item in record.derived}
    known = [*axes, *record.params]
    for name, expression in derived.items():
        expression.require(known)
        known.append(name)
    for condition in where:
        condition.require(known)
    for name in known:
        require_identifier(name, "the axis or parameter")
    return KernelRules({name: plain(values, name) for name, values in record.params.items()}, where, derived)


def _parse_group(record: _Group, section: Section, place: str) -> TableGroup:
    def point(sizes: _Sizes) -> Point:
        return tuple(sizes[name] for name in section.sizes)

    def scores(listed: Iterable[_Score]) -> tuple[Score, ...]:
        return tuple(Score(point(score.sizes), score.loss, score.noise) for score in listed)

    with _at(place):
        categories = {name: plain(record.categories[name], name) for name in section.categorical}
        tree = _parse_node(record.tree, section, f"{place}.tree")
        single = record.best_single and _parse_choice(record.best_single, section)
        group = TableGroup(categories, tree, scores(record.swept), scores(record.unseen), single, record.gain)
        if not record.checked:
            return group
        _require(bool(record.served_up_to), "'served_up_to' is missing or empty")
        index = {name: axis for axis, name in enumerate(section.sizes)}
        ties = tuple((index[a], index[b]) for a, b in record.checked.equal)
        checked = Domain(section.sizes, point(record.checked.low), tuple(map(point, record.checked.up_to)), ties)
        return replace(group, checked=checked, served=replace(checked, tops=tuple(map(point, record.served_up_to))))


def _parse_node(record: _Node, section: Section, place: str) -> Node:
    with _at(place):
        if record.choices:
            return Leaf(tuple(_parse_choice(choice, section) for choice in record.choices))
        _require(bool(record.ranges), "a range has no 'choices' and no 'ranges'")
        for name in quantity(str(record.axis)).axes:
            _require(name in section.sizes, f"{name!r} is not a size axis")
        bounds = sorted({part.below for part in record.ranges if part.below})
        _require([part.below for part in record.ranges] == [*bounds, None], "the values of 'below' must rise to null")
    branches = (_parse_node(part, section, f"{place}.ranges[{i}]") for i, part in enumerate(record.ranges))
    return Split(str(record.axis), tuple(bounds), tuple(branches))


def _parse_choice(record: KernelConfig, section: Section) -> KernelConfig:
    kernel, config = record.kernel, record.config
    _require(kernel in section.kernels, f"the kernel {kernel!r} is not among its 'kernels'")
    _require(config.keys() == section.kernels[kernel].params.keys(), f"{config} is not a config of {kernel}")
    return KernelConfig(kernel, {name: plain(value, name) for name, value in config.items()})


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise Error(complaint)
