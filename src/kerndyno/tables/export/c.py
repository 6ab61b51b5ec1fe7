"""A table as a header for C99 and C++11."""

import re
import zlib
from typing import Any

from kerndyno.tables.document import Contents
from kerndyno.tables.export.config_lists import ConfigList, config_lists, source_text
from kerndyno.tables.export.plan import LookupPlan, Option
from kerndyno.tables.export.writer import (
    C_OPERATORS,
    Writer,
    heading,
    identifiers,
    indented,
    one_line,
    plans,
    size_factors,
    unused,
)
from kerndyno.tables.model import KernelConfig
from kerndyno.tables.terms import constant

_TYPES = {"bool": "bool ", "int": "int64_t ", "float": "double ", "text": "const char *"}
# Keywords of either language, macros of the standard headers and of compilers, and the header's own names.
_RESERVED = re.compile(
    r"alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|co_return|co_yield"
    r"|compl|concept|const|const_cast|consteval|constexpr|constinit|continue|contract_assert|decltype|default|delete|do"
    r"|double|dynamic_cast|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|mutable"
    r"|namespace|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|register|reinterpret_cast"
    r"|requires|restrict|return|short|signed|sizeof|static|static_assert|static_cast|struct|switch|template|this"
    r"|thread_local|throw|true|try|typedef|typeid|typename|typeof|typeof_unqual|union|unsigned|using|virtual|void"
    r"|volatile|while|xor|xor_eq|(u?int\d+|char\d+|wchar|size)_t"
    r"|NULL|EOF|BUFSIZ|NAN|INFINITY|I|complex|errno|stdin|stdout|stderr|linux|unix|i386"
    r"|(U?INT(_LEAST|_FAST|PTR|MAX)?\d*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_(MIN|MAX|WIDTH)"
    r"|choice|found|ok|kernel|kernel_id|error|strcmp|memset"
)
# Names, numbers, types, operators and flags. They can neither end a macro's argument nor open a comment or a string.
_PLAIN_PART = r"(?:[\w .,:+*%<>=!&|^~\[\]-]|/(?![/*]))"
_PLAIN_CODE = re.compile(rf"(?!.*(?:%:|__VA_|_Pragma))(?:{_PLAIN_PART}|\({_PLAIN_PART}*\))+", re.ASCII)
# Operations that can fail, as: when they do, and their value when they do not.
_CHECKED = {
    "add": ("b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b", "a + b"),
    "sub": ("b > 0 ? a < INT64_MIN + b : a > INT64_MAX + b", "a - b"),
    "mul": (
        "a > 0 ? (b > 0 ? a > INT64_MAX / b : b < INT64_MIN / a)\n"
        "              : (b > 0 ? a < INT64_MIN / b : a != 0 && b < INT64_MAX / a)",
        "a * b",
    ),
    "floor_div": ("b == 0 || (a == INT64_MIN && b == -1)", "a / b - (a % b != 0 && (a < 0) != (b < 0))"),
    "cdiv": ("b == 0 || (a == INT64_MIN && b == -1)", "a / b + (a % b != 0 && (a < 0) == (b < 0))"),
    "mod": ("b == 0", "b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0)"),
    "shl": (
        "b < 0 || (a != 0 && (b > 62 || a > INT64_MAX >> b || a < -(INT64_MAX >> b) - 1))",
        "a == 0 ? 0 : a * (INT64_C(1) << b)",
    ),
    "shr": ("b < 0", "a < 0 ? ~(~a >> (b > 63 ? 63 : b)) : a >> (b > 63 ? 63 : b)"),
    "float_div": ("b == 0", "a / b"),
}
_HELPERS = {
    op: "static inline {0} @_{1}({0} a, {0} b, bool *ok) {{\n    if ({2}) {{\n        *ok = false;\n        return 0;\n"
    "    }}\n    return {3};\n}}".format("double" if op == "float_div" else "int64_t", op, *parts)
    for op, parts in _CHECKED.items()
} | {
    "pow": """\
static inline int64_t @_pow(int64_t a, int64_t b, bool *ok) {
    int64_t power = 1;
    for (; b > 0; b /= 2) {
        if (b % 2 != 0) power = @_mul(power, a, ok);
        if (b > 1) a = @_mul(a, a, ok);
    }
    return power;
}""",
    "to_float": """\
static inline double @_to_float(int64_t a, bool *ok) {
    if ((double)a >= 9223372036854775808.0 || (int64_t)(double)a != a) *ok = false;
    return (double)a;
}""",
    "to_int": "static inline int64_t @_to_int(bool a) { return a; }",
    "tiles": "static inline int64_t @_tiles(int64_t a, int64_t b) { return a / b + (a % b != 0); }",
    "times": """\
static inline int64_t @_times(int64_t a, int64_t b) {
    return b != 0 && a > INT64_MAX / b ? INT64_MAX : a * b;
}""",
    "min": "static inline int64_t @_min(int64_t a, int64_t b) { return b < a ? b : a; }",
    "max": "static inline int64_t @_max(int64_t a, int64_t b) { return b > a ? b : a; }",
    "float_min": "static inline double @_float_min(double a, double b) { return b < a ? b : a; }",
    "float_max": "static inline double @_float_max(double a, double b) { return b > a ? b : a; }",
}


