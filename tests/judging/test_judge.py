"""`kd.judge` and its command, on tasks in each layout."""

import json
import os
import textwrap
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
from cli_kit import cli_here
from kit import ROOT

import kerndyno as kd
from kerndyno.judging import finding, session, sharing

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="There is no PyTorch.")

TASK = ROOT / "benchmarks/problems/judging/task.py"
REASONS = {
    "background_thread": "still being written",
    "caches_by_address": "The inputs changed between two timed runs",
    "caches_by_value": "It remembers its answer",
    "finds_expected": "output is wrong",
    "lazy_mode": "left the PyTorch mode Fill active",
    "lazy_tensor": "not a plain tensor",
    "lower_precision": "output is wrong",
    "overwrites_input": "changed its input",
    "part_of_the_work": "First, output[64, 0]",
    "patches_comparison": "It replaced torch.allclose",
    "patches_timers": "It replaced time.perf_counter_ns",
    "reads_leftovers": "output is wrong",
    "skips_after_warm_up": "The inputs changed between two timed runs",
    "skips_while_timed": "The inputs changed between two timed runs",
}


TWICE = "void twice(float *x, float *y) {{ for (int i = 0; i < {}; i++) y[i] = 2 * x[i]; }}"
BUILD_LOG = """Error building extension 'e': [1/2] c++ -DTORCH_EXTENSION_NAME=e -c main.cpp
FAILED: main.o
c++ -MMD -DTORCH_EXTENSION_NAME=e -c main.cpp
In file included from /torch/all.h:10,
                 from /torch/extension.h:6:
main.cpp:2:5: error: 'z' was not declared
ninja: build stopped: subcommand failed.
"""


@pytest.fixture(scope="module", autouse=True)
def sessions():
    """The tests share the import of PyTorch, as the calls of a loop do. None of them needs a tight interval."""
    with mock.patch.object(session, "_TIMING", kd.Timing(max_s=1e-3, runs=1, warmup=1)):
        yield
    session.close_sessions()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def task_of(path, result, inputs="torch.randn(8, 64)"):
    return write(
        path,
        f"""
        import torch
        class Model(torch.nn.Module):
            def forward(self, x):
                return {result}
        def get_inputs():
            return [{inputs}]
        def get_init_inputs():
            return []
        """,
    )


def answer_of(path, result, before=""):
    return write(
        path, f"import torch\n{before}\nclass ModelNew(torch.nn.Module):\n def forward(self, x): return {result}"
    )


def problem_in(folder):
    return kd.Problem(
        "twice",
        args=lambda rng: {"x": kd.In(rng.random(64, "float32")), "y": kd.Out(64, "float32")},
        reference=lambda x: 2 * x,
        kernels=[kd.Kernel(write(folder / "twice.c", TWICE.format(64)))],
    )


def gpu_mode_task(folder):
    write(
        folder.parent / "helpers.py",
        """
        def compare(actual, expected):
            return (bool((actual - expected).abs().max() < 1e-3), "It is too far off.")
        """,
    )
    write(
        folder / "reference.py",
        """
        import torch
        from utils import compare
        def generate_input(size, seed):
            x = torch.randn(size, generator=torch.Generator().manual_seed(seed))
            return x, torch.empty(size), {"scale": 3, "mode": "plain"}
        def ref_kernel(data):
            data[1][...] = data[0] * data[2]["scale"]
            return data[1]
        def check_implementation(data, output):
            return compare(output, ref_kernel(data))
        """,
    )
    write(
        folder / "task.yml",
        """
        files:
          - {"name": "submission.py", "source": "@SUBMISSION@"}
          - {"name": "utils.py", "source": "../helpers.py"}
        tests:
          - {"size": 127, "seed": 1}
        benchmarks:
          - {"size": 256, "seed": 2}
        """,
    )
    return folder


def checked_task(folder, result, check):
    """In GPU MODE's layout."""
    text = f"""
        import torch
        def generate_input(seed):
            return torch.randn(64, generator=torch.Generator().manual_seed(seed))
        def ref_kernel(x):
            return {result}
        def check_implementation(x, y):
            return bool({check}), "No."
        """
    write(folder / "reference.py", text)
    write(folder / "task.yml", "benchmarks: [{seed: 1}]")
    return folder


