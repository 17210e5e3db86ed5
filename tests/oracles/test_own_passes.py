"""What `check_pass` tells somebody who is trying it for the first time."""

import onnx
import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.errors import UsageError, choose
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.oracles.verdicts import judge

RELAX_PASS = """
import tvm
from tvm import relax

@relax.expr_functor.mutator
class Rewriter(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        if getattr(call.op, "name", "") == "relax.multiply" and isinstance(call.args[1], tvm.ir.GenericConst):
            x, c = call.args[0], call.args[1].value.numpy()
            {rewrite}
        return call

@relax.transform.function_pass(opt_level=0, name="Simplify")
def simplify(function, module, context):
    return Rewriter(module).visit_expr(function)

@aifuzz.stage("high", format="relax", ops=["multiply"])
def test_it(case):
    aifuzz.check_pass(case, simplify)
"""


def test_the_summary_says_how_often_a_pass_did_anything(project):
    project.write("""
        def idle(model):
            return model

        def pad(model):
            model.graph.name += "'"
            if len(model.graph.node) % 2:
                model.graph.node.add(op_type="Identity", input=[model.graph.output[0].name], output=["idle"])

        @aifuzz.stage("high", format="onnx", examples=10)
        def test_it(case):
            with open("odd", "a") as log:
                print(len(case.program.graph.node) % 2, file=log)
            aifuzz.check_pass(case, idle)
            aifuzz.check_pass(case, pad)
    """)
    result, odd = project.run(), project.lines("odd").count("1")
    assert 0 < odd < 10
    assert project.report["own_passes"] == {
        "idle": {"cases": 10, "changed": 0},
        "pad": {"cases": 10, "changed": odd},
    }
    result.stdout.fnmatch_lines(
        ["idle changed 0 of 10 programs, so it is hardly tested*", f"pad changed {odd} of 10 programs"]
    )


@pytest.mark.needs("tvm")
def test_a_rule_for_ones_that_forgets_broadcasting_is_caught(project):
    project.write(RELAX_PASS.format(rewrite="return x if (c == 1).all() else call"))
    project.run("-x", "--aifuzz-examples=600")
    (finding,) = project.findings
    assert (finding["blame"], "multiply" in finding["ops"]) == (["Simplify"], True)
    assert 0 < project.report["own_passes"]["Simplify"]["changed"] < project.report["cases"]
    assert "apache-tvm 0." in (project.folders[0] / "issue.md").read_text()


@pytest.mark.needs("tvm")
def test_an_error_of_tvm_that_quotes_the_program_is_one_finding(project):
    project.write(RELAX_PASS.format(rewrite='return relax.op.multiply(x, relax.const(c, "int16"))'))
    project.run("--aifuzz-examples=40")
    (finding,) = project.findings
    assert finding["sightings"] > 3
    assert finding["title"].count("R.multiply(") == 0


@pytest.mark.needs("tvm")
def test_slips_in_the_call_are_usage_errors():
    from tvm import relax

    @relax.transform.function_pass(opt_level=0)
    class Mine:
        def transform_function(self, function, module, context):
            return function

    case = case_of("(float[2] x) => (float[2] y) {y = Neg(x)}", x=[1, 2])
    for transform, hint in [
        (Mine, r"check_pass\(case, Mine\(\)\)"),
        (relax.transform.FoldConstant, r"check_pass\(case, FoldConstant\(\)\)"),
        (Mine(), 'format="relax"'),
        (relax.transform.FoldConstant(), 'format="relax"'),
        ("FoldConstant", "needs a function or a pass"),
    ]:
        with pytest.raises(UsageError, match=hint):
            aifuzz.check_pass(case, transform)


def test_a_mistyped_name_among_many_gets_a_guess():
    with pytest.raises(UsageError, match=r"did you mean multiply\?"):
        choose("operator", "mutliply", ["multiply", *"abcdefghijklm"])


def vendor(op):
    def rewrite(model):
        model.graph.node[0].domain, model.graph.node[0].op_type = "com.microsoft", op
        model.opset_import.add(domain="com.microsoft", version=1)

    return rewrite


def from_text(text, opset=13):
    return lambda model: case_of(text, opset).program


PRODUCT = "(int32[n,2] a, int32[2,2] b) => (int32[n,2] y, int32[n,2] z) {y = MatMul(a, b) z = Neg(y)}"


