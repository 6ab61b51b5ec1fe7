"""Return values and structs, as gcc and clang see them in C and in C++."""

import shutil

import numpy as np
import pytest
from kit import twice_args, twice_problem

import kerndyno as kd

PAIR = np.dtype([("count", np.int32), ("factor", np.float64)], align=True)
VIEWS = """
typedef struct { const float* values; long count; } View;
struct Job { View from; float* to; float factors[2]; };
"""
TWICE = "for (int i = 0; i < n; i++) y[i] = 2 * x[i];"


@pytest.fixture(params=["gcc c", "gcc cpp", "clang c", "clang cpp"])
def kernel(request):
    compiler, language = request.param.split()
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    return lambda source, **more: kd.Kernel(source=source, language=language, entry="k", compiler=compiler, **more)


def returning(kernel, dtype, expected):
    return twice_problem(
        [kernel],
        args=lambda n, rng: {**twice_args(n, rng), "status": kd.Return(dtype)},
        reference=lambda x: {"y": 2 * x, "status": expected},
    )


def bench(problem):
    return kd.bench(problem, "cpu", once=True).trials[0]


def test_a_wrong_return_value_makes_a_config_wrong(kernel):
    source = f"enum S {{ BAD = -1, GOOD }}; enum S k(float* x, float* y, int n) {{ {TWICE} return (enum S)CODE; }}"
    good, bad = (bench(returning(kernel(source, constants={"CODE": code}), np.int32, 0)) for code in (0, -1))
    assert (good.status, bad.status, bad.message) == ("ok", "wrong", "The return value status is -1, expected 0.")


@pytest.mark.parametrize(("result", "value"), [("void", ""), ("double", "0.5 * n")])
def test_a_return_value_of_another_type_is_refused(kernel, result, value):
    problem = returning(kernel(f"{result} k(float* x, float* y, int n) {{ return {value}; }}"), np.int32, 0)
    with pytest.raises(kd.Error, match=r"its return value does not fit 'status' \(int32 return value\)"):
        bench(problem)


def test_records_go_in_and_out_by_value(kernel):
    source = f"""typedef struct {{ int count; double factor; }} Pair;
        Pair k(Pair one, float* x, float* y, Pair two) {{ int n = one.count; {TWICE} return two; }}"""
    one, two = np.array([(1000, 0), (3, 4.5)], PAIR)
    assert bench(returning(kernel(source, args=[one, "x", "y", two]), PAIR, two)).status == "ok"
    with pytest.raises(kd.Error, match=r"its parameter 4 cannot take .*size"):
        bench(twice_problem([kernel(source, args=[one, "x", "y", np.zeros(1, "i4,f8")[0]])]))


@pytest.mark.parametrize(("taken", "job"), [("struct Job job", "job"), ("const struct Job* job", "(*job)")])
def test_a_struct_holds_pointers_to_the_buffers(kernel, taken, job):
    source = f"""{VIEWS} void k(View none, {taken}) {{
        if (!none.values)
          for (long i = 0; i < {job}.from.count; i++) {job}.to[i] = {job}.factors[1] * {job}.from.values[i];
    }}"""
    whole = kd.Struct(kd.Struct("x", "n"), "y", kd.Struct(np.float32(1), np.float32(2)))
    assert bench(twice_problem([kernel(source, args=[kd.Struct(None, np.int32(0)), whole])])).status == "ok"


@pytest.mark.parametrize(
    ("declared", "members", "complaint"),
    [
        ("double* x; int n;", ["x", "n"], "a member of its parameter 2 is a pointer to float64, and was given 'x'"),
        ("float* x; short n;", ["x", "n"], "a member of its parameter 2 cannot take 'n'"),
        ("float* x; int n;", ["x"], "not those of its struct: missing"),
        ("float* x;", ["x", "n"], "no member left for 'n'|not those of its struct"),
    ],
)
def test_members_that_do_not_fit_are_refused(kernel, declared, members, complaint):
    source = f"typedef struct {{ {declared} }} S; void k(float* y, S s) {{}}"
    with pytest.raises(kd.Error, match=complaint):
        bench(twice_problem([kernel(source, args=["y", kd.Struct(*members)])]))


@pytest.mark.parametrize("flags", ["", "-std=c++98 -pedantic-errors"])
def test_a_projects_warnings_and_standard_are_not_held_against_the_call(kernel, flags):
    head = "int k(float* x, float* y, int n)"
    source = f"{head}; {head} {{ {TWICE} return 0; }}"
    is_cpp = kernel(source).language == "cpp"
    own = f"-Wold-style-cast {flags}" if is_cpp else "-Wmissing-prototypes"
    if is_cpp or not flags:
        assert bench(returning(kernel(source, options=f"-Werror -Wall -Wpadded {own}"), np.int32, 0)).status == "ok"


def test_overloads_enums_default_arguments_and_complex_results_keep_the_check_of_types():
    source = f"""enum class Mode {{ PLAIN }};
        template <class T> struct complex {{ T a, b; T real() const {{ return a; }} T imag() const {{ return b; }} }};
        void k(const double*, double*, int, Mode) {{}}
        complex<float> k(const float* x, float* y, int n, Mode, float im = 2) {{ {TWICE} return {{1, im}}; }}"""

    def given(*more):
        kernel = kd.Kernel(source=source, language="cpp", entry="k", args=["x", "y", "n", *more])
        return bench(returning(kernel, np.complex64, 1 + 2j))

    assert given(np.int32(0)).status == "ok"
    with pytest.raises(kd.Error, match=r"'double' to 'float'"):
        given(np.int32(0), np.float64(2))


def test_the_return_value_is_the_last_steps_unless_one_names_it():
    source = f"int k(float* x, float* y, int n) {{ {TWICE} return 1; }} int two(void) {{ return 2; }}"
    for named, expected in (([], 2), (["status"], 1)):
        steps = [kd.Step("k", args=["x", *named, "y", "n"]), kd.Step("two", args=[])]
        problem = returning(kd.Kernel(source=source, language="c", entry="k", launch=steps), np.int32, expected)
        assert bench(problem).status == "ok"


def test_a_launch_gives_what_the_function_returned():
    cpu = kd.device("cpu")
    program = cpu.compile("float k(float* x, int n) { return x[n]; }", "k")
    assert cpu.launch(program, [cpu.buffer(np.float32([1, 2.5])), np.int32(1), kd.Return("float32")]).returned == 2.5
