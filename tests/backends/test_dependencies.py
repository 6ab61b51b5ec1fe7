"""A cached binary is used again only while all that went into it is the same."""

import gc
import os
import shutil
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

import kerndyno as kd
from kerndyno.backends import cache, dependencies
from kerndyno.backends.cpu.compiler import SystemCompiler
from kerndyno.backends.includes import make_unit, note_possible_includes
from kerndyno.backends.manifests import UNKNOWN, Checker, files_of
from kerndyno.backends.protocol import Call, Inputs, Variant
from kerndyno.execute.compiling import CompilePool
from kerndyno.storage.store import Store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses GNU options")
HIDDEN = "#define Q(n) #n\n#include Q(answer.h)\n"
LINKED = "int h(void);\n#define V h()\n"
BODIES = {
    "cpu": "void k(int* x) { *x = V; }",
    "opencl": "kernel void k(global int* x) { *x = V; }",
    "cuda": "__global__ void k(int* x) { *x = V; }",
}


def put(path, text):
    """With the size and the modification time that it had, where the text allows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (1, 1))


def library(path, value, *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = value if isinstance(value, str) else f"int h(void) {{ return {value}; }}"
    built = path.with_suffix(".o") if path.suffix == ".a" else path
    path.unlink(missing_ok=True)
    kind = "-shared" if path.suffix == ".so" else "-c"
    subprocess.run(["cc", "-fPIC", kind, "-o", built, "-xc", "-", *options], input=text.encode(), check=True)
    if path.suffix == ".a":
        subprocess.run(["ar", "rcsT" if "thin" in path.name else "rcs", path, built], check=True)


def program(folder, head, options=(), device="cpu"):
    path = folder / {"cpu": "k.c", "opencl": "k.cl"}[device]
    put(path, head + "\n" + BODIES[device])
    return kd.device(device).compile(path, options=[option.replace("HERE", str(folder)) for option in options])


def result(made):
    out = made.device.zeros(1, "int32")
    made.device.launch(made, [out], kd.Launch(1, 1))
    return out.read()[0]


def header(name):
    return lambda folder, value: put(folder / name, f"#define V {value}\n")


def built(name):
    return lambda folder, value: library(folder / name, value)


def written(name, text):
    return lambda folder, value: put(folder / name, text.format(value))


def both(*steps):
    return lambda folder, value: [step(folder, value) for step in steps]


def then(first, second):
    return lambda folder, value: (first if value == 2 else second)(folder, value)


def nested(folder, value):
    library(folder / "deep/libg.so", f"int g(void) {{ return {value}; }}")
    if value == 2:
        deep = folder / "deep"
        library(
            folder / "libh.so", "int g(void); int h(void) { return g(); }", f"-L{deep}", "-lg", f"-Wl,-rpath,{deep}"
        )


def relinked(folder, value):
    header(f"v{value}/answer.h")(folder, value)
    (folder / "now").unlink(missing_ok=True)
    (folder / "now").symlink_to(f"v{value}")


INCBIN = '__asm__(".section .rodata\\nblob: .incbin \\"v.bin\\"\\n.text");\n'
INCBIN += 'extern __attribute__((visibility("hidden"))) const char blob[];\n#define V (blob[0] - 48)'
OPTIONAL = "#if __has_include(<maybe>)\n#define V 3\n#else\n#define V 2\n#endif"
HELPER = written("helper.c", HIDDEN + "int h(void) {{ return V; }}")
ROUTES = {
    "static library": (LINKED, ["-Llib", "-lh"], built("lib/libh.a")),
    "thin archive": (LINKED, ["-Llib", "-lthin"], built("lib/libthin.a")),
    "shared library": (LINKED, ["-L.", "-lh", "-Wl,-rpath,HERE"], built("libh.so")),
    "library of a library": (LINKED, ["-L.", "-lh", "-Wl,-rpath,HERE"], nested),
    "library that comes first": (LINKED, ["-La", "-Lb", "-lh"], then(built("b/libh.a"), built("a/libh.a"))),
    "library that is loaded instead": (
        LINKED,
        ["-Lb", "-lh", "-Wl,-rpath,HERE/a:HERE/b"],
        both(written("a/other", ""), then(built("b/libh.so"), built("a/libh.so"))),
    ),
    "linker script": (LINKED, ["-L.", "-lh"], both(built("libreal.a"), written("libh.so", "INPUT(libreal.a)"))),
    "header named by a macro": (HIDDEN, [], header("answer.h")),
    "long option": ("#include <answer.h>", ["--include-directory=inc"], header("inc/answer.h")),
    "header that comes first": (HIDDEN, ["-Wp,-Ia", "-Wp,-Ib"], then(header("b/answer.h"), header("a/answer.h"))),
    "system header that is shadowed": (
        "#include <sys/param.h>\n#ifndef V\n#define V 2\n#endif",
        ["--include-directory=inc"],
        then(header("other.h"), header("inc/sys/param.h")),
    ),
    "link to a folder": (HIDDEN, ["-Wp,-isystem,HERE/now"], relinked),
    "header that is asked for": (OPTIONAL, ["--include-directory=i"], then(header("other.h"), header("i/maybe"))),
    "response file": ("", ["@a.rsp"], both(written("a.rsp", "@b.rsp"), written("b.rsp", "-DV={}"))),
    "further source": (LINKED, ["helper.c", "other.c"], both(HELPER, written("other.c", "int o;"), header("answer.h"))),
    "incbin": (INCBIN, [], written("v.bin", "{}")),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_change_is_compiled_in(route, tmp_path):
    head, options, change = ROUTES[route]
    folder, results = tmp_path / "a #1 $dir", []
    folder.mkdir()
    for value in (2, 3):
        change(folder, value)
        results.append(result(program(folder, head, options)))
    assert results == [2, 3]


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.parametrize("route", ["static library", "header that comes first", "further source"])
def test_under_clang_too(route, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "clang")
    test_a_change_is_compiled_in(route, tmp_path)


@pytest.mark.parametrize("variable", ["CPATH", "LIBRARY_PATH"])
def test_a_variable_that_steers_the_compiler(variable, tmp_path, monkeypatch):
    results = []
    for value in (2, 3):
        both(header("answer.h"), built("libh.a"))(tmp_path / str(value), value)
        monkeypatch.setenv(variable, str(tmp_path / str(value)))
        results.append(result(program(tmp_path, *((HIDDEN, []) if variable == "CPATH" else (LINKED, ["-lh"])))))
    assert results == [2, 3]


def test_a_wrapper_that_reads_its_flags_from_elsewhere(tmp_path, monkeypatch):
    kd.device("cpu").zeros(1)
    put(wrapper := tmp_path / "wrap", f'#!/bin/sh\nexec cc $(cat {tmp_path}/flags) "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    results = []
    for value in (2, 3):
        put(tmp_path / "flags", f"-DV={value}")
        results.append(result(program(tmp_path, "")))
    assert results == [2, 3]


def test_a_project_with_the_same_text_does_not_get_anothers_binary(tmp_path):
    library(tmp_path / "first/lib/libh.a", 2)
    program(tmp_path / "first", LINKED, ["-Llib", "-lh"])
    with pytest.raises(kd.CompileError, match="-lh"):
        program(tmp_path / "second", LINKED, ["-Llib", "-lh"])


def test_programs_keep_the_version_of_a_shared_library_that_they_were_built_with(tmp_path):
    programs = []
    for value in (2, 3):
        library(tmp_path / "libversions.so", value)
        programs.append(program(tmp_path, LINKED, ["-L.", "-lversions", "-Wl,-rpath,HERE"]))
        assert result(programs[-1]) == value
    assert [result(made) for made in programs] == [2, 3]
    del programs
    gc.collect()


def variant_of(folder, text, language="c", options=(), **constants):
    return Variant(make_unit("k", text, language, folder, options=options), constants, (Call("k"),))


def test_nothing_is_compiled_again_for_an_unrelated_file(tmp_path, monkeypatch):
    both(header("answer.h"), built("lib/libh.a"))(tmp_path, 2)
    variant = variant_of(tmp_path, "#include <math.h>\n" + HIDDEN + BODIES["cpu"], options=["-Llib", "-lh"])
    first = cache.compile_cached(SystemCompiler(), variant)
    both(header("answer.h"), header("other.h"), written("lib/libother.a", ""))(tmp_path, 2)
    monkeypatch.setattr(SystemCompiler, "compile", None)
    assert cache.compile_cached(SystemCompiler(), variant) == first
    assert any(file.endswith("/math.h") for file in files_of(first.dependencies))
    assert len(repr(first.dependencies)) < 3000


def test_a_precompiled_header_hides_no_input_and_is_dropped_when_one_changes(tmp_path):
    header("inc/settings")(tmp_path, 2)
    compiler, text = SystemCompiler(), "#include <settings>\nvoid k(int* x) { *x = V + T; }"

    def build(value):
        return cache.compile_cached(compiler, variant_of(tmp_path, text, "c", ["--include-directory=inc"], T=value))

    put(tmp_path / "inc/settings", "#ifndef V\n#define V 2\n#endif\n")
    plain, precompiled = build(0), build(1)
    assert plain.dependencies == precompiled.dependencies != UNKNOWN
    put(tmp_path / "inc/settings", "#ifndef V\n#define V 3\n#endif\n")
    assert build(0).code == precompiled.code


def test_a_header_that_is_edited_during_the_compile_leaves_nothing_to_reuse(tmp_path):
    header("answer.h")(tmp_path, 2)
    SystemCompiler().compile(variant_of(tmp_path, HIDDEN + BODIES["cpu"]), inputs := Inputs())
    assert Checker().dependencies(inputs) != UNKNOWN
    header("answer.h")(tmp_path, 3)
    assert Checker().dependencies(inputs) == UNKNOWN


def test_a_kernel_that_opens_a_library_for_itself_is_not_reused(tmp_path):
    variant = variant_of(tmp_path, '#include <dlfcn.h>\nvoid k(void** x) { *x = dlopen("a.so", 1); }', options=["-ldl"])
    assert cache.compile_cached(SystemCompiler(), variant).dependencies == UNKNOWN


def test_a_digest_follows_a_file_that_keeps_its_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(dependencies, "_TICK_NS", 0)
    put(path := tmp_path / "data", "one")
    known, before = dependencies.digest_of(str(path)), path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == before:
        put(path, "two")
    assert dependencies.digest_of(str(path)) not in ("", known)


@pytest.mark.parametrize(("fresh", "compiles"), [(False, 1), (True, 2)])
def test_a_fresh_run_compiles_each_binary_once(fresh, compiles, tmp_path, monkeypatch):
    done, compile_ = [], SystemCompiler.compile
    monkeypatch.setattr(SystemCompiler, "compile", lambda *args: done.append(1) or compile_(*args))
    work = SimpleNamespace(variant=variant_of(tmp_path, BODIES["cpu"], V=1), binary=None, is_altered=False)
    for _ in range(2):
        with closing(CompilePool(SystemCompiler(), False, Store(False, fresh))) as pool:
            assert pool.build(work) == pool.build(work)
    assert len(done) == compiles


@pytest.mark.parametrize("change", [header("b/answer.h"), header("a/answer.h")], ids=["edited", "shadowed"])
def test_nvrtc_lists_its_headers(change, tmp_path):
    pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")
    from kerndyno.backends.cuda.compiler import Nvrtc

    folder = tmp_path / "mes données"
    header("b/answer.h")(folder, 2)
    variant = variant_of(folder, "#include <math.h>\n" + HIDDEN + BODIES["cuda"], "cuda", ["-Ia", "-Ib"])
    first = cache.compile_cached(Nvrtc("sm_80"), variant)
    assert files_of(first.dependencies) == [str(folder / "b/answer.h")]
    assert Checker().are_current(first.dependencies)
    change(folder, 3)
    assert cache.compile_cached(Nvrtc("sm_80"), variant).code != first.code


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
@pytest.mark.parametrize("head", [HIDDEN, '#/**/inc\\\nlude "answer.h"'])
def test_an_opencl_header_that_is_hard_to_see(device, head, tmp_path):
    results = []
    for value in (2, 3):
        header("answer.h")(tmp_path, value)
        results.append(result(program(tmp_path, head, device=device)))
    assert results == [2, 3]


@pytest.mark.parametrize(
    ("text", "options", "is_known"),
    [
        ('#include "answer.h"\n// #include MACRO', ["-DA=1", "-cl-fast-relaxed-math"], True),
        (HIDDEN, [], False),
        ("#if __has_include(MACRO)\n#endif", [], False),
        ("", ["-DA=1 -include answer.h"], False),
        ("", ["@flags.rsp"], False),
    ],
)
def test_without_a_list_only_what_is_certain_is_reused(text, options, is_known, tmp_path):
    header("answer.h")(tmp_path, 2)
    note_possible_includes(text, make_unit("k", text, "opencl", tmp_path, options=options), inputs := Inputs())
    assert Checker().are_current(Checker().dependencies(inputs)) == is_known
