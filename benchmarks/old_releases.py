"""Fuzzes old releases, and counts the findings that pass on the current ones. Those need no label: they were fixed."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from measure import run_suite

COMPILERS = ["onnxruntime", "tvm", "openvino"]
FATES = {"no longer fails": "pass now", "still fails": "still fail", "fails in another way": "fail otherwise"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path, help="keeps a folder for each compiler, which is not fuzzed again")
parser.add_argument("--python", required=True, help="an interpreter with tests/old-releases.txt")
parser.add_argument("--budget", default="5m")
parser.add_argument("--seed", default="1")
parser.add_argument("--compilers", nargs="+", default=COMPILERS, choices=COMPILERS)
options = parser.parse_args()

print(f"| old release of | cases | findings | {' | '.join(FATES.values())} | get no verdict |")
print("|---" * (len(FATES) + 4) + "|")
for compiler in options.compilers:
    folder = options.out.absolute() / f"old-{compiler}"
    if not (folder / "report.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        run_suite(
            "--aifuzz-stage=load,high",
            "--aifuzz-format=onnx",
            f"--aifuzz-compiler={compiler}",
            f"--aifuzz-python={compiler}={Path(options.python).absolute()}",
            f"--aifuzz-budget={options.budget}",
            f"--aifuzz-seed={options.seed}",
            folder=folder,
        )
    report = json.loads((folder / "report.json").read_text())
    # One that was not shrunk to its end may be a duplicate.
    ids = [finding["id"] for finding in report["findings"] if finding["shrunk"] and not finding["flaky"]]
    command = [sys.executable, "-m", "aifuzz", "replay", *ids]
    replay = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    (folder / "replay.txt").write_text(replay.stdout + replay.stderr)
    counts = [replay.stdout.count(f"  {words}: ") for words in FATES]
    row = [compiler, f"{report['cases']:,}", len(ids), *counts, len(ids) - sum(counts)]
    print(f"| {' | '.join(map(str, row))} |", flush=True)
