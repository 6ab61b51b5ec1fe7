"""`kd.autotune` on the arguments of a live call."""

import inspect
import math
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import kerndyno as kd
from kerndyno.autotuning.verdict import Verdict

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:test_autotune", "error::RuntimeWarning:program")

# Way 0 skips half of its work, -1 writes nothing, -2 is off by a twentieth, -3 faults, and -4 spins for a long time.
TWICE = """
@triton.jit
def kernel(x, y, n, WAY: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = slowed(2 * tl.load(x + at, at < n), n, WAY)
    if WAY == -2:
        value *= 1.05
    if WAY == -3:
        at = at.to(tl.int64) - (1 << 44)
    if WAY == -4:
        value = slowed(value, n, 100_000)
    if WAY != -1:
        tl.store(y + at, value, at < (n // 2 if WAY == 0 else n))

def twice(tuned, x, y=None):
    y = torch.full_like(x, 7) if y is None else y
    tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x))
    return y

def tuned(*ways, **options):
    return autotune(configs(*ways, BLOCK=128), key=["n"], **options)(kernel)

x = torch.randn(200, device=DEVICE)
"""


def way_of(kernel):
    return kernel.best_config.kwargs["WAY"]


def test_it_takes_tritons_arguments_in_tritons_order():
    theirs = list(inspect.signature(triton.autotune).parameters)
    assert list(inspect.signature(kd.autotune).parameters)[: len(theirs)] == theirs


def test_the_fastest_wins_and_a_second_start_times_nothing(load, no_tuning, monkeypatch, capsys):
    monkeypatch.setenv("TRITON_PRINT_AUTOTUNING", "1")
    p = load(TWICE)
    assert torch.equal(p.twice(kernel := p.tuned(9, 1, 5), p.x), 2 * p.x)
    assert isinstance(kernel, triton.runtime.Autotuner)
    assert kernel.cache == {(200, "torch.float32", "torch.float32"): kernel.configs[1]}
    assert min(kernel.configs_timings, key=kernel.configs_timings.get) is kernel.best_config is kernel.configs[1]
    assert kernel.bench_time > 0
    assert "best config selected: WAY: 1," in capsys.readouterr().out
    no_tuning()
    moved = load(f"\n\n{TWICE}".replace("    if WAY == -2:", "    # A comment.\n    if WAY == -2:"))
    moved.twice(again := moved.tuned(9, 1, 5), moved.x)
    assert again.configs_timings == kernel.configs_timings
    assert way_of(again) == 1
    edited = load(TWICE.replace("2 * tl.load", "3 * tl.load"))
    with pytest.raises(pytest.fail.Exception):
        edited.twice(edited.tuned(9, 1, 5), edited.x)


@pytest.mark.parametrize("ways", [(0, 3, 5), (3, -2, 5), (-1, 3, 5)])
def test_a_fast_wrong_config_never_wins_and_is_named(load, ways):
    """The output holds the right answer already, as memory that is used again often does."""
    p = load(TWICE)
    with pytest.warns(RuntimeWarning, match=rf"WAY={min(ways)} BLOCK=128.* was refused \(wrong\)\. y is wrong"):
        p.twice(kernel := p.tuned(*ways), p.x, 2 * p.x)
    assert way_of(kernel) == 3
    assert kernel.configs_timings[kernel.configs[ways.index(min(ways))]] == [math.inf] * 3


def test_an_integer_output_that_holds_the_answer_is_checked_too(load):
    p = load(TWICE.replace("slowed(2 * tl.load(x + at, at < n), n, WAY)", "2 * tl.load(x + at, at < n)"))
    x = torch.arange(200, device=p.DEVICE)
    with pytest.warns(RuntimeWarning, match=r"WAY=0 .*y is wrong(?!.*would pass)"):
        p.twice(kernel := p.tuned(0, 1, 3), x, 2 * x)
    assert way_of(kernel) != 0


