"""Measures how far Hypothesis shrinks under a plain `@given`, with its default settings.

python benchmarks/given.py conv:8 reshape tir

Each argument names a property that fails, and after a colon the number of random seeds to try.
"""

import sys
import time
from collections.abc import Callable

from hypothesis import given, seed, settings
from hypothesis.strategies import SearchStrategy

import aifuzz
from aifuzz.strategies import graphs, operators, relax_programs, tir_programs
from pytest_aifuzz.core.format import format_of


def ops(case: aifuzz.Case) -> list[str]:
    return format_of(case).ops(case)


def elements(case: aifuzz.Case) -> int:
    """Count the elements of all inputs, constants, inner values and outputs that the format gives."""
    return sum(x.size for x in format_of(case).tensors(case))


def has(op: str) -> Callable[[aifuzz.Case], bool]:
    return lambda case: op in ops(case)


def breaks_a_wrong_pass(case: aifuzz.Case) -> bool:
    def swap_operands(model):
        for node in model.graph.node:
            if node.op_type in ("Add", "Mul", "Sub"):
                node.input.reverse()

    try:
        aifuzz.check_pass(case, swap_operands)
    except AssertionError:
        return True
    return False


PROPERTIES = {
    "conv": (graphs, has("Conv")),
    "reshape": (graphs, has("Reshape")),
    "gather": (graphs, has("Gather")),
    "concat": (graphs, has("Concat")),
    "wrong-pass": (graphs, breaks_a_wrong_pass),
    "load": (operators, lambda case: any(x.ndim == 4 for x in case.inputs.values())),
    "relax": (relax_programs, has("matmul")),
    "tir": (tir_programs, has("split")),
}


def failures(
    strategy: SearchStrategy, fails: Callable[[aifuzz.Case], bool], number: int
) -> list[aifuzz.Case]:
    """Return the failing cases that Hypothesis tries, of which the last is the one that it reports."""
    found = []

    @seed(number)
    @settings(database=None)
    @given(strategy)
    def test(case):
        if fails(case):
            found.append(case)
            raise LookupError

    try:
        test()
    except LookupError:
        return found
    return []


for argument in sys.argv[1:]:
    name, _, seeds = argument.partition(":")
    make, fails = PROPERTIES[name]
    for number in range(int(seeds or 1)):
        strategy, start = make(), time.process_time()
        found = failures(strategy, fails, number)
        result = (
            f"{elements(found[0])} to {elements(found[-1])} elements, {ops(found[-1])}"
            if found
            else "no failure"
        )
        print(f"{name}, seed {number}: {result}, {time.process_time() - start:.1f} CPU seconds", flush=True)
