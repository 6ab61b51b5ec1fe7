"""`Table`: looking up a choice, loading and saving."""

import importlib
import os
import re
import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerndyno.display import terminal
from kerndyno.display.blocks import Block
from kerndyno.display.displayed import Displayed
from kerndyno.results.files import read_versioned
from kerndyno.results.output import OutputFile, first_bytes, held, require_no_worse_table, require_replaceable
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.values import Case, Config, format_case, plain
from kerndyno.tables import document
from kerndyno.tables.export import FAILURE_MARK, FORMS, MARK
from kerndyno.tables.model import Section, by_device, by_problem, leaf_at
from kerndyno.tables.summary import refusal, summarise

_SUFFIXES = (".json", *FORMS)
_GENERATED = re.compile(rb"\W*" + re.escape(MARK.encode()))  # behind whatever opens a comment
_REMEMBERED_LOOKUPS = 4096
_evaluating = threading.Lock()  # an expression serves one thread at a time


@dataclass(frozen=True, slots=True)
class Choice:
    """What to run for one case: a kernel's name, its config and its derived values."""

    kernel: str
    config: Config
    derived: dict[str, Any]


class Table(Displayed):
    """The kernel and config to use at each size, for one or more problems and devices.

    `make_table` measures one, and `Table.load` reads one. It never changes, and threads may share it.
    """

    def __init__(self, contents: document.Contents) -> None:
        self._contents = contents
        self._devices = {name: by_device(found) for name, found in by_problem(contents.sections).items()}
        self._answers: dict[tuple[Any, ...], Choice] = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Table":
        """Read the table that was saved as JSON at `path`. A damaged file raises `Error`, which names the place."""
        path = Path(path)
        if path.suffix.lower() in FORMS:
            raise Error(f"{path} is generated code, which cannot be read back. Save the table as .json too.")
        return cls(document.parse(read_versioned(path, "table", "tables", document.FORMAT), path))

    @property
    def problems(self) -> tuple[str, ...]:
        """The names of the problems that it has choices for."""
        return tuple(self._devices)

    @property
    def failures(self) -> tuple[str, ...]:
        """A message for each case that had no valid config."""
        return self._contents.failures

    def lookup(self, /, *, problem: str | None = None, device: str | None = None, **case: Any) -> Choice:
        """The choice for one case. It has the `kernel`'s name, its `config` and its `derived` values.

        It never gives a config that `where` forbids. A size or value that the table does not serve raises `Error`.

        Args:
            problem: The problem's name, if the table holds several.
            device: If it holds several, an id such as "cuda:0", a back end such as "cuda", or a model.
            **case: One value for each axis, such as `n=4096, dtype="float32"`.
        """
        key = (problem, device, *case.items())
        try:
            found = self._answers[key]
        except KeyError:
            if len(self._answers) >= _REMEMBERED_LOOKUPS:
                self._answers.clear()
            found = self._answers[key] = _choose(self._section(problem, device), case)
        except TypeError:  # a value that cannot be hashed, such as a list
            found = _choose(self._section(problem, device), case)
        return Choice(found.kernel, found.config.copy(), found.derived.copy())

    @staticmethod
    def check_path(path: str | os.PathLike[str]) -> None:
        """Raise the error that `save` would for `path`, before time is spent on a sweep."""
        path = Path(path)
        if path.suffix.lower() not in _SUFFIXES:
            raise Error(f"The suffix of {path} names no form of table. Use one of: {', '.join(_SUFFIXES)}.")
        if path.is_dir():
            raise Error(f"Cannot write {path}: it is a folder. Choose another name.")
        if not path.parent.is_dir():
            raise Error(f"Cannot write {path}: there is no folder {path.parent}. Make it first.")
        if path.suffix.lower() == ".json":
            held(path, "table")
        elif (start := first_bytes(path)) and not _GENERATED.match(start):
            raise Error(f"{path} exists and is not a generated table, so it was left alone. Choose another name.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as data, or as code with no dependencies.

        It replaces only another table, and never a whole one with one that has `failures`.

        Args:
            path: Its suffix picks the form: .json, .py, .rs, or .h, .hpp or .cuh for C and C++, or .cmake for the
                configs that a build must compile. Only JSON can be loaded and checked again.
        """
        self.check_path(path)
        if not self.problems:
            raise Error(f"The table is empty, so {path} was not written. Its summary says why.")
        path, contents = Path(path), self._contents
        if path.suffix.lower() == ".json":
            require_replaceable(path, self.to_dict())
            OutputFile(path).write(document.write(contents, path.parent))
            return
        if start := first_bytes(path):
            require_no_worse_table(path, FAILURE_MARK.encode() in start, bool(self.failures), is_empty=False)
        form = importlib.import_module(f"kerndyno.tables.export.{FORMS[path.suffix.lower()]}")
        OutputFile(path).write(form.write(contents))

    def to_dict(self) -> dict[str, Any]:
        """The document that the JSON form holds."""
        return document.build(self._contents)

    def summary(self) -> str:
        """The ranges, their loss on unseen sizes, and what was left out, as text."""
        return terminal.write(self._blocks())

    def _blocks(self) -> Iterable[Block]:
        return summarise(self._contents)

    def _section(self, problem: str | None, device: str | None) -> Section:
        if not self._devices:
            raise Error("The table is empty. Its summary says why.")
        devices = self._devices[_pick("problem", problem, self._devices, self.problems)]
        return devices[_pick("device", device, devices, sorted({section.device for section in devices.values()}))]

    def __repr__(self) -> str:
        return f"Table({', '.join(f'{s.problem} on {s.device}' for s in self._contents.sections)})"


def contents_of(table: Table) -> document.Contents:
    """For the rest of the library. It is no method, because the methods of `Table` are public."""
    return table._contents


def _pick(what: str, given: str | None, names: Collection[str], options: Sequence[str]) -> str:
    if given is None and len(options) > 1:
        raise Error(f"The table holds several {what}s. Pass {what}= with one of: {', '.join(options)}.")
    if given is not None and not (isinstance(given, str) and given in names):
        raise Error(f"The table has no {what} {given!r}. {suggest(str(given), names)}")
    return options[0] if given is None else given


def _choose(section: Section, given: Case) -> Choice:
    for name in given:
        if name not in section.axes:
            raise Error(f"{section.problem} has no axis {name!r}. {suggest(name, section.axes)}")
    if missing := [name for name in section.axes if name not in given]:
        raise Error(f"A lookup in {section.problem} needs every axis. Pass {', '.join(f'{n}=' for n in missing)}.")
    case = {name: plain(value, f"In the lookup, {name!r}") for name, value in given.items()}
    for name in section.sizes:
        if not isinstance(case[name], int | float) or case[name] < 0 or case[name] != int(case[name]):
            raise Error(f"{name}={case[name]!r} is not a size. Pass an integer, 0 or more.")
        case[name] = int(case[name])
    groups = list(section.groups)
    for name in section.categorical:
        known = ", ".join(dict.fromkeys(str(group.categories[name]) for group in groups))
        groups = [group for group in groups if group.categories[name] == case[name]]
        if not groups:
            raise Error(f"The table of {section.problem} has no {name} {case[name]!r}. Use one of: {known}.")
    if tuple(case[name] for name in section.sizes) not in (served := section.served(groups[0])):
        raise Error(f"There is no choice for {format_case(case)}. {refusal(section, served)}")
    with _evaluating:
        for one in leaf_at(groups[0].tree, case).candidates:
            if (derived := section.kernels[one.kernel].admit(case | groups[0].categories, one.config)) is not None:
                return Choice(one.kernel, one.config, derived)
    raise Error(
        f"`where` forbids every choice that the table of {section.problem} has for {format_case(case)}. "
        "Add a kernel or config that is allowed there, and make the table again."
    )
