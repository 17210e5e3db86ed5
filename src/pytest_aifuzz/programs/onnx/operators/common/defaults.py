"""Writes out the default values of a node's attributes."""

from __future__ import annotations

from onnx import helper

from ...nodes.node import Node, attributes_of, with_attribute
from ...nodes.schemas import schema


def with_defaults(node: Node, opset: int) -> Node:
    """Return a node that means the same, with every attribute that has a default at this opset."""
    rules, given = schema(node.op, opset), attributes_of(node)
    for name, attribute in sorted(rules.attributes.items()) if rules else ():
        if name not in given and attribute.default_value.type:
            node = with_attribute(node, name, helper.get_attribute_value(attribute.default_value))
    return node
