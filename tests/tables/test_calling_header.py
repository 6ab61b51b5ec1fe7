"""A program calls the winner through the generated header, with no dispatch of its own."""

import shutil
import subprocess

import pytest

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def output_of(compiler, standard, table, folder, text):
    table.save(folder / "table.h")
    (folder / "main.c").write_text(f'#include <stdio.h>\n#include "table.h"\n{text}\n')
    run(compiler, standard, *STRICT, "main.c", "-o", "main", folder=folder)
    return run("./main", folder=folder)


def test_cpp_calls_the_instance_that_the_lookup_chose(build, scan_section, tmp_path):
    table = build.table(scan_section)
    text = """
    template <int BLOCK> void small() { printf("small.cu %d 0\\n", BLOCK); }
    template <int BLOCK, int ITEMS> void wide() { printf("wide.cu %d %d\\n", BLOCK, ITEMS); }
    static void scan(int64_t n, const char *dtype) {
        scan_choice choice = scan_lookup(n, dtype);
        if (!scan_small_cu_dispatch(choice, [](auto c) { small<c.BLOCK>(); }) &&
            !scan_wide_cu_dispatch(choice, [](auto c) { wide<c.BLOCK, c.ITEMS>(); })) puts("none");
    }
    int main() {
        scan(5, "float32"), scan(1 << 20, "float32"), scan(1000001, "float32"), scan(INT64_C(1) << 40, "float32");
        scan(5, "int8");
        scan_float16_dispatch(scan_lookup(5, "float16"), [](auto c) { static_assert(c.BLOCK < 512, "not chosen"); });
    }"""
    choices = [table.lookup(n=n, dtype="float32") for n in (5, 1 << 20, 1000001, 1 << 40)]
    expected = [f"{one.kernel} {one.config['BLOCK']} {one.config.get('ITEMS', 0)}" for one in choices]
    assert output_of("g++", "-std=c++14", table, tmp_path, text) == [*expected, "none"]
    assert len(set(expected)) == 4


def test_the_x_macro_gives_code_as_code_and_anything_else_as_a_string(build, tmp_path):
    odd = 'a") /* \\'
    config = {"T": "unsigned char", "TILE": (8, 16), "FAST": True, "ODD": odd, "AXIS": "X", "config_id": 7}
    kernels = {"k": build.rules({name: [value] for name, value in config.items()}), "loser": build.rules()}
    table = build.table(build.section(kernels, [({}, build.leaf(("k", config)))]))
    text = """
    #define SUM(a, b) a + b
    #define SHOW(id, kernel, T, TILE, FAST, ODD, AXIS, OWN) \\
        printf("%d %d %d %d %s %s %d\\n", id, (int)sizeof(T), SUM TILE, FAST, ODD, #AXIS, OWN);
    void lost(void);
    scan_loser_DISPATCHER(pick, lost)
    int main(void) {
        scan_CONFIGS(SHOW)
        scan_loser_CONFIGS(SHOW)
        printf("%d %d %d\\n", (int)scan_lookup(1).config_id, scan_lookup(1).config_id_, pick(scan_lookup(1)) == NULL);
    }"""
    assert output_of("gcc", "-std=c99", table, tmp_path, text) == [f"1 1 24 1 {odd} X 7", "7 1 1"]


@needs_cmake
def test_cmake_builds_each_config_with_its_macros_and_flags(build, tmp_path):
    few, many = {"BITS": 4, "FLAGS": "-O0"}, {"BITS": 8, "FLAGS": "-O2 -ffast-math"}
    kernels = {"scan.c": build.rules({"BITS": [4, 8], "FLAGS": [few["FLAGS"], many["FLAGS"]]})}
    tree = build.split("n", (100,), (build.leaf(("scan.c", few)), build.leaf(("scan.c", many))))
    table = build.table(build.section(kernels, [({}, tree)]))
    for name in ("table.h", "table.cmake"):
        table.save(tmp_path / name)
    (tmp_path / "scan.c").write_text("int scan(int n) { return n + 10 * BITS + __FINITE_MATH_ONLY__; }\n")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "table.h"
        int scan(int n);
        scan_DISPATCHER(best_scan, scan)
        int main(void) { for (int n = 0; n <= 1000; n += 1000) printf("%d\\n", best_scan(scan_lookup(n))(n)); }
    """)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.16)
        project(scan C)
        include(table.cmake)
        add_executable(main main.c)
        foreach(id ${scan_CONFIGS})
          add_library(scan_${id} OBJECT scan.c)
          target_compile_definitions(scan_${id} PRIVATE scan=scan_${id} BITS=${scan_${id}_BITS})
          target_compile_options(scan_${id} PRIVATE "SHELL:${scan_${id}_FLAGS}")
          target_link_libraries(main PRIVATE scan_${id})
        endforeach()
    """)
    run("cmake", "-B", "build", folder=tmp_path)
    run("cmake", "--build", "build", folder=tmp_path)
    assert run("build/main", folder=tmp_path) == ["40", "1081"]


@needs_cmake
def test_values_stay_text_in_cmake(build, tmp_path):
    odd = 'a") ${CMAKE_VERSION} @x@ \\ ; # é\nmessage(FATAL_ERROR no)'
    kernels = {odd: build.rules({"kernel": [odd]})}
    section = build.section(kernels, [({}, build.leaf((odd, {"kernel": odd})))], model=odd)
    build.table(section, notes=(odd,)).save(tmp_path / "table.cmake")
    (tmp_path / "show.cmake").write_text('include(table.cmake)\nfile(WRITE out "${scan_1_kernel}|${scan_1_kernel_}")')
    run("cmake", "-P", "show.cmake", folder=tmp_path)
    assert (tmp_path / "out").read_text() == f"{odd}|{odd}"
