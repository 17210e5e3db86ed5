"""Validity, variety and aim of the ONNX graphs of stage high."""

import argparse
import statistics
import time
from collections import Counter

import onnx

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.case import aim_of
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.high.onnx.patterns import PATTERNS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-n", type=int, default=2000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--dir", help="use the patterns that were mined into this folder too")
options = parser.parse_args()


def share(part, whole):
    return f"{part:,} of {whole:,} ({part / whole:.1%})"


stream = Stream(aifuzz.strategies.graphs(directory=options.dir), options.seed, "benchmark")
start = time.process_time()
cases = [case for index in range(options.n) if (case := stream.case(index))]
seconds = time.process_time() - start

valid = 0
for case in cases:
    try:
        onnx.checker.check_model(case.program, full_check=True)
        valid += 1
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        print(f"{case.origin}: {error}")
sequences = [tuple(node.op_type for node in case.program.graph.node) for case in cases]
print(f"valid:                       {share(valid, options.n)}")
print(
    f"duplicate models:            {len(cases) - len({case.program.SerializeToString() for case in cases})}"
)
print(f"repeated operator sequences: {len(cases) - len(set(sequences))}")
print(f"median nodes:                {statistics.median(map(len, sequences))}")
print(f"operator types:              {len({op for sequence in sequences for op in sequence})}")
print(f"with If or Loop:             {share(sum('If' in s or 'Loop' in s for s in sequences), len(cases))}")
print(f"CPU ms to draw one:          {1000 * seconds / options.n:.1f}")

others = {name for pattern in PATTERNS if pattern.compiler != "onnxruntime" for name in pattern.targets}
others -= {name for pattern in PATTERNS if pattern.compiler == "onnxruntime" for name in pattern.targets}
aimed = [case for case in cases if set(aim_of(case).passes) - others]
tried, hit, missed = Counter(), Counter(), Counter()
backend = registry.load_backend("onnxruntime")
backend.load()
# The graph is run whole, so one that ONNX Runtime declines for any of its nodes counts as a miss.
with isolated(backend, Limits()) as runner:
    for case in aimed:
        aim, outcome = aim_of(case), runner.run(case, RunOptions(fast_settings=True))
        fired = not set(aim.passes).isdisjoint(outcome.observations.fired.get("onnxruntime", ()))
        tried[aim.near_miss] += 1
        hit[aim.near_miss] += fired
        if not (fired or aim.near_miss):
            missed[aim.passes[0] if outcome.verdict == "pass" else f"({outcome.verdict})"] += 1
print(f"aimed at ONNX Runtime:       {share(len(aimed), len(cases))}")
print(f"near misses among these:     {share(tried[True], len(aimed))}")
print(f"target fires, not near miss: {share(hit[False], tried[False])}")
whole = tried[False] - missed["(unsupported)"]
print(f"  of those it takes whole:   {share(hit[False], whole)}")
print(f"target fires, near miss:     {share(hit[True], tried[True])}")
print(f"most often missed:           {', '.join(f'{name} {count}' for name, count in missed.most_common(8))}")
