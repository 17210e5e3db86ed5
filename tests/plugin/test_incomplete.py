"""A run that is cut short or ends in an error writes its reports, and none of them reads as clean."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from processes import running, started, wait_for
from saved import aifuzz, chain, save, write_report

REPORTS = ["--aifuzz-html=page.html", "--aifuzz-markdown=summary.md", "--junitxml=out.xml"]
STUCK = """
import subprocess, sys

@pytest.fixture(scope="session")
def server():
    process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    yield
    process.kill()

@aifuzz.stage("high", format="onnx", ops=["Neg"])
def test_fuzz(case, server):
    open(f"stuck-{os.getpid()}", "w").close()
    time.sleep(300)
"""
PASSING = """
@aifuzz.stage("high", format="onnx", ops=["Neg"], examples=2)
def test_fuzz(case):
    pass
"""


@contextmanager
def stuck_run(project, *arguments, children=1, on_sigint=signal.SIG_DFL):
    """A run whose cases have got stuck. On leaving, it must end with all its processes."""
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, on_sigint)}
    with started(
        project, "--aifuzz-budget=5m", "--aifuzz-timeout=5m", *arguments, name="report", **options
    ) as run:
        assert wait_for(lambda: len([*project.path.glob("stuck-*")]) >= children, 120)
        family = psutil.Process(run.pid).children(recursive=True)
        try:
            yield run
            run.wait(60)
            assert wait_for(lambda: not running(family), 30)
        finally:
            for process in running(family):
                process.kill()


def assert_shown_as_incomplete(project, terminal, reason):
    assert project.report["complete"] is False
    assert any(reason in text for text in project.report["incomplete_because"])
    texts = [Path("page.html").read_text(), Path("summary.md").read_text().replace("\\", "")]
    # After an internal error, pytest prints no plugin's summary.
    for text in texts if "INTERNALERROR" in terminal else [*texts, terminal]:
        assert "incomplete, with nothing found so far" in text
        assert reason in text
        assert "no findings" not in text
        assert "0 distinct findings" not in text
    properties = ElementTree.parse("out.xml").findall("testsuite/properties/property")
    assert any(p.get("name") == "aifuzz_incomplete" and reason in p.get("value") for p in properties)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "send", "number"),
    [
        (0, os.kill, signal.SIGTERM),
        (0, os.killpg, signal.SIGTERM),
        (2, os.kill, signal.SIGTERM),
        (2, os.killpg, signal.SIGTERM),
        (1, os.killpg, signal.SIGINT),
    ],
    ids=["alone", "its group", "controller", "controller's group", "ctrl-c"],
)
def test_a_cancelled_run_writes_every_report_and_leaves_no_process(project, capsys, workers, send, number):
    project.write(STUCK)
    with stuck_run(project, f"-n{workers}", *REPORTS, children=workers or 1) as run:
        send(run.pid, number)
        if number == signal.SIGTERM:  # `timeout` sends it twice.
            send(run.pid, number)
    assert run.returncode == pytest.ExitCode.INTERRUPTED
    reason = "cancelled by SIGTERM" if number == signal.SIGTERM else "was interrupted"
    assert_shown_as_incomplete(project, Path("report").read_text(), reason)
    cases = ElementTree.parse("out.xml").findall("testsuite/testcase")
    assert [(case.get("name")[:9], case.find("failure").text) for case in cases] == [
        ("test_fuzz", "the run was cut short during this test")
    ] * (workers or 1)
    status, out, _ = aifuzz(capsys, "merge", "report.json", "--out", "joined")
    assert (status, reason in out, "no findings" in out) == (125, True, False)


@pytest.mark.slow
def test_a_finding_that_was_being_shrunk_is_reported_by_a_job_that_ignores_sigint(project):
    project.write("""
    import glob

    @aifuzz.stage("high", format="onnx", ops=["Neg"])
    def test_fuzz(case):
        if glob.glob(".aifuzz/findings/*"):
            open("stuck-shrinking", "w").close()
            time.sleep(300)
        raise KeyError("a bug")
    """)
    with stuck_run(project, "-n1", *REPORTS, on_sigint=signal.SIG_IGN) as run:
        run.terminate()
    assert [(f["id"], f["shrunk"]) for f in project.findings] == [(project.folders[0].name, False)]
    assert Path("summary.md").read_text().startswith("## aifuzz: incomplete, with 1 new finding\n")


@pytest.mark.slow
def test_a_killed_run_does_not_leave_an_earlier_report_in_the_place_of_its_own(project):
    write_report("report.json")
    project.write(STUCK.replace(", server", ""))
    with stuck_run(project) as run:
        run.kill()
    assert (project.report["complete"], project.report["cases"]) == (False, 0)


@pytest.mark.slow
@pytest.mark.parametrize("hook", ["pytest_sessionstart", "pytest_collection_finish", "pytest_sessionfinish"])
def test_sigterm_outside_any_test_loses_no_report(project, hook):
    project.write(PASSING)
    project.pytester.makeconftest(f"import signal\ndef {hook}(): signal.raise_signal(signal.SIGTERM)")
    finished = hook == "pytest_sessionfinish"
    assert project.run(*REPORTS).ret == (0 if finished else 2)
    assert project.report["incomplete_because"] == ([] if finished else ["the run was cancelled by SIGTERM"])
    assert all(os.path.exists(option.partition("=")[2]) for option in REPORTS)


def test_sigterm_keeps_its_meaning_for_forks_and_for_a_project_with_a_handler(project):
    project.write("""
    import multiprocessing, signal

    def test_a_fork_can_be_terminated():
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])
        process.start()
        process.terminate()
        process.join()
        assert process.exitcode == -signal.SIGTERM
    """)
    project.run().assert_outcomes(passed=1)
    project.write("import signal\ndef test_it(): signal.raise_signal(signal.SIGTERM)")
    project.pytester.makeconftest("import signal\nsignal.signal(signal.SIGTERM, lambda *_: None)")
    project.run().assert_outcomes(passed=1)


BROKEN = {
    "a fixture": ("@pytest.fixture(autouse=True)\ndef broken(): raise OSError", "", [], "ended in an error"),
    "a case": ("    return False", "", ["-n1"], "ended in an error"),
    "nothing judged": ("    raise aifuzz.Unsupported('all')", "", [], "ended in an error"),
    "a lost worker": ("    os.kill(os.getppid(), 9)", "", ["-n1"], "the worker gw0 was lost"),
    "an internal error": ("", "def pytest_runtest_logfinish(): raise KeyError", [], "internal error"),
    "collection": ("", "", ["-n1", "--continue-on-collection-errors"], "error during collection"),
    "an earlier failure": ("", "", ["-x"], "stopping after 1 failures"),
    "a usage error": ("", "", ["nowhere.py"], "usage error"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_run_is_incomplete(project, fault):
    source, conftest, arguments, reason = BROKEN[fault]
    project.write(PASSING + source)
    project.pytester.makeconftest(conftest)
    first = {"collection": "import nothing_of_that_name", "an earlier failure": "def test_first(): assert 0"}
    project.pytester.makepyfile(test_first=first.get(fault, ""))
    result = project.run(*REPORTS, *arguments)
    assert result.ret != 0
    assert_shown_as_incomplete(project, result.stdout.str(), reason)


def test_a_report_of_the_ini_file_is_replaced_if_the_fuzz_tests_could_not_be_collected(project):
    project.pytester.makeini("[pytest]\naifuzz_html = page.html")
    project.write("def test_ordinary(): assert False")
    project.run("-x").assert_outcomes(failed=1)
    assert not Path("page.html").exists()
    project.write(f"import nothing_of_that_name\n{PASSING}")
    project.run().assert_outcomes(errors=1)
    assert "error during collection" in Path("page.html").read_text()


def test_findings_skips_and_failures_of_ordinary_tests_leave_a_run_complete(project):
    project.write(f"""{PASSING}    assert False

