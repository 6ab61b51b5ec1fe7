"""Runs a project's own build, once in each run for each set of commands.

Only the build knows what it reads, so it is never skipped. Its libraries then say whether anything changed.
"""

import fcntl
import os
import re
import shlex
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kerndyno.backends.cache import build_folder
from kerndyno.backends.cpu import tools
from kerndyno.backends.cpu.libraries import with_aliases
from kerndyno.backends.dependencies import digest_of
from kerndyno.backends.protocol import Build
from kerndyno.spec.errors import CompileError, Error

_LOG_LINES = 40
_ERROR = re.compile(r"\berror:|CMake Error|undefined reference")


class Builder:
    def __init__(self, running: set[int]) -> None:
        self._running = running
        self._turns: dict[Build, threading.Lock] = {}
        self._done: dict[Build, list[Path] | str] = {}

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
            failure = self._run(build)
            last.touch()
        if failure:
            raise CompileError(failure)
        for name, digest in before.items():
            if not (build.output / name).exists() and digest != digest_of(str(build.project / name)):
                raise Error(f"{build.role} names build_dir, and wrote {name} outside it. Have it write there.")
        return [_found(build, name, build.output, build.project) for name in build.libraries]

    def _in_project(self, build: Build, fresh: bool) -> list[Path]:
        """One at a time, and its libraries are copied before the next replaces them.

        make does not notice other flags, so it must rebuild everything unless these commands made what is there.
        """

        def state() -> str:
            return repr((build.output, [digest_of(str(build.project / name)) for name in build.libraries]))

        with _holding(build_folder(build.project), build.project) as last, _holding(build.output.parent, build.project):
            is_own = not fresh and last.exists() and last.read_text(encoding="utf-8") == state()
            last.unlink(missing_ok=True)
            if failure := self._run(build, **{} if is_own else {"MAKEFLAGS": f"-B {os.environ.get('MAKEFLAGS', '')}"}):
                raise CompileError(failure)
            copies = [_copied(_found(build, name, build.project), build.output) for name in build.libraries]
            last.write_text(state(), encoding="utf-8")
        return copies

    def _run(self, build: Build, **variables: str) -> str | None:
        """What went wrong, if anything."""
        for command in build.commands:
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


def _copied(library: Path, folder: Path) -> Path:
    """A copy is replaced and not written over, as another process may have loaded it."""
    folder.mkdir(exist_ok=True)
    for path in with_aliases(library):
        if digest_of(str(path)) != digest_of(str(folder / path.name)):
            shutil.copyfile(path, folder / "draft").replace(folder / path.name)
    return folder / library.name
