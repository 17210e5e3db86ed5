"""A run with a budget fuzzes while its caches are being made."""

from contextlib import nullcontext

import pytest

from pytest_aifuzz.engine.preparation import EarlyThenUsual


class Named:
    def __init__(self, name, gaps=0):
        self.name, self.gaps = name, gaps

    def case(self, index):
        self.gaps -= 1
        return f"{self.name} {index}" if self.gaps < 0 else None


def test_the_usual_cases_of_a_shard_begin_at_its_first_and_an_early_one_can_be_had_again():
    is_preparing = [True]
    cases = EarlyThenUsual(
        Named("early", gaps=2), lambda: Named("usual"), lambda: is_preparing[0], nullcontext
    )
    assert [cases.case(index) for index in (1, 4)] == ["early 1", "early 4"]
    is_preparing[0] = False
    assert [cases.case(index) for index in (7, 4, 10)] == ["usual 1", "early 4", "usual 4"]


@pytest.mark.slow
def test_instances_run_before_all_are_recorded_and_even_a_short_run_leaves_the_cache_whole(
    project, monkeypatch, tmp_path
):
    monkeypatch.setenv("AIFUZZ_CACHE", str(tmp_path))
    project.write("""
        import glob

        @aifuzz.stage("load", format="onnx")
        def test_fuzz(case):
            with open("archives.txt", "a") as file:
                print(len(glob.glob(os.environ["AIFUZZ_CACHE"] + "/*.zip")), file=file)
    """)
    result = project.run("-n2", "--aifuzz-budget=1s")
    result.assert_outcomes(passed=2)
    assert result.stdout.str().count("filling the cache in the background") == 1
    assert project.lines("archives.txt")[0] == "0"
    assert [path.suffix for path in tmp_path.iterdir() if path.suffix != ".lock"] == [".zip"]


@pytest.mark.needs("tvm")
def test_with_a_budget_a_test_that_would_wait_for_a_cache_comes_late(project):
    project.write("""
        @aifuzz.stage("low", format="tir")
        def test_waits(case):
            pass

        @aifuzz.stage("high", format="onnx")
        def test_ready(case):
            pass
    """)
    project.run("--collect-only", "-q", "--aifuzz-budget=1m").stdout.fnmatch_lines(["*ready*", "*waits*"])
    project.run("--collect-only", "-q").stdout.fnmatch_lines(["*waits*", "*ready*"])
