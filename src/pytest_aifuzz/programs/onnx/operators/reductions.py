"""Operators that reduce, accumulate or rank along axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....core.arrays import is_float
from ....core.case import Array
from .common import ranges
from .common.checks import (
    HAS_AXIS,
    always,
    has_axis,
    optional,
)
from .common.presets import (
    ANY_EXTENT,
    ANY_RANK,
    APPROXIMATED,
    EXACT,
    ORDERING,
)
from .node_builder import NodeBuilder
from .registry import (
    Attributes,
    Integers,
    Mutable,
    NodeSpec,
    Operands,
    Operator,
    Range,
    Rounding,
    Rule,
    declare,
)


def _has_axes(attributes: Attributes, operands: Operands) -> bool:
    """Say whether the operand has any axes, if the node names some. NumPy takes the axes 0 and -1 of a scalar."""
    axes = attributes.get("axes", optional(operands, 1))
    return bool(operands[0].ndim) or axes is None or not np.size(axes)


_HAS_AXES = Rule(_has_axes, "has no such axis")

# The reductions.


def reduce(b: NodeBuilder, op: str) -> None:
    """Add a reduction over some axes, over all, or over none."""
    x = b.pick(op, 0 if b.chance(0.1) else 1)
    axes = b.axes(x.rank) if x.rank and b.chance(0.88) else None
    noop = b.one_of(None, None, 0, 1) if b.has_attribute(op, "noop_with_empty_axes") else None
    b.with_axes(op, x, axes, keepdims=b.one_of(None, 1, 0), noop_with_empty_axes=noop)


def _of_no_elements(node: NodeSpec, operands: Operands, results: Operands) -> str:
    """Refuse an empty operand. Reductions without this ambiguity have a value for one, in every opset."""
    return f"{node.op} of no elements" if not operands[0].size and results[0].size else ""


def _of_no_integers(node: NodeSpec, operands: Operands, results: Operands) -> str:
    return "" if is_float(operands[0].dtype) else _of_no_elements(node, operands, results)


def _sum_of_mean(operands: Operands, mean: Array) -> Any:
    return np.abs(mean) * (operands[0].size / max(mean.size, 1))


def _compute_mean(opset: int, x: Array, axes: Any = None, *, keepdims: int, **attributes: Any) -> Any:
    """Average floats among which some are not finite. onnx.reference takes a step in Python for each such row."""
    axes = () if axes is None else tuple(np.ravel(axes).tolist())
    is_idle = not axes and attributes.get("noop_with_empty_axes")
    if x.dtype != np.float32 or is_idle or np.isfinite(x).all():
        return NotImplemented
    return np.asarray(np.mean(x, axes or None, np.float64, keepdims=bool(keepdims)), x.dtype)


#: A reduction of nothing has the value that the standard names.
_ROUNDING = Rounding(exact_for=lambda node, operands: not operands[0].size)
_OVERFLOWING = Integers(index_operand=1)
_REAL_VALUED = Integers(real_valued=True, index_operand=1)
_REDUCTION = Operator(
    generate=reduce,
    weight=0.5,
    # NumPy widens integer sums, so the result has to be cast back.
    compute_integers=lambda node, operands: node.run_as_given(operands)[0],
    rules=(_HAS_AXES,),
    integers=_OVERFLOWING,
    rounding=_ROUNDING,
    mutable=ANY_EXTENT,
)
_EXTREME = replace(
    _REDUCTION,
    integers=None,
    takes_infinity=always,
    plain=True,
    rounding=EXACT,
    selection_range=ranges.within_first_operand,
)

declare(
    "ReduceSum",
    replace(
        _REDUCTION, weight=1.5, plain=True, rounding=replace(_ROUNDING, accumulates="sum", only_sums=True)
    ),
)
declare("ReduceProd", replace(_REDUCTION, plain=True, rounding=replace(_ROUNDING, accumulates="product")))
declare(
    "ReduceMean",
    replace(
        _REDUCTION,
        weight=1.5,
        compute=_compute_mean,
        ambiguity=_of_no_elements,
        integers=replace(_REAL_VALUED, inner_sum=_sum_of_mean),
        plain=True,
        selection_range=ranges.within_first_operand,
    ),
)
declare("ReduceMax", replace(_EXTREME, weight=1.5))
declare("ReduceMin", _EXTREME)
declare("ReduceL1 ReduceSumSquare", replace(_REDUCTION, float_range=ranges.NOT_NEGATIVE))
declare(
    "ReduceL2",
    replace(
        _REDUCTION,
        integers=replace(_REAL_VALUED, inner_sum=lambda operands, norm: norm**2),
        rounding=replace(_ROUNDING, inner_value=lambda node, operands, norm: norm**2),
        float_range=ranges.NOT_NEGATIVE,
    ),
)
_LOGARITHM = replace(
    _REDUCTION,
    ambiguity=_of_no_integers,
    integers=_REAL_VALUED,
    rounding=replace(_ROUNDING, absolute_error=True),
)
declare("ReduceLogSumExp", _LOGARITHM)
declare(
    "ReduceLogSum",
    replace(
        _LOGARITHM, rounding=replace(_LOGARITHM.rounding, inner_value=lambda node, operands, y: np.exp(y))
    ),
)

# Cumulative operators.


def cumulative(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1)
    axis = b.constant(b.axis(x.rank), b.one_of("int32", "int64"))
    b.op(op, x, axis, exclusive=b.one_of(None, 1), reverse=b.one_of(None, 1))


declare(
    "CumSum",
    Operator(
        generate=cumulative,
        weight=0.7,
        rules=(_HAS_AXES,),
        integers=_OVERFLOWING,
        rounding=Rounding(
            only_sums=True, inner_terms=lambda node, operands: operands[0].shape[operands[1].item()]
        ),
        mutable=ANY_EXTENT,
    ),
)
declare("CumProd", Operator(rules=(_HAS_AXES,), mutable=ANY_RANK))
declare("LogCumSumExp", Operator(rounding=APPROXIMATED))

# ArgMax and ArgMin.


def arg_extreme(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    last = b.one_of(None, 0, 1) if b.opset >= 12 else None
    b.op(op, x, axis=b.one_of(None, b.axis(x.rank)), keepdims=b.one_of(None, 0, 1), select_last_index=last)


def _range_of_index(node: NodeSpec, operands: Operands, given: Sequence[Range], place: int) -> Range:
    return 0, operands[0].shape[node.attributes["axis"]] - 1


declare(
    "ArgMax ArgMin",
    replace(
        ORDERING,
        generate=arg_extreme,
        weight=0.7,
        rules=(HAS_AXIS,),
        selection_range=_range_of_index,
        mutable=ANY_RANK,
    ),
)

# TopK.


def top_k(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    axis = b.one_of(None, b.axis(x.rank))
    k = b.rng.randint(1, x.shape[-1 if axis is None else axis])
    b.multi(op, 2, x, b.ints([k]), axis=axis, largest=b.one_of(None, 0))


def _top_k_fits(attributes: Attributes, operands: Operands) -> bool:
    """Say whether the axis exists and has at least k elements."""
    k = np.ravel(attributes.get("k", optional(operands, 1)))
    return (
        has_axis(attributes, operands)
        and k.size == 1
        and bool(0 <= k[0] <= operands[0].shape[attributes["axis"]])
    )


def _top_k_ambiguity(node: NodeSpec, operands: Operands, results: Operands) -> str:
    return "" if node.attributes.get("sorted", 1) else "TopK may give its results in any order"


def _range_of_top_k(node: NodeSpec, operands: Operands, given: Sequence[Range], place: int) -> Range:
    return _range_of_index(node, operands, given, place) if place == 1 else given[0]


declare(
    "TopK",
    replace(
        ORDERING,
        generate=top_k,
        weight=0.7,
        rules=(Rule(_top_k_fits, "has no such axis, or not that many elements"),),
        ambiguity=_top_k_ambiguity,
        selection_range=_range_of_top_k,
        mutable=Mutable(any_rank=True, parameters=("K",)),
    ),
)
