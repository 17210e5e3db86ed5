"""Each real compiler through the suite, and a faulty one that a third party might register."""

import json
import subprocess
import sys

import onnx
import pytest
from folders import TESTS
from models import case_of

CASES = TESTS / "cases"
PLUGIN = """
import ctypes
import numpy as np
import aifuzz
from onnx.reference import ReferenceEvaluator

class Toy(aifuzz.Backend):
    name = "toy"
    module = "onnx"
    requirement = "toy"

    def pipelines(self, case):
        return [aifuzz.Pipeline("plain"), aifuzz.Pipeline("fast")]

    def passes(self, pipeline):
        return ["Tidy", "DropNeg", "Tune"] if pipeline.name == "fast" else []

    def is_unsupported(self, phase, message):
        return phase == "import" and "no kernel" in message

    def run(self, case, pipeline, trace):
        model = type(case.program).FromString(case.program.SerializeToString())
        ops = [node.op_type for node in model.graph.node]
        if "Sin" in ops:
            raise ValueError("no kernel for Sin")
        trace.phase("compile")
        if "Cos" in ops:
            ctypes.string_at(0)
        if pipeline.name == "fast" and "DropNeg" not in pipeline.disabled and "Neg" in ops:
            trace.fired(["DropNeg"])
            model.graph.node[ops.index("Neg")].op_type = "Identity"
        trace.phase("run")
        if "Floor" in ops:
            if "Ceil" in ops[ops.index("Floor") :]:
                raise TypeError("Ceil got an integer")
            return [y.astype(int) for y in ReferenceEvaluator(model).run(None, case.inputs)]
        return ReferenceEvaluator(model).run(None, case.inputs)
"""


@pytest.fixture
def toy(project, monkeypatch):
    (project.path / "toy_compiler.py").write_text(PLUGIN)
    record = project.path / "toy-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[aifuzz.compilers]\ntoy = toy_compiler:Toy\n")
    monkeypatch.setenv("PYTHONPATH", str(project.path))


