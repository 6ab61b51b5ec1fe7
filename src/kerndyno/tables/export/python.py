"""A table as a Python module."""

import keyword
from typing import Any

from kerndyno.tables.document import Contents
from kerndyno.tables.export.plan import LookupPlan, OneOf, Option
from kerndyno.tables.export.writer import C_OPERATORS, Writer, heading, identifiers, indented, one_line, plans

_OWN_NAMES = ("Choice", "ValueError", "ArithmeticError", "min", "max")
_TOP = '''\
from typing import NamedTuple


class Choice(NamedTuple):
    kernel: str
    config: dict
    derived: dict


def lookup(*, problem=None, device=None, **case):
    """The Choice for one value of each axis. Raises ValueError where the table has none."""
    if problem is None and len(_PROBLEMS) == 1:
        (problem,) = _PROBLEMS
    if problem not in _PROBLEMS:
        raise ValueError(f"Pass problem= with one of: {', '.join(_PROBLEMS)}.")
    choose, axes, sizes, devices = _PROBLEMS[problem]
    if device is not None and device not in devices:
        raise ValueError(f"The table has no device {device!r}. Use one of: {', '.join(devices)}.")
    if case.keys() != set(axes):
        raise ValueError(f"A lookup in {problem} takes these axes: {', '.join(axes)}.")
    for name in sizes:
        if isinstance(case[name], str) or case[name] < 0 or case[name] != int(case[name]):
            raise ValueError(f"{name}={case[name]!r} is not a size. Pass an integer, 0 or more.")
        case[name] = int(case[name])
    values = [getattr(case[name], "__name__", case[name]) for name in axes]  # np.float32 is "float32"
    choice = choose(*values, device)
    if choice is None:
        raise ValueError(f"`where` forbids every choice that the table of {problem} has for {case}.")
    return choice'''
_CDIV = "def _cdiv(a, b):\n    return -(-a // b)"


class _PythonWriter(Writer):
    operators = C_OPERATORS | {
        **{"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "float_div": "{0} / {1}", "mod": "{0} % {1}"},
        **{"floor_div": "{0} // {1}", "plain_floor_div": "{0} // {1}", "pow": "{0} ** {1}"},
        **{"shl": "{0} << {1}", "shr": "{0} >> {1}", "times": "{0} * {1}"},
        **{"not": "not {0}", "and": "{0} and {1}", "or": "{0} or {1}", "if": "{1} if {0} else {2}"},
    }
    calls = dict.fromkeys(("cdiv", "tiles"), "_cdiv({0}, {1})") | {
        f"{kind}{op}": f"{op}({{0}}, {{1}})" for kind in ("", "float_") for op in ("min", "max")
    }
    ladder_words = ("if {}:", "elif {}:", "else:", "")

    def __init__(self, plan: LookupPlan, prefix: str) -> None:
        names = [*plan.axes, "device", *plan.fields]
        super().__init__(plan, identifiers(names, lambda name: keyword.iskeyword(name) or name in _OWN_NAMES), prefix)

    def literal(self, value: Any) -> str:
        if isinstance(value, str) and not {'"', "'"} & set(value):
            return f'"{ascii(value)[1:-1]}"'
        return ascii(value)

    def comment(self, text: str) -> str:
        return f"# {one_line(text)}".rstrip()

    def equals(self, test: OneOf) -> str:
        return " or ".join(f"{self.names[test.argument]} == {self.literal(value)}" for value in test.values)

    def try_options(self, options: tuple[Option, ...]) -> str:
        return "return " + " or ".join(self._call(option) for option in options)

    def fail(self, message: str) -> str:
        return f"raise ValueError({self.literal(message)})"

    def functions(self) -> list[str]:
        arguments = ", ".join(self.names[name] for name in (*self.plan.axes, "device"))
        lookup = [f"def _{self.prefix}_lookup({arguments}):", *indented(self.steps(self.plan.body))]
        return ["\n".join(lines) for lines in (lookup, *map(self._option, self.plan.options))]

    def entry(self) -> str:
        plan = self.plan
        lists = [f"[{', '.join(map(self.literal, names))}]" for names in (plan.axes, plan.sizes, plan.devices)]
        return f"{self.literal(plan.problem)}: (_{self.prefix}_lookup, {', '.join(lists)}),"

    def _call(self, option: Option) -> str:
        return f"_{self.prefix}_choice_{option.number}({', '.join(self.names[size] for size in option.sizes)})"

    def _option(self, option: Option) -> list[str]:
        body = [f"{self.names[name]} = {self.term(term)}" for name, term in option.locals.items()]
        for text, condition in option.folded.conditions:
            body += [f"if {self.negation(condition)}:  {self.comment(text)}", "    return None"]
        if any(p.op in ("floor_div", "mod", "cdiv", "float_div", "shl", "shr") for p in option.folded.walk()):
            body = ["try:", *indented(body), "except (ArithmeticError, ValueError):", "    return None"]
        config, derived = (
            "{" + ", ".join(f"{self.literal(name)}: {self.term(option.values[name])}" for name in names) + "}"
            for names in (option.candidate.config, option.folded.derived)
        )
        body.append(f"return Choice({self.literal(option.candidate.kernel)}, {config}, {derived})")
        return [f"def {self._call(option)}:", *indented(body)]


def write(contents: Contents) -> str:
    writers = [_PythonWriter(plan, prefix) for plan, prefix in plans(contents)]
    blocks = [_TOP, *(function for writer in writers for function in writer.functions())]
    if any({"cdiv", "tiles"} & writer.used for writer in writers):
        blocks.append(_CDIV)
    entries = indented(writer.entry() for writer in writers)
    blocks.append(
        "\n".join(["# For each problem: its function, axes, size axes and devices.", "_PROBLEMS = {", *entries, "}"])
    )
    return "\n".join(map(writers[0].comment, heading(contents))) + "\n\n" + "\n\n\n".join(blocks) + "\n"
