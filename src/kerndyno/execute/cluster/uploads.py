"""The user's files that travel with a job: its kernels' headers and libraries, and the modules behind its callbacks."""

import dataclasses
import importlib
import os
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from kerndyno.backends import options
from kerndyno.backends.cpu.libraries import with_aliases
from kerndyno.backends.includes import further_folders, is_current, make_unit
from kerndyno.backends.manifests import HEADER_NAME
from kerndyno.backends.protocol import Unit
from kerndyno.spec.errors import Error
from kerndyno.storage.keys import digest
from kerndyno.storage.ownership import is_users


@dataclass(frozen=True)
class Headers:
    """A unit's headers, and the folders and links that lead to them, by their paths on the client.

    The `pinned` ones are named by an absolute path or found through CPATH, so a compiler would not look at a copy.
    """

    files: dict[Path, bytes]
    folders: set[Path]
    links: dict[Path, Path]
    pinned: set[Path]


def label_of(unit: Unit) -> str:
    """The same text in another folder may find other files."""
    return digest(unit.digest, unit.folder, unit.include_dirs, *unit.libraries)


def pack_headers(unit: Unit) -> Headers:
    units = unit, *unit.sources
    try:
        wider = [*map(_with_likely_files, units)]
        libraries = [path for one in unit.libraries if isinstance(one, Path) for path in with_aliases(one)]
        paths = [*(path for one in (*units, *wider) for path in one.headers), *map(Path.resolve, libraries)]
        files = {path: path.read_bytes() for path in paths}
    except OSError:
        wider = []
    if not wider or not is_current(unit):
        raise Error(f"A header of {unit.name} was edited while it was in use. Run again.")
    routes = [route for one in units for route in one.routes]
    ends = [*routes, *libraries, *(path for one in wider for path in (*one.routes, *one.include_dirs))]
    steps = {step for path in ends for step in (path, *path.parents)}
    links = {step.parent.resolve() / step.name: step.resolve() for step in steps if step.is_symlink()}
    texts = [*(files[path] for one in (*units, *wider) for path in one.headers), *map(os.fsencode, unit.options)]
    texts += [os.fsencode(one.text) for one in units]
    outside = [folder for folder in further_folders(unit.options) if folder.is_absolute()]

    def is_pinned(route: Path) -> bool:
        is_included = any(route.is_relative_to(folder) for one in units for folder in one.include_dirs)
        found_outside = not is_included and any(map(route.is_relative_to, outside))
        return found_outside or any(os.fsencode(route) in text for text in texts)

    folders = {step.resolve() for step in steps if step.is_dir()}
    return Headers(files, folders, links, {route.resolve() for route in routes if is_pinned(route)})


def _with_likely_files(unit: Unit) -> Unit:
    """The client has no compiler to ask. So whatever is written like a header's name goes too, for a macro may make it
    one, and so do response files and the other files that options name.
    """
    words = options.expanded(unit.options, unit.folder)
    texts = [unit.text, *words, *(path.read_text(errors="replace") for path in unit.headers)]
    names = {*HEADER_NAME.findall("\n".join(texts)), *(name for word in words for name in options.names_in(word))}
    folders = options.values_of("-I|-isystem|-iquote|-idirafter|--include-directory", words)
    further = [unit.folder / name for name in folders if not Path(name).is_absolute() and (unit.folder / name).is_dir()]
    dirs = [*(folder for folder in unit.include_dirs if folder.is_dir()), *further]
    relative = sorted(name for name in names if not Path(name).is_absolute())
    return make_unit(unit.name, unit.text, unit.language, unit.folder, dirs, unit.options, relative)


def unpack_headers(unit: Unit, headers: Headers, root: Path) -> Unit:
    """The same unit, with the client's file system rebuilt under `root` as far as it needs it."""

    def here(path: Path) -> Path:
        return root / path.relative_to(path.anchor)

    for folder in (*headers.folders, *(path.parent for path in headers.files)):
        here(folder).mkdir(parents=True, exist_ok=True)
    for path, content in headers.files.items():
        here(path).write_bytes(content)
    for link, target in headers.links.items():
        here(link).parent.mkdir(parents=True, exist_ok=True)
        here(link).symlink_to(here(target))
    for path in headers.pinned:
        if not path.is_file() or path.read_bytes() != headers.files[path]:
            raise Error(
                f"{unit.name} reaches {path} by an absolute path or through CPATH, and that file is missing or "
                "different here. Add its folder to include_dirs, and include it by a relative name."
            )

    def copy_of(unit: Unit) -> Unit:
        return dataclasses.replace(
            unit,
            folder=here(unit.folder),
            include_dirs=tuple(map(here, unit.include_dirs)),
            headers={here(path): here(path).stat().st_mtime_ns for path in unit.headers},
            routes=(),
            sources=tuple(map(copy_of, unit.sources)),
            libraries=tuple(here(one) if isinstance(one, Path) else one for one in unit.libraries),
        )

    return copy_of(unit)


@dataclass(frozen=True)
class ModuleFiles:
    """A top-level module or package: the folder of sys.path that holds it, and its files by their paths from there."""

    name: str
    root: Path
    files: dict[Path, bytes]


def pack_modules() -> list[ModuleFiles]:
    """The user's modules that have been imported, and the rest of their packages.

    A package with compiled parts stays behind: it must be installed on the workers.
    """
    tops: dict[str, list[Path]] = {}
    for name, module in list(sys.modules.items()):
        if name != "__main__" and is_users(file := getattr(module, "__dict__", {}).get("__file__")):
            tops.setdefault(name.partition(".")[0], []).append(Path(str(file)))
    modules = []
    for top, loaded in tops.items():
        if not (spec := PathFinder.find_spec(top)) or any(path.suffix != ".py" for path in loaded):
            continue
        for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
            whole = place.rglob("*.py") if (place / "__init__.py").is_file() else loaded
            inside = (path for path in whole if path.is_relative_to(place) and path.is_file())
            files = {path.relative_to(place.parent): path.read_bytes() for path in inside}
            modules.append(ModuleFiles(top, place.parent, files))
    return modules


def unpack_modules(modules: list[ModuleFiles], folder: Path) -> None:
    """Where this machine has the very same files, they serve, with the data beside them. Copies go before all."""
    sys.path.insert(0, str(folder))
    for module in modules:
        if not _is_here(module):
            for name, content in module.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
    importlib.invalidate_caches()


def _is_here(module: ModuleFiles) -> bool:
    try:
        if any((module.root / name).read_bytes() != content for name, content in module.files.items()):
            return False
    except OSError:
        return False
    sys.path.append(str(module.root))
    return PathFinder.find_spec(module.name) == PathFinder.find_spec(module.name, [str(module.root)])
