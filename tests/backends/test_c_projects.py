"""Kernels of several files, with libraries, or with a build of their own."""

import shutil
import subprocess
from dataclasses import replace

import pytest
from kit import TWICE, statuses, tune, twice, twice_problem

import kerndyno as kd
from kerndyno.backends.cpu.compiler import SystemCompiler
from kerndyno.backends.includes import make_unit, with_parts
from kerndyno.backends.protocol import Variant

HEADER = "#pragma once\nvoid k(const float* x, float* y, int n);\nfloat factor(void);\n"
LOOP = "void k(const float* x, float* y, int n) { for (int i = 0; i < n; i++) y[i] = factor() * x[i]; }\n"
MAKEFILE = """OUT = .
$(OUT)/libk.so: $(OUT)/k.o $(OUT)/factor.o
\t$(CC) -shared -Wl,-soname,libk.so.1 -o $@.1 $^ && ln -sf libk.so.1 $@
$(OUT)/%.o: src/%.c
\t$(CC) -fPIC -I. $(CFLAGS) -c -o $@ $< && echo $< >> compiled
"""
ONCE = kd.Timing(runs=1, warmup=0)
needs_make = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "k.h").write_text(HEADER)
    (tmp_path / "src/k.c").write_text(f'#include "k.h"\n{LOOP}')
    (tmp_path / "Makefile").write_text(MAKEFILE)
    set_factor(tmp_path, "FACTOR")
    return tmp_path


def set_factor(project, value):
    (project / "src/factor.c").write_text(f"float factor(void) {{ return {value}; }}\n")


def problem(project, arguments):
    """As a file, because paths start at its folder."""
    file = project / "problem.py"
    kernel = f"kd.Kernel('k.h', {arguments})"
    file.write_text(f"import kerndyno as kd, kit\nproblem = kit.twice_problem([{kernel}])\n")
    return file


def test_only_the_source_that_uses_a_parameter_is_compiled_again(project):
    (wrapper := project / "cc").write_text(
        f'#!/bin/sh\nfor word; do case $word in */source) cat "$word" >> {project}/log;; esac; done\nexec cc "$@"'
    )
    wrapper.chmod(0o755)
    file = problem(project, "sources=['src/*.c'], params={'FACTOR': [1, 2, 3]}, compiler='./cc'")
    assert statuses(tune(file), "FACTOR") == {1: "wrong", 2: "ok", 3: "wrong"}
    log = (project / "log").read_text()
    assert (log.count("return FACTOR"), log.count("factor() * x")) == (3, 1)


def test_an_edit_to_a_source_or_its_header_outdates_the_store(project):
    (project / "src/value.h").write_text("#define VALUE 2\n")
    (project / "value.h").write_text("#error a source's own folder comes first\n")
    (project / "src/factor.cpp").write_text(
        '#include <vector>\n#include "value.h"\nextern "C" float factor() { return std::vector<int>(VALUE).size(); }'
    )
    file = problem(project, "sources=['src/k.c', 'src/factor.cpp'], options=['-std=c11', '-std=c++17']")
    assert kd.bench(file, timing=ONCE).trials[0].status == "ok"
    (project / "src/value.h").write_text("#define VALUE 3\n")
    assert kd.bench(file, timing=ONCE).trials[0].status == "wrong"
    (project / "src/factor.cpp").write_text("\nnonsense\n")
    assert "src/factor.cpp:2:" in kd.bench(file, timing=ONCE).trials[0].message


def test_a_parameter_reaches_a_source_by_pasting_or_through_a_system_header(project):
    (project / "src/factor.c").write_text(
        "#define JOIN(a, b) a##b\n#include <k.h>\n#include <assert.h>\n"
        "float factor(void) { int one = 1; assert(!--one); return one * JOIN(FAC, TOR); }"
    )
    file = problem(project, "sources=['src/*.c'], params={'FACTOR': [2, 3]}, constants={'NDEBUG': 1}")
    assert statuses(tune(file), "FACTOR") == {2: "ok", 3: "wrong"}


@pytest.mark.parametrize("library", ["libk.a", "libk.so"])
def test_a_rebuilt_library_outdates_the_store(project, library):
    (project / "lib").mkdir()
    file = problem(project, f"libraries=['lib/{library}', 'm']")
    for factor, status in ((2, "ok"), (3, "wrong")):
        subprocess.run(["cc", "-c", "-fPIC", "-I.", f"-DFACTOR={factor}", "src/k.c", "src/factor.c"], cwd=project)
        command = ["ar", "rc"] if library == "libk.a" else ["cc", "-shared", "-o"]
        subprocess.run([*command, f"lib/{library}", "k.o", "factor.o"], cwd=project, check=True)
        assert tune(file).trials[0].status == status