def test_a_call_that_writes_nothing_decides_nothing(load):
    p = load(TWICE.replace("tl.store(y + at, value,", "tl.atomic_add(y + at, value,"))
    with pytest.warns(RuntimeWarning, match="changes no tensor.* It keeps its first config"):
        p.twice(kernel := p.tuned(3, 0, 1), 0 * p.x)
    assert way_of(kernel) == 3
    with pytest.warns(RuntimeWarning, match="WAY=0 .* was refused"):
        p.twice(kernel := p.tuned(3, 0, 1), p.x)
    assert way_of(kernel) == 1


def test_the_majority_decides_the_outputs_that_a_reference_leaves_out(load):
    p = load("""
    @autotune(configs(0, 3, 5), key=[], reference=lambda x: {"y": x})
    @triton.jit
    def both(x, y, z, n, WAY: tl.constexpr):
        at = tl.arange(0, 64)
        tl.store(y + at, slowed(tl.load(x + at), n, WAY))
        tl.store(z + at, tl.load(x + at) + (2 if WAY == 0 else 1))
    """)
    x, y, z = (torch.rand(64, device=p.DEVICE) for _ in range(3))
    with pytest.warns(RuntimeWarning, match="WAY=0 .*z is wrong"):
        p.both[(1,)](x, y, z, 64)
    assert torch.equal(z, x + 1)


def test_a_config_that_failed_on_the_copies_is_no_fallback(load):
    p = load(TWICE.replace("    if WAY == -2:", "    tl.static_assert(WAY < 8)\n    if WAY == -2:"))
    with pytest.warns(RuntimeWarning, match="no majority"):
        p.twice(kernel := p.tuned(8, 9, 3, 0), p.x)
    assert way_of(kernel) == 3


def test_every_refused_config_is_named():
    refused = [({"WAY": way}, status, "") for way, status in enumerate(["crashed"] * 3 + ["wrong", "timeout"])]
    assert Verdict(None, refused=refused).complaints()[3:] == ["So were: WAY=3 (wrong); WAY=4 (timeout)."]


@pytest.mark.parametrize(
    ("old", "new"),
    [("2 * x  # expected", "x + x"), ("triton.cdiv(len(x)", "triton.cdiv(1 + len(x)"), ("s=10", "s=20")],
)
def test_a_stored_winner_does_not_outlive_an_edit_to_its_checks_or_grid(load, no_tuning, old, new):
    text = f"""{TWICE}
def expected(x):
    return 2 * x  # expected

made = tuned(1, reference=lambda x: expected(x), timeout_s=10)
"""
    (p := load(text)).twice(p.made, p.x)
    no_tuning()
    (p := load(text)).twice(p.made, p.x)
    with pytest.raises(pytest.fail.Exception):
        (p := load(text.replace(old, new))).twice(p.made, p.x)


def test_a_worker_that_was_killed_while_it_waited_is_replaced(load):
    from kerndyno.autotuning import process

    p = load(TWICE)
    p.twice(p.tuned(3, 1), p.x)
    for worker, _ in process._idle.values():
        worker.kill()
    p.twice(kernel := p.tuned(5, 1), p.x)
    assert way_of(kernel) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_does_not_wait_for_a_thread_that_it_lacks(place):
    from kerndyno.autotuning import choosing

    def is_free_in_a_fork():
        if not (child := os.fork()):
            os._exit(choosing._choosing.acquire(blocking=False))
        return os.waitpid(child, 0)[1] == 1 << 8

    with choosing._choosing, ThreadPoolExecutor(1) as thread:
        assert thread.submit(is_free_in_a_fork).result()


def test_the_types_of_tensors_in_a_tuple_tell_keys_apart(load):
    from kerndyno.autotuning import call, choosing

    p = load(TWICE)
    launch = call.Call(p.kernel, [(p.x.half(), p.x), None, 200], {"grid": (1,)})
    assert choosing._Chooser(p.tuned(1, 3), launch, False)._wanted.types == "float16 float32"


