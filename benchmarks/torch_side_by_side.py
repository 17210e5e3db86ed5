"""Fuzzes Inductor with our programs and with NNSmith's torch models, at the same time and on one processor each.

NNSmith must be installed in this environment. The findings are left in OUT, to be read and grouped by cause.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = {"ours": ["--pyargs", "aifuzz.suite"], "nnsmith": ["torch_models.py"]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    settings = ["--aifuzz-compiler=inductor", "--aifuzz-stage=high", "--aifuzz-report=report.json"]
    settings += [f"--aifuzz-budget={options.seconds}s", f"--aifuzz-seed={options.seed}"]
    runs = {}
    for side, tests in TESTS.items():
        (folder := options.out / side).mkdir(parents=True)
        (folder / "pytest.ini").touch()
        shutil.copy(Path(__file__).parent / "peer" / "torch_models.py", folder)
        with open(folder / "output.txt", "w") as output:
            command = [sys.executable, "-m", "pytest", *tests, *settings]
            runs[folder] = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    for folder, run in runs.items():
        if run.wait() > 1:
            sys.exit((folder / "output.txt").read_text())
        report = json.loads((folder / "report.json").read_text())
        print(
            f"{folder.name}: {len(report['findings'])} findings in {report['cases']} cases, {report['verdicts']}"
        )
        for finding in report["findings"]:
            print(f"  {finding['id']}  {finding['title']}")
