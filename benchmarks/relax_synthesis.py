"""Validity and aim of the Relax programs that stage high splices."""

import argparse
from collections import Counter
from pathlib import Path

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.case import aim_of
from pytest_aifuzz.core.messages import headline
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits, Selection
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.draw import Stream

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-n", type=int, default=500)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--dir", type=Path, help="use the patterns that were mined into this folder too")
options = parser.parse_args()


def share(part, whole):
    return f"{part:,} of {whole:,} ({part / whole:.1%})"


source = load_generator("high", "relax", options.dir)
source.prepare()
stream = Stream(source.strategy(Selection()), options.seed, "benchmark")
cases = [case for index in range(options.n) if (case := stream.case(index)) and aim_of(case).passes]

tried, hit, missed = Counter(), Counter(), Counter()
backend = registry.load_backend("tvm")
backend.load()
with isolated(backend, Limits(), "relax") as runner:
    for case in cases:
        aim, outcome = aim_of(case), runner.run(case, RunOptions(fast_settings=True))
        fired = not set(aim.passes).isdisjoint(outcome.observations.fired.get("tvm", ()))
        tried[aim.near_miss] += 1
        hit[aim.near_miss] += fired
        if not (fired or aim.near_miss):
            missed[aim.passes[0] if outcome.verdict == "pass" else f"({outcome.verdict})"] += 1

from tvm.relax.analysis import well_formed  # noqa: E402

valid = 0
for case in cases:
    try:
        well_formed(case.program)
        valid += 1
    except Exception as error:
        print(f"{case.origin}: {headline(error)}")
print(f"spliced:                     {share(len(cases), options.n)}")
print(f"well-formed:                 {share(valid, len(cases))}")
print(f"target fires, not near miss: {share(hit[False], tried[False])}")
print(f"target fires, near miss:     {share(hit[True], tried[True])}")
print(f"most often missed:           {', '.join(f'{name} {count}' for name, count in missed.most_common(8))}")
