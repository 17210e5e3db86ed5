"""Records what the product does on seeded inputs, to show that a refactoring has changed none of it.

Record once before a change and once after it, on one machine, and compare the two folders:

    python benchmarks/behaviour.py ../before
    python benchmarks/behaviour.py ../after --against ../before

It uses only the commands and the stored formats, so `PYTHONPATH` may point it at another checkout. A section is named
`drawn-STAGE-FORMAT`, `run-STAGE-FORMAT-COMPILER` or `published-COMPILER`.
"""

import argparse
import base64
import difflib
import fnmatch
import hashlib
import json
import subprocess
import sys
import tempfile
import time
import tomllib
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec

SEED = 7
#: By stage and format, how many cases to draw without running them.
DRAWN = {
    ("load", "onnx"): 600,
    ("load", "torch"): 40,
    ("load", "keras"): 20,
    ("high", "onnx"): 600,
    ("high", "relax"): 200,
    ("low", "tir"): 150,
}
#: By stage, format and compiler, how many cases each test of the built-in suite runs.
RUNS = {
    ("load", "onnx", "onnxruntime"): 500,
    ("high", "onnx", "onnxruntime"): 400,
    ("load", "onnx", "openvino"): 60,
    ("high", "onnx", "openvino"): 40,
    ("load", "onnx", "tvm"): 25,
    ("high", "onnx", "tvm"): 10,
    ("high", "onnx", "tensorrt"): 10,
    ("load", "torch", "onnxruntime"): 10,
    ("load", "torch", "openvino"): 15,
    ("load", "torch", "tvm"): 10,
    ("load", "keras", "openvino"): 8,
    ("high", "relax", "tvm"): 30,
    ("low", "tir", "tvm"): 40,
}
PUBLISHED = ("onnxruntime", "openvino", "tvm", "tensorrt")
CASE_FILES = ("model.onnx", "program.json", "program.py", "inputs.npz")
FINDING_FIELDS = ("id", "title", "verdict", "blame", "operator", "needs", "flaky", "disputed", "signature")


def call(folder, module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def case_digest(folder):
    files = [folder / name for name in CASE_FILES if (folder / name).exists()]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def drawn_cases(stage, format, count, folder):
    """A digest of each case that the generator draws."""
    options = [f"--stage={stage}", f"--format={format}", f"--seed={SEED}", "-n", count, "--out=cases"]
    if (sampled := call(folder, "aifuzz", "sample", *options)).returncode:
        return [sampled.stderr]
    return [f"{number} {case_digest(folder / 'cases' / str(number))}" for number in range(count)]


def seeded_run(stage, format, compiler, count, folder):
    """The counts of a run with a fixed number of cases, and each finding with a digest of its shrunk case."""
    (folder / "pytest.ini").touch()
    options = [f"--aifuzz-stage={stage}", f"--aifuzz-format={format}", f"--aifuzz-compiler={compiler}"]
    options += [f"--aifuzz-seed={SEED}", f"--aifuzz-examples={count}", "--aifuzz-report=report.json"]
    run = call(folder, "pytest", "--pyargs", "aifuzz.suite", *options)
    if run.returncode > 1:
        return [run.stdout, run.stderr]
    report = json.loads((folder / "report.json").read_text())
    lines = [f"status {run.returncode}"]
    for key in ("complete", "verdicts", "no_verdict", "elements", "undecided", "passes_fired", "operators"):
        lines += json.dumps({key: report[key]}, indent=1, sort_keys=True).splitlines()
    for path in sorted(folder.glob(".aifuzz/findings/*/finding.json")):
        finding = json.loads(path.read_text())
        lines += [f"{finding['id']} {key}: {finding[key]}" for key in FINDING_FIELDS]
        lines.append(f"{finding['id']} case: {case_digest(path.parent)}")
    return lines


def published_bugs(compiler, folder):
    """What a replay says of each published bug."""
    exported = call(folder, "aifuzz", "known", "export", f"--compiler={compiler}")
    for issue in tomllib.loads(exported.stdout)["issue"]:
        reproducer = msgspec.msgpack.decode(zlib.decompress(base64.b64decode(issue["reproducer"])))
        finding = reproducer["finding"] | {"timeout": min(reproducer["finding"]["timeout"], 5)}
        (saved := folder / ".aifuzz" / "findings" / issue["id"]).mkdir(parents=True)
        (saved / "finding.json").write_bytes(msgspec.json.encode(finding))
        for name, data in reproducer["files"].items():
            (saved / name).write_bytes(data)
    replayed = call(folder, "aifuzz", "replay")
    return [*replayed.stdout.splitlines(), f"status {replayed.returncode}"]


SECTIONS = {
    **{f"drawn-{'-'.join(key)}": partial(drawn_cases, *key, count) for key, count in DRAWN.items()},
    **{f"run-{'-'.join(key)}": partial(seeded_run, *key, count) for key, count in RUNS.items()},
    **{f"published-{compiler}": partial(published_bugs, compiler) for compiler in PUBLISHED},
}


def record(name, out, against):
    """Write one section, and return whether it is the same as in the earlier record."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        text = "\n".join(SECTIONS[name](Path(scratch))) + "\n"
    (out / f"{name}.txt").write_text(text)
    earlier = (against / f"{name}.txt").read_text() if against else text
    difference = list(difflib.unified_diff(earlier.splitlines(), text.splitlines(), n=0, lineterm=""))
    result = "DIFFERS" if difference else "same" if against else "recorded"
    print(
        "\n  ".join([f"{name}: {result} ({time.monotonic() - start:.0f} s)", *difference[2:30]]), flush=True
    )
    return not difference


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="the folder for this record")
    parser.add_argument("--against", type=Path, help="an earlier record to compare with")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="only these sections")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    names = [name for name in SECTIONS if any(fnmatch.fnmatch(name, glob) for glob in options.only)]
    if not names:
        parser.error(f"no such section; valid choices: {', '.join(SECTIONS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        same = list(pool.map(partial(record, out=options.out, against=options.against), names))
    sys.exit(0 if all(same) else 1)
