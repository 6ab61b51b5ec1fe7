"""What the languages share: writing terms and ladders, and keeping users' names and words as data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, ClassVar

from kerndyno.spec.objectives import Objective
from kerndyno.spec.values import format_case
from kerndyno.tables.document import Contents
from kerndyno.tables.export import FAILURE_MARK, MARK
from kerndyno.tables.export.plan import Ladder, LookupPlan, OneOf, Option, Statement
from kerndyno.tables.model import by_problem
from kerndyno.tables.summary import describe_tests
from kerndyno.tables.terms import Term, constant

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
C_OPERATORS = {
    **{op: f"{{0}} {op} {{1}}" for op in (*_COMPARISONS, "&", "|", "^")},
    **{"float_add": "{0} + {1}", "float_sub": "{0} - {1}", "float_mul": "{0} * {1}", "plain_mod": "{0} % {1}"},
    **{"plain_floor_div": "{0} / {1}", "not": "!{0}", "and": "{0} && {1}", "or": "{0} || {1}"},
}
# The languages agree only that arithmetic binds tighter than comparison, and comparison tighter than logic.
# Everything else gets parentheses.
_LOOSENESS = {**dict.fromkeys((*_COMPARISONS, "not"), 1), "and": 2, "or": 2, "if": 3, "&": 4, "|": 4, "^": 4}


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


class Writer(ABC):
    """Writes one problem. A language gives templates for `operators`, whose operands may need parentheses, and
    for `calls`; any other operation must be a conversion that the language makes by itself."""

    operators: ClassVar[Mapping[str, str]]
    calls: ClassVar[Mapping[str, str]]
    ladder_words: ClassVar[tuple[str, str, str, str]]  # if, else if, else, and the end

    def __init__(self, plan: LookupPlan, names: Mapping[str, str], prefix: str) -> None:
        self.plan, self.names, self.prefix = plan, names, prefix
        self.used: set[str] = set()

    @abstractmethod
    def literal(self, value: Any) -> str: ...

    @abstractmethod
    def comment(self, text: str) -> str: ...

    @abstractmethod
    def try_options(self, options: tuple[Option, ...]) -> str: ...

    @abstractmethod
    def fail(self, message: str) -> str: ...

    def size(self, size: int) -> str:
        return " * ".join(size_factors(size))

    def equals(self, test: OneOf) -> str:
        field = self.plan.arguments[test.argument]
        values = [self.term(field.hold(constant(value))) for value in test.values]
        return " || ".join(self.equality(self.names[test.argument], value, field.kind) for value in values)

    def equality(self, name: str, value: str, kind: str) -> str:
        return f"{name} == {value}"

    def term(self, term: Term) -> str:
        term = self._visible(term)
        if term.op == "const":
            return self.literal(term.value)
        if term.op in ("name", "bound"):
            return self.names[term.value] if term.op == "name" else self.size(term.value)
        self.used.add(term.op)
        template = self.operators.get(term.op) or self.calls[term.op]
        return template.format(*(self.operand(arg, term) for arg in term.args), prefix=self.prefix)

    def operand(self, term: Term, parent: Term) -> str:
        term = self._visible(term)
        text = self.term(term)
        if parent.op not in self.operators:
            return text
        if term.op not in self.operators and term.op != "if":
            return f"({text})" if text.startswith("-") else text
        room = 0 if parent.op in ("not", "&", "|", "^") else _LOOSENESS.get(parent.op, 0)
        chained = term.op == parent.op and term.op in ("and", "or")
        return text if chained or _LOOSENESS.get(term.op, 0) < room else f"({text})"

    def negation(self, term: Term) -> str:
        if term.op in ("==", "!="):
            return self.term(Term("!=" if term.op == "==" else "==", "bool", term.args))
        return self.term(term.args[0] if term.op == "not" else Term("not", "bool", (term,)))

    def steps(self, step: Statement) -> list[str]:
        if isinstance(step, str):
            return [self.fail(step)]
        if not isinstance(step, Ladder):
            named = [self.comment(f"{'else ' * (rank > 0)}{option.candidate}") for rank, option in enumerate(step)]
            return [*named, self.try_options(step)]
        first, later, otherwise, end = self.ladder_words
        lines: list[str] = []
        for test, body in step.arms:
            condition = self.equals(test) if isinstance(test, OneOf) else self.term(test)
            lines += [(later if lines else first).format(condition), *indented(self.steps(body))]
        return [*lines, otherwise, *indented(self.steps(step.otherwise)), *([end] if end else [])]

    def _visible(self, term: Term) -> Term:
        while term.op in ("to_int", "to_float") and term.op not in self.calls:
            term = term.args[0]
        return term


def plans(contents: Contents, reserved: Callable[[str], object] = lambda _: False) -> list[tuple[LookupPlan, str]]:
    """Each problem's plan, with its name as an identifier."""
    problems = by_problem(contents.sections)
    return [(LookupPlan(problems[name]), word) for name, word in identifiers(problems, reserved).items()]


def identifiers(names: Iterable[str], reserved: Callable[[str], object] = lambda _: False) -> dict[str, str]:
    """A distinct identifier for each name: the name itself if it can be, else a cleaned one that ends in `_`."""
    cleaned = {name: _clean(name) for name in names}
    given = {name: name for name, word in cleaned.items() if word == name and not reserved(name)}
    for name, word in cleaned.items():
        if name not in given:
            given[name] = unused(f"{word}_" if reserved(word) else word, given.values())
    return {name: given[name] for name in cleaned}


def unused(word: str, taken: Container[str]) -> str:
    while word in taken:
        word += "_"
    return word


def _clean(name: str) -> str:
    word = re.sub(r"[^A-Za-z0-9_]+", "_", name)
    # Compilers keep most names that start with an underscore for themselves.
    return word if word[:1].isalpha() else f"v{word}"


def one_line(text: str) -> str:
    """Text that cannot end a line comment or hide from a reader."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def size_factors(size: int) -> list[str]:
    """3145728 as 3, 1024, 1024."""
    if size > 1024 and size % 1024 == 0:
        return [*size_factors(size // 1024), "1024"]
    return [str(size)]


def heading(contents: Contents) -> list[str]:
    """Where the table came from. No user's text is in the first two lines, where Python looks for an encoding."""
    lines = [f"{MARK} To change it, make it again.", *[FAILURE_MARK] * bool(contents.failures), ""]
    lines += [f"Command: {contents.command or 'kerndyno.make_table()'}", f"Tolerance: {contents.tolerance * 100:g}%"]
    for section in contents.sections:
        driver = f", driver {section.driver}" if section.driver else ""
        lines += ["", f"Problem: {section.problem}", f"Device: {section.device}, {section.device_model}{driver}"]
        lines.append(f"Source hash: {section.source_hash}")
        lines += [f"Objective: {section.objective}"] * (section.objective != Objective())
        for group in section.groups:
            where = f" with {format_case(group.categories)}" if group.categories else ""
            lines += [f"Sizes{where}: {line}" for line in describe_tests(section, group)]
    remarks = [*(f"Note: {note}" for note in contents.notes), *(f"Failed: {text}" for text in contents.failures)]
    return [*lines, "", *remarks] if remarks else lines
