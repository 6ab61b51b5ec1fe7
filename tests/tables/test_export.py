"""Each exported form is compiled or imported, and must answer as the table does."""

import json
import random
import runpy
import shutil
import subprocess
from dataclasses import replace

import pytest

import kerndyno as kd
from kerndyno.tables.domain import Domain
from kerndyno.tables.table import Table
from kerndyno.tables.terms import specialise

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
CHECKS = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
COMPILERS = {
    "c": ["gcc", "-x", "c", "-std=c99", *WARNINGS, *CHECKS],
    "c++": ["g++", "-x", "c++", "-std=c++11", *WARNINGS, *CHECKS],
    "rust": ["rustc", "--edition", "2021", "-D", "warnings"],
}
C_TYPES = {int: "int64_t", str: "const char*", bool: "bool", float: "double"}
TYPED_FORMS = list(COMPILERS)
FORMS = ["json", "python", *TYPED_FORMS]


def run_program(form, table, folder, body):
    """Compile `body` as the main function beside the exported table, and give the lines that it prints."""
    if not shutil.which(COMPILERS[form][0]):
        pytest.skip(f"{COMPILERS[form][0]} is not installed")
    table.save(folder / ("table.rs" if form == "rust" else "table.h"))
    source = folder / ("main.rs" if form == "rust" else "main.c")
    top = '#include <stdio.h>\n#include "table.h"\n#include "table.h"\nint main(void)'
    source.write_text(f"{'mod table; fn main()' if form == 'rust' else top} {{\n{body}\n}}\n")
    built = subprocess.run([*COMPILERS[form], source, "-o", folder / "main"], capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")
    return subprocess.run([folder / "main"], capture_output=True, check=True, encoding="utf-8").stdout.splitlines()


def ask(lookup, error, case, fields):
    try:
        choice = lookup(**case)
    except error:
        return None
    return [choice.kernel, *({**choice.config, **choice.derived}.get(field, 0) for field in fields)]


def answers(form, table, folder, cases, fields):
    """For each case, None or the kernel and the numeric `fields`, as one form of a table of `scan` gives them."""
    if form == "json":
        table.save(folder / "table.json")
        return [ask(Table.load(folder / "table.json").lookup, kd.Error, case, fields) for case in cases]
    if form == "python":
        table.save(folder / "table.py")
        lookup = runpy.run_path(str(folder / "table.py"))["lookup"]
        return [ask(lookup, ValueError, case, fields) for case in cases]
    rows = [", ".join(json.dumps(value) for value in case.values()) for case in cases]
    if form == "rust":
        show = "".join(f'print!(" {{}}", c.{field} as f64);' for field in fields)
        arguments = ", ".join(f"a.{index}" for index in range(len(cases[0])))
        body = f"""for a in [{", ".join(f"({row},)" for row in rows)}] {{ match table::scan::lookup({arguments}) {{
            Ok(c) => {{ print!("{{}}", c.kernel); {show} println!(); }}, Err(_) => println!("none") }} }}"""
    else:
        show = "".join(f'printf(" %.17g", (double)c.{field});' for field in fields)
        members = "".join(f"{C_TYPES[type(value)]} {name}_; " for name, value in cases[0].items())
        body = f"""static const struct {{ {members}}} all[] = {{{", ".join(f"{{{row}}}" for row in rows)}}};
            for (int i = 0; i < {len(rows)}; i++) {{
                scan_choice c = scan_lookup({", ".join(f"all[i].{name}_" for name in cases[0])});
                if (c.error) {{ puts("none"); continue; }}
                printf("%s", c.kernel); {show} puts("");
            }}"""
    lines = [line.split() for line in run_program(form, table, folder, body)]
    return [None if words == ["none"] else [words[0], *map(float, words[1:])] for words in lines]


def assert_agrees(form, table, folder, cases, fields):
    expected = [ask(table.lookup, kd.Error, case, fields) for case in cases]
    for case, got, wanted in zip(cases, answers(form, table, folder, cases, fields), expected, strict=True):
        assert (got and [got[0], *map(float, got[1:])]) == (wanted and [wanted[0], *map(float, wanted[1:])]), case
    return expected


@pytest.mark.parametrize("form", FORMS)
def test_forms_agree_at_and_around_every_boundary(form, build, scan_section, tmp_path):
    other = replace(scan_section, device="cuda:1", device_model="Model Y", groups=scan_section.groups[1:])
    sizes = [bound + offset for bound in (1, 1000, 48 * 1024, 2**31, 5 * 2**30, 2**63 - 5) for offset in range(-4, 5)]
    cases = [
        {"n": n, "dtype": dtype, "device": device}
        for n in sizes
        for dtype in ("float32", "float16", "int8")
        for device in ("cuda", "Model Y", "cpu")
    ]
    expected = assert_agrees(
        form, build.table(scan_section, other), tmp_path, cases, ["BLOCK", "ITEMS", "TILES", "GRID"]
    )
    assert {answer and answer[0] for answer in expected} == {None, "small.cu", "wide.cu"}


@pytest.mark.parametrize("form", FORMS)
def test_forms_agree_on_products_ratios_and_tiles(form, build, tmp_path):
    a, b, c, d = (build.leaf((name, {})) for name in "abcd")
    tiled = build.split("cdiv(M, 128) * cdiv(N, 64)", (133,), (build.split("M // max(N, 1)", (5,), (a, b)), c))
    tree = build.split("M * N * K", (2**40,), (tiled, d))
    table = build.table(build.section({name: build.rules() for name in "abcd"}, [({}, tree)], sizes=("M", "N", "K")))
    sizes = [0, 1, 4, 5, 64, 65, 128 * 132, 128 * 132 + 1, 2**40, 2**63 - 1]
    cases = [{"M": M, "N": N, "K": K} for M in sizes for N in sizes for K in (0, 1, 2**62)]
    assert {answer[0] for answer in assert_agrees(form, table, tmp_path, cases, [])} == set("abcd")
    assert [table.lookup(M=128 * 132 + more, N=64, K=1).kernel for more in (0, 1)] == ["b", "c"]
    assert (table.to_dict()["format"], "| | M // max(N, 1) >= 5" in table.summary()) == (2, True)


@pytest.mark.parametrize("form", FORMS)
def test_devices_of_a_cluster_answer_to_each_of_their_names(form, build, tmp_path):
    models = {"cpu@node7": "A", "cpu@tcp://10.0.0.1:80": "B", "cuda:0@node7": "C", "cuda:0@gpu-2.x": "D"}
    sections = [
        build.section({model: build.rules()}, [({}, build.leaf((model, {})))], device=device, model=model)
        for device, model in models.items()
    ]
    expected = models | {model: model for model in "ABCD"} | {"cpu": "A", "cuda": "C", "cuda:0": "C"}
    expected |= dict.fromkeys(["cpu@tcp", "cuda:1", "cpu@node8"])
    found = answers(form, build.table(*sections), tmp_path, [{"n": 1, "device": name} for name in expected], [])
    assert [answer and answer[0] for answer in found] == list(expected.values())


@pytest.mark.parametrize("form", FORMS)
def test_forms_agree_on_a_random_tree(form, build, tmp_path):
    rng = random.Random(1)

    def grow(depth):
        if depth == 0:
            return build.leaf(*[("gemm", {"TILE": tile}) for tile in rng.sample([1, 2, 3, 4], 2)])
        bounds = tuple(sorted(rng.sample([8, 100, 4096], rng.randint(1, 2))))
        return build.split(rng.choice("MN"), bounds, tuple(grow(depth - 1) for _ in range(len(bounds) + 1)))

    kernels = {"gemm": build.rules({"TILE": [1, 2, 3, 4]}, ["M % TILE == 0 or N % TILE == 0"])}
    table = build.table(build.section(kernels, [({}, grow(3))], sizes=("M", "N")))
    sizes = [bound + offset for bound in (8, 100, 4096) for offset in (-1, 0, 1)]
    expected = assert_agrees(form, table, tmp_path, [{"M": m, "N": n} for m in sizes for n in sizes], ["TILE"])
    assert len({str(answer) for answer in expected}) >= 3


@pytest.mark.parametrize("form", FORMS)
def test_every_form_refuses_the_same_sizes_and_states_them(form, build, tmp_path):
    steps = {"M": 1, "N": 4}
    section = build.section({"k": build.rules()}, [({"kind": k}, build.leaf(("k", {}))) for k in range(3)], sizes="MN")
    domains = [Domain(steps, (2, 8), ((9, 2**33), (16, 16))), Domain(steps, (4, 4), ((16, 16),), ((0, 1),))]
    served = [*domains, Domain.unlimited(steps)]
    groups = [replace(g, checked=own, served=own) for g, own in zip(section.groups, served, strict=True)]
    table = build.table(replace(section, sizes=steps, groups=tuple(groups)))
    sizes = [(M, N) for M in (1, 2, 8, 9, 10, 16, 17) for N in (4, 8, 9, 16, 20, 2**33, 2**33 + 4)]
    cases = [{"M": M, "N": N, "kind": kind} for kind in range(3) for M, N in sizes]
    found = assert_agrees(form, table, tmp_path, cases, [])
    assert [sum(map(bool, found[start : start + 49])) for start in (0, 49, 98)] == [16, 2, 42]
    assert form == "json" or "checked for 4 <= M <= 16" in next(tmp_path.glob("table.*")).read_text()


PYTHON_MEANINGS = [
    *("(n - 10) // 3", "(n - 10) % 3", "n % -3", "n // -3", "cdiv(n - 10, 4)", "cdiv(n, -4)", "n / 4", "n / 4 > 1"),
    *("2 < n <= 7", "1 < P < n != 5", "n % 4 or 4", "n and 9", "(n > 3) * 5", "not n % 2", "n & 3 == 3", "~n", "-n"),
    *("n in (1, 2, P)", "n not in ()", "(n - 10) >> 1", "(n - 10) << 3", "1 << n % 40", "2 ** (n % 40)", "abs(5 - n)"),
    *("n * 4096", "60 // n", "n > 0 and 60 % n", "n < 5 or P // 0", "min(n, 2.5)", "max((n, 3, P))", "n == n"),
    *("3000000000 if n > 2 else 1", "(3000000000 if n > 2 else 1) > 5", "n if name == 'x' else name + 1"),
    *("NONE is None or n < NONE", "(-2) ** (n % 5)", "clamp(n, 8, 2)", "n > 1 or P", "(P if P else n) + 3000000000"),
]


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(["n", "n", "n", "P", "0", "1", "2", "7", "(-3)", "True"])
    forms = [f"({{}} {op} {{}})" for op in ("+", "-", "*", "//", "%", "<", ">=", "and", "or", "^")]
    forms += ["cdiv({}, {})", "min({}, {})", "clamp({}, {}, {})", "({} if {} else {})", "(not {})", "({} / {} < {})"]
    return rng.choice(forms).format(*(random_expression(rng, rng.randrange(depth)) for _ in range(3)))


@pytest.mark.parametrize("form", FORMS[1:])
def test_expressions_keep_pythons_meaning(form, build, tmp_path):
    rng = random.Random(2)
    texts = [*PYTHON_MEANINGS, *(random_expression(rng, 3) for _ in range(60))]
    config = {"P": 3, "name": "x", "NONE": None}
    params = {name: [value] for name, value in config.items()}
    kernels = {f"value{i}": build.rules(params, derived={"V": text}) for i, text in enumerate(texts)}
    kernels |= {f"rule{i}": build.rules(params, where=[text]) for i, text in enumerate(PYTHON_MEANINGS)}
    groups = [({"which": index}, build.leaf((name, config))) for index, name in enumerate(kernels)]
    cases = [{"n": n, "which": index} for index in range(len(kernels)) for n in (0, 1, 3, 5, 7, 12, 2**20 + 1)]
    cases += [{"n": 2**40 + 3, "which": index} for index in range(len(PYTHON_MEANINGS))]
    expected = assert_agrees(form, build.table(build.section(kernels, groups)), tmp_path, cases, ["V"])
    assert 0.6 < sum(answer is not None for answer in expected) / len(cases) < 1


@pytest.mark.parametrize("form", TYPED_FORMS)
def test_a_rule_that_overflows_allows_nothing(form, build, tmp_path):
    kernels = {"fast": build.rules(where=["n * n * n < 1000"]), "safe": build.rules()}
    table = build.table(build.section(kernels, [({}, build.leaf(("fast", {}), ("safe", {})))]))
    expected = assert_agrees(form, table, tmp_path, [{"n": n} for n in (9, 10, 2**21, 2**22, 2**32, 2**63 - 1)], [])
    assert [answer[0] for answer in expected] == ["fast", *["safe"] * 5]


AWKWARD = "a\"b\\ */ /* ??/ 'c' {0} %s é\u202e😀 \\"


@pytest.fixture
def awkward_table(build):
    config = {"class": 1, "class_": 2, "fn": 3, "NULL": 4, "_": 5, "kernel": AWKWARD, "TILE": (8, 16), "self": None}
    params = {name: [value] for name, value in config.items()} | {"self": [None, 1]}
    rules = build.rules(params, ["int > 0 # */ \\"], {"ok": "int * fn", "Some": "'big' if int > 9 else 'small'"})
    groups = [({"lambda": f"{AWKWARD}\n"}, build.leaf((f"{AWKWARD}\nx", config)))]
    section = build.section({f"{AWKWARD}\nx": rules}, groups, sizes=("int",), problem="2 */\nd", model=f"{AWKWARD}\n")
    plain = build.section({"k": build.rules()}, [({}, build.leaf(("k", {})))], sizes=(), problem="match")
    return build.table(section, plain, command=f"coding: nope\r\n{AWKWARD}", notes=(f"two\nlines {AWKWARD}",))


@pytest.mark.parametrize("form", TYPED_FORMS)
def test_names_and_values_stay_data_in_compiled_forms(form, awkward_table, tmp_path):
    data = f"{AWKWARD}\n".encode()
    if form == "rust":
        body = f"""let key = String::from_utf8(vec!{list(data)}).unwrap();
            let c = table::v2_d::lookup(10, &key).unwrap();
            println!("{{}}\\n{{}}\\n{{}} {{}} {{}} {{}} {{}} {{}}", c.kernel, c.kernel_,
                c.class, c.class_, c.TILE[1], c.ok, c.self_, c.Some_);
            println!("{{}}", table::match_::lookup().unwrap().kernel);"""
    else:
        key = "".join(f"\\{byte:03o}" for byte in data)
        body = f"""v2_d_choice c = v2_d_lookup(10, "{key}");
            printf("%s\\n%s\\n%d %d %d %d %s %s\\n", c.kernel, c.kernel_, (int)c.class__, (int)c.class_, (int)c.TILE[1],
                (int)c.ok_, c.self, c.Some);
            puts(match_lookup().kernel_id == match_kernel_k ? "k" : "?");"""
    assert run_program(form, awkward_table, tmp_path, body) == [AWKWARD, "x", AWKWARD, "1 2 16 30 None big", "k"]


def test_names_and_values_stay_data_in_python(awkward_table, tmp_path):
    awkward_table.save(tmp_path / "table.py")
    lookup = runpy.run_path(str(tmp_path / "table.py"))["lookup"]
    case = {"problem": "2 */\nd", "int": 10, "lambda": f"{AWKWARD}\n"}
    expected = awkward_table.lookup(**case)
    assert tuple(lookup(**case)) == (expected.kernel, expected.config, {"ok": 30, "Some": "big"})
    assert lookup(problem="match").kernel == "k"


@pytest.mark.parametrize("suffix", [".py", ".h", ".rs"])
def test_generated_code_says_where_it_came_from_and_what_it_knows(suffix, build, scan_section, tmp_path):
    path = tmp_path / f"table{suffix}"
    build.table(scan_section, command="kerndyno table scan --out t.json").save(path)
    text = path.read_text()
    for part in ("Model X", "abc123", "kerndyno table scan --out t.json", "n < 48 * 1024", "one of: float32, float16"):
        assert part in text
    assert str(tmp_path) not in text


@pytest.mark.parametrize("text", ["n ** 0.5", "n / 3 // 2", "(n, 1)", "n is 3", "n < 2**64", "2 ** (n - 1)", "n * 'a'"])
def test_what_c_cannot_compute_is_refused(build, text):
    with pytest.raises(kd.Error, match="cannot be exported"):
        specialise(build.rules(derived={"V": text}), {}, ["n"])
