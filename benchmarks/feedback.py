"""Native functions of a compiler that a run reaches with feedback and without, in the same CPU time.

Both arms are pytest runs with the same probes. The plain arm names the stage's strategy as its own, so its cases are
measured but never mutated. Each run is interrupted when it and its children have used their time. Failures are counted
but not shrunk, because shrinking one bug can take most of a run, and luck would then decide.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

TEST = """
import aifuzz
from pytest_aifuzz.engine.loop import Loop
from pytest_aifuzz.triage.pipeline import TriageResult
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.stages import load_generator

assert Loop._triage
Loop._triage = lambda self, case, outcome: TriageResult(outcome)
strategy = None if {guided} else load_generator("high", {format!r}).strategy(Selection())


@aifuzz.stage("high", format={format!r}, compilers=[{compiler!r}], strategy=strategy)
def test_it(case, compiler):
    compiler.check(case)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--compiler", default="onnxruntime")
parser.add_argument("--format", default="onnx")
parser.add_argument("--seconds", type=float, default=60, help="CPU time for each run")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--feedback", default="passes,native", help="the signals, which must include native")
options = parser.parse_args()
# A background job ignores interrupts, and the runs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def cpu_seconds(root: psutil.Process) -> float:
    """Of a process, its living descendants, and those that they have waited for."""
    total = 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def run(folder: Path, seed: int, guided: bool) -> tuple[dict, float]:
    folder.mkdir()
    (folder / "test_it.py").write_text(
        TEST.format(guided=guided, format=options.format, compiler=options.compiler)
    )
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--aifuzz-budget=24h",
        f"--aifuzz-seed={seed}",
    ]
    command += [f"--aifuzz-feedback={options.feedback}", "--aifuzz-report=report.json"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as pytest,
    ):
        root, cpu = psutil.Process(pytest.pid), 0.0
        while pytest.poll() is None and (cpu := cpu_seconds(root)) < options.seconds:
            time.sleep(min(2, max(0.1, (options.seconds - cpu) / 4)))
        if pytest.poll() is not None:
            sys.exit((folder / "log").read_text())
        pytest.send_signal(signal.SIGINT)
    return json.loads((folder / "report.json").read_text()), cpu


functions = {False: [], True: []}
with tempfile.TemporaryDirectory() as scratch:
    print("seed  feedback  CPU s   cases  mutants  functions  passes  pairs  failures")
    for seed in range(1, options.seeds + 1):
        for guided in (False, True):
            folder = Path(scratch, f"{seed}-{guided}")
            report, cpu = run(folder, seed, guided)
            coverage = report["coverage"][options.compiler]
            reached, mutants = coverage["reached"], coverage["cases"].get("mutant", 0)
            failures = sum(
                report["verdicts"].get(name, 0) for name in ("crash", "mismatch", "hang", "memory")
            )
            functions[guided].append(reached["native"])
            print(
                f"{seed:4}  {'yes' if guided else 'no':>8}  {cpu:5.1f}  {report['cases']:6}  {mutants:7}  {reached['native']:9}  "
                f"{reached.get('passes', 0):6}  {reached.get('pairs', 0):5}  {failures:8}",
                flush=True,
            )

plain, fed = (statistics.mean(functions[guided]) for guided in (False, True))
wins = sum(ours > theirs for theirs, ours in zip(functions[False], functions[True], strict=True))
print(
    f"mean: {fed:.0f} with feedback, {plain:.0f} without ({fed / plain - 1:+.1%}); more in {wins} of {options.seeds} seeds"
)
sys.exit(fed <= plain)
