"""Runs the fuzz test that the author of a pass would write, on one mutant."""

import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from own_tests import run_pytest, saved_case

from .catalogue import FAMILIES, Mutant, source_of
from .kills import first_kill

BENCHMARKS = Path(__file__).absolute().parent.parent
SUSPECTS_SHOWN = 5
#: By family, the stages and the format of its tests, and their body.
TESTS = {
    "onnxscript": (["high"], "onnx", "gate_pass"),
    "onnxslim": (["high"], "onnx", "gate_pass"),
    "importer": (["load", "high"], "onnx", "gate_import"),
    "legalisers": (["high"], "relax", "gate_pass"),
}
HEAD = """import aifuzz
from mutation.catalogue import mutant_named
from mutation.judging import {body}
from mutation.versions import both_versions

mutated, original = both_versions(mutant_named({id!r}))
"""
TEST = """

@aifuzz.stage({stage!r}, format={format!r})
def test_{stage}(case):
    {body}(case, mutated, original)
"""


@dataclass(frozen=True)
class Settings:
    seconds: int
    seed: int
    aimed: bool
    keep: Path | None


def write_test(mutant: Mutant, folder: Path) -> None:
    stages, format, body = TESTS[mutant.family]
    tests = [TEST.format(stage=stage, format=format, body=body) for stage in stages]
    (folder / "test_change.py").write_text("".join([HEAD.format(body=body, id=mutant.id), *tests]))


def write_repository(mutant: Mutant, folder: Path) -> None:
    """Commit the test and the original file, and leave the mutated one in the working tree."""
    path = folder / "python" / mutant.file
    path.parent.mkdir(parents=True)
    path.write_text(source_of(mutant.file))
    git = ["git", "-c", "user.name=mutants.py", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Add the original"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    path.write_text(mutant.source)


def is_kill(mutant: Mutant, finding: Path) -> bool:
    """Say whether the finding's case kills the mutant, as it was shrunk or as it was drawn."""
    prefixes = [prefix for prefix in ("", "original_") if (finding / f"{prefix}inputs.npz").exists()]
    return first_kill(mutant, prefixes, partial(saved_case, finding, TESTS[mutant.family][1])) is not None


def rank_of_guard(mutant: Mutant, finding: Path) -> int | None:
    """Return the place of the mutated guard among the finding's suspects, counted from 1."""
    suspects = json.loads((finding / "finding.json").read_text()).get("suspects", [])
    for rank, suspect in enumerate(suspects, 1):
        if suspect["file"] == mutant.file and suspect["line"] in mutant.guard.lines:
            return rank
    return None


def fuzz_in(folder: Path, mutant: Mutant, settings: Settings) -> dict:
    """Fuzz until a kill. A finding that is no kill becomes a known issue, and the rest of the budget is used."""
    write_test(mutant, folder)
    options = ["test_change.py", "-x", f"--aifuzz-seed={settings.seed}"]
    if settings.aimed and not FAMILIES[mutant.family].optimiser:
        write_repository(mutant, folder)
        options.append("--aifuzz-changed=HEAD")
    result = {"killed": False, "cases": 0, "cpu": 0.0, "other_findings": []}
    spent = 0.0
    while (left := settings.seconds - spent) >= 1:
        budget = f"--aifuzz-budget={left:.0f}s"
        run = run_pytest(*options, budget, folder=folder, environment={"PYTHONPATH": str(BENCHMARKS)})
        result["cases"] += run.report["cases"]
        result["cpu"] = round(result["cpu"] + run.cpu, 1)
        findings = [finding for finding in run.report["findings"] if not finding["known"]]
        if not findings:
            return result | {"incomplete": run.report["incomplete_because"]}
        for finding in findings:
            if finding["path"] and is_kill(mutant, saved := folder / finding["path"]):
                seconds, rank = round(spent + finding["seconds"], 1), rank_of_guard(mutant, saved)
                return result | {"killed": True, "after": seconds, "rank": rank, "title": finding["title"]}
        result["other_findings"] += [finding["title"] for finding in findings]
        spent += max(1, *(finding["seconds"] for finding in findings))
        command = [sys.executable, "-m", "aifuzz", "known", "add", "--all"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return result


def fuzz(mutant: Mutant, settings: Settings) -> dict:
    with tempfile.TemporaryDirectory() as temporary:
        try:
            return fuzz_in(Path(temporary), mutant, settings)
        finally:
            if settings.keep:
                shutil.rmtree(settings.keep / mutant.id, ignore_errors=True)
                shutil.copytree(temporary, settings.keep / mutant.id)
