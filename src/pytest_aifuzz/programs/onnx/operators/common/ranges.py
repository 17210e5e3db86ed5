"""Arithmetic on ranges, and the ranges that many operators have."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..registry import (
    NodeSpec,
    Operands,
    Range,
)

ANY: Range = (-math.inf, math.inf)


def between(low: float, high: float) -> Callable[[NodeSpec, Operands, Sequence[Range]], Range]:
    """Return the `float_range` of an operator that keeps to these ends whatever its operands are."""
    return lambda node, operands, given: (low, high)


NOT_NEGATIVE = between(0, math.inf)


def within_first_operand(node: NodeSpec, operands: Operands, given: Sequence[Range], place: int) -> Range:
    """Return the range of a result that is one of the first operand's elements, or a mean of some."""
    return given[0]


def negated(one: Range) -> Range:
    return product(one, (-1, -1))


def hull(ranges: Sequence[Range]) -> Range:
    """Return the smallest range that holds all of these."""
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def total(one: Range, other: Range) -> Range:
    return one[0] + other[0], one[1] + other[1]


def product(one: Range, other: Range) -> Range:
    """Return the range of a product, in which zero times infinity is zero."""
    corners = [a * b if a and b else 0 for a in one for b in other]
    return min(corners), max(corners)