@needs_make
@pytest.mark.parametrize("folder", ["", "build_dir"])
def test_a_build_gives_a_library_for_each_config_and_follows_edits(project, folder):
    out = "f'OUT={build_dir}'" if folder else ""
    build = f"build=lambda F, {folder}: ['make', f'CFLAGS=-DFACTOR={{F}}', {out}], libraries=['libk.so']"
    file = problem(project, f"params={{'F': [1, 2, '}}'], 'UNUSED': [1, 2]}}, {build}")
    results = tune(file, strategy="exhaustive")
    assert statuses(results, "F") == {1: "wrong", 2: "ok", "}": "compile_error"}
    assert "src/factor.c:1:" in results.trials[-1].message + results.trials[-3].message
    assert (project / "compiled").read_text().count("src/k.c") == 3
    assert (project / "libk.so").exists() != bool(folder)
    set_factor(project, "FACTOR + 1")
    assert statuses(tune(file, strategy="exhaustive"), "F") == {1: "ok", 2: "wrong", "}": "compile_error"}


@needs_make
def test_an_unchanged_build_compiles_nothing_and_keeps_its_trials(project):
    set_factor(project, 2)
    file = problem(project, "build='make', libraries=['libk.so']")
    first, again = (tune(file).trials[0] for _ in range(2))
    assert (first.status, again.samples_s) == ("ok", first.samples_s)
    assert (project / "compiled").read_text().split() == ["src/k.c", "src/factor.c"]


def test_a_header_that_the_build_makes_is_found_and_outdates_nothing(project):
    (project / "k.h").write_text(f'#include "made.h"\n{LOOP}')
    (project / "made.in").write_text(HEADER)
    commands = "[['cp', 'made.in', build_dir / 'made.h'], ['cc', '-DFACTOR=2', '-c', 'src/factor.c', '-o', out]]"
    build = f"lambda build_dir: (lambda out: {commands})(build_dir / 'f.o')"
    file = problem(project, f"build={build}, libraries=['f.o'], options=lambda build_dir: [f'-I{{build_dir}}']")
    first, again = (tune(file).trials[0] for _ in range(2))
    assert (first.status, again.samples_s) == ("ok", first.samples_s)


@needs_make
@pytest.mark.worker
def test_more_versions_of_a_library_than_a_process_can_hold(project, monkeypatch):
    """Such a library is never unloaded, as with much of C++."""
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.rtld.nns=1:glibc.rtld.optional_static_tls=0")  # it then holds few
    set_factor(project, 2)
    subprocess.run(["make", "k.o", "factor.o"], cwd=project, check=True, capture_output=True)
    link = "['cc', '-shared', '-Wl,-z,nodelete,-soname,libk.so', f'-Wl,--defsym=v={V}', 'k.o', 'factor.o', '-o', build_dir / 'libk.so']"  # noqa: E501
    file = problem(project, f"params={{'V': range(3)}}, build=lambda V, build_dir: {link}, libraries=['libk.so']")
    (unchecked,) = kd.load_problems(file)
    unchecked.reference = None  # each further check would take more workers
    assert statuses(kd.tune(unchecked, timing=ONCE), "V") == dict.fromkeys(range(3), "ok")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("sources=['src/none.c']", r"In `sources` of k\.h, .*none\.c does not exist"),
        ("sources=['Makefile']", r"In `sources` of k\.h, Makefile is no \.c"),
        ("sources=[3]", r"`sources` of k\.h must be a list"),
        ("libraries=['libk.a']", r"In `libraries` of k\.h, .*libk\.a does not exist"),
        ("libraries=['-lm']", "Flags go in options="),
        ("build='make'", "name the file that it makes"),
        ("build=3, libraries=['libk.a']", r"`build` of k\.h must be a command"),
        ("build='make && make lib', libraries=['libk.a']", "no shell runs it"),
        ("build=['make all', 'make lib'], libraries=['libk.a']", "cannot run 'make all'"),
        ("build='touch libk.so', libraries=['libk.a']", r"did not make libk\.a .* It made libk\.so"),
        ("build=lambda build_dir: 'cp k.h libk.a', libraries=['libk.a']", "wrote libk.a outside it"),
        ("language='opencl', launch=kd.Launch(), libraries=['m']", r"`libraries` is for C, C\+\+ and CUDA"),
    ],
)
def test_a_wrong_argument_is_named(project, arguments, complaint):
    with pytest.raises(kd.Error, match=complaint):
        tune(problem(project, arguments))


