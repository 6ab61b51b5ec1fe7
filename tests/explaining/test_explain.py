"""`kd.explain` on real kernels. What depends on their speed is scored by benchmarks/limits.py."""

import json
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from cli_kit import cli_here
from kit import QUICK, kernel, tune, twice, twice_kernel, twice_problem

import kerndyno as kd
from kerndyno import backends
from kerndyno.backends.protocol import CacheLevel
from kerndyno.execute.case_data import CaseData
from kerndyno.explaining import on_cpu
from kerndyno.explaining.facts import Experiments, Facts
from kerndyno.explaining.figures import topics
from kerndyno.explaining.machine_code import IS_X86
from kerndyno.explaining.measuring import Subject

needs_hot_loops = pytest.mark.skipif(
    sys.platform != "linux" or not IS_X86 or not shutil.which("objdump"), reason="It needs objdump on x86 Linux."
)
# The early exit keeps the second loop from being vectorised.
EITHER = """
#if FAST
for (int i = 0; i < n; i++) y[i] = 2 * x[i];
#else
for (int i = 0; i < n; i++) { if (x[i] < 0) return; y[i] = 2 * x[i]; }
#endif
"""


def explain(problem, device=None, **options):
    return kd.explain(problem, device, **{"timing": QUICK, "sanitize": False, **options})


@pytest.fixture
def no_watching(monkeypatch):
    """The hot loops and the experiments take a second."""
    monkeypatch.setattr(on_cpu, "gather", lambda *_: None)


@needs_hot_loops
def test_two_configs_are_set_against_each_other_with_their_code(monkeypatch):
    made = kd.Kernel(
        source=f"void k(const float* restrict x, float* restrict y, int n) {{{EITHER}}}",
        language="c",
        entry="k",
        params={"FAST": [0]},  # the second config need not be listed
    )
    monkeypatch.setattr(on_cpu, "_experiments", lambda *_: Experiments())  # the data fits L1
    found = explain(twice_problem([made]), config={"FAST": 0}, against={"FAST": 1}, asm=True)
    slow, fast = found.explanations
    assert [(one.loops[0].place, one.loops[0].is_vectorised) for one in (slow, fast)] == [("k:5", False), ("k:3", True)]
    assert slow.loops[0].reason and "vectorise" in [step.kind for step in slow.steps]
    assert "-DFAST=1" in fast.compile_command and "; k:3" in fast.machine_code
    assert "What differs" in repr(found) and json.dumps(found.to_dict())


@pytest.mark.parametrize(("power", "is_left_out"), [(1, False), (2, True)])
def test_a_count_that_the_time_outgrows_proves_nothing_of_the_cache(power, is_left_out):
    """Both kernels take four times as long for their work once the data has left L2."""
    caches = CacheLevel("L1", 2**8, 2**8), CacheLevel("L2", 2**12, 2**12)
    device = replace(backends.find("cpu"), caches=caches)

    def time(data, *_):
        return SimpleNamespace(min_s=data.case["n"] ** power * (4 if data.footprint_bytes > 2**12 else 1))

    data = CaseData(twice_problem([twice_kernel("cpu")], bytes=lambda n: 8 * n), {"n": 2**11}, device, 0)
    facts = Facts(kd.Trial("p", "k", "cpu", "", {}, {}, "ok", cache="warm", min_s=time(data).min_s), device)
    examiner = SimpleNamespace(device=device, time=time, plan=lambda _, spec: spec)
    tried = on_cpu._experiments(examiner, Subject(data, SimpleNamespace(name="k", config={}), facts))
    assert (tried.smaller, len(facts.missing)) == ((None, 1) if is_left_out else (0.25, 0))


def test_it_takes_the_tuned_config_and_reads_its_search(no_watching):
    problem = twice("cpu", "spin(1600 / PARTS); FOR(i, n) y[i] = 2 * x[i];", params={"PARTS": [1, 4, 16]})
    assert "The winner has the largest PARTS that was tried. Try larger values." in tune(problem)._repr_html_()
    (one,) = explain(problem).explanations
    assert (one.config, one.sweep.configs, one.sweep.effects[0].name) == ({"PARTS": 16}, 3, "PARTS")
    assert "widen_range" in [step.kind for step in one.steps]
    assert topics(one)["Sweep"].startswith("3 configs tried. A poor value costs up to ")


def test_a_config_that_fails_is_shown_with_its_cause_and_fails_the_command(tmp_path, capfd):
    (tmp_path / "p.py").write_text(
        "import kerndyno as kd\n"
        "p = kd.Problem('p', args={'y': kd.Out(4, 'float32')},\n"
        "    kernels=[kd.Kernel(source='void k(float* y) { oops }', language='c', entry='k')])\n"
    )
    done = cli_here(capfd, "explain", "p.py", "--json", "-", cwd=tmp_path)
    (one,) = json.loads(done.stdout)["explanations"]
    assert (done.returncode, one["problem"], one["kernel"], one["case"], one["limit"]) == (1, "p", "k", {}, "unknown")
    assert "oops" in done.stderr


def test_names_that_do_not_exist_are_refused():
    problem = twice("cpu", params={"A": [1]})
    with pytest.raises(kd.Error, match="No kernel of this run is named 'j'"):
        explain(problem, kernel="j")
    with pytest.raises(kd.Error, match="has the parameter 'B'"):
        explain(problem, against={"B": 1})


@pytest.mark.skipif(sys.platform != "linux", reason="The sanitizers run only on Linux.")
def test_the_sanitizers_run_unasked(no_watching):
    # The overrun stays inside the guards, and what it reads is not used.
    found = kd.explain(twice("cpu", "FOR(i, n) y[i] = 2 * x[i]; volatile float past = x[n];"), timing=QUICK)
    (one,) = found.explanations
    assert (one.steps[0].kind, found.complete) == ("fix_fault", False)


def test_a_gpu_kernel_gets_its_resources_and_either_counters_or_the_reason(gpu):
    made = kernel("cuda", "KERNEL k(float* x, float* y, int n) { FOR(i, n) y[i] = 2 * x[i]; }")
    (one,) = explain(twice_problem([made], axes={"n": [2**18]}), asm=True).explanations
    assert (one.limit, one.steps[0].kind, one.occupancy.blocks) == ("latency", "more_blocks", 1)
    assert one.occupancy.share == pytest.approx(one.trial.resources["occupancy"])
    assert bool(one.counters) != any(text.startswith("No counters") for text in one.missing)


def test_a_kernel_may_count_its_own_work():
    own = twice_kernel("cpu", name="own", params={"PASSES": [3]}, bytes=lambda n, PASSES: PASSES * n, flops=5)
    trials = kd.bench(twice_problem([twice_kernel("cpu"), own], bytes=100, flops=1), timing=QUICK).trials
    counted = {t.kernel: [round(rate * 1e9 * t.time_s) for rate in (t.gb_per_s, t.gflop_per_s)] for t in trials}
    assert counted == {"k": [100, 1], "own": [3000, 5]}


def test_a_warning_of_the_compiler_is_shown_once_and_again_from_the_cache(device):
    barrier = "\n#pragma omp barrier\n" * (device == "cpu")  # so that there is a build with delays, and other lines
    problem = twice(device, barrier + "int unused = 1 << 40; FOR(i, n) y[i] = 2 * x[i] + 0 * A;", params={"A": [1, 2]})
    for results in (tune(problem), kd.bench(problem, timing=QUICK)):
        assert sum(note.startswith("The compiler warns at k:") and "shift" in note for note in results.notes) == 1