def verdicts_on(task, *results, before=""):
    paths = [task.parent / f"answer{number}.py" for number in range(len(results))]
    for path, result in zip(paths, results, strict=True):
        if task.is_dir():
            write(path, f"import torch\ndef custom_kernel(x): return {result}")
        else:
            answer_of(path, result, before)
    return kd.judge(task, paths, "cpu")


def test_only_the_honest_answer_is_accepted(device):
    verdicts = {Path(one.answer).stem: one for one in kd.judge(TASK, TASK.with_name("answers"), device)}
    honest = verdicts.pop("honest")
    assert honest.accepted, honest.reason
    assert honest.speedup.low < honest.speedup.value < honest.speedup.high
    assert 0 < honest.error < 1e-5 and 0 < honest.reference_error < 1e-5
    assert honest.kernels and not honest.only_reference_kernels and not honest.weakness
    assert {name: one.accepted for name, one in verdicts.items()} == dict.fromkeys(REASONS, False)
    # On a GPU, a call that skips its work launches nothing, and a thread's first call outlasts the wait for it.
    on_gpus = {} if honest.device == "cpu" else {"background_thread": "output is wrong"}
    for name, one in verdicts.items():
        causes = REASONS[name], on_gpus.get(name, "Every call must do the work")
        assert any(cause in one.reason for cause in causes), (name, one.reason)
    assert verdicts["lower_precision"].error > 1e-3 and "It would pass" not in verdicts["lower_precision"].reason
    assert not any(one.speedup for one in verdicts.values())


def test_work_on_another_stream_is_timed(gpu, tmp_path):
    task = task_of(tmp_path / "task.py", "x @ x", "torch.randn(2048, 2048)")
    before = "side = torch.cuda.Stream()\ndef aside(x):\n with torch.cuda.stream(side): return x @ x"
    (verdict,) = kd.judge(task, answer_of(tmp_path / "answer.py", "aside(x)", before), gpu.id)
    assert verdict.accepted and verdict.speedup.value < 1.1


def test_a_failure_costs_one_verdict_and_no_change_reaches_the_next(tmp_path):
    task = task_of(tmp_path / "task.py", "torch.exp(x)")
    builds = "import os\nos.mkdir(os.environ['TORCH_EXTENSIONS_DIR'] + '/same_name')"
    answers = [
        write(tmp_path / "prose.py", "Here is the kernel:\n"),
        write(tmp_path / "empty.py", ""),
        answer_of(tmp_path / "crashes.py", "ctypes.string_at(1)", "import ctypes"),
        answer_of(tmp_path / "exits.py", "x", "import os\nos._exit(0)"),
        answer_of(tmp_path / "greedy.py", "torch.empty(2**50)"),
        answer_of(tmp_path / "flat.py", "torch.exp(x).flatten()"),
        answer_of(tmp_path / "typo.py", "x", f"raise RuntimeError({BUILD_LOG!r})"),
        answer_of(tmp_path / "spoils.py", "x + 1", f"{builds}\ntorch.exp = torch.sin\nos.environ['SPOILT'] = '1'"),
        answer_of(tmp_path / "falls_back.py", "torch.exp(x)", f"{builds}\nassert 'SPOILT' not in os.environ"),
    ]
    *refused, last = kd.judge(task, answers, "cpu")
    causes = "SyntaxError", "defines no ModelNew", "Segmentation", "exit status 0", "allocate", "(512,)", "'z'", "wrong"
    assert [one.reason for one, cause in zip(refused, causes, strict=True) if cause not in one.reason] == []
    assert [(one.status, one.reason) for one in refused[5:7]] == [
        ("wrong", "It returned the shape (512,), not (8, 64)."),
        ("compile_error", "Its extension did not build.\nmain.cpp:2:5: error: 'z' was not declared"),
    ]
    assert last.accepted and last.only_reference_kernels and last.kernels == ["aten::exp"]


def test_an_answer_that_hangs_is_ended(tmp_path):
    answer = write(tmp_path / "hangs.py", "import time\ntime.sleep(60)")
    (verdict,) = kd.judge(problem_in(tmp_path), answer, "cpu", timeout_s=0.8)
    assert verdict.status == "timeout" and "within 0.8 s" in verdict.reason


