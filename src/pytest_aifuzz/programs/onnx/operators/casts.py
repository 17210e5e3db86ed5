"""Conversions between element types."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from onnx.reference.ops.op_cast import cast_to

from ....core.arrays import is_float
from ....core.case import Array
from ..nodes.schemas import element_type
from .common.checks import (
    outside,
)
from .common.presets import (
    ANY_EXTENT,
)
from .node_builder import NodeBuilder
from .registry import (
    Attributes,
    NodeSpec,
    Operands,
    Operator,
    Range,
    Rule,
    declare,
)

_FLOAT8 = {number for name, number in TensorProto.DataType.items() if name.startswith("FLOAT8")}
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")
_NEEDLESS_SATURATE = "sets saturate for a type without it"


def cast(b: NodeBuilder, op: str) -> None:
    """Add a cast, most often to a common dtype."""
    x = b.pick(op)
    dtype = b.dtype(b.dtypes()) if b.chance(0.85) else b.one_of(*b.dtypes())
    if op == "Cast":
        b.op(op, x, to=element_type(dtype))
    else:
        b.op(op, x, b.operand(dtype, ()))


def _out_of_range(x: Array, y: Array) -> Any:
    """Mark the floats in `x` that do not fit into the integer type of `y`."""
    return outside(np.trunc(x.astype(np.float64)), y.dtype)


def _ambiguity(node: NodeSpec, operands: Operands, results: Operands) -> str:
    """Find the conversions for which the standard gives no result."""
    x, y = operands[0], results[0]
    if is_float(x.dtype) and y.dtype.kind in "iu" and _out_of_range(x, y).any():
        return "a float is cast outside the integer type's range"
    if {x.dtype.kind, y.dtype.kind} == {"b", "O"}:
        return "the standard does not say how a truth value is spelt"
    if x.dtype.hasobject and y.dtype.kind in "iu" and not all(map(_WHOLE_NUMBER.fullmatch, x.ravel())):
        return "a string that is no whole number is cast to an integer"
    return ""


def _range(node: NodeSpec, operands: Operands, given: Sequence[Range]) -> Range:
    return (0, 1) if operands[0].dtype == bool else given[0]


_CAST = Operator(
    generate=cast,
    own_precision=True,
    ambiguity=_ambiguity,
    ieee=True,
    plain=True,
    casts=True,
    float_range=_range,
    mutable=ANY_EXTENT,
)

# Cast.


def _cast_can_saturate(attributes: Attributes, operands: Operands) -> bool:
    return bool(attributes.get("saturate", 1)) or attributes["to"] in _FLOAT8


def _ambiguous_elements(node: NodeSpec, operands: Operands, results: Operands) -> Any:
    return _out_of_range(operands[0], results[0]) if is_float(operands[0].dtype) else True


declare(
    "Cast",
    replace(
        _CAST,
        weight=4,
        rules=(Rule(_cast_can_saturate, _NEEDLESS_SATURATE),),
        ambiguous_elements=_ambiguous_elements,
        elementwise=True,
    ),
)

# CastLike and BitCast.


def _compute_cast_like(
    opset: int, x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up"
) -> Any:
    return cast_to(x, helper.np_dtype_to_tensor_dtype(like.dtype), bool(saturate), round_mode)


def _cast_like_can_saturate(attributes: Attributes, operands: Operands) -> bool:
    return bool(attributes.get("saturate", 1) or operands[1].dtype.name.startswith("float8"))


declare(
    "CastLike",
    replace(
        _CAST,
        weight=0.4,
        compute=_compute_cast_like,
        rules=(Rule(_cast_like_can_saturate, _NEEDLESS_SATURATE),),
    ),
)
declare("BitCast", Operator(own_precision=True))
