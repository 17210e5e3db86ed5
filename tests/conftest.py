import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import warm
from folders import SUPPORT

PRELUDE = '''
import ctypes, os, time
import numpy as np
import pytest
import aifuzz

def pairs(case):
    """Each operator with an operator that reads its result."""
    made = {name: node.op_type for node in case.program.graph.node for name in node.output}
    return {(made[name], node.op_type) for node in case.program.graph.node for name in node.input if name in made}

def ops(case):
    return {node.op_type for node in case.program.graph.node}

def spoilt(outputs):
    return [~y if y.dtype == bool else np.where(y > 1, 0, 100).astype(y.dtype) for y in outputs]
'''


class Project:
    """A user's folder, in which pytest runs as a process of its own."""

    def __init__(self, pytester, run_module):
        self.pytester = pytester
        self._run_module = run_module
        self.path = pytester.path

    def write(self, source, name="test_it"):
        return self.pytester.makepyfile(**{name: PRELUDE + textwrap.dedent(source)})

    def run(self, *arguments):
        (self.path / "report.json").unlink(missing_ok=True)
        basetemp = tempfile.mkdtemp(prefix="runpytest-", dir=self.path)
        start = time.monotonic()
        run = self._run_module(
            "pytest", f"--basetemp={basetemp}", "--aifuzz-report=report.json", *arguments, cwd=Path.cwd()
        )
        print(run.stdout, run.stderr)
        return pytest.RunResult(
            run.returncode, run.stdout.splitlines(), run.stderr.splitlines(), time.monotonic() - start
        )

    @property
    def report(self):
        return json.loads((self.path / "report.json").read_text())

    @property
    def findings(self):
        return self.report["findings"]

    @property
    def folders(self):
        return sorted((self.path / ".aifuzz/findings").glob("[!.]*"))

    def lines(self, name):
        return (self.path / name).read_text().splitlines()


def libraries(request):
    """The dearest to import of those that the test needs."""
    needed = {name for marker in request.node.iter_markers("needs") for name in marker.args}
    return next((kind for kind in reversed(warm.IMPORTS) if kind in needed), "plain")


@pytest.fixture(autouse=True)
def only_the_frameworks_that_it_needs(request, monkeypatch):
    """TVM imports torch if it can, and torch Triton, which more than doubles what a test's processes cost to start."""
    hidden = [] if libraries(request) in ("torch", "keras") else ["torch", "keras"]
    if not any("triton" in marker.args for marker in request.node.iter_markers("needs")):
        hidden.append("triton")
    monkeypatch.setenv("HIDDEN_MODULES", " ".join(hidden))
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT / "hiding"), prepend=os.pathsep)


@pytest.fixture(scope="session")
def warm_interpreters():
    interpreters = {}
    yield interpreters
    for interpreter in interpreters.values():
        interpreter.close()


@pytest.fixture
def run_module(request, warm_interpreters, tmp_path_factory):
    """Runs `python -m MODULE`. It starts from nothing if the test is marked `cold`, or has changed the environment."""
    if "project" in request.fixturenames:
        request.getfixturevalue("pytester")

    def environment():
        return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}

    usual, kind = environment(), libraries(request)
    key = kind, os.environ["HIDDEN_MODULES"]

    def run(module, *arguments, cwd):
        arguments = [*map(str, arguments)]
        if request.node.get_closest_marker("cold") or environment() != usual or sys.platform != "linux":
            command = [sys.executable, "-m", module, *arguments]
            return subprocess.run(
                command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
            )
        if key not in warm_interpreters:
            warm_interpreters[key] = warm.Interpreter(kind, tmp_path_factory.mktemp("warm"))
        return warm_interpreters[key].run(module, arguments, cwd, timeout=300)

    return run


@pytest.fixture
def project(pytester, run_module, monkeypatch):
    for name in ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_XDIST_TESTRUNUID"):
        monkeypatch.delenv(name, raising=False)
    return Project(pytester, run_module)


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, run_module):
    """Runs `aifuzz` as a process of its own, in `tmp_path`."""

    def command(*arguments, cwd=tmp_path):
        run = run_module("aifuzz", *arguments, cwd=cwd)
        assert "Traceback" not in run.stderr, run.stderr
        return Finished(run.returncode, run.stdout, run.stderr)

    return command


def required(request, option):
    if not (value := request.config.getoption(option)):
        (pytest.fail if request.config.getoption("require_compilers") else pytest.skip)(f"needs {option}")
    return value


@pytest.fixture
def old_python(request):
    """An interpreter with the releases in tests/old-releases.txt. `nox -s tests` makes one."""
    return required(request, "--old-python")


@pytest.fixture
def other_plugins(request, project, monkeypatch):
    """They are kept out of the environment, where they would act on every test."""
    monkeypatch.setenv("PYTHONPATH", required(request, "--other-plugins"), prepend=os.pathsep)
