"""The glue through which the harness calls a kernel, and what the compiler's remarks on it reveal.

C cannot ask for a function's parameter types. So each buffer is passed as a type that fits no parameter, and the
compiler's warning about that names the type that was wanted. The type of a struct is learnt in the same way.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Literal

from kerndyno.backends.cpu.libraries import with_advice
from kerndyno.backends.macros import checked_entries, line_marker
from kerndyno.backends.protocol import Call, Slot
from kerndyno.backends.signatures import Kind, Parameter, describe, mismatch, place_of, require_argument_fit
from kerndyno.spec.dtypes import INTEGERS
from kerndyno.spec.errors import CompileError

_ENTRY, _ENTRY_OF, _ARGUMENTS = "<entry>", "<entry {}>", "<arguments {}>"
_STAND_IN = "kerndyno_args /* stands in for a struct */"

Numbered = tuple[int, Slot]
# By the numbers of a call and a slot: the name of the parameter's type, and whether that is a pointer.
StructTypes = dict[tuple[int, int], tuple[str, bool]]
# A pointer has one type, and no default arguments. So C++ that refuses the call through one gets a call by name.
Style = Literal["pointer", "name", "overloaded"]

SCALAR_TYPES = {
    **{f"int{bits}": f"__INT{bits}_TYPE__" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"__UINT{bits}_TYPE__" for bits in (8, 16, 32, 64)},
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}

_DIAGNOSTICS = {
    "c": ['warning "-Wincompatible-pointer-types"', 'error "-Wint-conversion"'],
    "cpp": ['warning "-Wdeprecated-declarations"', 'ignored "-Wnarrowing"'],
}
_STRICTNESS = [
    'error "-Wconversion"',
    'error "-Wfloat-conversion"',
    'ignored "-Wsign-conversion"',
    'error "-Wmissing-field-initializers"',
]

# All that a call with buffers and numbers needs is C++98.
_CPP_ADAPTORS = """
#if __cplusplus < 201103L
#define kerndyno_assert(fits, cause) (void)sizeof(char[(fits) ? 1 : -1])
#define kerndyno_null __null
#else
#define kerndyno_null nullptr
#define kerndyno_assert static_assert
#endif
template <class kerndyno_wanted, class kerndyno_tag> __attribute__((__deprecated__)) void kerndyno_wants() {}
template <class kerndyno_adaptor> kerndyno_adaptor kerndyno_adapt(void* kerndyno_address) {
  kerndyno_adaptor kerndyno_made = {kerndyno_address};
  return kerndyno_made;
}
template <class kerndyno_tag> struct kerndyno_buffer {
  void* kerndyno_address;
  template <class kerndyno_wanted> operator kerndyno_wanted*() const {
    kerndyno_wants<kerndyno_wanted, kerndyno_tag>();
    return (kerndyno_wanted*)kerndyno_address;
  }
};
template <int kerndyno_size> struct kerndyno_record {
  void* kerndyno_address;
  template <class kerndyno_type> operator kerndyno_type() const {
    kerndyno_assert(sizeof(kerndyno_type) == kerndyno_size, "the NumPy value and the parameter differ in size");
    return *(kerndyno_type*)kerndyno_address;
  }
};
#if __cplusplus >= 201103L
template <class kerndyno_type> struct kerndyno_struct {
  static kerndyno_type&& kerndyno_pass(kerndyno_type&& kerndyno_value) { return (kerndyno_type&&)kerndyno_value; }
};
template <class kerndyno_type> struct kerndyno_struct<kerndyno_type&> {
  static kerndyno_type& kerndyno_pass(kerndyno_type&& kerndyno_value) { return (kerndyno_type&)kerndyno_value; }
};
template <class kerndyno_type> struct kerndyno_struct<kerndyno_type*> {
  static kerndyno_type* kerndyno_pass(kerndyno_type&& kerndyno_value) { return &kerndyno_value; }
};
template <int kerndyno_at, class... kerndyno_all> struct kerndyno_nth { typedef kerndyno_struct<int> kerndyno_type; };
template <class kerndyno_first, class... kerndyno_rest> struct kerndyno_nth<0, kerndyno_first, kerndyno_rest...> {
  typedef kerndyno_struct<kerndyno_first> kerndyno_type;
};
template <int kerndyno_at, class kerndyno_first, class... kerndyno_rest>
struct kerndyno_nth<kerndyno_at, kerndyno_first, kerndyno_rest...> : kerndyno_nth<kerndyno_at - 1, kerndyno_rest...> {};
template <int kerndyno_at, class kerndyno_result, class... kerndyno_all>
typename kerndyno_nth<kerndyno_at, kerndyno_all...>::kerndyno_type
kerndyno_parameter(kerndyno_result (*)(kerndyno_all...));
#endif
template <class kerndyno_given, bool = __is_enum(kerndyno_given)> struct kerndyno_plain {
  typedef kerndyno_given kerndyno_type;
};
template <class kerndyno_given> struct kerndyno_plain<kerndyno_given, true> {
  typedef __underlying_type(kerndyno_given) kerndyno_type;
};
template <class kerndyno_given> kerndyno_given kerndyno_number(const kerndyno_given& kerndyno_z) { return kerndyno_z; }
#define kerndyno_complex(part) \\
  template <template <class> class kerndyno_pair> \\
  part _Complex kerndyno_number(const kerndyno_pair<part>& kerndyno_z) { \\
    part _Complex kerndyno_made = 0; \\
    __real__ kerndyno_made = kerndyno_z.real(), __imag__ kerndyno_made = kerndyno_z.imag(); \\
    return kerndyno_made; \\
  }
