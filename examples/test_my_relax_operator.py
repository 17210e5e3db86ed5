"""Teach the Relax generator another operator. In your suite, the solver belongs in conftest.py."""

import numpy as np

import aifuzz


@aifuzz.relax.solver("size", reference=lambda x: np.int64(x.size), like="Identity")
def size(goal, rng):
    if goal.shape == () and goal.dtype == "int64":
        return aifuzz.relax.Solution(goal.like([rng.randint(1, 4), 3], "float32"))
    return None


@aifuzz.stage("high", format="relax", ops=["size", "add"], split="op", examples=3)
def test_operators(case):
    aifuzz.relax.check_types(case)
    aifuzz.relax.check_execution(case)
