"""Fuzz tests are ordinary pytest items."""

import os
from xml.etree import ElementTree

import pytest


def collected(result):
    return [line.partition("::")[2] for line in result.outlines if "::" in line]


@pytest.mark.slow
def test_classes_parameters_marks_and_junit(project):
    project.write("""
    @pytest.fixture(params=["a", "b"])
    def letter(request):
        return request.param

    @aifuzz.stage("high", format="onnx", examples=30)
    class TestThings:
        @pytest.mark.parametrize("op", ["Conv", "NoSuchOp"])
        def test_method(self, case, op, letter, tmp_path):
            assert isinstance(self, TestThings) and tmp_path.is_dir()
            assert letter == "a" or op not in ops(case)

    @pytest.mark.xfail(strict=True, raises=AssertionError)
    @aifuzz.stage("high", format="onnx", examples=30)
    def test_known(case):
        assert "Conv" not in ops(case)

    def test_plain():
        pass
    """)
    project.run("--junitxml=out.xml").assert_outcomes(passed=4, failed=1, xfailed=1)
    (failed,) = [c for c in ElementTree.parse("out.xml").iter("testcase") if c.find("failure") is not None]
    assert failed.get("name") == "test_method[b-Conv-onnx-shard0]"
    assert "= Conv" in failed.find("failure").text

    replays = collected(project.run("--collect-only", "-q", "-k", "replay"))
    assert [name.rpartition("-")[0] for name in replays] == [
        "TestThings::test_method[b-Conv-onnx-replay",
        "test_known[onnx-replay",
    ]
    assert collected(project.run("--collect-only", "-q", "-m", "not aifuzz")) == ["test_plain"]


@pytest.mark.slow
def test_saved_findings_replay_first_and_under_lf(project):
    source = """
    def test_plain():
        pass

    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        assert {op!r} not in ops(case)
    """
    project.write(source.format(op="Conv"))
    project.run()
    id = project.findings[0]["id"]
    replay = f"test_fuzz[onnx-replay-{id}]"
    assert collected(project.run("--collect-only", "-q"))[:2] == [replay, "test_plain"]
    assert replay in collected(project.run("--collect-only", "-q", "--lf"))
    project.run(f"--aifuzz-replay={id}").assert_outcomes(failed=1, deselected=2)

    project.write(source.format(op="Fixed"))
    project.run("-n2").assert_outcomes(passed=4)
    assert project.report["fixed"] == [id]


@pytest.mark.slow
def test_x_stops_all_workers_at_the_first_finding(project):
    project.write("""
    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        assert os.environ["PYTEST_XDIST_WORKER"] == "gw0" or "Conv" not in ops(case)
    """)
    result = project.run("-x", "-n2", "--aifuzz-budget=1h")
    assert result.parseoutcomes()["failed"] == 1


def test_assume_skip_and_unsupported_apply_to_one_case(project):
    project.write("""
    from hypothesis import assume

    @aifuzz.stage("high", format="onnx")
    def test_some(case):
        assume("Conv" not in ops(case))
        if "Gemm" in ops(case):
            pytest.skip("no Gemm")
        if "Pad" in ops(case):
            raise aifuzz.Unsupported("no Pad \\udcff")
        assert not ops(case) & {"Conv", "Gemm", "Pad"}
    """)
    project.run("-W", "error").assert_outcomes(passed=1)
    report = project.report
    assert (set(report["verdicts"]), set(report["no_verdict"])) == (
        {"pass", "unsupported"},
        {"rejected", "skipped"},
    )
    assert report["cases"] + sum(report["no_verdict"].values()) == 50


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "skipped"), [("-n0", 1), ("-n2", 4)])
def test_a_test_that_judged_nothing_fails(project, workers, skipped):
    project.write("""
    import hypothesis

    @aifuzz.stage("high", format="onnx", examples=6)
    def test_rejects(case):
        hypothesis.assume(False)

    @aifuzz.stage("high", format="onnx", examples=6)
    def test_declines(case):
        raise aifuzz.Unsupported("nothing is")

    @aifuzz.stage("high", format="onnx", examples=6)
    def test_skips(case):
        pytest.importorskip("no_such_module")
    """)
    result = project.run(workers)
    result.assert_outcomes(failed=2, skipped=skipped)
    result.stdout.fnmatch_lines(["no case was judged*", "*unsupported: nothing is"])


@pytest.mark.slow
@pytest.mark.cold
def test_one_seed_and_count_give_the_same_cases_on_any_number_of_workers(project):
    project.write("""
    import hashlib

    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        data = case.program.SerializeToString() + b"".join(x.tobytes() for x in case.inputs.values())
        with open("log", "a") as file:
            print(hashlib.sha256(data).hexdigest(), file=file)
    """)

    def cases(*arguments):
        assert project.run("--aifuzz-examples=41", *arguments).ret == 0
        lines = sorted(project.lines("log"))
        os.remove("log")
        return lines

    alone = cases("--aifuzz-seed=7", "-p", "no:xdist")
    assert len(set(alone)) == 41
    assert cases("--aifuzz-seed=7", "-n2") == alone
    assert set(cases("--aifuzz-seed=8")).isdisjoint(alone)


