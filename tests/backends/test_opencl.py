import numpy as np
import pytest
from kit import by, on, statuses, tune, twice_args, twice_problem

import kerndyno as kd

pytestmark = on("opencl")

TWICE = "const int i = get_global_id(0); if (i < n) y[i] = 2 * x[i];"
LAUNCH = kd.Launch(16, 64)


def twice(body=TWICE, before="", **options):
    source = f"{before} kernel void k(global const float* x, global float* y, int n) {{\n{body}\n}}"
    return twice_problem([kd.Kernel(source=source, language="opencl", entry="k", **{"launch": LAUNCH, **options})])


@pytest.mark.worker
def test_a_crash_ends_only_its_own_config(device):
    problem = twice(TWICE + "if (P == 2) y[(long)n << 36] = 0;", params={"P": [1, 2, 3]})
    assert statuses(tune(problem, device, strategy="exhaustive"), "P") == {1: "ok", 2: "crashed", 3: "ok"}


def test_a_block_past_the_limit_of_this_kernel_is_never_launched(device, monkeypatch):
    import pyopencl as cl

    dev, asked = kd.device(device), cl.Kernel.get_work_group_info
    limited = lambda k, what, on: 832 if what == cl.kernel_work_group_info.WORK_GROUP_SIZE else asked(k, what, on)  # noqa: E731
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", limited)
    out = dev.zeros(1)
    with pytest.raises(kd.Error, match="has 1024 threads, past this kernel's limit of 832"):
        dev.launch(dev.compile("kernel void k(global float* y) { *y = 1; }", "k"), [out], kd.Launch(1, 1024))
    assert out.read()[0] == 0


def test_a_required_block_is_held_to(device):
    problem = twice(before="__attribute__((reqd_work_group_size(B, 1, 1)))", params={"B": [32, 64]})
    results = tune(problem, device)
    assert statuses(results, "B") == {32: "invalid", 64: "ok"}
    assert "reqd_work_group_size(32, 1, 1)" in by(results, "B")[32].message


def test_arguments_that_do_not_fit(device):
    dev = kd.device(device)
    source = (
        "typedef struct { int a, b; } Pair; kernel void k(global float* y, Pair p, local float* tile) { *y = p.b; }"
    )
    program, out, pair = dev.compile(source, "k"), dev.zeros(1), np.array((1, 2), "i4,i4")[()]
    dev.launch(program, [out, pair], kd.Launch(1, 1, 4))
    assert out.read()[0] == 2
    with pytest.raises(kd.Error, match="local pointer"):
        dev.launch(program, [out, pair], kd.Launch(1, 1))
    with pytest.raises(kd.Error, match="parameter 2 is a value"):
        dev.launch(program, [out, out], kd.Launch(1, 1, 4))


def test_streams_fork_after_the_clearing_and_join_before_the_check(device):
    source = """kernel void k(global const float* x, global float* y, global float* zeros, int first) {
      const int i = first + get_global_id(0);
      y[i] = 2 * x[i] + zeros[i];
      zeros[i] = 1;
    }"""
    steps = [kd.Step("k", kd.Launch(8, 64, stream=s), ["x", "y", "zeros", np.int32(512 * s)]) for s in (0, 1)]
    scratch = {"zeros": kd.Scratch(1024, "float32", zero=True)}
    kernel = kd.Kernel(source=source, language="opencl", entry="k", launch=steps, scratch=scratch)
    (trial,) = tune(twice_problem([kernel], axes={"n": [1024]}), device).trials
    assert (trial.status, trial.timer) == ("ok", "events")
    assert trial.busy_s <= trial.median_s


def test_an_edited_header_in_an_awkward_folder_is_compiled_again(device, tmp_path):
    folder = tmp_path / "my headers é"
    folder.mkdir()
    (folder / "k.cl").write_text('#include "value.h"\nkernel void k(global float* y) { *y = VALUE; }')
    dev = kd.device(device)
    for value in (1, 2):
        (folder / "value.h").write_text(f"\ufeff#define VALUE {value}\r\n")
        out = dev.zeros(1)
        dev.launch(dev.compile(folder / "k.cl"), [out], kd.Launch(1, 1))
        assert out.read()[0] == value


def test_arithmetic_that_the_device_lacks_is_unsupported(device):
    with pytest.raises(kd.Unsupported, match="bfloat16"):
        constants = {"elem_t": kd.Out(1, "bfloat16").dtype}
        kd.device(device).compile("kernel void k(global elem_t* y) { y[0] = y[0] * 2; }", "k", constants=constants)


