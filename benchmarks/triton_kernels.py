"""Draws Triton kernels and judges them in isolation, without shrinking. With --seeds, every seed on every target."""

import argparse
import random
import re
from collections import Counter

import psutil

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits, Selection
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.programs.triton.targets import TARGETS
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.low.triton.seeds import SEEDS
from pytest_aifuzz.stages.low.triton.synthesis import draw_case


def cpu_seconds() -> float:
    """Return the time of this process and of all below it, whether they have ended or not."""
    this = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (this, *this.children(recursive=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seeds", action="store_true")
    options = parser.parse_args()
    if options.seeds:
        rng = random.Random(options.seed)
        selections = (Selection((seed,), targets=(target,)) for seed in SEEDS for target in TARGETS)
        cases = (draw_case(rng, selection, patterns=0) for selection in selections)
    else:
        cases = map(
            Stream(aifuzz.strategies.triton_kernels(), options.seed, "kernels").case, range(options.count)
        )
    verdicts, reasons, fired, compiled, compared = Counter(), Counter(), set(), 0, 0
    with isolated(registry.loaded("triton"), Limits(timeout=60), "triton") as runner:
        start = cpu_seconds()
        for case in cases:
            outcome = runner.run(case, RunOptions(fast_settings=True))
            verdicts[outcome.verdict.value] += 1
            in_compiler = outcome.failure is not None and outcome.failure.site.phase == "compile"
            compiled += not in_compiler and outcome.verdict is not Verdict.UNSUPPORTED
            compared += outcome.verdict in (Verdict.PASS, Verdict.MISMATCH)
            if outcome.verdict is not Verdict.PASS:
                reason = outcome.failure.message if outcome.failure else outcome.reason
                reasons[f"{outcome.verdict.value}: {re.sub(r'[0-9]+', 'N', reason)[:120]}"] += 1
            if cpu_seconds() - start < 300:
                fired.update(outcome.observations.fired.get("triton", ()))
        seconds = cpu_seconds() - start
    print(f"{verdicts.total()} kernels: {dict(verdicts)}")
    print(f"{compiled} compiled, and {compared} were run and compared")
    print(f"{len(fired)} passes changed a kernel in the first five minutes")
    judged = sum(verdicts[name] for name in ("pass", "mismatch", "crash", "hang", "memory"))
    print(f"{judged / seconds:.2f} judged kernels per CPU second, with drawing and isolation")
    for reason, count in reasons.most_common():
        print(f"{count:5}  {reason}")