kerndyno_complex(float) kerndyno_complex(double)
"""
# They cannot be copied, so that no template takes one for the type of its argument.
_BY_NAME_ADAPTORS = """
template <class kerndyno_element> struct kerndyno_array {
  void* kerndyno_address;
  operator kerndyno_element*() const { return (kerndyno_element*)kerndyno_address; }
 private:
  operator bool() const;
  kerndyno_array(const kerndyno_array&);
};
template <bool> struct kerndyno_only {};
template <> struct kerndyno_only<true> { typedef int kerndyno_type; };
template <class kerndyno_given> struct kerndyno_integer {
  void* kerndyno_address;
  operator kerndyno_given&() const { return *(kerndyno_given*)kerndyno_address; }
#if __cplusplus >= 201103L
  template <class kerndyno_enum, typename kerndyno_only<__is_enum(kerndyno_enum)>::kerndyno_type = 0>
  operator kerndyno_enum() const {
    static_assert(sizeof(kerndyno_enum) == sizeof(kerndyno_given), "the enum and the integer differ in size");
    return (kerndyno_enum)*(kerndyno_given*)kerndyno_address;
  }
#endif
 private:
  kerndyno_integer(const kerndyno_integer&);
};
/* As with the volatile pointer, the kernel is not inlined. */
#ifdef __clang__
#define kerndyno_apart __attribute__((__optnone__, __noinline__))
#else
#define kerndyno_apart __attribute__((__optimize__("no-inline")))
#endif
"""

_TAG = r"kerndyno_(?P<call>\d+)_(?P<number>\d+)"
_WANTED = [
    re.compile(rf"expected .*?(?P<type>[^']*)'}}? but argument is of type 'struct {_TAG} \*"),  # gcc, C
    re.compile(rf"initialization of .*?(?P<type>[^']*)'}}? from incompatible pointer type 'struct {_TAG}"),  # a member
    re.compile(rf"initializing .*?(?P<type>[^']*)'\)? with an expression of type 'struct {_TAG}"),  # the same in clang
    re.compile(rf"passing 'struct {_TAG} \*' to parameter of type .*?'(?P<type>[^']*)'\)? \["),  # clang, C
    re.compile(rf"kerndyno_wanted = (?P<type>[^;]*); kerndyno_tag = {_TAG}"),  # gcc, C++
    re.compile(rf"'kerndyno_wants<(?P<type>[^',]*), {_TAG}>'"),  # clang, C++
]
_TYPE = r"'(?P<type>[^']*)'(?: [({]aka '(?P<aka>[^']*)'[)}])?"
_WANTED_STRUCT = [
    re.compile(rf"expected {_TYPE} but argument is of type 'struct {_TAG}'"),  # gcc
    re.compile(rf"passing 'struct {_TAG}' to parameter of incompatible type {_TYPE}"),  # clang
]
_STRICT = re.compile(r"\[-W[^]]*(conversion|shorten)|static.assert")
# gcc only warns of these, and has no name for the warning.
_EXCESS = re.compile(r"<arguments (\d+)>:(\d+):\d+: warning: excess elements")


def glue(
    calls: Sequence[Call],
    language: str,
    spellings: dict[str, str],
    types: StructTypes,
    warnings: Sequence[str] = (),
    styles: Sequence[Style] = (),
) -> str:
    """For call number i, a function `kerndyno_call_i` that takes an array of the arguments' addresses.

    The project's `warnings` are for its own code, and are turned off here.
    """
    checked_entries(calls)
    is_cpp = language == "cpp"
    ignored = [f'ignored "{flag}"' for flag in ("-Wpragmas", "-Wunknown-warning-option", "-Wpedantic", *warnings)]
    settings = *ignored * bool(warnings or is_cpp), *_STRICTNESS, *_DIAGNOSTICS[language]
    lines = [line_marker(1, _ENTRY), *(f"#pragma GCC diagnostic {setting}" for setting in settings)]
    lines += [_CPP_ADAPTORS * is_cpp, _BY_NAME_ADAPTORS * bool(styles)]
    for index, call in enumerate(calls):
        slots, style = list(enumerate(call.slots or (), 1)), styles[index] if styles else "pointer"
        # The type is in the text so that the cache cannot skip the check of a buffer of another type.
        lines += [f"struct kerndyno_{index}_{at} {{ char bits; }}; /* {slot.dtype.name} */" for at, slot in slots]
        linkage = 'extern "C" ' * is_cpp + "kerndyno_apart " * (style != "pointer")
        head = f'{linkage}__attribute__((__visibility__("default"))) void kerndyno_call_{index}(void** kerndyno_args)'
        lines += [f"{head};", line_marker(1, _ENTRY_OF.format(index)), f"{head} {{"]
        if style != "overloaded":
            # Through a volatile pointer, so that the kernel is compiled once and not inlined here again.
            pointer = f"{'__decltype' if is_cpp else '__typeof__'}(&{call.entry})"
            lines.append(f"  {pointer} volatile kerndyno_entry = &{call.entry}; (void)kerndyno_entry;")
        lines.append("  (void)kerndyno_args;")
        if call.slots is not None:
            lines.append(_CallWriter(call, index, is_cpp, spellings, types, style).statements())
        lines.append("}")
    return "\n".join(lines) + "\n"


def styles_after(log: str, calls: Sequence[Call]) -> tuple[Style, ...]:
    """For another try at C++ whose calls through pointers failed with this log. Empty if there is no use in one."""
    errors = _errors(log)
    if not errors or not errors[0].startswith("<") or _STRICT.search(errors[0]):
        return ()
    overloaded = {int(index) for index in re.findall(r"^<entry (\d+)>.*error: .*overload", log, re.MULTILINE)}
    return tuple(
        "pointer" if call.slots is None else "overloaded" if index in overloaded else "name"
        for index, call in enumerate(calls)
    )


def is_clearer(log: str, styles: Sequence[Style]) -> bool:
    """Whether the log of that try says more than the first, in which the compiler names the argument at fault."""
    ours = [line for line in _errors(log) if line.startswith("<")]
    return "overloaded" in styles or not ours or bool(_STRICT.search(ours[0]))


def lacks_types(text: str) -> bool:
    """Whether the glue in this text has a stand-in for a struct. The compiler's complaint then names its type."""
    return _STAND_IN in text


