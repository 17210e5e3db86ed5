"""Moves nodes to other versions of their operators."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np
import onnx
from onnx import helper
from onnx.defs import OpSchema

from ....core.errors import Unevaluable
from ..nodes.node import Node, attributes_of, encode_attributes
from ..nodes.schemas import schema
from . import mutable_operands
from .graph import Graph

#: ONNX Runtime, the most tolerant importer, promises nothing for older ones.
_OLDEST = 7
#: An attribute with the operand that took its place, where their names differ.
_RENAMED = {"value": "constant_value", "k": "K"}
_TYPES = onnx.defs.OpSchema.AttrType


def without(names: tuple[str, ...], gone: str = "") -> tuple[str, ...]:
    """Return operands or results with one left out, and no omitted ones at the end."""
    kept = ["" if name == gone else name for name in names]
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


@cache
def _versions(op: str) -> list[int]:
    """Return the first opset of each version."""
    newest_first = range(onnx.defs.onnx_opset_version(), _OLDEST - 1, -1)
    return sorted({found.since_version: n for n in newest_first if (found := schema(op, n))}.values())


def others(op: str, opset: int) -> list[int]:
    """Return an opset for each other version that means the same."""
    return [
        n
        for n in _versions(op)
        if schema(op, n) is not schema(op, opset) and mutable_operands.comparable(op, n, opset)
    ]


def convert(graph: Graph, opset: int) -> None:
    """Change an evaluated graph in place, or raise `Unevaluable`. The checker has yet to see the result."""
    graph.nodes = [node if node.domain else moved(graph, node, opset) for node in graph.nodes]
    graph.opsets = (("", opset), *(pair for pair in graph.opsets if pair[0]))


def moved(graph: Graph, node: Node, opset: int) -> Node:
    """Return the node as it is written at another opset.

    Operands that the other version has as attributes become attributes, and the other way round.
    """
    old, new = schema(node.op, graph.opset), schema(node.op, opset)
    if not (old and new) or node.nested:
        raise Unevaluable(f"{node.op} cannot be moved to opset {opset}")
    if old.since_version == new.since_version:
        return node
    attributes, operands = attributes_of(node), list(node.inputs)
    converted = _operands_to_attributes(graph, operands, old, new)
    _attributes_to_operands(graph, node, attributes, operands, old, new)
    _keep_defaults(attributes, old, new)
    kept = tuple(attribute.SerializeToString() for attribute in attributes.values())
    return replace(node, inputs=without(tuple(operands)), attributes=kept + encode_attributes(converted))


def _operands_to_attributes(
    graph: Graph, operands: list[str], old: OpSchema, new: OpSchema
) -> dict[str, object]:
    """Blank out the operands that the new version takes as attributes, and return those attributes."""
    converted: dict[str, object] = {}
    for position, formal in reversed(list(enumerate(old.inputs))[len(new.inputs) : len(operands)]):
        name = next((a for a in new.attributes if formal.name in (a, _RENAMED.get(a))), None)
        if not name or not operands[position]:
            continue
        values = graph.values[operands[position]].ravel().tolist()
        kind = new.attributes[name].type
        if not values or (kind != _TYPES.INTS and len(values) > 1):
            raise Unevaluable(f"an operand of {old.name} does not fit into an attribute")
        if kind == _TYPES.INTS:
            converted[name] = values
        else:
            converted[name] = float(values[0]) if kind == _TYPES.FLOAT else int(values[0])
        operands[position] = ""
    return converted


def _attributes_to_operands(
    graph: Graph,
    node: Node,
    attributes: dict[str, onnx.AttributeProto],
    operands: list[str],
    old: OpSchema,
    new: OpSchema,
) -> None:
    """Move the attributes that the new version takes as operands into `operands`, as constants of the graph."""
    for position, formal in list(enumerate(new.inputs))[len(old.inputs) :]:
        dropped = (name for name in attributes if name not in new.attributes)
        name = next((a for a in dropped if formal.name in (a, _RENAMED.get(a))), None)
        if not name:
            continue
        value = np.array(helper.get_attribute_value(attributes.pop(name)))
        if formal.type_str == new.inputs[0].type_str:
            value = value.astype(graph.values[operands[0]].dtype)
        else:
            value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        constant = f"{node.outputs[0]}_{name}"
        graph.constants[constant] = graph.values[constant] = value
        operands += [""] * (position - len(operands)) + [constant]


def _keep_defaults(attributes: dict[str, onnx.AttributeProto], old: OpSchema, new: OpSchema) -> None:
    """Drop a default that the new version has no attribute for, and spell out one that differs there."""
    for name, known in old.attributes.items():
        usual = known.default_value
        if name not in new.attributes and name in attributes and attributes[name] == usual:
            del attributes[name]
        elif name in new.attributes and usual.type and new.attributes[name].default_value != usual:
            attributes.setdefault(name, usual)
