"""Both compilers, which need no device."""

import platform
from types import SimpleNamespace

import numpy as np
import pytest
from kit import ROOT

import kerndyno as kd
from kerndyno.backends import cache
from kerndyno.backends.cpu.compiler import SystemCompiler
from kerndyno.backends.includes import make_unit, own_unit
from kerndyno.backends.protocol import Call, Slot, Variant
from kerndyno.backends.signatures import require_fit
from kerndyno.conformance.checks import CONSTANTS
from kerndyno.execute.compiling import CompilePool
from kerndyno.spec import dtypes
from kerndyno.spec.errors import ArgumentMismatch, InvalidLaunch
from kerndyno.spec.source import read_source
from kerndyno.storage.store import Store

LAUNCHERS = ROOT / "examples/cuda_launchers"  # which need nvcc, and have tests of their own


def compiler_for(language):
    if language != "cuda":
        return SystemCompiler()
    pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")
    from kerndyno.backends.cuda.compiler import Nvrtc

    return Nvrtc("sm_90a")


def build(language, text, folder, constants=None, entry="k", slots=None, options=()):
    text = text.replace("KERNEL", "__global__ void" if language == "cuda" else "void")
    unit = make_unit("mine.src", text, language, folder, options=options)
    binary = cache.compile_cached(compiler_for(language), Variant(unit, constants or {}, (Call(entry, slots),)))
    if language == "cuda" and slots is not None:
        from kerndyno.backends.cuda.compiler import parameters

        require_fit(Call(entry, slots), parameters(binary.calls[0]))
    return binary


languages = pytest.mark.parametrize("language", ["c", "cpp", "cuda"])


@languages
def test_errors_are_at_the_users_line(language, tmp_path):
    text = "// one\n#include <stdint.h>\n\nKERNEL k(void) {\n  undeclared = A + B;\n}\n"
    with pytest.raises(kd.CompileError, match=r"mine\.src[:(]5\b.*undeclared") as raised:
        build(language, text, tmp_path, {"A": 1, "B": 2})
    assert "kerndyno" not in str(raised.value)


@languages
def test_short_names_break_no_system_header_and_reach_the_users(language, tmp_path):
    (tmp_path / "mine.h").write_text("#if T != 3 || N != 4\n#error not seen\n#endif\n")
    system = {"c": "stdlib.h", "cpp": "vector", "cuda": "cuda_fp16.h"}[language]
    text = f"""/* A comment
    #include "nothing.h" */
    #define _GNU_SOURCE 1
    #ifndef NOTHING  // guarded
    #include <{system}>
    #endif
    #include <math.h>
    #include "mine.h"
    KERNEL k(int* out) {{ *out = T * N * value * size; }}"""
    assert build(language, text, tmp_path, {"T": 3, "N": 4, "value": 5, "size": 6}).code


@languages
def test_a_source_that_overrides_a_parameter_is_told_so(language, tmp_path):
    with pytest.raises(kd.CompileError, match="defines BLOCK itself"):
        build(language, "#define BLOCK 8\n#include <math.h>\nKERNEL k(void) {}", tmp_path, {"BLOCK": 4})
    guarded = "#ifndef BLOCK\n#define BLOCK 8\n#endif\n#if BLOCK != 4\n#error\n#endif\nKERNEL k(void) {}"
    assert build(language, guarded, tmp_path, {"BLOCK": 4}).code


@languages
def test_a_missing_entry_is_named(language, tmp_path):
    with pytest.raises(kd.CompileError, match=r"no single .*function other.*entry="):
        build(language, "KERNEL k(void) {}", tmp_path, entry="other")


@languages
@pytest.mark.parametrize("value", ["1\n#error injected", "1 /*", "1 \\", float("nan"), None])
def test_a_constant_cannot_spill_over_its_line(language, value, tmp_path):
    with pytest.raises(kd.Error, match="cannot be a macro"):
        build(language, "KERNEL k(void) {}", tmp_path, {"V": value})


@languages
@pytest.mark.parametrize(
    ("parameter", "dtype", "fits"),
    [
        ("const real* __restrict__ x", "float64", True),
        ("const real* __restrict__ x", "float32", False),
        ("int* x", "int64", False),
        ("long long* x", "int64", True),
        ("unsigned* x", "float32", True),
        ("void* x", "float32", True),
        ("float (*x)[4]", "float32", True),
        ("struct Opaque* x", "float32", True),
        ("float* x", "complex64", True),
        ("long x", "float32", False),
    ],
)
def test_buffers_must_fit_their_parameters(language, parameter, dtype, fits, tmp_path):
    text, slots = (
        f"typedef double real; struct Opaque;\nKERNEL k({parameter}) {{}}",
        (Slot("x", np.dtype(dtype), True),),
    )
    if fits:
        assert build(language, text, tmp_path, slots=slots).code
    else:
        with pytest.raises(ArgumentMismatch, match=rf"'x' \({dtype} buffer\)"):
            build(language, text, tmp_path, slots=slots)


