"""The built-in suite against the real ONNX Runtime."""

import subprocess
import sys

import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.core.trace import Trace
from pytest_aifuzz.isolation.judge import judge

pytestmark = pytest.mark.needs("onnxruntime")

WITHOUT_US = """
import runpy, sys
sys.modules.update(aifuzz=None, pytest_aifuzz=None, pytest=None, hypothesis=None)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def checked(case):
    return judge(aifuzz.Compiler(registry.load_backend("onnxruntime")).check, case, Trace())


def test_the_suite_finds_shrinks_and_blames_real_bugs(project):
    passes = ["FuseReluClip", "DivMulFusion", "ConvBNFusion"]
    result = project.run(
        *(
            "--pyargs",
            "aifuzz.suite",
            "--aifuzz-stage=high",
            "--aifuzz-format=onnx",
            "--aifuzz-compiler=onnxruntime",
        ),
        *("--aifuzz-examples=250",),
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
