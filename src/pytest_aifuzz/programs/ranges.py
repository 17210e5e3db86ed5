"""Ranges of values that one weakness of a compiler gets wrong in many operators, in any format."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..core.case import Array
from ..core.format.value_classes import BEYOND_24_BITS, BEYOND_32_BITS, NARROWED_FLOATS, NO_WRAP_AROUND


def reduces_nothing(operands: Sequence[Array], results: Sequence[Array]) -> bool:
    """Say whether an empty first operand gives a result with elements."""
    return any(not x.size and x.ndim for x in operands[:1]) and any(y.size for y in results)


def range_class(arrays: Sequence[Array], wraps: Callable[[], bool]) -> str:
    """Return the class of the most extreme values among the arrays, or "".

    `wraps` says whether integer arithmetic leaves its type's range.
    """
    integers = [(int(x.min()), int(x.max())) for x in arrays if x.dtype.kind in "iu" and x.size]
    if any(low < -(2**31) or high >= 2**31 for low, high in integers):
        return BEYOND_32_BITS
    if wraps():
        return NO_WRAP_AROUND
    if any(max(-low, high) > 2**24 for low, high in integers):
        return BEYOND_24_BITS
    largest = np.finfo(np.float32).max
    if any(x.dtype == np.float64 and (np.abs(x) > largest).any() for x in arrays):
        return NARROWED_FLOATS
    return ""
