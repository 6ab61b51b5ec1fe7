"""`Kernel`: a source, its parameters and how to launch it."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kerndyno.spec.arguments import Scratch
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.expressions import Expression
from kerndyno.spec.launch import Launch, Step, default_launch
from kerndyno.spec.passing import Passing, as_passing
from kerndyno.spec.rules import Where, conditions
from kerndyno.spec.source import C_LANGUAGES, HOST_LANGUAGES, find_sources, is_cpp_header, language_of, read_source
from kerndyno.spec.tooling import as_command, as_commands, as_library, as_options, as_variables
from kerndyno.spec.values import distinct, named, plain, require_identifier

StrPath = str | os.PathLike[str]
Steps = Launch | Step | Sequence[Step]
Command = StrPath | Sequence[StrPath]
Commands = Command | Sequence[Command]
Amount = Callable[..., float] | float | None


def calling_folder() -> Path:
    """The folder of the file that called into kerndyno; in a notebook, the working folder."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("kerndyno.spec", "kerndyno.execute.runner")):
        frame = frame.f_back
    file = frame.f_globals.get("__file__") if frame else None
    return Path(file).absolute().parent if file else Path.cwd()


def listed(values: Iterable[Any] | StrPath, what: str) -> tuple[Any, ...]:
    """One name or path, or several, as a tuple."""
    items = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else (values,)
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise Error(f"{what} must be a list of names or paths, and {item!r} is neither.")
    return items


class Tunable:
    """What a `Kernel` and a `Function` share: a name, and a space of configs."""

    language: str
    path: Path | None = None

    def __init__(
        self,
        name: str,
        params: Mapping[str, Iterable[Any]] | None,
        default: Mapping[str, Any] | None,
        where: Where,
        derived: Mapping[str, str] | None,
        baseline: bool,
        note: str,
        bytes: Amount = None,
        flops: Amount = None,
    ) -> None:
        self.name, self.baseline, self.note, self.folder = str(name), bool(baseline), str(note), calling_folder()
        params, default, derived = named(params, "`params`"), named(default, "`default`"), named(derived, "`derived`")
        self.params = {key: distinct(values, f"The parameter {key!r}") for key, values in params.items()}
        self.default = {key: plain(value, f"The default of {key!r}") for key, value in default.items()}
        self.where = conditions(where, f"`where` of {self.name}")
        self.derived = {key: Expression(text, f"`derived` of {self.name}") for key, text in derived.items()}
        self.bytes, self.flops = self._amount(bytes, "bytes"), self._amount(flops, "flops")
        for key in (*self.params, *self.derived):
            require_identifier(key, f"In {self.name}, the parameter")
        for key in self.default:
            if key not in self.params:
                raise Error(f"The default of {self.name} sets {key!r}, not a parameter. {suggest(key, self.params)}")

    def _amount(self, given: Amount, name: str) -> Callback | None:
        if given is None:
            return None
        return Callback(given if callable(given) else lambda: given, f"`{name}` of {self.name}")


