"""Blame on OpenVINO through its switches, the errors of its runs, and its limit on integers."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.oracles.verdicts import judge

pytestmark = pytest.mark.needs("openvino")
LOW_PRECISION = "LowPrecisionTransformations"
QUANTISED = """(float[7,1,1] x) => (float[7,1,1] y) <float s = {{0.19}}, float top = {{1}}> {{
    q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = {}
}}"""
CLIP, POOL = QUANTISED.format('Clip(d, "", top)'), QUANTISED.format("GlobalAveragePool(d)")
PADDED = """(uint8[2] u, float[2,1] x) => (float[2] z, float[14] y)
<float s = {1}, uint8 one = {1}, int64[1] flat = {-1}, int64[2] pads = {0, 12}> {
    z = DequantizeLinear(u, s, one)
    q = QuantizeLinear(x, s) d = DequantizeLinear(q, s, one) r = Reshape(d, flat) y = Pad(r, pads)
}"""
#: Most bugs of the snippets depend on the processor. This one shows with AVX2 and with AVX-512.
ATTENTION = """(float[2,2] q, float[2,2,1] k, float[2,1] v) => (float[2,2,1] y) <float[2] c = {1, 2}> {
    p = MatMul(q, k) a = Add(c, p) s = Softmax(a) y = MatMul(s, v)
}"""
BRANCH = """(float[2] x, float[2] u) => (float[2] y) <bool c = {0}> {
    y = If(c) <then_branch = a () => (float[2] t) {t = Dropout(x)}, else_branch = b () => (float[2] e) {e = Identity(u)}>
}"""
#: Neither importer takes this.
EMPTY_CONSTANT = "(float[0,1] x) => (float[1,1] y) <float[0,1] c = {}> {y = Gemm<transA = 1>(x, c)}"
TEST = """
import onnx
from hypothesis import strategies as st

