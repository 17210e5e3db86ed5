"""`issue.md`: its script is cut out of real findings and run, with and without the workaround."""

import re
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from folders import ROOT
from markdown_it import MarkdownIt
from models import case_of
from msgspec.structs import replace

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Observations
from pytest_aifuzz.core.pipeline import OTHER_SIZES, SECOND_RUN, THREADS
from pytest_aifuzz.reporting.issue import title
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.file_names import finding_files
from pytest_aifuzz.results.findings.script_arrays import ScriptArrays, comparison
from pytest_aifuzz.results.findings.short_script import ShortScriptWriter
from pytest_aifuzz.results.findings.store import load_case
from pytest_aifuzz.results.known import shipped_bugs


def published(id):
    return next(known.unpack(issue) for issue in shipped_bugs.issues() if issue.id == id)


def on(compiler, *values):
    return pytest.param(compiler, *values, marks=pytest.mark.needs(compiler))


def block(report, language):
    fences = (token for token in MarkdownIt().parse(report) if token.type == "fence")
    return next((token.content for token in fences if token.info == language), "")


def patched(script, diff):
    old, new = ("\n".join(line[1:] for line in diff.splitlines() if line[0] == sign) for sign in "-+")
    assert old in script
    return script.replace(old, new)


def run(script, folder):
    (folder / "script.py").write_text(script)
    return subprocess.run(
        [sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=120
    )


def report_on(command, tmp_path, case, compiler):
    """Shrink a case, and return its report with a folder that has only the files which that says to attach."""
    format = format_of(case)
    (tmp_path / format.filename).write_bytes(format.encode(case._definition))
    np.savez(tmp_path / "inputs.npz", **case.inputs)
    inputs = ("--inputs", "inputs.npz") if case.inputs else ()
    assert command("shrink", format.filename, *inputs, "--compiler", compiler).status == 1
    (folder,) = (tmp_path / ".aifuzz/findings").iterdir()
    report, elsewhere = (folder / "issue.md").read_text(), tmp_path / "elsewhere"
    elsewhere.mkdir()
    for line in re.findall("(?m)^It reads .*", report):
        for name in re.findall("`(.*?)`", line):
            shutil.copy(folder / name, elsewhere)
    return report, elsewhere


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "source", "error", "has_workaround"),
    [
        on("onnxruntime", "cd2e13d107", "Arrays are not equal", True),
        on("openvino", "e3edf6df56", "AssertionError", False),
        on("tvm", "3d587130db", "AssertionError", False),
        on(
            "onnxoptimizer",
            "(float[6] x) => (float[?,?] y) <int64[2] s = {2,3}, int64[2] t = {0,-1}> {a = Reshape(x, s) y = Reshape(a, t)}",
            "AssertionError",
            True,
        ),
    ],
)
def test_the_script_shows_the_bug_and_the_workaround_removes_it(
    command, tmp_path, compiler, source, error, has_workaround
):
    case = case_of(source, 20, x=range(6)) if "=>" in source else load_case(published(source))
    report, folder = report_on(command, tmp_path, case, compiler)
    script, diff = block(report, "python"), block(report, "diff") if "## Workaround" in report else ""
    assert "aifuzz" not in script
    assert len(script.splitlines()) <= 30
    assert error in run(script, folder).stderr
    assert "onnx.reference" in report
    assert bool(diff) == has_workaround
    if diff:
        cured = run(patched(script, diff), folder)
        assert cured.returncode == 0, cured.stderr


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_hostile_names_stay_text(command, tmp_path):
    model = onnx.parser.parse_model((ROOT / "tests/cases/ort_relu_clip_f64.onnxtxt").read_text())
    name = '"""\n```\'); open("pwned", "w") #<b>'
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    case = format_of(case_of("() => () {}")).draw(model, "test", {})[0].case
    report, folder = report_on(command, tmp_path, case, "onnxruntime")
    assert "Unexpected data type" in run(block(report, "python"), folder).stderr
    assert not (folder / "pwned").exists()
    assert "<b>" not in MarkdownIt().render(report)


