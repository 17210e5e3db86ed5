"""The built-in suite against the real ONNX Runtime."""

import subprocess
import sys

import numpy as np
import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.compilers.onnxruntime.contracts import CONTRACTS
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.backend import Setup
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Failure, FailureSite, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.results.findings.contents import FuzzTarget, record
from pytest_aifuzz.triage.investigation import Investigation
from pytest_aifuzz.triage.labels import label

pytestmark = pytest.mark.needs("onnxruntime")

WITHOUT_US = """
import runpy, sys
sys.modules.update(aifuzz=None, pytest_aifuzz=None, pytest=None, hypothesis=None)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def checked(case):
    return judge(aifuzz.Compiler(registry.load_backend("onnxruntime")).check, case, RunContext())


def further(case, **run_options):
    backend = registry.load_backend("onnxruntime")
    return {p.name: p for p in backend._further_pipelines_for(case, RunOptions(**run_options))}


@pytest.mark.slow
def test_the_suite_finds_shrinks_and_blames_real_bugs(project):
    passes = ["FuseReluClip", "DivMulFusion"]
    result = project.run(
        *(
            "--pyargs",
            "aifuzz.suite",
            "--aifuzz-stage=high",
            "--aifuzz-format=onnx",
            "--aifuzz-compiler=onnxruntime",
        ),
        "--aifuzz-examples=200",
        *(f"--aifuzz-pass={name}" for name in passes),
    )
    assert result.ret == 1
    assert set(passes) <= set(project.report["passes_fired"]["onnxruntime"])
    found = {(*f["blame"], f["verdict"]): f for f in project.findings}
    for key, symptom in (
        (("FuseReluClip", "crash"), "Unexpected data type"),
        (("DivMulFusion", "mismatch"), "expected"),
    ):
        assert found[key]["nodes"] == 2
        # The script stands alone, so it runs from a copy.
        script = project.path / "alone.py"
        script.write_text((project.path / found[key]["path"] / "repro.py").read_text())
        run = subprocess.run([sys.executable, "-c", WITHOUT_US, script], capture_output=True, text=True)
        assert run.returncode == 1
        assert symptom in run.stdout + run.stderr
        # Without optimisation the bug is gone, as it will be after a fix.
        script.write_text(script.read_text().replace("ORT_ENABLE_ALL", "ORT_DISABLE_ALL"))
        assert subprocess.run([sys.executable, script]).returncode == 0


def test_a_missing_kernel_is_unsupported():
    case = case_of("(double[1,1,1] x) => (double[1,1,1] y) {y = Conv(x, x)}", x=[[[1]]])
    assert checked(case).verdict is Verdict.UNSUPPORTED


def test_the_rest_of_a_graph_with_a_missing_kernel_is_judged():
    text = (
        "(double[1,1,1] x) => (double[1,1,1] y) <double c = {1}> {v = Conv(x, x) r = Relu(v) y = Clip(r, c)}"
    )
    assert checked(case_of(text, 14, x=[[[1]]])).verdict is Verdict.CRASH


def test_quantised_weights_keep_full_accuracy():
    text = "(float[2] x) => (float[1] y) <float s = {1}, int8[2,1] q = {1, 2}> {w = DequantizeLinear(q, s) y = MatMul(x, w)}"
    assert checked(case_of(text, 17, x=[1, 2])).verdict is Verdict.PASS


SPREAD = np.linspace(-4, 4, 16)
GRIDS = "float coarse = {0.5}, float fine = {0.01}, uint8 z = {128}"
INEXACT = {
    "GeluApproximation": """(float[16] x) => (float[16] y) <float r = {1.4142135}, float one = {1}, float h = {0.5}>
        {a = Div(x, r) e = Erf(a) s = Add(e, one) m = Mul(x, h) y = Mul(m, s)}""",
    "CastChainElimination": """(float[16] x) => (double[16] y)
        {n = Neg(x) i = Cast<to = 6>(n) d = Cast<to = 11>(i) y = Neg(d)}""",
    "QDQFinalCleanupTransformer": f"""(float[16] x) => (float[16] y) <{GRIDS}>
        {{q = QuantizeLinear(x, coarse, z) d = DequantizeLinear(q, coarse, z) y = Neg(d)}}""",
    "WeightBiasQuantization": f"""(float[16] x) => (uint8[8,1] y)
        <{GRIDS}, int64[2] rows = {{8, 2}}, float[2,1] w = {{100, -100.3}}, float unit = {{0.5}}>
        {{m = Reshape(x, rows) a = Abs(m) q = QuantizeLinear(a, coarse, z) d = DequantizeLinear(q, coarse, z)
        g = Gemm(d, w) y = QuantizeLinear(g, unit, z)}}""",
    "DoubleQDQPairsRemover": f"""(float[16] x) => (float[16] y) <{GRIDS}>
        {{q = QuantizeLinear(x, coarse, z) d = DequantizeLinear(q, coarse, z)
        r = QuantizeLinear(d, fine, z) e = DequantizeLinear(r, fine, z) y = Neg(e)}}""",
}


@pytest.mark.parametrize("name", INEXACT)
def test_a_pass_that_changes_values_on_purpose_is_run_and_raises_no_alarm(name):
    case, backend = case_of(INEXACT[name], 17, x=SPREAD), registry.load_backend("onnxruntime")
    outcome = checked(case)
    assert outcome.verdict is Verdict.PASS
    assert name in outcome.observations.fired["onnxruntime"]
    pipeline = further(case).get(CONTRACTS[name].promise, backend.pipelines(case)[-1])
    (actual,) = backend.run(case, pipeline, RunContext())
    assert not np.allclose(actual, case.expected[0], atol=1e-4, rtol=0)
    scope = {}
    exec(backend.script(pipeline), scope)
    np.testing.assert_array_equal(scope["run"](case.program.SerializeToString(), case.inputs), [actual])


@pytest.mark.parametrize(
    ("name", "pipeline", "spoil", "message"),
    [
        ("GeluApproximation", "approximate", lambda y: y * 1.02, "wrong values"),
        ("GeluApproximation", "optimised", lambda y: y + 2e-4, "wrong values"),
        ("CastChainElimination", "lossy", lambda y: y[1:], "wrong shape"),
        ("QDQFinalCleanupTransformer", "optimised", lambda y: y + 0.01, "wrong values"),
    ],
)
def test_a_contract_excuses_no_more_than_its_pass_may_do(name, pipeline, spoil, message, monkeypatch):
    backend = registry.load_backend("onnxruntime")
    run = backend.run
    monkeypatch.setattr(
        backend, "run", lambda c, p, t: [spoil(y) if p.name == pipeline else y for y in run(c, p, t)]
    )
    failure = judge(
        aifuzz.Compiler(backend).check, case_of(INEXACT[name], 17, x=SPREAD), RunContext()
    ).failure
    assert (failure.site.pipeline.name, failure.message) == (pipeline, message)


def test_an_output_that_is_no_tensor_is_a_finding_with_a_reproducer(monkeypatch, tmp_path):
    backend = registry.load_backend("onnxruntime")
    run = backend.run
    monkeypatch.setattr(backend, "run", lambda c, p, t: [None] if p.name == "optimised" else run(c, p, t))
    monkeypatch.setattr(backend, "script", lambda pipeline: "def run(model, inputs):\n    return [None]")
    case = case_of("(float[1] x) => (float[1] y) {y = Neg(x)}", x=[1])
    investigation = Investigation(
        case, judge(aifuzz.Compiler(backend).check, case, RunContext()), None, RunOptions(), 1
    )
    finding, files = record(investigation, FuzzTarget("high", Limits(), backend), finished=True)
    assert finding.title == "onnxruntime on Neg: an output is not a tensor"
    (tmp_path / "repro.py").write_bytes(files["repro.py"])
    script = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert (script.returncode, script.stderr) == (1, "")


def test_one_error_is_one_bug_whichever_pass_with_many_jobs_leads_to_it():
    backend, case = registry.load_backend("onnxruntime"), case_of(INEXACT["GeluApproximation"], x=SPREAD)
    failure = Failure(
        Verdict.CRASH, FailureSite("onnxruntime", phase="compile"), "bad axis", "Fail: bad axis"
    )

    def signature(*blame):
        return label(case, failure, blame, FuzzTarget("high", Limits(), backend))

    assert signature() == signature("ConstantFolding") == signature("TransposeOptimizer")
    assert signature() != signature("DivMulFusion")


def test_two_merged_pairs_may_saturate_a_little_elsewhere():
    text = """(float[1] x) => (float[1] y) <float s = {0.179}, int8 z = {56}, float t = {0.104}, int8 w = {-81}>
        {q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        r = QuantizeLinear(d, t, w) e = DequantizeLinear(r, t, w) y = Neg(e)}"""
    case = case_of(text, x=[-9])
    assert aifuzz.Compiler(registry.load_backend("onnxruntime")).run(case)[0] != case.expected[0]
    assert checked(case).verdict is Verdict.PASS


@pytest.mark.parametrize(("dtype", "verdict"), [("int16", Verdict.PASS), ("int8", Verdict.MISMATCH)])
def test_only_a_16_bit_pair_may_skip_its_rounding(dtype, verdict):
    text = f"(float[1] x) => (float[1] y) <float s = {{0.01}}, {dtype} z = {{0}}>"
    case = case_of(text + "{q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)}", 21, x=[0.504])
    assert (
        judge(lambda case: aifuzz.check_outputs(case, [case.inputs["x"]]), case, RunContext()).verdict
        is verdict
    )


def test_a_lossy_pass_is_left_out_where_other_values_would_give_another_shape():
    chain = "i = Cast<to = 6>(x) d = Cast<to = 11>(i)"
    assert "lossy" in further(case_of(f"(float[2] x) => (double[2] y) {{{chain} y = Neg(d)}}", x=[0.5, 2]))
    case = case_of(f"(float[2] x) => (int64[1,n] y) {{{chain} y = NonZero(d)}}", x=[0.5, 2])
    assert "lossy" not in further(case)


def test_a_scale_for_each_channel_is_undefined_before_there_was_an_axis():
    text = "(uint8[1,2] x) => (float[1,2] y) <float[2] s = {1, 2}> {y = DequantizeLinear(x, s)}"
    old, new = (case_of(text, opset, x=[[1, 2]]) for opset in (12, 13))
    assert "do not fit" in format_of(old).undefined(old).trap
    assert not format_of(new).undefined(new).trap


def test_a_rule_that_needs_a_transformer_first_is_counted():
    backend, trace = registry.load_backend("onnxruntime"), RunContext()
    folded = "(float[1,1,2] x) => (float[1,1,2] y) <float[1,1,1] w = {2}, float[1,1] b = {3}> "
    case = case_of(folded + "{n = Neg(b) c = Conv(x, w) y = Add(c, n)}", x=[[[1, 2]]])
    backend.run(case, backend.pipelines(case)[-1], trace)
    assert {"ConstantFolding", "ConvAddFusion"} <= set(trace.observations.fired[""])


def test_a_campaign_saves_only_some_models():
    cases = [case_of(f"(float[{n}] x) => (float[{n}] y) {{y = Neg(x)}}", x=[0] * n) for n in range(1, 121)]
    assert 10 < sum("saved" in further(case, fast_settings=True) for case in cases) < 35
    assert all("saved" in further(case) for case in cases)


DAMAGED_WHEN_SAVED = """
import onnx, onnxruntime

