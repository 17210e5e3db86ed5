"""Bugs planted in a user's test are each found once, small, and saved."""

import subprocess
import sys

import onnx
import pytest

THREE_BUGS = """
@aifuzz.stage("high", format="onnx")
def test_runtime(case):
    present = pairs(case)
    if ("Sigmoid", "Mul") in present:
        ctypes.string_at(0)
    if ("Relu", "Clip") in present:
        while True:
            pass
    aifuzz.check_outputs(case, spoilt(case.expected) if ("Transpose", "MatMul") in present else case.expected)
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_segfault_hang_and_wrong_result_are_three_findings(project, workers):
    project.write(THREE_BUGS)
    result = project.run(workers, "--aifuzz-examples=400", "--aifuzz-timeout=2")
    assert result.ret == 1
    assert {f["verdict"]: (f["ops"], f["nodes"]) for f in project.findings} == {
        "crash": (["Mul", "Sigmoid"], 2),
        "hang": (["Clip", "Relu"], 2),
        "mismatch": (["MatMul", "Transpose"], 2),
    }
    assert len(project.findings) == len(project.folders) == 3
    assert all(finding["sightings"] > 1 for finding in project.findings)
    assert project.report["cases"] == 400
    result.stdout.fnmatch_lines(["*killed by SIGSEGV*", "*ctypes.string_at(0)*"])
    result.stdout.fnmatch_lines(
        ["*= MatMul (*", "*expected [[]*", "*actual   [[]*", "*replay: *--aifuzz-replay=*"]
    )
    result.stdout.no_fnmatch_line("*Fatal Python error*")


@pytest.mark.slow
def test_abort_exit_and_memory_blow_up_are_findings(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", ops=["Relu", "Neg", "Abs", "Exp", "Tanh", "Add", "Mul", "Sin"])
    def test_runtime(case):
        present = pairs(case)
        if ("Relu", "Neg") in present:
            os.write(2, b"invariant broken\\n")
            os.abort()
        if ("Abs", "Tanh") in present:
            os._exit(0)
        if ("Add", "Exp") in present:
            hoard = [b"x" * 2**24 for _ in range(100)]
    """)
    result = project.run("--aifuzz-examples=120", "--aifuzz-memory=100MB")
    assert sorted((f["verdict"], f["ops"]) for f in project.findings) == [
        ("crash", ["Abs", "Tanh"]),
        ("crash", ["Neg", "Relu"]),
        ("memory", ["Add", "Exp"]),
    ]
    for text in ("killed by SIGABRT", "invariant broken", "exited with status 0", "grew by more than 100 MB"):
        assert text in result.stdout.str()


@pytest.mark.slow
def test_a_bug_that_any_operator_shows_is_one_finding(project):
    project.write("""
    @aifuzz.stage("high", format="onnx")
    def test_runtime(case):
        aifuzz.check_outputs(case, [spoilt([y])[0] if y.dtype == "float16" else y for y in case.expected])
    """)
    project.run("--aifuzz-examples=100")
    assert [(f["ops"], f["nodes"]) for f in project.findings] == [(["Identity"], 1)]


@pytest.mark.slow
def test_each_assertion_and_exception_is_its_own_finding(project):
    project.write("""
    @aifuzz.stage("high", format="onnx")
    def test_runtime(case):
        assert "Conv" not in ops(case)
        np.testing.assert_equal("Gemm" in ops(case), False)
        np.testing.assert_equal("Where" in ops(case), False)
        for node in case.program.graph.node:
            if node.op_type in ("Sqrt", "Log", "Erf"):
                raise ValueError(f"cannot lower {node.op_type} for {node.output[0]} in {len(ops(case))} steps")
    """)
    project.run("--aifuzz-examples=100")
    assert sorted(f["verdict"] for f in project.findings) == ["crash", "mismatch", "mismatch", "mismatch"]
    assert {f["nodes"] for f in project.findings} == {1}


@pytest.mark.slow
def test_check_pass_blames_the_pass_and_the_reproducer_follows_the_fix(project):
    source = """
    def drop_negations(model):
        for node in model.graph.node:
            if node.op_type == {victim!r}:
                node.op_type = "Identity"

    @aifuzz.stage("high", format="onnx")
    def test_pass(case):
        aifuzz.check_pass(case, drop_negations)
    """
    project.write(source.format(victim="Neg"))
    project.run()
    (finding,) = project.findings
    assert (finding["ops"], finding["blame"]) == (["Neg"], ["drop_negations"])
    (folder,) = project.folders
    assert len(onnx.load(folder / "original_model.onnx").graph.node) > len(
        onnx.load(folder / "model.onnx").graph.node
    )

    def reproduce(cwd=folder):
        return subprocess.run([sys.executable, folder / "repro.py"], cwd=cwd, capture_output=True).returncode

    assert reproduce() == 1
    elsewhere = project.path / "elsewhere"
    elsewhere.mkdir()
    (project.path / "test_it.py").rename(elsewhere / "test_it.py")
    assert reproduce(elsewhere) == 1
    project.write(source.format(victim="Identity"))
    assert reproduce() == 0


def test_a_failure_that_does_not_come_back_is_labelled_flaky(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", examples=5)
    def test_runtime(case):
        if not os.path.exists("once"):
            open("once", "w").close()
            os.abort()
    """)
    project.run()
    assert [finding["flaky"] for finding in project.findings] == [True]


@pytest.mark.slow
def test_a_stall_that_does_not_come_back_is_no_finding(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", examples=5)
    def test_runtime(case):
        if not os.path.exists("once"):
            open("once", "w").close()
            time.sleep(60)
    """)
    assert project.run("--aifuzz-timeout=1").ret == 0
    assert project.report["no_verdict"] == {"unconfirmed": 1}
    assert project.folders == []
