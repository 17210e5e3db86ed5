"""Plants a second fault in the operator or pass of published bugs, and counts the runs that turn red.

The bugs are drawn from those with wrong results on ONNX, since a planted wrong result has their very symptom.
Each run has the published list on, and stops at its first new finding. A red run counts only if the fault is its cause:
the finding's case passes without the fault, or the same run without the fault is green. Otherwise that run has met a
real bug that the list lacks, which is added to the known issues before the run with the fault is repeated.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_aifuzz.core.arrays import unpack
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.store import load_case
from pytest_aifuzz.results.known import shipped_bugs
from pytest_aifuzz.stages import load_generator

KINDS = (
    "every element",
    "the last of more than four elements",
    "float32 only",
    "the published dtype only",
    "rank 3 and more",
)
EXAMPLES = {"onnxruntime": 400, "openvino": 120, "tvm": 60}
MAX_RUNS = 4


def selection(finding):
    """The options that aim a run at the bug's pass or operators, or None if no stage can."""
    graphs, ops = load_generator("high", "onnx"), set(finding.ops) - {"Identity"}
    if passes := [name for name in finding.blame if name in graphs.passes]:
        return ["--aifuzz-stage=high", f"--aifuzz-pass={passes[0]}"]
    if len(ops) == 1 and ops <= set(load_generator("load", "onnx").ops) and not finding.blame:
        stages = "load,high" if ops <= set(graphs.ops) else "load"
        return [f"--aifuzz-stage={stages}", f"--aifuzz-op={min(ops)}"]
    if 1 < len(ops) <= 3 and ops <= set(graphs.ops):
        return ["--aifuzz-stage=high", f"--aifuzz-op={','.join(sorted(ops))}"]
    return None


def faults(compiler, count, seed):
    """One for each of `count` bugs, with the kinds of fault in turn."""
    bugs = [bug for bug in shipped_bugs.bugs() if bug.compiler == compiler]
    random.Random(seed).shuffle(bugs)
    found = []
    for bug in bugs:
        stored = known.unpack(bug.issues[0])
        finding = stored.finding
        if (
            finding.format == "onnx"
            and finding.signature.verdict == "mismatch"
            and (aim := selection(finding))
        ):
            # The fault has to fit what the compiler gives, and the bug may be that this has a wrong dtype.
            recorded = finding.trigger.outputs if finding.trigger else ()
            output = unpack(recorded[0]) if recorded else load_case(stored).expected[0]
            # An operator that gives no floats could never show a fault in them.
            kinds = [kind for kind in KINDS if kind != "float32 only" or output.dtype.kind == "f"]
            ops = sorted(set(finding.ops) - {"Identity"})
            fault = {"id": finding.id, "compiler": compiler, "ops": ops, "passes": finding.blame, "aim": aim}
            found.append(fault | {"kind": kinds[len(found) % len(kinds)], "dtype": output.dtype.name})
    return found[:count]


def fuzz(fault, seed, folder):
    """What came of the runs with the fault."""

    def call(module, *arguments, **setup):
        command = [sys.executable, "-m", module, *arguments]
        return subprocess.run(command, cwd=folder, env=os.environ | setup, capture_output=True, text=True)

    path = os.pathsep.join(
        filter(None, [str(Path(__file__).absolute().parent), os.environ.get("PYTHONPATH")])
    )
    planting = {"PYTEST_PLUGINS": "planting", "PYTHONPATH": path, "AIFUZZ_PLANTED": json.dumps(fault)}
    options = [*fault["aim"], "--aifuzz-format=onnx", f"--aifuzz-compiler={fault['compiler']}", "-x"]
    options += [f"--aifuzz-seed={seed}", f"--aifuzz-examples={EXAMPLES[fault['compiler']]}"]
    options += ["--aifuzz-known=published", "--aifuzz-report=report.json"]
    (folder / "pytest.ini").touch()
    for _ in range(MAX_RUNS):
        run = call("pytest", "--pyargs", "aifuzz.suite", *options, **planting)
        if run.returncode > 1:
            sys.exit(run.stdout + run.stderr)
        if run.returncode == 0:
            return "green" if (folder / "triggered").exists() else "never triggered"
        findings = json.loads((folder / "report.json").read_text())["findings"]
        new = [finding["id"] for finding in findings if not (finding["known"] or finding["disputed"])]
        if new and "no longer fails" in call("aifuzz", "replay", *new).stdout:
            return "red"
        shutil.rmtree(folder / ".aifuzz")
        if call("pytest", "--pyargs", "aifuzz.suite", *options).returncode == 0:
            return "red"
        call("aifuzz", "known", "add", "--all")
    return "red, but not shown to be for the fault"


def timed(fault, seed):
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        return fuzz(fault, seed, Path(folder)), time.monotonic() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=14, help="bugs for each compiler")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compilers", nargs="+", default=list(EXAMPLES), choices=EXAMPLES)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    planted = [fault for name in options.compilers for fault in faults(name, options.each, options.seed)]
    red, total = 0, 0.0
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda fault: timed(fault, options.seed), planted)
        for fault, (result, seconds) in zip(planted, results, strict=True):
            red, total = red + (result == "red"), total + seconds
            site = " ".join([fault["compiler"], *fault["passes"], "+".join(fault["ops"])])
            print(f"{fault['id']} {site}, {fault['kind']}: {result} ({seconds:.0f} s)", flush=True)
    print(
        f"{red} of {len(planted)} faults turned the run red ({red / len(planted):.1%}), in {total:.0f} s of runs"
    )
