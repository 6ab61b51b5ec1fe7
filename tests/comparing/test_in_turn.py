"""Two problems, two files, or a file and a git revision, measured in one run."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from kit import TWICE, cli, on, tune, twice, twice_kernel, twice_problem

import kerndyno as kd
from kerndyno.cli.output import progress_bar
from kerndyno.study.environment import of_devices

BRIEF = kd.Timing(max_s=0.02)
PROBLEM = """
import numpy as np
import kerndyno as kd
import sizes

def reference(x):
    from shared import late
    return late.FACTOR * x

scale = kd.Problem(
    "scale",
    axes={"n": sizes.N},
    args=lambda n, rng: {"x": kd.In(rng.random(n)), "y": kd.Out(n, "float64"), "count": np.int32(n)},
    reference=reference,
    kernels=[kd.Kernel("scale.c", include_dirs=["../include"])],
)
"""
SOURCE = """#include "factor.h"
void scale(const double* x, double* y, int count) { for (int i = 0; i < count; i++) y[i] = FACTOR * x[i]; }
"""


def write(root, factor, sizes):
    """Header, module and late import must all come from one side, or the kernel is wrong."""
    files = {
        "kernels/problem.py": PROBLEM,
        "kernels/scale.c": SOURCE,
        "kernels/sizes.py": f"N = {sizes}",
        "kernels/shared/late.py": f"FACTOR = {factor}",
        "include/factor.h": f"#define FACTOR {factor}",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root / "kernels" / "problem.py"


def git(folder, *words):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True).stdout


def commit(folder):
    for words in (("init",), ("add", "."), ("commit", "-m", "A version")):
        git(folder, *words)


def contents(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def statuses(comparison):
    return {row.case["n"]: tuple(side and side.status for side in (row.old, row.new)) for row in comparison.rows}


def built_project(root, command):
    (root / "k.h").write_text("void k(float* x, float* y, int n);\n")
    (root / "k.c").write_text("void k(float* x, float* y, int n) { while (n--) y[n] = 2 * x[n]; }\n")
    kernel = f"kd.Kernel('k.h', build={command!r}, libraries=['k.o'])"
    (root / "problem.py").write_text(f"import kerndyno as kd, kit\nproblem = kit.twice_problem([{kernel}])\n")
    commit(root)
    (root / "k.c").write_text((root / "k.c").read_text().replace("2 *", "3 *"))
    return root / "problem.py"


def test_each_side_builds_its_own_checkout(tmp_path):
    comparison = kd.compare(built_project(tmp_path, "cc -fPIC -c k.c"), against="HEAD", timing=BRIEF)
    assert (statuses(comparison), comparison.warnings) == ({1000: ("ok", "wrong")}, [])


def test_a_build_that_names_the_working_tree_is_refused(tmp_path):
    problem = built_project(tmp_path, ["cc", "-fPIC", "-c", str(tmp_path / "k.c")])
    with pytest.raises(kd.Error, match=r"old side, `build` of k\.h names .*k\.c, so it would build the other"):
        kd.compare(problem, against="HEAD", timing=BRIEF)


def arithmetic(steps):
    body = f"""for (int first = 0; first < n; first += 64) {{
      float v[64] = {{0}};
      for (int step = 0; step < {steps}; step++) FOR(i, 64) v[i] = 0.5f * v[i] + x[first + i];
      FOR(i, 64) y[first + i] = v[i];
    }}"""
    return twice_kernel("cpu", body)


@pytest.mark.alone
@pytest.mark.worker
def test_only_a_real_slowdown_fails_the_gate():
    def compare(steps, repeats):
        axes = {"n": [2048], "repeat": range(repeats)}
        sides = [twice_problem([arithmetic(count)], axes=axes) for count in (1000, steps)]
        return kd.compare(*sides, timing=kd.Timing(max_s=2, precision=0.05)).rows

    identical = compare(1000, 20)
    assert sum(row.verdict in ("slower", "faster") for row in identical) <= 1
    assert all(row.high / row.low > 1.025 for row in identical if row.verdict == "unclear")
    (slower,), (faster,) = compare(1100, 1), compare(900, 1)
    assert (slower.verdict, slower.regression, faster.verdict, faster.regression) == ("slower", True, "faster", False)


@pytest.mark.worker
def test_both_sides_get_the_same_process_and_buffers(tmp_path):
    def side(name, seed):
        note = f'FILE* f = fopen("{tmp_path / name}", "a"); fprintf(f, "%d %p %p\\n", getpid(), x, y); fclose(f);'
        kernel = twice_kernel("cpu", note + TWICE, "#include <stdio.h>\n#include <unistd.h>")
        return twice_problem([kernel], data_seed=seed)

    comparison = kd.compare(side("old", 0), side("new", 1), timing=BRIEF)
    timed = len(comparison.rows[0].old.samples_s)  # the checks before these runs move the buffers on purpose
    assert len({line for name in ("old", "new") for line in (tmp_path / name).read_text().splitlines()[-timed:]}) == 1
    assert len(comparison.rows[0].old.samples_s) == len(comparison.rows[0].new.samples_s)
    assert comparison.warnings == ["The inputs differ, so the sides may not be doing the same work."]


def test_failures_are_rows_and_the_run_goes_on(device):
    def side(**bodies):
        return twice_problem([twice_kernel(device, body, name=name) for name, body in bodies.items()])

    half, typo = "FOR(i, n / 2) y[i] = 2 * x[i];", "FOR(i, n) y[i] = tow * x[i];"
    old = side(wrong=TWICE, typo=TWICE, mended=half, gone=TWICE, kept=TWICE)
    new = side(wrong=half, typo=typo, mended=TWICE, fresh=TWICE, kept=TWICE)
    rows = {row.kernel: row for row in kd.compare(old, new, device=device, timing=BRIEF).rows}
    assert rows.pop("kept").rounds >= 10
    verdicts = {"wrong": "broken", "typo": "broken", "mended": "fixed", "fresh": "added", "gone": "removed"}
    assert {name: row.verdict for name, row in rows.items()} == verdicts
    assert rows["gone"].old.time_s > 0


@pytest.mark.worker
def test_a_kernel_that_fails_only_in_the_rounds_is_broken(tmp_path):
    count = f'FILE* f = fopen("{tmp_path / "calls"}", "a"); fputc(0, f); if (ftell(f) > 60) abort(); fclose(f);'
    new = twice("cpu", count + "spin(20);" + TWICE, "#include <stdio.h>\n#include <stdlib.h>")
    (row,) = kd.compare(twice("cpu"), new, timing=BRIEF).rows
    assert (row.old.status, row.new.status, row.regression) == ("ok", "crashed", True)


def test_an_edited_kernel_keeps_its_tuned_config(tmp_path):
    def side(comment):
        return twice("cpu", f"spin(WAIT); {TWICE} // {comment}", params={"WAIT": [500, 1]})

    tune(side("old"), "cpu", store=tmp_path / "store")
    options = {"store": tmp_path / "store", "timing": BRIEF}
    (row,) = kd.compare(side("old"), side("new"), **options).rows
    assert row.old.config == row.new.config == {"WAIT": 1}
    (row,) = kd.compare(side("old"), side("new"), config={"WAIT": 2}, **options).rows
    assert row.old.config == row.new.config == {"WAIT": 2}


@on("wgpu", "opencl")
def test_other_back_ends(device):
    wgsl = """@group(0) @binding(0) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(1) fn k() { y[0] = VALUE; }"""
    language, source = (
        ("wgsl", wgsl) if device == "wgpu" else (device, "kernel void k(global float* y) { *y = VALUE; }")
    )

    def side(value):
        options = {"source": source, "language": language, "entry": "k", "launch": kd.Launch(1, 1)}
        kernels = [kd.Kernel(name=name, constants={"VALUE": v}, **options) for name, v in (("a", 1), ("b", value))]
        return kd.Problem("p", args={"y": kd.Out(1, "float32")}, reference=lambda: np.ones(1), kernels=kernels)

    kept, changed = kd.compare(side(1), side(2), device=device, timing=kd.Timing(max_s=0.02, cache="warm")).rows
    assert kept.low <= kept.ratio <= kept.high
    assert changed.verdict == "broken"


def test_two_files_keep_their_own_modules(tmp_path, monkeypatch):
    old, new = write(tmp_path / "old", 2, [8, 16]), write(tmp_path / "new", 3, [16, 32])
    monkeypatch.syspath_prepend(new.parent)
    monkeypatch.setitem(sys.modules, "sizes", earlier := type(sys)("sizes"))
    earlier.__file__, earlier.N = str(tmp_path / "elsewhere" / "sizes.py"), [1]
    path = sys.path[:]
    comparison = kd.compare(old, new, timing=BRIEF)
    assert statuses(comparison) == {8: ("ok", None), 16: ("ok", "ok"), 32: (None, "ok")}
    assert (sys.path, sys.modules["sizes"], "shared" in sys.modules) == (path, earlier, False)


@pytest.mark.worker
def test_functions_keep_their_own_modules_in_the_worker(tmp_path, monkeypatch):
    text = PROBLEM.replace('kd.Kernel("scale.c", include_dirs=["../include"])', "kd.Function(sizes.scale)")
    files = [write(tmp_path / str(factor), factor, f"[8]\ndef scale(x): return {factor} * x") for factor in (2, 3)]
    for file in files:
        file.write_text(text)
    monkeypatch.syspath_prepend(files[1].parent)
    assert statuses(kd.compare(*files, timing=BRIEF)) == {8: ("ok", "ok")}


def test_a_revision_is_taken_whole_and_nothing_is_touched(tmp_path, cache_dir):
    root = tmp_path / "my répo"
    file = write(root, 2, [8])
    (root / ".gitattributes").write_text("*.c export-ignore\n")
    commit(root / "include")  # so it is a submodule
    commit(root)
    write(root, 3, [8])
    git(root, "add", "kernels/shared")
    before = contents(root)
    done = cli(
        "compare", file.name, "--against", "HEAD", "--axis", "n=1K", "--max-s", 0.02, "--json", "-", cwd=file.parent
    )
    document = json.loads(done.stdout)
    (row,) = document["rows"]
    assert (row["case"], row["old"]["status"], row["new"]["status"]) == ({"n": 1024}, "ok", "ok")
    assert (document["warnings"], done.returncode) == ([], int(row["regression"]))
    assert contents(root) == before
    assert not list((cache_dir / "tmp").glob("revision-*"))


def test_a_package_on_the_path_comes_from_the_revision_too(tmp_path, monkeypatch):
    file = write(tmp_path, 2, [8])
    (tmp_path / "src").mkdir()
    (file.parent / "sizes.py").rename(tmp_path / "src" / "sizes.py")
    file.write_text("import vendored" + PROBLEM)
    commit(tmp_path)
    (tmp_path / "src" / "sizes.py").write_text("N = [8, 16]")
    (tmp_path / "include" / "factor.h").write_text("#define FACTOR 5")
    (tmp_path / "packages" / "vendored-1.dist-info").mkdir(parents=True)
    (tmp_path / "packages" / "vendored.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "src")
    monkeypatch.syspath_prepend(tmp_path / "packages")
    comparison = kd.compare(file, against="HEAD", timing=BRIEF)
    assert statuses(comparison) == {8: ("ok", "wrong"), 16: (None, "wrong")}
    assert not comparison.passed


def test_a_header_reached_by_an_absolute_path_is_refused(tmp_path):
    file = write(tmp_path, 2, [8])
    file.write_text(PROBLEM.replace("../include", str(tmp_path / "include")))
    commit(tmp_path)
    (tmp_path / "include" / "factor.h").write_text("#define FACTOR (1 + 1)")
    with pytest.raises(kd.Error, match=r"include.factor\.h as it is in the working tree"):
        kd.compare(file, against="HEAD", timing=BRIEF)


def package(root, factor, function="impl.scale"):
    """A flat project, whose function is right only with a factor of 2."""
    text = PROBLEM.replace('kd.Kernel("scale.c", include_dirs=["../include"])', f"kd.Function({function})")
    file = write(root, 2, [8])
    file.write_text("from mypkg import impl\ndef late(x):\n    import mypkg.impl as m\n    return m.scale(x)" + text)
    (root / "mypkg").mkdir(exist_ok=True)
    (root / "mypkg" / "__init__.py").touch()
    (root / "mypkg" / "impl.py").write_text(f"def scale(x): return {factor} * x")
    (root / "pyproject.toml").touch()
    return file


def install_editable(root, monkeypatch):
    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            file = root / "mypkg" / "__init__.py"
            return importlib.util.spec_from_file_location(name, file) if name == "mypkg" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder])


@pytest.mark.parametrize("route", ["editable", "dist-info"])
def test_a_tracked_package_comes_from_the_revision_however_it_is_found(tmp_path, monkeypatch, route):
    package(tmp_path, 2)
    if route == "editable":
        install_editable(tmp_path, monkeypatch)
    else:
        (tmp_path / "other-1.dist-info").mkdir()
        monkeypatch.syspath_prepend(tmp_path)
    commit(tmp_path)
    assert statuses(kd.compare(package(tmp_path, 3), against="HEAD", timing=BRIEF)) == {8: ("ok", "wrong")}


def test_a_side_that_would_use_the_others_package_is_refused(tmp_path, monkeypatch):
    root = tmp_path / "new"
    package(root, 2, "late")
    commit(root)
    install_editable(root, monkeypatch)
    with pytest.raises(kd.Error, match="Import mypkg at the top"):
        kd.compare(package(root, 3, "late"), against="HEAD", timing=BRIEF)
    with pytest.raises(kd.Error, match=r"old side uses mypkg.impl\.py"):
        kd.compare(package(tmp_path / "old", 2), package(root, 3), timing=BRIEF)


@pytest.mark.parametrize("fault", [("import sizes", "import absent"), ("scale.c", "absent.c"), ("late.F", "late.f")])
def test_a_broken_revision_is_named_and_nothing_is_compared(tmp_path, fault):
    write(tmp_path, 2, [8]).write_text(PROBLEM.replace(*fault))
    commit(tmp_path)
    comparison = kd.compare(write(tmp_path, 2, [8]), against="HEAD", timing=BRIEF)
    assert (comparison.summary, comparison.passed) == ("Nothing was compared: 1 added.", False)
    assert not comparison.obstacles
    assert "cannot be run at the revision" in comparison.warnings[0]


def test_an_empty_space_and_a_wrong_kernel_at_a_new_size_do_not_pass():
    with pytest.raises(kd.Error, match=r"new side.*The space is empty"):
        kd.compare(twice("cpu"), twice("cpu", params={"U": [1]}, where="U > 5"), timing=BRIEF)
    wrong = twice("cpu", "FOR(i, n) y[i] = x[i];").with_axes(n=[24])
    assert not kd.compare(twice("cpu"), wrong, timing=BRIEF).passed


def test_a_new_file_and_a_bad_revision(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    file = write(tmp_path, 2, [8])
    with pytest.raises(kd.Error, match="only inside a git repository"):
        kd.compare(file, against="HEAD")
    commit(tmp_path)
    for revision in ("nowhere", "--all", ""):
        with pytest.raises(kd.Error, match="shallow clone"):
            kd.compare(file, against=revision)
    comparison = kd.compare(file.rename(file.with_name("renamed.py")), against="HEAD", timing=BRIEF)
    assert ([row.verdict for row in comparison.rows], comparison.passed) == (["added"], False)


def test_the_commit_is_read_without_writing(tmp_path):
    git(tmp_path, "init")
    assert of_devices({}, tmp_path)["git_commit"] is None
    (tmp_path / "k.c").write_text("old")
    commit(tmp_path)
    head = git(tmp_path, "rev-parse", "HEAD").decode().strip()
    (tmp_path / "untracked").touch()
    os.utime(tmp_path / "k.c", (1, 1))  # git would refresh its index for this
    before = contents(tmp_path)
    assert of_devices({}, tmp_path)["git_commit"] == head
    assert contents(tmp_path) == before
    (tmp_path / "k.c").write_text("new")
    assert of_devices({}, tmp_path)["git_commit"] == f"{head}-dirty"


@pytest.mark.parametrize("resumable", [False, True])
def test_only_a_run_that_can_go_on_says_so_when_interrupted(capsys, resumable):
    with pytest.raises(SystemExit, match="130"), progress_bar(None, resumable=resumable):
        raise KeyboardInterrupt
    assert ("store" in capsys.readouterr().err) == resumable
    with pytest.raises(SystemExit, match="130"), progress_bar(None, resumable=resumable, fresh=True):
        raise KeyboardInterrupt
    assert ("--fresh" in capsys.readouterr().err) == resumable