@aifuzz.stage("high", format="onnx", ops=["Neg"], examples=2)
def test_skipped(case):
    pytest.skip("not today")

def test_ordinary(no_such_fixture):
    pass
""")
    project.run("--aifuzz-isolation=none").assert_outcomes(failed=1, skipped=1, errors=1)
    assert (project.report["complete"], project.report["incomplete_because"]) == (True, [])


def test_a_joined_report_is_complete_only_if_each_run_is(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_report("without the key.json", shard="1/2")
    write_report("cut.json", shard="2/2", complete=False, incomplete_because=["the worker gw0 was lost"])
    write_report("errors without the key.json", no_verdict={"error": 1})

    def merge(out, *sources):
        status, said, _ = aifuzz(capsys, "merge", *sources, "--out", out)
        return status, json.loads(Path(out, "report.json").read_text())["complete"], said

    assert merge("a", "without the key.json")[:2] == (0, True)
    assert merge("b", "errors without the key.json")[:2] == (125, False)
    status, complete, said = merge("a", "cut.json")
    assert (status, complete) == (125, False)
    assert "incomplete: shard 2/2: the worker gw0 was lost" in said
    assert aifuzz(capsys, "report", "a")[1] == "aifuzz-report.html: incomplete, with nothing found so far\n"
    save("found", chain("Neg"))
    assert merge("a", "found")[:2] == (1, False)

    write_report("begun.json", id="one run", complete=False, cases=0)
    write_report("ended.json", id="one run")
    assert [merge("c", name)[0] for name in ("begun.json", "ended.json", "begun.json")] == [125, 0, 0]

    Path("half.json").write_text('{"schema": 1, "seed": 1, "ca')
    status, said, _ = aifuzz(capsys, "report", "ended.json", "half.json")
    assert (status, "no findings" in said) == (2, False)
