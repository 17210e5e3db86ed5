"""Runs pytest on the tests in a folder as their author would, and counts the CPU time of all its processes."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from measure import PR_SET_CHILD_SUBREAPER, Measurement, children_cpu

from pytest_aifuzz.core.arrays import read_npz
from pytest_aifuzz.core.case import Case
from pytest_aifuzz.core.format import load_format


def run_pytest(*arguments: str, folder: Path, environment: dict | None = None) -> Measurement:
    """Leaves what pytest printed in `output.txt`. Raises `RuntimeError` unless it passed or had findings."""
    # Orphans then come to this process, and their time is counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Without this, pytest would take the settings of a project above the folder.
    (folder / "pytest.ini").touch()
    command = [sys.executable, "-m", "pytest", "--aifuzz-report=report.json", *arguments]
    cpu, start = children_cpu(), time.monotonic()
    run = subprocess.run(
        command, cwd=folder, env=os.environ | (environment or {}), capture_output=True, text=True
    )
    wall = time.monotonic() - start
    (folder / "output.txt").write_text(run.stdout + run.stderr)
    if run.returncode not in (0, 1):
        raise RuntimeError(f"pytest exited with {run.returncode}:\n{run.stdout}{run.stderr}")
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return Measurement(json.loads((folder / "report.json").read_text()), wall, children_cpu() - cpu)


def saved_case(finding: Path, format_name: str, prefix: str = "") -> Case:
    """Return the case in a finding's folder, or with the prefix "original_", the case as it was drawn."""
    format = load_format(format_name)
    program = format.read(finding / f"{prefix}{format.filename}")
    return format.bind(program, read_npz(finding / f"{prefix}inputs.npz"), "a finding")
