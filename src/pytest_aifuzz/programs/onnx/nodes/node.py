"""A node that is cheap to copy and rewire."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper

#: The element types that generated graphs use, with their names in the schemas.
DTYPES = {
    "float16": "float16",
    "float32": "float",
    "float64": "double",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "bool",
}
FLOATS = ("float16", "float32", "float64")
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


@cache
def schema(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    """Return the operator's schema at this opset, or None if it has none or is deprecated."""
    try:
        found = onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None
    return None if found.deprecated else found


@cache
def defaults(op: str, opset: int, domain: str = "") -> dict[str, onnx.AttributeProto | None]:
    """Return every attribute that the operator has at this opset, with its default if there is one."""
    found = schema(op, opset, domain)
    attributes = found.attributes if found else {}
    return {name: a.default_value if a.default_value.type else None for name, a in attributes.items()}


@cache
def tied_operands(op: str, opset: int) -> tuple[tuple[int, int], ...]:
    """Return the pairs of formal operands that must have the same element type."""
    found = schema(op, opset)
    types = [operand.type_str for operand in found.inputs] if found else []
    return tuple((types.index(name), i) for i, name in enumerate(types) if types.index(name) < i)


@cache
def operand_dtypes(op: str, opset: int) -> tuple[frozenset[str], ...]:
    """Return for each formal operand the members of `DTYPES` that it accepts."""
    found = schema(op, opset)
    return tuple(
        frozenset(dtype for dtype, name in DTYPES.items() if f"tensor({name})" in operand.types)
        for operand in (found.inputs if found else ())
    )


@cache
def element_type(dtype: np.dtype[np.generic] | str) -> int:
    """Return the number that ONNX has for a dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
