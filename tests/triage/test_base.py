"""A change is compared with its base: the build, or the pass, from before it."""

import json
import os
import sys
import sysconfig
import venv
from pathlib import Path

import onnx
import pytest
from folders import TESTS
from models import case_of

import aifuzz

CASES = TESTS / "cases"
SUITE = [
    "--pyargs",
    "aifuzz.suite",
    "--aifuzz-stage=high",
    "--aifuzz-format=onnx",
    "--aifuzz-compiler=onnxruntime",
]
BASE = f"--aifuzz-base=onnxruntime={sys.executable}"
CHANGED_BUILD = """
import ctypes, onnx, onnxruntime
start = onnxruntime.InferenceSession.__init__

def changed(self, model, *arguments, **keywords):
    model = onnx.load_from_string(model)
    for node in model.graph.node:
        if node.op_type == "Tanh":
            {fault}
    start(self, model.SerializeToString(), *arguments, **keywords)

onnxruntime.InferenceSession.__init__ = changed
"""
PASSES = """
def rewriting(**changes):
    def rewrite(model):
        for node in model.graph.node:
            if changes.get(node.op_type) == "crash":
                ctypes.string_at(0)
            if changes.get(node.op_type) == "decline":
                raise aifuzz.Unsupported("not this one")
            node.op_type = changes.get(node.op_type, node.op_type)
    return rewrite

@aifuzz.stage("high", format="onnx", ops=["Neg", "Abs", "Exp", "Sin", "Cos", "Tanh", "Add"], dtypes=["float32"], examples=60)
def test_it(case):
    aifuzz.check_pass(case, rewriting({change}), base=rewriting({base}))
"""


def environment(folder, startup=None):
    """An interpreter with no packages, or with ours and `startup` run before anything else."""
    venv.create(folder, symlinks=True)
    if startup is not None:
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
        (packages / "startup.py").write_text(startup)
        (packages / "startup.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport startup\n")
    return folder


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize("how", ["-n0", "-n2", "--aifuzz-isolation=fresh"])
def test_with_one_build_as_both_every_failure_is_old(project, how):
    result = project.run(*SUITE, BASE, how, "--aifuzz-pass=DivMulFusion,FuseReluClip", "--aifuzz-examples=70")
    assert (result.ret, project.findings, project.folders) == (0, [], [])
    assert project.report["verdicts"]["old"] > 2


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    ("fault", "title"),
    [
        ('node.op_type = "Sin"', "wrong values"),
        ("ctypes.string_at(0)", "killed by SIGSEGV"),
        (
            'raise RuntimeError("NOT_IMPLEMENTED : no kernel for Tanh")',
            "declines: RuntimeError: NOT_IMPLEMENTED",
        ),
    ],
)
def test_a_regression_is_red_whatever_the_list_says_and_merge_agrees(
    project, command, tmp_path, fault, title
):
    change = environment(tmp_path / "change", CHANGED_BUILD.format(fault=fault))
    Path("aifuzz-known.toml").write_text('[[issue]]\nops = ["Tanh"]\nreason = "too wide"\n')
    narrow = ["--aifuzz-op=Tanh,Abs,Div,Mul", "--aifuzz-examples=12", f"--aifuzz-python=onnxruntime={change}"]
    result = project.run(*SUITE, BASE, *narrow)
    (finding,) = project.findings
    assert (result.ret, finding["ops"], finding["regression"], finding["known"]) == (1, ["Tanh"], True, False)
    assert title in finding["title"]
    result.stdout.fnmatch_lines(["*a regression: the base gets this case right*"])
    assert command("merge", ".aifuzz", "report.json", "--out", "joined", cwd=project.path).status == 1
    assert command("replay", cwd=project.path).status == 0
    assert command("replay", "--python", change, cwd=project.path).status == 1

    model = [
        project.path / finding["path"] / "model.onnx",
        "--compiler=onnxruntime",
        "--json",
        "--python",
        change,
    ]
    assert json.loads(command("check", *model, "--base", sys.executable).out)["regression"]


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_saved_finding_that_the_base_has_too_does_not_fail_the_run(project, command):
    narrow = [*SUITE, "--aifuzz-pass=DivMulFusion", "--aifuzz-examples=30"]
    assert project.run(*narrow).ret == 1
    assert project.run(*narrow, BASE).ret == 0
    assert command("merge", ".aifuzz", "report.json", "--out", "joined", cwd=project.path).status == 0


