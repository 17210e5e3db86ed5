"""Validity, aim and speed of the cases of stage low on TVM. Failures are counted, and not shrunk."""

import argparse
import time
from collections import Counter

import tvm
from measure import children_cpu

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.case import aim_of, definition
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.outcome import JUDGED
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.programs.tir.steps import CPU_TARGETS, GPU_TARGETS
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.triage.dismissals import drop_if_undefined

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-n", type=int, default=1000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--dir", help="use what `aifuzz llm` has saved in this folder too")
options = parser.parse_args()

strategy = aifuzz.strategies.tir_programs(targets=[*CPU_TARGETS, *GPU_TARGETS], directory=options.dir)
stream = Stream(strategy, options.seed, "benchmark")
backend = registry.load_backend("tvm")
backend.load()

verdicts, fired, aimed, missed = Counter(), Counter(), 0, Counter()
with isolated(backend, Limits(timeout=backend.timeout), "tir") as runner:
    start = time.process_time() + children_cpu()
    for case in map(stream.case, range(options.n)):
        if case is None:
            verdicts["rejected"] += 1
            continue
        outcome = runner.run(case, RunOptions(fast_settings=True))
        passes, aim = outcome.observations.fired.get("tvm", []), aim_of(case)
        verdicts[drop_if_undefined(case, outcome).verdict] += 1
        fired.update(passes)
        if aim.passes:
            aimed += 1
            missed.update({*aim.passes} - {*passes})
seconds = time.process_time() + children_cpu() - start

judged = sum(verdicts[verdict] for verdict in JUDGED)
print(f"verdicts:          {', '.join(f'{count} {verdict}' for verdict, count in verdicts.most_common())}")
print(f"valid:             {judged} of {options.n} ({judged / options.n:.1%})")
print(f"target fires:      {aimed - missed.total()} of {aimed} ({1 - missed.total() / aimed:.1%})")
print(f"most often missed: {', '.join(f'{name} {count}' for name, count in missed.most_common(6))}")
print(f"passes fired:      {len(fired)}")
print(f"judged cases per CPU second, with drawing and isolation: {judged / seconds:.1f}")

start, trivial = time.process_time(), load_format("tir").trivial()
for _ in range(20):
    library = tvm.tirx.build(tvm.script.from_source(definition(trivial).text), "llvm")
    library["main"](*map(tvm.runtime.tensor, (trivial.inputs["A"], trivial.expected[0])))
print(
    f"for comparison, TVM alone parses, builds and runs one loop in {50 * (time.process_time() - start):.0f} CPU ms"
)