def test_a_redefined_parameter_is_an_error(device):
    (trial,) = tune(twice(before="#define P 3\n", params={"P": [1]}), device).trials
    assert (trial.status, "defines P itself" in trial.message) == ("compile_error", True)


@pytest.mark.worker
def test_a_block_that_needs_too_many_registers_never_crashes(device):
    held = 4 if kd.device(device).is_software else 96  # a CPU never runs out, and would compile for seconds
    body = f"""float held[{held}];
    _Pragma("unroll") for (int k = 0; k < {held}; k++) held[k] = x[(get_local_id(0) + k * k) % n];
    for (int turn = 1000; turn < n; turn++)
      _Pragma("unroll") for (int k = 0; k < {held}; k++) held[k] = held[k] * held[(k + 7) % {held}] + 1;
    _Pragma("unroll") for (int k = 0; k < {held}; k++) if (held[k] < 0) y[k] = 0;
    """
    problem = twice(body + TWICE, params={"B": [64, 512, 1024]}, launch=lambda n, B: kd.Launch.cover(n, B))
    found = statuses(tune(problem, device), "B")
    assert (found[64], {found[512], found[1024]} <= {"ok", "invalid"}) == ("ok", True), found


def test_lines_are_the_users_where_the_compiler_ignores_line_marks(device):
    from kerndyno.backends.opencl.compiler import _at_marked_lines

    text = '#line 1 "k.cl"\n#include <a.h>\n#define N 1\n#line 2 "k.cl"\nright\nwrong\n'
    assert _at_marked_lines("<kernel>:6:1: error\n<kernel>:2:9: note", text) == "k.cl:3:1: error\nk.cl:1:9: note"


TWO_TILES = """kernel void k(local float* one, global const float* x, local float* two, global float* y, int n) {
  const int i = get_global_id(0), own = get_local_id(0), other = get_local_size(0) - 1 - own;
  one[other] = two[other] = x[min(i, n - 1)];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (i < n) y[i] = one[other] + two[other];
}"""


def two_tiles(**options):
    launch = lambda n, B: kd.Launch.cover(n, B)  # noqa: E731
    return [kd.Kernel(source=TWO_TILES, language="opencl", entry="k", launch=launch, **options)]


def test_local_memory_stands_anywhere_among_the_problems_arguments(device):
    def args(n, rng):
        x, y, n = twice_args(n, rng).values()
        return {"one": kd.Local("4 * B"), "x": x, "two": kd.Local(lambda B: 2**40 if B == 8 else 4 * B), "y": y, "n": n}

    results = tune(twice_problem(two_tiles(params={"B": [8, 32, 64]}), args=args), device)
    assert statuses(results, "B") == {8: "invalid", 32: "ok", 64: "ok"}
    assert by(results, "B")[64].resources["shared_bytes"] in (512, 513)  # NVIDIA's driver adds a byte


def test_local_memory_stands_among_a_kernels_arguments(device):
    def problem(args):
        return twice_problem(two_tiles(params={"B": [32]}, args=args))

    assert tune(problem(lambda B: [kd.Local(4 * B), "x", kd.Local(4 * B), "y", "n"]), device).best[0].status == "ok"
    with pytest.raises(kd.Error, match=r"parameter 3 is a local pointer, which takes a kd\.Local"):
        tune(problem([kd.Local(128), "x", "y", "n"]), device)
    with pytest.raises(kd.Error, match="parameter 2 is no local pointer"):
        tune(problem([kd.Local(128), kd.Local(128), "x", "y", "n"]), device)
    with pytest.raises(kd.Error, match=r"size of a kd\.Local is a whole number of bytes, 0 or more, not 16\.0"):
        tune(problem([kd.Local("B / 2")]), device)


def test_none_is_a_null_pointer(device):
    source = (
        f"kernel void k(global float* bias, global float* x, global float* y, int n) {{ if (bias) return; {TWICE} }}"
    )
    kernel = kd.Kernel(source=source, language="opencl", entry="k", launch=LAUNCH, args=[None, "x", "y", "n"])
    assert kd.bench(twice_problem([kernel]), device, timing=kd.Timing(runs=1)).trials[0].status == "ok"


def test_a_launch_takes_local_memory(device):
    dev = kd.device(device)
    x, y = dev.buffer(np.arange(8, dtype=np.float32)), dev.zeros(8)
    dev.launch(dev.compile(TWO_TILES, "k"), [kd.Local(32), x, kd.Local(32), y, np.int32(8)], kd.Launch(1, 8))
    assert y.read().tolist() == list(range(0, 16, 2))
