"""Shards of a CI matrix, and real socket workers on loopback that have folders and clocks of their own."""

import json
import shutil
import subprocess
import sys

import psutil
import pytest
from processes import running, started, wait_for

from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.shards import Shard
from pytest_aifuzz.plugin.distributed.exchange import Exchange, FileBundle

SERVER = """
import socket, sys, time
import execnet
from execnet.script import socketserver

def ahead(clock):
    return lambda: clock() + float(sys.argv[1])

time.time, time.monotonic = ahead(time.time), ahead(time.monotonic)
socketserver.execmodel = execnet.gateway_base.get_execmodel("thread")
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
sys.stdout = sys.stderr
socketserver.startserver(listener)
"""


@pytest.fixture
def machines(project, tmp_path):
    """Starts two, each with a copy of the project's files. Gives pytest's arguments and their processes."""
    servers = []

    def start():
        arguments = ["--dist=load"]
        for name, skew in (("east", 86_400), ("west", -5)):
            shutil.copytree(
                project.path, tmp_path / name, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
            )
            command = [sys.executable, "-c", SERVER, str(skew)]
            servers.append(subprocess.Popen(command, cwd=tmp_path / name, stdout=subprocess.PIPE, text=True))
            arguments.append(f"--tx=socket=127.0.0.1:{servers[-1].stdout.readline().strip()}//chdir=.")
        return arguments, servers[-2:]

    yield start
    for server in servers:
        server.kill()
        server.communicate()


@pytest.mark.slow
def test_findings_and_the_corpus_reach_the_controller_and_go_out_again(project, machines, tmp_path):
    source = """
    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        with open("ran", "a") as file:
            print(len(ops(case)), file=file)
        if "Relu" in ops(case):
            pass
        assert {op!r} not in ops(case)
    """
    project.write(source.format(op="Conv"))
    result = project.run(*machines()[0], "--aifuzz-budget=8s", "--aifuzz-seed=0")
    result.assert_outcomes(failed=2)
    (folder,) = project.folders
    assert [str(project.path / f["path"]) for f in project.findings] == [str(folder)]
    result.stdout.fnmatch_lines(
        [f"*replay: *pytest test_it.py::test_fuzz --aifuzz-replay=.aifuzz/findings/{folder.name}"]
    )
    assert list(project.path.glob(".aifuzz/search/*/*.msgpack"))
    assert [path.parent.name for path in sorted(tmp_path.glob("*/ran"))] == ["east", "west"]
    assert not list(tmp_path.glob("*/.aifuzz"))
    assert str(tmp_path / "east") not in (text := (folder / "repro.py").read_text())
    assert str(tmp_path / "west") not in text

    project.write(source.format(op="Fixed"))
    project.run(*machines()[0], "--aifuzz-budget=3s").assert_outcomes(passed=3)
    assert project.report["fixed"] == [folder.name]
    assert next(iter(project.report["coverage"].values()))["cases"]["stored"]


@pytest.mark.slow
def test_a_lost_machine_loses_nothing_that_it_had_found(project, machines, tmp_path):
    project.write("""
    @aifuzz.stage("high", format="onnx")
    def test_fuzz(case):
        assert "Conv" not in ops(case) or os.path.basename(os.getcwd()) == "west"

    @aifuzz.stage("high", format="onnx")
    def test_later(case):
        pass
    """)
    arguments, (east, _) = machines()
    with started(project, *arguments, "--aifuzz-budget=16s", "--aifuzz-seed=0") as run:
        assert wait_for(lambda: "aifuzz: found" in (project.path / "output").read_text(), 120)
        family = psutil.Process(east.pid).children(recursive=True)
        east.kill()
        assert run.wait(120) == pytest.ExitCode.TESTS_FAILED
    assert wait_for(lambda: not running(family), 30)
    report = json.loads((project.path / "output.json").read_text())
    assert (
        [str(project.path / f["path"]) for f in report["findings"]]
        == [str(folder) for folder in project.folders]
        != []
    )
    assert "is lost, with what it had yet to run" in report["warnings"][0]
    assert all(row["cases"] for row in report["tests"].values())
    assert len(report["tests"]) == 2


def test_a_worker_cannot_write_outside_the_directory(tmp_path):
    names = ("../x", "search/../../x", "/x", "findings/x", "low/.x")
    bundle = FileBundle({"..": {"x": b""}, "a": {"../../x": b""}}, dict.fromkeys(names, b""), [".."])
    assert Exchange(tmp_path / "directory").receive(bundle) == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_shards_split_the_cases_without_overlap(project):
    project.write("""
    import hashlib

    @aifuzz.stage("high", format="onnx", examples=13)
    def test_fuzz(case):
        with open(os.environ["LOG"], "a") as file:
            print(hashlib.md5(case.program.SerializeToString()).hexdigest(), file=file)

    @aifuzz.stage("high", format="onnx", examples=1)
    def test_one(case):
        pass
    """)
    runs = {"all": [], "first": ["--aifuzz-shard=1/2"], "second": ["--aifuzz-shard=2/2", "-n2"]}
    for name, arguments in runs.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LOG", name)
            project.run(*arguments).assert_outcomes(passed=2)
    assert sorted(project.lines("first") + project.lines("second")) == sorted(project.lines("all"))
    assert (len(project.lines("second")), project.report["shard"]) == (6, "2/2")


def test_a_matrix_may_count_from_zero_or_one():
    assert {Shard.parse(f"{i}/3") for i in (0, 1, 2)} == {Shard.parse(f" {i} / 3") for i in (1, 2, 3)}
    for text in ("4/3", "1/0", "0/0", "1", "-1/2", "a/b"):
        with pytest.raises(UsageError, match="expected I/N"):
            Shard.parse(text)
