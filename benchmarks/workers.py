"""How the rate and the triage change with workers and with shards.

The test has a planted bug that every worker meets within its first cases. Each run starts in an empty folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TEST = """
import aifuzz
from pytest_aifuzz.triage import minimising

def noted(investigation, until, shrink=minimising.shrink_structure):
    with open("shrunk.txt", "a") as file:
        print(file=file)
    shrink(investigation, until)

minimising.shrink_structure = noted

@aifuzz.stage("high", format="onnx", ops=["Abs", "Add", "Concat", "MatMul", "Neg", "Transpose"], dtypes=["float32"])
def test_fuzz(case, compiler):
    assert all(node.op_type != "Neg" for node in case.program.graph.node), "planted"
    compiler.check(case)
"""


def measure(workers: int, machines: int, seconds: int) -> None:
    """Print a row for `machines` runs at the same time. Each is a shard, with a folder and workers of its own."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        f"-n{workers}",
        f"--aifuzz-budget={seconds}s",
        "--aifuzz-seed=1",
    ]
    command += ["--aifuzz-compiler=onnxruntime", "--aifuzz-report=report.json"]
    with tempfile.TemporaryDirectory() as scratch:
        folders, runs = [Path(scratch, str(number)) for number in range(machines)], []
        for folder in folders:
            folder.mkdir()
            (folder / "test_it.py").write_text(TEST)
            shard = f"--aifuzz-shard={folder.name}/{machines}"
            runs.append(subprocess.Popen([*command, shard], cwd=folder, stdout=subprocess.DEVNULL))
        if {run.wait() for run in runs} != {1}:
            sys.exit("a run has not ended with a finding")
        reports = [json.loads((folder / "report.json").read_text()) for folder in folders]
        shrunk = sum(len((folder / "shrunk.txt").read_text()) for folder in folders)
    cases = sum(report["cases"] for report in reports)
    findings = {finding["id"] for report in reports for finding in report["findings"]}
    print(f"| {machines} | {workers} | {cases / seconds:.0f} | {len(findings)} | {shrunk} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30)
    seconds, processors = parser.parse_args().seconds, os.cpu_count()
    print("| shards | workers of each | cases per second | findings | times shrunk |\n" + "|---" * 5 + "|")
    for workers, machines in ((1, 1), (processors, 1), (2 * processors, 1), (1, processors)):
        measure(workers, machines, seconds)
