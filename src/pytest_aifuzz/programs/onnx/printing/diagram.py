"""A model as boxes and arrows."""

from __future__ import annotations

import math
from contextlib import suppress

import onnx
from onnx import helper, numpy_helper

from ....core.format.diagram import Diagram, typed

_SHOWN_ELEMENTS = 4
#: Inference copies the model.
_INFERRED_BYTES = 16 * 2**20


def _dtype(code: int) -> str:
    return helper.tensor_dtype_to_np_dtype(code).name if code else "?"


def _type(info: onnx.ValueInfoProto) -> str:
    """Return a declared type as a box shows it."""
    if not info.type.HasField("tensor_type"):
        return (info.type.WhichOneof("value") or "").removesuffix("_type")
    tensor = info.type.tensor_type
    dims = [d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim]
    return typed(_dtype(tensor.elem_type), ["?" if str(n).startswith("unk__") else n for n in dims])


def _constant(tensor: onnx.TensorProto) -> str:
    if not 0 < math.prod(tensor.dims) <= _SHOWN_ELEMENTS:
        return tensor.name
    return f"{tensor.name} = {', '.join(map(str, numpy_helper.to_array(tensor).ravel()))}"


def _draw(graph: onnx.GraphProto, drawn: Diagram, outer: dict[str, int], body: str) -> list[int | None]:
    """Add a graph to the diagram, and return the boxes that give its outputs.

    `body` names the attribute that holds an inner graph.
    """
    scope = dict(outer)
    types = {info.name: _type(info) for info in (*graph.value_info, *graph.output)}
    for info in graph.input:
        scope[info.name] = drawn.add("input", f"{info.name} of {body}" if body else info.name, _type(info))
    for tensor in graph.initializer:
        note = typed(_dtype(tensor.data_type), tensor.dims)
        scope[tensor.name] = drawn.add("constant", _constant(tensor), note)
    for node in graph.node:
        sources = [scope.get(name) for name in node.input if name]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                sources += _draw(attribute.g, drawn, scope, attribute.name)
        note = f"in {body}" if body else ", ".join(filter(None, map(types.get, node.output)))
        box = drawn.add("inner" if body else "operator", node.op_type, note, sources)
        scope |= dict.fromkeys(node.output, box)
    return [scope.get(info.name) for info in graph.output]


def diagram(model: onnx.ModelProto) -> Diagram:
    """Return the model's diagram, with inferred types unless the model is large."""
    if model.ByteSize() <= _INFERRED_BYTES:
        with suppress(onnx.shape_inference.InferenceError):
            model = onnx.shape_inference.infer_shapes(model)
    drawn = Diagram()
    for info, source in zip(model.graph.output, _draw(model.graph, drawn, {}, ""), strict=True):
        drawn.add("output", info.name, _type(info), [source])
    return drawn
