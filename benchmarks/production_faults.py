"""Plants faults in ONNX Runtime that show only under one condition of production, and fuzzes with default settings.

Each fault spoils the outputs that depend on one operator. A run counts only if a finding has that operator, and its
`needs` name the fault's condition. The published bugs are known, and the run is one process.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from own_tests import run_pytest

#: By fault, when it strikes, and the words that its finding must have among its needs.
FAULTS = {
    "remainder": ("any(n >= 64 and n % 16 for x in feed.values() for n in x.shape[-1:])", "long axis"),
    "threads": ("self.get_session_options().intra_op_num_threads != 1", "several threads"),
    "second run": ("len(self.sizes) == 2", "run again"),
    "size change": ("self.sizes[-1] != self.sizes[0]", "changing sizes"),
}
TEST = """
import numpy as np
import onnx
import onnxruntime
import aifuzz

start, run = onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run

def remember(self, model, *arguments, **keywords):
    graph, tainted = onnx.load_from_string(model).graph, set()
    for node in graph.node:
        if node.op_type == {op!r} or tainted.intersection(node.input):
            tainted.update(node.output)
    self.tainted, self.sizes = [info.name in tainted for info in graph.output], []
    start(self, model, *arguments, **keywords)

def faulty(self, names, feed, *arguments):
    outputs = run(self, names, feed, *arguments)
    self.sizes.append([x.shape for x in feed.values()])
    for y, tainted in zip(outputs, self.tainted):
        if tainted and y.size and y.dtype.kind in "fiu" and {condition}:
            y.flat[-1] = 1 if abs(float(y.flat[-1])) > 50 else y.flat[-1] + 3
    return outputs

onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run = remember, faulty

@aifuzz.stage("high", format="onnx", compilers=["onnxruntime"])
def test_runtime(case, compiler):
    compiler.check(case)
"""


def fuzz(planted: tuple[str, str], options: argparse.Namespace) -> bool:
    """Run one fault in one operator, print what came of it, and return whether it was found."""
    fault, op = planted
    condition, words = FAULTS[fault]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "test_runtime.py").write_text(TEST.format(op=op, condition=condition))
        arguments = [f"--aifuzz-budget={options.seconds}s", f"--aifuzz-seed={options.seed}"]
        run = run_pytest("test_runtime.py", "--aifuzz-known=published", *arguments, folder=folder)
    findings = [each for each in run.report["findings"] if not each["known"]]
    found = [each for each in findings if op in each["ops"] and words in " ".join(each["needs"])]
    when = f"found after {min(each['seconds'] for each in found):.1f} s" if found else "not found"
    print(
        f"{fault} in {op}: {when}; {len(found)} findings of it and {len(findings) - len(found)} others, "
        f"{run.report['cases']} cases, {run.cpu:.1f} CPU s",
        flush=True,
    )
    return bool(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=["Softmax", "MatMul", "Conv"])
    parser.add_argument("--faults", nargs="+", default=list(FAULTS), choices=FAULTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    planted = [(fault, op) for op in options.ops for fault in options.faults]
    with ProcessPoolExecutor(options.jobs) as pool:
        found = sum(pool.map(partial(fuzz, options=options), planted))
    print(f"{found} of {len(planted)} faults were found")
    return 0


if __name__ == "__main__":
    sys.exit(main())