def test_a_hook_that_writes_unseen_runs_on_the_copies_too(load):
    from kerndyno.autotuning.call import Call

    call = Call(load(TWICE).kernel, [torch.ones(4)], {"grid": (1,)})
    hooks = [lambda args: args["x"].data.zero_(), lambda args: args["x"][1:].data_ptr(), lambda args: args["x"].shape]
    assert [call.resolve(triton.Config({}, pre_hook=hook)).hook for hook in hooks] == [*hooks[:2], None]


def test_with_no_majority_the_first_config_is_kept_unless_a_reference_decides(load):
    p = load(TWICE)
    with pytest.warns(RuntimeWarning, match="no majority.* It keeps its first config"):
        p.twice(kernel := p.tuned(5, 0), p.x)
    assert way_of(kernel) == 5
    for reference in (lambda x: 2 * x, lambda x: {"y": x + x}, lambda x, y: (y.copy_(2 * x), None)[1]):
        with pytest.warns(RuntimeWarning, match="was refused"):
            pytest.importorskip("kerndyno.autotuning.choosing")._said.clear()
            assert torch.equal(p.twice(kernel := p.tuned(0, -2, 3, reference=reference), p.x), 2 * p.x)
        assert way_of(kernel) == 3
    with pytest.raises(kd.Error, match="gives 'z', which is no tensor"):
        p.twice(p.tuned(1, 3, reference=lambda x: {"z": x}), p.x)


@pytest.mark.alone
def test_a_config_that_faults_or_hangs_leaves_the_program_running(load, place):
    p = load(TWICE)
    with pytest.warns(RuntimeWarning, match=r"(?s)WAY=-3 .*\(crashed\).*WAY=-4 .*\(timeout\)"):
        y = p.twice(kernel := p.tuned(3, 1, -3, -4, timeout_s=4 if place == "cpu" else 0.4), p.x)
    assert torch.equal(y, 2 * p.x)
    assert way_of(kernel) == 1


def test_an_in_place_kernel_runs_once_and_is_judged_by_its_change(load):
    p = load("""
    @autotune(configs(3, 0, 1), key=[])
    @triton.jit
    def step(w, g, n, WAY: tl.constexpr):
        at = tl.arange(0, 256)
        tl.store(w + at, tl.load(w + at) - 1e-5 * slowed(tl.load(g + at), n, WAY), at < (128 if WAY == 0 else 256))
    """)
    w, g = torch.rand(2, 256, device=p.DEVICE) + 1
    w, g, expected = torch.nn.Parameter(w.clone()), g.clone(), w - 1e-5 * g
    with pytest.warns(RuntimeWarning, match="WAY=0 .* was refused"):
        p.step[(1,)](w, g, 256)
    torch.testing.assert_close(w.data, expected, rtol=2e-7, atol=0)
    assert way_of(p.step) == 1


SPLIT_K = """
@triton.heuristics({"STEP": lambda args: 128 // args["SPLITS"]})
@triton.jit
def matmul(a, b, c, SPLITS: tl.constexpr, STEP: tl.constexpr):
    i, k = tl.arange(0, 32), tl.program_id(0) * STEP + tl.arange(0, STEP)
    part = tl.dot(tl.load(a + i[:, None] * 128 + k[None, :]), tl.load(b + k[:, None] * 32 + i[None, :]))
    tl.atomic_add(c + i[:, None] * 32 + i[None, :], part.to(c.dtype.element_ty))

def product(c, hook=None, **options):
    a, b = torch.randn(32, 128, device=DEVICE).half(), torch.randn(128, 32, device=DEVICE).half()
    tuned = autotune([Config({"SPLITS": n}, pre_hook=hook) for n in (1, 2, 4)], key=[], **options)(matmul)
    tuned[lambda meta: (meta["SPLITS"],)](a, b, c)
    assert all(times[0] < 1e9 for times in tuned.configs_timings.values()) and len(tuned.configs_timings) == 3
    return a.float() @ b.float()
"""