@pytest.mark.parametrize("language", ["cpp", "cuda"])
def test_a_record_must_have_the_size_of_its_struct(language, tmp_path):
    text = "struct Pair { float a, b; };\nKERNEL k(Pair p) {}"
    assert build(language, text, tmp_path, slots=(Slot("p", np.dtype("f4,f4"), False),)).code
    with pytest.raises(ArgumentMismatch):
        build(language, text, tmp_path, slots=(Slot("p", np.dtype("f4,f8"), False),))


def test_a_template_in_a_namespace_with_half_and_a_header_beside_it(tmp_path):
    (tmp_path / "ops.cuh").write_text("#pragma once\ntemplate <class V> __device__ V plus(V a, V b) { return a + b; }")
    text = """#include <cuda_runtime.h>
    #include <cuda_fp16.h>
    #include <cstdint>
    #include <cstdio>
    #include <cfloat>
    #include <cuda/std/type_traits>
    #include "ops.cuh"
    namespace a::b { template <class V, int COUNT> KERNEL add(V* x, std::int64_t n) {
      asm volatile("wgmma.fence.sync.aligned;");
      for (uint32_t i = 0; i < COUNT; i++) x[i] = plus(x[i], V(FLT_EPSILON));
    } }"""
    slots = (Slot("x", np.dtype("float16"), True), Slot("n", np.dtype("int64"), False))
    assert "add" in build("cuda", text, tmp_path, entry="a::b::add<half, 2>", slots=slots).calls[0]["symbol"]


def test_a_cuda_template_may_name_its_parameters_as_the_constants_are(tmp_path):
    text = "template <int BLOCK, class T> __global__ void k(T* x) { __shared__ T s[BLOCK]; s[*x] = 1; *x = s[1]; }"
    few, many = (
        build("cuda", text, tmp_path, {"BLOCK": block, "T": np.dtype("int32")}, "k<BLOCK, T>") for block in (32, 64)
    )
    assert "Li32Ei" in few.calls[0]["symbol"] and "Li64Ei" in many.calls[0]["symbol"]


def test_too_much_static_shared_memory_is_invalid(tmp_path):
    with pytest.raises(InvalidLaunch, match="400000 bytes of static shared memory"):
        build("cuda", "KERNEL k(int* x) { __shared__ int s[100000]; s[*x] = 1; *x = s[x[1]]; }", tmp_path)


@languages
@pytest.mark.parametrize("route", ['#include "outer.h"', "#include <outer.h>", '#define H "outer.h"\n#include H'])
def test_an_edit_to_a_nested_header_is_compiled(language, route, tmp_path):
    (tmp_path / "inc" / "deep").mkdir(parents=True)
    (tmp_path / "inc" / "outer.h").write_text('#include "deep/inner.h"\n')
    codes = []
    for value in (1, 2, 1):
        (tmp_path / "inc" / "deep" / "inner.h").write_text(f"#define VALUE {value}\n")
        codes.append(
            build(language, f"{route}\nKERNEL k(int* x) {{ *x = VALUE; }}", tmp_path, options=["-I", "inc"]).code
        )
    assert codes[0] == codes[2] != codes[1]


def test_a_damaged_binary_is_built_again_and_old_ones_are_trimmed(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNDYNO_CACHE_DIR", str(tmp_path))
    good = build("c", "KERNEL k(void) {}", tmp_path)
    (path,) = (tmp_path / "binaries").iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:-1] + b"\x01"):
        path.write_bytes(damaged)
        assert build("c", "KERNEL k(void) {}", tmp_path) == good
        assert path.read_bytes() == whole
    cache.trim(len(whole))
    assert path.exists()
    cache.trim(len(whole) - 1)
    assert not path.exists()


def every_cuda_variant():
    """Each .cu file of the project, with the default config for each type of the problems that use it."""
    from kerndyno.execute.case_data import CaseData
    from kerndyno.execute.planner import KernelPlanner
    from kerndyno.study.configs import space_of

    files = [*ROOT.glob("examples/**/problem.py"), *ROOT.glob("benchmarks/problems/*.py")]
    files.remove(LAUNCHERS / "problem.py")
    for problem in [*kd.load_problems(), *(problem for file in files for problem in kd.load_problems(file))]:
        for made in (made for made in problem.kernels if made.language == "cuda"):
            for case in {case.get("dtype"): case for case in reversed(problem.cases)}.values():
                data, planner = CaseData(problem, case, kd.device("cpu")._info, 0), KernelPlanner(made)
                yield made.path, planner.plan(data, space_of(planner, data, made.default).first()).variant
    whole = [
        *ROOT.glob("src/kerndyno/backends/cuda/*.cu"),
        *(ROOT / f"benchmarks/problems/{n}.cu" for n in ("spin", "limits")),
    ]
    for path in whole:
        yield path, Variant(own_unit(path, "cuda"), {}, ())
    path = ROOT / "src/kerndyno/conformance/kernels/checks.cu"
    constants = {name: dtypes.as_constant(value) for name, value in {**CONSTANTS, "FAULT": 0}.items()}
    yield path, Variant(own_unit(path, "cuda"), constants, ())