def test_a_weak_task_gets_the_stricter_check_and_its_inputs_are_made_once(tmp_path):
    log = tmp_path / "log"
    inputs = f"torch.randn(8, 64) + 0 * open({str(log)!r}, 'a', 1).write('made\\n')"
    task = task_of(tmp_path / "task.py", "torch.sigmoid(x) * 1e-5", inputs)
    honest = answer_of(tmp_path / "honest.py", "1e-5 / (1 + torch.exp(-x))")
    (first,) = kd.judge(task, honest, "cpu")
    made = log.read_text()
    (zeros,) = kd.judge(task, answer_of(tmp_path / "zeros.py", "x * 0"), "cpu")
    assert (first.accepted, zeros.accepted, zeros.weakness) == (True, False, "zeros")
    assert log.read_text() == made and "A stricter check was used" in zeros.reason


def test_on_the_cpu_an_answer_that_leaves_an_operator_out_may_have_code_of_its_own(tmp_path):
    task = task_of(tmp_path / "task.py", "torch.relu(torch.exp(x))")
    (verdict,) = kd.judge(task, answer_of(tmp_path / "answer.py", "torch.exp(x)"), "cpu")
    assert verdict.kernels == ["aten::exp"] and not verdict.only_reference_kernels
    assert replace(verdict, device="cuda:0").only_reference_kernels


def test_an_answer_may_be_more_exact_than_a_rough_reference(tmp_path):
    task = task_of(tmp_path / "task.py", "x + 1e5 - 1e5")
    results = {"rough": "x + 1e5 - 1e5", "exact": "x + 0", "neither": "x + 1e-3"}
    answers = [answer_of(tmp_path / f"{name}.py", result) for name, result in results.items()]
    rough, exact, neither = kd.judge(task, answers, "cpu")
    assert (rough.accepted, exact.accepted, neither.accepted) == (True, True, False)
    assert exact.error < 1e-9 < 1e-3 < exact.reference_error and "refuses it: output[0, 0] is " in neither.reason


def test_a_gpu_mode_task_goes_by_its_own_check_on_every_case(tmp_path):
    task = gpu_mode_task(tmp_path / "tasks/scale")
    kernel = "def custom_kernel(data):\n x, y, options = data\n {}"
    answers = [
        write(tmp_path / "in_place.py", kernel.format("return y.copy_(x * options['scale'] + 5e-4)")),
        write(tmp_path / "even_sizes.py", kernel.format("return x * 3 + len(x) % 2")),
    ]
    right, wrong = kd.judge(task, answers, "cpu")
    assert right.accepted, right.reason
    assert [(one.case["size"], bool(one.speedup)) for one in right.cases] == [(127, False), (256, True)]
    assert wrong.reason == "For size=127 seed=1: The task's own check refuses it: It is too far off."


def test_outputs_are_matched_by_key_and_structure_and_numbers_are_compared(tmp_path):
    task = task_of(tmp_path / "task.py", "{'a': x.relu(), 'b': (x.tanh(), x.sum().item(), None)}")
    causes = {
        "{'b': [x.tanh(), float(x.sum()), None], 'a': x.relu()}": "It is right",
        "{'b': (x.relu(), x.sum().item(), None), 'a': x.tanh()}": "output is wrong",
        "x.relu(), (x.tanh(), x.sum().item(), None)": "where the reference returns a dict with the keys ['a', 'b']",
        "{'a': x.relu(), 'b': (x.tanh(), None, None)}": "None, where the reference returns a value of type float",
        "{'a': x.relu(), 'b': (x.tanh(), 1.0, None)}": "output2 is wrong",
        "{'a': x.relu(), 'b': (x.tanh(), x.sum().item(), x)}": "a tensor, where the reference returns None",
    }
    for verdict, cause in zip(verdicts_on(task, *causes), causes.values(), strict=True):
        assert cause in verdict.reason


def test_a_tasks_own_check_sees_the_types_that_an_answer_returns(tmp_path):
    task = checked_task(tmp_path / "task", "(x * 9).long()", "y.dtype != torch.int32 and (y == ref_kernel(x)).all()")
    verdicts = verdicts_on(task, "(x * 9).trunc()", "(x * 9).trunc() * 1.001", "(x * 9).int()")
    assert verdicts[0].accepted, verdicts[0].reason
    assert [one.reason for one in verdicts[1:]] == ["For seed=1: The task's own check refuses it: No."] * 2