@pytest.mark.needs("onnxruntime")
def test_check_says_old_for_a_bug_that_the_base_has(command):
    model = [CASES / "ort_relu_clip_f64.onnxtxt", "--compiler=onnxruntime"]
    run = command("check", *model, "--base", sys.executable)
    assert (run.status, run.out.partition(":")[0]) == (0, "old")
    assert command("check", *model).status == 1


@pytest.mark.needs("onnxruntime")
def test_an_old_release_as_the_change_is_red_for_what_the_current_one_gets_right(
    project, command, old_python
):
    narrow = ["--aifuzz-pass=GemmTransposeFusion,FuseReluClip", "--aifuzz-examples=20"]
    assert project.run(*SUITE, BASE, f"--aifuzz-python=onnxruntime={old_python}", *narrow).ret == 1
    assert all(finding["regression"] for finding in project.findings)
    assert command("replay", cwd=project.path).status == 0


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    ("startup", "cause"),
    [
        ("missing", "does not exist"),
        (None, "the base is of no use: cannot run onnxruntime"),
        ("import os; os._exit(3)", "ended with status 3"),
        ("import onnxruntime; onnxruntime.InferenceSession = None", "cannot run a trivial program"),
    ],
)
def test_a_base_that_is_of_no_use_is_a_usage_error(project, command, tmp_path, startup, cause):
    base = tmp_path / "base" if startup == "missing" else environment(tmp_path / "base", startup)
    result = project.run(*SUITE, f"--aifuzz-base=onnxruntime={base}")
    assert (result.ret, cause in result.stderr.str()) == (pytest.ExitCode.USAGE_ERROR, True)
    assert not os.path.exists("report.json")
    run = command("check", CASES / "ort_relu_clip_f64.onnxtxt", "--compiler=onnxruntime", "--base", base)
    assert (run.status, cause in run.err) == (2, True)


@pytest.mark.parametrize("option", ["--aifuzz-python", "--aifuzz-base"])
def test_one_compiler_twice_is_a_usage_error(project, option):
    result = project.run(f"{option}=onnxruntime={sys.executable}", f"{option}=ONNXRuntime={sys.executable}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "onnxruntime is given twice" in result.stderr.str()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "base", "regressions"),
    [
        ('Neg="Abs", Exp="crash"', 'Neg="Abs", Exp="crash"', []),
        ('Neg="Abs", Sin="Cos"', 'Neg="Abs"', [["Sin"]]),
        ('Neg="Abs", Exp="crash"', 'Neg="Abs"', [["Exp"]]),
        ('Sin="decline", Cos="decline"', 'Sin="decline"', [["Cos"]]),
    ],
)
def test_a_pass_is_compared_with_its_base(project, change, base, regressions):
    project.write(PASSES.format(change=change, base=base))
    assert project.run().ret == bool(regressions)
    assert [(f["ops"], f["regression"]) for f in project.findings] == [(ops, True) for ops in regressions]
    assert "Neg" not in base or project.report["verdicts"]["old"]


def test_a_pass_is_compared_with_its_base_outside_the_engine_too():
    def to(op):
        return lambda model: setattr(model.graph.node[0], "op_type", op)

    def broken(model):
        raise KeyError("x")

    case = case_of("(float[2] x) => (float[2] y) {y = Neg(x)}", x=[1, 2])
    aifuzz.check_pass(case, to("Abs"), base=to("Relu"))
    aifuzz.check_pass(case, broken, base=lambda model: {}["x"])
    for base in (onnx.shape_inference.infer_shapes, to("Exp"), broken):
        with pytest.raises(AssertionError, match="wrong values"):
            aifuzz.check_pass(case, to("Abs"), base=base)


@pytest.mark.needs("onnxruntime")
def test_an_error_that_the_base_raises_under_another_type_is_old(command, tmp_path, old_python):
    text = "(int32[1] x) => (int32[1] y) <int32 low = {1}> {r = Relu(x) y = Clip(r, low)}"
    onnx.save(case_of(text, 14).program, tmp_path / "model.onnx")
    run = command("check", "model.onnx", "--compiler=onnxruntime", f"--base={old_python}")
    assert (run.status, run.out.partition(":")[0]) == (0, "old")
