"""Relax programs against the real TVM."""

import json
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from models import case_of
from relax_cases import sample

import aifuzz
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.errors import InvalidProgram
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.programs.relax import printer
from pytest_aifuzz.programs.tvmscript.screen import screened
from pytest_aifuzz.stages.high.relax.typed import faults

pytestmark = pytest.mark.needs("tvm")


def test_well_typed_programs_get_their_types_and_read_back():
    refused = []
    for case in sample(None, 200):
        try:
            aifuzz.relax.check_types(case)
        except AssertionError:
            refused.append(case)
            continue
        if case.expected:
            aifuzz.check_outputs(case, aifuzz.relax.interpret(case.program, case.inputs))
    # TVM 0.27 infers a wrong length for a range that counts down.
    assert all("arange" in format_of(case).ops(case) for case in refused)
    assert len(refused) <= 2


#: TVM 0.27 checks neither the condition of an `if` nor a function's declared result.
NOT_CHECKED = {"condition", "result type"}


@pytest.mark.parametrize("kind", faults.FAULTS)
def test_each_ill_typed_kind(kind):
    cases = [case for case in sample("ill-typed", 200) if definition(case).fault == kind][:3]
    accepted = []
    for case in cases:
        try:
            aifuzz.relax.check_rejected(case)
        except AssertionError as error:
            accepted.append(str(error))
    assert cases
    assert set(accepted) == ({f"an ill-typed program is accepted ({kind})"} if kind in NOT_CHECKED else set())


def test_the_interpreter_runs_imported_and_legalised_modules():
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    text = """(float[1,2,4,4] x, float[3,2,2,2] w) => (int64[3,3,3] y, float[1,3,3,3] s)
        {c = Conv(x, w) s = Softmax(c) y = ArgMax<keepdims=0>(s)}"""
    rng = np.random.default_rng(0)
    case = case_of(
        text,
        x=rng.normal(size=(1, 2, 4, 4)),
        w=rng.normal(size=(3, 2, 2, 2)),
    )
    module = from_onnx(case.program)
    for each in (module, relax.transform.LegalizeOps()(module)):
        aifuzz.check_outputs(case, aifuzz.relax.interpret(each, case.inputs))


def test_stock_passes_keep_the_meaning():
    from tvm import relax

    judged = 0
    for case in sample("static", 100)[:30]:
        for make in (
            relax.transform.CanonicalizeBindings,
            relax.transform.DeadCodeElimination,
            relax.transform.ToNonDataflow,
        ):
            with suppress(aifuzz.Unsupported):
                aifuzz.check_pass(case, make())
                judged += 1
    assert judged > 80


PLANTED = {
    "check_types": ("static", "relax.op.abs = lambda x: relax.op.astype(x, 'float64')", "wrong type"),
    "check_rejected": (
        "ill-typed",
        "tvm.script.from_source = lambda text: None",
        "an ill-typed program is accepted",
    ),
    "check_round_trip": (
        "static",
        "parse = tvm.script.from_source; tvm.script.from_source = lambda text: parse(text.replace('R.abs(', 'R.negative('))",
        "the printed program parses as another",
    ),
    "check_normalize": ("static", "relax.transform.Normalize = lambda: spoil", "wrong values"),
    "check_execution": ("static", "relax.transform.LambdaLift = lambda: spoil", "wrong values"),
    "check_operator": ("operator", "relax.transform.LambdaLift = lambda: spoil", "wrong values"),
    "check_parser": ("misprinted", "tvm.script.from_source = lambda text: {}['x']", "KeyError"),
}
WITH_FAULT = """
import tvm
from tvm import relax

@relax.expr_functor.mutator
class Spoil(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        return relax.op.negative(call.args[0]) if getattr(call.op, "name", "") == "relax.abs" else call

normalize = relax.transform.Normalize()

def spoil(module):
    module = normalize(module).clone()
    module["main"] = Spoil(module).visit_expr(module["main"])
    return module

{fault}
PLAIN = dict.fromkeys(["private function", "local function", "closure", "recursion", "call_tir"], 0)
policy = aifuzz.relax.Policy(constructs=PLAIN) if {policy!r} == "static" else {policy!r}
strategy = aifuzz.strategies.relax_programs(policy=policy, ops=["abs"], dtypes=["float32"])

@aifuzz.stage("high", format="relax", strategy=strategy, examples=3)
def test_oracle(case, compiler):
    aifuzz.relax.{oracle}(case, compiler)
"""


