"""`check` and `shrink` on TVMScript as people write it, and on the objects of their own files."""

import json
import random
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import aifuzz
from pytest_aifuzz.cli import program
from pytest_aifuzz.compilers.tvm import baseline
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.backend import Setup
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.oracles.compiler import Compiler
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.programs.tir import cases, interpreter, lanes, trees
from pytest_aifuzz.programs.tir.memory import UndefinedBehaviour
from pytest_aifuzz.programs.tir.program import from_text
from pytest_aifuzz.programs.tvmscript.extents import at_several_sizes
from pytest_aifuzz.stages.draw import Stream

pytestmark = pytest.mark.needs("tvm")

HEAD = "import tvm\nfrom tvm.script import ir as I, relax as R, tirx as T\n\n"
PRODUCT = """
@tvm.script.ir_module
class Tutorial:
    @T.prim_func(s_tir=True)
    def product(A: T.Buffer((128, 128), "float32"), B: T.Buffer((128, 128), "float32"), c: T.handle):
        T.func_attr({"global_symbol": "product", "tirx.noalias": True})
        C = T.match_buffer(c, [128, 128])
        for i, j, k in T.grid(T.ceildiv(255, 2), 128, 128):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0.0
                C[vi, vj] += A[vi, vk] * B[vk, vj]
"""
MIXED = """
@tvm.script.ir_module
class Before:
    @T.prim_func(private=True, s_tir=True)
    def halves(x: T.handle, y: T.handle):
        n = T.int64()
        X = T.match_buffer(x, (n,))
        Y = T.match_buffer(y, (T.ceildiv(n, 2),))
        for i in range(T.ceildiv(n, 2)):
            with T.sblock("Y"):
                v = T.axis.spatial(T.ceildiv(n, 2), i)
                Y[v] = X[2 * v]

    @R.function
    def forward(input: R.Tuple(R.Tensor(("n",), "float32"), R.Tensor(("n",), "float32"))):
        R.func_attr({"tir_var_upper_bound": {"n": 17}})
        n = T.int64()
        cls = Before
        both = R.add(input[0], input[1])
        return R.call_tir(cls.halves, (both,), R.Tensor((T.ceildiv(n, 2),), "float32"))
"""
TWO_BLOCKS = """
@T.prim_func(s_tir=True)
def twice(a: T.handle, z: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n,), "float32")
    Z = T.match_buffer(z, (n,), "float32")
    P = T.sblock_alloc_buffer((n,), "float32")
    for i in range(n):
        with T.sblock("P"):
            v = T.axis.spatial(n, i)
            P[v] = A[v] + T.float32(1)
    for i in range(n):
        with T.sblock("Z"):
            v = T.axis.spatial(n, i)
            Z[v] = P[v] * A[v]
"""
SCHEDULE = """
print("scheduling")
sch = tvm.s_tir.Schedule(twice)
outer, inner = sch.split(sch.get_loops("P")[0], [None, 40])
sch.reorder(inner, outer)
harmless = sch.copy()
sch.reverse_compute_at(sch.get_sblock("Z"), inner)
"""
RELAX = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor({shape}, "float32")):
{body}
"""


def relax(body, shape="(2, 6)"):
    return RELAX.format(shape=shape, body=textwrap.indent(textwrap.dedent(body).strip(), " " * 8))


@pytest.fixture
def check(command, tmp_path):
    def check(text, *options, name=""):
        (tmp_path / "mine.py").write_text(HEAD + text)
        run = command("check", f"mine.py:{name}" if name else "mine.py", "--compiler=tvm", "--json", *options)
        return json.loads(run.out) if run.status != 2 else {"verdict": "usage", "title": run.err}

    return check


def test_a_product_of_128_cubed_is_judged_by_the_interpreter(check):
    result = check(PRODUCT)
    assert (result["verdict"], result["elements"], result["notes"]) == ("pass", 128 * 128, [])


def test_a_module_of_both_kinds_is_judged_at_sizes_within_its_bounds(check):
    result = check(MIXED)
    assert (result["verdict"], result["notes"]) == ("pass", [])
    assert result["sizes"] == [{"n": 3}, {"n": 17}, {"n": 16}]
    assert check(MIXED, "--dim=n=5")["sizes"] == [{"n": 5}]


@pytest.mark.parametrize(
    "text", [PRODUCT.replace("128", "4").replace("255", "7"), MIXED], ids=["tir", "relax"]
)
def test_a_script_as_windows_saves_it_reads_the_same(tmp_path, text):
    (path := tmp_path / "mine.py").write_text(HEAD + text)
    clean = program.read(path)
    path.write_bytes((HEAD + text).lstrip().replace("    ", "\t").replace("\n", "\r\n").encode("utf-16"))
    assert program.read(path) == clean


def test_sizes_go_beyond_a_window(check):
    body = "return R.nn.max_pool1d(x, pool_size=[9])"
    result = check(relax(body, '(1, 1, "w")'))
    assert result["verdict"] == "pass"
    assert min(sizes["w"] for sizes in result["sizes"]) > 9


def test_sizes_lie_beyond_each_factor_and_both_do_and_do_not_divide():
    found = [sizes["n"] for _, sizes in at_several_sizes(dict, ["n"], [12, 50], {})]
    assert any(n > 100 and n % 12 and n % 50 for n in found)
    assert any(n % 300 == 0 for n in found)
    only = at_several_sizes(lambda s: s if s["n"] == s["m"] == 50 else None, ["m", "n"], [12, 50], {})
    assert [sizes for _, sizes in only] == [{"m": 50, "n": 50}]


ROUNDS = """
@T.prim_func
def main(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
    for i in range(8):
        B[i] = T.hypot(A[i], B[i])
"""
NO_REFERENCE = relax(
    "return R.image.resize2d(R.reshape(x, (1, 1, 2, 6)), (4, 9), roi=(0.25, 0.25, 0.75, 0.75), "
    "coordinate_transformation_mode='tf_crop_and_resize')"
)


@pytest.mark.parametrize("old", [False, True], ids=["here", "0.25"])
@pytest.mark.parametrize("text", [ROUNDS, NO_REFERENCE], ids=["tir", "relax"])
def test_what_the_interpreter_lacks_is_judged_against_the_least_optimised_run(check, request, text, old):
    result = check(text, *([f"--python={request.getfixturevalue('old_python')}"] if old else []))
    assert result["verdict"] == "pass"
    assert result["elements"] > 0
    assert "least optimised run" in result["notes"][0]


def test_that_run_tells_wrong_values_from_rounding():
    inputs = {"x": np.linspace(1, 2, 50, dtype="float32")}

    def plain(given):
        return [np.cumsum(given["x"])]

    counts = baseline.compared(plain, lambda x: [plain(x)[0] * np.float32(1 + 2e-7)], inputs, 2**-23)
    assert counts[0].tolist() == [50, 0]
    with pytest.raises(AssertionError, match="wrong values"):
        baseline.compared(plain, lambda x: [plain(x)[0] * np.float32(1.001)], inputs, 2**-23)


def test_a_wrong_pass_is_found_against_that_run(tmp_path, monkeypatch):
    import tvm

    @tvm.relax.expr_functor.mutator
    class Negate(tvm.relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return tvm.relax.op.negative(call) if call.op.name == "relax.reshape" else call

    spoil = tvm.relax.transform.function_pass(
        lambda f, m, _: Negate(m).visit_expr(f), opt_level=0, name="Spoil"
    )
    monkeypatch.setattr(tvm.relax.transform, "EliminateCommonSubexpr", lambda: spoil)
    (tmp_path / "mine.py").write_text(HEAD + NO_REFERENCE)
    (drawn,) = load_format("relax").draw(program.read(tmp_path / "mine.py").program, "", {})
    backend = registry.loaded("tvm", Setup(options={"passes": "EliminateCommonSubexpr"}))
    failure = judge(Compiler(backend).check, drawn.case, RunContext()).failure
    assert (failure.verdict, failure.site.pipeline.name) == ("mismatch", "named")
    assert "differ from the unoptimised run" in failure.detail


def test_a_program_that_dies_even_unoptimised_is_no_finding(check):
    result = check(ROUNDS.replace("B[i] = T.hypot", "B[i * 100000000] = T.hypot"))
    assert result["verdict"] == "undefined"
    assert "even its unoptimised run fails" in result["title"]


def test_a_drawn_shape_with_a_negative_extent_is_no_finding(check):
    text = relax("return R.reshape(x, R.tensor_to_shape(s))").replace(
        "(x:", '(s: R.Tensor((2,), "int64"), x:'
    )
    assert check(text)["verdict"] in ("pass", "undefined")


def test_a_kernel_that_is_a_stub_is_no_finding(check):
    assert check(MIXED.replace("Y[v] = X[2 * v]", "T.evaluate(0)"))["verdict"] == "undefined"


@pytest.mark.parametrize(
    "text",
    [
        relax("return R.abs(x)", "None"),
        ROUNDS.replace("):\n    for i in range(8)", ", n: T.int32):\n    for i in T.serial(0, 8, step=n)"),
    ],
    ids=["no shape", "step"],
)
def test_what_tvm_says_that_it_cannot_build_is_unsupported(check, text):
    assert check(text)["verdict"] == "unsupported"


def test_a_function_with_threads_is_built_for_a_gpu_and_says_so(check):
    result = check(ROUNDS.replace("range(8)", "T.thread_binding(8, 'threadIdx.x')"))
    assert result["verdict"] not in ("crash", "mismatch")
    assert "only its source for cuda was generated" in result["notes"]


ALIAS = relax("""
    with R.dataflow():
        kept = R.add(x, R.const(1, "float32"))
        same = R.match_cast(kept, R.Tensor((2, 6), "float32"))
        other = R.add(x, R.const(7, "float32"))
        y = R.multiply(same, other)
        R.output(y)
    return y
""")


def test_a_bug_of_tvm_025_shows_in_its_interpreter_and_not_here(check, old_python):
    assert check(ALIAS, f"--python={old_python}")["verdict"] == "mismatch"
    assert check(ALIAS)["verdict"] == "pass"


def test_generated_relax_programs_run_on_tvm_025(project, old_python):
    project.write("""
        policy = aifuzz.relax.Policy(shapes="symbolic", size=(2, 4), constructs={"if": 0, "recursion": 0, "call_tir": 9})
        programs = aifuzz.strategies.relax_programs(policy=policy, ops=["add", "abs"], dtypes=["float32"])

        @aifuzz.stage("high", format="relax", strategy=programs, examples=4)
        def test_fuzz(case, compiler):
            compiler.check(case)
    """)
    project.run(f"--aifuzz-python=tvm={old_python}").stdout.fnmatch_lines(["verdicts: 4 pass"])


def test_the_failure_of_a_build_is_not_hidden_by_another_check(check):
    result = check(
        relax("""
            shape = R.tensor_to_shape(R.multiply(R.const([3, 2], "int64"), R.const([1, 2], "int64")))
            y = R.reshape(x, shape)
            return R.multiply(y, y)
        """)
    )
    assert (result["verdict"], result["pipeline"]) == ("crash", "bytecode")
    assert "cannot emit this Relax operator" in result["detail"]


def test_the_comments_of_a_relax_script_are_obeyed_or_refused(check):
    plain = relax("return R.abs(x)")
    assert "no Relax pass" in check(f"# passes: FoldConstants\n{plain}")["title"]
    assert "takes no comment '# step:'" in check(f"# step: sch.unroll(x)\n{plain}")["title"]
    assert check(f"# passes: FoldConstant, FuseOps\n{plain}")["verdict"] == "pass"


def test_a_schedule_is_judged_beyond_its_split_factor(tmp_path):
    """In this process, since TVM allocates 8 GB for it, which a child would fill."""
    (tmp_path / "mine.py").write_text(HEAD + TWO_BLOCKS + SCHEDULE)
    named, compiler = program.read(tmp_path / "mine.py:sch"), Compiler(registry.loaded("tvm"))
    drawn = load_format("tir").draw(named.program, named.origin, {})
    verdicts = {sizes["n"]: judge(compiler.check, case, RunContext()).verdict for case, sizes, *_ in drawn}
    assert (verdicts[3], verdicts[83]) == ("pass", "mismatch")


def test_a_step_of_a_schedule_is_blamed_shrunk_and_reproduced(check, command, tmp_path):
    text = TWO_BLOCKS.replace("n = T.int32()", "").replace("(n", "(83") + SCHEDULE
    result = check(text, name="sch")
    assert (result["verdict"], result["blame"]) == ("mismatch", ["reverse_compute_at"])
    assert check(text, name="harmless")["verdict"] == "pass"
    assert command("shrink", "mine.py:sch", "--compiler=tvm", "--budget=3s").status == 1
    (folder,) = (tmp_path / ".aifuzz/findings").iterdir()
    assert subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode == 1
    assert command("replay", str(folder)).status == 1


def test_a_schedule_that_steps_cannot_say_is_judged_whole(check):
    lossy = 'sch = tvm.s_tir.Schedule(twice)\nsch.unsafe_set_dtype(sch.get_sblock("P"), 0, "uint8")\n'
    assert check(TWO_BLOCKS + lossy, name="sch")["verdict"] == "mismatch"


def test_inputs_come_from_the_file_unless_others_are_asked_for(check):
    text = f"{TWO_BLOCKS}\ndef example_inputs():\n    import numpy\n    return (numpy.ones(7, 'float32'),)\n"
    assert check(text, name="twice")["elements"] == 7
    assert check(text, "--dim=n=5", name="twice")["elements"] == 5


def test_a_function_of_a_module_can_be_named(check):
    assert check(MIXED, "--dim=n=9", name="Before.halves")["elements"] == 5


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("x = 1 / 0", "x", "fails at line 4 of mine.py: ZeroDivisionError"),
        ("import os; os.abort()", "x", "it crashed"),
        (TWO_BLOCKS, "thrice", "unknown name 'thrice'; valid choices: twice"),
        ("x = 1", "x", "it is of the type int, and must be an IRModule"),
        (f"{TWO_BLOCKS}\nexample_inputs = lambda: (1, 2, 3)", "twice", "gives 3 values"),
    ],
    ids=["error", "crash", "name", "kind", "inputs"],
)
def test_a_fault_of_the_file_is_a_usage_error(check, text, name, message):
    result = check(text, name=name)
    assert result["verdict"] == "usage"
    assert message in result["title"]


def test_without_a_name_the_file_is_never_executed(check, tmp_path):
    assert "FILE.py:NAME" in check(f"{TWO_BLOCKS}\nopen('written', 'w')")["title"]
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("format", ["tir", "relax"])
def test_a_stored_script_is_screened(command, tmp_path, format):
    verbatim = {"text": "open('written', 'w')"}
    main = {
        "type": "Function",
        "parameters": {},
        "body": {"bindings": [], "result": {"type": "Tuple", "fields": []}},
    }
    own = {"functions": {"main": main}} if format == "relax" else {"source": ""}
    verbatim |= {"kernel": {"parameters": [], "body": []}} if format == "tir" else {}
    (tmp_path / "program.json").write_text(json.dumps({"format": format, "verbatim": verbatim, **own}))
    run = command("check", "program.json", "--compiler=tvm")
    assert (run.status, "allow-list" in run.err) == (2, True), run.err


def test_lanes_compute_what_single_steps_do():
    stream, compared = Stream(aifuzz.strategies.tir_programs(), 0, "lanes"), 0
    for case in filter(None, map(stream.case, range(80))):
        kernel = definition(case).kernel
        if "while" in definition(case).source or any(
            s.__class__.__name__ == "Jump" for s in trees.walk(kernel.body)
        ):
            continue
        for backwards in (False, True):
            one = interpreter.checked_run(kernel, case.inputs, backwards=backwards)
            many = lanes.run(kernel, case.inputs, trees.symbols_of(kernel, case.inputs), backwards, 0, None)
            for name, (values, mask) in one.items():
                assert (many[name].mask == mask).all()
                assert np.allclose(many[name].values.astype(float), values.astype(float), 1e-12, 0), case
        compared += 1
    assert compared > 50


LARGE = """
@T.prim_func
def main(A: T.Buffer((200, 200), "int32"), B: T.Buffer((200, 200), "int32")):
    for i in {loop}(200):
        for j in range(200):
            B[i, j] = {value}
"""


def test_lanes_find_that_a_scan_must_run_in_order():
    text = LARGE.format(loop="range", value="A[i, j] + T.if_then_else(i > 0, B[i - 1, j], 0)")
    case = cases.with_inputs(from_text(text), random.Random(0), "")
    assert (case.expected[0] == np.cumsum(case.inputs["A"], 0)).all()


@pytest.mark.parametrize(
    ("loop", "value", "fault"),
    [
        ("T.parallel", "T.if_then_else(i > 0, B[i - 1, j], 0)", "a race"),
        ("range", "A[i, j + 1]", "out of bounds"),
        ("range", "B[i, j]", "uninitialised"),
        ("range", "(A[i, j] + 9) * 2000000000", "overflow"),
    ],
)
def test_lanes_find_what_has_no_meaning(loop, value, fault):
    with pytest.raises(UndefinedBehaviour, match=fault):
        cases.with_inputs(from_text(LARGE.format(loop=loop, value=value)), random.Random(0), "")
