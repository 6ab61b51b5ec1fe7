"""`kd.judge` on cheating answers, on real tasks, and in a loop. Needs torch.

python benchmarks/judging.py cheats                  # which of the answers in problems/judging are accepted
python benchmarks/judging.py harness KERNELBENCH     # the same, by the harness in a checkout of KernelBench
python benchmarks/judging.py references TASK...      # each task's own reference as its answer
python benchmarks/judging.py loop                    # the cost of a verdict
"""

import contextlib
import io
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import kerndyno as kd

TASK = Path(__file__).parent / "problems/judging/task.py"
ANSWERS = sorted(TASK.with_name("answers").glob("*.py"))
CALLS = 7


def cheats():
    accepted = [answer.stem for answer in ANSWERS if judged(answer.stem, TASK, answer)]
    print(f"Of {len(ANSWERS)} answers, these were accepted:", *accepted)


def judged(label, task, answer, **options):
    """Prints one line, and gives the speed-up of an answer that is accepted."""
    start = time.perf_counter()
    try:
        (verdict,) = kd.judge(task, answer, **options)
    except kd.Error as error:
        speedup, words = None, ["CANNOT RUN:", str(error)]
    else:
        speedup, words = verdict.speedup, ["refused:", verdict.reason]
    if speedup:
        words = [str(speedup), "holds 1" if speedup.low <= 1 <= speedup.high else "excludes 1"]
        words += ["same kernels"] * verdict.only_reference_kernels + ["weak"] * bool(verdict.weakness)
    print(f"{label[:32]:32} {time.perf_counter() - start:5.1f} s", " ".join(" ".join(words).split())[:150], flush=True)
    return speedup


def by_kernelbench(checkout, answer):
    """With the settings of its scripts. Without a GPU only its checks of the outputs can run, and not its timing."""
    import torch

    sys.path.insert(0, str(Path(checkout, "src")))
    for name in ("dotenv", "openai", "litellm", "requests", "tqdm"):  # for asking models, and for downloads
        if not find_spec(name):
            sys.modules[name] = mock.MagicMock()
    from kernelbench import eval as harness
    from kernelbench.kernel_static_checker import validate_kernel_static

    task, source = TASK.read_text(), answer.read_text()
    # With no back end named, it leaves out only the rule that an answer must hold CUDA or Triton.
    is_clean = validate_kernel_static(source, backend="", precision="fp32")[0]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        if torch.cuda.is_available():
            trials = {"num_correct_trials": 5, "num_perf_trials": 100, "measure_performance": True}
            result = harness.eval_kernel_against_ref(task, source, **trials)
        else:
            torch.cuda.synchronize = lambda device=None: None
            model, get_init_inputs, get_inputs = harness.load_original_model_and_inputs(task, names := {})
            models = []
            for kind in (lambda: model, lambda: harness.load_custom_model(source, names)):
                made = kind()
                harness.set_seed(42)
                models.append(made(*get_init_inputs()))
            result = harness.run_and_check_correctness(*models, get_inputs, {}, 5, device="cpu")
    return result.correctness, is_clean, result.ref_runtime / result.runtime if result.runtime > 0 else None


def harness(checkout):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    with ProcessPoolExecutor(mp_context=context, max_tasks_per_child=1) as pool:
        results = list(pool.map(partial(by_kernelbench, checkout), ANSWERS))
    for answer, (is_right, is_clean, speedup) in zip(ANSWERS, results, strict=True):
        words = (
            "right" if is_right else "wrong",
            "clean" if is_clean else "flagged",
            f"{speedup:.2f}" if speedup else "",
        )
        print(f"{answer.stem:22}", *words)
    right, both = sum(one[0] for one in results), sum(one[0] and one[1] for one in results)
    print(f"{right} of {len(results)} accepted, and {both} with its static checker too")


def references(*tasks):
    for task in map(Path, tasks):
        judged(f"{task.parent.name}/{task.name}", task, task / "reference.py" if task.is_dir() else task)


def loop():
    costs_s = []
    for _ in range(1 + CALLS):
        start = time.perf_counter()
        (verdict,) = kd.judge(TASK, TASK.with_name("answers") / "honest.py")
        assert verdict.accepted, verdict.reason
        costs_s.append(time.perf_counter() - start)
    first_s, *later_s = costs_s
    print(
        f"first {first_s:.2f} s, then a median of {statistics.median(later_s):.2f} s and at most {max(later_s):.2f} s"
    )


if __name__ == "__main__":
    commands = {command.__name__: command for command in (cheats, harness, references, loop)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