@pytest.mark.parametrize("oracle", PLANTED)
def test_each_oracle_catches_a_planted_fault(project, oracle):
    policy, fault, message = PLANTED[oracle]
    project.write(WITH_FAULT.format(policy=policy, fault=fault, oracle=oracle))
    project.run("-x")
    (finding,) = project.findings
    assert message in finding["title"]
    assert (finding["compiler"], finding["flaky"]) == ("tvm", False)
    assert finding["nodes"] <= 2


SCRIPT = """
from tvm.script import ir as I
from tvm.script import relax as R

@I.ir_module
class Module:
    @R.function
    def main(input: R.Tensor(("n", 2), "{dtype}")):
        with R.dataflow():
            y = R.{call}
            z = R.add(y, y)
            R.output(z)
        return z
"""


def test_a_real_bug_is_checked_shrunk_and_reproduced(command, tmp_path):
    good, bad = (
        SCRIPT.format(dtype="float32", call="abs(input)"),
        SCRIPT.format(dtype="uint8", call="argmax(input, axis=1)"),
    )
    (tmp_path / "good.PY").write_bytes(good.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "bad.py").write_text(bad)
    np.savez(tmp_path / "zeros.npz", input_1=np.zeros((3, 2), "uint8"))
    assert command("check", "good.PY", "--compiler=tvm").status == 0
    assert command("shrink", "bad.py", "--compiler=tvm", "--inputs=zeros.npz").status == 1
    (folder,) = (tmp_path / ".aifuzz/findings").iterdir()
    assert json.loads((folder / "finding.json").read_text())["ops"] == ["argmax"]
    assert "R.argmax(" in (folder / "program.py").read_text()
    blocked = (
        "import sys, runpy; sys.modules.update(aifuzz=None, pytest_aifuzz=None); runpy.run_path(sys.argv[1])"
    )
    run = subprocess.run([sys.executable, "-c", blocked, folder / "repro.py"], capture_output=True, text=True)
    assert (run.returncode, "got      int64" in run.stdout) == (1, True), run.stderr


LOCAL_FUNCTION = """
n = TypeVar("n")
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((n + 1,), "float32"), size: R.Shape([n])):
        @R.function
        def same(y: R.Tensor((n + 1,), "float32")) -> R.Tensor((n + 1,), "float32"):
            return y
        a = same(x)
        b = R.{call}
        return b
"""


@pytest.mark.parametrize("call", ["multiply(a, a)", "tile(a, repeats=[2])"])
def test_lost_extents_are_one_failure_whichever_operator_reads_them(command, tmp_path, call):
    (tmp_path / "local.py").write_text(LOCAL_FUNCTION.format(call=call))
    np.savez(tmp_path / "inputs.npz", x=np.ones(3, "float32"), size=np.array([2]))
    result = command("check", "local.py", "--compiler=tvm", "--inputs=inputs.npz")
    assert result.status == 1
    assert "tvm LambdaLift on" in result.out
    assert "LambdaLift leaves an ill-formed module: Var n is not defined" in result.out


def test_samples_are_tvmscript_that_means_the_same(command, tmp_path):
    import tvm

    assert command("sample", "--format=relax", "-n25", "--out=cases").status == 0
    compared = 0
    for folder in (tmp_path / "cases").iterdir():
        format, inputs = format_of(sample(None, 1)[0]), dict(np.load(folder / "inputs.npz"))
        case = format.bind(format.read(folder / "program.json"), inputs, "a sample")
        module = tvm.script.from_source(screened((folder / "program.py").read_text()))
        if case.expected:
            aifuzz.check_outputs(case, aifuzz.relax.interpret(module, inputs))
            compared += 1
    assert compared > 20


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 3), (2, 0, 3), (0, 0)])
def test_an_empty_constant_is_printed_with_its_shape(shape):
    import tvm

    text = printer._constant(np.zeros(shape, "int16"))
    module = tvm.script.from_source(screened(f"@R.function\ndef main():\n    y = {text}\n    return y"))
    assert ([*map(int, module.ret_ty.shape)], str(module.ret_ty.dtype)) == ([*shape], "int16")


def test_a_cast_that_must_fail_does_so_cleanly_in_both_modes(monkeypatch):
    import tvm

    small = [
        case
        for case in sample("fallible", 200)
        if not case.expected and set(format_of(case).ops(case)).isdisjoint({"call", "if"})
    ]
    # The fusing pipeline of TVM 0.27 drops the check of some casts.
    case = next(
        case
        for case in small
        if len(ops := format_of(case).ops(case)) < 8 and not any("like" in op for op in ops)
    )
    aifuzz.relax.check_execution(case)
    monkeypatch.setattr(tvm.relax.VirtualMachine, "__getitem__", lambda self, name: lambda *arguments: ())
    with pytest.raises(AssertionError, match="a cast that must fail is passed"):
        aifuzz.relax.check_execution(case)


