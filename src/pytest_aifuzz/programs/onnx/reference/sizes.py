"""Keeps the reference from computing a tensor that no ordinary machine can hold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....core.errors import TooLarge
from ..nodes.schemas import schema
from ..operators import describe

MAX_TENSOR_BYTES = 4 * 2**30
#: An operand with more elements is data, and no list of extents.
_LONGEST_SHAPE = 16


def require_room(node: onnx.NodeProto, opset: int, operands: Sequence[Any]) -> None:
    """Raise `TooLarge` if a result of the node would be above the limit."""
    arrays = [x for x in operands if isinstance(x, np.ndarray)]
    if _most_elements(node.op_type, arrays) * 8 <= MAX_TENSOR_BYTES:
        return
    for result in _inferred(node, opset, operands):
        tensor = result.tensor_type
        itemsize = helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize if tensor.elem_type else 1
        size = math.prod(dim.dim_value for dim in tensor.shape.dim) * itemsize
        if size > MAX_TENSOR_BYTES:
            raise TooLarge(
                f"the model is too large: a result of {node.op_type} takes {size / 2**30:,.0f} GB, "
                f"and the limit is {MAX_TENSOR_BYTES >> 30} GB"
            )


def may_fit(node: onnx.NodeProto, opset: int, operands: Sequence[Any], room: int) -> bool:
    """Say whether each result has at most `room` elements, as far as that can be told without computing it."""
    if _most_elements(node.op_type, [x for x in operands if isinstance(x, np.ndarray)]) <= room:
        return True
    shapes = (result.tensor_type.shape.dim for result in _inferred(node, opset, operands))
    return all(math.prod(dim.dim_value for dim in shape) <= room for shape in shapes)


def _most_elements(op: str, arrays: Sequence[Any]) -> float:
    """Return a bound on the size of a result that is cheap to find, and spares nearly all nodes the inference."""
    bound = math.prod(float(x.size or 1) for x in arrays)
    if describe(op).sized_by_values:
        for x in arrays:
            if x.size <= _LONGEST_SHAPE and x.dtype.kind in "iuf":
                # A small step makes a long range.
                bound *= math.prod(1 + max(abs(n), 1 / abs(n)) for n in map(float, x.ravel().tolist()) if n)
    return bound


def _inferred(node: onnx.NodeProto, opset: int, operands: Sequence[Any]) -> list[onnx.TypeProto]:
    """Return the types of the results, as far as ONNX can tell them."""
    if (rules := schema(node.op_type, opset, node.domain)) is None:
        return []
    given = {name: x for name, x in zip(node.input, operands, strict=False) if isinstance(x, np.ndarray)}
    try:
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        }
        values = {
            name: numpy_helper.from_array(x, name) for name, x in given.items() if x.size <= _LONGEST_SHAPE
        }
        return list(onnx.shape_inference.infer_node_outputs(rules, node, types, values).values())
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, KeyError, ValueError):
        return []
