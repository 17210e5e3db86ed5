"""Watches the processes of a run from outside."""

import contextlib
import subprocess
import sys
import time

import psutil


def wait_for(condition, seconds):
    until = time.monotonic() + seconds
    while not condition() and time.monotonic() < until:
        time.sleep(0.05)
    return condition()


def running(processes):
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return alive


@contextlib.contextmanager
def started(project, *arguments, name="output", **options):
    """pytest in the background, with its output in the file `name`."""
    command = [sys.executable, "-m", "pytest", f"--aifuzz-report={name}.json", *arguments]
    with (project.path / name).open("w") as output:
        run = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield run
    finally:
        run.kill()
        run.wait()
