"""Beside pytest-cov, pytest-randomly and pytest-timeout."""

import pytest


@pytest.mark.parametrize("workers", [0, 2])
def test_a_budget_outlasts_the_suites_time_limit_in_any_order_and_under_coverage(
    project, other_plugins, workers
):
    project.write("""
        @aifuzz.stage("high", format="onnx", ops=["Abs", "Neg"])
        def test_fuzz(case):
            with open("log", "a") as log:
                print("fuzz", file=log)
            assert "Neg" not in ops(case)

        @pytest.mark.parametrize("number", range(3))
        def test_ordinary(number):
            with open("log", "a") as log:
                print("ordinary", file=log)
    """)
    options = ["--cov=.", "--timeout=2", "--randomly-seed=1", "--aifuzz-budget=4s", "--aifuzz-seed=0"]
    result = project.run(f"-n{workers}", *options)
    result.assert_outcomes(passed=3, failed=workers or 1)
    for line in ("Using --randomly-seed=1", "timeout: 2.0s", "TOTAL *%"):
        result.stdout.fnmatch_lines([line])
    assert "Timeout" not in result.stdout.str()
    assert {"Neg" in finding["ops"] for finding in project.findings} == {True}
    assert workers or project.lines("log")[:4] == [*["ordinary"] * 3, "fuzz"]


def test_a_time_limit_on_the_test_itself_holds(project, other_plugins):
    """The alarm rings only once. The body sleeps so that it rings while pytest waits, where nothing can swallow it."""
    project.write("""
        @pytest.mark.timeout(4)
        @aifuzz.stage("high", format="onnx")
        def test_fuzz(case):
            time.sleep(8)
    """)
    project.run("--aifuzz-budget=1m").stdout.fnmatch_lines(["*Timeout (>4.0s)*", "*1 failed*"])
