"""Runs a project's own build, once in each run for each set of commands.

Only the build knows what it reads, so it is never skipped. Its libraries then say whether anything changed.
"""

import fcntl
import os
import re
import shlex
import shutil
import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kerndyno.backends.cache import build_folder
from kerndyno.backends.cpu import loader, remaking, tools
from kerndyno.backends.cpu.libraries import is_shared, with_aliases
from kerndyno.backends.dependencies import digest_of
from kerndyno.backends.protocol import Build, Inputs
from kerndyno.spec.errors import CompileError, Error

_LOG_LINES = 40
_ERROR = re.compile(r"\berror:|CMake Error|undefined reference")


class Builder:
    def __init__(self, running: set[int]) -> None:
        self._running = running
        self._turns: dict[Build, threading.Lock] = {}
        self._done: dict[Build, list[Path] | str] = {}
        self._written: set[Path] = set()  # by the builds in projects
        self._left: dict[Build, dict[Path, str]] = {}  # the digests of those files as each build left them

    def libraries(self, build: Build, fresh: bool = False) -> list[Path]:
        """Raises CompileError. With `fresh`, nothing from an earlier run is built upon."""
        with self._turns.setdefault(build, threading.Lock()):
            if build not in self._done:
                try:
                    self._done[build] = (self._in_project if build.in_project else self._in_own_folder)(build, fresh)
                except CompileError as error:
                    self._done[build] = str(error)
                except OSError as error:
                    raise Error(f"{build.role} cannot use {error.filename}: {error.strerror}.") from None
        if isinstance(done := self._done[build], str):
            raise CompileError(done)
        return done

    def _in_own_folder(self, build: Build, fresh: bool) -> list[Path]:
        """A build that was killed may have left half a file, which its tool would take for finished."""
        with _holding(build.output.parent, build.project) as last:
            if fresh or not last.exists():
                shutil.rmtree(build.output, ignore_errors=True)
            last.unlink(missing_ok=True)
            build.output.mkdir(exist_ok=True)
            before = {name: digest_of(str(build.project / name)) for name in build.libraries}
            failure = self._run(build, build.commands)
            last.touch()
        if failure:
            raise CompileError(failure)
        for name, digest in before.items():
            if not (build.output / name).exists() and digest != digest_of(str(build.project / name)):
                raise Error(f"{build.role} names build_dir, and wrote {name} outside it. Have it write there.")
        return [_found(build, name, build.output, build.project) for name in build.libraries]

    def _in_project(self, build: Build, fresh: bool) -> list[Path]:
        """One at a time, and its libraries are copied before the next replaces them.

        make does not notice other flags, so it must compile everything again unless these commands made what is there.
        """

        def state() -> str:
            return repr((build.output, [digest_of(str(build.project / name)) for name in build.libraries]))

        with _holding(build_folder(build.project), build.project) as last, _holding(build.output.parent, build.project):
            is_own = not fresh and last.exists() and last.read_text(encoding="utf-8") == state()
            last.unlink(missing_ok=True)
            before = remaking.stamps(build)
            try:
                if is_own:
                    failure = self._run(build, build.commands)
                else:
                    with remaking.sparing_edits(build, before, last.with_name("replaced"), self._running) as commands:
                        failure = self._run(build, commands, MAKEFLAGS=f"-B {os.environ.get('MAKEFLAGS', '')}")
            finally:
                self._written |= remaking.rewritten(before, after := remaking.stamps(build))
            if failure:
                raise CompileError(failure)
            self._left[build] = {path: digest_of(str(path)) for path in self._written}
            listed = [_found(build, name, build.project) for name in build.libraries]
            copies = [_copied(library, build) for library in (*listed, *_loaded_with(listed, after))]
            last.write_text(state(), encoding="utf-8")
        return copies

    @contextmanager
    def reading(self, build: Build | None, inputs: Inputs, own: Iterable[Path]) -> Iterator[None]:
        """Keeps builds out of the project during a compile, whose `inputs` and `own` files must suit every config."""
        if not build or not build.in_project:
            yield
            return
        self.libraries(build)
        with _holding(build_folder(build.project), build.project):
            yield
            for path in self._written.intersection(Path(name).resolve() for name in (*inputs.sources, *map(str, own))):
                versions = {left[path] for left in list(self._left.values()) if path in left}
                if len(versions | {digest_of(str(path))}) > 1:
                    raise Error(
                        f"{build.role} writes another {os.path.relpath(path, build.project)} into the project for each "
                        "config, and the kernel is compiled from it. Have it write a header into build_dir, and add "
                        'options=lambda build_dir: [f"-I{build_dir}"].'
                    )

    def require_copies(self, build: Build, loaded: Iterable[str]) -> None:
        """A library that another asks for by its path is loaded from there, and not from the config's copy."""
        if shared := sorted(self._written.intersection(Path(path).resolve() for path in loaded)):
            raise Error(
                f"{build.role} writes {shared[0].name} into the project for each config, and the kernel loads it from "
                "there. Link it with -Wl,-soname and list it in `libraries`, or have the build name build_dir."
            )

    def _run(self, build: Build, commands: Sequence[Sequence[str]], **variables: str) -> str | None:
        """What went wrong, if anything."""
        for command in commands:
            try:
                done = tools.run(command, "", build.project, self._running, **variables)
            except OSError as error:
                advice = "Install it, or give its path. Several commands are a list of lists, and no shell runs them."
                raise Error(f"{build.role} cannot run {command[0]!r}: {error.strerror}. {advice}") from None
            if done.returncode:
                # ninja passes the compiler's messages on in its own output.
                lines = tools.readable(f"{done.stdout}\n{done.stderr}").strip().splitlines()
                first = next((at for at, line in enumerate(lines) if _ERROR.search(line)), len(lines) - _LOG_LINES)
                failure = f"{build.role} failed with exit status {done.returncode}: {shlex.join(command)}"
                failure = "\n".join([*lines[max(0, first) :][:_LOG_LINES], failure])
                if done.returncode < 0:  # it was killed, and has not ended in good order
                    raise CompileError(failure)
                return failure
        return None