def written(finding, case, wrong_output):
    tolerances = [np.full(y.shape, 1e-4) for y in case.expected]
    backend, observations = registry.load_backend(finding.compiler), Observations(wrong_output=wrong_output)
    return ShortScriptWriter(finding, case, backend, tolerances, observations).write()


@pytest.mark.slow
@pytest.mark.needs("tvm")
@pytest.mark.parametrize("id", ["b0f0706e54", "3cef594cb6"], ids=["tir", "relax"])
def test_the_script_of_tvms_own_formats_shows_the_bug(tmp_path, id):
    case = load_case(published(id))
    script, _ = written(published(id).finding, case, format_of(case).output_names(case)[0])
    assert "Mismatched elements" in run(script.text, tmp_path).stderr


@pytest.mark.needs("onnxruntime")
def test_a_script_for_production_runs_the_other_inputs_first_and_on_threads(tmp_path, monkeypatch):
    import onnxruntime

    case = case_of("(float[N,40] x) => (float[N,40] y) {y = Neg(x)}", x=np.arange(160).reshape(4, 40))
    finding = published("cd2e13d107").finding
    pipeline = registry.load_backend("onnxruntime")._production(case, (THREADS, OTHER_SIZES, SECOND_RUN))
    failure = replace(finding.failure, site=replace(finding.failure.site, pipeline=pipeline))
    script, files = written(replace(finding, failure=failure, blame=()), case, "y")
    assert set(script.files) == set(files) <= finding_files()
    assert "+options.intra_op_num_threads = 1" in script.workaround
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)

    class StaleAfterGrowing:
        def __init__(self, model, options, providers):
            self.is_stale, self.largest = options.intra_op_num_threads > 1, 0

        def run(self, names, inputs):
            self.largest = max(self.largest, len(inputs["x"]))
            return [-inputs["x"] + (self.is_stale and self.largest > len(inputs["x"]))]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(onnxruntime, "InferenceSession", StaleAfterGrowing)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        exec(script.text, {})
    exec(patched(script.text, script.workaround), {})


@pytest.mark.parametrize(
    "array",
    [
        np.array([[0.1, -0.0], [np.nan, -np.inf]], "float32"),
        np.array([1.5, -0.0, np.inf], ml_dtypes.bfloat16),
        np.ones(100, ml_dtypes.bfloat16),
        np.array(2**64 - 1, "uint64"),
        np.array([True, False]),
        np.array([1 - 2j], "complex64"),
        np.empty((2, 0, 3), "int8"),
        np.array(["inf", "'\n"], object),
        np.array(["a"] * 100, object),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_an_array_reads_back_exactly(array, tmp_path, monkeypatch):
    arrays, variables = ScriptArrays(), {"np": np}
    statement = arrays.dictionary("inputs", {"'x": array}, "inputs")
    monkeypatch.chdir(tmp_path)
    for name, data in arrays.files.items():
        (tmp_path / name).write_bytes(data)
    exec(statement, variables)
    back = variables["inputs"]["'x"]
    assert (back.dtype, back.shape, repr(back.tolist())) == (array.dtype, array.shape, repr(array.tolist()))


@pytest.mark.parametrize(
    ("tolerance", "right", "wrong"),
    [([0.1, 0.1], [1.05, 2], [1, 2.5]), ([0.01, 5], [1, 6], [1.1, 2]), ([0, np.inf], [1, np.nan], [1.1, 2])],
)
def test_the_comparison_tells_a_wrong_output_from_one_that_is_allowed(tolerance, right, wrong):
    expected = {"y": np.array([1.0, 2.0])}
    definitions, checks = comparison(ScriptArrays(), expected, [np.array(tolerance)], "y", np.array(wrong))
    source = "\n".join([*definitions, *checks])
    exec(source, {"np": np, "outputs": [np.array(right, float)]})
    with pytest.raises(AssertionError):
        exec(source, {"np": np, "outputs": [np.array(wrong)]})


@pytest.mark.parametrize(
    ("id", "text"),
    [
        ("b132aa252b", "onnxruntime on AveragePool with dilations: wrong shape"),
        ("9969a23598", "onnxruntime fails on Attention with the operand attn_mask"),
    ],
)
def test_the_title_states_the_trigger(id, text):
    assert title(published(id).finding) == text
