"""Pooling, over windows or over whole images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....core.case import Array
from .common import ranges
from .common.checks import (
    always,
    lacks_spatial_axis,
    optional,
)
from .common.presets import (
    ANY_RANK,
    EXACT,
    ORDERING,
)
from .common.windows import ONE_KIND_OF_PADDING, Window, window
from .node_builder import Invalid, NodeBuilder, Value
from .registry import (
    Attributes,
    NodeSpec,
    Operands,
    Operator,
    Range,
    Rounding,
    Rule,
    declare,
)


def pool(b: NodeBuilder, op: str, x: Value | None = None, auto_pad: bool = True) -> Value:
    """Add a pooling node with a window that fits `x`, and return its first result."""
    x = x or b.pick(op, 3, empty=False)
    attributes = window(b, op, x, auto_pad)
    if b.has_attribute(op, "ceil_mode") and "auto_pad" not in attributes and b.chance(0.25):
        attributes["ceil_mode"] = 1
    results = 1
    if op == "AveragePool":
        attributes["count_include_pad"] = b.one_of(None, 0, 1)
    elif op == "LpPool":
        attributes["p"] = b.one_of(None, 1, 2, 3)
    elif b.chance(0.2):
        results, attributes["storage_order"] = 2, b.one_of(None, 0, 1)
    return b.multi(op, results, x, **attributes)[0]


def _pooling(opset: int, x: Array, attributes: dict[str, Any]) -> tuple[Window, list[int], Array]:
    """Return the window, its positions, and each tap's index into the flat input, or -1 outside it."""
    window = Window(x.shape[2:], attributes["kernel_shape"], attributes)
    counts = window.slide(opset, bool(attributes.get("ceil_mode")))
    indices = window.gather(np.arange(x.size).reshape(x.shape), counts, -1, -1)
    # An average that counts the padding is zero there. Nothing else has a value.
    if not attributes.get("count_include_pad") and not (indices >= 0).any(0).all():
        raise ValueError("a window covers only padding")
    return window, counts, indices


# MaxPool and MaxUnpool.


def _compute_max_pool(opset: int, x: Array, **attributes: Any) -> tuple[Array, Array]:
    """Return the largest element of each window, and its index."""
    _, _, indices = _pooling(opset, x, attributes)
    values = np.where(indices >= 0, x.ravel()[indices], -np.inf)
    # Padding must not win against an element that is itself minus infinity.
    winners = (indices >= 0) & ((values == values.max(0)) | np.isnan(values))
    best = np.take_along_axis(indices, winners.argmax(0, keepdims=True), 0)[0]
    y = x.ravel()[best]
    if attributes.get("storage_order") and x.size:
        image, pixel = np.divmod(best, x[0, 0].size)
        column_major = np.ravel_multi_index(np.unravel_index(pixel, x.shape[2:]), x.shape[2:], order="F")
        best = image * x[0, 0].size + column_major
    return y, best


def _range_of_max_pool(node: NodeSpec, operands: Operands, given: Sequence[Range], place: int) -> Range:
    return (0, operands[0].size - 1) if place == 1 else given[0]


def max_unpool(b: NodeBuilder, op: str) -> None:
    """Add a `MaxUnpool` with distinct indices. An output shape is the one that the attributes give anyway."""
    x = b.pick(op, 3, empty=False)
    rank = x.rank - 2
    kernel = b.rng.choices((1, 2, 2, 3), k=rank)
    strides = b.one_of(None, kernel, b.rng.choices((1, 2), k=rank))
    pads = [b.rng.randrange(k) for k in kernel * 2] if b.chance(0.3) else None
    extents = np.subtract(x.shape[2:], 1) * (strides or 1) + kernel
    shape = (*x.shape[:2], *(extents - np.reshape(pads or [0] * 2 * rank, (2, -1)).sum(0)).tolist())
    if min(shape) < 1 or not x.array.size <= math.prod(shape) <= b.room:
        raise Invalid
    indices = np.array(b.rng.sample(range(math.prod(shape)), x.array.size), np.int64).reshape(x.shape)
    output_shape = b.ints(shape) if b.chance(0.25) else None
    b.op(op, x, b.either(indices), output_shape, kernel_shape=kernel, strides=strides, pads=pads)


