"""What generated code must do for one problem, and the types of its fields, in no particular language."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from kerndyno.spec.errors import Error
from kerndyno.spec.expressions import Expression
from kerndyno.spec.rules import reach
from kerndyno.spec.values import Case
from kerndyno.tables.model import KernelConfig, KernelRules, Leaf, Node, Section, TableGroup, by_device
from kerndyno.tables.quantities import Quantity, quantity
from kerndyno.tables.summary import refusal
from kerndyno.tables.terms import NUMBERS, FoldedRules, Term, constant, convert, specialise

_MOST_COMBINATIONS = 64


@dataclass(frozen=True)
class Option:
    """A function of the sizes that gives one choice, or nothing where the rules forbid it."""

    number: int
    candidate: KernelConfig
    folded: FoldedRules
    sizes: list[str]

    @property
    def values(self) -> dict[str, Term]:
        """Its parameters and derived values. Those that depend on a size are the names of local variables."""
        params = {name: constant(value) for name, value in self.candidate.config.items()}
        variables = {name: Term("name", term.kind, value=name) for name, term in self.locals.items()}
        return {**params, **self.folded.derived, **variables}

    @property
    def locals(self) -> dict[str, Term]:
        return {name: term for name, term in self.folded.derived.items() if term.op != "const"}


@dataclass(frozen=True)
class OneOf:
    argument: str
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Ladder:
    """if, else if, else."""

    arms: tuple[tuple[OneOf | Term, "Statement"], ...]
    otherwise: "Statement"


Statement = Ladder | tuple[Option, ...] | str
"""A ladder, the options to try in turn, or the message of an error."""


class LookupPlan:
    """The lookup's arguments, the choice's fields, the options and the ladder that leads to them."""

    def __init__(self, sections: list[Section]) -> None:
        first = sections[0]
        self.problem, self.axes, self.sizes = first.problem, first.axes, tuple(first.sizes)
        self.devices = by_device(sections)
        self.kernels = tuple(dict.fromkeys(name for section in sections for name in section.kernels))
        self.forbidden = f"`where` forbids every choice that the table of {self.problem} has for these sizes."
        self.negative = "A size cannot be negative."
        self.options: list[Option] = []
        self.params = {name: tuple(rules.params) for section in sections for name, rules in section.kernels.items()}
        self.config_ids: dict[KernelConfig, int] = {}  # from 1, so that 0 means no choice
        self.chosen: dict[tuple[Any, ...], set[KernelConfig]] = {}  # by the values of the categorical axes
        groups = [group for section in sections for group in section.groups]
        self.arguments = {
            name: FieldType("int")
            if name in self.sizes
            else field_for(name, [constant(group.categories[name]) for group in groups], arrays=False)
            for name in self.axes
        }
        steps = [self._by_category(section, section.groups, section.categorical) for section in sections]
        self.body = steps[0]
        if len(sections) > 1:
            self.arguments["device"] = FieldType("text")
            names = [tuple(name for name, owner in self.devices.items() if owner is section) for section in sections]
            arms = tuple((OneOf("device", some), step) for some, step in zip(names, steps, strict=True))
            self.body = Ladder(arms, self._unknown("device", list(self.devices)))
        possible = [possible_values(section, [group.categories for group in section.groups]) for section in sections]
        chosen = [{name: [term] for name, term in option.values.items()} for option in self.options]
        self.fields = fields_for([*possible, *chosen])

    def _by_category(self, section: Section, groups: Sequence[TableGroup], axes: tuple[str, ...]) -> Statement:
        if not axes:
            self.chosen.setdefault(_categories(section, groups[0]), set())
            return self._where_served(section, groups[0])
        parts: dict[Any, list[TableGroup]] = {}
        for group in groups:
            parts.setdefault(group.categories[axes[0]], []).append(group)
        arms = [(OneOf(axes[0], (value,)), self._by_category(section, some, axes[1:])) for value, some in parts.items()]
        return Ladder(tuple(arms), self._unknown(axes[0], list(parts)))

    def _where_served(self, section: Section, group: TableGroup) -> Statement:
        served, step = section.served(group), self._by_size(section, group, group.tree)
        rules = KernelRules({}, (Expression(served.rule() or "True", "The checked sizes"),), {})
        folded = specialise(rules, {}, self.sizes)
        assert folded
        return Ladder(((folded.conditions[0][1], step),), refusal(section, served)) if folded.conditions else step

    def _by_size(self, section: Section, group: TableGroup, node: Node) -> Statement:
        if isinstance(node, Leaf):
            options = [self._option(section, group, candidate) for candidate in node.candidates]
            return tuple(option for option in options if option) or self.forbidden
        *steps, last = [self._by_size(section, group, branch) for branch in node.branches]
        size = _term_of(quantity(node.axis))
        tests = [Term("<", "bool", (size, Term("bound", "int", value=bound))) for bound in node.bounds]
        return Ladder(tuple(zip(tests, steps, strict=True)), last) if tests else last

    def _option(self, section: Section, group: TableGroup, candidate: KernelConfig) -> Option | None:
        folded = specialise(section.kernels[candidate.kernel], {**group.categories, **candidate.config}, self.sizes)
        if folded is None:
            return None
        self.config_ids.setdefault(candidate, len(self.config_ids) + 1)
        self.chosen[_categories(section, group)].add(candidate)
        for option in self.options:
            if (option.candidate, option.folded) == (candidate, folded):
                return option
        named = {part.value for part in folded.walk() if part.op == "name"}
        self.options.append(Option(len(self.options) + 1, candidate, folded, [s for s in self.sizes if s in named]))
        return self.options[-1]

    def _unknown(self, name: str, known: list[Any]) -> str:
        return f"The table of {self.problem} has no such {name}. Use one of: {', '.join(map(str, known))}."


def _term_of(measured: Quantity) -> Term:
    """A product that overflows stays at the largest integer, and so on the right side of every bound."""
    sizes = {name: Term("name", "int", value=name) for name in measured.axes}
    factors = [
        sizes[n] if tile == 1 else Term("tiles", "int", (sizes[n], constant(tile))) for n, tile in measured.factors
    ]
    product = reduce(lambda left, right: Term("times", "int", (left, right)), factors)
    if not measured.over:
        return product
    return Term("plain_floor_div", "int", (product, Term("max", "int", (sizes[measured.over], constant(1)))))


def _categories(section: Section, group: TableGroup) -> tuple[Any, ...]:
    return tuple(group.categories[name] for name in section.categorical)


@dataclass(frozen=True)
class FieldType:
    """`kind` is bool, int, float or text; with a `length`, it is an array of that many integers.

    Fields follow from the kernels, not from the winners, so code written against one export compiles against the next.
    """

    kind: str
    length: int | None = None

    def hold(self, term: Term) -> Term:
        """A value as this field holds it."""
        if self.length:
            return term
        if self.kind == "text":
            return constant(str(term.value)) if term.op == "const" else term
        return convert(term, self.kind)


def field_for(name: str, terms: Sequence[Term], arrays: bool = True) -> FieldType:
    """The narrowest field that holds all of these values. Constants of no common type are held as text."""
    kinds = {term.kind for term in terms}
    if kinds <= set(NUMBERS):
        return FieldType(max(kinds, key=NUMBERS.index, default="int"))
    if any(term.op != "const" and term.kind != "text" for term in terms):
        raise Error(f"{name!r} is a computed number in one choice and no number in another. Rename one of the two.")
    rows = [term.value for term in terms if isinstance(term.value, tuple | list) and term.value]
    regular = len(rows) == len(terms) and len({len(row) for row in rows}) == 1
    if arrays and regular and all(constant(item).kind == "int" for row in rows for item in row):
        return FieldType("int", len(rows[0]))
    return FieldType("text")


def possible_values(section: Section, categories: Sequence[Case]) -> dict[str, list[Term]]:
    """The values that each parameter and derived value can take. Raises if an expression cannot be exported."""
    values: dict[str, list[Term]] = {}
    for rules in section.kernels.values():
        for name in (*rules.params, *rules.derived):
            values.setdefault(name, []).extend(constant(value) for value in rules.params.get(name, ()))
        named = reach([*rules.derived, *(name for rule in rules.where for name in rule.names)], rules.derived)
        settings = dict.fromkeys(tuple(item for item in case.items() if item[0] in named) for case in categories)
        params = {name: listed for name, listed in rules.params.items() if name in named}
        for setting, config in itertools.product(settings, _sample_configs(params)):
            if folded := specialise(rules, {**dict(setting), **config}, section.sizes):
                for name, term in folded.derived.items():
                    values[name].append(term)
    return values


def fields_for(values: Iterable[Mapping[str, Sequence[Term]]]) -> dict[str, FieldType]:
    merged: dict[str, list[Term]] = {}
    for some in values:
        for name, terms in some.items():
            merged.setdefault(name, []).extend(terms)
    return {name: field_for(name, terms) for name, terms in merged.items()}


def _sample_configs(params: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """Every combination; of too many, some in which every value appears."""
    rows: Iterable[Sequence[Any]] = itertools.product(*params.values())
    if math.prod(map(len, params.values())) > _MOST_COMBINATIONS:
        turns = range(max(_MOST_COMBINATIONS, *map(len, params.values())))
        rows = ([v[(turn + turn // len(v) * i) % len(v)] for i, v in enumerate(params.values())] for turn in turns)
    return (dict(zip(params, row, strict=True)) for row in rows)