def struct_types(log: str) -> StructTypes:
    found = (match for pattern in _WANTED_STRUCT for match in pattern.finditer(log))
    return {(int(m["call"]), int(m["number"])): (m["type"], "*" in (m["aka"] or m["type"])) for m in found}


class _CallWriter:
    """Each slot is on the line of its number, so that an error shows which one it is about."""

    def __init__(
        self, call: Call, index: int, is_cpp: bool, spellings: dict[str, str], types: StructTypes, style: Style
    ) -> None:
        self._style = style
        self._call, self._index, self._is_cpp, self._spellings, self._types = call, index, is_cpp, spellings, types

    def statements(self) -> str:
        slots = list(enumerate(self._call.slots or (), 1))
        passed = _grouped([(number, slot) for number, slot in slots if slot.role != "returned"], 0)
        callee = "kerndyno_entry" if self._style == "pointer" else self._call.entry
        made = f"{callee}({', '.join(self._parameter(at, group) for at, group in enumerate(passed))})"
        for number, slot in slots:
            if slot.role == "returned":
                kept = f"{'auto' if self._is_cpp else '__auto_type'} kerndyno_returned = {made};"
                if self._is_cpp:
                    old = f"__typeof__({made}) kerndyno_returned = {made};"
                    kept = f"\n#if __cplusplus < 201103L{self._at(number)}{old}\n#else{self._at(number)}{kept}\n#endif"
                return f"{self._at(number)}{kept}{self._at(number)}{self._store(number, slot)}"
        return f"{self._at(1)}{made};"

    def _parameter(self, position: int, group: Sequence[Numbered]) -> str:
        number, slot = group[0]
        if not slot.structs and (self._is_cpp or slot.is_buffer or slot.dtype.name in self._spellings):
            return self._value(number, slot)
        if self._style == "overloaded":
            return self._at(number) + self._braced(group, 1)
        if self._is_cpp:
            wanted = f"decltype(kerndyno_parameter<{position}>(kerndyno_entry))"
            return f"{self._at(number)}{wanted}::kerndyno_pass({self._braced(group, 1)})"
        if (self._index, number) not in self._types:
            return f"{self._at(number)}*(struct kerndyno_{self._index}_{number}*){_STAND_IN}"
        name, is_pointer = self._types[self._index, number]
        if slot.structs:
            return (
                self._at(number)
                + (f"&(__typeof__(*({name})0))" if is_pointer else f"({name})")
                + self._braced(group, 1)
            )
        if is_pointer:
            cause = f"{place_of(self._call, number - 1)} is a pointer, and was given {describe(slot)}"
            raise mismatch(self._call, f"{cause}. Pass it in a buffer: kd.In(np.array([value]))")
        return f"{self._at(number)}__extension__({{ {_same_size(name, slot)} *({name}*){_address(number)}; }})"

    def _braced(self, members: Sequence[Numbered], depth: int) -> str:
        groups = _grouped(members, depth)
        values = (self._braced(g, depth + 1) if g[0][1].structs[depth:] else self._value(*g[0]) for g in groups)
        return f"{{{', '.join(values)}}}"

    def _value(self, number: int, slot: Slot) -> str:
        address, tag = _address(number), f"kerndyno_{self._index}_{number}"
        spelling = self._spellings.get(slot.dtype.name)
        if slot.role == "null":
            value = "kerndyno_null" if self._is_cpp else "(void*)0"
        elif slot.is_buffer and spelling and self._style == "overloaded":
            value = f"*(kerndyno_array<{spelling}>*)&{address}"
        elif slot.is_buffer:
            value = _adapted(f"kerndyno_buffer<{tag}>", address) if self._is_cpp else f"(struct {tag}*){address}"
        elif slot.dtype.name in INTEGERS and self._style != "pointer":
            value = f"*(kerndyno_integer<{spelling}>*)&{address}"
        elif spelling:
            value = f"*({spelling}*){address}"
        elif self._is_cpp:
            value = _adapted(f"kerndyno_record<{slot.dtype.itemsize}>", address)
        else:
            raise mismatch(self._call, f"in C, {describe(slot)} cannot be in a kd.Struct. Give its members one by one")
        return self._at(number) + value

    def _store(self, number: int, slot: Slot) -> str:
        if slot.dtype.name not in self._spellings:
            copy = f"__builtin_memcpy({_address(number)}, &kerndyno_returned, {slot.dtype.itemsize});"
            return f"{_same_size('kerndyno_returned', slot, self._is_cpp)} {copy}"
        value = "kerndyno_returned"
        if self._is_cpp:
            plain = f"(kerndyno_plain<__typeof__({value})>::kerndyno_type){value}"
            value = f"kerndyno_number({value})" if slot.dtype.kind == "c" else plain
        return f"*({self._spellings[slot.dtype.name]}*){_address(number)} = {value};"

    def _at(self, number: int) -> str:
        if self._style != "pointer":  # gcc would blame the first argument for any, so the line is that of none
            number = len(self._call.slots or ()) + 1
        return f"\n{line_marker(number, _ARGUMENTS.format(self._index))}\n"


