"""Asks ONNX's checker whether a model is valid."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from ....core.errors import InvalidProgram
from ..nodes.schemas import MICROSOFT, VENDOR_SCHEMAS


def validate(model: object, types: bool = True) -> None:
    """Raise `InvalidProgram` unless the checker takes the model. With `types`, it infers types and shapes too."""
    if not isinstance(model, onnx.ModelProto):
        raise InvalidProgram(f"expected an onnx.ModelProto, got {type(model).__name__}")
    try:
        onnx.checker.check_model(_with_vendors_apart(model), full_check=types)
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ValueError,
        RuntimeError,
    ) as error:
        raise InvalidProgram(str(error).strip()) from error


def _with_vendors_apart(model: onnx.ModelProto) -> onnx.ModelProto:
    """Move the operators that ONNX Runtime keeps in the standard's domain to its own, which the checker skips.

    Only a model that imports that domain is meant for ONNX Runtime.
    """
    if all(opset.domain != MICROSOFT for opset in model.opset_import) or not any(_misplaced(model.graph)):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for node in _misplaced(copy.graph):
        node.domain = MICROSOFT
    return copy


def _misplaced(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        if not node.domain and ("", node.op_type) in VENDOR_SCHEMAS:
            yield node
        for attribute in node.attribute:
            yield from _misplaced(attribute.g)
