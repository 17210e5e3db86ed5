"""Gives a model tensors as its inputs and outputs, in place of sequences, optional values and maps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....core.errors import UsageError

#: The first opsets that have sequences, and optional values.
_SEQUENCES, _OPTIONALS = 11, 15
_DRAWN_LENGTH = 3
#: Of a longer sequence, only so many elements are compared, evenly spread.
_MAX_COMPARED = 256


def are_all_tensors(infos: Any) -> bool:
    return all(info.type.WhichOneof("value") in ("tensor_type", None) for info in infos)


def unpack_inputs(model: onnx.ModelProto, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Change the model so that it builds its containers from tensors, and return `given` as those tensors.

    A sequence is given as a list, or as an array whose first axis counts its elements. None is an empty optional.
    """
    graph, tensors = model.graph, dict(given or {})
    inputs: list[onnx.ValueInfoProto] = []
    nodes: list[onnx.NodeProto] = []

    def build(name: str, declared: onnx.TypeProto, value: Any) -> None:
        kind = declared.WhichOneof("value")
        if kind == "optional_type" and given is not None and value is None:
            nodes.append(helper.make_node("Optional", [], [name], type=declared.optional_type.elem_type))
        elif kind == "optional_type":
            build(f"{name}.value", declared.optional_type.elem_type, value)
            nodes.append(helper.make_node("Optional", [f"{name}.value"], [name]))
        elif kind == "sequence_type":
            if given is not None and not (isinstance(value, list) or np.ndim(value)):
                raise UsageError(f"the input {name!r} is a sequence; give an array with its elements as rows")
            element = declared.sequence_type.elem_type
            items = [None] * _DRAWN_LENGTH if given is None else list(value)
            names = [f"{name}.{index}" for index in range(len(items))]
            for item_name, item in zip(names, items, strict=True):
                build(item_name, element, item)
            empty = helper.make_node("SequenceEmpty", [], [name], dtype=element.tensor_type.elem_type)
            nodes.append(helper.make_node("SequenceConstruct", names, [name]) if names else empty)
        elif kind == "tensor_type":
            inputs.append(helper.make_value_info(name, declared))
            if value is not None:
                tensors[name] = np.asarray(value)
        else:
            raise UsageError(f"the input {name!r} is a map or a sparse tensor, which cannot be fed")

    for info in graph.input:
        build(info.name, info.type, tensors.pop(info.name, None))
    _replace(graph.node, [*nodes, *graph.node])
    _replace(graph.input, inputs)
    return tensors


def drop_final_maps(model: onnx.ModelProto) -> list[str]:
    """Return the scores themselves where a last `ZipMap` only puts labels to them. Gives the outputs that changed."""
    graph = model.graph
    outputs = {info.name: info for info in graph.output}
    changed = []
    for node in graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
            outputs[node.output[0]].type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
            changed.append(node.output[0])
    if changed and all(entry.domain for entry in model.opset_import):
        model.opset_import.add(domain="", version=_SEQUENCES)
    return changed


def unpack_outputs(model: onnx.ModelProto, values: Mapping[str, Any]) -> None:
    """Change the model so that it takes its containers apart. `values` are the reference's."""
    graph, outputs = model.graph, list[onnx.ValueInfoProto]()
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 1)

    def add(op: str, operands: list[str], name: str, like: Any) -> None:
        graph.node.append(helper.make_node(op, operands, [name]))
        if isinstance(like, np.ndarray):
            element_type = helper.np_dtype_to_tensor_dtype(like.dtype)
            outputs.append(helper.make_tensor_value_info(name, element_type, [None] * like.ndim))

    def take_sequence(name: str, items: list[Any]) -> None:
        add("SequenceLength", [name], f"{name}.length", np.array(0, np.int64))
        for index in range(0, len(items), len(items) // _MAX_COMPARED + 1):
            graph.initializer.append(
                numpy_helper.from_array(np.array(index, np.int64), f"{name}.index{index}")
            )
            add("SequenceAt", [name, f"{name}.index{index}"], f"{name}.{index}", items[index])

    for info in graph.output:
        name, value = info.name, values[info.name]
        if info.type.HasField("optional_type") and opset >= _OPTIONALS:
            add("OptionalHasElement", [name], f"{name}.present", np.array(True))
            if value is not None:
                add("OptionalGetElement", [name], f"{name}.value", value)
            if isinstance(value, list):
                take_sequence(f"{name}.value", value)
        elif isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
            take_sequence(name, value)
        else:
            outputs.append(info)
    _replace(graph.output, outputs)


def _replace(field: Any, messages: list[Any]) -> None:
    """Set a repeated field, whose own messages may be among the new ones."""
    serialised = [message.SerializeToString() for message in messages]
    del field[:]
    for data in serialised:
        field.add().ParseFromString(data)