def _grouped(slots: Sequence[Numbered], depth: int) -> list[list[Numbered]]:
    """Each slot by itself, except that those of one struct at this depth stay together."""
    return [list(group) for _, group in groupby(slots, lambda one: one[1].structs[depth : depth + 1] or one[0])]


def _adapted(adaptor: str, address: str) -> str:
    return f"kerndyno_adapt<{adaptor} >({address})"


def _errors(log: str) -> list[str]:
    return [line for line in log.splitlines() if re.search(r"\berror: ", line)]


def _address(number: int) -> str:
    return f"kerndyno_args[{number - 1}]"


def _same_size(sized: str, slot: Slot, is_cpp: bool = False) -> str:
    cause = f"the NumPy value has {slot.dtype.itemsize} bytes, and {sized} differs in size. Try align=True in its dtype"
    return f'{"kerndyno_assert" if is_cpp else "_Static_assert"}(sizeof({sized}) == {slot.dtype.itemsize}, "{cause}");'


def explain_failure(log: str, calls: Sequence[Call]) -> Exception:
    """For a source that compiles by itself: a missing entry, arguments that do not fit, or a failed instantiation."""
    theirs = _without_glue(log)
    errors = _errors(log)
    if not errors or not errors[0].startswith("<"):
        return CompileError(with_advice(theirs))
    cause = re.sub("(function )?'?kerndyno_entry'?", "the kernel", errors[0].partition("error: ")[2])
    # For an error within an adaptor, gcc gives the argument's place just before it, and clang after it.
    at, before, after = r"<arguments (\d+)>:(\d+)", *log.split(errors[0], 1)
    place = re.match(at, errors[0]) or re.search(rf"{at}.*required from here\n\Z", before) or re.search(at, after)
    if place and (errors[0].startswith("<arguments") or "static" in cause):
        call = calls[int(place[1])]
        cause = re.sub(r"'?(struct )?kerndyno_(\d+_\d+ \*|buffer<\w+>)'?", "a buffer", cause)
        slots, line = call.slots or (), int(place[2])
        cause = cause.replace("kerndyno_returned", "the return value")
        # A wrong count is no one argument's fault.
        if re.search("missing (field|init)|excess elements|initializer list|too many init", cause):
            cause = f"the members of a kd.Struct are not those of its struct: {cause}"
        elif "kerndyno_parameter" in cause or "'decltype' was not" in cause:
            cause = "a kd.Struct needs C++11 or later. Give a newer -std= in options"
        elif re.search(f"private|call (to|of overloaded) '{re.escape(call.entry.split('::')[-1])}[('<]", cause):
            advice = "Set entry= to a template's instance, such as k<float>, or to a function that calls yours"
            cause = f"no single overload takes just these types. {advice}"
        elif line <= len(slots) and not re.search("too (many|few) arg|no matching", cause):
            verb = "does not fit" if slots[line - 1].role == "returned" else "cannot take"
            cause = f"{place_of(call, line - 1)} {verb} {describe(slots[line - 1])}: {cause}"
        return mismatch(call, re.sub(r" \[-\S+\]$", "", cause))
    entries = " or ".join(dict.fromkeys(call.entry for call in calls))
    return CompileError(f"error: there is no single function {entries} ({cause}). Set entry= to the one to run.")


