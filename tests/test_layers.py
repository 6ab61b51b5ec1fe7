"""Each part imports only what docs/development.md allows."""

import ast
import re
from importlib.util import resolve_name

import pytest
from kit import ROOT

import kerndyno as kd

PACKAGE = ROOT / "src" / "kerndyno"
PUBLIC = "the public API"
ALLOWED = {
    "spec": (),
    "backends": ("spec",),
    "measuring": ("spec", "backends.protocol"),
    "searching": ("spec",),
    "results": ("spec",),
    "runner": ("spec", "backends", "measuring"),
    "callables": ("spec", "backends", "measuring", "runner"),
    # It finds the built-in workloads by their names, as it finds problem files, and can name none of them.
    "tuning": ("spec", "backends", "measuring", "searching", "results", "callables", "workloads.*"),
    "dispatching": ("spec", "backends", "measuring", "results", "runner", "tuning"),
    "pytest_plugin": (PUBLIC, "tuning.standalone"),
    "workloads": (PUBLIC,),
    "conformance": (PUBLIC,),
    "cli": (PUBLIC,),
    "__main__": ("cli",),
}


def reached(nodes, package):
    """Dotted names under `kerndyno`: imported, taken from the package as attributes, or spelt for an importer."""
    roots = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            bound = (alias.asname or alias.name.partition(".")[0] for alias in node.names if is_root(alias))
            roots.update(bound)
    for node in nodes:
        match node:
            case ast.Attribute(value=ast.Name(id=root), attr=name) if root in roots:
                yield f"kerndyno.{name}"
            case ast.Call(func=ast.Name(id="getattr"), args=[ast.Name(id=root), name, *_]) if root in roots:
                yield f"kerndyno.{spelt(name)}"
            case ast.Call(func=function, args=[name, *_]) if re.search(r"import(_module|__)$", ast.unparse(function)):
                yield resolve_name(spelt(name), package)


def is_root(alias):
    return (alias.name if alias.asname else alias.name.partition(".")[0]) == "kerndyno"


def spelt(node):
    """The text of a string, with * for what is only known when it runs."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=pieces):
            return "".join(map(spelt, pieces))
        case ast.BinOp(left=left, right=right):
            return spelt(left) + spelt(right)
    return "*"


def private_attributes(nodes):
    for node in nodes:
        match node:
            case ast.Attribute(value=owner, attr=name) if ast.unparse(owner) not in ("self", "cls"):
                yield from re.findall(r"^_[^_].*", name)
            case ast.Call(func=ast.Name(id="getattr" | "setattr"), args=[_, name, *_]):
                yield from re.findall(r"^_[^_].*", spelt(name))


def breaches(file, source):
    """`file` is a path inside the package."""
    *folders, stem = file.removesuffix(".py").split("/")
    part = (*folders, stem)[0]
    allowed, nodes = (part, *ALLOWED[part]), list(ast.walk(ast.parse(source)))
    names = (name.partition(".") for name in reached(nodes, ".".join(("kerndyno", *folders))))
    found = [
        name
        for top, _, name in names
        if top == "kerndyno"
        and name not in ("", "__version__", "__file__")
        and not (PUBLIC in allowed and name in kd.__all__)
        and not any(f"{name}.".startswith(f"{each}.") for each in allowed)
    ]
    return [*found, *(private_attributes(nodes) if PUBLIC in allowed else ())]


def sources():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    return {file: path for file, path in files.items() if file != "__init__.py"}


def test_every_part_has_a_rule():
    assert {file.removesuffix(".py").partition("/")[0] for file in sources()} == set(ALLOWED)


def test_imports_follow_the_layers():
    assert {file: found for file, path in sources().items() if (found := breaches(file, path.read_text()))} == {}


@pytest.mark.parametrize(
    ("file", "source", "found"),
    [
        ("spec/a.py", "def f():\n from kerndyno.results import files", "results.files"),
        ("spec/a.py", "from kerndyno import results", "results"),
        ("spec/a.py", "import kerndyno.tuning.store as store", "tuning.store"),
        ("spec/a.py", "import kerndyno.special", "special"),
        ("measuring/a.py", "from kerndyno.backends import protocol, protocols", "backends.protocols"),
        ("results/report/a.py", "from .. import cells\nfrom ...backends import host", "backends.host"),
        ("results/__init__.py", "from . import cells\nfrom .. import runner", "runner"),
        ("results/a.py", "import kerndyno as kd\nkd.tune(kd.__version__)", "tune"),
        ("results/a.py", "import kerndyno.spec\nkerndyno.tuning.store", "tuning"),
        ("results/a.py", "from kerndyno import *", "*"),
        ("searching/a.py", "importlib.import_module('kerndyno.results')", "results"),
        ("searching/a.py", "import_module('..results', __package__)", "results"),
        ("searching/a.py", "import_module(f'kerndyno.{name}')", "*"),
        ("searching/a.py", "__import__('kerndyno.backends.' + name)", "backends.*"),
        ("tuning/a.py", "from kerndyno.workloads import scan", "workloads.scan"),
        ("cli/a.py", "from kerndyno import Problem, backends", "backends"),
        ("cli/a.py", "import kerndyno as k\nk.tune(k.results.files)", "results"),
        ("cli/a.py", "import kerndyno as kd\ngetattr(kd, 'tuning')", "tuning"),
        ("workloads/a.py", "self._own = device._backend", "_backend"),
        ("conformance/a.py", "getattr(device, '_backend')", "_backend"),
    ],
)
def test_a_breach_is_found_however_it_is_written(file, source, found):
    assert breaches(file, source) == [found]


def test_every_public_name_loads():
    assert [name for name in kd.__all__ if not callable(getattr(kd, name))] == []


def test_no_name_loads_that_is_not_public():
    assert sorted(name for names in kd._HOMES.values() for name in names) == sorted(kd.__all__)
