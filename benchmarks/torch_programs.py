"""Draws torch programs, runs the printed source of each in eager, and counts their operators."""

import argparse
import statistics
import time
import warnings

import torch

import aifuzz
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.stages.draw import Stream


def runs_in_eager(case: aifuzz.Case) -> bool:
    scope = {}
    try:
        exec(load_format("torch").script(case), scope)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            scope["model"](*map(torch.tensor, case.inputs.values()))
    except Exception as error:
        print(f"{case.origin}: {error!r}")
        return False
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    stream = Stream(aifuzz.strategies.torch_programs(), options.seed, "benchmark")
    start = time.monotonic()
    drawn = [stream.case(index) for index in range(options.count)]
    seconds = time.monotonic() - start
    programs = [load_format("torch").ops(case) for case in drawn if case and runs_in_eager(case)]
    operators = {op for ops in programs for op in ops}
    print(
        f"{len(programs):,} of {options.count:,} draws run in eager, at {1000 * seconds / options.count:.0f} ms a draw"
    )
    print(
        f"{len(operators)} operators, or {len({op.removesuffix('_') for op in operators})} without the forms in place"
    )
    print(f"a median of {statistics.median(map(len, programs)):g} to a program")
