"""Runs pytest as a user would, and counts the CPU time of every process that it starts."""

import ctypes
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Measurement:
    report: dict
    wall: float
    cpu: float


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_suite(
    *options: str, folder: Path | None = None, environment: dict | None = None, python: str = sys.executable
) -> Measurement:
    """Starts in an empty folder, so every bug is shrunk anew."""
    if sys.platform == "linux":
        # Orphans then come to this process, and their time is counted too.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    command = [python, "-m", "pytest", "--pyargs", "aifuzz.suite", "--aifuzz-report=report.json"]
    with tempfile.TemporaryDirectory() as temporary:
        folder, env = folder or Path(temporary), os.environ | (environment or {})
        # Without this, pytest would take the settings of a project above the folder.
        (folder / "pytest.ini").touch()
        cpu, start = children_cpu(), time.monotonic()
        run = subprocess.run([*command, *options], cwd=folder, env=env, capture_output=True, text=True)
        wall = time.monotonic() - start
        (folder / "output.txt").write_text(run.stdout + run.stderr)
        if run.returncode > 1:
            sys.exit(run.stdout + run.stderr)
        while True:
            try:
                os.wait()
            except ChildProcessError:
                break
        return Measurement(json.loads(Path(folder, "report.json").read_text()), wall, children_cpu() - cpu)
