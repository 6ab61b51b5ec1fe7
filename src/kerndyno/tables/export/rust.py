"""A table as a Rust module."""

import re
from typing import Any

from kerndyno.tables.document import Contents
from kerndyno.tables.export.plan import FieldType, LookupPlan, Option
from kerndyno.tables.export.writer import C_OPERATORS, Writer, heading, identifiers, indented, one_line, plans
from kerndyno.tables.terms import Term

_TYPES = {"bool": "bool", "int": "i64", "float": "f64", "text": "&'static str"}
_ZEROS = {"bool": "false", "int": "0", "float": "0.0", "text": '""'}
# Keywords, names that a pattern would take for something else, and the module's own names.
_RESERVED = re.compile(
    r"abstract|as|async|await|become|box|break|const|continue|crate|do|dyn|else|enum|extern|false|final|fn|for|gen|if"
    r"|impl|in|let|loop|macro|match|mod|move|mut|override|priv|pub|ref|return|self|Self|static|struct|super|trait|true"
    r"|try|type|typeof|unsafe|unsized|use|virtual|where|while|yield|None|Some|Ok|Err|std|core|bool|str|i64|f64"
    r"|kernel|BLANK|FORBIDDEN|choice_\d+|checked_(floor_div|cdiv|mod|pow|shl|shr|float_div|to_float)"
)
_HELPERS = {
    "floor_div": ("i64", "Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)))"),
    "cdiv": ("i64", "Some(a.checked_div(b)? + i64::from(a % b != 0 && (a < 0) == (b < 0)))"),
    "mod": (
        "i64",
        "let rest = if b == -1 { 0 } else { a.checked_rem(b)? };",
        "Some(if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })",
    ),
    "pow": ("i64", "a.checked_pow(if b > 64 { 64 + b % 2 } else { b } as u32)"),
    "shl": ("i64", "if b < 0 || (a != 0 && b > 62) { None } else { a.checked_mul(1 << b.min(62)) }"),
    "shr": ("i64", "if b < 0 { None } else { Some(a >> b.min(63)) }"),
    "float_div": ("f64", "if b == 0.0 { None } else { Some(a / b) }"),
    "to_float": ("f64", "if a as f64 as i128 == i128::from(a) { Some(a as f64) } else { None }"),
}