class Kernel(Tunable):
    """One implementation of a problem, in C, C++, CUDA, WGSL, OpenCL or Metal.

    `where`, `constants`, `args`, `scratch`, `launch`, `options`, `compiler`, `env` and `build` may be callbacks that
    name axes, arguments, parameters and derived values. See docs/problems.md and docs/c-projects.md.

    Args:
        path: The source file, relative to the file that makes the `Kernel`. Its suffix gives the language.
        source, language: Source text in place of a path, in "c", "cpp", "cuda", "wgsl", "opencl" or "metal".
        entry: The function to run, or a template instance such as "ns::add<elem_t, BLOCK>". By default the file's stem.
        name: Its name in results. By default the file's name.
        params: The values to try for each parameter: numbers, booleans, tuples, or strings of source text.
        default: The config that a search starts with, and that `bench` runs until one is tuned. Else the first valid.
        where: Which configs are valid: a callback, an expression such as "n % VECTOR == 0", or a list of them.
        derived: Expressions for values that callbacks and tables get, as in `{"BLOCKS": "cdiv(n, BLOCK)"}`.
        constants: More compile-time constants, by name. A NumPy type becomes the language's name for it.
        args: What it takes, in order: names of arguments and scratch, NumPy scalars, `Struct`s, `Local`s, and None for
            a null pointer. By default all of the problem's arguments, and then its scratch.
            For WGSL, a dict may give each variable's.
        symbols: The inputs or scalars that go to `__constant__` variables of the same names, and not to parameters.
        scratch: Its own working memory, as `{name: kd.Scratch(...)}`.
        launch: A `Launch`, or a list of `Step`s that are timed as one run. C, C++ and host launchers need none.
        baseline: Whether the others' speed is shown as a share of this one's. A baseline never wins.
        include_dirs, options: Header folders and flags for the compiler.
        sources: For C, C++ and CUDA, further files to compile, relative to the file that makes the `Kernel`. `*`
            matches any.
        libraries: For C, C++ and CUDA, what to link: files, relative like `sources`, or names such as "openblas".
        build: For C and C++, the command that makes `libraries`, or a list of commands that are lists. As a callback
            it may name `build_dir`, a folder for that config alone, in which `libraries` are then looked for.
        compiler: For C and C++, the compiler's command, such as "clang". By default `$CC` or `$CXX`.
        env: Environment variables of the process that runs it, such as `{"OMP_NUM_THREADS": 4}`. None unsets one.
        note: Text that is shown with its results and in its tables.
        bytes, flops: The work of one run, where this kernel's differs from the problem's: a number or a callback.
    """

    def __init__(
        self,
        path: StrPath | None = None,
        *,
        source: str | None = None,
        language: str | None = None,
        entry: str | None = None,
        name: str | None = None,
        params: Mapping[str, Iterable[Any]] | None = None,
        default: Mapping[str, Any] | None = None,
        where: Where = None,
        derived: Mapping[str, str] | None = None,
        constants: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None,
        args: Passing | Callable[..., Passing] | None = None,
        symbols: Sequence[str] = (),
        scratch: Mapping[str, Scratch] | Callable[..., Mapping[str, Scratch]] | None = None,
        launch: Steps | Callable[..., Steps] | None = None,
        baseline: bool = False,
        include_dirs: Sequence[StrPath] = (),
        options: Sequence[str] | Callable[..., Sequence[str]] = (),
        sources: Sequence[StrPath] = (),
        libraries: Sequence[StrPath] = (),
        build: Commands | Callable[..., Commands] | None = None,
        compiler: Command | Callable[..., Command] | None = None,
        env: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None,
        note: str = "",
        bytes: Amount = None,
        flops: Amount = None,
    ) -> None:
        if (path is None) == (source is None):
            raise Error("A kernel takes either a path, or source= with language=.")
        if not isinstance(path, str | os.PathLike | None):
            raise Error(f"A kernel's first argument is its file, not {path!r}. For a Python function, use kd.Function.")
        self.path = None if path is None else calling_folder() / path
        self.source = source
        self.language = language_of(self.path, language)
        self.entry = entry or (self.path.stem if self.path else name) or ""
        name = name or (self.path.name if self.path else self.entry)
        super().__init__(name, params, default, where, derived, baseline, note, bytes, flops)
        if not self.name:
            raise Error("A kernel given as source= needs entry=, the name of the function to run.")
        self.constants = self._callback(constants or {}, "constants")
        self.args = self._callback([args] if isinstance(args, str) else args, "args", as_passing)
        self.symbols = listed(symbols, f"`symbols` of {self.name}")
        self.scratch = self._callback(scratch or {}, "scratch")
        self.launch = self._callback(default_launch(self.language) if launch is None else launch, "launch")
        self.include_dirs = tuple(
            self.folder / folder for folder in listed(include_dirs, f"`include_dirs` of {self.name}")
        )
        self.options = self._callback(() if options is None else options, "options", as_options)
        self.compiler = self._callback(() if compiler is None else compiler, "compiler", as_command)
        self.env = self._callback({} if env is None else env, "env", as_variables)
        for key, value in {"sources": sources, "libraries": libraries, "build": build, "compiler": compiler}.items():
            links = key in ("sources", "libraries")
            if value and self.language not in (HOST_LANGUAGES if links else C_LANGUAGES):
                whose = "C, C++ and CUDA" if links else "C and C++"
                raise Error(f"`{key}` is for {whose}, and {self.name} is {self.language}. Leave it out.")
        role = f"`sources` of {self.name}"
        found = find_sources(listed(sources, role), self.folder, role, self.language)
        self.sources = tuple(one for one in found if not self.path or one.resolve() != self.path.resolve())
        if language is None and is_cpp_header(self.path, self.sources):
            self.language = "cpp"
        role = f"`libraries` of {self.name}"
        self.libraries = tuple(as_library(one, role) for one in listed(libraries, role))
        self.build = None if build is None else self._callback(build, "build", as_commands)
        if self.build and not any(isinstance(one, Path) for one in self.libraries):
            raise Error(f"{self.name} has build=, so name the file that it makes, as in libraries=['libblur.a'].")
        if launch is None and self.language not in (HOST_LANGUAGES if entry else C_LANGUAGES):
            otherwise = " For a host launcher, give its name as entry=." * (self.language == "cuda")
            raise Error(f"{self.name} needs launch=, such as lambda n: kd.Launch.cover(n, block=256).{otherwise}")

    @property
    def callbacks(self) -> tuple[Callback, ...]:
        return self.constants, self.args, self.scratch, self.launch, *self.tool_callbacks

    @property
    def tool_callbacks(self) -> tuple[Callback, ...]:
        """Those that take a parameter to somewhere other than the source."""
        return self.options, self.compiler, self.env, *filter(None, [self.build])

    def _callback(self, value: Any, name: str, check: Callable[[Any, str], object] | None = None) -> Callback:
        """A plain value is checked now, and what a callback gives is checked when that is called."""
        role = f"`{name}` of {self.name}"
        if isinstance(value, Iterator):
            value = tuple(value)
        if check and value is not None and not callable(value):
            check(value, role)
        return Callback(value if callable(value) else lambda: value, role)

    def read(self) -> str:
        """The source as it is now."""
        return read_source(self.path) if self.path else (self.source or "").removeprefix("\ufeff")

    def __repr__(self) -> str:
        return f"Kernel({self.name!r})"
