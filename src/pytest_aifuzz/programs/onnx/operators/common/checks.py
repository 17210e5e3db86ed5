"""Tests of a node's operands that the rules and the undefined cases of several families need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..node_builder import MAX_ELEMENTS
from ..registry import (
    Attributes,
    NodeSpec,
    Operands,
    Rule,
)


def always(*_: object) -> bool:
    return True


def optional(operands: Operands, position: int) -> Any:
    """Return the operand at a position, or None if the node ends before it."""
    return operands[position] if position < len(operands) else None


def has_axis(attributes: Attributes, operands: Operands) -> bool:
    return bool(-operands[0].ndim <= attributes["axis"] < operands[0].ndim)


HAS_AXIS = Rule(has_axis, "has no such axis")


def first_is_largest(attributes: Attributes, operands: Operands) -> bool:
    """Say whether all operands broadcast to the shape of the first."""
    shapes = [x.shape for x in operands if x is not None]
    return bool(np.broadcast_shapes(*shapes) == shapes[0])


def are_distinct_axes(axes: Any, rank: int) -> bool:
    """Say whether each axis exists at this rank, and is named only once."""
    axes = np.ravel(axes).tolist()
    return all(-rank <= axis < rank for axis in axes) and len({axis % rank for axis in axes}) == len(axes)


def names_each_axis_once(attributes: Attributes, operands: Operands, place: int | None) -> bool:
    """Say whether the node's axes are distinct axes of its first operand.

    `place` is that of the operand with the axes, where they are no attribute.
    """
    axes = attributes.get("axes", None if place is None else optional(operands, place))
    return axes is None or are_distinct_axes(axes, operands[0].ndim)


def lacks_spatial_axis(node: NodeSpec, operands: Operands) -> str:
    """Refuse an image without the axes that the standard gives it, which the checker lets through."""
    return f"{node.op} has no spatial axis" if operands[0].ndim < 3 else ""


def outside(whole: Any, dtype: np.dtype[Any]) -> Any:
    """Mark the whole numbers, held as floats, that do not fit into an integer type."""
    limits = np.iinfo(dtype)
    return ~((whole >= limits.min) & (whole < float(limits.max + 1)))


def overflowing_elements(node: NodeSpec, operands: Operands, results: Operands) -> Any:
    """Mark the elements at which elementwise arithmetic on integers leaves their type."""
    real = node.run_as_given([x.astype(np.float64) for x in operands])[0]
    return outside(real, operands[0].dtype) | (np.abs(real) >= 2.0**63)


def too_many_elements(position: int) -> Callable[[Operands], bool]:
    """Return the `asks_for_too_much` of an operator whose extents or counts are the operand at `position`."""

    def asks_for_too_much(operands: Operands) -> bool:
        extents = optional(operands, position)
        if extents is None:
            return False
        return not np.maximum(np.abs(extents.astype(np.float64)), 1).prod() <= MAX_ELEMENTS**2

    return asks_for_too_much
