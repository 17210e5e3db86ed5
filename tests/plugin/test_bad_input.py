"""Mistakes get a message that names the cause, and cost no finding."""

import json
import shutil

import pytest

from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.units import parse_duration, parse_size

TWO_BUGS = """
@aifuzz.stage("high", format="onnx")
def test_fuzz(case):
    assert "Conv" not in ops(case)
    assert "Gemm" not in ops(case)
"""


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("90s", 90),
        ("1.5h", 5400),
        ("1h30m", 5400),
        ("10 min", 600),
        (" 2M 5S ", 125),
        ("250ms", 0.25),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "0", "-5", "10x", "1h30", "nan", "1e9", "9" * 400, "1,5h"])
def test_bad_durations(text):
    with pytest.raises(UsageError, match="such as 90, 90s"):
        parse_duration(text)


def test_sizes():
    assert [parse_size(text) >> 20 for text in ("500", "500MB", "2g", "1.5 GiB")] == [500, 500, 2048, 1536]
    with pytest.raises(UsageError, match="such as 500MB"):
        parse_size("lots")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--aifuzz-budget=soon", "*--aifuzz-budget: invalid duration 'soon'*1h30m*"),
        ("--aifuzz-examples=0", "*--aifuzz-examples: invalid number '0'*"),
        ("--aifuzz-stage=middle", "*unknown stage 'middle'; valid choices: *high*"),
        ("--aifuzz-format=tflite", "*unknown format 'tflite'; valid choices: *onnx*"),
        ("--aifuzz-compiler=gcc", "*unknown compiler 'gcc'; valid choices: *onnxruntime*"),
        ("--aifuzz-op=Convolve", "*unknown operator 'Convolve'; the closest of * valid choices: *Conv*"),
        ("--aifuzz-feedback=none,native", "*--aifuzz-feedback: expected auto, none, or some of passes, *"),
        ("--aifuzz-pass=Magic", "*unknown pass 'Magic'; valid choices: *ConvBNFusion*"),
        ("--aifuzz-replay=0123", "*no finding '0123'*"),
        ("--aifuzz-rtol=-1", "*invalid tolerance '-1'*"),
        ("--aifuzz-known=absent.toml", "*cannot read the known issues in *absent.toml: No such file*"),
        ("--aifuzz-python=/bin/python", "*expected COMPILER=PATH*"),
        ("--aifuzz-python=tvm=/no/python", "*the interpreter '/no/python' does not exist*"),
        ("--aifuzz-option=tvm.speed=3", "*unknown tvm option 'speed'; valid choices: passes, target"),
        ("-oaifuzz_timeout=never", "*aifuzz_timeout in *: invalid duration 'never'*"),
    ],
)
def test_bad_options(project, option, message):
    result = project.run(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_bad_markers(project, workers):
    mistakes = {
        "'middle'": "unknown stage 'middle'; valid choices: *high*",
        "'high', format='tflite'": "unknown format 'tflite'; valid choices: *onnx*",
        "'high', compilers=['gcc']": "unknown compiler 'gcc'; valid choices: *onnxruntime*",
        "'high', format='onnx', ops=['Convolve']": "unknown operator 'Convolve'; valid choices: Abs, *",
        "'high', format='onnx', dtypes=['real']": "unknown dtype 'real'; valid choices: bool, *",
        "'high', split='file'": "unknown split 'file'; valid choices: op, pass",
        "'high', examples=0": "examples must be a whole number*",
        "'high', strategy=[]": "strategy= must be a Hypothesis strategy*",
    }
    for number, arguments in enumerate(mistakes):
        project.write(f"@aifuzz.stage({arguments})\ndef test_fuzz(case, compiler): pass", f"test_{number}")
    result = project.run(workers)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines([f"aifuzz: test_?.py::test_fuzz: {message}" for message in mistakes.values()])


def test_a_missing_compiler_names_its_extra(project):
    project.pytester.makeconftest("import sys; sys.modules['onnxruntime'] = None")
    project.write("@aifuzz.stage('high', compilers=['onnxruntime'])\ndef test_fuzz(case, compiler): pass")
    hint = "*onnxruntime is not installed; run: pip install 'onnxruntime>=*'"
    result = project.run("--aifuzz-compiler=onnxruntime")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([hint])
    result = project.run("-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines([hint])


def test_misuse_inside_a_test_is_an_error_and_no_finding(project):
    project.write("""
    @pytest.fixture
    def model(case):
        return case.program

    @aifuzz.stage("high", format="onnx")
    def test_fixture(case, model):
        pass

    def test_unmarked(case):
        pass

    @aifuzz.stage("high", format="onnx", examples=2)
    def test_none(case):
        aifuzz.check_outputs(case, None)

    @aifuzz.stage("high", format="onnx", ops=["Conv"], dtypes=["bool"])
    def test_impossible(case):
        pass
    """)
    result = project.run()
    result.assert_outcomes(errors=2, failed=2)
    for text in (
        "fixtures are set up once",
        "needs a test marked",
        "the outputs are None",
        "no graph can be made",
    ):
        assert text in result.stdout.str()
    assert project.findings == []


def test_an_unwritable_directory_is_named_before_any_fuzzing(project):
    project.write(TWO_BUGS)
    (project.path / "file").touch()
    result = project.run("--aifuzz-dir=file/below")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*cannot write to *file/below: Not a directory"])


def test_findings_that_cannot_be_saved_are_still_reported(project):
    project.write(TWO_BUGS)
    (project.path / ".aifuzz").mkdir()
    (project.path / ".aifuzz/findings").touch()
    result = project.run()
    assert [(f["nodes"], f["path"]) for f in project.findings] == [(1, ""), (1, "")]
    result.stdout.fnmatch_lines(["*= Conv*", "warning: cannot save findings in *.aifuzz: *"])


@pytest.mark.slow
def test_damaged_findings_are_named_and_the_others_replay(project):
    project.write(TWO_BUGS)
    project.run()
    whole, truncated = project.folders
    record = json.loads((whole / "finding.json").read_text())
    for name, text in {"garbled": "{", "newer": json.dumps({**record, "schema": 99})}.items():
        (shutil.copytree(whole, whole.with_name(name)) / "finding.json").write_text(text)
    (whole / "finding.json").write_text(json.dumps(record, indent=2), encoding="utf-8-sig", newline="\r\n")
    (truncated / "model.onnx").write_bytes((truncated / "model.onnx").read_bytes()[:30])

    result = project.run("-k", "replay")
    assert [finding["id"] for finding in project.findings] == [whole.name]
    result.stdout.fnmatch_lines([f"*{truncated.name} is damaged: cannot read *model.onnx*"])
    result.stdout.fnmatch_lines(["warning: *garbled is damaged*", "warning: *newer has format 99*"])

    project.run("-k", "shard")
    assert {finding["id"] for finding in project.findings} == {whole.name, truncated.name}
    assert len(list((project.path / ".aifuzz/damaged").iterdir())) == 1