def test_a_missing_definition_says_what_to_add(project):
    (trial,) = tune(problem(project, "sources=['src/k.c']")).trials
    assert trial.status == "compile_error" and "`factor'" in trial.message and "sources= or libr" in trial.message


def test_a_parameter_may_have_a_template_parameters_name(tmp_path):
    (tmp_path / "scale.h").write_text(
        "template <class T, int N = (1 > 0), template <int> class... Rest> T scale(T x) { return N * x; }"
    )
    source = """#include "scale.h"
        struct Exact { typedef float type; };
        template <typename MODE, bool FLAG> void k(float* x, float* y, int n) {
          for (int i = 0; i < n; i++) y[i] = FLAG * scale<T, 1>(typename MODE::type(scale<T, N>(x[i])));
        }"""
    params = {"N": [2, 3], "T": ["float"], "MODE": ["Exact"], "FLAG": [True]}
    kernel = kd.Kernel(source=source, language="cpp", entry="k<MODE, FLAG>", params=params, include_dirs=[tmp_path])
    assert statuses(tune(twice_problem([kernel])), "N") == {2: "ok", 3: "wrong"}


def test_an_unroll_pragma_takes_a_parameter():
    body = f"#pragma GCC unroll U\n{TWICE}"
    problem = twice("cpu", body, params={"U": [1, 4]}, options=["-O1"])
    results = tune(problem)
    assert statuses(results, "U") == {1: "ok", 4: "ok"}
    assert results.trials[0].samples_s != results.trials[1].samples_s  # equal binaries would share theirs


def bench_each(file, name, values):
    """In this process, which keeps what the earlier ones loaded."""
    (loaded,) = kd.load_problems(file)
    (kernel,), found = loaded.kernels, []
    for kernel.default[name] in values:
        found.append(kd.bench(loaded, "cpu", once=True).trials[0].status)
    return found


@pytest.mark.parametrize(("library", "flag"), [("f.o", "-c"), ("libf.so", "-shared")])
def test_configs_do_not_share_the_statics_of_inline_functions(project, library, flag):
    (project / "k.h").write_text(f"{HEADER}static {LOOP.replace(' k(', ' run(')}")
    (project / "f.cpp").write_text(
        f"inline float {flag[1:]}() {{ static volatile float v = F; return v; }}\n"
        f'extern "C" float factor() {{ return {flag[1:]}(); }}'
    )
    build = f"lambda F, build_dir: ['c++', '-fPIC', '{flag}', f'-DF={{F}}', 'f.cpp', '-o', build_dir / '{library}']"
    file = problem(project, f"entry='run', params={{'F': [3, 2]}}, build={build}, libraries=['{library}']")
    assert bench_each(file, "F", [3, 2]) == ["wrong", "ok"]


@pytest.mark.parametrize(("library", "flag"), [("step.o", "-c"), ("libstep.so", "-shared")])
def test_a_library_may_define_a_name_of_the_c_library(project, library, flag):
    (project / "k.h").write_text(f"int getpgrp(void);\n#define factor getpgrp\n{LOOP}")
    (project / "step.c").write_text("int getpgrp(void) { return 2; }")
    subprocess.run(["cc", "-fPIC", flag, "step.c", "-o", library], cwd=project, check=True)
    (trial,) = kd.bench(problem(project, f"libraries=['{library}']"), once=True, sanitize=flag == "-shared").trials
    assert trial.status == "ok"


def made(project, rules, library="libk.a"):
    (project / "Makefile").write_text(rules)
    return problem(project, f"params={{'F': [3, 2]}}, build=lambda F: ['make', f'F={{F}}'], libraries=['{library}']")


ARCHIVE = "libk.a: k.o factor.o\n\trm -f $@; ar rcT $@ $^\n%.o: src/%.c config.h\n\t$(CC) -fPIC -I. -DF=$(F) -c $<\n"