@pytest.mark.parametrize(
    ("options", "left"), [({}, 5), ({"reset_to_zero": ["c"]}, 0), ({"hook": lambda args: args["c"].zero_()}, 0)]
)
def test_split_k_with_atomics_adds_once(load, options, left):
    p = load(SPLIT_K)
    c = torch.full((32, 32), 5.0, device=p.DEVICE)
    torch.testing.assert_close(p.product(c, **options) + left, c, rtol=1e-3, atol=1e-3)


def test_a_few_configs_may_add_to_an_output_that_is_reset_to_zero(load):
    p = load("""
    @autotune([Config({"SPLITS": 1 + (n == 4)}, num_warps=n) for n in (1, 2, 4)], key=[], reset_to_zero=["y"])
    @triton.jit
    def fill(y, SPLITS: tl.constexpr):
        if SPLITS == 1:
            tl.store(y + tl.arange(0, 128), 2.0)
        else:
            tl.atomic_add(y + tl.arange(0, 128), 1.0)
    """)
    p.fill[lambda meta: (meta["SPLITS"],)](y := torch.ones(128, device=p.DEVICE))
    assert (y == 2).all() and all(times[0] < 1e9 for times in p.fill.configs_timings.values())


def test_views_of_one_tensor_keep_their_strides_and_their_aliasing(load):
    """Way 0 is right only on dense rows, and way -1 only if the output is not also the input."""
    p = load("""
    @autotune(configs(0, -1, 3, 5, 7), key=[])
    @triton.jit
    def mix(q, k, v, out, stride, WAY: tl.constexpr):
        at = tl.arange(0, 8)[:, None] * (32 if WAY == 0 else stride) + tl.arange(0, 32)[None, :]
        if WAY == -1:
            tl.store(out + at, 0.0)
            tl.debug_barrier()
        tl.store(out + at, slowed(tl.load(q + at, volatile=True) * tl.load(k + at) + tl.load(v + at), stride, WAY))
    """)
    q, k, v = (qkv := torch.randn(8, 3, 32, device=p.DEVICE)).unbind(1)
    expected = torch.stack([q * k + v, k, v], 1)
    with pytest.warns(RuntimeWarning, match=r"(?s)WAY=0 .*q\+k\+v is wrong.*WAY=-1 "):
        p.mix[(1,)](q, k, v, q, q.stride(0))
    torch.testing.assert_close(qkv, expected)
    assert way_of(p.mix) == 3


