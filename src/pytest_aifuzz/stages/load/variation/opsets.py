"""Moves a node to another version of its operator."""

from __future__ import annotations

import random
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
from onnx import helper

from ....programs.onnx import freedom
from ....programs.onnx.graph import Graph
from ....programs.onnx.node import encode_attributes, schema

#: ONNX Runtime, the most tolerant importer, promises nothing for older ones.
_OLDEST = 7
#: An attribute with the operand that took its place, where their names differ.
_RENAMED = {"value": "constant_value", "k": "K"}
_TYPES = onnx.defs.OpSchema.AttrType


def without(names: tuple[str, ...], gone: str = "") -> tuple[str, ...]:
    """Operands or results with one left out, and no omitted ones at the end."""
    kept = ["" if name == gone else name for name in names]
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


@cache
def _versions(op: str) -> list[int]:
    """The first opset of each version."""
    newest_first = range(onnx.defs.onnx_opset_version(), _OLDEST - 1, -1)
    return sorted({found.since_version: n for n in newest_first if (found := schema(op, n))}.values())


def move(graph: Graph, rng: random.Random) -> None:
    """Operands that the other version has as attributes become attributes, and the other way round."""
    node, old = graph.nodes[0], schema(graph.nodes[0].op, graph.opset)
    versions = [
        n
        for n in _versions(node.op)
        if schema(node.op, n) is not old and freedom.comparable(node.op, n, graph.opset)
    ]
    if not (old and versions) or not (new := schema(node.op, opset := rng.choice(versions))):
        return
    attributes = {a.name: a for a in map(onnx.AttributeProto.FromString, node.attributes)}
    operands = list(node.inputs)
    converted: dict[str, object] = {}
    for position, formal in reversed(list(enumerate(old.inputs))[len(new.inputs) : len(operands)]):
        name = next((a for a in new.attributes if formal.name in (a, _RENAMED.get(a))), None)
        if name and operands[position]:
            values = graph.values[operands[position]].ravel().tolist()
            kind = new.attributes[name].type
            if not values or (kind != _TYPES.INTS and len(values) > 1):
                return
            converted[name] = (
                values if kind == _TYPES.INTS else (float if kind == _TYPES.FLOAT else int)(values[0])
            )
            operands[position] = ""
    for position, formal in list(enumerate(new.inputs))[len(old.inputs) :]:
        name = next(
            (a for a in attributes if formal.name in (a, _RENAMED.get(a)) and a not in new.attributes), None
        )
        if name:
            value = np.array(helper.get_attribute_value(attributes.pop(name)))
            data = graph.values[operands[0]].dtype if formal.type_str == new.inputs[0].type_str else None
            graph.constants[f"{name}_operand"] = value.astype(
                data or (np.float32 if value.dtype.kind == "f" else np.int64)
            )
            operands += [""] * (position - len(operands)) + [f"{name}_operand"]
    # The other version may lack an attribute, or have another default for it.
    for name, known in old.attributes.items():
        usual = known.default_value
        if name not in new.attributes and name in attributes and attributes[name] == usual:
            del attributes[name]
        elif name in new.attributes and usual.type and new.attributes[name].default_value != usual:
            attributes.setdefault(name, usual)
    kept = tuple(attribute.SerializeToString() for attribute in attributes.values())
    graph.nodes[0] = replace(
        node, inputs=without(tuple(operands)), attributes=kept + encode_attributes(converted)
    )
    graph.opsets = (("", opset),)