@needs_make
def test_a_build_keeps_the_users_files_and_each_config_its_thin_archive(project):
    (project / "src/factor.c").write_text('#include "config.h"\nfloat factor(void) { return MINE; }')
    (project / "config.h").write_text("#define MINE F\n")
    file = made(project, f"{ARCHIVE}config.h:\n\techo default > $@\n")
    subprocess.run(["make", "F=4"], cwd=project, check=True, capture_output=True)
    assert statuses(tune(file, timing=ONCE), "F") == {3: "wrong", 2: "ok"}
    assert (project / "config.h").read_text() == "#define MINE F\n"


@needs_make
def test_a_generated_header_follows_the_config_or_is_named(project, cache_dir):
    (project / "src/factor.c").write_text('#include "config.h"\nfloat factor(void) { return MADE; }')
    file = made(project, f"{ARCHIVE}config.h:\n\techo '#define MADE $(F)' > $@\n")
    assert bench_each(file, "F", [3, 2]) == ["wrong", "ok"]
    (project / "config.h").write_text("#define MADE 2 /* edited */\n")
    assert bench_each(file, "F", [3]) == ["wrong"]
    assert any("edited" in path.read_text() for path in cache_dir.glob("builds/*/replaced/config.*.h"))
    (project / "config.h").unlink()
    (project / "k.h").write_text(f'#include "config.h"\n{HEADER}')
    with pytest.raises(kd.Error, match=r"writes another config\.h .* build_dir"):
        tune(file)


@needs_make
def test_a_header_that_is_copied_for_the_config_follows_it_and_an_inner_make_loses_no_edit(project):
    (project / "src/factor.c").write_text('#include "config.h"\nfloat factor(void) { return MADE; }')
    for value in (2, 3):
        (project / f"{value}.h").write_text(f"#define MADE {value}\n")
    rules = f"{ARCHIVE}config.h: $(F).h\n\tcp $< $@\n"
    assert bench_each(made(project, rules), "F", [3, 2, 3]) == ["wrong", "ok", "wrong"]
    (project / "inner.mk").write_text(rules)
    (project / "config.h").write_text("#define MADE F\n")
    with pytest.raises(kd.Error, match=r"replaced your config\.h .* put back"):
        bench_each(made(project, "all:\n\t$(MAKE) -f inner.mk\n"), "F", [2])
    assert (project / "config.h").read_text() == "#define MADE F\n"


@needs_make
def test_each_config_keeps_a_library_that_the_listed_one_loads(project):
    rules = "libk.so: libfactor.so\n\t$(CC) -shared -fPIC -I. src/k.c -o $@ {} -Wl,-rpath,$(CURDIR)\n"
    rules += "libfactor.so:\n\t$(CC) -shared -fPIC -DFACTOR=$(F) src/factor.c -o $@\n"
    assert statuses(tune(made(project, rules.format("-L. -lfactor"), "libk.so"), timing=ONCE), "F") == {
        3: "wrong",
        2: "ok",
    }
    with pytest.raises(kd.Error, match=r"writes libfactor\.so into the project .*-soname"):
        tune(made(project, rules.format("$(CURDIR)/libfactor.so"), "libk.so"))


def test_cpp_sources_with_a_dot_h_header_two_mains_and_a_forced_header(project):
    (project / "cfg.h").write_text("#ifndef F\n#define F 3\n#endif\nstatic const int chosen = F;\n")
    (project / "k.cpp").write_text(f'#include "k.h"\n{LOOP}int main() {{}}')
    (project / "factor.cpp").write_text("float factor() { return chosen; } int main() {}")
    file = problem(project, "sources=['*.cpp'], params={'F': [2]}, options=['-include', 'cfg.h']")
    assert bench_each(file, "F", [2]) == ["ok"]


def test_the_command_that_is_shown_compiles_every_source(project):
    (project / "src/factor.c").write_text(
        "float factor(void) { float sum = 0;\n#pragma GCC unroll U\nfor (int i = 0; i < N; i++) sum++; return sum; }"
    )
    sources = [
        make_unit(f"src/{path.name}", path.read_text(), "c", path.parent, [project]) for path in project.glob("src/*")
    ]
    unit = with_parts(make_unit("k.h", HEADER, "c", project), [replace(one, folder=project) for one in sources], [])
    subprocess.run(SystemCompiler().command(Variant(unit, {"U": 2, "N": 2}, ()), None), check=True)
    assert b"factor" in (project / "factor.o").read_bytes() and (project / "k.o").exists()