class Session(onnxruntime.InferenceSession):
    def __init__(self, model, options, *arguments, **keywords):
        super().__init__(model, options, *arguments, **keywords)
        if path := options.optimized_model_filepath:
            saved = onnx.load(path)
            for node in saved.graph.node:
                if node.op_type == "QuickGelu":
                    %s
            onnx.save(saved, path)

onnxruntime.InferenceSession = Session
"""


def test_the_saved_model_must_keep_its_outputs(monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession", pytest.importorskip("onnxruntime").InferenceSession)
    exec(DAMAGED_WHEN_SAVED % "saved.graph.output.append(saved.graph.input[0])", {})
    failure = checked(case_of("(float[1] x) => (float[1] y) {s = Sigmoid(x) y = Mul(x, s)}", x=[1])).failure
    assert failure.site.pipeline.name == "saved"
    assert "other inputs or outputs" in failure.message


@pytest.mark.slow
def test_a_fault_in_the_saved_model_is_shrunk_blamed_and_reproduced(project):
    project.pytester.makepyfile(damage=DAMAGED_WHEN_SAVED % "node.attribute[0].f += 1")
    project.write(
        """
        import damage

        @aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], passes=["QuickGeluFusion"],
                      ops=["Mul", "Sigmoid", "Neg"], dtypes=["float32"], examples=40)
        def test_it(case, compiler):
            compiler.check(case)
        """
    )
    assert project.run().ret == 1
    (finding,) = project.findings
    assert finding["blame"] == ["QuickGeluFusion"]
    assert "wrong values" in finding["title"]
    assert finding["nodes"] <= 3
    script = project.path / finding["path"] / "repro.py"
    damaged = subprocess.run(
        [sys.executable, "-c", f"import damage{WITHOUT_US}", script], capture_output=True, text=True
    )
    assert damaged.returncode == 1
    assert "expected" in damaged.stdout + damaged.stderr
    assert subprocess.run([sys.executable, script]).returncode == 0


def test_the_further_pipelines_run_in_an_old_release(old_python):
    backend = registry.load_backend("onnxruntime", Setup(old_python))
    try:
        outcomes = [
            judge(aifuzz.Compiler(backend).check, case_of(text, 17, x=SPREAD), RunContext())
            for text in INEXACT.values()
        ]
        watched = backend.watched_passes("onnx")
    finally:
        backend.close()
    assert {outcome.verdict for outcome in outcomes} == {Verdict.PASS}
    assert "GeluApproximation" in outcomes[0].observations.fired["onnxruntime"]
    assert "GeluApproximation" in watched
    assert "WhereDummyDq" not in watched
