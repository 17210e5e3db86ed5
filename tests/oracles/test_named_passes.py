"""`check_pass` blames one of several passes, and a finding shows its author where to look."""

import json

import onnx
import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.oracles.verdicts import judge

NEGATION = "(float[2] x) => (float[2] y) {y = Neg(x)}"


def becomes(op):
    def rewrite(model):
        model.graph.node[0].op_type = op

    return rewrite


def idle(model):
    return model


def choke(model):
    if model.graph.node[0].op_type != "Neg":
        raise KeyError("no negation")


def outcome_of(passes):
    return judge(lambda case: aifuzz.check_pass(case, passes), case_of(NEGATION, x=[1, 2]), RunContext())


@pytest.mark.parametrize(
    ("passes", "verdict", "blamed"),
    [
        ({"a": idle, "b": becomes("Abs"), "c": idle}, Verdict.MISMATCH, "b"),
        ({"a": becomes("Abs"), "b": becomes("Relu")}, Verdict.MISMATCH, "a"),
        (
            {"a": becomes("Abs"), "mend": becomes("Neg"), "c": becomes("Nonsense"), "d": idle},
            Verdict.CRASH,
            "c",
        ),
        ({"a": becomes("Abs"), "b": choke}, Verdict.MISMATCH, "a"),
        ({"a": idle, "b": lambda model: 1 / 0}, Verdict.CRASH, "b"),
        ({"a": lambda model: "text", "b": idle}, Verdict.CRASH, "a"),
        ([idle, lambda model: becomes("Abs")(model)], Verdict.MISMATCH, "pass 2"),
        ((becomes("Abs"), idle), Verdict.MISMATCH, "rewrite"),
    ],
)
def test_the_pass_from_which_on_all_results_are_wrong_is_blamed(passes, verdict, blamed):
    outcome = outcome_of(passes)
    assert (outcome.verdict, outcome.failure.blame) == (verdict, (blamed,))


def test_what_a_later_pass_puts_right_is_nobodys_fault():
    outcome = outcome_of({"break": becomes("Nonsense"), "idle": idle, "mend": becomes("Neg")})
    assert outcome.verdict is Verdict.PASS
    assert outcome.observations.own_passes["mend"]


@pytest.mark.parametrize(
    ("passes", "message"),
    [({}, "no pass"), ([], "no pass"), ({1: idle}, "must be a string"), ({"a": "idle"}, "needs a function")],
)
def test_bad_lists_of_passes_are_usage_errors(passes, message):
    with pytest.raises(UsageError, match=message):
        aifuzz.check_pass(case_of(NEGATION, x=[1, 2]), passes)


TOOL = """
__version__ = "3.1"
IDEMPOTENT = {}


def tidy(model):
    model.doc_string = "tidy"


def drop_repeats(model):
    made = {{node.output[0]: node for node in model.graph.node}}
    for node in model.graph.node:
        if node.op_type not in ("Relu", "Abs", "Neg", "Not"):
            continue
        inner = made.get(node.input[0])
        if inner is None or inner.op_type != node.op_type:
            continue
        if node.op_type not in IDEMPOTENT:
            continue
        node.input[0] = inner.input[0]
"""
TEST = """
    import tool

    @aifuzz.stage("high", format="onnx", examples=80)
    def test_it(case):
        aifuzz.check_pass(case, {"tidy": tool.tidy, "repeats": lambda model: tool.drop_repeats(model)})
"""


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_finding_has_the_output_the_lines_the_version_and_a_script_without_pytest(project, command):
    project.pytester.makepyfile(tool=TOOL.format('("Relu", "Abs", "Neg", "Not")'))
    project.write(TEST)
    result = project.run()
    (listed,) = project.findings
    assert listed["blame"] == ["repeats"]
    assert listed["covers"], "Neg and Not should each have failed, and be listed as one"
    result.stdout.fnmatch_lines(["1 finding in 80 cases", "*what the pass has changed:", "*suspect lines:"])
    assert "if node.op_type not in IDEMPOTENT:" in [each["text"] for each in listed["suspects"][:2]]

    folder = project.path / listed["path"]
    assert json.loads((folder / "finding.json").read_text())["versions"]["tool"] == "3.1"
    before, after = (onnx.load(folder / name).graph for name in ("model.onnx", "result_model.onnx"))
    assert before.node[1].input != after.node[1].input == before.node[0].input
    assert "## Suspect lines" in (folder / "issue.md").read_text()

    assert command("known", "add", listed["id"], cwd=project.path).status == 0
    assert project.run().ret == 0

    (project.path / "test_it.py").unlink()
    assert project.pytester.runpython(folder / "repro.py").ret == 1
    project.pytester.makepyfile(tool=TOOL.format('("Relu", "Abs")'))
    assert project.pytester.runpython(folder / "repro.py").ret == 0
    (project.path / "tool.py").unlink()
    assert project.pytester.runpython(folder / "repro.py").ret == 125


@pytest.mark.slow
def test_two_rewrites_of_one_pass_stay_two_findings(project):
    project.write("""
        def rename(node, op):
            node.op_type = op
            del node.attribute[:]

        def simplify(model):
            for node in model.graph.node:
                if node.op_type == "Floor":
                    rename(node, "Round")
                elif node.op_type == "Xor":
                    rename(node, "Or")

        @aifuzz.stage("high", format="onnx", examples=40)
        def test_it(case):
            aifuzz.check_pass(case, simplify)
    """)
    project.run()
    assert sorted(finding["ops"] for finding in project.findings) == [["Floor"], ["Xor"]]


def test_a_pass_that_kills_its_process_is_blamed(project):
    project.write("""
        import ctypes, onnx

        def crash(model):
            if any(node.op_type == "Abs" for node in model.graph.node):
                ctypes.string_at(0)

        @aifuzz.stage("high", format="onnx", ops=["Abs", "Neg"], examples=5)
        def test_it(case):
            aifuzz.check_pass(case, [onnx.shape_inference.infer_shapes, crash])
    """)
    project.run("-x")
    assert [finding["blame"] for finding in project.findings] == [["crash"]]


@pytest.mark.needs("tvm")
def test_a_relax_parameter_may_have_a_name_that_python_reserves():
    import numpy as np
    from tvm import relax

    blocks, x = relax.BlockBuilder(), relax.Var("input", relax.TensorType([2], "float32"))
    with blocks.function("main", [x]):
        blocks.emit_func_output(blocks.emit(relax.op.negative(x)))
    case = aifuzz.Case(blocks.get(), {"input": np.ones(2, "float32")}, format="relax")
    assert case.expected[0].tolist() == [-1, -1]


@pytest.mark.slow
@pytest.mark.parametrize("op", ["Softsign", "SequenceInsert"])
def test_an_operator_that_always_fails_in_stage_load_gets_its_suspect_line(project, op):
    project.pytester.makepyfile(
        tool=f"""
        def convert(model):
            for node in model.graph.node:
                if node.op_type == {op!r}:
                    raise KeyError("no converter")
        """
    )
    project.write(f"""
        import tool

        @aifuzz.stage("load", format="onnx", ops=[{op!r}], examples=2)
        def test_it(case):
            aifuzz.check_pass(case, tool.convert)
    """)
    project.run()
    assert project.report["complete"]
    assert project.findings[0]["suspects"][0]["text"] == f"if node.op_type == {op!r}:"
