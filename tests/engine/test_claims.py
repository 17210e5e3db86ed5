"""Workers that meet one bug at the same time shrink it once, and lose no failure that has had to wait."""

import pytest

pytestmark = pytest.mark.slow

#: Notes each shrinking, and makes it last until the other workers have met a failure too.
NOTING = """
    import time
    from pytest_aifuzz.triage import minimising

    def noted(investigation, until, shrink=minimising.shrink_structure):
        with open("shrunk.txt", "a") as file:
            print(os.environ["PYTEST_XDIST_WORKER"], file=file)
        deadline = time.monotonic() + 20
        while len(set(open("failed.txt").read().split())) < 3 and time.monotonic() < deadline:
            time.sleep(0.05)
        shrink(investigation, until)

    minimising.shrink_structure = noted

    def fail():
        with open("failed.txt", "a") as file:
            print(os.environ["PYTEST_XDIST_WORKER"], file=file)
        raise AssertionError("planted")
"""


def test_one_bug_is_shrunk_once_however_many_workers_meet_it(project):
    project.write(f"""{NOTING}
    @aifuzz.stage("high", format="onnx", ops=["Abs", "Neg"], dtypes=["float32"])
    def test_fuzz(case):
        if "Neg" in ops(case):
            fail()
    """)
    project.run("-n3", "--aifuzz-budget=6s", "--aifuzz-feedback=none").assert_outcomes(failed=3)
    assert len(set(project.lines("failed.txt"))) == 3
    assert len(project.lines("shrunk.txt")) == 1
    assert [finding["ops"] for finding in project.findings] == [["Neg"]]


def test_another_bug_with_the_same_symptom_gets_its_turn(project):
    project.write(f"""{NOTING}
    GUILTY = {{"gw0": "Abs", "gw1": "Abs", "gw2": "Neg"}}

    @aifuzz.stage("high", format="onnx", ops=["Abs", "Neg"], dtypes=["float32"])
    def test_fuzz(case):
        if GUILTY[os.environ["PYTEST_XDIST_WORKER"]] in ops(case):
            fail()
    """)
    project.run("-n3", "--aifuzz-budget=6s", "--aifuzz-feedback=none").assert_outcomes(failed=3)
    assert {"Abs", "Neg"} == {op for finding in project.findings for op in finding["ops"]}
