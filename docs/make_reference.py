"""Writes reference.md from the command line's help and the public docstrings: python docs/make_reference.py"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import typer

import kerndyno as kd
from kerndyno.cli import app

PAGE = Path(__file__).with_name("reference.md")
# Only the library makes these, so their constructors are not public.
GIVEN = ("Buffer", "Comparison", "Device", "Measurement", "Program", "Table", "Trial", "Verdict", "Verdicts")

INTRODUCTION = """# Reference

<!-- Made by docs/make_reference.py. To change it, edit the docstrings or the help, and run that script. -->

This page holds what `kerndyno COMMAND --help` and `help(kd.NAME)` print, after `import kerndyno as kd`.
"""


def public_callables():
    """Each public function, class, method and property, by the name that a user writes."""
    for name in sorted(kd.__all__, key=lambda name: (name.lower(), name.swapcase())):
        yield name, (value := getattr(kd, name))
        for member, held in vars(value).items() if inspect.isclass(value) else ():
            if not member.startswith("_") and isinstance(held, property | cached_property):
                yield f"{name}.{member}", held
            elif not member.startswith("_") and inspect.isroutine(method := getattr(value, member)):
                yield f"{name}.{member}", method


def parameters(name, value):
    """Without annotations. None for what a user does not call."""
    if not callable(value) or name in GIVEN or (inspect.isclass(value) and issubclass(value, Exception)):
        return None
    listed = inspect.signature(value).parameters.values()
    return [one.replace(annotation=one.empty) for one in listed if one.name != "self"]


def call(name, value):
    listed = parameters(name, value)
    return name if listed is None else f"{name}{inspect.Signature(listed)}"


def prose(text):
    """A docstring's mention of a page becomes a link."""
    return re.sub(r"\bdocs/([\w/]+)\.md", r"[\1](\1.md)", text)


def table(heading, rows):
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *(f"| {name} | {text} |" for name, text in cells)])


def docstring(value):
    """Its paragraphs, with a table for each section of arguments or attributes."""
    for paragraph in (inspect.getdoc(value) or "").split("\n\n"):
        heading, _, body = paragraph.partition(":\n")
        if heading in ("Args", "Attributes"):
            rows = re.findall(r"^    (\S[^:]*): (.*(?:\n {5}.*)*)", body, re.M)
            quoted = [(re.sub(r"[*\w]+", r"`\g<0>`", names), prose(text)) for names, text in rows]
            yield table("Argument" if heading == "Args" else "Attribute", quoted)
        else:
            yield prose(paragraph)


def python_api():
    callables = dict(public_callables())
    for name, value in callables.items():
        if "." in name:
            continue
        yield f"### kd.{name}" + " (class)" * (name != name.lower() and name.lower() in callables)
        if parameters(name, value) is not None:
            yield f"`kd.{call(name, value)}`"
        yield from docstring(value)
        members = {key.partition(".")[2]: held for key, held in callables.items() if key.startswith(f"{name}.")}
        for member, held in members.items():
            if held.__doc__:
                yield f"**`.{call(member, held)}`** " + "\n\n".join(docstring(held))


def flag(option):
    if option.param_type_name == "argument":
        return f"`{option.metavar or option.name.upper()}`", option.help or ""
    default = f" By default `{option.default}`." if option.default not in (None, (), []) and not option.is_flag else ""
    text = re.sub(r"\s*\[default: (.*)\]", r" By default `\1`.", option.help or "")
    return f"`{' '.join(filter(None, [*option.opts, option.metavar]))}`", text + default


def commands():
    root = typer.main.get_command(app)
    yield inspect.cleandoc(root.help)
    yield table("Flag", map(flag, root.params))
    for name, command in root.commands.items():
        yield from (f"### kerndyno {name}", inspect.cleandoc(command.help), table("Flag", map(flag, command.params)))


def page():
    parts = [INTRODUCTION.strip(), "## Commands", *commands(), "## Python", *python_api()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
