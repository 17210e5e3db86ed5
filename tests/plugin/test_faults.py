"""Faults of the machine end in a clear message, with no finding lost, no false finding and no process left.

A killed controller is in test_isolation, and damaged and newer files are in test_bad_input.
"""

import ctypes
import json
import os

import psutil
import pytest
from processes import running, started, wait_for

CONV = """
@aifuzz.stage("high", format="onnx", examples=30)
def test_fuzz(case):
    assert "Conv" not in ops(case)
"""


@pytest.mark.slow
def test_a_killed_worker_loses_no_finding_and_leaves_no_process(project):
    project.write("""
    import glob, pathlib

    @aifuzz.stage("high", format="onnx", examples=60)
    def test_fuzz(case):
        if glob.glob(".aifuzz/findings/" + "?" * 10) and not os.path.exists("victim"):
            pathlib.Path("pids").write_text(f"{os.getppid()} {os.getpid()}")
            os.rename("pids", "victim")
            time.sleep(300)
        assert "Conv" not in ops(case)

    @aifuzz.stage("high", format="onnx", examples=4)
    def test_later(case):
        pass
    """)
    with started(project, "-n1", "--aifuzz-timeout=5m") as run:
        assert wait_for((project.path / "victim").exists, 120)
        worker, child = (psutil.Process(int(pid)) for pid in project.lines("victim")[0].split())
        worker.kill()
        assert run.wait(120) == pytest.ExitCode.TESTS_FAILED
    assert wait_for(lambda: not running([child]), 30)
    output = (project.path / "output").read_text()
    assert "crashed while running" in output
    assert "1 failed, 1 passed" in output
    assert [f["ops"] for f in json.loads((project.path / "output.json").read_text())["findings"]] == [
        ["Conv"]
    ]


def test_a_child_that_is_killed_from_outside_is_no_finding(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", examples=3)
    def test_fuzz(case):
        if not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), 9)
    """)
    project.run().assert_outcomes(passed=1)
    assert (project.report["no_verdict"], project.folders) == ({"unconfirmed": 1}, [])


def test_a_full_disk_is_named_and_is_no_finding(project):
    project.pytester.makeconftest("""
    import errno, os

    def fsync(descriptor):
        if ".aifuzz" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.fsync = fsync
    """)
    project.write(f"""{CONV}
@aifuzz.stage("high", format="onnx", examples=2)
def test_writes(case):
    with open("/dev/full", "w") as file:
        file.write("a compiled model")
""")
    result = project.run()
    assert [(f["ops"], f["path"]) for f in project.findings] == [(["Conv"], "")]
    result.stdout.fnmatch_lines(
        ["*= Conv*", "a disk is full *", "warning: cannot save findings in *: No space left*"]
    )
    assert list((project.path / ".aifuzz/findings").iterdir()) == []


def without_the_privileges_of_root():
    drop_from_bounding_set, override_permissions = 24, 1
    ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0)


@pytest.mark.slow
def test_a_read_only_directory_is_named(project):
    project.write(CONV)
    (project.path / ".aifuzz").mkdir(0o555)
    with started(project, preexec_fn=without_the_privileges_of_root) as run:
        assert run.wait(120) == pytest.ExitCode.USAGE_ERROR
    assert ".aifuzz: Permission denied" in (project.path / "output").read_text()


@pytest.mark.slow
def test_two_runs_share_one_directory_beside_a_half_written_finding(project):
    project.write(CONV)
    draft = project.path / ".aifuzz/findings/.0123abcd"
    draft.mkdir(parents=True)
    (draft / "finding.json").write_text('{"schema": 1, "id": "01')
    with (
        started(project, "--aifuzz-seed=1", name="one") as one,
        started(project, "--aifuzz-seed=2", name="two") as two,
    ):
        assert [one.wait(120), two.wait(120)] == [pytest.ExitCode.TESTS_FAILED] * 2
    (folder,) = project.folders
    for name in ("one", "two"):
        report = json.loads((project.path / f"{name}.json").read_text())
        assert (report["warnings"], [f["path"] for f in report["findings"] if f["shrunk"]]) == (
            [],
            [f".aifuzz/findings/{folder.name}"],
        )
    assert {"finding.json", "model.onnx", "repro.py"} <= set(os.listdir(folder))


def test_a_flood_of_output_is_cut_and_is_no_finding(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", ops=["Relu"], examples=1)
    @pytest.mark.parametrize("fails", [False, True])
    def test_fuzz(case, fails):
        if not fails or not os.path.exists("flooded"):
            for _ in range(200):
                os.write(1, b"\\xff\\x1b[2Jx" * 2**17)
        if fails:
            open("flooded", "w").close()
        print("last words")
        assert not fails
    """)
    result = project.run()
    result.assert_outcomes(passed=1, failed=1)
    assert len(project.findings) == 1
    assert len(result.stdout.str()) < 20_000
    assert "last words" in (project.folders[0] / "finding.json").read_text()