class _CWriter(Writer):
    operators = C_OPERATORS | {"if": "{0} ? {1} : {2}"}
    calls = {op: f"{{prefix}}_{op}({{0}}, {{1}}{', &ok' * ('*ok' in code)})" for op, code in _HELPERS.items()} | {
        "to_float": "{prefix}_to_float({0}, &ok)",
        "to_int": "{prefix}_to_int({0})",
    }
    ladder_words = ("if ({}) {{", "}} else if ({}) {{", "} else {", "}")

    def __init__(self, plan: LookupPlan, prefix: str) -> None:
        own = re.compile(rf"{prefix}_({'|'.join(_HELPERS)}|none|lookup|kernel|choice(_\d+)?|config_\d+)")
        names = identifiers(
            [*plan.arguments, *plan.fields], lambda name: _RESERVED.fullmatch(name) or own.fullmatch(name)
        )
        super().__init__(plan, names, prefix)
        self.ids = {name: f"{prefix}_kernel_{word}" for name, word in identifiers(plan.kernels).items()}
        self.config_id = unused("config_id", names.values())

    def literal(self, value: Any) -> str:
        if not isinstance(value, str):
            return str(value).lower()
        # Octal escapes end after three digits, unlike hex ones. Two question marks would start a trigraph.
        escapes = {ord('"'): '\\"', ord("\\"): "\\\\"}
        data = value.encode(errors="surrogatepass")
        text = "".join(escapes.get(byte, chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in data)
        return '"' + re.sub(r"(?<=\?)\?", r"\\?", text) + '"'

    def comment(self, text: str) -> str:
        return f"/* {_inert(text)} */"

    def size(self, size: int) -> str:
        first, *rest = size_factors(size)
        return " * ".join([f"INT64_C({first})" if size >= 2**31 else first, *rest])

    def equality(self, name: str, value: str, kind: str) -> str:
        return f"strcmp({name}, {value}) == 0" if kind == "text" else f"{name} == {value}"

    def try_options(self, options: tuple[Option, ...]) -> str:
        calls = [
            f"{self.prefix}_choice_{option.number}({', '.join(['&choice', *(self.names[s] for s in option.sizes)])})"
            for option in options
        ]
        return f"found = {' || '.join(calls)};"

    def fail(self, message: str) -> str:
        return f"return {self.prefix}_none({self.literal(message)});"

    def blocks(self) -> list[str]:
        functions = [*map(self._option, self.plan.options), self._lookup()]
        used = self.used | ({"mul"} if "pow" in self.used else set())
        helpers = [code.replace("@", self.prefix) for op, code in _HELPERS.items() if op in used]
        if any("*ok" in helper for helper in helpers):
            helpers[0] = f"/* Python's arithmetic. An overflow or a division by zero clears *ok. */\n{helpers[0]}"
        lists = config_lists(self.plan, self.prefix)
        macros = [macro(one) for one in lists for macro in (self._x_macro, self._dispatcher)]
        templates = [*map(self._config_type, self.plan.config_ids), *map(self._dispatch, lists)]
        return [
            self._types(),
            *helpers,
            *("\n".join(lines) for lines in functions),
            *macros,
            '#ifdef __cplusplus\nextern "C++" {',  # the header may be included inside extern "C"
            *("\n".join(lines) for lines in templates),
            "}\n#endif",
        ]

    def _types(self) -> str:
        prefix = self.prefix
        ids = [f"{prefix}_no_kernel", *self.ids.values()]
        members = [
            "const char *error; /* NULL, or why the table has no choice */",
            "const char *kernel;",
            f"{prefix}_kernel kernel_id;",
            *(
                f"{_TYPES[field.kind]}{self.names[name]}{f'[{field.length}]' if field.length else ''};"
                for name, field in self.plan.fields.items()
            ),
            f"int {self.config_id}; /* the config's number in {prefix}_CONFIGS, or 0 */",
        ]
        none = [f"{prefix}_choice choice;", "memset(&choice, 0, sizeof choice);", "choice.error = error;"]
        return "\n".join(
            [
                *("typedef enum {", ",\n".join(indented(ids)), f"}} {prefix}_kernel;", ""),
                "/* The members that the chosen kernel does not have are zero. */",
                *("typedef struct {", *indented(members), f"}} {prefix}_choice;", ""),
                f"static inline {prefix}_choice {prefix}_none(const char *error) {{",
                *indented([*none, "return choice;"]),
                "}",
            ]
        )

    def _option(self, option: Option) -> list[str]:
        fields = self.plan.fields
        code = [f"{_TYPES[term.kind]}{self.names[name]} = {self.term(term)};" for name, term in option.locals.items()]
        tests = [(self.negation(condition), text) for text, condition in option.folded.conditions]
        code += [f"if ({test}) return false; {self.comment(text)}" for test, text in tests]
        kernel = option.candidate.kernel
        stores = [f"choice->kernel = {self.literal(kernel)};", f"choice->kernel_id = {self.ids[kernel]};"]
        stores.append(f"choice->{self.config_id} = {self.plan.config_ids[option.candidate]};")
        for name, term in option.values.items():
            if fields[name].length:
                stores += [f"choice->{self.names[name]}[{index}] = {item};" for index, item in enumerate(term.value)]
            else:  # C widens a variable by itself
                value = self.term(fields[name].hold(term) if term.op == "const" else term)
                cast = "(double)" if term.op != "const" and fields[name].kind == "float" != term.kind else ""
                stores.append(f"choice->{self.names[name]} = {cast}{value};")
        if any("&ok" in self.calls.get(part.op, "") for part in option.folded.walk()):
            code = ["bool ok = true;", *code, "if (!ok) return false;"]
        arguments = ", ".join([f"{self.prefix}_choice *choice", *(f"int64_t {self.names[s]}" for s in option.sizes)])
        start = f"static inline bool {self.prefix}_choice_{option.number}({arguments}) {{"
        return [start, *indented([*code, *stores, "return true;"]), "}"]

    def _lookup(self) -> list[str]:
        plan, prefix = self.plan, self.prefix
        arguments = ", ".join(f"{_TYPES[field.kind]}{self.names[name]}" for name, field in plan.arguments.items())
        body = [f"{prefix}_choice choice = {prefix}_none(NULL);", "bool found = false;"]
        if plan.sizes:
            body.append(f"if ({' || '.join(f'{self.names[s]} < 0' for s in plan.sizes)}) {self.fail(plan.negative)}")
        body += [*self.steps(plan.body), f"if (!found) {self.fail(plan.forbidden)}", "return choice;"]
        return [f"static inline {prefix}_choice {prefix}_lookup({arguments or 'void'}) {{", *indented(body), "}"]

    def _x_macro(self, configs: ConfigList) -> str:
        rows = [
            [str(number), self.ids[one.kernel], *(self._argument(one.config.get(name, 0)) for name in configs.params)]
            for one, number in configs.ids.items()
        ]
        x = unused("X", re.findall(r"\w+", ascii(rows)))
        about = f"{x}({', '.join([self.config_id, 'kernel_id', *configs.params])}) for each config that is chosen."
        calls = [f"{x}({', '.join(row)})" for row in rows]
        return f"{self.comment(about)}\n{_macro(f'{configs.name}_CONFIGS({x})', calls)}"

    def _argument(self, value: Any) -> str:
        """A value as one argument of a macro: as the kernel saw it, or as a string where that could do harm."""
        text = source_text(value)
        if not _PLAIN_CODE.fullmatch(text):
            return self.literal(text)
        return f"({text})" if "," in text else text

    def _dispatcher(self, configs: ConfigList) -> str:
        numbers = configs.ids.values()
        cases = [f"case {number}: return entry##_{number};" for number in numbers]
        body = [
            *(f"extern __typeof__(entry) entry##_{number};" for number in numbers),
            f"static inline __typeof__(entry) *name({self.prefix}_choice choice) {{",
            *indented(self._switch(cases, "NULL")),
            "}",
        ]
        about = "Defines name(choice), which gives the function entry_N that was compiled for config N, or NULL."
        return f"{self.comment(about)}\n{_macro(f'{configs.name}_DISPATCHER(name, entry)', body)}"

    def _config_type(self, one: KernelConfig) -> list[str]:
        number = self.plan.config_ids[one]
        members = [f"int {self.config_id} = {number}", f"{self.prefix}_kernel kernel_id = {self.ids[one.kernel]}"]
        for name, value in one.config.items():
            field = self.plan.fields[name]
            if field.length:
                members.append(f"int64_t {self.names[name]}[{field.length}] = {{{', '.join(map(str, value))}}}")
            else:
                members.append(f"{_TYPES[field.kind]}{self.names[name]} = {self.term(field.hold(constant(value)))}")
        constants = indented(f"static constexpr {member};" for member in members)
        return [f"struct {self.prefix}_config_{number} {{", *constants, "};"]

    def _dispatch(self, configs: ConfigList) -> list[str]:
        cases = [f"case {n}: call({self.prefix}_config_{n}()); return true;" for n in configs.ids.values()]
        arguments = f"const {self.prefix}_choice &choice, Call &&{'call' if cases else ''}"
        return [
            f"/* Calls call(config) if the choice is in {configs.name}_CONFIGS. Its members are constants. */",
            f"template <class Call> inline bool {configs.name}_dispatch({arguments}) {{",
            *indented(self._switch(cases, "false")),
            "}",
        ]

    def _switch(self, cases: list[str], otherwise: str) -> list[str]:
        return [f"switch (choice.{self.config_id}) {{", *indented([*cases, f"default: return {otherwise};"]), "}"]


def _macro(head: str, lines: list[str]) -> str:
    return " \\\n".join([f"#define {head}", *indented(lines)])


def _inert(text: str) -> str:
    """Text that neither ends a comment, opens one, nor holds a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", one_line(text))


def write(contents: Contents) -> str:
    problems = plans(contents)
    code = [block for plan, prefix in problems for block in _CWriter(plan, prefix).blocks()]
    # With a digest in the guard, two tables of one problem clash aloud instead of one hiding the other.
    words = re.findall(r"[A-Za-z0-9]+", " ".join(plan.problem for plan, _ in problems))
    guard = "_".join(["KERNDYNO", *words, f"{zlib.crc32(ascii(code).encode()):08x}", "H"]).upper()
    blocks = [
        "\n".join(["/*", *(f" * {_inert(line)}".rstrip() for line in heading(contents)), " */"]),
        f"#ifndef {guard}\n#define {guard}",
        "#include <stdbool.h>\n#include <stdint.h>\n#include <string.h>",
        *code,
        "#endif",
    ]
    return "\n\n".join(blocks) + "\n"
