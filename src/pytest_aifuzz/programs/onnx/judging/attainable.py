"""Finds the range of values that a node can give at all, however its operands are rounded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.arrays import is_float
from ..operators.common.ranges import ANY
from ..operators.registry import Operands, Range
from ..reference.kernels import OpKernel


def of_constant(x: Any) -> Range:
    """Return the range of a leaf, or any range unless it holds finite numbers."""
    if not isinstance(x, np.ndarray) or not x.size or not (is_float(x.dtype) or x.dtype.kind in "iub"):
        return ANY
    low, high = float(x.min()), float(x.max())
    return (low, high) if math.isfinite(low) and math.isfinite(high) else ANY


def of_result(kernel: OpKernel, place: int, operands: Operands, ranges: Sequence[Range], y: Any) -> Range:
    """Return the range of the result `y` at that place among the node's.

    `ranges` are those of the operands, which must be finite.
    """
    tensors = bool(operands) and isinstance(operands[0], np.ndarray) and isinstance(y, np.ndarray)
    if kernel.domain or not tensors or not operands[0].size:
        return ANY
    operator = kernel.operator
    if operator.selection_range:
        return operator.selection_range(kernel, operands, ranges, place)
    if operator.float_range and place == 0 and is_float(y.dtype):
        return operator.float_range(kernel, operands, ranges)
    return ANY
