"""How the rounding error of a sum grows with its length, and when a long sum has none.

A kernel may add its terms one after another, in the precision of the operands. That is the least exact order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core.arrays import epsilon, is_float

#: A sum of more terms is long. The noise on a shorter one hides no lost term.
LONG = 64
#: From here on, an inner sum, such as that of a softmax, matters beside the other errors of its operator.
LONG_INNER = 256


def result_noise(terms: float) -> float:
    """Return how many times the usual noise the result of a sum gets.

    Errors of random sign grow with the root of the length. But where a few values repeat, each addition rounds the
    same way, and that error overtakes the other at a few thousand terms.
    """
    return max(1.0, math.sqrt(terms) / 4, terms / 200)


def operand_noise(terms: float) -> float:
    """Return how many times the usual noise the terms get. A sum that cancels in the end was large on the way."""
    return max(1.0, math.sqrt(terms) / 32)


def is_exact(operands: Sequence[Any], run: Callable[[list[Any]], Sequence[Any]]) -> bool:
    """Say whether a sum, or a sum of products, has only whole terms that its dtype can add in any order."""
    floats = [x for x in operands if isinstance(x, np.ndarray) and is_float(x.dtype)]
    if not floats or not all(np.array_equal(x, np.round(x)) for x in floats):
        return False
    magnitudes = [np.abs(x.astype(np.float64)) if any(x is y for y in floats) else x for x in operands]
    # Some compilers compute float64 in float32.
    coarsest = max(epsilon(np.dtype(np.float32)), *(epsilon(x.dtype) for x in floats))
    return bool(np.max(run(magnitudes)[0], initial=0) <= 2 / coarsest)
