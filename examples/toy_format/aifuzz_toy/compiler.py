"""The compiler under test. It optimises a chain with two passes, and one of them has a bug."""

import numpy as np

KERNELS = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "div": lambda x, divisor: (x - np.fmod(x, divisor)) // divisor,
    "shift": np.right_shift,
}


def merge_additions(steps):
    merged = []
    for op, operand in steps:
        if op == "add" and merged and merged[-1][0] == "add":
            operand += merged.pop()[1]
        merged.append((op, operand))
    return merged


def reduce_strength(steps):
    """The planted bug: a shift rounds down, so it is no division for negative numbers."""
    shifts = {("div", 2): ("shift", 1), ("div", 4): ("shift", 2), ("div", 8): ("shift", 3)}
    return [shifts.get(step, step) for step in steps]


PASSES = {"MergeAdditions": merge_additions, "ReduceStrength": reduce_strength}


def execute(steps, x):
    for op, operand in steps:
        x = KERNELS[op](x, operand)
    return x