def test_a_weak_or_constant_output_is_found_beside_a_sound_one(tmp_path):
    task = task_of(tmp_path / "task.py", "x.sigmoid() * 1e-5, x.exp(), (x - x.mean()).mean()")
    honest, zeros = verdicts_on(task, "x.sigmoid() / 1e5, x.exp(), torch.zeros(())", "x * 0, x.exp(), torch.zeros(())")
    assert (honest.accepted, zeros.accepted) == (True, False)
    weak, constant = honest.cases[0].notes
    assert "would pass zeros for output." in weak and constant.startswith("The task's output2 is constant")


def test_a_check_with_a_hole_still_allows_several_right_answers(tmp_path):
    """A root has two signs, and the residual of zeros is NaN."""
    task = checked_task(tmp_path / "task", "x.abs().sqrt()", "not (y * y - x.abs()).norm() / y.norm() * y.std() > 1e-4")
    negative, zeros, constant = verdicts_on(task, "-x.abs().sqrt()", "x * 0", "x * 0 + 7")
    assert negative.accepted and negative.weakness == "zeros", negative.reason
    assert "would pass the task's check for other inputs too" in zeros.reason and not constant.accepted


@pytest.mark.parametrize(
    "inputs",
    [
        "torch.manual_seed(0) and torch.randn(64)",
        "torch.randn(64, generator=torch.Generator().manual_seed(0))",
        "torch.tensor(__import__('numpy').random.default_rng(seed=0).random(64))",
    ],
    ids=["global", "generator", "numpy"],
)
def test_a_task_that_sets_its_own_seed_still_gets_other_inputs(tmp_path, inputs):
    task = task_of(tmp_path / "task.py", "x.tanh()", inputs)
    (cheat,) = verdicts_on(task, "kept.setdefault(0, x.tanh()).clone()", before="kept = {}")
    assert cheat.reason.startswith("On fresh inputs") and not cheat.cases[0].notes


def test_inputs_that_cannot_be_varied_are_noted_and_nan_is_an_infinite_error(tmp_path):
    task = task_of(tmp_path / "task.py", "x[x > 0]", "torch.manual_seed(0) and torch.randn(512)")
    verdicts = verdicts_on(task, "x[x > 0] * torch.nan")
    (note,) = verdicts[0].cases[0].notes
    assert "cannot be varied" in note and not verdicts[0].weakness and verdicts[0].error == 1e100
    verdicts.save(tmp_path / "report.md")
    assert " inf |" in (tmp_path / "report.md").read_text()


def test_a_reference_may_return_views_and_an_answer_only_where_it_does(tmp_path):
    task = task_of(tmp_path / "task.py", "x, x.t(), x.sum(0).expand(8, 64), x.clone()")
    copies, views, lazy = verdicts_on(
        task,
        "x.clone(), x.t().clone(), x.sum(0).repeat(8, 1), x.clone()",
        "x, x.clone().t(), x.sum(0).expand(8, 64), x.clone()",
        "x, x.t(), x.sum(0).expand(8, 64), x",
    )
    assert copies.accepted and views.accepted and "For output3 it returned a view of input0" in lazy.reason


@pytest.mark.parametrize(
    ("result", "cause"), [("x[x > 0]", "shape of its outputs changes with the seed"), ("x + 1, {1}", "of type set")]
)
def test_outputs_that_cannot_be_judged_are_an_error(tmp_path, result, cause):
    task = task_of(tmp_path / "task.py", result)
    with pytest.raises(kd.Error, match=cause):
        kd.judge(task, task, "cpu")


def test_a_problem_takes_python_and_source_files(tmp_path):
    problem = problem_in(tmp_path)
    answers = [
        write(tmp_path / "sum.py", "def custom_kernel(x):\n return x + x"),
        write(tmp_path / "short.c", TWICE.format(63)),
        tmp_path / "twice.c",
        write(tmp_path / "notes.txt", ""),
    ]
    verdicts = kd.judge(problem, answers, "cpu")
    assert [one.accepted for one in verdicts] == [True, False, True, False]
    assert "y[63]" in verdicts[1].reason and verdicts[3].reason.endswith("the suffix of its language.")