def test_every_cuda_file_compiles():
    compiler, compiled = compiler_for("cuda"), set()
    for path, variant in every_cuda_variant():
        assert cache.compile_cached(compiler, variant).code
        compiled.add(read_source(path))
    present = [path for folder in ("src", "examples", "benchmarks") for path in (ROOT / folder).rglob("*.cu")]
    present = [path for path in present if path.parent != LAUNCHERS]
    assert [path for path in present if read_source(path) not in compiled] == []


def test_what_kernels_want_from_the_hosts_headers_is_there(tmp_path):
    text = """#include <assert.h>
    #include <limits.h>
    #include <math.h>
    #include <stdio.h>
    KERNEL k(float* x) { assert(*x < INFINITY); *x = fmaxf(NAN, M_PI + INT_MAX); printf("%f", sqrtf(*x)); }"""
    assert build("cuda", text, tmp_path).code


@pytest.mark.parametrize(("language", "header"), [("c", "immintrin.h"), ("cpp", "vector")])
def test_heavy_headers_are_precompiled_and_change_nothing(language, header, tmp_path, cache_dir):
    if header == "immintrin.h" and platform.machine() != "x86_64":
        pytest.skip("needs x86")
    unit = make_unit(
        "k",
        f"#include <{header}>\nvoid k(int* x) {{ *x = T; }}",
        language,
        tmp_path,
        options=["-Winvalid-pch", "-Werror=invalid-pch"],
    )
    compiler = SystemCompiler()
    codes = [compiler.compile(Variant(unit, {"T": value}, (Call("k"),))).code for value in (1, 2, 1)]
    assert codes[0] == codes[2] != codes[1]
    assert list(cache_dir.glob("tmp/*/*.gch")) or "clang" in compiler.name.lower()
    del compiler
    assert not list(cache_dir.glob("tmp/*"))


def test_a_cpp_template_is_an_entry(tmp_path):
    text = 'namespace a { template <class V, int C> void k(V* x) { static_assert(C < 9, "too many"); *x = C; } }'
    slots = (Slot("x", np.dtype("float32"), True),)
    assert build("cpp", text, tmp_path, {"N": 2}, "a::k<float, N>", slots).code
    with pytest.raises(kd.CompileError, match="too many") as raised:
        build("cpp", text, tmp_path, {"N": 9}, "a::k<float, N>", slots)
    assert "kerndyno_" not in str(raised.value)


@languages
def test_an_unclosed_brace_is_the_sources_own_error(language, tmp_path):
    with pytest.raises(kd.CompileError, match=r"expected|brace") as raised:
        build(language, "KERNEL k(int* x) { if (*x) { *x = 1; }", tmp_path, slots=(Slot("x", np.dtype("int32"), True),))
    assert "entry=" not in str(raised.value)
    assert "kerndyno_" not in str(raised.value)


@pytest.mark.parametrize("text", ["int g(void); void k(int* x) { *x = g(); }", "inline void k(int* x) {}"])
def test_a_link_error_is_shown(text, tmp_path):
    with pytest.raises(kd.CompileError, match="undefined") as raised:
        build("c", text, tmp_path, slots=(Slot("x", np.dtype("int32"), True),))
    assert "incompatible" not in str(raised.value)


@languages
def test_headers_as_windows_saves_them(language, tmp_path):
    folder = tmp_path / "mes données"
    (folder / "inc").mkdir(parents=True)
    files = {"inc/outer.h": '#include "../inner.h"\n', "inner.h": "#define TWO \\\n  2\n#if BAD\n#error here\n#endif\n"}
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    text = '#include "inc/outer.h"\nKERNEL k(int* x) { *x = TWO; }'
    assert build(language, text, folder, {"BAD": 0}).code
    with pytest.raises(kd.CompileError, match=r"inner\.h[:(]4") as raised:
        build(language, text, folder, {"BAD": 1})
    assert "cache" not in str(raised.value)


def test_textures_and_cooperative_groups_compile(tmp_path):
    text = """#include <cooperative_groups.h>
    KERNEL k(float* x, cudaTextureObject_t t) {
      cooperative_groups::this_grid().sync();
      *x = tex1Dfetch<float>(t, 0);
    }"""
    assert build("cuda", text, tmp_path).code


@languages
def test_an_error_in_the_source_is_stored_but_a_missing_header_is_not(language, tmp_path):
    pool, cacheable = CompilePool(compiler_for(language), False, Store(False)), []
    for text in ("#error no", "#include <absent.h>"):
        variant = Variant(make_unit("k", text, language, tmp_path), {}, (Call("k"),))
        cacheable.append(pool.build(SimpleNamespace(variant=variant, binary=None)).cacheable)
    assert cacheable == [True, False]