@pytest.mark.slow
@pytest.mark.usefixtures("toy")
def test_a_third_party_compiler_is_fuzzed_trimmed_and_blamed(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", compilers=["toy"], ops=["Neg", "Abs", "Sin", "Cos", "Add"], dtypes=["float32"])
    def test_toy(case, compiler):
        compiler.check(case)
    """)
    project.run()
    assert sorted(
        (f["verdict"], f["phase"], f["blame"], f["operator"], f["ops"]) for f in project.findings
    ) == [
        ("crash", "compile", [], "Cos", ["Cos"]),
        ("mismatch", "run", ["DropNeg"], "", ["Neg"]),
    ]
    assert project.report["trimmed_cases"] > 0
    assert set(project.report["passes_fired"]["toy"]) == {"DropNeg"}


@pytest.mark.slow
@pytest.mark.usefixtures("toy")
def test_check_names_the_first_operator_that_fails_and_takes_tolerances(command, tmp_path):
    onnx.save(
        case_of("(float[2] x) => (float[2] y) {a = Abs(x) b = Cos(a) y = Exp(b)}").program,
        tmp_path / "a.onnx",
    )
    result = json.loads(command("check", "a.onnx", "--compiler", "toy", "--json").out)
    assert (result["verdict"], result["phase"], result["operator"]) == ("crash", "compile", "Cos")
    onnx.save(case_of("(float[2] x) => (float[2] y) {y = Neg(x)}").program, tmp_path / "b.onnx")
    assert [command("check", "b.onnx", "--compiler=toy", *more).status for more in ([], ["--rtol=2.1"])] == [
        1,
        0,
    ]
    onnx.save(case_of("(float[2] x) => (float[2] y) {a = Abs(x) y = Sin(a)}").program, tmp_path / "c.onnx")
    assert command("check", "c.onnx", "--compiler=toy").status == 125


@pytest.mark.needs("onnxruntime", "openvino")
def test_compilers_that_agree_against_the_reference_give_a_disputed_finding(project, command):
    project.pytester.makeconftest("""
    from dataclasses import replace
    from pytest_aifuzz.programs.onnx.operators import DECLARED
    DECLARED["Abs"] = replace(DECLARED["Abs"], compute=lambda opset, x: abs(x) + 1)
    """)
    project.write("""
    @aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], ops=["Abs"], dtypes=["float32"], examples=1)
    def test_it(case, compiler):
        compiler.check(case)
    """)
    result = project.run()
    result.stdout.fnmatch_lines(["disputed, since*", "*onnxruntime on Abs: wrong values*as in openvino*"])
    assert (result.ret, project.report["verdicts"], len(project.folders)) == (0, {"disputed": 1}, 1)
    assert "openvino" in project.findings[0]["disputed"]
    merged = command("merge", ".aifuzz", "--out", "joined", cwd=project.path)
    assert (merged.status, "1 disputed finding" in merged.out) == (0, True)


@pytest.mark.needs("onnxruntime", "openvino")
def test_where_the_standard_decides_no_other_compiler_is_asked(project):
    project.pytester.makeconftest("""
    from pytest_aifuzz.compilers.driven import DrivenBackend
    run = DrivenBackend.run
    DrivenBackend.run = lambda self, *arguments: [y + 1 for y in run(self, *arguments)]
    """)
    project.write("""
    @aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], ops=["Abs"], dtypes=["float32"], examples=1)
    def test_it(case, compiler):
        compiler.check(case)
    """)
    assert project.run().ret == 1
    assert [finding["disputed"] for finding in project.findings] == [[]]


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(name, marks=pytest.mark.needs(module))
        for name, module in (("tvm", "tvm"), ("openvino", "openvino"), ("tensorrt", "tensorrt_rtx"))
    ],
)
def test_ordinary_graphs_pass(project, compiler):
    project.write(f"""
    @aifuzz.stage("high", format="onnx", compilers=["{compiler}"], ops=["Relu", "Tanh", "Abs"], dtypes=["float32"], examples=4)
    def test_it(case, compiler):
        compiler.check(case)
    """)
    project.run("--aifuzz-timeout=60").assert_outcomes(passed=1)
    assert project.report["verdicts"] == {"pass": 4}
    assert compiler != "tvm" or "FuseOps" in project.report["passes_fired"]["tvm"]


@pytest.mark.parametrize(
    ("compiler", "model", "title", "printed"),
    [
        pytest.param(*row, marks=pytest.mark.needs(module), id=f"{row[0]}-{row[2]}")
        for module, *row in [
            ("tvm", "tvm", CASES / "tvm_matmul_empty_inner.onnxtxt", "the output is never written", "got  "),
            ("openvino", "openvino", CASES / "ov_maxpool_indices.onnxtxt", "wrong values", "got  "),
            (
                "tensorrt_rtx",
                "tensorrt",
                "(float[1] x) => (uint8[1] y) <float s = {1}> {y = QuantizeLinear(x, s)}",
                "wrong dtype",
                "got      int8",
            ),
            (
                "tensorrt_rtx",
                "tensorrt",
                "(float[1,1,1] x) => (float[1,1,1] y) <float[1,1,1] w = {1}, float[1] b = {1}> {c = Conv(x, w) y = Add(b, c)}",
                "Myelin",
                "nbdims_bias",
            ),
        ]
    ],
)
def test_real_bugs_get_reproducers_that_fail(command, tmp_path, compiler, model, title, printed):
    if isinstance(model, str):
        onnx.save(case_of(model, 18).program, model := tmp_path / "model.onnx")
    run = command("shrink", model, "--compiler", compiler)
    assert run.status == 1
    assert title in run.out
    (script,) = tmp_path.glob(".aifuzz/findings/*/repro.py")
    again = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert again.returncode == 1
    assert printed in again.stdout + again.stderr


@pytest.mark.needs("openvino")
def test_a_vendors_limit_is_counted_as_that_and_fails_no_run(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", compilers=["openvino"], ops=["Sin", "Tanh", "Exp", "Mul"], dtypes=["float64"], examples=20)
    def test_it(case, compiler):
        compiler.check(case)
    """)
    assert project.run().ret == 0
    assert project.report["verdicts"]["documented limit"] > 10


@pytest.mark.usefixtures("toy")
def test_an_error_that_follows_from_a_wrong_dtype_is_that_bug(command, tmp_path):
    onnx.save(case_of("(float[2] x) => (float[2] y) {a = Floor(x) y = Ceil(a)}").program, tmp_path / "a.onnx")
    assert "toy on Floor: wrong dtype" in command("shrink", "a.onnx", "--compiler", "toy").out
    assert len(list(tmp_path.glob(".aifuzz/findings/*"))) == 1


@pytest.mark.needs("openvino")
def test_errors_and_wrong_shapes_from_empty_constants_are_one_finding(command, tmp_path):
    for text in (
        "() => (float[0] y) <float[0] c = {}> {y = Round(c)}",
        "(float[0,1] x) => (float[1,1] y) <float[0,1] c = {}> {y = Gemm<transA = 1>(x, c)}",
    ):
        model = case_of(text).program
        model.graph.initializer[0].raw_data = b""
        onnx.save(model, tmp_path / "a.onnx")
        assert "empty constants are mishandled" in command("shrink", "a.onnx", "--compiler", "openvino").out
    (script,) = tmp_path.glob(".aifuzz/findings/*/repro.py")
    assert subprocess.run([sys.executable, script]).returncode == 1
