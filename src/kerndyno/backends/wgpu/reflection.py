"""What a WGSL source declares. wgpu reports none of it, and enforces few of the limits that depend on it.

The source has passed naga, so it is well formed. Its constant expressions are left to naga too: see `expressions`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

_ATTRIBUTE = re.compile(r"\s*@\s*(\w+)\s*")
_VARIABLE = re.compile(r"var\s*(?:<([^>]*)>)?\s*(\w+)\s*(?::([^=]*))?")
_OVERRIDE = re.compile(r"override\s+(\w+)\s*(?::([^=]*))?")
_SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}


@dataclass(frozen=True)
class Variable:
    """`space` is empty for a texture or a sampler."""

    name: str
    space: str
    writable: bool
    type: str
    attributes: Mapping[str, list[str]]


@dataclass(frozen=True)
class Override:
    """`type` is empty where it is inferred, and `id`, an expression, where there is no @id."""

    type: str
    id: str


@dataclass(frozen=True)
class Layout:
    """A type in memory. `parts` holds each member's offset and layout; for an array, those of its first element.

    An array without a length counts as one element. If the type is or ends in one, `stride` is the distance between
    its elements, and `head` the offset of the first.
    """

    size: int
    align: int
    scalar: str = ""
    parts: tuple[tuple[int, "Layout"], ...] = ()
    count: int = 1
    head: int = 0
    stride: int = 0

    def scalars(self, offset: int = 0) -> Iterator[tuple[int, str]]:
        """The offset and type of each scalar in it."""
        if self.scalar:
            yield offset, self.scalar
        for repeat in range(self.count):
            for start, part in self.parts:
                yield from part.scalars(offset + repeat * (self.size // self.count) + start)


class Reflection:
    def __init__(self, text: str) -> None:
        self.entries: dict[str, list[str]] = {}  # the arguments of each one's @workgroup_size
        self.variables: dict[str, Variable] = {}
        self.overrides: dict[str, Override] = {}
        self._structs: dict[str, list[tuple[dict[str, list[str]], str]]] = {}
        self._members: dict[str, tuple[str, ...]] = {}
        self._aliases: dict[str, str] = {}
        self._named_by: dict[str, set[str]] = {}
        for declaration in _declarations(without_comments(text)):
            attributes, rest = _split_attributes(declaration)
            if function := re.match(r"fn\s+(\w+)", rest):
                self._named_by[function[1]] = _free_names(rest[function.end() :])
                if "compute" in attributes:
                    self.entries[function[1]] = attributes["workgroup_size"]
            elif struct := re.match(r"struct\s+(\w+)\s*\{(.*)\}", rest, re.DOTALL):
                members = [*map(_split_attributes, _split(struct[2]))]
                self._members[struct[1]] = tuple(member.partition(":")[0].strip() for _, member in members)
                self._structs[struct[1]] = [(marks, member.partition(":")[2].strip()) for marks, member in members]
            elif alias := re.match(r"alias\s+(\w+)\s*=(.*)", rest, re.DOTALL):
                self._aliases[alias[1]] = alias[2].strip()
            elif override := _OVERRIDE.match(rest):
                self.overrides[override[1]] = Override((override[2] or "").strip(), attributes.get("id", [""])[0])
            elif (variable := _VARIABLE.match(rest)) and "private" not in (variable[1] or ""):
                space, *access = _split(variable[1] or "") or [""]
                writable = access == ["read_write"]
                self.variables[variable[2]] = Variable(variable[2], space, writable, variable[3].strip(), attributes)

    def used_by(self, entry: str) -> list[Variable]:
        reached, pending = set[str](), [entry]
        while pending:
            new = self._named_by.get(pending.pop(), set()) - reached
            reached |= new
            pending += new
        return [variable for name, variable in self.variables.items() if name in reached]

    def members(self, kind: str) -> tuple[str, ...]:
        """Their names, if this type is a struct."""
        return self.members(self._aliases[kind]) if kind in self._aliases else self._members.get(kind, ())

    def expressions(self, entries: Sequence[str]) -> list[str]:
        """The place of every variable, and the sizes that these entries depend on.

        Other sizes are left out, as they may need an override that is not set. A place never does.
        """
        found = [size for entry in entries for size in self.entries[entry]]
        for variable in self.variables.values():
            found += [variable.attributes[key][0] for key in ("group", "binding") if key in variable.attributes]
        types = [variable.type for entry in entries for variable in self.used_by(entry)]
        while types:
            name, arguments = _template(types.pop())
            if name in self._aliases:
                types.append(self._aliases[name])
            elif name in self._structs:
                for attributes, member in self._structs[name]:
                    types.append(member)
                    found += [attributes[key][0] for key in ("align", "size") if key in attributes]
            elif name == "array":
                types.append(arguments[0])
                found += arguments[1:]
        return list(dict.fromkeys(found))

    def layout(self, kind: str, values: Mapping[str, int]) -> Layout:
        """By WGSL's rules for alignment and size. `values` holds those of `expressions`."""
        name, arguments = _template(kind)
        if name in self._aliases or name == "atomic":
            return self.layout(self._aliases.get(name) or arguments[0], values)
        if name in self._structs:
            parts, end, align = [], 0, 1
            for attributes, member in self._structs[name]:
                part = self.layout(member, values)
                own = {
                    key: values[attributes[key][0]] if key in attributes else getattr(part, key)
                    for key in ("align", "size")
                }
                parts.append((_round_up(end, own["align"]), part))
                end, align = parts[-1][0] + own["size"], max(align, own["align"])
            start, last = parts[-1]
            return Layout(_round_up(end, align), align, parts=tuple(parts), head=start, stride=last.stride)
        if name == "array":
            count = values[arguments[1]] if arguments[1:] else 1
            return _repeated(self.layout(arguments[0], values), count, open_ended=not arguments[1:])
        if shaped := re.fullmatch(r"(?:vec|mat(\d)x)(\d)([fhiu]?)", name):
            scalar, length = self.layout(_SUFFIXES.get(shaped[3]) or arguments[0], values), int(shaped[2])
            vector = Layout(
                length * scalar.size, (length + length % 2) * scalar.size, parts=((0, scalar),), count=length
            )
            return _repeated(vector, int(shaped[1])) if shaped[1] else vector
        size = int(name[1:]) // 8 if name[1:].isdigit() else 4
        return Layout(size, size, name)