@contextmanager
def _holding(folder: Path, project: Path) -> Iterator[Path]:
    """Keeps other threads and processes out of a folder of `build_folder`. Gives its note of the last build."""
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (folder / "project").symlink_to(project)
    os.utime(folder)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder / "last"


def _found(build: Build, name: Path, *folders: Path) -> Path:
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    others = sorted(str(path.relative_to(folders[0])) for path in folders[0].rglob(f"{name.name.partition('.')[0]}.*"))
    hint = f" It made {', '.join(others[:3])}." if others else ""
    place = "the problem file's folder" if build.in_project else "build_dir"
    raise Error(f"{build.role} did not make {name} in {place}.{hint} Correct `libraries`.")


def _loaded_with(listed: Sequence[Path], of_project: Container[Path]) -> list[Path]:
    """The project's further libraries that these load."""
    found = (loader.resolve(library) or ({}, None) for library in listed if is_shared(library))
    needed = {Path(path).resolve(): Path(path) for paths, _ in found for path in paths.values()}
    own = {library.resolve() for library in listed}
    return [path for real, path in needed.items() if real in of_project and real not in own]


def _copied(library: Path, build: Build) -> Path:
    """A copy is replaced and not written over, as another process may have loaded it."""
    folder, draft = build.output, build.output / "draft"
    folder.mkdir(exist_ok=True)
    with library.open("rb") as file:
        is_thin = file.read(8) == b"!<thin>\n"
    if is_thin:  # it only names its members, which the next build replaces
        draft.unlink(missing_ok=True)
        members = tools.run(["ar", "t", library.name], "", library.parent).stdout.splitlines()
        if (done := tools.run(["ar", "qcsD", str(draft), *members], "", library.parent)).returncode:
            raise Error(f"{build.role} made the thin archive {library.name}, which ar cannot copy: {done.stderr}")
        if digest_of(str(draft)) != digest_of(str(folder / library.name)):
            draft.replace(folder / library.name)
    for path in () if is_thin else with_aliases(library):
        if digest_of(str(path)) != digest_of(str(folder / path.name)):
            shutil.copyfile(path, draft).replace(folder / path.name)
    return folder / library.name
