"""Deletes one guard from each of 30 model-written peephole passes, and counts the bugs that a plain fuzz test finds.

Each pass in `guarded_passes/` is right as it stands. A comment that starts with "# Guard:" marks one statement, and the
test gets a copy of the source without the two. It names no operators or patterns, and runs in one process. A bug
is caught only by a finding whose case the pass gets right with its guard.
"""

import argparse
import ast
import importlib
import shutil
import sys
import tempfile
import types
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from measure import Measurement
from mutation.forks import in_forks
from mutation.judging import verdict
from own_tests import run_pytest, saved_case

import aifuzz

PASSES = Path(__file__).absolute().parent / "guarded_passes"
MARK = "# Guard:"
STAGES = {"onnx": "high", "relax": "high", "tir": "low"}
LIBRARIES = ("protos.py", "relax_calls.py", "tir_loops.py")
TEST = """import aifuzz
from my_pass import transform


@aifuzz.stage({stage!r}, format={format!r})
def test_my_pass(case):
    aifuzz.check_pass(case, transform)
"""


def without_guard(source: str) -> str:
    """Return the source without the marking comment and the statement below it."""
    lines = source.splitlines(keepends=True)
    (mark,) = [index for index, line in enumerate(lines) if line.lstrip().startswith(MARK)]
    statements = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt))
    (guard,) = [node for node in statements if node.lineno == mark + 2]
    return "".join(lines[:mark] + lines[guard.end_lineno :])


def source_of(name: str, guarded: bool) -> str:
    source = (PASSES / f"{name}.py").read_text()
    return source if guarded else without_guard(source)


def load_pass(name: str, guarded: bool) -> Callable:
    module = types.ModuleType(name)
    exec(compile(source_of(name, guarded), name, "exec"), vars(module))
    return module.transform


def check_witnesses(names: list[str]) -> bool:
    """Print for each pass whether its witness passes with the guard and fails without. Returns whether all do."""
    witness = importlib.import_module("witnesses").witness

    def failure(name: str, guarded: bool) -> str:
        case, transform = witness(name), load_pass(name, guarded)
        try:
            aifuzz.check_pass(case, transform)
        except Exception as error:
            return f"{type(error).__name__}: {str(error).splitlines()[0]}"
        return ""

    sound = 0
    for name in names:
        with_guard, without = failure(name, True), failure(name, False)
        sound += bool(without and not with_guard)
        print(
            f"{name}: with the guard {with_guard or 'passes'}; without it {without or 'passes'}", flush=True
        )
    print(f"{sound} of {len(names)} witnesses fail without the guard, and only then")
    return sound == len(names)


def mark_false_alarms(name: str, findings: list[dict], folder: Path) -> None:
    """Note in each finding whether its case fails with the guard in place too."""

    def prepare() -> Callable:
        guarded = load_pass(name, guarded=True)
        return lambda each: verdict(
            aifuzz.check_pass, saved_case(folder / each["path"], each["format"]), guarded
        )

    for finding, result in zip(findings, in_forks(prepare, findings), strict=True):
        finding["false_alarm"] = result != "right"


def is_caught(findings: list[dict]) -> bool:
    return not all(finding["false_alarm"] for finding in findings)


def fuzz(name: str, options: argparse.Namespace) -> Measurement:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for library in LIBRARIES:
            shutil.copy(PASSES / library, folder)
        format = name.partition("_")[0]
        (folder / "my_pass.py").write_text(source_of(name, options.guarded))
        (folder / "test_my_pass.py").write_text(TEST.format(stage=STAGES[format], format=format))
        arguments = [f"--aifuzz-budget={options.seconds}s", f"--aifuzz-seed={options.seed}"]
        if options.first:
            arguments.append("-x")
        run = run_pytest("test_my_pass.py", *arguments, folder=folder)
        mark_false_alarms(name, run.report["findings"], folder)
        if options.keep:
            shutil.rmtree(options.keep / name, ignore_errors=True)
            shutil.copytree(folder, options.keep / name)
        return run


def describe(name: str, run: Measurement, first: bool) -> str:
    findings = run.report["findings"]
    changed = sum(counts["changed"] for counts in run.report["own_passes"].values())
    line = f"{name:30} {'caught' if is_caught(findings) else 'not caught':10} {len(findings)} findings"
    line += f", {run.report['cases']} cases ({changed} changed), {run.cpu:.1f} CPU s"
    if findings and first:
        line += f", first after {min(finding['seconds'] for finding in findings):.1f} s"
    if not findings and not run.report["complete"]:
        line += f", INCOMPLETE: {'; '.join(run.report['incomplete_because'])}"
    for finding in findings:
        line += f"\n    {'FAILS WITH THE GUARD TOO: ' if finding['false_alarm'] else ''}{finding['title']}"
    return line


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="of the passes' names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--guarded", action="store_true", help="keep the guards, and expect no finding")
    parser.add_argument("--first", action="store_true", help="stop each run at its first finding")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy the folder of each run there")
    parser.add_argument("--witnesses", action="store_true", help="check the witnesses, and do not fuzz")
    options = parser.parse_args()
    sys.path.insert(0, str(PASSES))
    names = [path.stem for path in sorted(PASSES.glob("*.py")) if MARK in path.read_text()]
    names = [name for name in names if any(fnmatch(name, glob) for glob in options.only)]
    if not names:
        parser.error(f"no pass is named like {' or '.join(options.only)}")
    if options.witnesses:
        return 0 if check_witnesses(names) else 1
    results = []
    # Each job is a process, so that it counts the CPU time of its own children only.
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, run in zip(names, pool.map(partial(fuzz, options=options), names), strict=True):
            results.append(run.report["findings"])
            print(describe(name, run, options.first), flush=True)
    if options.guarded:
        red = sum(map(bool, results))
        print(f"{red} of {len(names)} passes have a finding with their guards in place")
        return 1 if red else 0
    counts = [len(findings) for findings in results if is_caught(findings)]
    print(f"{len(counts)} of {len(names)} bugs were caught, {counts.count(1)} of them as one finding")
    return 0


if __name__ == "__main__":
    sys.exit(main())