MODELS = [onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g ' + text) for text in {}]
X = np.arange(1, 8, dtype="f").reshape(7, 1, 1)

@aifuzz.stage("high", compilers=["openvino"], strategy=st.sampled_from([aifuzz.Case(m, dict(x=X)) for m in MODELS]), examples=4)
def test_it(case, compiler):
    compiler.check(case)
"""


def checked(command, tmp_path, text, *arguments):
    onnx.save(case_of(text).program, tmp_path / "a.onnx")
    return json.loads(command("check", "a.onnx", "--compiler=openvino", "--json", *arguments).out)


@pytest.mark.parametrize(
    ("text", "verdict", "blame"),
    [
        (ATTENTION, "mismatch", ["Snippets"]),
        (CLIP, "mismatch", [LOW_PRECISION]),
        (BRANCH, "crash", ["GraphIterator"]),
        (EMPTY_CONSTANT, "crash", []),
    ],
    ids=["snippets", "low precision", "importer", "both importers"],
)
def test_a_failure_is_blamed_on_the_switch_that_cures_it(command, tmp_path, text, verdict, blame):
    result = checked(command, tmp_path, text)
    assert (result["verdict"], result["blame"]) == (verdict, blame)


def test_an_old_release_is_blamed_through_the_switches_that_it_has(command, tmp_path, old_python):
    result = checked(command, tmp_path, PADDED, f"--python={old_python}")
    assert (result["verdict"], result["blame"]) == ("crash", [LOW_PRECISION])


def test_a_switch_that_the_release_refuses_is_neither_offered_nor_sent(project):
    project.write(f"""
    from pytest_aifuzz.compilers.openvino import driver
    from pytest_aifuzz.core import registry, context
    from pytest_aifuzz.core.format import load_format

    def test_it():
        driver._PROPERTIES["Snippets"] = dict(NO_SUCH_PROPERTY="NO")
        backend, case = registry.loaded("openvino"), load_format("onnx").trivial()
        (pipeline,) = backend.pipelines(case)
        assert backend.passes(pipeline) == ["GraphIterator", "{LOW_PRECISION}"]
        pipeline = aifuzz.Pipeline(pipeline.name, pipeline.options, ("GraphIterator", "Snippets"))
        assert np.array_equal(backend.run(case, pipeline, context.RunContext()), case.expected)
        assert "ONNX_ITERATOR" not in os.environ
    """)
    project.run().assert_outcomes(passed=1)


def test_two_bugs_of_one_group_stay_apart_and_stay_known_if_they_were_stored_without_blame(project, command):
    project.write(TEST.format([CLIP, POOL]))
    project.run()
    assert [finding["blame"] for finding in project.findings] == [[LOW_PRECISION]] * 2
    ids = {finding["id"] for finding in project.findings}

    # A run without the switches stores what earlier releases did.
    shutil.rmtree(project.path / ".aifuzz")
    conftest = project.pytester.makeconftest("""
    from pytest_aifuzz.compilers.openvino import OpenVino
    OpenVino.passes = lambda self, pipeline: []
    """)
    project.run()
    assert {(finding["id"], *finding["blame"]) for finding in project.findings} == {(id,) for id in ids}
    command("known", "add", "--all", cwd=project.path)
    conftest.unlink()
    shutil.rmtree(project.path / ".aifuzz")

    assert project.run().ret == 0
    assert {(finding["id"], finding["known"]) for finding in project.findings} == {(id, True) for id in ids}


UNEVEN_SPLIT = case_of(
    "(float[n,m] x) => (float[?,?] a, float[?,?] b, float[?,?] c) {a, b, c = Split<num_outputs = 3>(x)}",
    18,
    x=np.ones((7, 2)),
)
SLICE = "(float[3] x, int64[1] e) => (float[?] y) <int64[1] s = {{0}}> {{t = Slice(x, s, e) y = {}}}"
LARGEST = np.iinfo(np.int64).max


def run_on(command, tmp_path, name, case, *arguments):
    """Run a command of `aifuzz` on a case with its own inputs."""
    onnx.save(case.program, tmp_path / "a.onnx")
    np.savez(tmp_path / "a.npz", **case.inputs)
    return command(name, "a.onnx", "--inputs=a.npz", "--compiler=openvino", *arguments)


def test_an_error_of_a_run_is_a_crash_that_its_scripts_show(command, tmp_path):
    run_on(command, tmp_path, "shrink", UNEVEN_SPLIT)
    (record,) = tmp_path.rglob("finding.json")
    finding = json.loads(record.read_text())
    assert (finding["verdict"], finding["failure"]["place"]["phase"]) == ("crash", "run")
    assert "must be evenly divisible" in finding["failure"]["message"]
    (record.parent / "short.py").write_text(
        (record.parent / "issue.md").read_text().partition("```python")[2].partition("```")[0]
    )
    for script in ("repro.py", "short.py"):
        run = subprocess.run([sys.executable, script], cwd=record.parent, capture_output=True, text=True)
        assert run.returncode == 1
        assert "must be evenly divisible" in run.stdout + run.stderr


def test_a_limit_that_a_run_states_is_unsupported(command, tmp_path):
    text = "(float[n,m] x, int64[a,b] i) => (float[a,b] y) {y = GatherElements<axis = 1>(x, i)}"
    case = case_of(text, x=[[1, 2], [3, 4], [5, 6]], i=[[0], [1]])
    assert json.loads(run_on(command, tmp_path, "check", case, "--json").out)["verdict"] == "unsupported"


@pytest.mark.parametrize(
    ("last", "end", "verdict"),
    [
        ("Neg(t)", LARGEST, "documented limit"),
        ("Add(t, x)", LARGEST, "unsupported"),
        ("Neg(t)", 2**31 - 1, "pass"),
    ],
)
def test_a_bound_that_is_cut_down_to_32_bits_is_no_finding(command, tmp_path, last, end, verdict):
    case = case_of(SLICE.format(last), x=[1, 2, 3], e=[end])
    assert json.loads(run_on(command, tmp_path, "check", case, "--json").out)["verdict"] == verdict


def outcome_on_openvino(text, opset, **inputs):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {text}')
    return judge(aifuzz.Compiler(registry.loaded("openvino")).check, aifuzz.Case(model, inputs), RunContext())


@pytest.mark.parametrize("extent", ["n", "2"])
def test_strings_reach_the_plugin(extent):
    words = np.array(["a", "ünï"], object)
    equal = f"(string[{extent}] x, string[1] y) => (bool[{extent}] z) {{z = Equal(x, y)}}"
    assert outcome_on_openvino(equal, 19, x=words, y=words[:1]).verdict is Verdict.UNSUPPORTED


def test_a_mean_of_float64_may_be_rounded_to_float32():
    text = "(double[2,2,1] x) => (double[2,2,1] y) {y = MeanVarianceNormalization <axes = [0]> (x)}"
    x = np.array([[[4.67], [14.57]], [[11.19], [14.64]]])
    assert outcome_on_openvino(text, 29, x=x).verdict in (Verdict.PASS, Verdict.LIMIT)