def require_fit(log: str, calls: Sequence[Call]) -> None:
    """By the warnings of a build that went well."""
    if excess := _EXCESS.search(log):
        call = calls[int(excess[1])]
        slot = (call.slots or ())[int(excess[2]) - 1]
        raise mismatch(call, f"its struct has no member left for {describe(slot)}")
    for pattern in _WANTED:
        for match in pattern.finditer(log):
            if parameter := _pointee(match["type"]):
                require_argument_fit(calls[int(match["call"])], int(match["number"]) - 1, parameter)


def _without_glue(log: str) -> str:
    """A diagnostic is a line and the indented ones after it."""
    diagnostics = re.split(r"\n(?=\S)", log)
    return "\n".join(d for d in diagnostics if "undefined reference" in d or not re.search("^<|kerndyno_", d)).strip()


def _pointee(spelling: str) -> Parameter | None:
    """The arithmetic type that a pointer type, as a compiler prints it, points to."""
    words = set(re.sub(r"\b(const|volatile|(__)?restrict(__)?)\b", "", spelling).strip().removesuffix("*").split())
    for name, size in (("double", 8), ("float", 4), ("_Float16", 2)):
        if words == {name}:
            return Parameter(True, "float", size)
    if not words or words - {"signed", "unsigned", "short", "long", "int"}:
        return None
    kind: Kind = "uint" if "unsigned" in words else "int"
    return Parameter(True, kind, 8 if "long" in words else 2 if "short" in words else 4)
