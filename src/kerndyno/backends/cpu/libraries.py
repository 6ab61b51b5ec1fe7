"""Library files: how they are linked, and the other names that they go by."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

_ADVICE = [
    (r"undefined reference to .(omp_|GOMP_)", "This compiler lacks OpenMP. For clang, install libomp-dev."),
    (
        r"undefined reference to .(?!std::|operator |__cxa|__gxx|omp_|GOMP_)",
        "Give what defines it in sources= or libraries=.",
    ),
    (r"undefined reference to .(std::|operator |__cxa|__gxx)", 'A library in C++ needs "stdc++" in libraries= too.'),
    (r"recompile with -fPIC", "In CMake, set CMAKE_POSITION_INDEPENDENT_CODE=ON."),
]


def link_flags(libraries: Sequence[Path | str], copies: Path | None = None) -> list[str]:
    """A string is a name for the linker to look up. Archives may need each other in any order.

    Shared libraries in the folder of `copies` go by their names, so that they also serve those that ask for them so.
    """
    flags = [str(one) if isinstance(one, Path) else f"-l{one}" for one in libraries]
    if flags and sys.platform == "linux":
        named = {str(one): one.name for one in libraries if isinstance(one, Path) and one.parent == copies}
        named = {path: f"-l:{name}" for path, name in named.items() if is_shared(Path(name))}
        flags = [*[f"-L{copies}"] * bool(named), *(named.get(flag, flag) for flag in flags)]
        flags = ["-Wl,--push-state,--no-as-needed,--start-group", *flags, "-Wl,--end-group,--pop-state"]
    folders = dict.fromkeys(one.parent for one in libraries if isinstance(one, Path) and is_shared(one))
    return [*flags, *(word for folder in folders for word in ("-Xlinker", "-rpath", "-Xlinker", str(folder)))]


def with_advice(log: str) -> str:
    """The log of a failed build, and what to do about the linker's complaints in it."""
    return "\n".join([log.strip(), *(advice for sign, advice in _ADVICE if re.search(sign, log))])


def with_aliases(library: Path) -> list[Path]:
    """It, and the links beside it to the same file. The loader may ask for libx.so as libx.so.1."""
    others = library.parent.iterdir() if is_shared(library) else ()
    return sorted({library, *(path for path in others if is_shared(path) and path.resolve() == library.resolve())})


def is_shared(path: Path) -> bool:
    return bool(re.search(r"\.(so(\.\d+)*|dylib)$", path.name))
