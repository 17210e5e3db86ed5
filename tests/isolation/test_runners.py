"""The body runs in a warm child, or in a new interpreter where a fork would deadlock."""

import os
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest
from processes import running, wait_for

WORK = {
    "threads": """
        from concurrent.futures import ThreadPoolExecutor
        POOL = ThreadPoolExecutor(2)
        def work():
            assert list(POOL.map(abs, [-1, -2])) == [1, 2]
    """,
    "torch": """
        import torch
        def work():
            torch.set_num_threads(2)
            assert torch.ones(1000, 1000).exp().sum() > 0
    """,
    "tvm": """
        import functools, tvm
        from tvm import te
        @functools.cache
        def kernel():
            a = te.placeholder((4096,))
            schedule = tvm.s_tir.Schedule(te.create_prim_func([a, te.compute((4096,), lambda i: a[i] + 1, name="b")]))
            schedule.parallel(schedule.get_loops(schedule.get_sblock("b"))[0])
            return tvm.compile(schedule.mod, target="llvm")
        def work():
            x, y = (tvm.runtime.tensor(np.zeros(4096, "float32")) for _ in range(2))
            kernel()(x, y)
            assert y.numpy().sum() == 4096
    """,
    "openvino": """
        import openvino as ov
        MODEL = [None]
        def work():
            x = ov.opset13.parameter([256, 256], np.float32)
            MODEL[0] = ov.Core().compile_model(ov.Model(ov.opset13.matmul(x, x, False, False), [x]), "CPU",
                                               {"INFERENCE_NUM_THREADS": 2})
            assert MODEL[0](np.ones((256, 256), "float32"))[0][0, 0] == 256
    """,
}
AFTER_WORK = """
        def test_earlier():
            work()

        @pytest.fixture
        def token():
            return "set up"

        @aifuzz.stage("high", format="onnx", ops=["Relu", "Neg", "Add", "Mul"], examples=8)
        def test_fuzz(case, token):
            assert token == "set up"
            work()
            if "Relu" in ops(case):
                ctypes.string_at(0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "library", ["threads", *(pytest.param(name, marks=pytest.mark.needs(name)) for name in list(WORK)[1:])]
)
def test_after_earlier_tests_ran_two_threads(project, monkeypatch, library):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("TVM_NUM_THREADS", "2")
    project.write(WORK[library] + AFTER_WORK)
    project.run().assert_outcomes(passed=1, failed=1)
    assert [(f["verdict"], f["ops"]) for f in project.findings] == [("crash", ["Relu"])]
    assert project.report["cases"] == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("conftest", "arguments", "setups", "processes"),
    [
        ("", [], 1, 2),
        ("", ["-n1"], 1, 2),
        ("", ["--aifuzz-isolation=none"], 1, 1),
        ("", ["--aifuzz-isolation=fresh", "--junitxml=out.xml", "-k", "shard0"], 2, 3),
        ("import os; del os.fork", [], 2, 2),
    ],
)
def test_one_warm_process_takes_all_cases(project, conftest, arguments, setups, processes):
    project.pytester.makeconftest(conftest)
    project.write("""
    def log(event):
        with open("log", "a") as file:
            print(event, os.getpid(), file=file)

    @pytest.fixture
    def resource():
        log("setup")
        yield
        log("teardown")

    @aifuzz.stage("high", format="onnx", examples=10)
    def test_fuzz(case, resource):
        log("case")
    """)
    project.run(*arguments).assert_outcomes(passed=1)
    events, pids = zip(*map(str.split, project.lines("log")), strict=True)
    assert [events.count(event) for event in ("setup", "case", "teardown")] == [setups, 10, setups]
    assert len(set(pids)) == processes


@pytest.mark.slow
def test_a_new_process_serves_item_after_item(project):
    project.write("""
    @pytest.fixture
    def logged(request):
        yield
        with open("log", "a") as file:
            print(os.getpid(), file=file)

    @aifuzz.stage("high", format="onnx", ops=["Relu", "Abs", "Neg"], split="op", examples=2)
    def test_fuzz(case, logged, request):
        if "Abs" in request.node.name:
            os.abort()
    """)
    project.run("--aifuzz-isolation=fresh").assert_outcomes(passed=2, failed=1)
    # pytest's own process and one other have each torn down all three.
    assert sorted(Counter(project.lines("log")).values()) == [3, 3]


@pytest.mark.needs("torch", "onnxruntime", "tqdm")
def test_preparing_torchs_exporter_leaves_no_thread_that_would_rule_out_forking(project):
    project.write("""
    import threading

    def test_prepare():
        from pytest_aifuzz.core.registry import load_backend

        load_backend("onnxruntime").prepare("torch")
        assert threading.enumerate() == [threading.main_thread()]
    """)
    project.run().assert_outcomes(passed=1)


@pytest.mark.slow
@pytest.mark.parametrize("use", ["pool.submit(int).result()", "pass"], ids=["used", "idle"])
def test_a_fixture_with_threads_never_causes_a_finding(project, use):
    project.write(f"""
    from concurrent.futures import ThreadPoolExecutor

    import onnx
    from hypothesis import strategies as st

    @pytest.fixture
    def pool():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()
            yield pool

    MODEL = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g (float x) => (float y) {{a = Neg(x) y = Relu(a)}}')

    @aifuzz.stage("high", format="onnx", strategy=st.just(aifuzz.Case(MODEL, {{"x": np.zeros((), "f")}})), examples=2)
    def test_fuzz(case, pool):
        {use}
        if "Relu" in ops(case):
            os.abort()
    """)
    project.run()
    assert project.report["verdicts"] == {"crash": 2}
    assert [(f["ops"], f["nodes"], f["flaky"]) for f in project.findings] == [(["Relu"], 1, False)]


@pytest.mark.slow
def test_pdb_opens_in_the_body_on_the_shrunk_case(project):
    project.write("""
    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        found = sorted(ops(case))
        assert "Conv" not in found
    """)
    result = project.pytester.run(
        sys.executable, "-m", "pytest", "--pdb", stdin=b"p 'local', found\nc\n", timeout=120
    )
    result.stdout.fnmatch_lines(["*('local', [[]'Conv'])*"])


def test_output_is_shown_with_s_and_reaches_capture_fixtures(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", examples=3)
    def test_prints(case):
        print("from the body")

    @aifuzz.stage("high", format="onnx", examples=3)
    def test_captures(case, capsys):
        print("mine")
        assert capsys.readouterr().out == "mine\\n"
    """)
    result = project.run("-s")
    result.assert_outcomes(passed=2)
    assert result.stdout.str().count("from the body") == 3


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.parametrize("mode", ["-n0", "-n2", "--aifuzz-isolation=fresh"])
def test_an_interrupted_run_leaves_its_findings_and_no_process(project, mode, number):
    project.write("""
    import glob, subprocess, sys

    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        if glob.glob(".aifuzz/findings/" + "?" * 10):
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            open("stuck", "w").close()
            while True:
                pass
        assert "Conv" not in ops(case)
    """)
    command = [sys.executable, "-m", "pytest", mode, "--aifuzz-budget=5m", "--aifuzz-timeout=5m"]
    with (project.path / "output").open("w") as output:
        run = subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    family = [psutil.Process(run.pid)]
    try:
        assert wait_for((project.path / "stuck").exists, 120)
        family += family[0].children(recursive=True)
        assert len(family) >= 4
        (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
        assert wait_for(lambda: not running(family), 30)
    finally:
        for process in running(family):
            process.kill()
        run.wait()
    (folder,) = [folder for folder in project.folders if "-" not in folder.name]
    assert {"finding.json", "model.onnx", "inputs.npz", "repro.py", "issue.md"} <= set(os.listdir(folder))
    if number == signal.SIGINT:
        assert "1 distinct finding" in (project.path / "output").read_text()
