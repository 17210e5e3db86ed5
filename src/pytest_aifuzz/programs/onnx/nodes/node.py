"""A node that is cheap to copy and rewire."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import helper

from .schemas import MICROSOFT, VENDOR_SCHEMAS

CONTROL = frozenset({"If", "Loop", "Scan"})


@dataclass(frozen=True, slots=True)
class Node:
    """One immutable node, which names its values and so belongs to no graph."""

    op: str
    #: "" stands for an omitted operand.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Serialised `AttributeProto`s, so that they can be a key of the kernel cache.
    attributes: tuple[bytes, ...] = ()
    domain: str = ""
    #: Outer values that its subgraphs read.
    captures: tuple[str, ...] = ()

    @classmethod
    def of(cls, proto: onnx.NodeProto) -> Node:
        """Convert a node from its protobuf."""
        return cls(
            proto.op_type,
            tuple(proto.input),
            tuple(proto.output),
            tuple(attribute.SerializeToString() for attribute in proto.attribute),
            "" if proto.domain == "ai.onnx" else proto.domain,
            tuple(dict.fromkeys(_captures(proto))),
        )

    @property
    def reads(self) -> tuple[str, ...]:
        return self.inputs + self.captures

    @property
    def nested(self) -> bool:
        return self.op in CONTROL and not self.domain

    @property
    def is_vendors(self) -> bool:
        """Whether the operator is ONNX Runtime's own. Not all of those are in its domain."""
        return self.domain == MICROSOFT or (self.domain, self.op) in VENDOR_SCHEMAS

    def renamed(self, names: Mapping[str, str]) -> Node:
        """Return the node with these values renamed, inside its bodies too."""
        if self.nested or self.captures:
            proto = self.write(onnx.NodeProto())
            _rename(proto, names)
            return Node.of(proto)
        inputs, outputs = (tuple(names.get(n, n) for n in group) for group in (self.inputs, self.outputs))
        return Node(self.op, inputs, outputs, self.attributes, self.domain)

    def write(self, proto: onnx.NodeProto) -> onnx.NodeProto:
        """Fill an empty protobuf with the node, and return it."""
        proto.op_type = self.op
        proto.input.extend(self.inputs)
        proto.output.extend(self.outputs)
        if self.domain:
            proto.domain = self.domain
        for attribute in self.attributes:
            proto.attribute.add().ParseFromString(attribute)
        return proto


def _rename(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """Rename values in place, in the node and in its subgraphs."""
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            graph = attribute.g
            for info in (*graph.input, *graph.output, *graph.value_info):
                info.name = names.get(info.name, info.name)
            for tensor in graph.initializer:
                tensor.name = names.get(tensor.name, tensor.name)
            for inner in graph.node:
                _rename(inner, names)


def _captures(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the outer values that the node's subgraphs read."""
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            graph = attribute.g
            local = {"", *(v.name for v in graph.input), *(v.name for v in graph.initializer)}
            for inner in graph.node:
                yield from (name for name in (*inner.input, *_captures(inner)) if name not in local)
                local.update(inner.output)
            yield from (v.name for v in graph.output if v.name not in local)


def encode_attributes(attributes: dict[str, Any]) -> tuple[bytes, ...]:
    """Serialise attributes for a `Node`, leaving out those that are None."""
    return tuple(
        helper.make_attribute(name, value).SerializeToString()
        for name, value in attributes.items()
        if value is not None
    )


def attributes_of(node: Node) -> dict[str, onnx.AttributeProto]:
    return {attribute.name: attribute for attribute in map(onnx.AttributeProto.FromString, node.attributes)}


def with_attribute(node: Node, name: str, value: object) -> Node:
    """Return the node with another value for an attribute, or without it for None."""
    kept = tuple(a.SerializeToString() for key, a in attributes_of(node).items() if key != name)
    return replace(node, attributes=kept + encode_attributes({name: value}))
