"""Recognises the type errors of ONNX's own function bodies.

The standard defines some operators as functions, and a compiler that has no kernel for one may expand its body. Some
bodies do not take all the types that their schemas do. That of `CenterCropPad` fails for a shape of int32.
"""

from __future__ import annotations

import re
from typing import Any

import onnx
from onnx import helper, inliner

from ....core.errors import InvalidProgram
from ..graph.validation import validate
from ..nodes.control import everywhere
from ..nodes.node import Node
from ..nodes.schemas import schema

#: The operator that a compiler's check of types has stopped at.
_REFUSED = re.compile(r"Type Error: .*? of (?:Optype|operator) \((\w+)\)")


def ill_typed_function(model: onnx.ModelProto, message: str) -> str:
    """Return the operator whose body has the type error that a compiler's message reports, or "".

    ONNX's checker must take the model as it is, and stop at the same inner operator once the body is expanded.
    """
    refused = _REFUSED.search(message)
    if refused is None or _checkers_complaint(model):
        return ""
    typed = onnx.ModelProto()
    typed.CopyFrom(model)
    _declare_constants(typed.graph)
    for op in _functions_in(model):
        try:
            expanded = inliner.inline_selected_functions(typed, [("", op)], inline_schema_functions=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError):
            continue
        if re.search(rf"\(op_type:{refused[1]}\b", _checkers_complaint(expanded)):
            return op
    return ""


def _declare_constants(graph: onnx.GraphProto) -> None:
    """Declare the type of each initializer, in subgraphs too. The inliner looks for it only among the declarations."""
    declared = {info.name for info in (*graph.input, *graph.value_info)}
    graph.value_info.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in declared
    )
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _declare_constants(attribute.g)


def _functions_in(model: onnx.ModelProto) -> list[str]:
    """Return the model's operators that the standard defines as functions."""
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)
    protos = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    ops = {node.op for node in everywhere(map(Node.of, protos)) if not node.domain}
    return [op for op in sorted(ops) if _has_body(schema(op, opset))]


def _has_body(found: Any) -> bool:
    return found is not None and bool(found.has_function or found.has_context_dependent_function)


def _checkers_complaint(model: onnx.ModelProto) -> str:
    try:
        validate(model)
    except InvalidProgram as error:
        return str(error)
    return ""
