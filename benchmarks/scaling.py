"""What a graph of ten times the usual size costs to generate, and to judge on ONNX Runtime in this process."""

import random
import statistics
import time

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.oracles.compiler import Compiler
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.stages.high.onnx.library import Library
from pytest_aifuzz.stages.high.onnx.synthesis import Synthesis

compiler, library = Compiler(registry.load_backend("onnxruntime")), Library.of([])
print("| graphs | mean nodes | ms to generate | ms to judge |\n|---|---|---|---|")
# The first round is not shown. It fills the caches, and learns what the compiler declines.
for count, sizes, shown in ((1000, {}, False), (600, {}, True), (60, {"nodes": (115, 150)}, True)):
    synthesis, rows = Synthesis(library, Selection(), **sizes), []
    for seed in range(count):
        start = time.process_time()
        case = synthesis.case(random.Random(f"{shown} {seed}"))
        drawn = time.process_time()
        judge(compiler.check, case, RunContext(RunOptions(fast_settings=True)))
        rows.append(
            (len(case.program.graph.node), 1e3 * (drawn - start), 1e3 * (time.process_time() - drawn))
        )
    if shown:
        print(f"| {count:,} |", " | ".join(f"{statistics.mean(c):.1f}" for c in zip(*rows, strict=True)), "|")