@pytest.mark.slow
def test_every_worker_gets_a_shard_of_every_test_under_a_budget(project):
    project.write("""
    @pytest.mark.parametrize("n", range(7))
    def test_plain(n):
        pass

    @pytest.mark.parametrize("name", "abc")
    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case, name):
        with open("log", "a") as file:
            print(name, os.environ["PYTEST_XDIST_WORKER"], file=file)
    """)
    result = project.run("-n2", "--aifuzz-budget=3s")
    result.assert_outcomes(passed=13)
    assert set(project.lines("log")) == {f"{name} gw{n}" for name in "abc" for n in (0, 1)}
    result.stdout.fnmatch_lines(
        [f"aifuzz: --aifuzz-seed={project.report['seed']}", "* cases in * (*/s) with *"]
    )


def test_a_spent_budget_does_not_interrupt_the_cases_that_are_tried_to_get_one_judged(project):
    project.write("""
    from pytest_aifuzz.engine import budget

    budget._GRACE_SECONDS = 0
    tried = []

    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        tried.append(time.sleep(0.1))
        if len(tried) < 4:
            raise aifuzz.Unsupported("not yet")
    """)
    project.run("--aifuzz-budget=0.1s").assert_outcomes(passed=1)
    assert {name: n for name, n in project.report["verdicts"].items() if n} == {"unsupported": 3, "pass": 1}


@pytest.mark.slow
def test_progress_is_shown_while_an_item_runs(project):
    project.write("""
    from pytest_aifuzz.plugin.distributed import coordinator

    coordinator._PROGRESS_SECONDS = (1, 60)

    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        time.sleep(0.1)
    """)
    project.run("--aifuzz-budget=3s").stdout.fnmatch_lines(
        ["aifuzz: * cases in *, 0 distinct findings, * left"]
    )


def test_split_filters_and_a_custom_strategy(project):
    project.write("""
    import onnx
    from hypothesis import strategies as st

    @aifuzz.stage("high", format="onnx", ops=["Conv", "Pad", "Relu"], dtypes=["float32"], split="op", examples=5)
    def test_ops(case, request):
        assert request.node.name.split("-")[1] in ops(case) and ops(case) <= {"Conv", "Pad", "Relu"}

    @aifuzz.stage("high", format="onnx", passes=["ConvBNFusion"], split="pass", examples=5)
    def test_passes(case):
        assert "pattern conv_batch_norm" in case.origin or "pattern conv_affine_chain" in case.origin

    MODEL = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g (int64 x) => (int64 y) {y = Neg(x)}')

    @aifuzz.stage("high", format="onnx", strategy=st.integers(0, 9).map(lambda n: aifuzz.Case(MODEL, {"x": np.array(n)})))
    def test_own(case):
        aifuzz.check_outputs(case, {"y": -case.inputs["x"]})
    """)
    project.run().assert_outcomes(passed=5)
    chosen = collected(
        project.run("--collect-only", "-q", "--aifuzz-op=pad", "--aifuzz-op=Gemm", "-k", "test_ops")
    )
    assert chosen == ["test_ops[onnx-Pad-shard0]"]


def test_a_fixture_of_the_users_named_compiler_wins(project):
    project.write("""
    @pytest.fixture
    def compiler():
        return "mine"

    @aifuzz.stage("high", format="onnx", examples=2)
    def test_fuzz(case, compiler):
        assert compiler == "mine"
    """)
    project.run("-v").stdout.fnmatch_lines(["*test_fuzz[[]onnx-shard0] PASSED*"])


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_suite_without_fuzz_tests_is_left_alone(pytester, workers):
    pytester.makepyfile("""
    import sys
    import aifuzz

    def test_plain():
        assert not any(map(sys.modules.get, ["numpy", "onnx", "onnxruntime", "tvm", "openvino", "torch"]))
    """)
    result = pytester.runpytest_subprocess(workers, "-p", "no:cacheprovider", "--aifuzz-budget=1h")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= aifuzz =*")
    assert not [
        path for path in pytester.path.rglob("*") if "aifuzz" in path.name or path.name == ".hypothesis"
    ]


@pytest.mark.slow
def test_the_engine_is_not_loaded_until_it_is_needed(pytester):
    pytester.makepyfile("""
    import sys

    def test_plain():
        assert not {"msgspec", "pytest_aifuzz.plugin.activation"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    pytester.makepyfile(
        test_marked="""
    import pytest

    class TestIt:
        pytestmark = pytest.mark.aifuzz(stage="high", format="onnx", ops=["Relu"], examples=1)

        def test_fuzz(self, case):
            assert not case.program.graph.node
    """
    )
    result = pytester.runpytest_subprocess("test_marked.py")
    result.stdout.fnmatch_lines(["1 distinct finding in .aifuzz/findings"])


def test_an_interrupt_that_lands_in_a_finaliser_still_ends_the_run(project):
    project.write("""
        class Interrupted:
            def __del__(self):
                raise KeyboardInterrupt

        def interrupted(case):
            Interrupted()
            return case

        @aifuzz.stage("high", strategy=aifuzz.strategies.graphs().map(interrupted))
        def test_pass(case):
            pass
    """)
    assert project.run("--aifuzz-budget=1m").ret == pytest.ExitCode.INTERRUPTED
    assert project.report["cases"] < 1000
