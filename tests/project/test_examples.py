"""The examples pass as they are, and fail when they are broken."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from folders import ROOT

EXAMPLES = ROOT / "examples"


def copy(folder, project):
    ignored = shutil.ignore_patterns("__pycache__", "build", "*.egg-info")
    shutil.copytree(EXAMPLES / folder, project.path, dirs_exist_ok=True, ignore=ignored)


@pytest.mark.needs("tvm", "onnxscript")
def test_examples(project):
    copy("", project)
    project.run().assert_outcomes(passed=24)

    optimizer = project.path / "test_my_optimizer.py"
    optimizer.write_text(optimizer.read_text().replace("first.attribute[0].ints[axis]", "axis"))
    project.run(optimizer).assert_outcomes(failed=2)
    assert ["Transpose"] in [finding["ops"] for finding in project.findings]


@pytest.mark.slow
def test_a_changed_pass_fails_only_for_what_the_change_breaks(project):
    source = (EXAMPLES / "test_my_changed_pass.py").read_text()
    project.pytester.makepyfile(test_change=source)
    project.run().assert_outcomes(passed=1)
    assert project.report["verdicts"]["old"] > 0
    project.pytester.makepyfile(test_change=source.replace('"Abs", "Floor"}', '"Abs", "Floor", "Add"}'))
    project.run().assert_outcomes(failed=1)
    assert {(finding["regression"], "Add" in finding["ops"]) for finding in project.findings} == {
        (True, True)
    }


@pytest.mark.needs("tvm")
def test_a_wrong_relax_pass_is_caught_and_shrunk(project):
    source = (EXAMPLES / "test_my_relax_pass.py").read_text()
    project.pytester.makepyfile(test_wrong=source.replace('{"relax.abs",', '{"relax.negative", "relax.abs",'))
    project.run("-x", "--aifuzz-budget=60s", "--aifuzz-seed=0").assert_outcomes(failed=1)
    (finding,) = project.findings
    assert (finding["blame"], finding["ops"]) == (["DropRepeats"], ["negative"])
    assert finding["nodes"] <= 3


@pytest.mark.needs("tvm")
def test_a_wrong_tir_pass_is_caught_and_shrunk(project):
    source = (EXAMPLES / "test_my_tir_pass.py").read_text()
    project.pytester.makepyfile(test_wrong=source.replace("(tirx.FloorDiv,)", "(tirx.FloorDiv, tirx.Div)"))
    project.run("-x", "--aifuzz-examples=500").assert_outcomes(failed=1)
    (finding,) = project.findings
    assert (finding["verdict"], finding["blame"], finding["nodes"]) == ("mismatch", ["DivideByShifting"], 1)


@pytest.mark.needs("tvm")
def test_three_unit_tests_get_a_new_pass_fuzzed(project):
    """The planted fault passes the unit tests: it cancels any two transposes that restore the shape."""
    source = (EXAMPLES / "test_my_recorded_pass.py").read_text()
    wrong = source.replace("== sorted(outer):", "== sorted(outer) or str(inner.args[0].ty) == str(call.ty):")
    assert wrong != source
    project.pytester.makepyfile(test_wrong=wrong)
    result = project.run("--aifuzz-record")
    result.assert_outcomes(passed=3, skipped=1)
    result.stdout.fnmatch_lines(["recorded 3 patterns for 1 pass, and 0 *"])

    project.run("-x", "--aifuzz-pass=canceltransposes", "--aifuzz-examples=1000").assert_outcomes(
        passed=3, failed=1
    )
    (finding,) = project.findings
    assert (finding["blame"], finding["ops"], finding["nodes"]) == (["CancelTransposes"], ["permute_dims"], 2)
    assert "a pattern from test_wrong.py::test_a_transpose_and_its_inverse_cancel" in finding["origin"]


@pytest.mark.needs("onnxruntime")
def test_the_hooks(project):
    copy("hooks", project)
    project.run("--aifuzz-examples=10").assert_outcomes(passed=2)


def install(folder, project, target, monkeypatch):
    """Install an example's package with pip, and leave only its tests in the project."""
    copy(folder, project)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, f"--target={target}", "."], check=True)
    for leftover in (project.path / "build", *project.path.glob("aifuzz_*")):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    monkeypatch.setenv("PYTHONPATH", str(target), prepend=os.pathsep)


