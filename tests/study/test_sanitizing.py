"""Winners under the sanitizers."""

import shutil
import sys

import pytest
from cli_kit import cli_here
from kit import TWICE, small_table, statuses, tune, twice, twice_kernel, twice_problem

import kerndyno as kd
from kerndyno.backends.protocol import Unit
from kerndyno.execute.sanitizing import cpu, cuda
from kerndyno.execute.sanitizing.describing import describe
from kerndyno.measuring.buffers import BufferPlan
from kerndyno.spec.dtypes import resolve
from kerndyno.tables.sweep.sanitizing import to_sanitize

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sanitizers run only on Linux")

# With STRAY it is faster, and reads one element too many of an odd count.
STRAYS = f"""{TWICE}
if (STRAY) {{ volatile float unused = ((volatile float*)x)[n - 1 + n % 2]; }}
if (!STRAY) spin(20);"""


def strays(device="cpu", values=(1, 0), **options):
    kernel = twice_kernel(device, STRAYS, params={"STRAY": list(values)}, name="twice")
    return twice_problem([kernel], **{"axes": {"n": [1001]}, **options})


def test_a_winner_with_a_stray_read_loses(device):
    results = tune(strays(device), device, sanitize=True)
    assert statuses(results, "STRAY") == {0: "ok", 1: "wrong"}
    best, stray = results.trials
    assert best.sanitized and best.finalist and not stray.sanitized
    line = results.trials[1].message.splitlines()[1]
    assert "at element 1,001 of x, which has 1,001" in stray.message and "| if (STRAY) { volatile" in line
    assert tune(strays(device), device).best[0].config == {"STRAY": 1}


@pytest.mark.worker
def test_a_crash_gets_its_line_and_so_does_undefined_behaviour_in_a_header(tmp_path):
    (tmp_path / "sum.h").write_text("static int sum(int a, int b) {\n  return a + b;\n}\n")
    overflow = f"{TWICE} volatile int most = 2147483647; most = sum(most, n);"
    kernels = [
        twice_kernel("cpu", "*(volatile float*)(long)n = 1;", name="crash"),
        twice_kernel("cpu", overflow, '#include "sum.h"', name="overflow", include_dirs=[tmp_path]),
    ]
    found = {trial.kernel: trial for trial in kd.bench(twice_problem(kernels), "cpu", sanitize=True).trials}
    assert found["crash"].status == "crashed" and "| *(volatile float*)(long)n = 1;" in found["crash"].message
    assert found["overflow"].message.startswith("sum.h:2: Undefined behaviour: signed integer overflow")


def test_a_table_drops_a_choice_that_strays_unasked(monkeypatch):
    monkeypatch.setattr("kerndyno.tables.sweep.make.to_sanitize", to_sanitize)
    table = small_table(strays(axes={"n": kd.Axis([1001], categorical=True)}), "cpu")
    assert table.lookup(n=1001).config == {"STRAY": 0}
    assert "Invalid read of 4 bytes" in " ".join(table.summary().split())


def test_a_sanitizer_that_cannot_start_is_no_pass(monkeypatch, tmp_path, capfd):
    monkeypatch.setattr(cpu.CompilerSanitizers, "launcher", lambda *_: [shutil.which("false")])
    (tmp_path / "p.py").write_text("from kit import twice\nproblem = twice('cpu')")
    done = cli_here(capfd, "bench", "p.py", "--sanitize", "--json", "r.json", cwd=tmp_path)
    results = kd.Results.load(tmp_path / "r.json")
    assert done.returncode == 1 and not results.best[0].sanitized
    assert any("was not sanitized" in note and "exit status 1" in note for note in results.notes)


def test_a_missing_sanitizer_is_an_error_before_anything_runs(monkeypatch):
    monkeypatch.setattr(cpu, "_library", lambda *_: None)
    with pytest.raises(kd.Error, match=r"No kernel here can be sanitized.*Install lib"):
        tune(twice("cpu", "does not compile"), "cpu", sanitize=True)


def test_a_pass_does_not_speak_for_the_users_libraries(tmp_path):
    linked = [(), ("m",), (tmp_path / "libown.a",)]
    units = [Unit("k.c", "", "c", tmp_path, (), (), {}, "", libraries=libraries) for libraries in linked]
    assert ["outside its libraries" in cpu.find_tools(unit)[0].name for unit in units] == [False, False, True]


STRAY_READ = """Invalid __global__ read of size 16 bytes
    at __ldcg(const float4 *)+0x90 in sm_32_intrinsics.hpp:190
    by thread (168,0,0) in block (97,0,0)
    Access to 0x7f0000000fa0 is out of bounds
    and is inside the nearest allocation at 0x7f0000000000 of size 4,004 bytes
        Device Frame: k+0x80 in k.cu:2
"""
RACE = """Error: Race reported between Write access at void k<(int)1>(const float *)+0x150 in k.cu:1
    and Read access at void k<(int)1>(const float *)+0x160 in k.cu:2 [4096 hazards]
    and Read access at void k<(int)1>(const float *)+0x170 in k.cu:2 [4096 hazards]
"""


def as_logged(text):
    return "".join(f"========= {line}\n" for line in f"COMPUTE-SANITIZER\n{text}".split("\n"))


@pytest.mark.parametrize(
    ("text", "start", "lines"),
    [
        (STRAY_READ, "k.cu:2: Invalid __global__ read of size 16 bytes at element 1,000 of x, which has 1,001.", 1),
        (RACE, "k.cu:1 and k.cu:2: A write of shared memory races with a read.", 2),
    ],
)
def test_compute_sanitizers_findings_are_put_at_the_users_lines(tmp_path, text, start, lines):
    unit = Unit("k.cu", "first;\nsecond;", "cuda", tmp_path, (), (), {}, "")
    (finding,) = cuda.ComputeSanitizer(sys.executable, "memcheck").findings(as_logged(text))
    message = describe(finding, "memcheck", unit, {0x7F0000000000: BufferPlan("x", "in", (1001,), resolve("float32"))})
    assert message.startswith(start) and message.endswith("2 | second;") and message.count("\n") == lines


@pytest.mark.parametrize(
    ("text", "is_clean"),
    [
        ("ERROR SUMMARY: 0 errors", True),
        ("RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", True),
        ("", False),
        ("ERROR SUMMARY: 2 errors", False),
        ("Error: Device not supported\n\nERROR SUMMARY: 0 errors", False),
    ],
)
def test_only_a_summary_of_no_errors_is_a_pass(text, is_clean):
    tool = cuda.ComputeSanitizer(sys.executable, "memcheck")
    assert not tool.findings(as_logged(text)) and (tool.failure(as_logged(text)) is None) == is_clean
