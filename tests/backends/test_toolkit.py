"""The choice between CUDA 12 and 13, made over stand-ins for the driver, NVIDIA's wheels and PyTorch."""

import json
import os
import re
import subprocess
import sys
from ctypes.util import find_library

import pytest
from kit import ROOT

pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")

# As a real one does, it has no function from a later CUDA. Those that do not matter here succeed and do nothing.
DRIVER = """
#include <stdlib.h>
#include <string.h>
static int nothing(void) { return 0; }
static int one(int* count) { return *count = 1, 0; }
static int attribute(int* value, int which) {
  const int capability = atoi(getenv("CAPABILITY"));
  return *value = which == 75 ? capability / 10 : which == 76 ? capability % 10 : 1, 0;
}
static int name(char* text) { return strcpy(text, "Card"), 0; }
int cuDriverGetVersion(int* version) { return *version = atoi(getenv("DRIVER")), 0; }
int cuCtxSynchronize(void) { return 0; }
int cuEventElapsedTime(float* ms, char* start, char* end) { return *ms = end - start, 0; }
int cuGetProcAddress_v2(const char* symbol, void** found, int version) {
  *found = version > atoi(getenv("DRIVER"))          ? 0
           : !strcmp(symbol, "cuDeviceGetCount")     ? (void*)one
           : !strcmp(symbol, "cuDeviceGetAttribute") ? (void*)attribute
           : !strcmp(symbol, "cuDeviceGetName")      ? (void*)name
           : !strcmp(symbol, "cuDriverGetVersion")   ? (void*)cuDriverGetVersion
                                                     : (void*)nothing;
  return 0;
}
"""
LIBRARY = """
static const int archs[] = {MAJOR == 12 ? 70 : 103, 90};
int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = 8, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 2, 0; }
int nvrtcGetSupportedArchs(int* found) { return found[0] = archs[0], found[1] = archs[1], 0; }
int cuptiGetVersion(unsigned* version) { return *version = MAJOR == 12 ? 26 : 130001, 0; }
"""
PARTS = {"runtime": "cuda_runtime.h", "cccl": "cuda/std/cstdint", "nvcc": "crt/mma.h"}
CHOICE = """
import ctypes, json, sys
from kerndyno import backends
from kerndyno.backends.cuda import compiler, toolkit
sys.path[:] = [entry for entry in sys.path if "-packages" not in entry]
{before}
try:
    name = backends.api("cuda").make_compiler(backends.find("cuda")).name.partition(",")[0]
except backends.Unavailable as error:
    print(json.dumps(str(error)))
else:
    cupti = toolkit._path_of(toolkit.load_cupti().cuptiGetVersion)
    print(json.dumps([name, *map(str, [cupti, *toolkit.include_dirs()])]))
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def build(path, source):
    write(path)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path]
    subprocess.run(command, input=source.encode(), check=True)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("installs")
    build(root / "driver/libcuda.so.1", DRIVER)
    for major in (12, 13):
        folder = {12: "12/nvidia/cuda_{}", 13: "13/nvidia/cu13"}[major].format
        for name in ("nvrtc", "cupti"):
            build(root / folder(name) / f"lib/lib{name}.so.{major}", f"#define MAJOR {major}{LIBRARY}")
        for part, header in PARTS.items():
            write(root / folder(part) / "include" / header)
        write(root / f"torch{major}/torch/__init__.py", "raise ImportError('it takes seconds')")
        write(root / f"torch{major}/torch/version.py", f"cuda: Optional[str] = '{major}.8'\n")
    return root


def run(root, script, installed, driver, capability):
    folders = [*(str(root / name) for name in installed.split()), str(ROOT / "src"), os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(filter(None, folders))
    added = {"PYTHONPATH": path, "LD_LIBRARY_PATH": root / "driver", "DRIVER": driver, "CAPABILITY": capability}
    environment = os.environ | {name: str(value) for name, value in added.items()}
    return json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))


@pytest.mark.parametrize(
    ("installed", "driver", "capability", "major"),
    [
        ("13 12 torch12", 13000, 90, 12),
        ("12 13 torch13", 13000, 90, 13),
        ("13 12", 12000, 90, 12),
        ("13 12 torch13", 13000, 70, 12),
    ],
    ids=["PyTorch's", "left by an earlier PyTorch", "old driver", "V100"],
)
def test_every_part_comes_from_the_one_version_that_suits(root, installed, driver, capability, major):
    name, *paths = run(root, CHOICE.format(before=""), installed, driver, capability)
    assert name == f"NVRTC {major}.8"
    assert len(paths) == {12: 4, 13: 2}[major]
    assert all(path.startswith(f"{root.resolve()}/{major}/") for path in paths)


def test_a_gpu_too_new_for_pytorchs_compiler_gets_the_other_with_its_headers(root):
    name, cupti, headers = run(root, CHOICE.format(before=""), "12 13 torch12", 13000, 103)
    assert (name, cupti.endswith(".so.12"), "cu13" in headers) == ("NVRTC 13.8", True, True)


@pytest.mark.parametrize(
    ("installed", "driver", "capability", "words"),
    [
        ("13", 12040, 90, r"older than 580 needs CUDA 12.*\[cuda12\]"),
        ("13", 13000, 70, r"capability 7.0 needs CUDA 12.*\[cuda12\]"),
        ("12", 11080, 70, "version 525 or later"),
        ("12 13", 13000, 70, "NVRTC 13 was loaded first"),
    ],
)
def test_where_no_version_suits_the_message_says_what_would(root, installed, driver, capability, words):
    if "12" not in installed and (find_library("nvrtc") or "").endswith(".12"):
        pytest.skip("this system has CUDA 12 of its own")
    before = f"ctypes.CDLL('{root}/13/nvidia/cu13/lib/libnvrtc.so.13')" if "first" in words else ""
    assert re.search(words, run(root, CHOICE.format(before=before), installed, driver, capability))


def test_the_oldest_driver_has_every_function_that_is_called(root):
    sources = "".join(path.read_text() for path in (ROOT / "src/kerndyno").rglob("*.py"))
    names = sorted(set(re.findall(r"\bcu\.(cu[A-Z]\w+)", sources)))
    script = f"""
import json
from cuda.bindings import driver as cu
from kerndyno.backends.cuda import driver
try:
    from cuda.bindings._internal.driver import _inspect_function_pointers
except ImportError:
    from cuda.bindings._bindings.cydriver import _inspect_function_pointers
found = {{}}
for symbol, address in _inspect_function_pointers().items():
    found.setdefault(symbol.strip("_").partition("_v")[0], []).append(address)
driver.synchronize()
assert driver.elapsed_s(cu.CUevent(1), cu.CUevent(3)) == 2e-3
print(json.dumps([name for name in {names} if not all(found[name])]))
"""
    # Those are called only if the driver is new enough.
    assert run(root, script, "", 12000, 70) == ["cuCtxRecordEvent", "cuCtxWaitEvent", "cuFuncGetName"]