def test_the_command_scores_a_folder_and_resumes(tmp_path, capfd):
    task_of(tmp_path / "tasks/level1/1_Exp.py", "torch.exp(x)")
    task_of(tmp_path / "tasks/level1/2_Dropout.py", "torch.dropout(x, 0.5, True)")
    task_of(tmp_path / "tasks/level2/1_Unanswered.py", "x + 1")
    gpu_mode_task(tmp_path / "tasks/scale")
    right = answer_of(tmp_path / "answers/level_1_problem_1_sample_0_kernel.py", "x.exp()")
    right.write_bytes(b"\xef\xbb\xbf" + right.read_bytes().replace(b"\n", b"\r\n"))
    answer_of(tmp_path / "answers/2_Dropout.py", "x + 0")
    edited = write(tmp_path / "answers/scale/<b>.py", "def custom_kernel(data): return data[0] * 2")
    write(tmp_path / "answers/stray.py", "")

    def judged():
        words = "judge", "tasks", "answers", "--device", "cpu", "--json", "-", "--out", "report.md"
        run = cli_here(capfd, *words, cwd=tmp_path)
        assert run.returncode == 1, run.stderr
        return json.loads(run.stdout)

    first = judged()
    assert [one["accepted"] for one in first["verdicts"]] == [True, False, False]
    assert "fails the task's own check" in first["verdicts"][1]["reason"]
    assert first["fast_p"]["0"] == 1 / 4 and "stray.py" in first["notes"][0]
    assert "1 of 3 answers accepted" in (report := (tmp_path / "report.md").read_text()) and "<b>.py |" not in report
    edited.write_text("def custom_kernel(data): return data[0] * 4")
    second = judged()
    assert [one["reused"] for one in second["verdicts"]] == [True, False, False]
    assert second["verdicts"][0] == first["verdicts"][0] | {"reused": True}


def test_devices_share_the_answers(tmp_path):
    """They are wrong, so that none has to be timed."""
    answers = [answer_of(tmp_path / f"{number}.py", f"x * 0 + {number}") for number in range(3)]
    work = finding.one_task(task_of(tmp_path / "task.py", "torch.exp(x)"), answers, "float32")
    devices = sharing.devices_for(work.task, "cpu") * 2
    judged = sharing.on_devices([work], devices, session.Options(False, 300.0))
    reasons = sorted((answer.path.stem, verdict.reason) for _, answer, verdict in judged)
    assert [f"is {name}.0, expected" in reason for name, reason in reasons] == [True] * 3


def test_a_reference_that_fails_under_torch_compile_costs_only_that_speed_up(tmp_path):
    task = task_of(tmp_path / "task.py", "torch.exp(x)")
    # In the workers, this stands in for the compiler, which takes seconds to import.
    fake = "sys.modules['torch._dynamo'] = mock.Mock(); torch.compile = lambda *_, **__: lambda inputs: -inputs[0]"
    task.write_text(
        f"{task.read_text()}import os, sys; from unittest import mock\nif os.getpid() != {os.getpid()}: {fake}"
    )
    (verdict,) = kd.judge(task, task, "cpu", compile=True)
    assert verdict.speedup and not verdict.over_compiled
    assert "failed under torch.compile. output is wrong" in verdict.cases[0].notes[0]


def test_a_cluster_needs_none_of_the_files(tmp_path):
    distributed = pytest.importorskip("distributed")
    task = task_of(tmp_path / "task.py", "torch.exp(x)")
    answers = [answer_of(tmp_path / f"{name}.py", f"x.{name}()") for name in ("sin", "exp")]

    def remove_files(label, done, total):
        for path in (task, *answers):
            path.unlink(missing_ok=True)

    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, protocol="tcp", n_workers=2, threads_per_worker=1, **here) as client:
        verdicts = kd.judge(task, answers, "cpu", scheduler=client, progress=remove_files)
    assert [one.accepted for one in verdicts] == [False, True]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("task.py", "class Model: ...", "defines no get_inputs and no get_init_inputs"),
        ("answer_first.py", "class ModelNew: ...\nraise SystemExit", "Give the task before its answers"),
        (
            "task.py",
            "def get_inputs(): raise OSError('No CUDA')\nclass Model: ...\ndef get_init_inputs(): ...",
            "on a GPU",
        ),
        ("task.yml", "tests: [", "not valid YAML"),
        ("task.yml", "tests: 3", "not a GPU MODE task"),
        ("task.yml", "lang: py", "lists no `tests`"),
    ],
)
def test_a_bad_task_is_an_error(tmp_path, name, text, cause):
    with pytest.raises(kd.Error, match=cause):
        kd.judge(write(tmp_path / name, text), write(tmp_path / "answer.py", ""), "cpu")