def _unpool_ambiguity(node: NodeSpec, operands: Operands, results: Operands) -> str:
    values, indices = (x.ravel().tolist() for x in operands[:2])
    if len(set(zip(indices, values, strict=True))) > len(set(indices)):
        return "MaxUnpool writes two values to one element"
    return ""


def _unpool_fits(attributes: Attributes, operands: Operands) -> bool:
    x, indices, shape = operands[0], operands[1], optional(operands, 2)
    if x.shape != indices.shape or (indices < 0).any():
        return False
    return bool(shape is None or tuple(shape[:2]) == x.shape[:2])


declare(
    "MaxPool",
    replace(
        ORDERING,
        generate=pool,
        weight=1.3,
        compute=_compute_max_pool,
        rules=(ONE_KIND_OF_PADDING,),
        plain=False,
        selection_range=_range_of_max_pool,
    ),
)
declare(
    "MaxUnpool",
    Operator(
        generate=max_unpool,
        weight=0.25,
        sized_by_values=True,
        ambiguity=_unpool_ambiguity,
        rules=(Rule(_unpool_fits, "has indices or an output shape that do not fit its input"),),
    ),
)

# AveragePool and LpPool.


def _compute_average_pool(opset: int, x: Array, **attributes: Any) -> Any:
    window, counts, _ = _pooling(opset, x, attributes)
    weights = window.gather(np.ones_like(x), counts, attributes.get("count_include_pad", 0), 0)
    return window.gather(x, counts, 0, 0).sum(0) / weights.sum(0)


def _compute_lp_pool(opset: int, x: Array, *, p: int, **attributes: Any) -> Any:
    window, counts, _ = _pooling(opset, x, attributes)
    return window.gather(np.abs(x) ** p, counts, 0, 0).sum(0) ** (1 / p)


_ROOT_OF_A_SUM = Rounding(inner_value=lambda node, operands, norm: norm ** node.attributes["p"])

declare(
    "AveragePool",
    Operator(generate=pool, weight=1.3, compute=_compute_average_pool, rules=(ONE_KIND_OF_PADDING,)),
)
declare(
    "LpPool",
    Operator(
        generate=pool,
        weight=0.3,
        compute=_compute_lp_pool,
        rules=(ONE_KIND_OF_PADDING,),
        rounding=_ROOT_OF_A_SUM,
        float_range=ranges.NOT_NEGATIVE,
    ),
)

# Global pooling.


def global_pool(b: NodeBuilder, op: str) -> None:
    b.op(op, b.pick(op, 3, empty=False), p=b.one_of(None, 1, 2, 3) if op == "GlobalLpPool" else None)


def _spatial(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _compute_global_lp_pool(opset: int, x: Array, *, p: int) -> Any:
    return (np.abs(x) ** p).sum(_spatial(x), keepdims=True) ** (1 / p)


_GLOBAL = Operator(trap=lacks_spatial_axis, mutable=ANY_RANK)
_GENERATED_GLOBAL = replace(
    _GLOBAL, generate=global_pool, weight=0.5, selection_range=ranges.within_first_operand
)

declare("GlobalAveragePool", _GENERATED_GLOBAL)
declare(
    "GlobalMaxPool",
    replace(
        _GENERATED_GLOBAL,
        compute=lambda opset, x: x.max(_spatial(x), keepdims=True),
        takes_infinity=always,
        plain=True,
        rounding=EXACT,
    ),
)
declare(
    "GlobalLpPool",
    replace(
        _GLOBAL,
        generate=global_pool,
        weight=0.2,
        compute=_compute_global_lp_pool,
        rounding=_ROOT_OF_A_SUM,
        float_range=ranges.NOT_NEGATIVE,
    ),
)
