"""Signals from outside and a busy machine cause no finding, and hide no real crash or hang."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import onnx
import psutil
import pytest
from models import case_of
from scripted import Triage

from pytest_aifuzz.core.outcome import Failure, FailureSite, Outcome, Verdict
from pytest_aifuzz.isolation.resources import ResourceMonitor

SIGNALS = [
    "SIGTERM",
    "SIGINT",
    "SIGHUP",
    "SIGQUIT",
    "SIGKILL",
    "SIGUSR2",
    "SIGALRM",
    "SIGSEGV",
    "SIGABRT",
    "SIGBUS",
]
ONE_CASE = """
import onnx, signal, subprocess, sys
from hypothesis import strategies as st

MODEL = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g (float x) => (float y) {y = Neg(x)}')
CASE = st.just(aifuzz.Case(MODEL, {"x": np.ones((), "f")}))
one_case = aifuzz.stage("high", strategy=CASE, examples=1)

def first_time(name):
    return not os.path.exists(name) and not open(name, "w").close()

def kill_from_outside(name):
    subprocess.run(["sh", "-c", f"kill -{getattr(signal, name).value} {os.getpid()}"])
    time.sleep(60)
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "--aifuzz-isolation=fresh"])
def test_a_test_body_that_is_ended_once_from_outside_is_no_finding(project, mode):
    project.write(f"""{ONE_CASE}
@aifuzz.stage("high", strategy=CASE, examples=2)
@pytest.mark.parametrize("name", {SIGNALS})
def test_fuzz(case, name):
    if first_time(name):
        kill_from_outside(name)
""")
    project.run(mode).assert_outcomes(passed=len(SIGNALS))
    assert (project.report["no_verdict"], project.folders) == ({"unconfirmed": len(SIGNALS)}, [])
    assert all(any(name in warning for warning in project.report["warnings"]) for name in SIGNALS)


def test_a_real_fault_or_a_signal_that_comes_back_is_a_finding(project):
    project.write(f"""{ONE_CASE}
@one_case
def test_faults_once(case):
    if first_time("fault"):
        ctypes.string_at(0)

@one_case
def test_always_terminated(case):
    kill_from_outside("SIGTERM")
""")
    project.run().assert_outcomes(failed=2)
    found = {(f["title"].partition("killed by ")[2].split()[0], f["flaky"]) for f in project.findings}
    assert found == {("SIGSEGV", True), ("SIGTERM", False)}


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    ("name", "launch", "moment", "verdict"),
    [
        ("SIGINT", "exec", "run", "unconfirmed"),
        ("SIGSEGV", "exec", "run", "unconfirmed"),
        ("SIGTERM", "", "run", "unconfirmed"),
        ("SIGTERM", "exec", "load", "pass"),
    ],
)
def test_another_interpreter_that_is_ended_once_is_no_finding(
    command, tmp_path, name, launch, moment, verdict
):
    """The interpreter is ours behind a script, and sends itself the signal when the child first calls `moment`."""
    (tmp_path / "victim.py").write_text(f"""
import os, signal, sys

def trace(frame, event, argument):
    in_child = os.getsid(0) != int(os.environ["SESSION"])
    if frame.f_code.co_filename == "<driver>" and frame.f_code.co_name == "{moment}" and in_child:
        if not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), signal.{name})

del sys.argv[:3]
os.environ["SESSION"] = open("session").read()
sys.settrace(trace)
exec(sys.argv[0], {{"__name__": "__main__"}})
""")
    (python := tmp_path / "python").write_text(f"""#!/bin/sh
[ -e session ] || {sys.executable} -S -c 'import os; print(os.getsid(0))' > session
{launch} {sys.executable} victim.py "$@"
""")
    python.chmod(0o755)
    onnx.save(case_of("(float[2] x) => (float[2] y) {y = Neg(x)}").program, tmp_path / "a.onnx")
    run = command("check", "a.onnx", "--compiler=onnxruntime", f"--python={python}")
    assert (tmp_path / "killed").exists()
    assert run.out.startswith(verdict), run


@pytest.mark.parametrize(("deaths", "saved"), [(1, 0), (100, 1)])
def test_a_death_is_confirmed_even_if_the_budget_has_ended(tmp_path, deaths, saved):
    failure = Failure(Verdict.CRASH, FailureSite(), "killed by SIGTERM", signal=signal.SIGTERM.value)
    outcomes = [Outcome(Verdict.CRASH, failure, signal_was_sent=True)] * deaths
    run = Triage(tmp_path, lambda case: bool(outcomes) and outcomes.pop())
    run.runner.cutoff = time.monotonic() - 1
    run.result(case_of("(float[2] x) => (float[2] y) {y = Neg(x)}", x=[1, 2]))
    assert len(run.saved) == saved


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    ["while :; do :; done", "while :; do sh -c :; done", "while :; do sleep 0.01; done", "sleep 1000"],
    ids=["loop", "short processes", "polling", "blocked"],
)
def test_a_subprocess_that_never_ends_is_a_hang(project, script):
    project.write(f"""
    from contextlib import closing
    import subprocess
    from pytest_aifuzz.core import registry, run_options, settings
    from pytest_aifuzz.core.format import load_format
    from pytest_aifuzz.isolation import child, runners

    def test_it():
        workload = child.Workload(lambda case: subprocess.run(["sh", "-c", {script!r}]))
        with closing(runners.IsolatedRunner(workload, settings.Limits(0.3), command=None, harmless_threads=0)) as runner:
            assert runner.run(load_format("onnx").trivial(), run_options.RunOptions()).verdict == "hang"
    """)
    project.run().assert_outcomes(passed=1)


#: Once it is told to, it spins at the lowest priority in a thread or in a subprocess, while its main thread sleeps.
STARVED = """
import os, sys, threading

def spin():
    os.nice(19)
    while True:
        pass

print(flush=True)
input()
if sys.argv[1] == "thread":
    threading.Thread(target=spin).start()
elif os.fork():
    os.wait()
else:
    spin()
"""


@contextmanager
def on_one_processor(*arguments):
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            os.sched_setaffinity(process.pid, [min(os.sched_getaffinity(0))])
            yield process
        finally:
            for member in [*psutil.Process(process.pid).children(), process]:
                member.kill()


def is_exceeded_within(monitor, timeout, seconds):
    until = time.monotonic() + seconds
    while not (exceeded := monitor.exceeded(timeout)) and time.monotonic() < until:
        time.sleep(0.02)
    return exceeded


@pytest.mark.slow
@pytest.mark.parametrize("worker", ["thread", "subprocess"])
def test_waiting_for_a_busy_processor_does_not_count_towards_the_limit(worker):
    timeout = 0.3
    with on_one_processor(sys.executable, "-S", "-c", STARVED, worker) as test:
        test.stdout.readline()
        monitor = ResourceMonitor(test.pid)
        with on_one_processor("sh", "-c", "while :; do :; done"):
            test.stdin.write(b"\n")
            test.stdin.flush()
            monitor.begin_case()
            # It gets a seventieth of the processor.
            assert not is_exceeded_within(monitor, timeout, 6 * timeout)
        for process in psutil.Process(test.pid).children() or [psutil.Process(test.pid)]:
            assert sum(process.cpu_times()[:2]) < timeout
