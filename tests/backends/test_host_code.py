"""CUDA with host code. nvcc needs no GPU, and neither does a launcher that launches nothing."""

import ctypes
import os
import time

import numpy as np
import pytest
from kit import ROOT

import kerndyno as kd

pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")

from kerndyno.backends import cache
from kerndyno.backends.cpu import tools
from kerndyno.backends.cpu.native import Library
from kerndyno.backends.cuda.choice import NvrtcOrNvcc
from kerndyno.backends.cuda.compiler import parameters
from kerndyno.backends.cuda.host_code import Entry
from kerndyno.backends.cuda.installation import find_nvcc
from kerndyno.backends.includes import make_unit, with_parts
from kerndyno.backends.manifests import Checker, files_of
from kerndyno.backends.protocol import Call, Variant
from kerndyno.backends.signatures import require_fit
from kerndyno.execute.case_data import CaseData
from kerndyno.execute.planner import KernelPlanner

needs_nvcc = pytest.mark.skipif(isinstance(find_nvcc("sm_90a"), str), reason="nvcc is not installed")


def build(text, folder, constants=None, entries=("k",), options=(), sources=()):
    unit = with_parts(make_unit("mine.cu", text, "cuda", folder, options=options), sources, ())
    return cache.compile_cached(NvrtcOrNvcc("sm_90a"), Variant(unit, constants or {}, tuple(map(Call, entries))))


@needs_nvcc
@pytest.mark.parametrize("name", ["rowsum", "transpose"])
def test_an_example_compiles_with_its_launcher(name):
    (problem,) = (one for one in kd.load_problems(ROOT / "examples/cuda_launchers/problem.py") if one.name == name)
    (kernel,) = problem.kernels
    data = CaseData(problem, {"rows": 4, "cols": 4}, kd.device("cpu")._info, 0)
    variant = KernelPlanner(kernel).plan(data, {key: values[0] for key, values in kernel.params.items()}).variant
    binary = cache.compile_cached(NvrtcOrNvcc("sm_90a"), variant)
    if name == "rowsum":  # the other cannot be loaded without a driver
        library = Library(binary)
        entry = Entry.of(library, 0)
        require_fit(variant.calls[0], parameters({"parameters": entry.parameters}))
        assert entry.stream_places == [4]
    header = {"rowsum": "/block_reduce.cuh", "transpose": "/cuda.h"}[name]
    assert any(path.endswith(header) for path in files_of(binary.dependencies))


@needs_nvcc
def test_a_launcher_is_linked_called_and_tracked(tmp_path):
    folder = tmp_path / "a, $(touch made) `touch made`"
    folder.mkdir()
    for name in ("host.h", "device.h"):
        (folder / name).write_text("#define SIDE 1\n")
    text = """#include <stdexcept>
    #ifdef __CUDA_ARCH__
    #include "device.h"
    #else
    #include "host.h"
    #endif
    extern "C" int twice(int);
    int undefined();
    int main() { return undefined(); }
    struct alignas(64) Wide { int value; };
    template <int N> void k(cudaStream_t stream, const Wide& wide) {
      const int sum = twice(N) + SIDE + wide.value + (long)stream + (long)&wide % 64;
      throw std::runtime_error(std::to_string(sum) + TEXT);
    }"""
    further = make_unit("twice.c", "int twice(int class) { return 2 * class; }", "c", folder)
    binary = build(text, folder, {"N": 4}, ["k<N>"], ['-DTEXT=", $(touch made)"', "-lcuda"], [further])
    library, message = Library(binary), ctypes.create_string_buffer(512)
    entry, stream, wide = Entry.of(library, 0), np.array(100, np.uint64), np.full(17, 20, np.int32)[1:]
    assert entry.call(entry.function, (ctypes.c_void_p * 2)(stream.ctypes.data, wide.ctypes.data), message)
    assert message.value == b"it threw an exception: 129, $(touch made)"
    assert not list(tmp_path.rglob("made"))
    files = {os.path.basename(path) for path in files_of(binary.dependencies)}  # noqa: PTH119
    assert {"host.h", "device.h", "stdexcept", "libcudart_static.a"} <= files
    assert Checker().are_current(binary.dependencies)
    (folder / "stdexcept").touch()  # which would now be found first
    assert not Checker().are_current(binary.dependencies)


def test_a_cuda_kernel_takes_sources_and_libraries(tmp_path):
    for name in ("k.cu", "more.cu", "plain.c"):
        (tmp_path / name).touch()
    parts = {"sources": [tmp_path / "*.c*"], "libraries": ["cublas"], "options": ["-std=c++20"]}
    unit = KernelPlanner(kd.Kernel(tmp_path / "k.cu", entry="launch", **parts)).unit
    assert [(one.language, one.options) for one in unit.sources] == [("cuda", ("-std=c++20",)), ("c", ())]
    assert unit.libraries == ("cublas",)


@needs_nvcc
@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("#include <stdio.h>\nvoid k() {\n  missing = 1;\n}", [], r'^mine\.cu\(3\): error: identifier "missing"'),
        ("int g();\nvoid k() { g(); }", [], r"nothing defines: g\(\).*libraries="),
        ("void k() {}", ["-Xcompiler=`id`"], "would hand to a shell"),
    ],
)
def test_a_failure_names_its_cause(text, options, words, tmp_path):
    with pytest.raises(kd.Error, match=words):
        build(text, tmp_path, options=options)


def test_without_nvcc_kernels_compile_and_host_code_says_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDACXX", str(tmp_path / "nvcc"))
    assert build("__global__ void k() {}\n#ifdef TEST\nint main() { k<<<1, 1>>>(); }\n#endif", tmp_path).code
    for text in ("void k() {}", "__global__ void g() {}\nvoid k() { g<<<1, 1>>>(); }"):
        with pytest.raises(kd.CompileError, match=r"needs? nvcc\. .*unset CUDACXX"):
            build(text, tmp_path)


def test_a_parameter_may_have_the_name_of_a_templates(tmp_path):
    text = "template <int BLOCK> __global__ void k(int* x) { *x = BLOCK; }"
    assert "Li64E" in build(text, tmp_path, {"BLOCK": 64}, ["k<BLOCK>"]).calls[0]["symbol"]


@pytest.mark.parametrize(
    "launch", ["", pytest.param("void g() { k<<<1, 1>>>(0); }", marks=needs_nvcc)], ids=["NVRTC", "nvcc"]
)
def test_a_compile_that_hangs_times_out(launch, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "never.h")
    compiler, start = NvrtcOrNvcc("sm_90a"), time.monotonic()
    monkeypatch.setattr(tools, "TIMEOUT_S", 0.3)
    unit = make_unit("mine.cu", f'#include "never.h"\n__global__ void k(int*) {{}}\n{launch}', "cuda", tmp_path)
    with pytest.raises(kd.CompileError, match=f"{'nvcc' if launch else 'NVRTC'} did not finish within 0.3 s"):
        compiler.compile(Variant(unit, {}, (Call("k"),)))
    assert time.monotonic() - start < 10
    monkeypatch.setattr(tools, "TIMEOUT_S", 30)
    assert compiler.compile(Variant(make_unit("next.cu", "__global__ void k() {}", "cuda", tmp_path), {}, ())).code