@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    ("transform", "problem"),
    [
        (vendor("NoSuchOperator"), "the result cannot be run"),
        (vendor("FusedMatMul"), "the result cannot be run"),
        (from_text(PRODUCT, 99), "opset 99 does not exist"),
        (from_text(PRODUCT.replace("z", "w")), "gives the outputs ['y', 'w']"),
        (
            from_text(PRODUCT.replace("int32[n,2] y, int32[n,2] z", "int32[n,2] z, int32[n,2] y")),
            "gives the outputs ['z', 'y']",
        ),
        (
            from_text(PRODUCT.replace("int32[n,2] a, int32[2,2] b", "int32[2,2] b, int32[n,2] a")),
            "takes the inputs ['b', 'a']",
        ),
        (from_text(PRODUCT.replace("n,", "3,")), "a symbolic extent of the input 'a' has become 3"),
        (
            from_text(PRODUCT.replace("z = Neg(y)", "o = Sub(y, y) q = Div(o, o) z = Neg(y)")),
            "undefined behaviour",
        ),
    ],
)
def test_a_result_that_cannot_be_loaded_or_has_another_interface_fails(transform, problem):
    with pytest.raises(AssertionError) as raised:
        aifuzz.check_pass(case_of(PRODUCT, a=[[1, 2]] * 3, b=[[3, 4], [5, 6]]), transform)
    assert problem in str(raised.value)


def test_a_pass_may_drop_an_input_that_no_longer_matters_and_fix_an_extent_that_cannot_vary():
    case = case_of(
        "(float[1,k] x, float[2] s) => (float[1,1] y, int64[1] n) <float[2,1] w = {1, 2}> {y = MatMul(x, w) n = Shape(s)}",
        x=[[1, 2]],
        s=[0, 0],
    )
    folded = "(float[1,2] x) => (float[1,1] y, int64[1] n) <float[2,1] w = {1, 2}, int64[1] n = {2}> {y = MatMul(x, w)}"
    assert (
        judge(lambda c: aifuzz.check_pass(c, from_text(folded)), case, RunContext()).verdict is Verdict.PASS
    )


@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    ("op", "verdict"), [("QuickGelu", Verdict.MISMATCH), ("Gelu", Verdict.PASS), ("Gelo", Verdict.CRASH)]
)
def test_vendor_operators_are_judged_beside_a_node_that_the_runtime_lacks(op, verdict):
    case = case_of(
        "(float[2] x, bfloat16[2] h) => (float[2] y, bfloat16[2] z) {y = Gelu(x) z = Ceil(h)}",
        20,
        x=[1, -2],
        h=[1, 2],
    )
    assert judge(lambda c: aifuzz.check_pass(c, vendor(op)), case, RunContext()).verdict is verdict


def test_names_notes_and_the_order_of_nodes_are_no_change():
    def tidy(model):
        model.producer_name, model.graph.node[0].name, model.graph.node[1].doc_string = (
            "me",
            "first",
            "second",
        )
        model.graph.node[0].output[0] = model.graph.node[2].input[0] = "renamed"
        model.graph.node.insert(0, model.graph.node.pop(1))
        return onnx.shape_inference.infer_shapes(model)

    def commute(model):
        model.graph.node[2].input.reverse()

    case = case_of("(float[2] x) => (float[2] y) {a = Neg(x) b = Abs(x) y = Add(a, b)}", x=[1, 2])
    outcome = judge(lambda c: [aifuzz.check_pass(c, each) for each in (tidy, commute)], case, RunContext())
    assert (outcome.verdict, outcome.observations.own_passes) == (
        Verdict.PASS,
        {"tidy": False, "commute": True},
    )


def test_a_symbolic_extent_that_a_declared_output_pins_may_be_fixed():
    case = case_of("(float[n] x) => (float[3] y) {y = Abs(x)}", x=[1, 2, 3])
    fixed = case_of("(float[3] x) => (float[3] y) {y = Abs(x)}", x=[1, 2, 3]).program
    aifuzz.check_pass(case, lambda model: fixed)
    free = case_of("(float[n] x) => (float[n] y) {y = Abs(x)}", x=[1, 2, 3])
    with pytest.raises(AssertionError, match="has become 3"):
        aifuzz.check_pass(free, lambda model: fixed)