def test_a_named_pass_is_blamed(project):
    project.write("""
        from tvm import relax
        import tvm

        def Spoil():
            @relax.expr_functor.mutator
            class Negate(relax.PyExprMutator):
                def visit_call_(self, call):
                    call = self.visit_expr_post_order(call)
                    return relax.op.negative(call.args[0]) if getattr(call.op, "name", "") == "relax.abs" else call

            return relax.transform.function_pass(lambda f, module, _: Negate(module).visit_expr(f), opt_level=0, name="Spoil")

        relax.transform.EliminateCommonSubexpr = Spoil

        @aifuzz.stage("high", format="relax", ops=["abs"], dtypes=["float32"], examples=12)
        def test_fuzz(case, compiler):
            aifuzz.relax.check_execution(case, compiler)
    """)
    project.run("--aifuzz-option=tvm.passes=ToNonDataflow,EliminateCommonSubexpr")
    assert [f["blame"] for f in project.findings if f["verdict"] == "mismatch"] == [
        ["EliminateCommonSubexpr"]
    ]


def test_a_solver_whose_call_tvm_refuses_is_no_finding(project):
    project.write("""
        @aifuzz.relax.solver("ewise_fma", reference=lambda a, b, c: a * b + c)
        def broadcasting(goal, rng):
            return aifuzz.relax.Solution(goal, goal, goal.like(())) if goal.ndim and goal.dtype == "float32" else None

        @aifuzz.stage("high", format="relax", ops=["ewise_fma"], split="op", examples=3)
        def test_fuzz(case, compiler):
            compiler.check(case)
    """)
    project.run().stdout.fnmatch_lines(
        ["*the solver broadcasting for ewise_fma is wrong: TVM refuses its call*"]
    )
    assert project.findings == []


def test_the_operators_without_a_solver_are_listed(command, tmp_path):
    before = command("solvers").out.splitlines()
    assert {"size", "ewise_fma  (has a reference)"} <= set(before)
    assert "add" not in before
    (tmp_path / "mine.py").write_text(
        "import aifuzz\naifuzz.relax.solver('size', reference=len)(lambda goal, rng: None)"
    )
    assert set(before[1:]) - set(command("solvers", "--load=mine.py").out.splitlines()) == {"size"}


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "open('written', 'w')",
        "f = eval",
        "x = R.call_packed('runtime.SaveParams')",
        "x = T.call_extern('int32', 'getpid')",
        "x = R.abs.__globals__",
        "x = tvm.os",
        "x = (lambda: 1)()",
        "x = [y for y in ()]",
        "x: R.Tensor((\"open('written', 'w')\",), 'float32') = 1",
        "x = R.Tensor(('n',)).shape",
        "x = R.Tensor().mro",
        "x: R.Tensor(('open' + \"('written', 'w')\",)) = 1",
        "a = 'open'; b = a * 2",
        "a = 'open'; a += a",
        "x = I.meta_var('open')",
        "x: R.Tensor(('[y for z.w in [exec]]',)) = 1",
        "T.attr(0, 'pragma_import_c', 'int x;')",
        "metadata = tvm.ir.load_json('{}')",
        "cls = R",
        "def f(eval=eval): pass",
        "x = f'{1}'",
        "x = 9 ** 9 ** 9",
        "x = " + "(" * 150 + "1" + ",)" * 150,
    ],
    ids=lambda line: line[:30],
)
def test_foreign_text_is_screened(line):
    with pytest.raises(InvalidProgram, match=r"allow-list|limit"):
        screened(line + SCRIPT.format(dtype="float32", call="abs(input)"))


def test_check_refuses_what_is_not_on_the_allow_list(command, tmp_path):
    (tmp_path / "bad.py").write_text(SCRIPT.format(dtype="float32", call="abs(open('written', 'w'))"))
    program = json.loads(format_of(case := sample(None, 1)[0]).encode(definition(case)))
    program["functions"]["main"]["body"]["bindings"][0]["name"] = "open('written', 'w'); v"
    (tmp_path / "bad.json").write_text(json.dumps(program))
    for name, message in (
        ("bad.py", "line 10: open is not on the allow-list"),
        ("bad.json", "neither a name nor a plain value"),
    ):
        run = command("check", name, "--compiler=tvm")
        assert (run.status, message in run.err) == (2, True), run.err
    assert not (tmp_path / "written").exists()