def test_descriptors_follow_each_configs_hook(load):
    pytest.importorskip("triton.tools.tensor_descriptor")
    p = load("""
    from triton.tools.tensor_descriptor import TensorDescriptor

    def set_blocks(args):
        args["x"].block_shape = args["y"].block_shape = [args["ROWS"], 32]

    @autotune([Config({"ROWS": rows}, pre_hook=set_blocks) for rows in (8, 16, 32)], key=[])
    @triton.jit
    def twice(x, y, ROWS: tl.constexpr):
        y.store([tl.program_id(0) * ROWS, 0], 2 * x.load([tl.program_id(0) * ROWS, 0]))
    """)
    x, y = torch.randn(64, 32, device=p.DEVICE), torch.empty(64, 32, device=p.DEVICE)
    p.twice[lambda meta: (64 // meta["ROWS"],)](*(p.TensorDescriptor.from_tensor(one, [1, 32]) for one in (x, y)))
    assert torch.equal(y, 2 * x)
    assert sum(math.isfinite(times[0]) for times in p.twice.configs_timings.values()) == 3


def test_tensors_behind_a_table_of_addresses_are_copied_too(load):
    p = load("""
    @autotune(configs(0, 3, 1), key=[])
    @triton.jit
    def add_one(table, n, WAY: tl.constexpr):
        at = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 64)
        tl.store(at, slowed(tl.load(at), n, WAY) + (2 if WAY == 0 else 1))
    """)
    group = [torch.zeros(64, device=p.DEVICE), torch.zeros(128, device=p.DEVICE)[64:]]
    with pytest.warns(RuntimeWarning, match=r"WAY=0 .*table\[0\] is wrong"):
        p.add_one[(2,)](torch.tensor([one.data_ptr() for one in group], device=p.DEVICE), 64)
    assert torch.cat(group).eq(1).all()
    assert way_of(p.add_one) == 1


def test_where_memory_is_short_nothing_is_tuned_or_kept(load, monkeypatch):
    p = load(TWICE)
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="not tuned.*too much for the host"):
        patch.setattr("kerndyno.backends.host.memory_bytes", lambda: 1000)
        assert torch.equal(p.twice(kernel := p.tuned(5, 1), p.x), 2 * p.x)
    assert way_of(kernel) == 5
    p.twice(kernel := p.tuned(5, 1), p.x)
    assert way_of(kernel) == 1


def test_a_large_space_is_searched_within_its_rules_and_budget(load):
    p = load(TWICE)
    params = {"WAY": range(1, 4), "BLOCK": [2**n for n in range(7, 12)], "num_stages": range(1, 1000)}
    kernel = kd.autotune(params=params, where=["BLOCK < 2 * n", "WAY != 2"], key=["n"], budget=10)(p.kernel)
    assert torch.equal(p.twice(kernel, p.x), 2 * p.x)
    assert len(kernel.configs_timings) == 10
    assert {one.kwargs["BLOCK"] for one in kernel.configs_timings} <= {128, 256}
    assert way_of(kernel) == 1


@pytest.mark.alone
def test_ties_go_to_the_first_and_threads_tune_a_key_once(load, monkeypatch):
    from kerndyno.autotuning import tuning

    p, tunings, tune = load(TWICE), [], tuning.tune
    monkeypatch.setattr(tuning, "tune", lambda *args: tunings.append(1) or tune(*args))
    listed = [triton.Config({"WAY": 1, "BLOCK": 128}, num_stages=stages) for stages in (3, 1, 2)]
    kernel = kd.autotune(listed, ["n"])(p.kernel)
    if p.DEVICE == "cpu":  # the interpreter serves one thread at a time
        monkeypatch.setattr(p.kernel.__class__, "run", lambda *_, **__: None)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: p.twice(kernel, p.x), range(3)))
    assert (kernel.best_config, tunings) == (listed[0], [1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs either configs="),
        ({"params": {"WAY": [1]}, "prune_configs_by": {"top_k": 1}}, "prune with where="),
        ({"params": {"WAYS": [1]}}, "Did you mean 'WAY'"),
        ({"params": {"WAY": 1}}, "needs a list of values"),
        ({"params": {"WAY": [1]}, "key": "n"}, r"Write key=\['n'\]"),
        ({"params": {"WAY": [1]}, "budget": 0}, "budget=0"),
    ],
)
def test_bad_arguments_are_named(load, options, message):
    with pytest.raises(kd.Error, match=message):
        kd.autotune(**options)(load(TWICE).kernel)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_compiled_graph_takes_the_latest_definition_of_a_kernel(load, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")  # as under torch.compile; nothing is launched
    text = """
    @autotune(configs(1, 3), key=KEY)
    @triton.jit
    def defined_twice(x, n, WAY: tl.constexpr):
        tl.store(x, n)
    """
    old, new = (load(text.replace("KEY", key)).defined_twice for key in ("[]", "['n']"))
    pytest.importorskip("torch._higher_order_ops.triton_kernel_wrap")  # which brings the next one in
    from kerndyno.autotuning import compiled_graphs

    launch = compiled_graphs._Launch(compiled_graphs._identity(new.fn), new.configs, {}, [], {})
    assert compiled_graphs._identity(old.fn) == launch.kernel
    assert compiled_graphs._decode(compiled_graphs._encode(launch))[1].keys == ["n"]


def test_low_numbers_are_addresses_only_if_all_of_them_are(monkeypatch):
    from kerndyno.autotuning import pointers

    monkeypatch.setattr(pointers, "_by_storage", lambda: {2**23: torch.zeros(64)})
    for numbers, count in (([2**23, 0, 2**23 + 8], 2), ([2**23, 2**24], 0)):
        assert len([*pointers.pointers_in([("table", torch.tensor(numbers))])]) == count
