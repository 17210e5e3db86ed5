"""The range of values that each operator can give at all, however its operands are rounded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.arrays import is_float
from ..reference.kernels import Kernel, Operands
from ..reference.semantics import CASTS, MOVES_FIRST_OPERAND

#: The least and the greatest value.
Range = tuple[float, float]

ANY: Range = (-math.inf, math.inf)
_FIXED: dict[str, Range] = {
    **dict.fromkeys(("Hardmax", "HardSigmoid", "Sigmoid", "Softmax"), (0, 1)),
    **dict.fromkeys(("Cos", "Erf", "LpNormalization", "Sign", "Sin", "Softsign", "Tanh"), (-1, 1)),
    **dict.fromkeys(("Asin", "Atan"), (-math.pi / 2, math.pi / 2)),
    **dict.fromkeys(
        (
            "Abs",
            "Acosh",
            "Cosh",
            "Exp",
            "LpPool",
            "ReduceL1",
            "ReduceL2",
            "ReduceSumSquare",
            "Relu",
            "Softplus",
            "Sqrt",
        ),
        (0, math.inf),
    ),
    "Acos": (0, math.pi),
    "LogSoftmax": (-math.inf, 0),
}
#: Each result is one of the first operand's elements, or a mean of some.
_WITHIN_FIRST_OPERAND = MOVES_FIRST_OPERAND | {
    "GlobalAveragePool",
    "GlobalMaxPool",
    "MaxPool",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "TopK",
}
#: These divide by the root of the mean square of n values, which leaves none above the root of n.
_NORMALISATIONS = ("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")


def of_constant(x: Any) -> Range:
    if not isinstance(x, np.ndarray) or not x.size or not (is_float(x.dtype) or x.dtype.kind in "iub"):
        return ANY
    low, high = float(x.min()), float(x.max())
    return (low, high) if math.isfinite(low) and math.isfinite(high) else ANY


def of_result(kernel: Kernel, place: int, operands: Operands, ranges: Sequence[Range], y: Any) -> Range:
    """For the result `y` at that place among the node's. `ranges` are those of the operands, which must be finite."""
    op = kernel.op
    tensors = bool(operands) and isinstance(operands[0], np.ndarray) and isinstance(y, np.ndarray)
    if kernel.domain or not tensors or not operands[0].size:
        return ANY
    if op in ("ArgMax", "ArgMin") or (op, place) == ("TopK", 1):
        return 0, operands[0].shape[kernel.attributes["axis"]] - 1
    if (op, place) == ("MaxPool", 1):
        return 0, operands[0].size - 1
    if op in _WITHIN_FIRST_OPERAND and (place == 0 or op == "Split"):
        return ranges[0]
    if op == "Concat":
        return _hull(ranges)
    if op == "Where":
        return _hull(ranges[1:])
    if place or not is_float(y.dtype):
        return ANY
    if op in _NORMALISATIONS:
        reach = math.sqrt(_normalised_together(kernel, operands[0].shape))
        scaled = _product((-reach, reach), ranges[1])
        return _sum(scaled, ranges[2]) if len(operands) > 2 and operands[2] is not None else scaled
    return _FIXED.get(op) or _arithmetic(op, operands, ranges)


def _arithmetic(op: str, operands: Operands, ranges: Sequence[Range]) -> Range:
    if op in CASTS:
        return (0, 1) if operands[0].dtype == bool else ranges[0]
    if op == "Neg":
        return _product(ranges[0], (-1, -1))
    if op == "Add":
        return _sum(*ranges)
    if op == "Sub":
        return _sum(ranges[0], _product(ranges[1], (-1, -1)))
    if op == "Mul":
        return _product(*ranges)
    if op in ("Max", "Min"):
        pick = max if op == "Max" else min
        return pick(low for low, _ in ranges), pick(high for _, high in ranges)
    if op == "Clip" and len(operands) == 3 and all(x is not None for x in operands):
        return _hull(ranges[1:])
    return ANY


def _normalised_together(kernel: Kernel, shape: Sequence[int]) -> int:
    if kernel.op == "InstanceNormalization":
        return math.prod(shape[2:])
    if kernel.op == "GroupNormalization":
        return math.prod(shape[1:]) // int(kernel.attributes["num_groups"])
    return math.prod(shape[kernel.attributes["axis"] :])


def _hull(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _sum(one: Range, other: Range) -> Range:
    return one[0] + other[0], one[1] + other[1]


def _product(one: Range, other: Range) -> Range:
    corners = [a * b if a and b else 0 for a in one for b in other]
    return min(corners), max(corners)