class _RustWriter(Writer):
    operators = C_OPERATORS
    calls = {op: f"checked_{op}({{0}}, {{1}})?" for op in _HELPERS} | {
        **{op: f"i64::checked_{op}({{0}}, {{1}})?" for op in ("add", "sub", "mul")},
        **{op: f"i64::{op}({{0}}, {{1}})" for op in ("min", "max")},
        **{"times": "i64::saturating_mul({0}, {1})", "tiles": "{0} / {1} + i64::from({0} % {1} != 0)"},
        **{f"float_{op}": f"f64::{op}({{0}}, {{1}})" for op in ("min", "max")},
        **{"to_int": "i64::from({0})", "to_float": "checked_to_float({0})?", "if": "if {0} {{ {1} }} else {{ {2} }}"},
    }
    ladder_words = ("if {} {{", "}} else if {} {{", "} else {", "}")

    def __init__(self, plan: LookupPlan, prefix: str) -> None:
        super().__init__(plan, identifiers([*plan.arguments, *plan.fields], _RESERVED.fullmatch), prefix)

    def literal(self, value: Any) -> str:
        if isinstance(value, tuple | list):
            return str(list(value))
        if not isinstance(value, str):
            return str(value).lower()
        text = value.encode(errors="replace").decode().replace("\\", "\\\\").replace('"', '\\"')
        return '"' + re.sub(r"[^ -~]", lambda found: f"\\u{{{ord(found[0]):x}}}", text) + '"'

    def comment(self, text: str) -> str:
        return f"// {one_line(text)}".rstrip()

    def operand(self, term: Term, parent: Term) -> str:
        # An integer with no variable beside it would be taken for an i32.
        alone = parent.op == "if" or (parent.op in self.operators and all(arg.op == "const" for arg in parent.args))
        if alone and term.op == "const" and term.kind == "int":
            return f"{term.value}_i64"
        return super().operand(term, parent)

    def try_options(self, options: tuple[Option, ...]) -> str:
        first, *rest = (f"choice_{o.number}({', '.join(self.names[size] for size in o.sizes)})" for o in options)
        later = [call[:-2] if call.endswith("()") else f"|| {call}" for call in rest]
        return first + "".join(f".or_else({call})" for call in later) + ".ok_or(FORBIDDEN)"

    def fail(self, message: str) -> str:
        return f"Err({self.literal(message)})"

    def module(self) -> list[str]:
        fields = {"kernel": FieldType("text")} | {self.names[key]: field for key, field in self.plan.fields.items()}
        members = [f"pub {key}: {_sized(_TYPES, field)}," for key, field in fields.items()]
        zeros = [f"{key}: {_sized(_ZEROS, field)}," for key, field in fields.items()]
        lines = [
            "/// The members that the chosen kernel does not have are zero.",
            "#[derive(Clone, Copy, Debug, PartialEq)]",
            *("pub struct Choice {", *indented(members), "}", ""),
            *self._lookup(),
            "",
            f"const FORBIDDEN: &str = {self.literal(self.plan.forbidden)};",
            *("const BLANK: Choice = Choice {", *indented(zeros), "};"),
        ]
        for option in self.plan.options:
            lines += ["", *self._option(option)]
        for op, (kind, *body) in _HELPERS.items():
            if op in self.used:
                arguments = "a: i64" if op == "to_float" else f"a: {kind}, b: {kind}"
                lines += ["", f"fn checked_{op}({arguments}) -> Option<{kind}> {{", *indented(body), "}"]
        return ["#[allow(dead_code, non_snake_case)]", f"pub mod {self.prefix} {{", *indented(lines), "}"]

    def _lookup(self) -> list[str]:
        plan = self.plan
        types = _TYPES | {"text": "&str"}
        arguments = ", ".join(f"{self.names[name]}: {types[field.kind]}" for name, field in plan.arguments.items())
        negative = " || ".join(f"{self.names[size]} < 0" for size in plan.sizes)
        guard = [f"if {negative} {{", f"    return {self.fail(plan.negative)};", "}"] if negative else []
        start = f"pub fn lookup({arguments}) -> Result<Choice, &'static str> {{"
        return [start, *indented([*guard, *self.steps(plan.body)]), "}"]

    def _option(self, option: Option) -> list[str]:
        body = [f"let {self.names[name]} = {self.term(term)};" for name, term in option.locals.items()]
        for text, condition in option.folded.conditions:
            body += [self.comment(text), f"if {self.negation(condition)} {{", "    return None;", "}"]
        members = [f"kernel: {self.literal(option.candidate.kernel)}"]
        for name, term in option.values.items():
            key, value = self.names[name], self.term(self.plan.fields[name].hold(term))
            members.append(key if key == value else f"{key}: {value}")
        if len(option.values) < len(self.plan.fields):
            members.append("..BLANK")
        arguments = ", ".join(f"{self.names[size]}: i64" for size in option.sizes)
        start = f"fn choice_{option.number}({arguments}) -> Option<Choice> {{"
        return [start, *indented([*body, f"Some(Choice {{ {', '.join(members)} }})"]), "}"]


def _sized(words: dict[str, str], field: FieldType) -> str:
    return f"[{words[field.kind]}; {field.length}]" if field.length else words[field.kind]


def write(contents: Contents) -> str:
    writers = [_RustWriter(plan, name) for plan, name in plans(contents, _RESERVED.fullmatch)]
    blocks = [map(writers[0].comment, heading(contents)), *(writer.module() for writer in writers)]
    return "\n\n".join("\n".join(lines) for lines in blocks) + "\n"
