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

    @property
    def judged(self) -> int:
        verdicts = self.report["verdicts"]
        return self.report["cases"] - verdicts.get("unsupported", 0) - verdicts.get("undefined", 0)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_suite(*options: str) -> Measurement:
    """Starts in an empty folder, so every bug is shrunk anew."""
    if sys.platform == "linux":
        # Orphans then come to this process, and their time is counted too.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--pyargs",
        "aifuzz.suite",
        "--aifuzz-stage=high",
        "--aifuzz-report=report.json",
        *options,
    ]
    with tempfile.TemporaryDirectory() as folder:
        cpu, start = children_cpu(), time.monotonic()
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        wall = time.monotonic() - start
        if run.returncode > 1:
            sys.exit(run.stdout + run.stderr)
        while True:
            try:
                os.wait()
            except ChildProcessError:
                break
        return Measurement(json.loads(Path(folder, "report.json").read_text()), wall, children_cpu() - cpu)
