"""Times `aifuzz merge` and `aifuzz report` on 1,000 findings, half in each of two shards.

They are copies, under new ids, of the findings in the directories that are named, or else of those of a short run.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec
from measure import children_cpu, run_suite
from msgspec.structs import replace

from pytest_aifuzz.results.findings import index

FINDINGS = 1000


def timed(*arguments: object) -> None:
    cpu, start = children_cpu(), time.monotonic()
    run = subprocess.run(
        [sys.executable, "-m", "aifuzz", *map(str, arguments)], capture_output=True, text=True
    )
    if run.returncode > 1 or f"{FINDINGS:,}" not in run.stdout:
        sys.exit(run.stdout + run.stderr)
    print(f"{arguments[0]}: {children_cpu() - cpu:.1f} CPU s, {time.monotonic() - start:.1f} wall s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    directories = parser.parse_args().directories
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if not directories:
            directories = [scratch / "run"]
            run_suite(
                "--aifuzz-stage=high",
                "--aifuzz-compiler=onnxruntime",
                "--aifuzz-budget=30s",
                f"--aifuzz-dir={directories[0]}",
            )
        saved = [stored for directory in directories for stored in index.read_all(directory)[0]]
        print("copies of", dict(Counter(stored.finding.format for stored in saved)))
        for number, stored in zip(range(FINDINGS), itertools.cycle(saved)):
            signature = replace(stored.finding.signature, key=f"copy {number}")
            finding = replace(stored.finding, id=signature.id, signature=signature, shrunk=True, flaky=False)
            folder = shutil.copytree(stored.path, scratch / f"shard{number % 2}/findings/{finding.id}")
            (folder / "finding.json").write_bytes(msgspec.json.encode(finding))
        timed("merge", scratch / "shard0", scratch / "shard1", "--out", scratch / "merged")
        timed("report", scratch / "merged", "--html", page := scratch / "page.html")
        print(f"page: {page.stat().st_size / 2**20:.1f} MB")


if __name__ == "__main__":
    main()