def without_comments(text: str) -> str:
    """Block comments nest."""
    kept, depth, position = [], 0, 0
    while mark := re.compile(r"/\*|\*/" if depth else r"/\*|//.*").search(text, position):
        kept.append("" if depth else text[position : mark.start()])
        depth += {"/*": 1, "*/": -1}.get(mark[0], 0)
        position = mark.end()
    return " ".join([*kept, "" if depth else text[position:]])


def _repeated(element: Layout, count: int, open_ended: bool = False) -> Layout:
    stride = _round_up(element.size, element.align)
    return Layout(count * stride, element.align, parts=((0, element),), count=count, stride=stride if open_ended else 0)


def _round_up(value: int, step: int) -> int:
    return value + -value % step


def _declarations(code: str) -> Iterator[str]:
    depth = start = 0
    for mark in re.finditer(r"[{};]", code):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth == 0:
            yield code[start : mark.end()].rstrip(";").strip()
            start = mark.end()


def _split_attributes(text: str) -> tuple[dict[str, list[str]], str]:
    attributes = {}
    while attribute := _ATTRIBUTE.match(text):
        text, end, depth = text[attribute.end() :], 0, 0
        while end < len(text) and (depth or (end == 0 and text[0] == "(")):
            depth += {"(": 1, ")": -1}.get(text[end], 0)
            end += 1
        attributes[attribute[1]], text = _split(text[:end][1:-1]), text[end:]
    return attributes, text.strip()


def _template(kind: str) -> tuple[str, list[str]]:
    name, _, arguments = kind.partition("<")
    return name.strip(), _split(arguments.rpartition(">")[0])


def _split(text: str) -> list[str]:
    """At the commas outside all brackets. Within round ones, < and > are operators."""
    parts, start, open_brackets = [], 0, list[str]()
    for mark in re.finditer(r"<<|<=|[()\[\]<>,]", text):
        innermost = open_brackets[-1] if open_brackets else ""
        if mark[0] in "([" or (mark[0] == "<" and innermost in ("", "<")):
            open_brackets.append(mark[0])
        elif mark[0] in ")]" or (mark[0] == ">" and innermost == "<"):
            open_brackets.pop()
        elif mark[0] == "," and not innermost:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]


def _free_names(function: str) -> set[str]:
    """The names in a function's body that are neither its parameters nor its own variables."""
    head, _, body = function.partition("{")
    scopes, names, declaring, loop_depths = [set(re.findall(r"(\w+)\s*:", head))], set(), "", []
    pattern = r"\.\s*\w+|\b(?:let|const|var)\b\s*(?:<[^>]*>)?\s*(\w+)|\w+|[{};]"
    for token in re.finditer(pattern, body.rpartition("}")[0]):
        if token[1]:
            declaring = token[1]
        elif token[0] == ";":  # a declaration hides a name only after its own initial value
            scopes[-1].add(declaring)
            declaring = ""
        elif token[0] in ("{", "for"):  # a loop's header is a scope that ends with its body
            scopes.append(set())
            loop_depths += [len(scopes)] if token[0] == "for" else []
        elif token[0] == "}":
            scopes.pop()
            if loop_depths and loop_depths[-1] == len(scopes):
                del scopes[loop_depths.pop() - 1]
        elif not any(token[0] in scope for scope in scopes):
            names.add(token[0])
    return names