@pytest.mark.needs("setuptools")
def test_the_bug_of_the_toy_format_is_found_shrunk_explained_stored_and_replayed(
    project, command, tmp_path, monkeypatch
):
    install("toy_format", project, tmp_path, monkeypatch)
    project.run().assert_outcomes(passed=1, failed=1)
    (finding,), (folder,) = project.findings, project.folders
    assert (finding["ops"], finding["nodes"], finding["blame"]) == (["div"], 1, ["ReduceStrength"])
    assert finding["needs"][:2] == [
        "only with a negative input; a positive one is right",
        "only with a power of two; another operand is right",
    ]
    assert re.fullmatch(r"div [248]\n", (folder / "program.chain").read_text())

    def status(*arguments):
        return command(*arguments, cwd=project.path).status

    assert status("replay") == 1
    assert (
        status("check", folder / "program.chain", "--compiler=chainc", "--inputs", folder / "inputs.npz") == 1
    )
    assert status("merge", ".aifuzz", "--out=merged") == 1
    assert (project.path / "merged/findings" / folder.name / "program.chain").exists()
    assert status("report", "merged") == 0
    assert "div" in (project.path / "aifuzz-report.html").read_text()
    assert subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode == 1

    assert status("known", "add", "--all") == 0
    project.run("--aifuzz-seed=5").assert_outcomes(passed=3)

    compiler = tmp_path / "aifuzz_toy/compiler.py"
    compiler.write_text(compiler.read_text().replace("shifts.get(step, step)", "step"))
    project.run().assert_outcomes(passed=3)
    assert project.report["fixed"] == [finding["id"]]


@pytest.mark.needs("onnxruntime", "onnx_ir", "setuptools")
def test_the_compiler_plugin_once_installed(project, tmp_path, monkeypatch):
    assert len((EXAMPLES / "compiler_plugin/aifuzz_onnxir.py").read_text().splitlines()) < 60
    install("compiler_plugin", project, tmp_path, monkeypatch)
    project.run("--aifuzz-examples=15").assert_outcomes(passed=2)
    assert "IdentityEliminationPass" in project.report["passes_fired"]["onnxir"]


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_the_commands_of_the_workflow(project, command, monkeypatch):
    """The pull request's is parsed. The nightly ones run as written, but in one shard and on a few cases."""
    text = re.sub(r"run: >-\n +(.*)\n +", r"run: \1 ", (EXAMPLES / "github-workflow.yml").read_text())
    for name, value in {
        "GITHUB_STEP_SUMMARY": "summary.md",
        "GITHUB_RUN_ID": "20123456789",
        "SHARD": "1",
    }.items():
        monkeypatch.setenv(name, value)
    lines = [
        shlex.split(os.path.expandvars(line))
        for line in re.findall(r"run: (?:exec )?((?:pytest|aifuzz) .*)", text)
    ]
    pull_request, nightly, merge, report = lines
    few = [
        "-n0",
        "--aifuzz-examples=4",
        "--aifuzz-compiler=onnxruntime",
        "--aifuzz-stage=high",
        "--aifuzz-op=Abs",
    ]
    summary = project.path / "summary.md"
    assert project.pytester.parseconfig(*pull_request[1:]).getoption("aifuzz_markdown") == summary.name
    project.pytester.runpytest_subprocess(*nightly[1:], *few).assert_outcomes(passed=1)
    (project.path / "shards").mkdir()
    (project.path / "results").rename(project.path / "shards/shard-1")
    for arguments in (merge, report):
        assert command(*arguments[1:], cwd=project.path).status == 0
    assert "onnxruntime" in summary.read_text()
    assert (project.path / "report.html").exists()
    assert not (project.path / "results/report.json").exists()


def test_the_workflow_pins_the_tested_releases():
    pins = set(re.findall(r"[\w-]+==[\w.]+", (EXAMPLES / "github-workflow.yml").read_text()))
    assert "onnxruntime" in {pin.partition("==")[0] for pin in pins}
    assert pins <= set((EXAMPLES.parent / "constraints.txt").read_text().splitlines())
